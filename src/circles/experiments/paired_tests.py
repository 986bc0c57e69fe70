"""An experiment's paired tests. Its tables, the report's summary and the verdict all read these."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from circles.evaluation import statistics, worst_group
from circles.evaluation.statistics import ALPHA, Estimate
from circles.experiments.references import Pair, pairs
from circles.experiments.results import Result, Results, per_cent

K = TypeVar("K", bound=Hashable)
Term = tuple[float, Result, Result]  # a weight, and the two rows whose difference it multiplies


@dataclass(frozen=True)
class Outcome:
    """What a paired test found."""

    difference: Estimate  # in points, rounded as in the CSV files
    n: int
    p: float
    p_corrected: float

    @classmethod
    def of(cls, difference: Estimate, p: float, n: int) -> "Outcome":
        return cls(Estimate(*(round(float(number), 2) + 0.0 for number in per_cent(difference))), n, p, p)

    @property
    def sign(self) -> int:
        """1 for a significant gain, -1 for a significant loss, and otherwise 0."""
        return int(np.sign(self.difference.value)) if self.p_corrected < ALPHA else 0

    def reversed(self) -> "Outcome":
        value, low, high = self.difference
        return replace(self, difference=Estimate(0.0 - value, 0.0 - high, 0.0 - low))

    def __str__(self) -> str:
        value, low, high = self.difference
        return f"{value:+.1f} points, 95% interval {low:+.1f} to {high:+.1f}"


def tested(result: Result, reference: Result) -> Outcome:
    scores, others, clusters = result.paired_with(reference)
    return Outcome.of(*statistics.paired(scores, others, clusters), len(clusters))


def tested_sum(terms: Sequence[Term]) -> Outcome:
    """Tests a weighted sum of differences. Rows of one data set are paired, and data sets count as independent."""
    by_dataset = defaultdict(list)
    for term in terms:
        by_dataset[term[1].dataset].append(term)
    parts = []
    for of_dataset in by_dataset.values():
        rows = [row for _, *pair in of_dataset for row in pair]
        places = dict(zip(rows, shared_queries(rows), strict=True))
        total = sum(abs(weight) for weight, _, _ in of_dataset)
        gaps = sum(
            weight / total * (result.per_seed()[:, places[result]] - reference.per_seed()[:, places[reference]])
            for weight, result, reference in of_dataset
        )
        parts.append((total, np.asarray(gaps), rows[0].clusters_beside(rows[1:])[places[rows[0]]]))
    return Outcome.of(*statistics.weighted_sum(parts), sum(len(clusters) for _, _, clusters in parts))


def shared_queries(rows: Sequence[Result]) -> list[np.ndarray]:
    """For each row, the positions of the queries that all these rows have."""
    places = [{query_id: index for index, query_id in enumerate(row.runs[0].ids)} for row in rows]
    shared = sorted(set(places[0]).intersection(*places), key=places[0].__getitem__)
    return [np.array([of_row[query_id] for query_id in shared], int) for of_row in places]


def corrected(family: Mapping[K, Outcome]) -> dict[K, Outcome]:
    p_values = statistics.holm([outcome.p for outcome in family.values()])
    return {key: replace(outcome, p_corrected=p) for (key, outcome), p in zip(family.items(), p_values, strict=True)}


class PairedTests:
    """The scores, the worst groups and the averages are three families of tests, each with Holm's correction."""

    def __init__(self, results: Results) -> None:
        self.pairs: list[Pair] = pairs(results)
        self.references = {result: reference for result, reference, _ in self.pairs if reference}
        self._datasets = {result.dataset for result in results.rows}

    @cached_property
    def scores(self) -> dict[Result, Outcome]:
        return corrected({result: tested(result, reference) for result, reference in self.references.items()})

    @cached_property
    def worst_groups(self) -> dict[Result, Outcome]:
        family = {}
        for result, reference in self.references.items():
            if result.shortcut:
                groups = statistics.numbered(result.shortcut_groups)[result.shared_with(reference)[0]]
                family[result] = Outcome.of(*worst_group.paired(*result.paired_with(reference), groups), len(groups))
        return corrected(family)

    @cached_property
    def averages(self) -> dict[tuple[Result, ...], Outcome]:
        """The tests of the means over data sets, by a row's results on all of them."""
        by_names = defaultdict(list)
        for result, reference in self.references.items():
            by_names[result.named(), reference.named()].append(result)
        complete = [tuple(rows) for rows in by_names.values() if len(rows) == len(self._datasets) > 1]
        return corrected(
            {rows: tested_sum([(1 / len(rows), row, self.references[row]) for row in rows]) for rows in complete}
        )

    def against(self, best: Result, rows: Sequence[Result]) -> dict[Result, Outcome]:
        """Tests each other row against the best, as a further family. A pair that the table tests keeps its result."""
        others = [row for row in rows if row is not best and len(set(best.clusters)) > 1]
        family = corrected({row: tested(row, best) for row in others})
        return {row: self.between([row], [best]) or outcome for row, outcome in family.items()}

    def between(self, rows: Sequence[Result], others: Sequence[Result]) -> Outcome | None:
        """The test of `rows` against `others`, which have a result per data set, if the experiment makes that test."""
        for tested_rows, references in ((rows, others), (others, rows)):
            if [self.references.get(row) for row in tested_rows] == list(references):
                outcome = self.scores[tested_rows[0]] if len(rows) == 1 else self.averages.get(tuple(tested_rows))
                return outcome if tested_rows is rows or not outcome else outcome.reversed()
        return None
