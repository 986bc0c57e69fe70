"""The labeller's classifier: the discriminant, which also starts from class names alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from circles.classifiers.discriminant import MOST_HELD_OUT, MOST_SCORES, NAMES_ALONE, Discriminant, Means
from circles.labelling.embedded import Embedded
from circles.labelling.fits import Arrays, Fits, key_of
from circles.labelling.neighbourhood import NEIGHBOURS, Sample, Voters
from circles.methods.items import Features, Items

QUICK_SCORES = 20_000  # the size of a tuning that is repeated after each answer, in examples times classes
LONGEST_RETUNED = 1024  # answers. Beyond that, the weights are tuned again only when the answers have doubled.
MOST_RETUNED = 2000  # with more examples, a fold keeps the weights that were tuned on all of them
FEW_EXAMPLES = 6  # a class, on average. With more, the unlabelled images add nothing.
FEWEST_TUNED = 8  # answers a class; with fewer, the priors are better than weights that are tuned on chosen images
NUMBERS = ("whitening", "examples_weight", "names_weight", "names_alone")


@dataclass(frozen=True)
class Lesson:
    """All that the classifier learns from."""

    examples: Embedded
    classes: Sequence[str]
    names: np.ndarray  # a vector for each class
    sample: Sample | None = None  # where the unlabelled images help

    def with_sample(self, sample: Sample) -> "Lesson":
        """In a sample with few images a class, most neighbours would be of another class."""
        size = len(self.classes)
        helps = len(self.examples) < FEW_EXAMPLES * size and len(sample.vectors) > NEIGHBOURS * max(size, 4)
        return replace(self, sample=sample) if helps else self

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
    _on_first: list[tuple[object, "Learner"]] = field(default_factory=list)  # the last tuning on the first answers

    @classmethod
    def fit(cls, lesson: Lesson, fits: Fits) -> "Learner":
        if not lesson.examples:
            return cls(lesson, None)
        stored = fits.get(key_of("discriminant", lesson.key), lambda: _arrays_of(Discriminant.fit(lesson.pool)))
        means, numbers = Means(stored["centre"], stored["directions"]), {key: float(stored[key]) for key in NUMBERS}
        return cls(lesson, Discriminant(lesson.pool, means, name_offsets=stored["name_offsets"], **numbers))

    def with_answers(self, lesson: Lesson) -> "Learner":
        """A quick fit. The tuned weights stay while the examples that they were tuned on are the majority."""
        tuned, size = replace(self, is_quick=True), len(lesson.examples)
        if size > LONGEST_RETUNED and not tuned._suits(lesson):
            first = lesson.examples.take(range(2 ** (size.bit_length() - 1)))
            key = ([(item.digest, item.answer) for item in first.items], lesson.classes)
            kept = next((learner for known, learner in self._on_first if known == key), None)
            tuned = kept or tuned._refitted(replace(lesson, examples=first), keeps_weights=False)
            self._on_first[:] = [(key, tuned)]
        return tuned._refitted(lesson, keeps_weights=tuned._suits(lesson))

    def _suits(self, lesson: Lesson) -> bool:
        """Whether the weights that were tuned may serve that lesson too."""
        is_same = lesson.classes == self.lesson.classes and {*lesson.examples.labels} == {*self.lesson.examples.labels}
        return is_same and len(lesson.examples) <= 2 * len(self.lesson.examples)

    def without(self, rows: Sequence[int]) -> "Learner":
        """The classifier of a fold."""
        size = len(self.lesson.examples)
        is_large = size > MOST_RETUNED or size * len(self.lesson.classes) > MOST_SCORES
        return self._refitted(self.lesson.without(rows), keeps_weights=is_large)

    def probabilities(self, images: np.ndarray) -> np.ndarray:
        own = self._own_probabilities(images)
        return self._voters.joined(images, own) if self._voters else own

    def _own_probabilities(self, images: np.ndarray) -> np.ndarray:
        if self.discriminant:
            return self.discriminant.probabilities(images, images)
        # Taking away each name's mean over the folder would ruin a folder in which some classes are absent.
        return np.asarray(softmax(NAMES_ALONE * (images @ self.lesson.names.T.astype(np.float64)), axis=1))

    @cached_property
    def _voters(self) -> Voters | None:
        examples, sample = self.lesson.examples, self.lesson.sample
        if not sample:
            return None
        numbers = {label: number for number, label in enumerate(self.lesson.classes)}
        classes = [numbers[label] for label in examples.labels]
        return Voters.of(sample, self._own_probabilities(sample.vectors), examples.vectors, classes)

    def _refitted(self, lesson: Lesson, keeps_weights: bool) -> "Learner":
        if not lesson.examples:
            discriminant = None
        elif keeps_weights and self.discriminant:
            discriminant = self.discriminant.refitted(lesson.pool)
        elif self.is_quick:
            size = len(lesson.examples)
            held_out = max(1, QUICK_SCORES // size) if size >= FEWEST_TUNED * len(lesson.classes) else 0
            discriminant = Discriminant.tuned(lesson.pool, held_out, QUICK_SCORES)
        else:
            discriminant = Discriminant.tuned(lesson.pool, MOST_HELD_OUT)
        return replace(self, lesson=lesson, discriminant=discriminant)


def _arrays_of(fitted: Discriminant) -> Arrays:
    numbers = {key: np.array(getattr(fitted, key)) for key in NUMBERS}
    return {**vars(fitted.means), "name_offsets": fitted.name_offsets, **numbers}
