"""Distances between images: which are unlike the examples, and whether held-out examples can stand for new images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from circles.common.arrays import evenly
from circles.evaluation.statistics import numbered

BLOCK = 2**22  # how many distances are in memory at once
MOST_MEASURED = 1000
FAMILIAR_SHARE = 0.95  # this share of images like the pool's lies within the limit of novelty
FAMILIAR_DISTANCE = 0.85  # an image nearer than this share of the pool's mean distance is never novel
# Ratios of the new images' median distance to the held-out examples'. Random examples give 0.9 to 1.1.
NOTABLE_GAP, CLOSED_GAP, BEARABLE_GAP = 1.25, 1.2, 1.35
# Across a wide gap, one or two objects a class say too little about the others, however far apart they lie.
WIDE_GAP, FEWEST_CLUSTERS = 1.8, 3
CLOSED_WIDE_GAP = 1.05  # a wide gap comes from true runs, and a part of a run that stays behind gives the rest away
SIGNIFICANCE = 0.01
LINKS = 32  # each example can join a cluster through this many of its nearest examples
RADII = np.linspace(0.3, 1.2, 19)  # at which examples are linked, as shares of the new images' median distance


def _blocks(images: np.ndarray, pool: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    size = max(1, BLOCK // max(1, len(pool)))
    for rows in (slice(start, start + size) for start in range(0, len(images), size)):
        yield rows, 1 - images[rows] @ pool.T


def distances(
    images: np.ndarray, pool: np.ndarray, rank: int = 1, groups: tuple[np.ndarray, np.ndarray] | None = None
) -> np.ndarray:
    """Each image's distance to its `rank`th nearest example. With both sides' `groups`, its own is skipped."""
    found, place = np.empty(len(images)), min(rank, len(pool)) - 1
    for rows, apart in _blocks(images, pool):
        if groups:
            apart[groups[0][rows, None] == groups[1]] = np.inf
        found[rows] = np.partition(apart, place, axis=1)[:, place] if place else apart.min(1)
    return found


def _held_out_distances(pool: np.ndarray, groups: np.ndarray, rows: np.ndarray, most: int) -> np.ndarray:
    rows = evenly(rows, most)
    return distances(pool[rows], pool, groups=(groups[rows], groups))


def mean_distance(pool: np.ndarray) -> float:
    return 1 - float(np.square(pool.mean(0)).sum())


@dataclass(frozen=True)
class Novelty:
    pool: np.ndarray
    limit: float  # beyond it, an image is unlike any example

    @classmethod
    def fit(
        cls, pool: np.ndarray, groups: Sequence[str], trusted: Sequence[bool], most_measured: int = MOST_MEASURED
    ) -> "Novelty":
        if len(set(groups)) < 2:
            return cls(pool, np.inf)
        fair = np.flatnonzero(trusted) if any(trusted) else np.arange(len(pool))
        held_out = _held_out_distances(pool, numbered(groups), fair, most_measured)
        usual = float(np.quantile(held_out, FAMILIAR_SHARE, method="weibull"))  # which is unbiased for the next image
        return cls(pool, max(usual, min(FAMILIAR_DISTANCE * mean_distance(pool), 2 * usual)))

    def is_unlike(self, images: np.ndarray) -> np.ndarray:
        return distances(images, self.pool) > self.limit if len(self.pool) else np.zeros(len(images), bool)


def outliers(pool: np.ndarray, groups: Sequence[str]) -> list[int]:
    """The rows far from all but a few others, the farthest first."""
    apart = distances(pool, pool, min(5, max(1, len(pool) // 20)), (numbered(groups),) * 2)
    if not np.isfinite(apart).all():
        return []
    lower, upper = np.quantile(apart, [0.25, 0.75])
    limit = max(upper + 2 * (upper - lower), FAMILIAR_DISTANCE * mean_distance(pool))
    return [int(row) for row in np.argsort(-apart, kind="stable") if apart[row] > limit]


@dataclass(frozen=True)
class Gap:
    """How much further new images lie from the examples than held-out examples do, and what can be done about it."""

    ratio: float = 1.0  # of the two median distances to the nearest example
    clusters: np.ndarray | None = None  # a number for each example, if holding out such clusters closes the gap
    is_open: bool = False  # no clusters close it, so held-out examples say nothing about the new images


def match_distances(
    new: np.ndarray, pool: np.ndarray, groups: Sequence[str], labels: Sequence[str], trusted: Sequence[bool]
) -> Gap:
    """Nearest-neighbour distance matching: clusters of a class grow until they lie as far apart as new images do.

    Examples often come in runs, such as one object at several exposures. A held-out example then has a near twin among
    the rest, and a new image has none.
    """
    from scipy.stats import mannwhitneyu

    classes, numbers = numbered(labels), numbered(groups)

    def clusters_per_class(clusters: np.ndarray) -> np.ndarray:
        return np.bincount(np.unique([classes, clusters], axis=1)[0])

    def held_out(clusters: np.ndarray) -> np.ndarray:
        """A class's only cluster can't be held out."""
        sizes = clusters_per_class(clusters)
        return _held_out_distances(pool, clusters, np.flatnonzero(trusted & (sizes[classes] > 1)), MOST_MEASURED)

    if not (len(new) and len(pool) and len(single := held_out(numbers))):
        return Gap()
    theirs = distances(new[evenly(np.arange(len(new)), MOST_MEASURED)], pool)
    target = float(np.median(theirs))
    ratio = target / max(float(np.median(single)), 1e-6)
    if ratio <= NOTABLE_GAP or mannwhitneyu(theirs, single, alternative="greater").pvalue > SIGNIFICANCE:
        return Gap(ratio)
    best, best_ratio = None, BEARABLE_GAP
    for clusters in _growing_clusters(pool, numbers, classes, RADII * target):
        # With most examples in their class's only cluster, the others would be no fair sample.
        if 2 * len(ours := held_out(clusters)) < len(single):
            break
        if (remaining := target / max(float(np.median(ours)), 1e-6)) < best_ratio:
            best, best_ratio = clusters, remaining
        if remaining <= (CLOSED_WIDE_GAP if ratio > WIDE_GAP else CLOSED_GAP):
            break
    if best is not None and ratio > WIDE_GAP and np.median(clusters_per_class(best)) < FEWEST_CLUSTERS:
        best = None
    return Gap(ratio, best, is_open=best is None)


def _growing_clusters(
    pool: np.ndarray, groups: np.ndarray, classes: np.ndarray, radii: np.ndarray
) -> Iterator[np.ndarray]:
    """Single linkage within each class, at each radius. No group is divided."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count = min(LINKS, len(pool))
    neighbours, lengths = np.empty((len(pool), count), int), np.empty((len(pool), count))
    for rows, apart in _blocks(pool, pool):
        apart[(classes[rows, None] != classes) | (groups[rows, None] == groups)] = np.inf
        neighbours[rows] = np.argpartition(apart, count - 1, axis=1)[:, :count]
        lengths[rows] = np.take_along_axis(apart, neighbours[rows], axis=1)
    for radius in radii:
        linked, rank = np.nonzero(lengths < radius)
        links = (groups[linked], groups[neighbours[linked, rank]])
        graph = coo_array((np.ones(len(linked)), links), shape=(groups.max() + 1,) * 2)
        yield connected_components(graph, directed=False)[1][groups]
