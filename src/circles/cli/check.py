"""`circles check`: shows how a data set is read, and lists its problems."""

import json
import sys
from argparse import Namespace
from collections import Counter
from typing import Any

from circles.cli import options
from circles.config.load import load
from circles.datasets import sources
from circles.datasets.items import Dataset, Item
from circles.datasets.loading import prepare
from circles.errors import CirclesError, listing
from circles.findings import Level, clipped, some, summary, warning

TASKS = {"classification": "classification", "choice": "multiple choice", "open": "open answers"}


def main(arguments: Namespace) -> int:
    config = load(options.config_files(arguments), options.overrides(arguments), dataset=options.entry(arguments.data))
    entry = options.grouping(options.excluding(config.datasets[0], arguments.exclude), arguments.group)
    place = sources.place_of(entry, config.data_dir)
    if sources.is_fetched(entry) and not sources.is_drawn(entry) and not place.exists():
        raise CirclesError(f"{entry.name} is not downloaded. Run `circles run fetch --data {entry.name}` first.")
    if arguments.sheet:
        from circles.cli import contact_sheet  # they load Matplotlib
        from circles.reporting import class_sheet

        sheet = contact_sheet.output(arguments.sheet, config.cache_dir)
    place = sources.ensure(entry, config.data_dir)
    dataset = prepare(
        entry, place, config.cache_dir, seed=config.seed, limit=config.limit, bad_images=config.bad_images
    )
    if 0 < len(dataset.pool) < config.shots:
        dataset.findings.append(
            warning("small-pool", f"`shots` asks for {config.shots} examples, but the pool has {len(dataset.pool)}.")
        )
    print(json.dumps(_as_json(dataset), indent=1) if arguments.json else _as_text(dataset, entry.name))
    if arguments.sheet:
        class_sheet.save(dataset, sheet)
        print(f"Wrote {arguments.sheet}.", file=sys.stderr)
    return int(bool(dataset.problems))


def _as_json(dataset: Dataset) -> dict[str, Any]:
    def row(item: Item) -> dict[str, Any]:
        return {
            "id": item.id,
            "image": item.image,
            "question": item.question,
            "answers": item.references,
            "choices": item.options,
            "extras": dict(item.extras),
            "attributes": item.traits,
            "group": item.subject_group or None,
            "fold": item.fold,
        }

    facts = {name: getattr(dataset, name) for name in ("layout", "task", "classes", "notes", "skipped", "problems")}
    facts["findings"] = [
        {"level": finding.level.value, "kind": finding.kind, "text": str(finding)} for finding in dataset.findings
    ]
    return facts | {"pool": list(map(row, dataset.pool)), "queries": list(map(row, dataset.queries))}


def _as_text(dataset: Dataset, name: str) -> str:
    questions = {item.question for item in (*dataset.pool, *dataset.queries)}
    question = " ".join(min(questions).split()) if len(questions) == 1 else f"{len(questions):,} different questions"
    lines = [
        f"Data set:  {name}",
        f"Layout:    {dataset.layout}",
        f"Task:      {TASKS[dataset.task]}",
        f"Question:  {clipped(question, 200)}",
        f"Split:     {_sizes(len(dataset.pool), len(dataset.queries))}{', in folds' * dataset.has_folds}",
    ]
    if dataset.classes:
        pool, queries = (Counter(item.answer for item in items) for items in (dataset.pool, dataset.queries))
        sizes = [f"{clipped(repr(label), 60)}: {_sizes(pool[label], queries[label])}" for label in dataset.classes]
        lines.append(f"Classes:   {len(sizes):,}{listing(sizes, 6 if dataset.problems else 20)}")
    if names := dict.fromkeys(trait.partition(": ")[0] for item in dataset.pool for trait in item.traits):
        lines.append(f"Attributes: {some(names, 10)}")
    warnings = sum(finding.level is Level.WARNING for finding in dataset.findings)
    if dataset.problems:
        verdict = f"Problems:{summary(dataset.stops)}"
    else:
        verdict = "No problems." + (f" See the warning{'s' * (warnings > 1)} above." if warnings else "")
    return clipped("\n".join([*lines, *dataset.notes, verdict]), 600)


def _sizes(examples: int, queries: int) -> str:
    pool = f"{examples:,} {'example' if examples == 1 else 'examples'}"
    return f"{pool}, {queries:,} {'query' if queries == 1 else 'queries'}"
