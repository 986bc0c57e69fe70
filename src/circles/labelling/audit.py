"""Finds what is probably wrong in labelled data."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from circles.api.session import Session
from circles.datasets.decisions import has_settled_label, is_kept_copy
from circles.datasets.items import Item, near_copies
from circles.datasets.splits import folds
from circles.evaluation.distances import outliers
from circles.labelling.embedded import Embedded, Embedder
from circles.labelling.fits import Fits
from circles.labelling.learner import Learner, Lesson
from circles.pipeline.grading import likeliest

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
    examples: Embedded
    near_copies: list[list[Item]]
    outliers: list[Item]
    suspects: list[Suspect] = field(default_factory=list)
    small_classes: dict[str, int] = field(default_factory=dict)
    confused: dict[tuple[str, str], int] = field(default_factory=dict)  # images of either that are taken for the other


def audit(session: Session) -> Audit:
    """The labeller's classifier judges each label without having seen it."""
    pool, classes, embedder = session.dataset.pool, session.dataset.classes, Embedder(session)
    examples = embedder.joined(pool, embedder.per_encoder(pool))
    copies = [group for group in near_copies(pool) if not all(map(is_kept_copy, group))]
    far = [pool[row] for row in outliers(examples.vectors, examples.groups)]
    found = Audit(examples, copies, [item for item in far if not has_settled_label(item)])
    if session.dataset.task != "classification":
        return found
    if any(item.label_source == "predicted" for item in pool):
        examples = examples.take([row for row, item in enumerate(pool) if item.label_source != "predicted"])
    sizes = Counter(label for label, _ in set(zip(examples.labels, examples.groups, strict=True)))
    found.small_classes = {label: sizes[label] for label in classes if sizes[label] < SMALL_CLASS}
    lesson = Lesson(examples, classes, embedder.of_classes(classes, found.examples.vectors.shape[1]))
    learner = Learner.fit(lesson, Fits(session.pipeline.runners.cache))
    found.suspects = sorted(_suspects(learner, sizes), key=lambda suspect: -suspect.lead)
    mixed = Counter(tuple(sorted((str(suspect.item.answer), suspect.suggested))) for suspect in found.suspects)
    found.confused = {
        (first, second): count
        for (first, second), count in mixed.most_common()
        if count >= max(CONFUSED_IMAGES, CONFUSED_SHARE * (sizes[first] + sizes[second]))
    }
    return found


def _suspects(learner: Learner, sizes: Counter[str]) -> Iterator[Suspect]:
    """The classifier takes all classes for equally common. A rarer class must also outweigh its rarity."""
    examples, classes = learner.lesson.examples, learner.lesson.classes
    numbers, counts = (
        {label: number for number, label in enumerate(classes)},
        np.array([sizes[one] or 1 for one in classes]),
    )
    for fold in folds(examples.groups, examples.labels):
        for row, chances in zip(fold, learner.without(fold).probabilities(examples.vectors[fold]), strict=True):
            item = examples.items[row]
            weighed = chances * counts.clip(max=counts[own := numbers[str(item.answer)]])
            if weighed.argmax() != own and item.label_source == "sampled" and not has_settled_label(item):
                scores = dict(zip(classes, (weighed / weighed.sum()).tolist(), strict=True))
                yield Suspect(item, classes[weighed.argmax()], likeliest(scores))
