"""What the labeller knows after a certain set of answers. Each part is computed when it is first asked for."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from circles.datasets.answers import label_key
from circles.datasets.items import Item
from circles.datasets.splits import FOLDS, folds
from circles.evaluation.distances import MOST_MEASURED, Gap, Novelty, distances
from circles.labelling.assessment import Assessment
from circles.labelling.embedded import Embedded
from circles.labelling.evidence import Evidence, held_out
from circles.labelling.fits import key_of
from circles.labelling.learner import Learner
from circles.labelling.methods import OtherMethod
from circles.labelling.rows import ANSWERED, KNOWN, NO_EXAMPLE, REJECTED, UNLIKE, UNMEASURED, UNSURE, Labelled
from circles.labelling.start import Start
from circles.methods.candidates import Outcome
from circles.pipeline.grading import LIKELIEST

BLOCK = 2**20  # how many scores are in memory at once
QUICK_MEASURED = 200
MANY_EXAMPLES, FEW_FOLDS = 200, 3  # the spot checks are judged again after each answer, so many examples get few folds


@dataclass(frozen=True)
class State:
    start: Start
    classes: Sequence[str]
    answers: Mapping[int, str | None]  # by the image's row in the folder; None for "none of these"
    checks: frozenset[int]  # the rows that were drawn as spot checks

    @cached_property
    def settled(self) -> dict[str, tuple[str, str]]:
        """The label and the remark of each image that a person has labelled, by digest."""
        items = self.start.images.items
        answered = {
            items[row].digest: (label or "", ANSWERED if label else REJECTED) for row, label in self.answers.items()
        }
        return {digest: (label, KNOWN if label else REJECTED) for digest, label in self.start.known.items()} | answered

    @cached_property
    def open_rows(self) -> np.ndarray:
        """For each image of the folder, whether its label has to be predicted."""
        settled = self.settled
        return np.array([item.digest not in settled for item in self.start.images.items], bool)

    @cached_property
    def examples(self) -> Embedded:
        """The examples of the data that no answer overrules, and then the answers."""
        start, items = self.start, self.start.images.items
        rows = [row for row, label in self.answers.items() if label]
        answered = [
            replace(items[row], answer=self.answers[row], label_source="sampled" if row in self.checks else "reviewed")
            for row in rows
        ]
        overruled, labels = {items[row].digest for row in self.answers}, set(self.answers.values())
        kept = [
            row
            for row, item in enumerate(start.examples.items)
            if item.digest not in overruled and not (item.label_source == "predicted" and item.answer in labels)
        ]
        data = start.examples if len(kept) == len(start.examples) else start.examples.take(kept)
        return data.followed_by(Embedded(answered, start.images.vectors[rows]))

    @cached_property
    def examples_by_class(self) -> Counter[str]:
        """How many different images a person has labelled."""
        pairs = {(str(item.answer), item.digest) for item in self.examples.items if item.label_source != "predicted"}
        return Counter(label for label, _ in pairs)

    @property
    def other_method(self) -> OtherMethod | None:
        """Only the labeller's own classifier learns from an answer at once, so it takes over at the first."""
        return None if self.start.has_classes and self._is_changed else self.start.other_method

    @cached_property
    def learner(self) -> Learner:
        if not self._is_changed:
            return self.start.learner
        return self.start.learner.with_answers(self.start.lesson(self.examples, self.classes))

    @cached_property
    def assessment(self) -> Assessment:
        if not self.start.images:
            return Assessment(Evidence.of(), Evidence.of(), Gap(), self.classes, self.classes, self.start.coverage)
        start, examples = self.start, self.examples.take(np.arange(self._from_data))
        pairs = {(item.answer, item.split_group) for item in self.examples.items if item.label_source != "predicted"}
        sizes = Counter(label for label, _ in pairs)
        sampled = {item.answer for item in examples.items if item.label_source == "sampled"}
        untested = [label for label in self.classes if sizes[label] < 2 or label not in sampled]
        return Assessment(self._of_examples(), self.of_checks, start.gap, self.classes, untested, start.coverage)

    @cached_property
    def of_checks(self) -> Evidence:
        """Each answered spot check, judged without its answer."""
        items, rows = self.start.images.items, [row for row in self.answers if row in self.checks]
        if self.other_method or not rows:
            return Evidence.of()
        examples, first = self.examples, self._from_data
        tested = [row >= first and is_sampled for row, is_sampled in enumerate(examples.sampled)]
        checked, digests = np.flatnonzero(tested), [item.digest for item in examples.items]
        parts = folds([digests[row] for row in checked], None, FOLDS if len(examples) < MANY_EXAMPLES else FEW_FOLDS)
        # `folds` holds out nothing of a single image.
        held = [checked[part].tolist() for part in parts] or [checked.tolist()]
        rejected = [items[row] for row in rows if not self.answers[row]]
        return held_out(self.learner, held, tested, digests).followed_by(
            Evidence.of((item.id, "", False, 0.5, 0.0, item.digest, 1.0) for item in rejected)
        )

    @cached_property
    def checks_right(self) -> dict[int, bool]:
        """By row, for each answered spot check, whether its label would be right without its answer."""
        rows = np.array([row for row in self.answers if row in self.checks], int)
        if self.other_method:  # an open question: any other wording counts as wrong
            said = [label_key(outcome.prediction) for outcome in self.start.other_outcomes(rows)]
            return {
                row: key == label_key(self.answers[row] or "") for row, key in zip(rows.tolist(), said, strict=True)
            }
        right = dict(zip(self.of_checks.ids.tolist(), self.of_checks.right.tolist(), strict=True))
        return {row: right[self.start.images.items[row].id] for row in rows.tolist()}

    @cached_property
    def guesses(self) -> np.ndarray:
        """The label that the classifier gives each image of the folder."""
        vectors = self.start.images.vectors
        if self.other_method:
            return np.array([one.prediction for one in self.start.other_outcomes(np.arange(len(vectors)))], object)
        size = BLOCK // max(len(self.classes), vectors.shape[1])
        blocks = (self.learner.probabilities(vectors[first : first + size]) for first in range(0, len(vectors), size))
        return np.array(self.classes, object)[[best for block in blocks for best in block.argmax(1).tolist()]]

    def neighbours(self, row: int) -> list[Item]:
        """The nearest example of each of the image's two likeliest labels."""
        image, examples = self.start.images.take([row]), self.examples
        nearest: dict[str | None, Item] = {}
        for place in np.argsort(-(examples.vectors @ image.vectors[0])).tolist() if examples else ():
            if (item := examples.items[place]).digest != image.items[0].digest:
                nearest.setdefault(item.answer, item)
        if self.other_method:
            (outcome,) = self.start.other_outcomes(np.array([row]))
            labels = [outcome.prediction, *(outcome.scores or nearest)]
        else:
            labels = list(
                _outcome(self.learner.probabilities(image.vectors)[0], np.array(self.classes, object)).scores or ()
            )
        return [nearest[label] for label in list(dict.fromkeys(labels))[:2] if label in nearest]

    def is_unlike(self, rows: np.ndarray) -> np.ndarray:
        """An image that is nearer to one of "none of these" than to any example is unlike the examples too."""
        vectors, examples = self.start.images.vectors[rows], self.examples.vectors
        if not self.examples:
            return np.zeros(len(rows), bool)
        apart = distances(vectors, examples)
        if rejected := [row for row, label in self.answers.items() if label is None]:
            apart[distances(vectors, self.start.images.vectors[rejected]) < apart] = np.inf
        return np.asarray((apart > self._novelty.limit) | np.isinf(apart))

    def labelled(self, rows: np.ndarray, assessment: Assessment) -> Iterator[Labelled]:
        """The predictions for these rows of the folder."""
        size = len(rows) if self.other_method else BLOCK // max(len(self.classes), self.start.images.vectors.shape[1])
        for first in range(0, len(rows), max(1, size)):
            yield from self._labelled(rows[first : first + size], assessment)

    def _labelled(self, rows: np.ndarray, assessment: Assessment) -> Iterator[Labelled]:
        start, calibration, classes = self.start, assessment.calibration, np.array(self.classes, object)
        items = [start.images.items[row] for row in rows]
        if self.other_method:
            outcomes = start.other_outcomes(rows)
            scores = np.array([[(one.scores or {}).get(label, 0.0) for label in classes] for one in outcomes])
        else:
            scores = self.learner.probabilities(start.images.vectors[rows])
            outcomes = [_outcome(chances, classes) for chances in scores]
        is_candidate = calibration.candidates(scores, self.classes, start.coverage)
        confidences = calibration.confidences(np.array([outcome.confidence or 0 for outcome in outcomes]))
        unlike = self.is_unlike(rows) | assessment.is_unlike
        for place, (item, outcome) in enumerate(zip(items, outcomes, strict=True)):
            label = outcome.prediction
            is_guess = label in self._taught_by_guesses  # the classifier is sure of whatever it was taught
            confidence = None if outcome.confidence is None or is_guess else round(float(confidences[place]), 4)
            doubts = [UNLIKE] if unlike[place] else []
            if is_guess or (label in self._untaught and not assessment.rests_on_checks):
                doubts.append(NO_EXAMPLE)
            if not is_guess and (confidence is None or confidence < start.review_below):
                doubts.append(UNMEASURED if confidence is None else UNSURE)
            chosen = np.flatnonzero(is_candidate[place])
            ranked = classes[chosen[np.argsort(-scores[place, chosen], kind="stable")]]
            candidates = list(dict.fromkeys([label, *ranked])) if outcome.scores and start.has_classes else []
            yield Labelled(item.id, label, confidence, candidates, doubts, "", outcome.scores or {}, item)

    @property
    def _is_changed(self) -> bool:
        return bool(self.answers) or self.classes != self.start.classes

    @cached_property
    def _from_data(self) -> int:
        """How many of the `examples` are no answers."""
        return len(self.examples) - sum(map(bool, self.answers.values()))

    @cached_property
    def _untaught(self) -> set[str]:
        return set(self.classes) - self.examples_by_class.keys()

    @cached_property
    def _taught_by_guesses(self) -> set[str]:
        return self._untaught.intersection(self.examples.labels)

    @cached_property
    def _novelty(self) -> Novelty:
        examples = self.examples
        # Answers are chosen to lie far apart, so they do not show how near a usual image is.
        most = QUICK_MEASURED if self.answers else MOST_MEASURED
        return Novelty.fit(examples.vectors, examples.groups, examples.sampled, most)

    def _of_examples(self) -> Evidence:
        if self.other_method:
            return self.other_method.evidence
        examples = self.examples
        tested = [row < self._from_data and is_sampled for row, is_sampled in enumerate(examples.sampled)]

        def test() -> Evidence:
            guesses = [row for row, item in enumerate(examples.items) if item.label_source == "predicted"]
            parts = ([*fold, *guesses] for fold in folds(examples.groups, examples.labels))
            return held_out(self.learner, parts, tested, examples.groups)

        if self._is_changed or not any(tested):
            return test()
        lesson = self.learner.lesson
        key = key_of("held out", lesson.key, lesson.sample and lesson.sample.vectors)
        return Evidence(**self.start.fits.get(key, lambda: vars(test())))


def _outcome(chances: np.ndarray, classes: np.ndarray) -> Outcome:
    best = np.argpartition(-chances, min(LIKELIEST, len(chances)) - 1)[:LIKELIEST]
    best = best[np.lexsort((best, -chances[best]))]
    return Outcome(classes[best[0]], dict(zip(classes[best], chances[best].tolist(), strict=True)), chances[best[0]])
