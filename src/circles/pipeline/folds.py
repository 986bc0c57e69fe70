"""Runs a stage that learns from the pool once for each fold, where a data set has `folds`.

Such a data set's queries are its examples too. Each run sees one fold's queries, and only the other folds' examples.
Vectors, captions and prompts depend on no pool, so their stages run once for all folds.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar, cast

from msgspec import structs

from circles.datasets import splits
from circles.datasets.items import Dataset
from circles.pipeline.artifacts import AnyArtifact, Artifact
from circles.pipeline.job import Job
from circles.pipeline.records import Decision, Metadata, PerQuery, Stored
from circles.pipeline.stages import embeddings

S = TypeVar("S", bound=Stored)
T = TypeVar("T")
Q = TypeVar("Q", bound=PerQuery)


class FoldJob(Job[S]):
    """A job as it would be if one fold were the data set's test split."""

    def __init__(self, job: Job[S], fold: int | None, outputs: dict[str, Any]) -> None:
        """`outputs` keeps the ancestors' whole outputs, so that each is read once for all folds."""
        super().__init__(job.artifact, job.runners)
        self.fold, self._job, self._outputs = fold, job, outputs
        whole = job.labelled
        self._pool_rows = splits.pool_rows(whole.pool, fold)
        self._query_rows = [row for row, query in enumerate(whole.queries) if query.fold == fold]
        # The items lose their fold, because a strategy runs these stages again on this pool.
        self._dataset = replace(
            whole,
            pool=[replace(whole.pool[row], fold=None) for row in self._pool_rows],
            queries=[replace(whole.queries[row], fold=None) for row in self._query_rows],
        )

    @property
    def labelled(self) -> Dataset:
        return self._dataset

    def output_of(self, artifact: Artifact[Any, T]) -> T:
        if artifact.place not in self._outputs:
            self._outputs[artifact.place] = self._job.output_of(artifact)
        return cast(T, self._part_of(self._outputs[artifact.place]))

    def about_of(self, artifact: AnyArtifact) -> Metadata:
        return self._job.about_of(artifact)

    def lend_revisions(self, weights: Iterable[AnyArtifact]) -> None:
        self._job.lend_revisions(weights)

    def _part_of(self, output: Any) -> Any:
        if isinstance(output, Decision):
            return next((other for other in output.other_folds if other.fold == self.fold), output)
        if isinstance(output, list):
            ids = {query.id for query in self._dataset.queries}
            return [record for record in output if record.id in ids]
        if isinstance(output, dict):
            return embeddings.of_rows(output, self._pool_rows, self._query_rows)
        return output


def records_by_fold(stage: Callable[[Job[S]], list[Q]]) -> Callable[[Job[S]], list[Q]]:
    """For a stage that gives a record for each query."""

    def run(job: Job[S]) -> list[Q]:
        if not job.labelled.has_folds:
            return stage(job)
        queries = job.labelled.queries
        by_fold = _run_each(stage, job, {query.fold for query in queries})
        by_id = {record.id: record for records in by_fold.values() for record in records}
        return [by_id[query.id] for query in queries if query.id in by_id]

    return run


def decision_by_fold(stage: Callable[[Job[S]], Decision]) -> Callable[[Job[S]], Decision]:
    """For a strategy's choice. One choice for all folds would have been made with the queries' labels."""

    def run(job: Job[S]) -> Decision:
        if not job.labelled.has_folds:
            return stage(job)
        # Queries without a label are in no fold. They are not scored, so the first fold's choice serves them.
        folds = {query.fold for query in job.labelled.queries} - {None} or {None}
        first, *others = (structs.replace(choice, fold=fold) for fold, choice in _run_each(stage, job, folds).items())
        return structs.replace(first, other_folds=others)

    return run


def _run_each(stage: Callable[[Job[S]], T], job: Job[S], folds: Iterable[int | None]) -> dict[int | None, T]:
    results, notes, outputs = {}, {}, dict[str, Any]()
    for fold in sorted(folds, key=lambda fold: (fold is None, fold)):
        part = FoldJob(job, fold, outputs)
        results[fold] = stage(part)
        if fold is not None:
            notes[fold] = part.about.notes
    for note in dict.fromkeys(note for of_fold in notes.values() for note in of_fold):
        numbers = [str(fold + 1) for fold, of_fold in notes.items() if note in of_fold]
        where = f"Fold{'s' * (len(numbers) > 1)} {', '.join(numbers)}: "
        job.about.notes.append(where * (len(numbers) < len(notes)) + note)
    return results
