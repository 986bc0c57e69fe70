"""Simple classifiers that need no VLM. Whatever they tune, they tune on the pool."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from circles.datasets.splits import leave_group_out
from circles.errors import CirclesError
from circles.methods.declare import classifier
from circles.methods.items import Items, Verdict
from circles.methods.search import top

NEIGHBOUR_COUNTS = (1, 3, 5, 8, 16, 32)
TUNING_ITEMS = 2000


@classifier("majority", needs=())
def majority(pool: Items, queries: Items) -> list[str]:
    counts = Counter(pool.labels)
    return [_winner(counts, options) for options in queries.options]


@classifier("clip-zero-shot", names="a photo of a {}.", closed=True)
def zero_shot(pool: Items, queries: Items) -> list[str]:
    rankings = top([(queries.aligned, pool.class_vectors)], len(pool.classes) if any(queries.options) else 1)
    return [
        allowed([pool.classes[row] for row, _ in ranking], queries, query)[0] for query, ranking in enumerate(rankings)
    ]


@classifier("knn", needs={"images", "open questions"})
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
        neighbours = self.nearest(queries, list(range(len(queries))), self.k)
        return [
            Verdict(self.vote(rows, options), examples=rows)
            for rows, options in zip(neighbours, queries.options, strict=True)
        ]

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


def _winner(counts: Counter[str], options: Sequence[str]) -> str:
    """The commonest answer that the query allows. A tie goes to the answer that was counted first."""
    answers = [answer for answer in counts if answer in options] if options else counts
    return max(answers or options, key=counts.__getitem__)
