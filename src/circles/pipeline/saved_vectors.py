"""The examples' vectors from a saved file. They stand in for the encoder and its cache."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Self

import numpy as np

from circles.datasets.items import Item

FEW = 1000


@dataclass
class SavedVectors:
    field: str  # of an item, which decides its vector: `digest` or `question`
    keys: list[str]  # the distinct values of that field
    vectors: np.ndarray  # a row for each key

    @classmethod
    def of(cls, field: str, items: list[Item], vectors: np.ndarray) -> Self:
        """From a row for each item."""
        rows = {key: row for row, key in enumerate(map(attrgetter(field), items))}
        return cls(field, list(rows), vectors if len(rows) == len(items) else vectors[list(rows.values())])

    @classmethod
    def restored(cls, field: str, items: list[Item], vectors: np.ndarray) -> Self:
        """From the `vectors` that `of` kept for those items."""
        keys = list(dict.fromkeys(map(attrgetter(field), items)))
        if len(vectors) != len(keys):
            raise ValueError("the vectors do not fit the examples")
        return cls(field, keys, vectors)

    def rows(self, items: list[Item], embed: Callable[[list[Item]], np.ndarray]) -> np.ndarray:
        """A row for each item. `embed` gets the items that the file lacks."""
        keys = list(map(attrgetter(self.field), items))
        if keys == self.keys:
            return self.vectors
        if FEW * len(keys) < len(self.keys):  # These were just added, and are not worth an index of all keys.
            return embed(items)
        places = np.array([self._places.get(key, -1) for key in keys], int)
        rows: np.ndarray = self.vectors[places]
        if len(missing := np.flatnonzero(places < 0)):
            rows[missing] = embed([items[row] for row in missing])
        return rows

    @cached_property
    def _places(self) -> dict[str, int]:
        return dict(zip(self.keys, range(len(self.keys)), strict=True))
