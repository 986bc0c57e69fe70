"""Two simple learners that stand in for a VLM. Each answers a query from the examples of its prompt alone."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

# The ridge penalty, as a share of the examples' variance. A fixed penalty would suit only some encoders and data,
# because a query's neighbours can lie far closer together than unit vectors do in general.
PENALTY = 0.1


def vote(labels: Sequence[str]) -> str:
    """The commonest label. A tie goes to the label that comes first."""
    return Counter(labels).most_common(1)[0][0]


def ridge(vectors: np.ndarray, labels: Sequence[str], query: np.ndarray) -> str:
    """The best label of a ridge regression with an intercept, from the examples' vectors to their one-hot labels."""
    centre = vectors.mean(axis=0, dtype=np.float64)
    centred = vectors - centre
    gram = centred @ centred.T
    if not (variance := gram.trace() / len(labels)):
        return vote(labels)
    # The dual form solves for one weight per example, which is far less work than one per dimension.
    weights = np.linalg.solve(gram + PENALTY * variance * np.eye(len(labels)), centred @ (query - centre))
    scores = dict.fromkeys(labels, 0.0)
    for label, weight in zip(labels, (weights + 1 / len(labels)).tolist(), strict=True):
        scores[label] += weight
    return max(scores, key=scores.__getitem__)
