"""Sentences that sum an experiment up. They make no test: each "clearly" is one of the experiment's paired tests."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from circles.config.settings import PLACEBOS
from circles.experiments.grids import PAIR
from circles.experiments.paired_tests import Outcome, PairedTests
from circles.experiments.results import Result, Results
from circles.models.usage import money
from circles.pipeline.artifacts import NO_MODEL

CONTROLS = {"+no-images": "Leaving the examples' images out", "+shuffled-labels": "Shuffling the examples' labels"}
PLACEBO_NAMES = dict(zip(PLACEBOS, ("random examples in their place", "another query's caption"), strict=True))
OWN_TEMPLATES = "Some rows have the same prompts in every wording, since your own templates are not reworded."
BY_SIGN = {1: "clearly better", -1: "clearly worse", 0: "no clear difference"}


def joined(texts: Iterable[str]) -> str:
    *first, last = texts
    return f"{', '.join(first)} and {last}" if first else last


def in_short(results: Results) -> list[str]:
    """For each data set: which method to use, any tie for the highest score, and what the tests show.

    Oracles are left out, since nobody can use one on a new image.
    """
    tests, by_dataset = PairedTests(results), defaultdict(list)
    for result in (result for result in results.rows if result.is_scored and not result.is_oracle):
        by_dataset[result.dataset].append(result)
    return [sentence for rows in by_dataset.values() for sentence in _Ranking(rows, tests).sentences()]


def _score(result: Result) -> float:
    return round(100 * float(result.scores.mean()), 9)


def _price(result: Result) -> float | None:
    """The cost of one query, at the row's mean price per token. The row's `cost` also covers the tuning of `auto`."""
    if not result.tokens.mean():
        return 0
    billed = sum(tally.prompt_tokens + tally.completion_tokens for tally in result.replies.values())
    return None if result.cost is None else result.cost / max(1, billed) * float(result.tokens.mean())


def _expense(result: Result) -> tuple[float, float]:
    """Money decides, and then tokens. A model without a price counts as free, like a local model."""
    return round(_price(result) or 0, 12), result.tokens.mean()


def _cheapest(rows: Iterable[Result]) -> Result:
    # A tie goes to a baseline, so that a cascade which never asked its VLM gets no credit for the probe's work.
    return min(rows, key=lambda result: (_expense(result), -_score(result), result.model != NO_MODEL))


class _Ranking:
    """The rows of one data set."""

    def __init__(self, rows: list[Result], tests: PairedTests) -> None:
        self.rows, self.tests, self.dataset = rows, tests, rows[0].shown(rows[0].dataset)
        self.leaders = [row for row in rows if _score(row) == max(map(_score, rows))]
        self.best = _cheapest(self.leaders)
        self.reference = tests.references.get(self.best, self.best)
        self.tested = [row for row in rows if tests.references.get(row) is self.reference]
        self.has_tokens = not any(np.isnan(row.tokens).any() for row in rows)
        self.in_money = self.has_tokens and any(map(_price, rows))

    def sentences(self) -> Iterator[str]:
        if not _score(self.best):
            yield f"On {self.dataset}, no method answers any query correctly, so all tie at 0.0%."
            return
        yield f"On {self.dataset}, {self._advice()}{self._caveats()}"
        if len(self.leaders) > 1:
            names = joined(row.describe() for row in self.leaders)
            yield f"On {self.dataset}, {names} tie for the highest score, {_score(self.best):.1f}%."
        yield from self._against_reference("", self.tests.scores)
        yield from self._against_reference(", in the worst group", self.tests.worst_groups)
        yield from self._controls()

    def _facts(self, result: Result) -> str:
        facts = [f"{_score(result):.1f}%", *([f"{result.tokens.mean():,.0f} tokens per query"] * self.has_tokens)]
        if self.in_money and result.model != NO_MODEL:
            price = _price(result)
            facts.append("no price" if price is None else f"cost {money(1000 * price)} per 1,000 queries")
        return f"{result.describe()} ({', '.join(facts)})"

    def _advice(self) -> str:
        best, tests, is_tied = self.best, self.tests, len(self.leaders) > 1
        highest = f"{self._facts(best)} {'shares' if is_tied else 'has'} the highest score"
        if not self.has_tokens:
            return f"{highest}. Which is the cheapest is unknown, since a server reported no tokens."
        # A method is good enough if it stands to the reference as the best method does.
        is_better = best in tests.scores and tests.scores[best].sign > 0
        good = [row for row in self.tested if tests.scores[row].sign >= is_better] + [self.reference] * (not is_better)
        if (cheapest := _cheapest([best, *good])) is best:
            cheaper = [tests.between([row], [best]) for row in self.rows if _expense(row) < _expense(best)]
            if not cheaper:
                return f"{highest}, and no method is cheaper."
            is_clear = all(outcome and outcome.sign < 0 for outcome in cheaper)
            return f"{highest}, and every cheaper method is clearly worse." if is_clear else f"{highest}."
        if outcome := tests.between([cheapest], [best]):
            return (
                f"{highest}. The cheapest method with no clear difference from it is {self._facts(cheapest)}, which "
                f"with {outcome.n:,} queries may be up to {-outcome.difference.low:.0f} points behind."
            )
        standing = "is clearly better than" if is_better else "has no clear difference from"
        return f"{highest}. The cheapest method that {standing} {self.reference.describe()} is {self._facts(cheapest)}."

    def _caveats(self) -> str:
        text, related = "", {self.reference, *self.tested}
        if any(row not in related and _expense(row) < _expense(self.best) for row in self.rows):
            wanted = f"{{model: {self.best.model}, method: {self.best.method}}}"
            text += f" Some cheaper rows have another reference. To test them too, set `against: {wanted}`."
        unpriced = dict.fromkeys(row.shown(row.model) for row in self.rows if self.in_money and _price(row) is None)
        if unpriced:
            text += f" This counts {joined(unpriced)} as free. If a model costs money, give it a `price`."
        return text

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
                    effect = f"changes the score by {_score(row) - _score(plain):+.1f} points"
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
    counts = (
        f"{words} in {'all' if signs.count(sign) == len(signs) else signs.count(sign)}"
        for sign, words in BY_SIGN.items()
        if sign in signs
    )
    return joined(counts) + ", so the wording decides the result" * ({1, -1} <= set(signs))
