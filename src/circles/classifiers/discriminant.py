"""A classifier that joins the examples with the class names, from one example a class."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from circles.classifiers.baselines import allowed
from circles.common.arrays import evenly
from circles.datasets.splits import cross_validation, independent_rows
from circles.evaluation.calibration import equal_class_weights
from circles.methods.declare import declare
from circles.methods.items import Items, Verdict
from circles.methods.kinds import Predictor

MOST_HELD_OUT = 1000
MOST_SCORES = 200_000  # examples times classes from which a weight is tuned; a few weights need no more
# How strongly the covariance within classes whitens the vectors: the values that are tried, each with its log prior.
WHITENINGS = {2.0: 0, 0.2: -3, 0.02: -4}
# Priors for the two weights, from the pools of four photo sets. Each is a median, and the spread of its logarithm.
EXAMPLES_AT_ONE, EXAMPLES_GROWTH, EXAMPLES_SPREAD = 6.0, 0.85, 0.5
NAMES_ALONE, NAMES_SPREAD = 70.0, 1.0  # if the names mean something, which has a prior of one half
NAMES_BESIDE_EXAMPLES, BESIDE_SPREAD = 0.75, 0.4  # as a share of their weight alone
OFFSET_SHARES, BALANCING_PRIOR = np.linspace(0, 1, 5), 0.7
RARE = 3  # a class is rare if another has this many times its examples
STEPS = np.linspace(-3, 3, 13)  # the grid on which a prior is integrated, in its spreads


@dataclass(frozen=True)
class Means:
    """A linear discriminant with a shrunk, shared covariance."""

    centre: np.ndarray
    directions: np.ndarray  # one per class

    @classmethod
    def fit(cls, images: np.ndarray, classes: np.ndarray, whitenings: Iterable[float]) -> Iterator["Means"]:
        means = _class_means(images, classes)
        residuals, sizes = means[classes], np.bincount(classes)
        np.subtract(images, residuals, out=residuals)  # in place, as each further array is as large as the pool
        scatter = float(np.vdot(residuals, residuals))
        within = max(scatter / max(1, len(images) - len(means)), 1e-9)
        centre = _centre(means, within / sizes) if _has_rare_class(classes) else images.mean(0, np.float64)
        offsets = means - centre
        between = float(sizes @ np.square(means - images.mean(0, np.float64)).sum(1))
        spread = max((scatter + between) / max(1, len(images) - 1), 1e-9)
        few = len(residuals) < residuals.shape[1]  # the same solution comes from the smaller of two systems
        products = residuals @ residuals.T if few else residuals.T @ residuals
        for whitening in whitenings:
            system = products * whitening / within + np.eye(len(products))
            if few:
                directions = offsets - np.linalg.solve(system, residuals @ offsets.T).T @ residuals * whitening / within
            else:
                directions = np.linalg.solve(system, offsets.T).T
            # The mean of few examples lies further out by chance. Equal lengths take that handicap from a small class.
            lengths = (directions * offsets).sum(1).clip(1e-12)
            yield cls(centre, directions * np.sqrt(lengths.mean() / lengths)[:, None] / spread)

    def scores(self, images: np.ndarray) -> np.ndarray:
        return (images - self.centre) @ self.directions.T


@declare(
    Predictor, "discriminant", needs={"images"}, names="this is a photo of {}.", described=True, closed=True, version=2
)
@dataclass(frozen=True)
class Discriminant:
    pool: Items
    means: Means
    whitening: float
    name_offsets: np.ndarray  # per class, how near its name is to any image
    examples_weight: float
    names_weight: float
    names_alone: float  # the names' weight for a class without examples

    @classmethod
    def fit(cls, pool: Items) -> Self:
        return cls.tuned(pool, MOST_HELD_OUT)

    @classmethod
    def tuned(cls, pool: Items, most_held_out: int, most_scores: int = MOST_SCORES) -> Self:
        """With lower limits the fit is quicker, and the weights stay nearer to their priors."""
        pool = pool.without_copies()  # they would make a class seem tighter than it is
        images, (taught, classes) = pool.image, _numbered(pool)
        most_rows = max(1, most_scores // len(taught))
        nearness = (pool.aligned @ pool.class_vectors.T).astype(np.float64)
        offsets = _name_offsets(nearness, classes, taught, most_rows)
        by_name = (nearness - offsets)[:, taught]
        fair = np.array(independent_rows(pool.groups, pool.trusted), int)
        judges = evenly(fair, most_rows)
        # The names are judged before the balancing, which flatters them on the pool.
        alone = _names_weight(by_name[judges], classes[judges])
        biases = _balancing(by_name, classes, max(alone, NAMES_ALONE / 3))
        offsets[taught] -= biases
        by_name += biases
        tried, by_example = _held_out_scores(pool, images, classes, fair, min(most_held_out, most_rows))
        typical_size = float(np.exp(np.log(np.bincount(classes)).mean()))
        trials = {
            whitening: _joint_weights(scores, alone * by_name[tried], classes[tried], typical_size)
            for whitening, scores in zip(WHITENINGS, by_example, strict=True)
        }
        whitening = max(trials, key=lambda whitening: trials[whitening][2] + WHITENINGS[whitening])
        (means,), (examples_weight, names_share, _) = Means.fit(images, classes, [whitening]), trials[whitening]
        return cls(pool, means, whitening, offsets, examples_weight, names_share * alone, alone)

    def add(self, examples: Items) -> Self:
        """The tuned weights stay. Only a new class needs a full fit, because its name has no offset yet."""
        pool = self.pool.extended(examples).without_copies()
        if len(pool.classes) > len(self.pool.classes):
            return self.fit(pool)
        return self.refitted(pool)

    def refitted(self, pool: Items) -> Self:
        """Fitted to other examples of the same classes, with the weights that were tuned."""
        pool = pool.without_copies()
        (means,) = Means.fit(pool.image, _numbered(pool)[1], [self.whitening])
        return replace(self, pool=pool, means=means)

    def predict(self, queries: Items) -> list[Verdict]:
        verdicts, labels = [], np.array(self.pool.classes, object)
        for query, probabilities in enumerate(self.probabilities(queries.image, queries.aligned)):
            order = np.argsort(-probabilities, kind="stable")
            scores = dict(zip(ranking := labels[order].tolist(), probabilities[order].tolist(), strict=True))
            if queries.options[query]:
                ranking = allowed(ranking, queries, query)
                total = sum(scores[label] for label in ranking)
                scores = {label: scores[label] / total for label in ranking}
            verdicts.append(Verdict(ranking[0], scores, scores[ranking[0]], ranking=ranking))
        return verdicts

    def probabilities(self, images: np.ndarray, aligned: np.ndarray) -> np.ndarray:
        """The names alone divide the probability between the classes with examples and those without."""
        taught, _ = _numbered(self.pool)
        by_name = aligned @ self.pool.class_vectors.astype(np.float64).T - self.name_offsets
        joint = self.examples_weight * self.means.scores(images) + self.names_weight * by_name[:, taught]
        probabilities = np.exp(_log_softmax(self.names_alone * by_name))
        probabilities[:, taught] = probabilities[:, taught].sum(1, keepdims=True) * np.exp(_log_softmax(joint))
        return probabilities.clip(1e-300)


def _has_rare_class(classes: np.ndarray) -> bool:
    sizes = np.unique_counts(classes).counts
    return bool(len(sizes) and sizes.max() >= RARE * sizes.min())


def _image_weights(classes: np.ndarray) -> np.ndarray:
    """Without them, the tuning would serve the common classes alone."""
    return equal_class_weights(classes) if _has_rare_class(classes) else np.ones(len(classes))


def _centre(means: np.ndarray, noises: np.ndarray) -> np.ndarray:
    """The random-effects mean of the classes' means, each of which has a variance in `noises`.

    The mean of all images would lie inside the commonest class, and half of that class would fall to a rare one. The
    plain mean of means would carry the noise of the small classes.
    """
    between = max(0.0, float(means.var(0).sum()) * len(means) / max(1, len(means) - 1) - noises.mean())
    return np.asarray(np.average(means, axis=0, weights=1 / (between + noises)))


def _numbered(pool: Items) -> tuple[np.ndarray, np.ndarray]:
    """Which classes have an example, and the number of each example's class among those."""
    present = set(pool.labels)
    numbers = {label: number for number, label in enumerate(label for label in pool.classes if label in present)}
    return np.array([label in present for label in pool.classes]), np.array([numbers[label] for label in pool.labels])


