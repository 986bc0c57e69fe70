"""What the classifier said about labelled images that it had not seen, and the calibration that follows from it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from circles.evaluation.calibration import Curve, class_floors, independent_images, log_odds
from circles.evaluation.statistics import numbered
from circles.labelling.learner import Learner

IDENTITY = Curve(1, 0)
MOST_CONFIDENT = 0.9999  # a confidence of 1 is for a person's label


@dataclass(frozen=True)
class Evidence:
    """Each array has an entry for each held-out image."""

    ids: np.ndarray
    labels: np.ndarray
    right: np.ndarray
    confidences: np.ndarray
    chances_of_truth: np.ndarray  # NaN where the method gives no scores
    clusters: np.ndarray  # images of one cluster are one piece of evidence between them
    stands_for: np.ndarray  # the sampling weight

    @classmethod
    def of(cls, rows: Iterable[tuple[str, str, bool, float, float, str, float]] = ()) -> "Evidence":
        columns = list(zip(*rows, strict=True)) or [()] * len(fields(cls))
        return cls(*map(np.array, columns, (str, str, bool, float, float, str, float)))

    def __len__(self) -> int:
        return len(self.labels)

    def followed_by(self, more: "Evidence") -> "Evidence":
        return Evidence(*(np.concatenate([getattr(self, one.name), getattr(more, one.name)]) for one in fields(self)))

    @property
    def independent(self) -> int:
        return len(set(self.clusters))

    def weights(self, equal_classes: bool = False) -> np.ndarray:
        """They add up to the number of independent images that this evidence is worth."""
        clusters, classes = numbered(self.clusters), numbered(self.labels)
        weights = self.stands_for / np.bincount(clusters)[clusters]
        if equal_classes:
            weights = weights / np.bincount(classes, weights)[classes]
        return np.asarray(weights / weights.sum() * independent_images(np.bincount(clusters, weights)))

    def recall(self, label: str) -> float | None:
        """None unless two independent images of the class were held out."""
        rows = self.labels == label
        if len(set(self.clusters[rows])) < 2:
            return None
        return float(np.average(self.right[rows], weights=self._plain_weights[rows]))

    @cached_property
    def _plain_weights(self) -> np.ndarray:
        return self.weights()


def held_out(learner: Learner, folds: Iterable[list[int]], tested: Sequence[bool], clusters: Sequence[str]) -> Evidence:
    """Fits without each fold's examples, and classifies those of them that are `tested`."""
    examples, rows = learner.lesson.examples, []
    numbers = {label: number for number, label in enumerate(learner.lesson.classes)}
    for fold in folds:
        if test := [row for row in fold if tested[row]]:
            for row, chances in zip(test, learner.without(fold).probabilities(examples.vectors[test]), strict=True):
                item = examples.items[row]
                truth = numbers[label := str(item.answer)]
                rows.append(
                    (item.id, label, chances.argmax() == truth, chances.max(), chances[truth], clusters[row], 1.0)
                )
    return Evidence.of(rows)


@dataclass(frozen=True)
class Calibration:
    curve: Curve = IDENTITY  # from the log odds of the method's own confidence
    floors: dict[str, float] | None = None  # of the classes that have enough evidence for one of their own
    shared_floor: float | None = None  # of the other classes; None if there is too little evidence for candidates

    @classmethod
    def fit(cls, evidence: Evidence, coverage: float, equal_classes: bool, looseness: float) -> "Calibration":
        """The greater the `looseness`, the less the method's own confidence counts beside the evidence."""
        if not evidence:
            return cls()
        margins, weights = log_odds(evidence.confidences), evidence.weights(equal_classes)
        curve = Curve.near_identity(margins, evidence.right, weights, looseness)
        if np.isnan(evidence.chances_of_truth).any():
            return cls(curve)
        floors = class_floors(
            evidence.chances_of_truth, evidence.labels, evidence.weights(), evidence.clusters, coverage
        )
        return cls(curve, *floors or ())

    def confidences(self, own: np.ndarray) -> np.ndarray:
        return np.asarray(self.curve(log_odds(own)).clip(max=MOST_CONFIDENT))

    def candidates(self, scores: np.ndarray, classes: Sequence[str], coverage: float) -> np.ndarray:
        """For each image and class, whether the class is a candidate."""
        if self.floors is not None or not classes:
            return np.asarray(scores >= [(self.floors or {}).get(label, self.shared_floor) for label in classes])
        # Without a promise, the best labels are taken until their own scores add up to the coverage.
        ranked = -np.sort(-scores, axis=1)
        last = (ranked.cumsum(1) < coverage).sum(1, keepdims=True).clip(max=len(classes) - 1)
        return np.asarray((scores >= np.take_along_axis(ranked, last, axis=1)) & (scores > 0))
