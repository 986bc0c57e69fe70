"""What the labeller starts from, and no answer changes: the folder, the examples of the data, and the first fit."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from circles.api.session import Session
from circles.datasets.custom.listing import DEFAULT_QUESTION
from circles.datasets.decisions import NONE_OF_THESE
from circles.datasets.entry import DatasetEntry
from circles.datasets.items import Item
from circles.errors import CirclesError
from circles.evaluation.distances import Gap, match_distances
from circles.labelling.embedded import CLASSIFIER, Embedded, Embedder
from circles.labelling.fits import Fits, key_of
from circles.labelling.folder import Folder, read_folder
from circles.labelling.herding import MOST_CANDIDATES
from circles.labelling.learner import Learner, Lesson
from circles.labelling.methods import OtherMethod, other_method
from circles.labelling.neighbourhood import Sample
from circles.methods.candidates import Outcome
from circles.methods.declare import built_in
from circles.pipeline import roles
from circles.storage.hashing import digest

COVERAGE, REVIEW_BELOW = 0.9, 0.85  # the defaults


@dataclass
class Start:
    session: Session
    embedder: Embedder
    fits: Fits
    given: Embedded  # the examples, with the groups that the data gives them
    folder: Folder
    question: str
    coverage: float
    review_below: float
    _outcomes: dict[int, Outcome] = field(default_factory=dict)  # of another method, by row
    _orders: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def read(
        cls,
        files: Sequence[str],
        session: Session,
        entry: DatasetEntry,
        question: str | None,
        coverage: float,
        review_below: float,
    ) -> "Start":
        cell, pool = session.cell, _without_guesses(session.dataset.pool)
        if not (pool or cell.found.method is built_in()[CLASSIFIER] or cell.predictions.has(roles.CHOICE)):
            raise CirclesError(f"{cell.method.name} needs examples. Give --data, or leave out --method.")
        if session.dataset.task != "classification" and cell.found.method is built_in()[CLASSIFIER]:
            raise CirclesError(f"{CLASSIFIER} needs classes, and these examples have none. Give the method auto.")
        question = session.question(question) if pool else question or DEFAULT_QUESTION
        embedder = Embedder(session)
        given = embedder.joined(pool, embedder.per_encoder(pool) if pool else [])
        folder = read_folder(files, session, embedder, question, entry)
        return cls(
            session, embedder, Fits(session.pipeline.runners.cache), given, folder, question, coverage, review_below
        )

    @property
    def images(self) -> Embedded:
        return self.folder.images

    @property
    def has_classes(self) -> bool:
        return self.session.dataset.task == "classification"

    @property
    def classes(self) -> list[str]:
        return list(self.session.dataset.classes) if self.has_classes else []

    @cached_property
    def known(self) -> dict[str, str]:
        """The label of each example that a person labelled in one way only, by digest.

        It is empty for an image that an earlier review found to be of none of the classes.
        """
        given = {
            (item.digest, str(item.answer))
            for item in self.given.items
            if item.label_source != "predicted" and (self.has_classes or item.question == self.question)
        }
        labels_of = Counter(key for key, _ in given)
        dropped = self.session.dataset.dropped
        rejected = {item.digest: "" for item in self.images.items if dropped.get(item.content_hash) == NONE_OF_THESE}
        return rejected | {key: label for key, label in given if labels_of[key] == 1}

    @cached_property
    def rows_of(self) -> dict[str, list[int]]:
        """The folder's rows by digest. Exact copies share one."""
        rows = defaultdict(list)
        for row, item in enumerate(self.images.items):
            rows[item.digest].append(row)
        return dict(rows)

    @cached_property
    def unknown(self) -> set[str]:
        """The digests of the folder's images that the data does not label."""
        return self.rows_of.keys() - self.known.keys()

    @cached_property
    def gap(self) -> Gap:
        given, rows = self.given, self.shuffled("sample")
        new = [row for row in rows if self.images.items[row].digest not in self.known][:MOST_CANDIDATES]
        labels = given.labels if self.has_classes else [""] * len(given)
        return match_distances(self.images.vectors[new], given.vectors, given.groups, labels, given.sampled)

    @cached_property
    def examples(self) -> Embedded:
        """Where the examples lie closer together than the new images lie to them, each cluster is a group."""
        if self.gap.clusters is None:
            return self.given
        pairs = zip(self.given.items, self.gap.clusters, strict=True)
        return replace(self.given, items=[replace(item, subject_group=f"cluster {number}") for item, number in pairs])

    @cached_property
    def sample(self) -> Sample:
        return Sample(self.images.vectors[self.shuffled("sample")[:MOST_CANDIDATES]])

    @cached_property
    def points(self) -> np.ndarray:
        """The examples that a person labelled, as the sample's projection shows them."""
        rows = [row for row, item in enumerate(self.given.items) if item.label_source != "predicted"]
        return self.sample.projection(self.given.vectors[rows]) if rows else self.sample.points[:0]

    @cached_property
    def learner(self) -> Learner:
        return Learner.fit(self.lesson(self.examples, self.classes), self.fits)

    @cached_property
    def other_method(self) -> OtherMethod | None:
        examples, session = self.examples, self.session
        if not (examples and self.images):
            return None
        facts = [(item.id, item.digest, item.question, item.answer, item.label_source) for item in examples.items]
        names = self.names(self.classes) if self.has_classes else None
        fitted = Session(
            session.cell, replace(session.dataset, pool=list(examples.items)), session.pipeline.runners.cache
        )
        fitted.pipeline.runners = session.pipeline.runners
        return other_method(fitted, self.fits, key_of(facts, examples.groups, examples.vectors, self.classes, names))

    def other_outcomes(self, rows: np.ndarray) -> list[Outcome]:
        assert self.other_method
        if new := [row for row in rows.tolist() if row not in self._outcomes]:
            outcomes = self.other_method.outcomes([self.images.items[row] for row in new])
            self._outcomes.update(zip(new, outcomes, strict=True))
        return [self._outcomes[row] for row in rows.tolist()]

    def lesson(self, examples: Embedded, classes: Sequence[str]) -> Lesson:
        return Lesson(examples, classes, self.names(classes)).with_sample(self.sample)

    def names(self, classes: Sequence[str]) -> np.ndarray:
        return self.embedder.of_classes(classes, (self.given or self.images).vectors.shape[1])

    def shuffled(self, purpose: str) -> np.ndarray:
        """The folder's rows in a random order that follows from the images' content, with exact copies once."""
        if purpose not in self._orders:
            seed = self.session.cell.settings.seed
            keys = sorted(self.rows_of, key=lambda key: digest(purpose, seed, key))
            self._orders[purpose] = np.array([self.rows_of[key][0] for key in keys], int)
        return self._orders[purpose]


def _without_guesses(pool: Sequence[Item]) -> list[Item]:
    """A predicted label teaches only a class of which no person has labelled an image.

    Otherwise the classifier would grow sure of its own errors, and differ from those that were tested on the folds.
    """
    taught = {item.answer for item in pool if item.label_source != "predicted"}
    return [item for item in pool if item.label_source != "predicted" or item.answer not in taught]
