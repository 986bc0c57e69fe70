"""Decides whether the results support each of the paper's claims.

A claim is tested for each model, on the mean over the data sets. It is supported if every model's test supports it,
and contradicted if any model's test contradicts it. Where the experiment's table has the test, that test counts.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from circles.evaluation import statistics
from circles.evaluation.metrics import clusters_of
from circles.evaluation.statistics import Estimate
from circles.experiments.names import ORACLE_MARK
from circles.experiments.paired_tests import Outcome, PairedTests, corrected, tested, tested_sum
from circles.experiments.results import Result, Results
from circles.pipeline.stages.experiments import SMALL_MODELS, Claim, PlannedClaim

FEWEST_QUERIES = 6  # fewer equal counts would give a t-interval of no width, and no sign test could be significant
Verdict = Literal["supported", "contradicted", "undecided", "not run"]


class Compared(NamedTuple):
    side: int
    better: Result
    worse: Result


class Evidence(NamedTuple):
    where: str
    estimate: Estimate
    unit: str
    n: int
    p_corrected: float | None  # None where the interval decides
    sign: int  # 1 supports the claim, and -1 contradicts it

    def __str__(self) -> str:
        value, low, high = self.estimate
        p = "" if self.p_corrected is None else f", p = {self.p_corrected:.2g}"
        return f"{self.where}: {value:+.1f}{self.unit} ({low:+.1f} to {high:+.1f}{p}, {self.n:,} queries)"


@dataclass(frozen=True)
class Judgement:
    planned: PlannedClaim
    evidence: list[Evidence]

    @property
    def verdict(self) -> Verdict:
        if not self.evidence:
            return "not run"
        by_sign: dict[int, Verdict] = {1: "supported", 0: "undecided", -1: "contradicted"}
        return by_sign[self.weakest.sign]

    @property
    def weakest(self) -> Evidence:
        return min(self.evidence, key=lambda evidence: (evidence.sign, evidence.estimate.value))

    @property
    def command(self) -> str:
        """The next step: the config's missing cells, then all its queries, and then the paper's set-up."""
        planned, target = self.planned, f"results/{self.planned.claim.experiment}.csv"
        if len(planned.contrasts) < planned.planned:
            return f"circles run {target}"
        if self.verdict == "undecided" and planned.is_sample:
            return f"circles run {target} --config limit=null"
        return f"circles run --configfile paper {target}"

    @property
    def explanation(self) -> str:
        ready, planned = len(self.planned.contrasts), self.planned.planned
        parts = list(map(str, self.evidence))
        if not planned:
            return self.planned.why_none
        if ready < planned:
            parts.append(f"{ready} of {planned} comparisons have run")
        return "; ".join(parts) or "the data sets do not fit it"


def judgements(verdict: Results) -> list[Judgement]:
    tests = {name: PairedTests(part) for name, part in verdict.parts.items()}
    return [
        judge(planned, verdict.parts[planned.claim.experiment].rows, tests[planned.claim.experiment])
        for planned in verdict.spec.claims
    ]


def judge(planned: PlannedClaim, rows: Sequence[Result], tests: PairedTests) -> Judgement:
    claim, by_model = planned.claim, defaultdict(list)
    for contrast in planned.contrasts:
        side, better, worse = contrast.side, rows[contrast.better], rows[contrast.worse]
        if claim.larger_on == "classification":
            side = 1 if better.task == "classification" else -1
        if _can_be_tested(better, worse) and claim.task in ("", better.task):
            by_model["" if claim.larger_on == SMALL_MODELS else better.model].append(Compared(side, better, worse))
    groups = [group for group in by_model.values() if not claim.larger_on or len({pair.side for pair in group}) > 1]
    if claim.measure != "score":
        return Judgement(planned, [counted for group in groups if (counted := _of_counts(claim, group))])
    outcomes = {number: _in_table(claim, group, tests) for number, group in enumerate(groups)}
    further = corrected({number: _tested(groups[number]) for number, outcome in outcomes.items() if not outcome})
    evidence = []
    for number, group in enumerate(groups):
        outcome = outcomes[number] or further[number]
        evidence.append(
            Evidence(_where(group), outcome.difference, " points", outcome.n, outcome.p_corrected, outcome.sign)
        )
    return Judgement(planned, evidence)


def _can_be_tested(better: Result, worse: Result) -> bool:
    return better.is_scored and worse.is_scored and len(set(better.clusters[better.shared_with(worse)[0]])) > 1


def _where(group: Sequence[Compared]) -> str:
    shown = group[0].better.shown
    models, datasets = (dict.fromkeys(shown(pair.better.labels[key]) for pair in group) for key in ("model", "dataset"))
    has_oracle = any(pair.better.is_oracle or pair.worse.is_oracle for pair in group)
    return f"{', '.join(models)} on {', '.join(datasets)}" + ORACLE_MARK * has_oracle


def _in_table(claim: Claim, group: Sequence[Compared], tests: PairedTests) -> Outcome | None:
    return None if claim.larger_on else tests.between([pair.better for pair in group], [pair.worse for pair in group])


def _tested(group: Sequence[Compared]) -> Outcome:
    """The mean gain, or with two sides the mean gain of one less that of the other."""
    if len(group) == 1:
        return tested(group[0].better, group[0].worse)
    sizes = Counter(pair.side for pair in group)
    return tested_sum([(side / sizes[side], better, worse) for side, better, worse in group])


def _of_counts(claim: Claim, group: Sequence[Compared]) -> Evidence | None:
    """For tokens or a diagnostic. The mean of the data sets' bounds is a cautious bound for their mean."""
    measured = [
        measure
        for _, better, worse in group
        if (measure := _extra_tokens(better, worse) if claim.within else _more_of(claim.measure, better, worse))
    ]
    if not measured:
        return None
    estimate, n = Estimate(*np.mean([part for part, _ in measured], axis=0)), sum(count for _, count in measured)
    least, most = claim.within or (0, np.inf)
    sign = int(least < estimate.low and estimate.high < most) - int(estimate.high < least or most < estimate.low)
    sign *= n >= FEWEST_QUERIES
    unit = "% tokens" if claim.within else f" {claim.measure.replace('_', ' ')}"
    return Evidence(_where(group), estimate, unit, n, None, sign)


def _extra_tokens(better: Result, worse: Result) -> tuple[Estimate, int] | None:
    """In per cent. The interval of the ratio is that of its residuals, by the delta method."""
    ours, theirs = better.tokens, worse.tokens
    if len(ours) != len(theirs) or np.isnan([*ours, *theirs]).any() or not theirs.any():
        return None
    ratio = ours.mean() / theirs.mean()
    error = statistics.mean((ours - ratio * theirs) / theirs.mean(), clusters_of(better.data().queries))
    return Estimate(*(100 * (ratio - 1 + number) for number in error)), len(ours)


def _more_of(diagnostic: str, better: Result, worse: Result) -> tuple[Estimate, int] | None:
    ours, theirs = (row.diagnostic(diagnostic)[0] for row in (better, worse))
    queries = better.data().queries
    if len(ours) != len(theirs) or np.isnan(ours + theirs).any():
        return None
    return statistics.mean(np.subtract(ours, theirs), clusters_of(queries)), len(queries)
