"""`one_per_image`: a selector chooses among images, and each is shown with the question that best fits the query."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from circles.common.arrays import unit_rows
from circles.datasets.items import Item


class Row(NamedTuple):
    number: int  # in the data set's pool
    item: Item


class RowsByImage:
    """The pool's rows of each image and its copies. The first stands for all of them before the selector."""

    def __init__(self) -> None:
        self._rows: dict[str, list[Row]] = {}

    def take(self, rows: Sequence[int], items: Sequence[Item]) -> tuple[list[int], list[Item]]:
        """Files the rows, and returns those that are the first of their image."""
        firsts = []
        for row in map(Row, rows, items):
            of_image = self._rows.setdefault(row.item.copy_group, [])
            firsts += [] if of_image else [row]
            of_image.append(row)
        return [row.number for row in firsts], [row.item for row in firsts]

    def mean_questions(self, firsts: Sequence[Item], vectors: np.ndarray) -> np.ndarray:
        """For a selector that compares questions: the mean of each image's. `vectors` has a row for the whole pool."""
        numbers = ([row.number for row in self._rows[item.copy_group]] for item in firsts)
        return unit_rows([vectors[of_image].mean(0) for of_image in numbers], "the questions of an image")

    def for_query(self, first: Item, query: Item) -> Row:
        """The image's row that asks the query's question, or else shares most words with it."""
        asked = _words(query.question)

        def fit(row: Row) -> tuple[bool, float]:
            words = _words(row.item.question)
            return row.item.question == query.question, len(words & asked) / max(1, len(words | asked))

        return max(self._rows[first.copy_group], key=fit)


def _words(question: str) -> set[str]:
    # Chinese and Japanese have no spaces, so each of their characters counts as a word.
    return set(re.findall(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+", question.casefold()))
