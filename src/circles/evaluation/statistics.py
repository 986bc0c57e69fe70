"""95% intervals and paired tests. docs/experiments.md says why these.

Scores come as one value per query, or as one row of them per seed. `clusters` numbers the queries, with one number
for all of a group.
"""

from collections.abc import Hashable, Iterable, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

ALPHA = 0.05
POWER = 0.8
Z = 1.959963984540054  # the normal distribution's 97.5% point
TINY = 1e-12
MOST_INFLATION = 3  # of a variance by links; beyond it, simulations find only that neighbours are equally hard
Clusters = np.ndarray | None


class LinkedClusters(np.ndarray):
    """Cluster numbers, with the pairs of clusters that are linked by an example.

    With `folds`, two neighbours are each other's example, and so tend to be right or wrong together. The links survive
    indexing, so they reach every interval and test that gets some of these numbers.
    """

    links: np.ndarray  # a row of two numbers for each pair

    def __new__(cls, numbers: np.ndarray, pairs: Iterable[tuple[int, int]]) -> "LinkedClusters":
        clusters = np.asarray(numbers).view(cls)
        distinct = {
            (first, second) if first < second else (second, first) for first, second in pairs if first != second
        }
        clusters.links = np.array(list(distinct), int).reshape(-1, 2)
        return clusters

    def __array_finalize__(self, source: np.ndarray | None) -> None:
        self.links = getattr(source, "links", np.empty((0, 2), int))


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class _Precision(NamedTuple):
    size: float  # how many independent queries the scores are worth
    degrees_of_freedom: float


def numbered(keys: Iterable[Hashable]) -> np.ndarray:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)


def _totals(values: np.ndarray, clusters: Clusters) -> np.ndarray:
    return values if clusters is None else np.bincount(clusters, values)[np.bincount(clusters) > 0]


def _inflation(values: np.ndarray, clusters: Clusters) -> float:
    """By what factor the covariances of linked clusters raise the variance of the values' mean."""
    if not isinstance(clusters, LinkedClusters) or values.var() < TINY:
        return 1.0
    numbers, links = np.asarray(clusters), clusters.links
    totals, present = np.bincount(numbers, values - values.mean()), np.unique(numbers)
    first, second = links[np.isin(links, present).all(axis=1)].T
    ratio = 2 * (totals[first] @ totals[second]) / max(totals @ totals, TINY)
    # Deviations from their own mean are negatively correlated, which would hide some of the covariance.
    return float(np.clip(1 + ratio + 2 * len(first) / (len(present) * max(1, len(present) - 1)), 1, MOST_INFLATION))


def _precision(scores: np.ndarray, clusters: Clusters) -> _Precision:
    """The variance is that of a jackknife over the clusters, raised by their links, plus that between seeds."""
    seeds, n = scores.shape
    means, sizes = scores.mean(axis=0), _totals(np.ones(n), clusters)
    count, deviations = len(sizes), means - means.mean()
    if count == 1:
        return _Precision(1, 1)
    if means.var() < TINY:  # nothing tells how alike a cluster's queries are, so they count as copies
        return _Precision(n if count == n else n**2 / (sizes**2).sum(), count - 1)

    def variance(centred: np.ndarray) -> float:
        return float(((_totals(centred, clusters) / (n - sizes)) ** 2).sum() * (count - 1) / count)

    inflation = _inflation(means, clusters)
    of_queries, of_seeds = inflation * variance(deviations), 0.0
    if seeds > 1:
        # Noise in single answers also spreads the seeds' means, and `of_queries` already has it.
        noise = sum(variance(row - row.mean() - deviations) for row in scores) / (seeds - 1) / seeds
        of_seeds = max(0.0, float(scores.mean(axis=1).var(ddof=1)) / seeds - noise)
    if of_queries + of_seeds < TINY:
        return _Precision(count, count - 1)
    size = n / inflation if count == n and not of_seeds else min(n, means.var(ddof=1) / (of_queries + of_seeds))
    # Each part widens the interval by its share, as in Cochran and Cox. Satterthwaite's rule is too bold for 3 seeds.
    share = of_seeds / (of_queries + of_seeds)
    of_clusters = max(1, (count - 1) / inflation**2)  # degrees of freedom; the inflation is an estimate too
    return _Precision(float(size), 1 / ((1 - share) / of_clusters + share / max(1, seeds - 1)))


