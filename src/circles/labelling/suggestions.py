"""The order in which the labeller asks about the folder's images."""

import itertools
from collections.abc import Iterator

import numpy as np

from circles.labelling.herding import MOST_CANDIDATES, doubt, herd
from circles.labelling.state import State


def suggestions(state: State, skipped: set[int]) -> Iterator[int]:
    """Each unanswered image once. A second image of a group comes only after the first ones of all groups."""
    start, items = state.start, state.start.images.items
    labelled = [*start.given.items, *(items[row] for row in state.answers)]
    met = {key for item in labelled if item.label_source != "predicted" for key in (item.split_group, *item.subjects)}
    left_out = {items[row].digest for row in skipped}
    met.update(items[row].split_group for row in skipped)
    order = start.shuffled("sample")
    waiting = (row for row in order[state.open_rows[order]].tolist() if items[row].digest not in left_out)
    later: list[int] = []
    asked: list[int] = []

    def is_new(row: int) -> bool:
        if not met.isdisjoint((items[row].split_group, *items[row].subjects)):
            later.append(row)
            return False
        return True

    for row in filter(is_new, _herded(state, filter(is_new, waiting), asked)):
        met.add(items[row].split_group)
        asked.append(row)
        yield row
    yield from _herded(state, iter(later), asked)


def _herded(state: State, rows: Iterator[int], asked: list[int]) -> Iterator[int]:
    """Herds a part of the rows at a time. `asked` may grow meanwhile."""
    start = state.start
    while part := list(itertools.islice(rows, MOST_CANDIDATES)):
        vectors = start.images.vectors[part]
        doubts = np.ones(len(part))
        if start.has_classes:
            doubts = doubt(state.learner.probabilities(vectors), len(state.examples) / len(state.classes))
        covered = start.sample.projection(start.images.vectors[[*state.answers, *asked]])
        yield from (
            part[place] for place in herd(start.sample.projection(vectors), doubts, np.vstack([covered, start.points]))
        )
