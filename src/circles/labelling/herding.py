"""Chooses the images whose labels would teach the most, by Uncertainty Herding (arXiv 2412.20644).

An image covers the images that resemble it. Each step picks the image that best covers the doubtful images which no
labelled image covers yet.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from circles.common.arrays import evenly

MOST_CANDIDATES = 1500  # a larger folder is represented by a random sample of this size
DIMENSIONS = 128
SHARPNESS = 4.0


@dataclass(frozen=True)
class Projection:
    """Centres vectors on a folder, and keeps only its principal axes, so that comparing them is quick."""

    centre: np.ndarray
    axes: np.ndarray

    @classmethod
    def fit(cls, vectors: np.ndarray) -> "Projection":
        sample = vectors[evenly(np.arange(len(vectors)), MOST_CANDIDATES)]
        centre = sample.mean(0)
        return cls(centre, np.linalg.svd(sample - centre, full_matrices=False).Vh[:DIMENSIONS].T)

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        points = vectors @ self.axes - self.centre @ self.axes
        return np.asarray(points / np.linalg.norm(points, axis=1, keepdims=True).clip(1e-6))


def doubt(probabilities: np.ndarray, examples_per_class: float) -> np.ndarray:
    """One minus the margin between the two likeliest classes, plus a constant while the classifier knows little."""
    ranked = np.sort(np.pad(probabilities, [(0, 0), (1, 0)]), axis=1)
    return np.asarray(1 - (ranked[:, -1] - ranked[:, -2]) + 0.25**examples_per_class)


def herd(points: np.ndarray, doubts: np.ndarray, labelled: np.ndarray) -> Iterator[int]:
    """Yields each row of `points` once, the most instructive first. `labelled` are the examples' points."""
    covers, weights = _kernel(points @ points.T), doubts.astype(np.float32)
    covered = _kernel((points @ labelled.T).max(1)) if len(labelled) else np.zeros(len(points), np.float32)
    gains = weights @ (covers - covered[:, None]).clip(0)
    for _ in range(len(points)):
        yield (best := int(gains.argmax()))
        # Only the images that are now covered better change any gain.
        rows = np.flatnonzero(covers[best] > covered)
        before, covered[rows] = covered[rows], covers[best, rows]
        gains -= weights[rows] @ (covers[rows].clip(before[:, None], covered[rows, None]) - before[:, None])
        gains[best] = -np.inf


def _kernel(cosines: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(SHARPNESS * (cosines - 1)))