def effective_size(scores: np.ndarray, clusters: Clusters) -> float:
    """The effective sample size, shrunk for the lost degrees of freedom as by Korn and Graubard."""
    n, (size, degrees_of_freedom) = scores.shape[1], _precision(scores, clusters)
    if n == 1 or degrees_of_freedom > n - 1 - 1e-6:
        return size
    from scipy import special  # imported late, because most jobs need no SciPy

    return float(size * (special.stdtrit(n - 1, 0.975) / special.stdtrit(degrees_of_freedom, 0.975)) ** 2)


def mean_score(scores: ArrayLike, clusters: Clusters = None, z: float = Z) -> Estimate:
    """Wilson's interval for a mean from 0 to 1, at the sample size that its variance implies."""
    rows = np.atleast_2d(np.asarray(scores, float))
    value, variance = float(np.clip(rows.mean(), 0, 1)), float(rows.mean(axis=0).var())
    size = effective_size(rows, clusters)
    size *= value * (1 - value) / variance if variance > TINY and 0 < value < 1 else 1
    return wilson(value, size, z)


def wilson(value: float, size: float, z: float = Z) -> Estimate:
    """Wilson's interval for a share that was measured on `size` independent items."""
    centre = (value + z**2 / (2 * size)) / (1 + z**2 / size)
    half_width = z * np.sqrt(value * (1 - value) / size + z**2 / (4 * size**2)) / (1 + z**2 / size)
    return Estimate(
        value, float(max(0, min(value, centre - half_width))), float(min(1, max(value, centre + half_width)))
    )


def mean(numbers: ArrayLike, clusters: Clusters = None) -> Estimate:
    from scipy import special

    rows = np.atleast_2d(np.asarray(numbers, float))
    centre, (size, degrees_of_freedom) = float(rows.mean()), _precision(rows, clusters)
    spread = rows.mean(axis=0).std(ddof=1) if rows.shape[1] > 1 else 0.0
    half_width = float(special.stdtrit(degrees_of_freedom, 0.975) * spread / np.sqrt(size))
    return Estimate(centre, centre - half_width, centre + half_width)


def deviation(numbers: ArrayLike) -> Estimate:
    from scipy import special

    values = np.asarray(numbers, float)
    spread, degrees_of_freedom = float(values.std(ddof=1)), len(values) - 1
    low, high = (
        spread * np.sqrt(degrees_of_freedom / special.chdtri(degrees_of_freedom, tail)) for tail in (0.025, 0.975)
    )
    return Estimate(spread, float(low), float(high))


def _gaps(scores: ArrayLike, others: ArrayLike) -> np.ndarray:
    return np.atleast_2d(np.asarray(scores, float) - np.asarray(others, float))


def gap_moments(rows: np.ndarray, clusters: Clusters) -> tuple[float, float]:
    """The centre and the variance of the mean of paired differences from -1 to 1."""
    gaps, n = rows.mean(axis=0), effective_size(rows, clusters)
    # Agresti and Min: half a win, half a loss and a tie keep the interval honest when few queries differ.
    centre = n * float(gaps.mean()) / (n + 2)
    return centre, float((n * (gaps**2).mean() + 1) / (n + 2) - centre**2) / (n + 2)


def _around(value: float, centre: float, variance: float, limit: float = 1.0) -> Estimate:
    half_width = Z * variance**0.5
    return Estimate(value, max(-limit, min(value, centre - half_width)), min(limit, max(value, centre + half_width)))


