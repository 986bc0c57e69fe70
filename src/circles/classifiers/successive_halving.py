"""Tries rivals against a starting method on held-out pool images, within a budget of model calls.

A rival can win only where the start is wrong, so half of what it is shown are the start's errors. Its rates of fixing
errors and of breaking right answers are then weighed by how common each kind of image is.

All classes weigh the same. Otherwise a rival would win by never answering a rare class.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from circles.evaluation.calibration import equal_class_weights
from circles.methods.candidates import Choice, Outcome, Trials, fuse

WEIGHTS = (0.25, 0.5, 1.0, 2.0, 4.0)
FIRST_ROUND = 8  # images; each further round doubles them, for the better half of the rivals
MOST_IMAGES = 2000
DRAWS = 20_000


@dataclass(frozen=True)
class Tally:
    """A rival, alone or joined to the start, on the images that it has seen. Images count by their class's weight."""

    rival: int
    weight: float | None
    errors: float  # of the start, on all held-out images
    hits: float
    fixed: float
    errors_seen: float
    broken: float
    hits_seen: float
    changes: str = ""  # the plain counts, in words

    @property
    def gain(self) -> float:
        """How many more of all held-out images it would get right than the start."""
        return self.errors * self.fixed / (self.errors_seen or 1) - self.hits * self.broken / (self.hits_seen or 1)

    @cached_property
    def certainty(self) -> float:
        """The probability that it is better on new images, with flat priors. This is close to a sign test."""
        draw = np.random.default_rng(0)
        wins = draw.gamma(self.errors + 1, size=DRAWS) * draw.beta(
            1 + self.fixed, 1 + self.errors_seen - self.fixed, DRAWS
        )
        losses = draw.gamma(self.hits + 1, size=DRAWS) * draw.beta(
            1 + self.broken, 1 + self.hits_seen - self.broken, DRAWS
        )
        return float((wins > losses).mean())


