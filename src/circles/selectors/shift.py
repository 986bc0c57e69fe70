"""Counterfactual examples with no caption: the search moves the image's own vector towards a value of an attribute.

A pool image scores z(i·I) + w z(d·I). Here z standardises over the pool, and d is the direction of the change: the
text vector of the new value minus that of the old.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from circles.methods.declare import declare
from circles.methods.items import Change, Example, Items, Need
from circles.methods.kinds import Selector, Setting
from circles.methods.search import Ranking, Term, top
from circles.selectors.paper import Selection, Similarity, circles, rices

WEIGHT = 1.0
BLOCK = 4096  # searches at a time, which bounds the memory for their vectors
Turns = list[int]  # the numbers of a query's changes, once for each example that the change is to find


def _needs(changes: Need) -> Callable[..., set[Need]]:
    """Those of `circles`, with changes in the place of captions."""
    return lambda **arguments: {changes if need == "captions" else need for need in circles.needs_with(arguments)}


@declare(Selector, "circles-sweep", needs=_needs("changes"), needs_a_dataset=True)
def sweep(
    pool: Items,
    queries: Items,
    *,
    shots: int,
    counterfactual_shots: int,
    similarity: Similarity,
    question_similarity: bool,
    shift_weight: Annotated[float, Setting(at_least=0, at_most=100)] = WEIGHT,
) -> Selection:
    """The values of each attribute take turns, those that fit the image best first."""

    def turns(likeliest: list[int], _: Sequence[Change | None], budget: int) -> Turns:
        return list(itertools.islice(itertools.cycle(likeliest), budget))

    nearest = rices(pool, queries, shots=shots, similarity=similarity)
    return _select(pool, queries, nearest, turns, counterfactual_shots, question_similarity, shift_weight)


@declare(Selector, "circles-shift", needs=_needs("one change"), needs_a_dataset=True)
def shift(
    pool: Items,
    queries: Items,
    *,
    shots: int,
    counterfactual_shots: int,
    similarity: Similarity,
    question_similarity: bool,
    shift_weight: float = WEIGHT,
) -> Selection:
    """Each attribute gets one new value: the one that the model proposed, or else the other value that fits best."""

    def turns(likeliest: list[int], changes: Sequence[Change | None], budget: int) -> Turns:
        # Where the image's own value is unknown, it is among the candidates, and is taken to be the best fit.
        best = changes[likeliest[0]]
        includes_own_value = best is not None and best.old_value is None and len(likeliest) > 1
        return [likeliest[includes_own_value]] * budget

    nearest = rices(pool, queries, shots=shots, similarity=similarity)
    return _select(pool, queries, nearest, turns, counterfactual_shots, question_similarity, shift_weight)


@dataclass(frozen=True)
class _Spread:
    """How the pool's vectors are spread. It gives the mean and deviation of any score without computing the score."""

    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, pool: Items, field: str) -> Self:
        vectors = getattr(pool, field).astype(np.float64)
        mean = vectors.mean(axis=0)
        vectors -= mean
        return cls(mean, vectors.T @ vectors / len(vectors))

    def deviations(self, directions: np.ndarray) -> np.ndarray:
        """For each direction, the standard deviation of its products with the pool's vectors."""
        return np.sqrt(np.vecdot(directions @ self.covariance, directions).clip(0))


