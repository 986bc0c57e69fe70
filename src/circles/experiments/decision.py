"""Which setting of a grid to use: the best, and the cheapest that is not shown to be worse."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from circles.evaluation import winner
from circles.evaluation.statistics import Estimate
from circles.experiments.paired_tests import Outcome, PairedTests, shared_queries
from circles.experiments.results import Result, Results, per_cent
from circles.pipeline.artifacts import NO_MODEL


def score(result: Result) -> float:
    return round(100 * float(result.scores.mean()), 9)


def expense(result: Result) -> tuple[float, float]:
    """Money decides, and then tokens. A model without a price counts as free, like a local model."""
    return round(result.price or 0, 12), float(np.nan_to_num(result.tokens.mean(), nan=np.inf))


def _cheapest(rows: Iterable[Result]) -> Result:
    # A tie goes to a baseline, so that a cascade which never asked its VLM gets no credit for the probe's work.
    return min(rows, key=lambda result: (expense(result), -score(result), result.model != NO_MODEL))


@dataclass(frozen=True)
class Decision:
    """Among the scored rows of one data set. `best` and all that follows from it need `why_none` to be empty."""

    rows: list[Result]
    tests: PairedTests

    @cached_property
    def candidates(self) -> list[Result]:
        """The rows that an application could use."""
        return [row for row in self.rows if not (row.is_oracle or row.only_for_study)]

    @cached_property
    def why_none(self) -> str:
        if not self.candidates:
            return "every row is an oracle or a control, so none is a setting to use"
        if len({frozenset(row.runs[0].ids) for row in self.candidates}) > 1:
            return "the rows were scored on different queries, so none can be called the best"
        return "" if any(map(score, self.candidates)) else "no method answers any query correctly, so all tie at 0.0%"

    @cached_property
    def leaders(self) -> list[Result]:
        highest = max(map(score, self.candidates))
        return [row for row in self.candidates if score(row) == highest]

    @cached_property
    def best(self) -> Result:
        return _cheapest(self.leaders)

    @cached_property
    def against_best(self) -> dict[Result, Outcome]:
        return self.tests.against(self.best, self.candidates)

    @cached_property
    def cheapest(self) -> Result | None:
        """The cheapest that is not shown to be worse than the best. None if a server reported no tokens."""
        if any(np.isnan(row.tokens).any() for row in self.candidates):
            return None
        return _cheapest([self.best, *(row for row, outcome in self.against_best.items() if outcome.sign >= 0)])

    @cached_property
    def expected(self) -> Estimate:
        """The best row's score on new queries, in per cent."""
        # Rows with the same scores, as `none` has at every `shots`, are one try.
        distinct = list({row.scores.tobytes(): row for row in (*self.candidates, self.best)}.values())
        places = dict(zip(distinct, shared_queries(distinct), strict=True))
        scores = [row.per_seed()[:, places[row]] for row in distinct]
        clusters = self.best.clusters[places[self.best]]
        return per_cent(winner.expected_score(scores, distinct.index(self.best), clusters))


def decisions(results: Results) -> list[Decision]:
    """One for each data set that has scores."""
    tests, by_dataset = PairedTests(results), defaultdict(list)
    for result in (result for result in results.rows if result.is_scored):
        by_dataset[result.dataset].append(result)
    return [Decision(rows, tests) for rows in by_dataset.values()]
