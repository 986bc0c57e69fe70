"""A simulated person who answers, watches the interval of the spot checks, and stops at will."""

import numpy as np

from circles.evaluation.spot_checks import Accuracy, SpotCheck, measure

STOPPING_RULES = {
    "the lower bound looks good": lambda measured, truth: measured.low >= 0.75,
    "the estimate looks good": lambda measured, truth: measured.estimate >= 0.95,
    "the interval is wrong": lambda measured, truth: not measured.low <= truth <= measured.high,  # the worst case
}


def review(seed: int, stops, most_checks: int = 100, look_every: int = 1) -> tuple[Accuracy, float]:
    """The measured and the true accuracy at the moment of stopping.

    The classifier improves with each answer, and its mistakes also move from image to image. Between two checks the
    person answers up to four doubtful images, and now and then accepts a grid of sure ones.
    """
    chance = np.random.default_rng(seed)
    images = int(chance.choice([200, 1000, 5000]))
    difficulty, luck = chance.normal(size=(2, images))
    first, last = np.sort(chance.uniform(-0.5, 2.5, 2))
    between, grids = chance.integers(5), chance.random() < 0.3
    by_difficulty, is_open = np.argsort(difficulty), np.ones(images, bool)
    checked, drawn_from = [], []
    while len(checked) < most_checks and is_open.any():
        checked.append(chance.choice(np.flatnonzero(is_open)))
        drawn_from.append(int(is_open.sum()))
        is_open[checked[-1]] = False
        waiting = by_difficulty[is_open[by_difficulty]]
        is_open[waiting[::-1][:between]] = False
        is_open[waiting[: 24 if grids and chance.random() < 0.2 else 0]] = False
        luck = 0.95 * luck + np.sqrt(1 - 0.95**2) * chance.normal(size=images)
        if len(checked) % look_every and len(checked) < most_checks and is_open.any():
            continue
        right = difficulty + 0.6 * luck < last + (first - last) * np.exp(-len(checked) / 15)
        checks = list(map(SpotCheck, right[checked].tolist(), drawn_from))
        measured, truth = measure(checks, int(is_open.sum()), images), 1 - (is_open & ~right).sum() / images
        if stops(measured, truth):
            break
    return measured, truth


def coverage(stops, runs: int, look_every: int = 1) -> float:
    ends = [review(seed, stops, look_every=look_every) for seed in range(runs)]
    return float(np.mean([measured.low <= truth <= measured.high for measured, truth in ends]))
