"""Simple classifiers that need no VLM. Whatever they tune, they tune on the pool."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from circles.datasets.splits import leave_group_out
from circles.errors import CirclesError
from circles.methods.declare import classifier, declare
from circles.methods.items import Items, Verdict
from circles.methods.kinds import Predictor
from circles.methods.search import top

NEIGHBOUR_COUNTS = (1, 3, 5, 8, 16, 32)
TUNING_ITEMS = 2000
CLIP_SCALE, SCORED = 100, 20  # CLIP's own factor from cosines to logits, and how many classes get a score
SHARPNESS = 8  # how quickly the share of the last vote falls with the distance


@classifier("majority", needs=())
def majority(pool: Items, queries: Items) -> list[str]:
    counts = Counter(pool.labels)
    return [_winner(counts, options) for options in queries.options]


@declare(Predictor, "clip-zero-shot", needs={"images"}, names="a photo of a {}.", closed=True, version=2)
def zero_shot(pool: Items, queries: Items) -> list[Verdict]:
    rankings = top([(queries.aligned, pool.class_vectors)], len(pool.classes) if any(queries.options) else SCORED)
    verdicts = []
    for query, ranking in enumerate(rankings):
        cosines = {pool.classes[row]: cosine for row, cosine in ranking}
        labels = allowed(list(cosines), queries, query)
        odds = {label: math.exp(CLIP_SCALE * (cosines[label] - cosines[labels[0]])) for label in labels}
        verdicts.append(Verdict(labels[0], _shares(odds)))
    return verdicts


@declare(Predictor, "knn", needs={"images", "open questions"}, version=2)
@dataclass(frozen=True)
class NearestNeighbours:
    pool: Items
    k: int

    @classmethod
    def fit(cls, pool: Items) -> Self:
        """Leave-one-out picks `k`. An image is left out together with its group, which would favour k = 1."""
        widest = cls(pool, max(NEIGHBOUR_COUNTS))
        tried = [row for row in pool.distinct_rows if pool.trusted[row]] or pool.distinct_rows
        tried = tried[:: 1 + len(tried) // TUNING_ITEMS]
        largest_group = max(Counter(pool.groups[row] for row in pool.distinct_rows).values())
        neighbours = widest.nearest(pool, tried, widest.k + largest_group)
        others = {row: leave_group_out(rows, row, pool.groups) for row, rows in zip(tried, neighbours, strict=True)}

        def right_answers(k: int) -> int:
            return sum(
                widest.vote(rows[:k], pool.options[row]) == pool.labels[row] for row, rows in others.items() if rows
            )

        return cls(pool, max(NEIGHBOUR_COUNTS, key=right_answers))

    def add(self, examples: Items) -> Self:
        return replace(self, pool=self.pool.extended(examples))

    def predict(self, queries: Items) -> list[Verdict]:
        neighbours = self.nearest(queries, list(range(len(queries))), max(NEIGHBOUR_COUNTS))
        return [
            Verdict(self.vote(rows[: self.k], options), self.scores(rows, image, options), examples=rows[: self.k])
            for rows, image, options in zip(neighbours, queries.image, queries.options, strict=True)
        ]

    def scores(self, rows: list[int], image: np.ndarray, options: Sequence[str]) -> dict[str, float]:
        """The shares of the `k` votes and of one more, which the labels divide by how near their nearest example is.

        The last vote overturns no majority, and it grades the scores even where `k` is 1.
        """
        labels = [self.pool.labels[row] for row in rows]
        apart = (1 - self.pool.image[rows] @ image).clip(1e-6)
        nearness: dict[str, float] = {}
        for label, share in zip(labels, (apart.min() / apart).tolist(), strict=True):
            if not options or label in options:
                nearness.setdefault(label, share**SHARPNESS)
        votes = Counter(labels[: self.k])
        return _shares({label: votes[label] + share for label, share in _shares(nearness).items()})

    def nearest(self, items: Items, rows: list[int], count: int) -> list[list[int]]:
        """For each of those rows of `items`, the nearest examples. Copies of an example count once."""
        pool, distinct = self.pool, self.pool.distinct_rows
        voters = distinct if len(distinct) < len(pool) else slice(None)  # a slice copies no vectors
        terms = [(items.image[rows], pool.image[voters])]
        if pool.task != "classification":
            terms.append((items.question[rows], pool.question[voters]))
        return [[distinct[voter] for voter, _ in ranking] for ranking in top(terms, count)]

    def vote(self, rows: Sequence[int], options: Sequence[str]) -> str:
        return _winner(Counter(self.pool.labels[row] for row in rows), options)


def allowed(ranking: Sequence[str], queries: Items, query: int) -> list[str]:
    """The ranked classes that are among the query's choices, or all of them if it has none."""
    if labels := [label for label in ranking if not queries.options[query] or label in queries.options[query]]:
        return labels
    raise CirclesError(
        f"{queries.ids[query]}: none of the choices is a class of the pool. Correct them, or use a VLM method."
    )


def _shares(weights: dict[str, float]) -> dict[str, float]:
    total = sum(weights.values())
    return {label: weight / total for label, weight in weights.items()}


def _winner(counts: Counter[str], options: Sequence[str]) -> str:
    """The commonest answer that the query allows. A tie goes to the answer that was counted first."""
    answers = [answer for answer in counts if answer in options] if options else counts
    return max(answers or options, key=counts.__getitem__)
