"""The summary of a run, for someone who is no researcher: one estimate, what it rests on, and the next step."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from circles.errors import listing
from circles.evaluation.calibration import images_needed
from circles.evaluation.distances import FAMILIAR_SHARE
from circles.evaluation.spot_checks import Accuracy
from circles.evaluation.statistics import wilson
from circles.findings import some
from circles.labelling.assessment import FEWEST_FOR_ESTIMATE, Assessment
from circles.labelling.rows import ANSWERED, KNOWN, REJECTED, UNLIKE, UNREADABLE, Labelled

USUAL_UNLIKE = 2 * (1 - FAMILIAR_SHARE)  # up to this share of a folder is marked as unlike by chance
MOST_UNLIKE = 0.3  # beyond this share, the candidates promise nothing
MOST_UNTESTED = 0.2  # with more of the folder in classes that could not be tested, there is no estimate
CHECKS_FOR_ESTIMATE = 30  # from this many on, the spot checks alone give the estimate
MOST_LISTED = 12  # classes
REVIEW = "`circles review`, with the same images and options"


@dataclass(frozen=True)
class ClassSummary:
    examples: int
    recall: float | None  # the share of the class's images that get its label


@dataclass(frozen=True, repr=False)
class Summary:
    """Shares are from 0 to 1, and None where nothing can be promised."""

    rows: Sequence[Labelled]
    _assessment: Assessment
    _examples: Mapping[str, int]  # how many images a person labelled, by class
    _measured: Accuracy | None
    _other_method: str | None  # the method that answers, if it is not the labeller's classifier
    _can_be_tested: bool

    @property
    def expected_accuracy(self) -> float | None:
        """The share of the readable images whose label is right. A person's labels count as right."""
        return self._accuracy.estimate if self._accuracy else None

    @property
    def low(self) -> float | None:
        return self._accuracy.low if self._accuracy else None

    @property
    def high(self) -> float | None:
        return self._accuracy.high if self._accuracy else None

    @property
    def coverage(self) -> float | None:
        """How often the candidates hold the right label, at least."""
        is_promised = self._assessment.can_cover and not self._has_many_strangers
        return self._assessment.coverage if is_promised else None

    @cached_property
    def classes(self) -> dict[str, ClassSummary]:
        evidence, speaks = self._assessment.evidence, not self._assessment.is_unlike
        return {
            label: ClassSummary(self._examples.get(label, 0), evidence.recall(label) if speaks else None)
            for label in self._assessment.classes
        }

    @cached_property
    def warnings(self) -> list[str]:
        return [*self._about_failure(), *self._about_evidence(), *self._about_distance(), *self._about_rare_classes()]

    @property
    def lines(self) -> list[str]:
        warnings = [f"Warning: {text}" for text in self.warnings]
        return [*self._estimate(), *self._recalls(), *self._counts(), *warnings, self._next_step()]

    def __str__(self) -> str:
        return "\n".join(self.lines)

    __repr__ = __str__

    def as_json(self) -> dict[str, Any]:
        return {
            "expected_accuracy": self.expected_accuracy,
            "interval": self._accuracy and [self.low, self.high],
            "coverage": self.coverage,
            "commonest_class": self._commonest and dict(zip(("name", "accuracy"), self._commonest, strict=True)),
            "warnings": self.warnings,
            "classes": {label: vars(facts) for label, facts in self.classes.items()},
        }

    @cached_property
    def _predicted(self) -> list[Labelled]:
        return [row for row in self.rows if row.is_predicted]

    @cached_property
    def _unlike_share(self) -> float:
        return sum(UNLIKE in row.doubts for row in self._predicted) / max(1, len(self._predicted))

    @property
    def _has_many_strangers(self) -> bool:
        is_many = wilson(self._unlike_share, max(1, len(self._predicted))).low > USUAL_UNLIKE
        return is_many and self._unlike_share > MOST_UNLIKE and not self._assessment.rests_on_checks

    @property
    def _is_measured(self) -> bool:
        assessment = self._assessment
        return assessment.evidence is assessment.of_checks or len(assessment.of_checks) >= CHECKS_FOR_ESTIMATE

    @cached_property
    def _accuracy(self) -> Accuracy | None:
        if self._is_measured and self._measured:
            return self._measured
        rows, readable = self._predicted, sum(UNREADABLE not in row.doubts for row in self.rows)
        if not (rows and self._assessment.can_estimate) or self._has_many_strangers:
            return None
        untested = set(() if self._assessment.rests_on_checks else self._assessment.untested)
        if sum(row.label in untested for row in rows) > MOST_UNTESTED * len(rows):
            return None
        # More unlike images than chance gives are probably of no known class, whatever their confidence.
        familiar = min(1.0, USUAL_UNLIKE / max(self._unlike_share, USUAL_UNLIKE))
        right = float(np.mean([(row.confidence or 0) * (familiar if UNLIKE in row.doubts else 1) for row in rows]))
        size = 1 / (1 / self._assessment.evidence.weights(equal_classes=True).sum() + 1 / len(rows))
        return Accuracy(*(1 - (1 - share) * len(rows) / readable for share in wilson(right, size)))

    @cached_property
    def _commonest(self) -> tuple[str, float] | None:
        """The commonest class of the tested images, and its share of them."""
        evidence = self._assessment.evidence
        if not (evidence and self._assessment.classes):
            return None
        labels, classes = np.unique(evidence.labels, return_inverse=True)
        shares = np.bincount(classes, evidence.weights()) / evidence.weights().sum()
        return str(labels[shares.argmax()]), float(shares.max())

    def _estimate(self) -> Iterator[str]:
        assessment = self._assessment
        if self._other_method:
            yield f"The labels come from the method {self._other_method}."
        if not self._accuracy:
            yield "There is no estimate of the accuracy." if self._predicted else "No label had to be predicted."
        else:
            checks = len(assessment.of_checks)
            examples = 0 if self._is_measured else assessment.of_examples.independent
            sources = [f"{examples:,} held-out examples"] * bool(examples) + [f"{checks:,} spot checks"] * bool(checks)
            yield (
                f"Expected accuracy: about {self.expected_accuracy:.0%}, probably between {self.low:.0%} and "
                f"{self.high:.0%}, judging by {' and '.join(sources)}."
            )
        if self.coverage:
            yield f"The candidates hold the right label for at least {100 * self.coverage:g}% of the images."

    def _recalls(self) -> Iterator[str]:
        recalls = {label: facts.recall for label, facts in self.classes.items() if facts.recall is not None}
        if recalls and self._commonest:
            weakest = sorted(recalls, key=recalls.__getitem__)
            listed = some((f"{label:.40} {recalls[label]:.0%}" for label in weakest), MOST_LISTED)
            yield f"Recall, the share of each class's tested images that were recognised, weakest first: {listed}."
            label, share = self._commonest
            yield f"Always answering the commonest class, {label!r:.40}, would get {share:.0%} of them right."

    def _counts(self) -> Iterator[str]:
        doubts = Counter(doubt for row in self.rows for doubt in row.doubts)
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in doubts.most_common())
        marked = sum(row.review for row in self.rows)
        yield f"{marked:,} need a look ({reasons})." if marked else "No image is marked for review."
        remarks = Counter(row.remark for row in self.rows)
        if remarks[KNOWN]:
            yield f"{remarks[KNOWN]:,} are among the examples, and keep their label."
        if answered := remarks[ANSWERED] + remarks[REJECTED]:
            yield f"{answered:,} have your answer."
        if unreadable := [f"{row.image}: {row.remark}" for row in self.rows if UNREADABLE in row.doubts]:
            yield f"These can't be read:{listing(unreadable, 5)}"

    @cached_property
    def _is_failing(self) -> bool:
        evidence = self._assessment.evidence
        if evidence.independent < FEWEST_FOR_ESTIMATE:
            return False
        weights, chance = evidence.weights(equal_classes=True), 1 / len(set(evidence.labels))
        balanced = wilson(float(np.average(evidence.right, weights=weights)), weights.sum())
        is_guessing = balanced.low <= chance and balanced.value < (1 + chance) / 2 and chance < 1
        return is_guessing or bool(self._accuracy and self._accuracy.estimate < 0.5)

    def _about_failure(self) -> Iterator[str]:
        if self._is_failing:
            yield (
                "the labeller is not working on these classes: it does little better than guessing, or is wrong more "
                "often than right. Do not use the labels unchecked. Check the examples with `circles audit`, crop the "
                "images to what tells the classes apart, or try `--configfile recommended`."
            )

    def _about_evidence(self) -> Iterator[str]:
        assessment, share = self._assessment, f"{100 * self._assessment.coverage:g}%"
        held_out, untested = assessment.evidence.independent, assessment.untested
        needed = max(images_needed(assessment.coverage), FEWEST_FOR_ESTIMATE)
        is_distant = assessment.is_unlike or self._has_many_strangers
        if not self._predicted or is_distant or (self.coverage and self._accuracy):
            return
        if not self._can_be_tested:
            yield "this method is not tested on held-out examples, so it promises nothing. Use `--method auto`."
        elif assessment.classes and not any(self._examples.values()):
            yield "no person has labelled an example, so the labels are unchecked guesses, and nothing is promised."
        elif held_out < needed and not assessment.of_examples and any(row.remark == ANSWERED for row in self.rows):
            yield (
                f"answers to suggested images are no random sample, so they can't show {share} coverage. That takes "
                f"{needed - held_out} more spot checks."
            )
        elif held_out < needed:
            missing = sum(max(1, 2 - self._examples.get(label, 0)) for label in untested)
            missing += max(0, needed - held_out - 2 * len(untested))
            yield (
                f"only {held_out} labelled images can be tested, too few to promise {share} coverage or to check the "
                f"confidence. That takes {missing} more examples, drawn at random, with at least two independent "
                f"ones in each class, or {needed} spot checks."
            )
        elif untested:
            yield (
                f"no example of {some(map(repr, untested))} can be held out, so {share} coverage is not promised. "
                f"That takes two independent examples of each class, drawn at random, or {needed} spot checks."
            )
        elif assessment.classes:
            yield "the method gives no scores per label, so there are no candidates."

    def _about_distance(self) -> Iterator[str]:
        gap = self._assessment.gap
        if self._assessment.is_unlike:
            yield (
                "the new images are unlike the examples, so nothing is promised, and all are marked. Often the "
                "examples show a few objects many times, or come from another camera. Add examples of more objects, "
                "taken like the new images."
            )
        elif gap.clusters is not None:
            yield (
                "the examples resemble each other more than the new images resemble them, so similar examples were "
                "held out together. If the file names show which belong together, give --group."
            )
        if self._has_many_strangers and not self._assessment.is_unlike:
            yield (
                f"{self._unlike_share:.0%} of the images are unlike any example, so nothing is promised. They may "
                "belong to a class that is missing. Add examples like them."
            )

    def _about_rare_classes(self) -> Iterator[str]:
        floors = self._assessment.calibration.floors or {}
        if self.coverage and (rare := [label for label in self.classes if label not in floors]):
            yield (
                f"the coverage holds on average, but is not promised for {some(map(repr, rare), MOST_LISTED)}: a class "
                f"needs {images_needed(self.coverage)} independent examples for a promise of its own."
            )

    def _next_step(self) -> str:
        if self._predicted and not self._accuracy:
            return f"Next: run {REVIEW}. Your answers teach the labeller, and its spot checks measure the accuracy."
        if any(row.review for row in self._predicted):
            return f"Next: check the marked images with {REVIEW}."
        return "Next: use the labels." + bool(self._predicted) * f" To measure their accuracy first, run {REVIEW}."
