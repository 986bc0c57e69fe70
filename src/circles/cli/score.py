"""`circles score`: scores predictions made anywhere."""

import json
import sys
from argparse import Namespace
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase

from circles import limits
from circles.cli import options
from circles.config.load import load
from circles.config.schema import Config
from circles.datasets import sources
from circles.datasets.answers import class_named
from circles.datasets.items import Dataset, Item
from circles.datasets.loading import add_named_classes, prepare, require_sound
from circles.errors import CirclesError, listing
from circles.evaluation.metrics import score
from circles.storage.files import read_text


def main(arguments: Namespace) -> int:
    source = {"name": arguments.dataset, "root": arguments.root} if arguments.root else options.entry(arguments.dataset)
    config = load(dataset=source)
    entry = config.datasets[0]
    dataset = sources.read(entry, sources.place_of(entry, config.data_dir), config.cache_dir)
    add_named_classes(dataset, entry)
    require_sound(dataset, entry.name)
    predictions = read_predictions(arguments.file)
    items = {item.id: item for item in (*dataset.pool, *dataset.queries)}
    if unknown_ids := [item_id for item_id in predictions if item_id not in items]:
        raise CirclesError(
            f"{arguments.file} has {len(unknown_ids):,} ids that {entry.name} lacks. Check --dataset and "
            f"--root.{listing(unknown_ids, 5)}"
        )
    answered = [item_id for item_id in predictions if items[item_id].answer is not None]
    if not answered:
        raise CirclesError(f"{arguments.file} has no prediction for an item with a label.")
    expected = _expected_ids(dataset, config, answered)
    if missing := [item_id for item_id in expected if item_id not in predictions]:
        gap = f"{len(missing):,} of the {len(expected):,} queries of {entry.name} have no prediction"
        if not arguments.partial:
            raise CirclesError(
                f"{gap} in {arguments.file}. Add them, with an empty text where the model gave no answer. To score "
                f"only the {len(answered):,} in the file, add --partial.{listing(missing, 5)}"
            )
        print(f"{gap}, so this is not the score of the whole set.", file=sys.stderr)
    queries = [items[item_id] for item_id in (answered if arguments.partial else expected)]
    if others := len(answered) - len(queries):
        print(
            f"{others:,} predictions are for examples or their copies, and are left out. --partial scores them too.",
            file=sys.stderr,
        )
    if arguments.scoring == "standard":
        predictions |= _choices_by_letter(queries, predictions)
    scores = score(replace(dataset, queries=queries), predictions, arguments.scoring)
    if arguments.json:
        totals = {metric: round(100 * total.value, 2) for metric, total in scores.totals.items()}
        print(json.dumps({"n": len(scores.ids), **totals} | ({"missing": len(missing)} if missing else {})))
    else:
        print(f"n    {len(scores.ids):6}")
        for metric, total in scores.totals.items():
            print(
                f"{metric:4} {100 * total.value:6.2f}  (95% interval {100 * total.low:.2f} to {100 * total.high:.2f})"
            )
    return 0


def _expected_ids(dataset: Dataset, config: Config, answered: Collection[str]) -> list[str]:
    """The ids that a complete file of predictions has.

    They are the test queries. If the data has no test queries, they are the items that a run holds out, or all items if
    the file has predictions for others too.
    """
    tests, of_a_run = _labelled_ids(dataset.queries), _queries_of_a_run(dataset, config)
    if tests:
        return of_a_run or tests
    return of_a_run if set(answered) <= set(of_a_run) else _labelled_ids(dataset.pool)


def _queries_of_a_run(dataset: Dataset, config: Config) -> list[str]:
    """The ids that a run would score. Without the images the list is empty, since the split depends on them."""
    entry = config.datasets[0]
    has_images = entry.path and all((dataset.root / item.image).exists() for item in (*dataset.pool, *dataset.queries))
    if not (has_images or entry.partial or entry.holdout or entry.folds):
        return []
    place = sources.place_of(entry, config.data_dir)
    return _labelled_ids(prepare(entry, place, config.cache_dir, seed=config.seed, bad_images="skip").queries)


def _labelled_ids(items: list[Item]) -> list[str]:
    return [item.id for item in items if item.answer is not None]


def _choices_by_letter(queries: list[Item], predictions: dict[str, str]) -> dict[str, str]:
    """The choice for each prediction that is only a letter, as the prompts of other tools ask for."""
    chosen = {}
    for query in queries:
        reply, by_letter = predictions[query.id], dict(zip(ascii_uppercase, query.options, strict=False))
        if not class_named(reply, query.options) and (letter := class_named(reply, list(by_letter))):
            chosen[query.id] = by_letter[letter]
    if chosen:
        print(f"{len(chosen):,} predictions name a choice by its letter, with A for the first.", file=sys.stderr)
    return chosen


def read_predictions(file: Path) -> dict[str, str]:
    predictions = {}
    for number, line in enumerate(read_text(file, limits.TABLE_BYTES).split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line, parse_int=str, parse_float=str)
            item_id, prediction = record["id"], record["prediction" if "prediction" in record else "pred_answer"]
            if not isinstance(item_id, str) or not isinstance(prediction, str):
                raise TypeError
        except (ValueError, KeyError, TypeError):
            raise CirclesError(
                f'{file}, line {number}: expected an object such as {{"id": "12", "prediction": "text"}}.'
            ) from None
        if item_id in predictions:
            raise CirclesError(
                f"{file}, line {number}: the id '{item_id}' comes a second time. Keep one prediction for it."
            )
        predictions[item_id] = prediction
    return predictions
