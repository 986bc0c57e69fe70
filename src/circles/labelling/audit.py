"""Finds what is probably wrong in labelled data."""

from collections import Counter
from dataclasses import dataclass, field

from circles.api.session import Session
from circles.datasets.items import Item, near_copies
from circles.evaluation import calibration
from circles.methods.candidates import Candidate
from circles.pipeline.cross_validation import HeldOutTrials

SMALL_CLASS = 4
CONFUSED_SHARE, CONFUSED_IMAGES = 0.15, 3


@dataclass(frozen=True)
class Suspect:
    item: Item
    suggested: str
    scores: dict[str, float]

    @property
    def lead(self) -> float:
        """How many times likelier the suggestion is than its label."""
        return self.scores[self.suggested] / max(self.scores.get(str(self.item.answer), 0), 1e-6)


@dataclass
class Audit:
    near_copies: list[list[Item]]
    outliers: list[Item]
    suspects: list[Suspect] = field(default_factory=list)
    small_classes: dict[str, int] = field(default_factory=dict)
    confused: dict[tuple[str, str], int] = field(default_factory=dict)  # images of either that are taken for the other


def audit(session: Session) -> Audit:
    """The session's method judges each label without having seen it."""
    pool = session.dataset.pool
    far = calibration.outliers(session.pool_vectors, [item.split_group for item in pool])
    found = Audit(near_copies(pool), [pool[row] for row in far])
    if session.dataset.task != "classification":
        return found
    sizes = Counter(label for label, _ in {(str(item.answer), item.split_group) for item in pool})
    found.small_classes = {label: sizes[label] for label in session.dataset.classes if sizes[label] < SMALL_CLASS}
    found.suspects = sorted(_suspects(session), key=lambda suspect: -suspect.lead)
    mixed = Counter(tuple(sorted((str(suspect.item.answer), suspect.suggested))) for suspect in found.suspects)
    found.confused = {
        (first, second): count
        for (first, second), count in mixed.most_common()
        if count >= max(CONFUSED_IMAGES, CONFUSED_SHARE * (sizes[first] + sizes[second]))
    }
    return found


def _suspects(session: Session) -> list[Suspect]:
    planned = session.cell.predictions
    candidate = Candidate(session.cell.method.name)
    trials = HeldOutTrials(session.dataset, session.pipeline.runners, [candidate], [planned], every_image=True)
    outcomes = trials.run(0, range(trials.size)) or []
    judged = {item.copy_group: outcome for item, outcome in zip(trials.items, outcomes, strict=False)}
    return [
        Suspect(item, outcome.prediction, dict(outcome.scores or {}))
        for item in session.dataset.pool
        if (outcome := judged.get(item.copy_group))
        and outcome.prediction != item.answer
        and item.label_source == "sampled"
    ]