@dataclass
class SuccessiveHalving:
    trials: Trials
    start: int
    budget: int
    certainty: float  # that a rival needs to win
    alone: bool = True  # whether a rival may replace the start, or only join it
    baseline: list[Outcome] = field(default_factory=list)  # the start's answers, by image
    answers: dict[int, dict[int, Outcome]] = field(default_factory=dict)  # by rival and image

    def run(self, rivals: Sequence[int]) -> Choice:
        trials, name = self.trials, self.trials.candidates[self.start]
        cost = trials.cost(self.start)
        size = min(trials.size, self.budget // (3 * cost) if cost else MOST_IMAGES)
        self.baseline = (size and trials.run(self.start, range(size))) or []
        if not self.baseline:
            why = (
                "`trial_calls` allows no trial"
                if trials.size and not size
                else "the pool is too small to hold images out"
            )
            return Choice(self.start, f"It uses {name} untested, because {why}.")
        if self._tally_of_perfect_rival().certainty >= self.certainty:
            self._halve([rival for rival in rivals if trials.applies(rival)])
        tallies = [self._best(rival) for rival in self.answers]
        clear = [tally for tally in tallies if tally.gain > 0 and tally.certainty >= self.certainty]
        return self._switch(max(clear, key=lambda tally: tally.gain)) if clear else self._stay(tallies)

    @cached_property
    def _errors_and_hits(self) -> tuple[list[int], list[int]]:
        """The images on which the start is wrong, and right."""
        right = [self.trials.is_right(image, outcome.prediction) for image, outcome in enumerate(self.baseline)]
        wrong, hit = ([image for image, is_right in enumerate(right) if is_right == wanted] for wanted in (False, True))
        return wrong, hit

    @cached_property
    def _class_weights(self) -> np.ndarray:
        return equal_class_weights([self.trials.class_of(image) for image in range(len(self.baseline))])

    def _total(self, images: list[int]) -> float:
        return round(float(self._class_weights[images].sum()), 9)  # so that equal gains compare as equal

    def _tally_of_perfect_rival(self) -> Tally:
        errors, hits = map(self._total, self._errors_and_hits)
        return Tally(self.start, None, errors, hits, errors, errors, 0, hits)

    def _halve(self, rivals: list[int]) -> None:
        order = [image for pair in itertools.zip_longest(*self._errors_and_hits) for image in pair if image is not None]
        for rival in (rival for rival in rivals if not self.trials.cost(rival)):
            self._try(rival, order)
        running, count = [rival for rival in rivals if self.trials.cost(rival)], FIRST_ROUND
        while running:
            tallies = [self._best(rival) for rival in running if self._try(rival, order[:count])]
            # With a smaller gain than this, not even all images would be evidence enough.
            hopeful = [tally for tally in tallies if tally.gain >= -math.log2(1 - self.certainty) - 1]
            hopeful.sort(key=lambda tally: -tally.gain)
            running, count = [tally.rival for tally in hopeful[: math.ceil(len(hopeful) / 2)]], 2 * count

    def _try(self, rival: int, images: list[int]) -> bool:
        """Runs the rival on the images that it has not seen, within the budget. Returns whether there were any."""
        new = [image for image in images if image not in self.answers.get(rival, ())]
        if cost := self.trials.cost(rival):
            new = new[: max(0, self.budget - self.trials.calls) // cost]
        if outcomes := new and self.trials.run(rival, new):
            self.answers.setdefault(rival, {}).update(zip(new, outcomes, strict=True))
        return bool(outcomes)

    def _outcome(self, rival: int, weight: float | None, image: int) -> Outcome:
        answer = self.answers[rival][image]
        return answer if weight is None else fuse(self.baseline[image], answer, weight)

    def _best(self, rival: int) -> Tally:
        """The rival's best tally: alone if no weight is better, and otherwise at the median of the best weights."""
        joinable = self.trials.cost(rival) and not self.trials.cost(self.start) and self.baseline[0].scores
        tallies = [self._tally(rival, weight) for weight in (*[None] * self.alone, *(WEIGHTS if joinable else ()))]
        best = [tally for tally in tallies if tally.gain == max(tally.gain for tally in tallies)]
        return best[0] if best[0].weight is None else best[len(best) // 2]

    def _tally(self, rival: int, weight: float | None) -> Tally:
        errors, hits = self._errors_and_hits
        errors_seen, hits_seen = ([image for image in side if image in self.answers[rival]] for side in (errors, hits))

        def is_right(image: int) -> bool:
            return self.trials.is_right(image, self._outcome(rival, weight, image).prediction)

        fixed, broken = list(filter(is_right, errors_seen)), list(itertools.filterfalse(is_right, hits_seen))
        changes = (
            f"fixed {len(fixed)} of {len(errors_seen)} errors and broke {len(broken)} of {len(hits_seen)} right answers"
        )
        totals = map(self._total, (errors, hits, fixed, errors_seen, broken, hits_seen))
        return Tally(rival, weight, *totals, changes=changes)  # type: ignore[arg-type, misc]

    def _stay(self, tallies: list[Tally]) -> Choice:
        if tallies:
            closest = max(tallies, key=lambda tally: tally.gain)
            rival, changes = self._name(closest), closest.changes
            rest = f"{rival} was not clearly better (it {changes})"
            if len(tallies) > 1:
                rest = f"none of {len(tallies)} others was clearly better (the closest, {rival}, {changes})"
        elif self._tally_of_perfect_rival().certainty < self.certainty:
            rest = "with so few errors nothing else could be clearly better"
        else:
            rest = "nothing else could be tried within `trial_calls` and `shots`"
        held_out = {image: (outcome, 1.0) for image, outcome in enumerate(self.baseline)}
        return Choice(self.start, f"It uses {self._record()}, and {rest}. {self._spent()}", held_out=held_out)

    def _switch(self, tally: Tally) -> Choice:
        held_out: dict[int, tuple[Outcome, float]] = {}
        for side in self._errors_and_hits:
            seen = [image for image in side if image in self.answers[tally.rival]]
            held_out |= {
                image: (self._outcome(tally.rival, tally.weight, image), len(side) / len(seen)) for image in seen
            }
        accuracy = (tally.hits + tally.gain) / (tally.hits + tally.errors)
        explanation = (
            f"It uses {self._name(tally)}, at about {accuracy:.0%}, in place of {self._record()}: it "
            f"{tally.changes}. {self._spent()}"
        )
        return Choice(self.start, explanation, tally.rival, tally.weight, held_out)

    def _name(self, tally: Tally) -> str:
        start, rival = (self.trials.candidates[number] for number in (self.start, tally.rival))
        return str(rival) if tally.weight is None else f"{start} joined with {rival} at weight {tally.weight:g}"

    def _record(self) -> str:
        hits, size = len(self._errors_and_hits[1]), len(self.baseline)
        name = self.trials.candidates[self.start]
        return f"{name}, which was right on {hits} of {size} held-out pool images ({hits / size:.0%})"

    def _spent(self) -> str:
        return f"The trials took {self.trials.calls or 'no'} model calls."
