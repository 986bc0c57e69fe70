"""Decides which evidence may speak for the folder, and what can be promised from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from circles.evaluation.calibration import images_needed
from circles.evaluation.distances import Gap
from circles.labelling.evidence import Calibration, Evidence

FEWEST_FOR_ESTIMATE = 9  # independent held-out images
# The shares of the classes that may be untested while an estimate is still given, and coverage still promised.
UNTESTED_FOR_ESTIMATE, UNTESTED_FOR_COVERAGE = 0.34, 0.05

LOOSE, TIGHT = 4.0, 0.25  # see `Calibration.fit`
EVEN = 0.8  # in an even pool, equal class weights keep this share of the effective sample size


@dataclass(frozen=True)
class Assessment:
    of_examples: Evidence
    of_checks: Evidence  # the spot checks, which are a random sample of the folder itself
    gap: Gap
    classes: Sequence[str]
    untested: Sequence[str]  # the classes of which no example can be held out
    coverage: float

    @property
    def rests_on_checks(self) -> bool:
        return self.of_checks.independent >= FEWEST_FOR_ESTIMATE

    @property
    def is_unlike(self) -> bool:
        """Whether the folder is so unlike the examples that nothing is known about it."""
        is_too_few = self.gap.clusters is not None and self.of_examples.independent < FEWEST_FOR_ESTIMATE
        return (self.gap.is_open or is_too_few) and not self.rests_on_checks

    @cached_property
    def evidence(self) -> Evidence:
        """Spot checks stand alone once they are as many as the examples, or if the examples can't speak."""
        are_examples_weak = self.gap.is_open or self._untested_share > UNTESTED_FOR_COVERAGE
        if self.rests_on_checks and (are_examples_weak or self.of_checks.independent >= self.of_examples.independent):
            return self.of_checks
        return self.of_examples.followed_by(self.of_checks)

    @cached_property
    def calibration(self) -> Calibration:
        # The examples' class sizes say nothing about the folder's, so a rare class weighs as much as a common one.
        is_checks = self.evidence is self.of_checks
        return Calibration.fit(self.evidence, self.coverage, not is_checks, self._looseness)

    @property
    def _looseness(self) -> float:
        """On an even pool of independent examples, the method has already calibrated itself on this evidence."""
        evidence = self.evidence
        if evidence is self.of_checks or self.gap.clusters is not None:
            return LOOSE
        is_even = bool(evidence) and evidence.weights(equal_classes=True).sum() > EVEN * evidence.weights().sum()
        return TIGHT if is_even and not self.of_checks else 1.0

    @property
    def can_estimate(self) -> bool:
        return self._is_enough(FEWEST_FOR_ESTIMATE, UNTESTED_FOR_ESTIMATE)

    @property
    def can_cover(self) -> bool:
        has_floors = self.calibration.floors is not None
        return has_floors and self._is_enough(images_needed(self.coverage), UNTESTED_FOR_COVERAGE)

    def _is_enough(self, fewest: int, most_untested: float) -> bool:
        speaks = self.rests_on_checks or (not self.gap.is_open and self._untested_share <= most_untested)
        return speaks and self.evidence.independent >= fewest

    @property
    def _untested_share(self) -> float:
        return len(self.untested) / max(1, len(self.classes))
