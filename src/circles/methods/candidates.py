"""What a strategy works with: candidates, their answers on held-out pool images, and its choice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

SMOOTHING = 0.01  # added to the VLM's probabilities, which bounds how far they can move a classifier's
MAX_LOG_RATIO = float(np.log((1 + SMOOTHING) / SMOOTHING))
FLOOR = 1e-6  # for a label that a classifier's scores leave out


@dataclass(frozen=True)
class Candidate:
    method: str
    changes: Mapping[str, Any] = field(default_factory=dict)  # to the settings
    title: str = ""
    is_late: bool = (
        False  # Results were stored before it was a candidate, so it stays out of their names. List it last.
    )
    can_start: bool = False  # the first such candidate that applies is the one to beat

    def __str__(self) -> str:
        return self.title or self.method


@dataclass(frozen=True)
class Outcome:
    prediction: str
    scores: Mapping[str, float] | None = None
    confidence: float | None = None


class Trials(Protocol):
    """Held-out pool images, numbered in a seeded order, and candidates, numbered as they were listed."""

    candidates: Sequence[Candidate]
    size: int
    calls: int  # made so far, counting those that the cache answered

    def applies(self, candidate: int) -> bool: ...

    def cost(self, candidate: int) -> int:
        """The candidate's model calls per image, at most."""

    def run(self, candidate: int, images: Sequence[int]) -> list[Outcome] | None:
        """None if the candidate can't run on a pool this small."""

    def is_right(self, image: int, prediction: str) -> bool: ...

    def class_of(self, image: int) -> str:
        """The image's label, or the same text for all images if the data has no classes."""


@dataclass(frozen=True)
class Choice:
    """What a strategy has learned. The numbers are positions in its candidates."""

    start: int
    explanation: str
    rival: int | None = None
    weight: float | None = None  # of the rival beside the start; None if it answers alone
    held_out: Mapping[int, tuple[Outcome, float]] = field(default_factory=dict)  # each with its sampling weight


def could_change(first: Outcome, weight: float) -> bool:
    """Whether any scores of the VLM could overturn the classifier's answer."""
    best, second, *_ = *sorted((first.scores or {}).values(), reverse=True), FLOOR, FLOOR
    return bool(np.log(best / max(second, FLOOR)) < weight * MAX_LOG_RATIO)


def fuse(first: Outcome, second: Outcome, weight: float) -> Outcome:
    """The product of a classifier's probabilities and the VLM's, to the power of `weight`. A bare answer is a vote."""
    if not first.scores or not could_change(first, weight):
        return Outcome(first.prediction, first.scores)
    vlm_scores = second.scores or {second.prediction: 1.0}
    labels = list(dict.fromkeys([*first.scores, *(second.scores or ())]))
    joint = np.array(
        [max(first.scores.get(label, 0), FLOOR) * (vlm_scores.get(label, 0) + SMOOTHING) ** weight for label in labels]
    )
    return Outcome(labels[int(joint.argmax())], dict(zip(labels, (joint / joint.sum()).tolist(), strict=True)))
