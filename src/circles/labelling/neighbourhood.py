"""Uses the unlabelled images: an image's nearest neighbours in the folder vote on its label.

The vote is local and bounded, so it assumes nothing about how common a class is. Methods that fit the whole folder,
such as a mixture model, gain more on even folders but lose where classes are rare or absent.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from circles.labelling.herding import Projection

NEIGHBOURS, SHARPNESS = 5, 8.0
DISSENT = 0.05  # added to each class's share of the vote, which bounds how far the vote can move a probability
OWN_WEIGHT, VOTE_WEIGHT = 0.85, 0.45
SAME = 1 - 1e-4  # at this cosine, two points are one image


@dataclass(frozen=True)
class Sample:
    """A random sample of the folder."""

    vectors: np.ndarray

    @cached_property
    def projection(self) -> Projection:
        return Projection.fit(self.vectors)

    @cached_property
    def points(self) -> np.ndarray:
        return self.projection(self.vectors)


@dataclass(frozen=True)
class Voters:
    projection: Projection
    points: np.ndarray
    votes: np.ndarray  # for each point, a probability of each class

    @classmethod
    def of(cls, sample: Sample, probabilities: np.ndarray, examples: np.ndarray, classes: list[int]) -> "Voters":
        """The sample votes with its `probabilities`, and each example for its class."""
        labelled = sample.projection(examples) if classes else sample.points[:0]
        rest = (sample.points @ labelled.T < SAME).all(1)
        certain = np.eye(probabilities.shape[1])[classes]
        return cls(
            sample.projection, np.vstack([sample.points[rest], labelled]), np.vstack([probabilities[rest], certain])
        )

    def joined(self, images: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        cosines = self.projection(images) @ self.points.T
        cosines[cosines >= SAME] = -2  # no image votes on itself
        nearest = np.argpartition(cosines, -NEIGHBOURS, axis=1)[:, -NEIGHBOURS:]
        weights = softmax(SHARPNESS * np.take_along_axis(cosines, nearest, axis=1), axis=1)
        joint = (
            probabilities**OWN_WEIGHT * (np.einsum("in,inc->ic", weights, self.votes[nearest]) + DISSENT) ** VOTE_WEIGHT
        )
        return np.asarray(joint / joint.sum(1, keepdims=True))