def paired(scores: ArrayLike, others: ArrayLike, clusters: Clusters = None) -> tuple[Estimate, float]:
    """The mean difference between two methods' scores on the same queries, and its two-sided p-value."""
    rows = _gaps(scores, others)
    return _around(float(rows.mean(axis=0).mean()), *gap_moments(rows, clusters)), _p_value(rows, clusters)


def weighted_sum(parts: Sequence[tuple[float, np.ndarray, Clusters]]) -> tuple[Estimate, float]:
    """The weighted sum of the mean differences in independent samples, and its two-sided p-value.

    Each part has a positive weight, its paired differences from -1 to 1 with a row per seed, and their clusters.
    """
    weights = np.array([weight for weight, _, _ in parts])
    centres, variances = np.array([gap_moments(rows, clusters) for _, rows, clusters in parts]).T
    value = float(weights @ [rows.mean() for _, rows, _ in parts])
    centre, variance = float(weights @ centres), float(weights**2 @ variances)
    return _around(value, centre, variance, float(weights.sum())), 2 * NormalDist().cdf(-abs(centre) / variance**0.5)


def _p_value(rows: np.ndarray, clusters: Clusters) -> float:
    from scipy import special

    gaps = rows.mean(axis=0)
    totals = _totals(gaps, clusters)
    if np.abs(totals).max() < TINY:
        return 1.0
    if np.isin(gaps, (-1, 0, 1)).all() and not np.ptp(rows, axis=0).any():
        p, inflation = _sign_flip_test(totals.round().astype(int)), _inflation(gaps, clusters)
        if inflation == 1:
            return p
        degrees_of_freedom = _precision(rows, clusters).degrees_of_freedom
        return float(2 * special.stdtr(degrees_of_freedom, special.ndtri(p / 2) / inflation**0.5))
    if np.ptp(gaps) < TINY or len(totals) == 1:  # no spread for a t-test, so the signs alone
        return 0.5 ** (len(totals) - 1)
    size, degrees_of_freedom = _precision(rows, clusters)
    return float(2 * special.stdtr(degrees_of_freedom, -abs(gaps.mean()) / (gaps.std(ddof=1) / np.sqrt(size))))


def _sign_flip_test(totals: np.ndarray) -> float:
    """The exact mid-p value if each cluster's total could have either sign. For single queries it is McNemar's."""
    from scipy import special

    probabilities: np.ndarray = np.ones(1)  # of each sum of the positive totals
    for size, count in zip(*np.unique(np.abs(totals[totals != 0]), return_counts=True), strict=True):
        heads, binomial = np.arange(count + 1), np.zeros(size * count + 1)
        binomial[::size] = np.exp(-special.betaln(heads + 1, count - heads + 1) - np.log(count + 1) - count * np.log(2))
        probabilities = np.convolve(probabilities, binomial)
    fewer = min(totals[totals > 0].sum(), -totals[totals < 0].sum())
    return min(
        1.0, float(f"{2 * probabilities[:fewer].sum() + probabilities[fewer]:.12g}")
    )  # without the logarithms' noise


def detectable(scores: ArrayLike, others: ArrayLike, clusters: Clusters = None, tests: int = 1) -> float:
    """The minimum detectable difference at `POWER`, corrected for `tests` comparisons. NaN if there is none."""
    from scipy import special

    rows = _gaps(scores, others)
    n, sizes = effective_size(rows, clusters), np.arange(1, 10_001) / 10_000
    # Connor's formula. Methods that are that far apart disagree on at least as many queries.
    differing = np.maximum((rows.mean(axis=0) ** 2).mean(), sizes)
    needed = special.ndtri(1 - ALPHA / 2 / tests) * np.sqrt(differing)
    needed += special.ndtri(POWER) * np.sqrt(differing - sizes**2)
    return float(next(iter(sizes[sizes * np.sqrt(n) >= needed]), np.nan))


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values, corrected for how many there are."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return [min(1.0, float(value)) for value in corrected]
