"""The labeller's classifier: the discriminant, which also starts from class names alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from circles.classifiers.discriminant import MOST_HELD_OUT, MOST_SCORES, NAMES_ALONE, Discriminant, Means
from circles.labelling.embedded import Embedded
from circles.labelling.fits import Arrays, Fits, key_of
from circles.methods.items import Features, Items

QUICK_SCORES = 20_000  # the size of a tuning that is repeated after each answer, in examples times classes
MOST_RETUNED = 2000  # with more examples, a fold keeps the weights that were tuned on all of them
OFFSET_SHARE = 0.5
NUMBERS = ("whitening", "examples_weight", "names_weight", "names_alone")


@dataclass(frozen=True)
class Lesson:
    """All that the classifier learns from."""

    examples: Embedded
    classes: Sequence[str]
    names: np.ndarray  # a vector for each class
    unlabelled: np.ndarray  # the vectors of a sample of the folder

    def without(self, rows: Sequence[int]) -> "Lesson":
        return replace(self, examples=self.examples.take(np.setdiff1d(np.arange(len(self.examples)), rows)))

    @cached_property
    def pool(self) -> Items:
        examples = self.examples
        features = Features(examples.vectors, examples.vectors, class_vectors=self.names, labels=examples.labels)
        blank = [()] * len(examples)
        ids, questions, trusted = [item.id for item in examples.items], [""] * len(examples), [True] * len(examples)
        return Items(
            ids,
            features,
            questions,
            blank,
            blank,
            examples.groups,
            trusted,
            classes=self.classes,
            copies=examples.copies,
        )

    @cached_property
    def key(self) -> str:
        examples = self.examples
        return key_of(
            examples.vectors,
            examples.labels,
            examples.groups,
            examples.copies,
            examples.sampled,
            self.classes,
            self.names,
        )


@dataclass(frozen=True)
class Learner:
    lesson: Lesson
    discriminant: Discriminant | None  # None without examples
    is_quick: bool = False

    @classmethod
    def fit(cls, lesson: Lesson, fits: Fits) -> "Learner":
        if not lesson.examples:
            return cls(lesson, None)
        stored = fits.get(key_of("discriminant", lesson.key), lambda: _arrays_of(Discriminant.fit(lesson.pool)))
        means, numbers = Means(stored["centre"], stored["directions"]), {key: float(stored[key]) for key in NUMBERS}
        return cls(lesson, Discriminant(lesson.pool, means, name_offsets=stored["name_offsets"], **numbers))

    def with_answers(self, lesson: Lesson) -> "Learner":
        """A quick fit. The tuned weights stay while the examples that they were tuned on are the majority."""
        is_minor = len(lesson.examples) <= 2 * len(self.lesson.examples)
        is_same = lesson.classes == self.lesson.classes and {*lesson.examples.labels} == {*self.lesson.examples.labels}
        return replace(self, is_quick=True)._refitted(lesson, keeps_weights=is_minor and is_same)

    def without(self, rows: Sequence[int]) -> "Learner":
        """The classifier of a fold."""
        size = len(self.lesson.examples)
        is_large = size > MOST_RETUNED or size * len(self.lesson.classes) > MOST_SCORES
        return self._refitted(self.lesson.without(rows), keeps_weights=is_large)

    def probabilities(self, images: np.ndarray) -> np.ndarray:
        if self.discriminant:
            return self.discriminant.probabilities(images, images)
        names = self.lesson.names.astype(np.float64)
        usual = self.lesson.unlabelled.mean(0) @ names.T
        return np.asarray(softmax(NAMES_ALONE * (images @ names.T - OFFSET_SHARE * usual), axis=1))

    def _refitted(self, lesson: Lesson, keeps_weights: bool) -> "Learner":
        if not lesson.examples:
            discriminant = None
        elif keeps_weights and self.discriminant:
            discriminant = self.discriminant.refitted(lesson.pool)
        elif self.is_quick:
            discriminant = Discriminant.tuned(lesson.pool, QUICK_SCORES // len(lesson.examples), QUICK_SCORES)
        else:
            discriminant = Discriminant.tuned(lesson.pool, MOST_HELD_OUT)
        return replace(self, lesson=lesson, discriminant=discriminant)


def _arrays_of(fitted: Discriminant) -> Arrays:
    numbers = {key: np.array(getattr(fitted, key)) for key in NUMBERS}
    return {**vars(fitted.means), "name_offsets": fitted.name_offsets, **numbers}
