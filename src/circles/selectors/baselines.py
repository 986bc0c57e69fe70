"""Published ways to choose examples, which reviewers expect beside a new one, and an upper bound for them all."""

import math
import random
from collections.abc import Callable
from typing import Annotated

import numpy as np

from circles.datasets.answers import label_key
from circles.errors import NotApplicable
from circles.methods.declare import declare, method
from circles.methods.items import Items
from circles.methods.kinds import Selector, Setting
from circles.methods.search import Ranking, top
from circles.selectors.paper import Selection, as_similar, rices
from circles.storage.hashing import digest

TIE_BREAK = 1e-9  # far below the precision of a vector, so that such a term orders only equal scores
NEGLIGIBLE = 1e-6  # of an image's variance. With no more than this left, it is a copy of the images already chosen.


@method("similar-question", needs={"images", "questions"})
def similar_question(pool: Items, queries: Items, *, shots: int) -> Selection:
    """Among equal questions the nearer image wins. In pool order, they could all be of one class."""
    if pool.once(_has_one_question):
        nearest: Selection = rices(pool, queries, shots=shots)
        return nearest
    return as_similar(top([(queries.question, pool.question), (TIE_BREAK * queries.image, pool.image)], shots))


def _has_one_question(pool: Items) -> bool:
    return bool((pool.question == pool.question[0]).all())


@method("dpp")
def dpp(
    pool: Items,
    queries: Items,
    *,
    shots: int,
    dpp_scale: Annotated[float, Setting(at_least=0.001, at_most=1000)] = 0.05,
) -> Selection:
    """The greedy mode of a determinantal point process over the nearest neighbours, with the kernel of OpenICL."""
    chosen = []
    for nearest in top([(queries.image, pool.image)], max(100, 4 * shots)):
        images = pool.image[[index for index, _ in nearest]].astype(np.float64)
        relevance = (1 + np.array([score for _, score in nearest])) / 2
        picks = _greedy_mode(relevance / dpp_scale, (1 + images @ images.T) / 2, shots)
        chosen.append([nearest[pick] for pick in sorted(picks)])
    return as_similar(chosen)


def _greedy_mode(rewards: np.ndarray, similarity: np.ndarray, count: int) -> list[int]:
    """Each pick raises the picks' rewards plus the log determinant of their similarities the most.

    An item multiplies that determinant by its variance given the picks, which a Cholesky factor keeps up to date.
    """
    variances, factor, picks = similarity.diagonal().copy(), np.zeros((count, len(rewards))), list[int]()
    for step in range(count):
        gains = rewards + np.log(variances.clip(NEGLIGIBLE))
        is_open = variances > NEGLIGIBLE
        if not is_open.any():  # only copies are left, so the nearest fill the places
            return picks + [item for item in range(len(rewards)) if item not in picks][: count - step]
        picks.append(pick := int(np.where(is_open, gains, -np.inf).round(9).argmax()))
        factor[step] = (similarity[pick] - factor[:step, pick] @ factor[:step]) / np.sqrt(variances[pick])
        variances -= np.square(factor[step])
    return picks


@method("mdl", calls="mdl_sets")
def mdl(
    pool: Items,
    queries: Items,
    *,
    shots: int,
    seed: int,
    answer_scores: Callable[..., list[dict[str, float]]],
    mdl_sets: Annotated[int, Setting(at_least=1, at_most=1000)] = 5,
) -> Selection:
    """Minimum description length: of a few sets of near examples, the one that makes the model surest."""
    neighbours = top([(queries.image, pool.image)], 4 * shots)
    sets = [
        as_similar(_sets(nearest, shots, mdl_sets, random.Random(digest("mdl", seed, *key))))
        for nearest, key in zip(neighbours, queries.keys, strict=True)
    ]
    scores = answer_scores([(row, examples) for row, of_query in enumerate(sets) for examples in of_query])
    lengths = np.reshape(list(map(_description_length, scores)), (len(queries), mdl_sets))
    return [of_query[shortest] for of_query, shortest in zip(sets, lengths.argmin(axis=1), strict=True)]


def _sets(nearest: Ranking, shots: int, count: int, generator: random.Random) -> list[Ranking]:
    """The nearest examples, and then random sets from among all of `nearest`. Each is ordered best first."""
    sets = [nearest[:shots]]
    while len(sets) < count:  # only `Random.random` is promised to give the same numbers in every Python
        drawn = sorted(range(len(nearest)), key=lambda _: generator.random())[:shots]
        sets.append([nearest[place] for place in sorted(drawn)])
    return sets


def _description_length(scores: dict[str, float]) -> float:
    """The entropy of the labels. An open answer has only its own probability, and then it is minus the log of that."""
    if not (total := sum(scores.values())):  # the model refused the prompt
        return math.inf
    return -sum(chance * math.log(chance) for chance in scores.values() if chance) / total


@declare(Selector, "same-class", needs={"images"}, oracle=True, needs_a_dataset=True)
def same_class(pool: Items, queries: Items, *, shots: int) -> Selection:
    """The nearest examples with the query's own label. Where the pool has none, they are the nearest of all."""
    if not any(queries.labels):
        raise NotApplicable("it needs the queries' labels")
    rows_of = pool.once(_rows_by_label)
    candidates = (rows_of.get(label_key(label), np.arange(len(pool))) for label in queries.labels)
    return as_similar(top([(queries.image, pool.image)], shots, candidates))


def _rows_by_label(pool: Items) -> dict[str, np.ndarray]:
    rows: dict[str, list[int]] = {}
    for row, label in enumerate(pool.labels):
        rows.setdefault(label_key(label), []).append(row)
    return {label: np.array(members) for label, members in rows.items()}
