"""The data for the report's query browser: every query and answer as text, and as many images as fit."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from circles.experiments.references import Pair, pairs
from circles.experiments.results import Result, Results
from circles.experiments.view import layout_named
from circles.pipeline import roles
from circles.pipeline.artifacts import NO_MODEL, AnyArtifact
from circles.pipeline.stages.thumbnails import Thumbnails, cell_role
from circles.reporting import error_analysis
from circles.reporting.page_budget import within_budget

Record = dict[str, Any]
DETAILS = ("captions", "examples", "attributes")  # of an answer


class Link(NamedTuple):
    """A link from a score in a table to its queries in the browser."""

    view: int
    row: int
    counts: dict[str, int]  # of queries, by filter: "wins", "losses" or "wrong"


class _Numbered(dict[Hashable, int]):
    """Gives each new key the next number, so that the page stores a repeated value only once."""

    def __missing__(self, key: Hashable) -> int:
        self[key] = len(self)
        return self[key]


class Browser:
    def __init__(self, included: Sequence[Results], thumbnails: Sequence[AnyArtifact]) -> None:
        self.links: dict[Result, Link] = {}
        self._thumbnails: dict[str, Thumbnails] = {}  # by data set
        self._details: dict[str, dict[str, Record]] = defaultdict(dict)  # by cell and query
        self._texts, self._answers = _Numbered(), _Numbered()
        self._query_sets: dict[str, Record] = {}
        self._cells: dict[str, Record] = {}
        self._scores: dict[str, Record] = {}
        self._views: list[Record] = []
        for artifact, kept in zip(thumbnails, within_budget([artifact.read() for artifact in thumbnails]), strict=True):
            self._add_thumbnails(artifact, kept)
        for results in included:
            self._add_experiment(results)

    def data(self) -> Record:
        return {
            "views": self._views,
            "sets": self._query_sets,
            "cells": self._cells,
            "scores": self._scores,
            "answers": list(self._answers),
            "texts": list(self._texts),
            "pools": {name: thumbnails.stored()["pool"] for name, thumbnails in self._thumbnails.items()},
            "images": {
                key: image for thumbnails in self._thumbnails.values() for key, image in thumbnails.images.items()
            },
            "large": {
                key: image for thumbnails in self._thumbnails.values() for key, image in thumbnails.large.items()
            },
        }

    def _add_thumbnails(self, artifact: AnyArtifact, thumbnails: Thumbnails) -> None:
        self._thumbnails[thumbnails.dataset] = thumbnails
        cells = [artifact.parent(cell_role(number)) for number in range(len(artifact.settings.rows))]
        answered = [cell for cell in cells if not cell.about().not_applicable]
        for case in thumbnails.cases:
            for cell, answer in zip(answered, case.answers, strict=True):
                stored = answer.stored()
                self._details[cell.key][case.id] = {key: stored[key] for key in DETAILS if key in stored}

    def _add_experiment(self, results: Results) -> None:
        tests = {pair.result: pair for pair in pairs(results)}
        by_dataset = defaultdict(list)
        for result in (result for result in results.rows if result.runs):
            by_dataset[result.dataset].append(result)
        for dataset, dataset_results in by_dataset.items():
            rows = [self._row(result, dataset_results, tests.get(result)) for result in dataset_results]
            if layout_named(results.spec.layout).of_selections:
                rows = [row | {"name": f"{row['name']}, answered by the ridge stand-in"} for row in rows]
            # Several experiments may show the same cells.
            number = next((index for index, view in enumerate(self._views) if view["rows"] == rows), len(self._views))
            if number == len(self._views):
                self._views.append({"name": f"{results.title} ({results.shown(dataset)})", "rows": rows})
            for index, (result, row) in enumerate(zip(dataset_results, rows, strict=True)):
                if result.is_scored:
                    counts: dict[str, int] = {key: len(row[key]) for key in ("wins", "losses") if key in row}
                    self.links[result] = Link(number, index, counts or {"wrong": int((result.scores < 1).sum())})

    def _row(self, result: Result, others: list[Result], pair: Pair | None) -> Record:
        row: Record = {
            "name": result.describe(with_model=len({other.model for other in others}) > 1),
            "model": None if result.model == NO_MODEL else result.model,
            "set": self._add_queries(result),
            "cells": self._add_cells(result),
            "run": "seed" if result.seeds == len(result.cells) else "run",
            "scores": self._add_scores(result),
        }
        if pair and pair.reference:
            indices = _labelled_indices(result)
            outcomes = list(zip(result.shared_with(pair.reference)[0], result.outcomes(pair.reference), strict=True))
            row["reference"] = others.index(pair.reference)
            row["wins"] = [indices[index] for index, outcome in outcomes if outcome > 0]
            row["losses"] = [indices[index] for index, outcome in outcomes if outcome < 0]
        return row

    def _add_queries(self, result: Result) -> str:
        if (key := result.cells[0].parent(roles.ITEMS).key) not in self._query_sets:
            thumbnails, texts = self._thumbnails.get(result.dataset), self._texts
            pictures = thumbnails.pictures | {case.id: case.image for case in thumbnails.cases} if thumbnails else {}
            queries = [
                [
                    query.id,
                    texts[query.question],
                    texts[" / ".join(dict.fromkeys(query.references))],
                    pictures.get(query.id),
                    *([query.options] if query.options else []),
                ]
                for query in result.data().queries
            ]
            self._query_sets[key] = {"dataset": result.dataset, "queries": queries}
        return key

    def _add_cells(self, result: Result) -> list[str]:
        if any(cell.key not in self._cells for cell in result.cells):
            texts, indices, labels = self._texts, _labelled_indices(result), error_analysis.labels_of(result)
            per_run = error_analysis.predicted_labels(result) if result.is_scored else [[] for _ in result.runs]
            for cell, run, predicted in zip(result.cells, result.runs, per_run, strict=True):
                graded = {
                    index: (right == 1, texts[label], texts[guess])
                    for index, right, label, guess in zip(
                        indices, run.per_query.get(result.main_metric, ()), labels, predicted, strict=True
                    )
                }
                self._cells[cell.key] = {
                    "answers": [
                        self._answers[texts[text], *graded.get(position, ())]
                        for position, text in enumerate(run.answers)
                    ],
                    "fallbacks": run.fallbacks,
                    "details": self._details[cell.key],
                    "file": cell.parent(roles.PREDICTIONS).output.as_posix(),
                }
        return [cell.key for cell in result.cells]

    def _add_scores(self, result: Result) -> str:
        if (key := f"{result.cells[0].key}-{len(result.cells)}-{result.seeds}") not in self._scores:
            classes = error_analysis.class_scores(result) if result.is_scored else ()
            groups = (
                error_analysis.group_scores(result, error_analysis.private_columns_of(result))
                if result.is_scored
                else ()
            )
            self._scores[key] = {
                "classes": [[self._texts[label], n, *_rounded(scores)] for label, n, *scores in classes],
                "groups": [
                    [column, group, result.shown(metric), n, *_rounded(estimate)]
                    for column, group, metric, *estimate, n in groups
                ],
            }
        return key


def _labelled_indices(result: Result) -> list[int]:
    return [index for index, query in enumerate(result.data().queries) if query.answer is not None]


def _rounded(numbers: list[float]) -> list[float]:
    return [round(float(number), 1) for number in numbers]