def _held_out_scores(
    pool: Items, images: np.ndarray, classes: np.ndarray, fair: np.ndarray, enough: int
) -> tuple[np.ndarray, np.ndarray]:
    """Some of the `fair` rows, and for each whitening their scores from a fit without them."""
    tried, scores = [np.empty(0, int)], [np.empty((len(WHITENINGS), 0, classes.max() + 1))]
    for train, test in cross_validation(pool.groups, pool.labels) if enough else ():
        if sum(map(len, tried)) < enough and len(rows := evenly(np.intersect1d(test, fair), enough)):
            fits = Means.fit(images[train], classes[train], WHITENINGS)
            tried.append(rows)
            scores.append(np.stack([means.scores(images[rows]) for means in fits]))
    return np.concatenate(tried), np.concatenate(scores, axis=1)


def _name_offsets(nearness: np.ndarray, classes: np.ndarray, taught: np.ndarray, most_rows: int) -> np.ndarray:
    """What to subtract from each name's nearness. Some names lie near every image, and would win too often."""
    by_class = _class_means(nearness, classes)
    if len(by_class) < 2:
        return np.zeros(len(taught))
    to_own_class = np.diag(by_class[:, taught])
    to_other_classes = (by_class[:, taught].sum(0) - to_own_class) / (len(to_own_class) - 1)
    # A class without examples has no images of its own to raise its mean, so their usual share is added.
    usual = by_class.mean(0) + ~taught * (to_own_class - to_other_classes).mean() / len(to_own_class)
    # A name is also near many images if many classes are akin to it, so the pool says how much of that to take away.
    rows = evenly(np.arange(len(classes)), most_rows)
    tried = [(nearness[rows] - share * usual)[:, taught] for share in OFFSET_SHARES]
    fits = [_log_likelihood(_names_weight(scores, classes[rows]) * scores, classes[rows]) for scores in tried]
    return _posterior(fits, np.ones(len(fits))) @ OFFSET_SHARES * usual


