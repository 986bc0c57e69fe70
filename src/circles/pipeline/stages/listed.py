"""Reads each query's examples from a user's file, so that a selector from elsewhere is judged like ours."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from circles import limits
from circles.datasets.items import Dataset
from circles.errors import CirclesError, NotApplicable, listing
from circles.pipeline.artifacts import AnyArtifact, Stage
from circles.pipeline.calls import MethodSettings
from circles.pipeline.job import Job
from circles.pipeline.outputs import lines
from circles.pipeline.records import Selection, UsedExample
from circles.pipeline.stages.retrieval import shots_of
from circles.pipeline.stages.sources import entry_of
from circles.storage.files import read_text
from circles.storage.fingerprint import content_digests

SOURCE = "listed"
DATASET = "{dataset}"  # in the file's path, it stands for the data set's name
SAMPLE_LINE = '{"id": "test/cat/1.jpg", "examples": ["train/cat/7.jpg", "train/dog/2.jpg"]}'


def file_for(path: Path, dataset: str) -> Path:
    return Path(str(path).replace(DATASET, dataset))


def listed(job: Job[MethodSettings]) -> list[Selection]:
    file, dataset = Path(job.artifact.unhashed.place), job.dataset
    job.about.state = _fingerprint(job.artifact, job.runners.cache)
    examples = _parsed(read_text(file, limits.TABLE_BYTES), file)
    _require_fit(examples, file, dataset, entry_of(job.artifact).name, shots_of(job.settings))
    labels = {item.id: item.answer for item in dataset.pool}
    shown = {item.id: item.answer for item in job.settings.pool.apply(dataset)[1]}
    if gone := next((name for query in dataset.queries for name in examples[query.id] if name not in shown), None):
        raise NotApplicable(f"its file lists {gone}, which these settings take out of the pool")
    return [
        Selection(
            id=query.id,
            examples=[
                UsedExample(id=name, source=SOURCE, shown=None if shown[name] == labels[name] else shown[name])
                for name in examples[query.id]
            ],
        )
        for query in dataset.queries
    ]


def _parsed(text: str, file: Path) -> dict[str, list[str]]:
    examples = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line, parse_int=str, parse_float=str)  # an id may be written as a number
            if not isinstance(record["examples"], list):
                raise TypeError
            query_id, names = _id_of(record), list(map(_id_of, record["examples"]))
        except (ValueError, KeyError, TypeError, RecursionError):
            raise CirclesError(f"{file}, line {number}: expected one object a line, such as {SAMPLE_LINE}.") from None
        if query_id in examples:
            raise CirclesError(f"{file}, line {number}: the id '{query_id}' comes a second time. Keep one line for it.")
        examples[query_id] = names
    return examples


def _id_of(value: Any) -> str:
    """An example may be an object with an `id`, as in the files that circles writes."""
    name = value["id"] if isinstance(value, dict) else value
    if not isinstance(name, str):
        raise TypeError
    return name


def _require_fit(examples: dict[str, list[str]], file: Path, dataset: Dataset, name: str, shots: int) -> None:
    """Lines for other queries do no harm, because `limit` may have left those out."""
    queries, pool = [query.id for query in dataset.queries], {item.id for item in dataset.pool}
    where = "`circles check --json` lists the ids."
    if missing := [query_id for query_id in queries if query_id not in examples]:
        fix = "Add them" if len(missing) < len(queries) else f"For one file per data set, put {DATASET} in the path"
        raise CirclesError(
            f"{file} has no line for {len(missing):,} of the {len(queries):,} queries of {name}. {where} "
            f"{fix}.{listing(missing, 5)}"
        )
    if strays := _strays(examples, queries, pool):
        raise CirclesError(
            f"{file} lists examples that are not in the pool of {name}. {where} Correct them:{listing(strays, 5)}"
        )
    fold_of = {item.id: item.fold for item in dataset.pool}
    if leaks := [
        f"{example} for {query.id}"
        for query in dataset.queries
        for example in examples[query.id]
        if query.fold is not None and fold_of[example] == query.fold
    ]:
        raise CirclesError(
            f"{file} lists examples from their query's own fold of {name}. `circles check --json` gives each item's "
            f"`fold`. Take them from the other folds:{listing(leaks, 5)}"
        )
    if (most := max(len(examples[query_id]) for query_id in queries)) > shots:
        raise CirclesError(
            f"{file} lists up to {most} examples for a query, but `shots` is {shots}. Shorten the lists, or give the "
            f"method `settings: {{shots: {most}}}`."
        )


def _strays(examples: dict[str, list[str]], queries: list[str], pool: Collection[str]) -> list[str]:
    is_query = set(queries)
    return [
        f"{name}{', which is a query,' * (name in is_query)} for {query_id}"
        for query_id in queries
        for name in examples[query_id]
        if name not in pool
    ]


def _fingerprint(artifact: AnyArtifact, cache: Path, *_: object) -> str:
    return content_digests([artifact.unhashed.place], cache)[0]


STAGE = Stage("listed", MethodSettings, lines("retrieval.jsonl", Selection), listed, watch=_fingerprint)
