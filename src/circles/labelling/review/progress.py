"""When to stop: the accuracy by the spot checks, and what the last answers gained."""

import math
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from circles.evaluation.spot_checks import Accuracy
from circles.labelling.review.screens import counted

WINDOW, EVERY = 20, 10  # in answers: how many are judged together, and how often
LITTLE = 0.01  # a share of the images
FEW_CHECKS, MANY_CHECKS = 10, 100  # fewer give no useful estimate, and more narrow the interval slowly


@dataclass(frozen=True)
class Gain:
    """Only a label that changed can have become right, so `share` is an upper bound on the gain in accuracy."""

    answers: int
    corrected: int  # labels that the person changed
    changed: int  # labels that the classifier changed, having learned from the answers
    images: int

    @property
    def share(self) -> float:
        return (self.corrected + self.changed) / self.images

    @property
    def is_little(self) -> bool:
        return self.answers >= WINDOW and self.share < LITTLE


class Gains:
    """Compares all the labels with those of some answers ago."""

    def __init__(self) -> None:
        self._snapshots: list[tuple[int, np.ndarray]] = []  # the number of answers, and the labels then
        self.latest: Gain | None = None

    def is_due(self, answers: int) -> bool:
        """It is due at once if answers have been undone since the last comparison."""
        return not (self._snapshots and 0 <= answers - self._snapshots[-1][0] < EVERY)

    def compare(self, answers: int, labels: Sequence[str], answered_rows: Collection[int] = ()) -> None:
        snapshots, now = [snapshot for snapshot in self._snapshots if snapshot[0] < answers], np.array(labels, object)
        while len(snapshots) > 1 and snapshots[1][0] <= answers - WINDOW:
            del snapshots[0]
        self._snapshots, self.latest = [*snapshots, (answers, now)], None
        if snapshots:
            then, before = snapshots[0]
            differs = before != now
            corrected = int(differs[list(answered_rows)].sum())
            self.latest = Gain(answers - then, corrected, int(differs.sum()) - corrected, len(now))


def about_accuracy(measured: Accuracy, checks: int) -> dict[str, Any]:
    low, high = math.floor(round(100 * measured.low, 6)), math.ceil(round(100 * measured.high, 6))
    about = f"about {measured.estimate:.0%}, and " if checks >= FEW_CHECKS else ""
    text = f"Accuracy by {counted(checks, 'spot check')}: {about}{low} to {high}% with 95% confidence"
    return {**asdict(measured), "text": text}


def advice(gain: Gain | None, checks: int) -> str:
    if not gain:
        return (
            "Answer the images as they come: they are chosen to teach the most. Some are random spot checks, which "
            "measure the accuracy."
        )
    text = (
        f"Your last {gain.answers} answers corrected {counted(gain.corrected, 'label')} and changed "
        f"{counted(gain.changed, 'other')}, together {gain.share:.1%} of all."
    )
    if not gain.is_little:
        return f"{text} More answers may still help."
    narrower = ", or answer only spot checks to narrow the interval" if checks < MANY_CHECKS else ""
    return f"{text} More answers will hardly help. You can stop{narrower}."
