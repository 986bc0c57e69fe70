"""Unit vectors of images, questions, class names or captions, and the directions of changes."""

import re
from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from circles.common.arrays import unit_rows
from circles.datasets.items import Dataset
from circles.errors import NotApplicable
from circles.pipeline import roles
from circles.pipeline.artifacts import Stage
from circles.pipeline.job import Job
from circles.pipeline.outputs import Arrays, arrays
from circles.pipeline.records import Caption, Stored, change_phrase
from circles.pipeline.stages.sources import entry_of

Subject = Literal["items", "questions", "open questions", "labels", "captions", "changes"]


class EmbeddingSettings(Stored):
    of: Subject
    phrase: str | None = None
    described: bool = False


def embeddings(job: Job[EmbeddingSettings]) -> Arrays:
    dataset, subject = job.dataset, job.settings.of
    task = f"{entry_of(job.artifact).name}: embedding"

    def both_sides(kind: str, embed: Callable[..., np.ndarray]) -> Arrays:
        of_pool = partial(embed, task=f"{task} pool {kind}s")
        saved = job.runners.saved.get(job.artifact.place)
        return {
            f"pool_{kind}": job.per_example(partial(saved.rows, embed=of_pool) if saved else of_pool),
            f"query_{kind}": embed(dataset.queries, f"{task} query {kind}s"),
        }

    if subject == "items":
        return both_sides("image", lambda items, task: job.encoder().images(list(map(dataset.picture, items)), task))
    if subject == "captions":
        return {"caption": _of_captions(job, f"{task} captions")}
    if subject == "changes":
        return _of_changes(job, f"{task} changes")
    if subject == "labels":
        return {"label": job.for_pool("label", lambda: _of_classes(job, f"{task} labels"))}
    if subject == "open questions" and dataset.task == "classification":
        return {}
    return both_sides("question", lambda items, task: job.encoder().texts([item.question for item in items], task))


def of_rows(vectors: Arrays, pool: list[int], queries: list[int]) -> Arrays:
    """The output as it would be for only these examples and queries."""
    rows = {name: pool if name.startswith("pool_") else queries for name in vectors.keys() - {"label", "direction"}}
    return vectors | {name: vectors[name][rows[name]] for name in rows}


def require_classes(dataset: Dataset) -> None:
    if dataset.task != "classification":
        raise NotApplicable("it needs a closed set of classes")


def _of_classes(job: Job[EmbeddingSettings], task: str) -> np.ndarray:
    dataset, phrase = job.dataset, str(job.settings.phrase)
    require_classes(dataset)
    names = [re.sub(r"[_-]", " ", label) for label in dataset.classes]
    if not job.settings.described:
        return job.encoder().texts([phrase.replace("{}", name) for name in names], task)
    descriptions = (dataset.descriptions.get(label, "").rstrip(". ") for label in dataset.classes)
    names = [", ".join(filter(None, pair)).lower() for pair in zip(names, descriptions, strict=True)]
    vectors = job.encoder().texts([*(phrase.replace("{}", name) for name in names), *names], task)
    return unit_rows(vectors[: len(names)] + vectors[len(names) :], "the class names")


def _of_captions(job: Job[EmbeddingSettings], task: str) -> np.ndarray:
    written, queries = job.by_id(roles.CAPTIONS), job.dataset.queries
    usable = {
        (row, number): caption.caption
        for row, query in enumerate(queries)
        for number, caption in enumerate(written[query.id].captions if query.id in written else ())
        if caption.caption
    }
    embedded = job.encoder().texts(list(usable.values()), task)
    count = max((len(record.captions) for record in written.values()), default=1)
    vectors = np.full((len(queries), count, max(1, embedded.shape[1])), np.nan, np.float32)
    for place, vector in zip(usable, embedded, strict=True):
        vectors[place] = vector
    return vectors


def _of_changes(job: Job[EmbeddingSettings], task: str) -> Arrays:
    """The distinct directions, and for each query and change the row of its direction, or -1 if it has none."""
    written, queries = job.by_id(roles.CAPTIONS), job.dataset.queries
    rows = np.full((len(queries), max((len(record.captions) for record in written.values()), default=1)), -1)
    distinct: dict[tuple[str, tuple[str, ...]], int] = {}
    for position, query in enumerate(queries):
        changes = written[query.id].captions if query.id in written else []
        for number, change in enumerate(changes):
            if change.caption:
                rows[position, number] = distinct.setdefault((change.caption, _origins(change, changes)), len(distinct))
    phrases = list(dict.fromkeys(phrase for new, origins in distinct for phrase in (new, *origins)))
    vectors = dict(zip(phrases, job.encoder().texts(phrases, task), strict=True))
    directions = [vectors[new] - np.mean([vectors[old] for old in origins], axis=0) for new, origins in distinct]
    return {"direction": np.array(directions, np.float32), "row": rows}


def _origins(change: Caption, changes: list[Caption]) -> tuple[str, ...]:
    """The phrases that a change moves away from: that of the old value, or else those of all the other values."""
    if change.old_value:
        return (change_phrase(str(change.attribute), change.old_value),)
    others = [other for other in changes if other.attribute == change.attribute and other is not change]
    return tuple(str(other.caption) for other in others or [change])


STAGE = Stage("embeddings", EmbeddingSettings, arrays("vectors.npz"), embeddings, batched=True)
