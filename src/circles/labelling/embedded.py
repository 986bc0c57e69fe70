"""Images with their vectors, which is all that the labeller's classifier needs of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from circles.api.session import Session
from circles.datasets.items import Item
from circles.errors import CirclesError
from circles.methods.declare import built_in
from circles.methods.items import Joiner
from circles.pipeline.in_memory import FittedPipeline
from circles.storage.hashing import digest

CLASSIFIER = "discriminant"  # the method that the labeller refits after each answer


@dataclass(frozen=True)
class Embedded:
    items: Sequence[Item]
    vectors: np.ndarray  # a unit row for each item

    def __len__(self) -> int:
        return len(self.items)

    def take(self, rows: Sequence[int] | np.ndarray) -> "Embedded":
        return Embedded([self.items[row] for row in rows], self.vectors[np.asarray(rows, int)])

    def followed_by(self, more: "Embedded") -> "Embedded":
        if not (self.items and more.items):
            return self if self.items else more
        return Embedded([*self.items, *more.items], np.concatenate([self.vectors, more.vectors]))

    @property
    def labels(self) -> list[str]:
        return [str(item.answer) for item in self.items]

    @property
    def groups(self) -> list[str]:
        return [item.split_group for item in self.items]

    @property
    def copies(self) -> list[str]:
        return [item.copy_group for item in self.items]

    @property
    def sampled(self) -> list[bool]:
        return [item.label_source == "sampled" for item in self.items]


class Embedder:
    """Puts images and class names into one space, in which the vectors of all the session's encoders are joined."""

    def __init__(
        self,
        session: Session,
        joiner: Joiner | None = None,
        names: Mapping[str, np.ndarray] = {},
        identities: Sequence[str] = (),
    ) -> None:
        """A saved labeller gives its `joiner`, its `names` and the `identities` of its encoders."""
        self._session, self._saved_identities = session, list(identities)
        self._encoders = [session.cell.settings.encoder, *session.cell.settings.image_encoders]
        self.joiner = joiner  # or else fitted on the first images that are joined
        self.names = dict(names)  # the first encoder's vector of each class name so far

    @property
    def identities(self) -> list[str]:
        """A hash of each encoder's settings and weights."""
        return self._saved_identities or self._present_identities

    def per_encoder(self, items: Sequence[Item]) -> list[np.ndarray]:
        cell, pipeline = self._session.cell, self._pipeline([])
        return [pipeline.compute(cell.embeddings("items", encoder), items)["query_image"] for encoder in self._encoders]

    def joined(self, items: Sequence[Item], per_encoder: Sequence[np.ndarray]) -> Embedded:
        if not items:
            return Embedded([], np.empty((0, 0), np.float32))
        self.joiner = self.joiner or Joiner.fit(per_encoder)
        return Embedded(items, self.joiner.join(per_encoder))

    def of_classes(self, classes: Sequence[str], width: int) -> np.ndarray:
        """Rows whose product with a joined vector is the first encoder's cosine between that name and that image."""
        if new := [label for label in classes if label not in self.names]:
            names = self._session.cell.embeddings("labels", of_method=built_in()[CLASSIFIER])
            self.names.update(zip(new, self._pipeline(new).compute(names, [])["label"], strict=True))
        assert self.joiner
        vectors = np.stack([self.names[label] for label in classes]) / self.joiner.weights[0]
        return np.pad(vectors, [(0, 0), (0, width - vectors.shape[1])])

    @cached_property
    def _present_identities(self) -> list[str]:
        cell, pipeline = self._session.cell, self._session.pipeline
        return [
            digest(entry.identity(), pipeline.compute(cell.weights(entry), []).revision) for entry in self._encoders
        ]

    def _pipeline(self, classes: list[str]) -> FittedPipeline:
        if self.identities != self._present_identities:
            raise CirclesError(
                "The encoder, or its revision, is not the one that the labeller was saved with, so their vectors can't "
                "be compared. Leave out the setting `encoder`, or make the labeller again from its examples."
            )
        return FittedPipeline(replace(self._session.dataset, pool=[], classes=classes), self._session.pipeline.runners)
