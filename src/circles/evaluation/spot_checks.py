"""The accuracy of a folder's labels, measured by spot checks, with an interval that allows stopping at any time.

A fixed-sample interval fails a person who watches it and stops when it looks good. So this one is a confidence
sequence for sampling without replacement (Waudby-Smith and Ramdas, 2020): it keeps each number of wrong labels against
which a mixture of likelihood ratios has not gathered enough evidence, and Ville's inequality bounds the error.

The labels change while the person answers, so every check is judged again by the present classifier. The guarantee is
exact for a fixed classifier. For one that learns, `benchmarks/review.py` measures the coverage.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

LEVEL = 0.95
LOG_ODDS_RATIOS = np.geomspace(0.1, 3, 8)[:, None]  # the alternatives that are mixed, from near to far


@dataclass(frozen=True)
class SpotCheck:
    """An image that was drawn at random from those that had no answer."""

    right: bool | None  # whether the present classifier labels it rightly without its answer; None if it was skipped
    drawn_from: int  # how many images had no answer then, this one included


@dataclass(frozen=True)
class Accuracy:
    """The share of all the images whose label is right. The person's answers count as right."""

    estimate: float
    low: float
    high: float


def measure(checks: Sequence[SpotCheck], unanswered: int, images: int) -> Accuracy | None:
    """`checks` are in the order of drawing. Of the `images`, `unanswered` have no answer now.

    The images that a check was drawn from have since become three sets: later checks, whose errors are known; other
    answers, whose errors are not known, since they were chosen to teach the classifier; and the images that are still
    unanswered, whose errors are sought. Each bound takes the worst case for the other answers and for skipped checks.
    """
    answered = np.array([check.right is not None for check in checks], bool)
    if not answered.any():
        return None
    wrong = np.array([check.right is not None and not check.right for check in checks])
    drawn_from = np.array([check.drawn_from for check in checks])
    known_errors = _from_here_on(wrong)
    other_answers = (drawn_from - _from_here_on(answered) - unanswered).clip(0)

    def enough(errors: int) -> bool:
        return not _refutes(wrong, (errors + known_errors + other_answers) / drawn_from)

    def too_many(errors: int) -> bool:
        return _refutes(answered & ~wrong, 1 - (errors + known_errors) / drawn_from)

    possible = range(unanswered + 1)
    most = max(0, bisect_left(possible, True, key=too_many) - 1)
    fewest = min(most, bisect_left(possible, True, key=enough))
    # The estimate gives the other answers no credit, so it errs on the low side in a small folder.
    likely = np.clip(np.mean((wrong * drawn_from - known_errors)[answered]), fewest, most)
    return Accuracy(1 - float(likely) / images, 1 - most / images, 1 - fewest / images)


def _from_here_on(flags: np.ndarray) -> np.ndarray:
    return np.cumsum(flags[::-1])[::-1]


def _refutes(happened: np.ndarray, chances: np.ndarray) -> bool:
    """Whether the events happened too often for these chances to be believed."""
    expected = np.log1p(chances.clip(0, 1) * np.expm1(LOG_ODDS_RATIOS))
    log_ratios = (LOG_ODDS_RATIOS * happened - expected).sum(1)
    return bool(np.logaddexp.reduce(log_ratios) - np.log(len(log_ratios)) >= np.log(2 / (1 - LEVEL)))