def _balancing(scores: np.ndarray, classes: np.ndarray, weight: float) -> np.ndarray:
    """What to add to each name's scores so that, as in the pool, the classes are named about equally often."""
    sizes = np.bincount(classes)
    counts, biases = (sizes.mean() / sizes)[classes], np.zeros(len(sizes))
    unbiased = np.exp(_log_softmax(weight * scores))
    squared = np.square(unbiased)
    # Damped Newton steps, with a prior at zero. A bias multiplies a column, so no step needs a new softmax.
    for _ in range(40):
        factors = np.exp(biases)
        totals = unbiased @ factors
        named = factors * (counts / totals @ unbiased)
        curvature = named - factors**2 * (counts / totals**2 @ squared)
        slope = sizes.mean() - named - BALANCING_PRIOR * biases
        biases += (0.7 * slope / (curvature + BALANCING_PRIOR)).clip(-2, 2)
    return biases / weight


def _names_weight(scores: np.ndarray, classes: np.ndarray) -> float:
    """The weight's posterior mean. Names need no holding out, so one example a class shows whether they help."""
    weights, prior = NAMES_ALONE * np.exp(NAMES_SPREAD * STEPS), np.exp(-(STEPS**2) / 2)
    weights, prior = np.append(weights, 0), np.append(prior, prior.sum())
    return float(_posterior([_log_likelihood(weight * scores, classes) for weight in weights], prior) @ weights)


def _joint_weights(
    by_example: np.ndarray, by_name: np.ndarray, classes: np.ndarray, examples: float
) -> tuple[float, float, float]:
    """The likeliest weights of the examples and of the names, and the log of their posterior."""
    from scipy.optimize import minimize

    medians = np.array([EXAMPLES_AT_ONE * examples**EXAMPLES_GROWTH, NAMES_BESIDE_EXAMPLES])
    spreads, scores = np.array([EXAMPLES_SPREAD, BESIDE_SPREAD]), np.stack([by_example, by_name])
    truth, counts = np.arange(by_name.shape[1]) == classes[:, None], _image_weights(classes)

    def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
        weights = medians * np.exp(steps * spreads)
        logs = _log_softmax(np.tensordot(weights, scores, 1))
        slope = (scores * (np.exp(logs) - truth)).sum(2) @ counts * weights * spreads
        return steps @ steps / 2 - logs[truth] @ counts, slope + steps

    best = minimize(loss, np.zeros(2), jac=True, bounds=[(-15, 15)] * 2)
    first, second = medians * np.exp(best.x * spreads)
    return float(first), float(second), -float(best.fun)


def _log_likelihood(logits: np.ndarray, classes: np.ndarray) -> float:
    return float(_log_softmax(logits)[np.arange(len(classes)), classes] @ _image_weights(classes))


def _posterior(log_likelihoods: Sequence[float], prior: np.ndarray) -> np.ndarray:
    weights = prior * np.exp(np.array(log_likelihoods) - max(log_likelihoods))
    return weights / weights.sum()


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    from scipy.special import log_softmax  # planning imports every method, and needs no SciPy

    return np.asarray(log_softmax(logits, axis=1))


def _class_means(values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    rows = np.split(np.argsort(classes, kind="stable"), np.bincount(classes).cumsum()[:-1])
    return np.stack([values[own].mean(0, np.float64) for own in rows])
