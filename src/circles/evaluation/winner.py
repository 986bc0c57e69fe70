"""The score to expect of the best of several settings, which was picked partly for its luck on these queries."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from circles.evaluation.statistics import ALPHA, Estimate, mean_score

RESAMPLES = 1000


def expected_score(scores: Sequence[np.ndarray], best: int, clusters: np.ndarray) -> Estimate:
    """`scores` has each setting's scores on the same queries, with a row per seed.

    The value is that of bootstrap bias correction (Tsamardinos et al., 2018): each resample of the clusters picks its
    own winner, which is scored on the clusters that the resample left out. The lower bound is Bonferroni's, so it holds
    whichever setting won.
    """
    plain = mean_score(scores[best], clusters)
    low = mean_score(scores[best], clusters, NormalDist().inv_cdf(1 - ALPHA / 2 / len(scores))).low
    value = max(0.0, plain.value - max(0.0, _optimism(scores, best, clusters)))
    return Estimate(value, min(low, value), plain.high)


def _optimism(scores: Sequence[np.ndarray], best: int, clusters: np.ndarray) -> float:
    """How far the best setting leads each resample's winner on the clusters left out. It is 0 if it always wins."""
    _, clusters, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    totals = np.array([np.bincount(clusters, rows.mean(axis=0)) for rows in scores])
    generator, lead, left_out = np.random.default_rng(0), 0.0, 0
    for _ in range(RESAMPLES):
        counts = np.bincount(generator.integers(len(sizes), size=len(sizes)), minlength=len(sizes))
        seen, unseen = totals @ counts, totals @ (counts == 0)
        lead += unseen[best] - unseen[seen >= seen.max() - 1e-9].mean()
        left_out += sizes @ (counts == 0)
    return float(lead / max(1, left_out))