def _select(
    pool: Items,
    queries: Items,
    nearest: Selection,
    turns_of: Callable[[list[int], Sequence[Change | None], int], Turns],
    counterfactual_shots: int,
    with_questions: bool,
    weight: float,
) -> Selection:
    """`turns_of` gets the changes of one attribute by how well they fit, all changes, and the attribute's budget."""
    if not (counterfactual_shots and nearest):
        return nearest
    shots = len(nearest[0])
    directions = _standardised(pool, queries.changes)
    centre = pool.once(_Spread.of, "aligned").mean
    all_turns = []
    for image, changes, scaled in zip(queries.aligned, queries.changes, directions, strict=True):
        fits = {number: float((image - centre) @ direction) for number, direction in scaled.items()}
        turns: Turns = []
        for numbers, budget in _budgets(changes, counterfactual_shots):
            turns += turns_of(sorted(numbers, key=lambda number: -fits[number]), changes, budget)
        all_turns.append(turns)
    searches = [(query, number) for query, turns in enumerate(all_turns) for number in dict.fromkeys(turns)]
    moves = [(query, directions[query][number]) for query, number in searches]
    found = _search(pool, queries, moves, weight, shots, with_questions)
    rankings = dict(zip(searches, found, strict=True))
    return [
        _merged(neighbours[: shots - len(turns)], turns, {number: rankings[query, number] for number in turns})
        for query, (neighbours, turns) in enumerate(zip(nearest, all_turns, strict=True))
    ]


def _standardised(pool: Items, changes: Sequence[Sequence[Change | None]]) -> list[dict[int, np.ndarray]]:
    """Per query, by the change's number, its direction scaled so that its scores have a deviation of 1 in the pool."""
    # Queries with the same change share one array, so there are few distinct ones.
    distinct = {id(change.direction): change.direction for of_query in changes for change in of_query if change}
    if distinct:
        stacked = np.array(list(distinct.values()), np.float64)
        deviations = pool.once(_Spread.of, "aligned").deviations(stacked)[:, None]
        scaled = np.divide(stacked, deviations, out=np.zeros_like(stacked), where=deviations > 1e-9)
        distinct = dict(zip(distinct, scaled, strict=True))
    return [
        {number: distinct[id(change.direction)] for number, change in enumerate(of_query) if change}
        for of_query in changes
    ]


def _budgets(changes: Sequence[Change | None], total: int) -> Iterator[tuple[list[int], int]]:
    """For each usable attribute, the numbers of its changes and its share of the examples."""
    attributes: dict[str | int, list[int]] = {}
    for number, change in enumerate(changes):
        attributes.setdefault(change.attribute if change else number, []).append(number)
    each, extra = divmod(total, len(attributes) or 1)
    for place, numbers in enumerate(attributes.values()):
        if changes[numbers[0]]:
            yield numbers, each + (place < extra)


def _search(
    pool: Items,
    queries: Items,
    searches: Sequence[tuple[int, np.ndarray]],
    weight: float,
    depth: int,
    with_questions: bool,
) -> Iterator[Ranking]:
    """Each search is a query's row and a standardised direction.

    Multiplied by the deviation of i·I, the score is i·I plus a term for the direction, and the order is the same.
    """
    scales = weight * pool.once(_Spread.of, "image").deviations(queries.image)
    for start in range(0, len(searches), BLOCK):
        block = searches[start : start + BLOCK]
        rows = [row for row, _ in block]
        moves = np.array([scales[row] * direction for row, direction in block], np.float32)
        terms: list[Term] = [(queries.image[rows], pool.image), (moves, pool.aligned)]
        if pool.image is pool.aligned:  # with one encoder, one product does for both
            terms = [(queries.image[rows] + moves, pool.image)]
        if with_questions and len(set(pool.questions)) != 1:
            terms.append((queries.question[rows], pool.question))
        yield from top(terms, depth)


def _merged(neighbours: list[Example], turns: Turns, rankings: dict[int, Ranking]) -> list[Example]:
    """The neighbours, then each change's examples. At its turn, a change takes its best example that is still free."""
    taken = {example.index for example in neighbours}
    found_twice = {index for number, ranking in rankings.items() for index, _ in ranking[: turns.count(number)]}
    counterfactuals = []
    for number in turns:
        index, score = next((index, score) for index, score in rankings[number] if index not in taken)
        taken.add(index)
        counterfactuals.append(Example(index, "counterfactual", score, number))
    similar = [example._replace(shared=example.index in found_twice) for example in neighbours]
    # The order of the changes does not reveal which value fits the image best.
    return similar + sorted(counterfactuals, key=lambda example: example.attribute or 0)
