"""Calibration of confidences and of prediction sets."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

TINY = 1e-6
SLOPE_PRIOR_VARIANCE = 10.0  # a weak prior, for a margin with unit variance
BINS = 10
IDENTITY_SPREADS = (0.3, 0.25)  # how far a calibrated method's slope and intercept usually lie from 1 and 0


def log_odds(probabilities: ArrayLike) -> np.ndarray:
    from scipy.special import logit

    return np.asarray(logit(np.clip(np.asarray(probabilities, float), TINY, 1 - TINY)))


@dataclass(frozen=True)
class Curve:
    """A logistic curve from a margin, or any number that grows with certainty, to the probability of being right."""

    slope: float
    intercept: float

    @classmethod
    def fit(
        cls, margins: ArrayLike, right: ArrayLike, weights: ArrayLike | None = None, rises: bool = False
    ) -> "Curve":
        """Platt scaling. Its softened targets keep a pool without errors from promising certainty.

        With `rises`, a greater margin is known to be better, even where these few answers do not show it.
        """
        from sklearn.linear_model import LogisticRegression

        margin, hit = np.asarray(margins, float), np.asarray(right, bool)
        weight = np.ones(len(margin)) if weights is None else np.asarray(weights, float)
        weight = weight / weight.mean()
        target = np.where(hit, (hit.sum() + 1) / (hit.sum() + 2), 1 / ((~hit).sum() + 2))
        centre, spread = margin.mean(), margin.std() or 1.0
        # A soft target is a right and a wrong answer, weighted by the target and by its complement.
        model = LogisticRegression(C=SLOPE_PRIOR_VARIANCE, solver="newton-cholesky", tol=1e-10).fit(
            np.tile((margin - centre) / spread, 2)[:, None],
            np.repeat([1, 0], len(margin)),
            np.concatenate([weight * target, weight * (1 - target)]),
        )
        slope, intercept = model.coef_.item(), model.intercept_.item()
        if slope <= 0:  # the margin says nothing; half a standard error is about the mean of the slopes that rise
            slope = rises * bool(np.ptp(margin)) / math.sqrt(len(margin))
            intercept = float(log_odds(np.average(target, weights=weight)))
        return cls(float(slope / spread), float(intercept - slope * centre / spread))

    @classmethod
    def near_identity(cls, margins: np.ndarray, right: np.ndarray, weights: np.ndarray, looseness: float) -> "Curve":
        """Corrects confidences, given as log odds, only as far as the evidence demands."""
        from scipy.optimize import minimize
        from scipy.special import expit

        identity, spreads = np.array([1.0, 0.0]), looseness * np.array(IDENTITY_SPREADS)
        features = np.stack([margins, np.ones(len(margins))], axis=1)

        def loss(curve: np.ndarray) -> tuple[float, np.ndarray]:
            logits, steps = features @ curve, (curve - identity) / spreads
            slope = weights * (expit(logits) - right) @ features + steps / spreads
            return weights @ (np.logaddexp(0, logits) - right * logits) + steps @ steps / 2, slope

        return cls(*minimize(loss, identity, jac=True, bounds=[(0, None), (None, None)]).x.tolist())

    def __call__(self, margins: ArrayLike) -> np.ndarray:
        from scipy.special import expit

        return np.asarray(expit(self.slope * np.asarray(margins, float) + self.intercept))


def independent_images(weights: np.ndarray) -> float:
    """Kish's effective sample size: how many images of equal weight these weights are worth."""
    return float(weights.sum() ** 2 / (weights @ weights or 1))


def equal_class_weights(labels: ArrayLike) -> np.ndarray:
    """A weight for each image, so that all classes weigh the same. The weights add up to the effective sample size."""
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    weights = 1 / sizes[classes]
    return np.asarray(weights * weights.sum() / (weights @ weights or 1))


def images_needed(coverage: float) -> int:
    """The fewest held-out images from which sets can promise this coverage."""
    return math.ceil(round(coverage / (1 - coverage), 9))


def conformal_floor(chances_of_truth: ArrayLike, weights: ArrayLike, coverage: float, count: int = 0) -> float | None:
    """The probability that puts a label into the set, or None if too few images were held out.

    `count` is the number of independent images, if that is not all of them.
    """
    chances, weight = np.asarray(chances_of_truth, float), np.asarray(weights, float)
    if (count := count or len(chances)) < max(1, images_needed(coverage)):
        return None
    order = np.argsort(-chances, kind="stable")
    covered = np.cumsum(weight[order]) / weight.sum() * count / (count + 1)  # the new image counts as one more
    return float(chances[order][min(int(np.searchsorted(covered, coverage - 1e-9)), len(order) - 1)])


def class_floors(
    chances_of_truth: np.ndarray, labels: np.ndarray, weights: np.ndarray, clusters: np.ndarray, coverage: float
) -> tuple[dict[str, float], float] | None:
    """Class-conditional (Mondrian) floors: one for each class with enough held-out images, and one for all others.

    None if too few images were held out altogether. The images of a cluster count as one.
    """

    def floor_of(rows: np.ndarray) -> float | None:
        return conformal_floor(chances_of_truth[rows], weights[rows], coverage, len(set(clusters[rows])))

    if (pooled := floor_of(np.ones(len(labels), bool))) is None:
        return None
    floors = {str(label): floor for label in np.unique(labels) if (floor := floor_of(labels == label)) is not None}
    rest = ~np.isin(labels, list(floors))
    shared = floor_of(rest)
    return floors, float(chances_of_truth[rest].min(initial=pooled)) if shared is None else shared


def calibration_error(confidences: np.ndarray, right: np.ndarray) -> float:
    """The expected calibration error, over bins of equal width."""
    bins = np.minimum(confidences * BINS, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidences - right)).sum() / len(bins))


def reliability(confidences: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean confidence and the accuracy in bins of equal size, each of about 15 answers or more."""
    bins = np.array_split(np.argsort(confidences, kind="stable"), np.clip(len(right) // 15, 1, BINS))
    return np.array([confidences[rows].mean() for rows in bins]), np.array([right[rows].mean() for rows in bins])
