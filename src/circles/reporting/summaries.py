"""Sentences that sum an experiment up. They make no test: each "clearly" is one of the experiment's paired tests."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from circles.config.settings import PLACEBOS
from circles.experiments.decision import Decision, score
from circles.experiments.grids import PAIR
from circles.experiments.paired_tests import Outcome, PairedTests
from circles.experiments.results import Result, Results
from circles.pipeline.artifacts import NO_MODEL

CONTROLS = {"+no-images": "Leaving the examples' images out", "+shuffled-labels": "Shuffling the examples' labels"}
PLACEBO_NAMES = dict(zip(PLACEBOS, ("random examples in their place", "another query's caption"), strict=True))
OWN_TEMPLATES = "Some rows have the same prompts in every wording, since your own templates are not reworded."
BY_SIGN = {1: "clearly better", -1: "clearly worse", 0: "no clear difference"}


def joined(texts: Iterable[str]) -> str:
    *first, last = texts
    return f"{', '.join(first)} and {last}" if first else last


def of_tests(decision: Decision) -> list[str]:
    """What the table's tests show on the decision's data set: the rows against their reference, and the controls."""
    rows = [row for row in decision.rows if not row.is_oracle]
    subject = next(iter(rows), None) if decision.why_none else decision.best
    return list(_Findings(rows, decision.tests, subject).sentences()) if subject and any(map(score, rows)) else []


class _Findings:
    """The rows of one data set that share the reference of `subject`."""

    def __init__(self, rows: list[Result], tests: PairedTests, subject: Result) -> None:
        self.rows, self.tests, self.reference = rows, tests, tests.references.get(subject, subject)
        self.tested = [row for row in rows if tests.references.get(row) is self.reference]

    def sentences(self) -> Iterator[str]:
        yield from self._against_reference("", self.tests.scores)
        yield from self._against_reference(", in the worst group", self.tests.worst_groups)
        yield from self._controls()

    def _against_reference(self, where: str, outcomes: Mapping[Result, Outcome]) -> Iterator[str]:
        by_sign = defaultdict(list)
        for row in (row for row in self.tested if row in outcomes):
            name = row.describe(with_model=row.model != self.reference.model)
            by_sign[outcomes[row].sign].append(f"{name} ({outcomes[row].difference.value:+.1f})")
        if by_sign:
            parts = (f"{words}: {', '.join(by_sign[sign])}" for sign, words in BY_SIGN.items() if sign in by_sign)
            yield f"Against {self.reference.where}{where}, {'; '.join(parts)}."

    def _controls(self) -> Iterator[str]:
        by_name = {(row.model, row.method, repr(row.varied)): row for row in self.rows}
        for (model, method, varied), row in by_name.items():
            for suffix, change in CONTROLS.items():
                if not (method.endswith(suffix) and (plain := by_name.get((model, method[: -len(suffix)], varied)))):
                    continue
                if outcome := self.tests.between([row], [plain]):
                    effect = {1: "raises accuracy", -1: "costs accuracy", 0: "costs nothing detectable"}[outcome.sign]
                    effect += f" ({outcome})"
                else:
                    effect = f"changes the score by {score(row) - score(plain):+.1f} points"
                    effect += f" (for a test, set `against: {plain.method}`)"
                if suffix == "+no-images" and plain.tokens.mean() > 0:
                    effect += f", and saves {1 - row.tokens.mean() / plain.tokens.mean():.0%} of the tokens"
                yield f"{change} of {plain.where} {effect}."


def of_controls(results: Results) -> list[str]:
    """For each model and data set: which part of the gain over RICES belongs to the counterfactuals."""
    tests, sentences = PairedTests(results), []
    for subject in dict.fromkeys(tests.references.values()):
        gains = {
            row.method: tests.scores[row].reversed() for row, other in tests.references.items() if other is subject
        }
        over_placebo = {words: gains.get(f"{subject.method}+{placebo}") for placebo, words in PLACEBO_NAMES.items()}
        if (gain := gains.get(PAIR[0])) and all(over_placebo.values()):
            complete = {words: outcome for words, outcome in over_placebo.items() if outcome}
            sentences.append(f"{subject.where}: {credit(gain, complete)}")
    return sentences


def credit(gain: Outcome, over_placebo: Mapping[str, Outcome]) -> str:
    """`gain` is the method's gain over RICES, and `over_placebo` holds its gain over each placebo."""
    if gain.sign < 0:
        return f"it is clearly worse than RICES ({gain}), so there is no gain to explain."
    placebo, lead = min(over_placebo.items(), key=lambda pair: pair[1].difference.value)
    if all(outcome.sign > 0 for outcome in over_placebo.values()):
        if not gain.sign:
            return f"it beats both placebos (the better one by {lead}), but a gain over RICES is undecided ({gain})."
        share = "all" if lead.difference.value >= gain.difference.value else f"{lead.difference.value:.1f} points"
        return (
            f"{share} of its gain over RICES ({gain}) can be credited to the counterfactuals, since it beats both "
            f"placebos (the better one by {lead})."
        )
    if not gain.sign:
        return f"undecided, since there is no clear gain over RICES to explain ({gain})."
    placebo, lead = min(over_placebo.items(), key=lambda pair: pair[1].difference.high)
    if lead.difference.high < gain.difference.value / 2:
        return (
            f"most of its gain over RICES ({gain}) is not from the counterfactuals, since it leads the placebo with "
            f"{placebo} by at most {max(0, lead.difference.high):.1f} points."
        )
    return (
        f"it gains over RICES ({gain}), but the counterfactuals' part in that is undecided, since its lead over the "
        f"placebo with {placebo} is unclear ({lead})."
    )


def of_wordings(results: Results) -> list[str]:
    """For each method, model and data set: its gain over the reference under each wording."""
    tests, by_row = PairedTests(results), defaultdict(list)
    for row, reference in tests.references.items():
        if row.varied == reference.varied:
            by_row[row.dataset, row.model, row.method, reference.method].append(tests.scores[row])
    shown, prompted = results.shown, [row.predictions for row in results.rows if row.model != NO_MODEL]
    return [
        f"{shown(model)} {shown(method)} against {shown(reference)} on {shown(dataset)}: "
        f"{joined(f'{outcome.difference.value:+.1f}' for outcome in outcomes)} points under the {len(outcomes)} "
        f"wordings, {_agreement(outcomes)}."
        for (dataset, model, method, reference), outcomes in by_row.items()
        if len(outcomes) > 1
    ] + [OWN_TEMPLATES] * (len(set(prompted)) < len(prompted))


def _agreement(outcomes: Sequence[Outcome]) -> str:
    signs = [outcome.sign for outcome in outcomes]
    counts = (f"{words} in {signs.count(sign)} of {len(signs)}" for sign, words in BY_SIGN.items() if sign in signs)
    return joined(counts) + ", so the wording decides the result" * ({1, -1} <= set(signs))
