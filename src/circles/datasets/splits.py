"""All splitting: held-out queries, samples of the pool, and folds for cross-validation.

Items of one group, such as the copies of an image or the photos of one patient, are not independent, so no split
separates them.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from circles.datasets.items import SUBJECT, Item
from circles.storage.hashing import digest

CONTENT_HASH = 32  # characters; what follows in a digest says how the image is decoded
FOLDS = 8


def hold_out(items: list[Item], fraction: float, seed: int, by_label: bool) -> tuple[list[Item], list[Item]]:
    """A pool and queries."""
    groups, held = list(map(_group_of, items)), set()
    for stratum in _strata(items, by_label):
        count = min(max(1, round(fraction * len(stratum))), len(stratum) - 1) if fraction else 0  # one stays an example
        held.update(sorted(stratum, key=lambda group: digest("holdout", seed, group))[:count])
    groups_of_label = defaultdict(set)
    for item, group in zip(items, groups, strict=True) if by_label else ():
        groups_of_label[str(item.answer)].add(group)
    for _, of_label in sorted(groups_of_label.items()):
        if of_label <= held and any(group.startswith(SUBJECT) for group in of_label):
            held.remove(min(of_label))  # subjects with several labels took all the examples of this one
    pool: list[Item] = []
    queries: list[Item] = []
    for item, group in zip(items, groups, strict=True):
        (queries if group in held else pool).append(item)
    return pool, queries


def with_folds(items: list[Item], count: int, seed: int, by_label: bool) -> list[Item]:
    """The items, each with its `fold`. The folds get about equal shares of each label, and of all items."""
    sizes, fold_of, totals = Counter(map(_group_of, items)), {}, [0] * count
    for stratum in _strata(items, by_label):
        of_label = [0] * count
        # Large groups come first, so that small ones can even out the folds.
        for group in sorted(stratum, key=lambda group: (-sizes[group], digest("folds", seed, group))):
            fold = fold_of[group] = min(range(count), key=lambda fold: (of_label[fold], totals[fold]))
            of_label[fold] += sizes[group]
            totals[fold] += sizes[group]
    return [replace(item, fold=fold_of[_group_of(item)]) for item in items]


def pool_rows(pool: Sequence[Item], fold: int | None) -> list[int]:
    """The rows that may be examples for a query of that fold. A query that is in no fold may have them all."""
    return [row for row, item in enumerate(pool) if fold is None or item.fold != fold]


def _group_of(item: Item) -> str:
    return item.split_group if item.subject_group else item.copy_group[:CONTENT_HASH]


def _strata(items: Sequence[Item], by_label: bool) -> list[list[str]]:
    """The groups of each label. The subjects that have several labels form a further stratum."""
    label_of_group: dict[str, str | None] = {}
    for item in items:
        group, label = _group_of(item), item.answer if by_label else None
        if label_of_group.setdefault(group, label) != label and item.subject_group:
            label_of_group[group] = None
    strata = defaultdict(list)
    for group, label in label_of_group.items():
        strata[label].append(group)
    return [strata[label] for label in sorted(strata, key=repr)]


def sample(items: list[Item], count: int, purpose: str, seed: int) -> list[int]:
    """The rows of `count` of the items, in ascending order."""
    if count >= len(items):
        return list(range(len(items)))
    return sorted(sorted(range(len(items)), key=lambda row: digest(purpose, seed, items[row].id))[:count])


def remaining(pool: list[Item], removed: float, seed: int) -> list[int]:
    """The rows that are left when that share of the pool is removed."""
    return sample(pool, len(pool) - round(removed * len(pool)), "removal", seed)


def sample_per_class(pool: list[Item], count: int, seed: int) -> list[int]:
    rows_of_class = defaultdict(list)
    for row, item in enumerate(pool):
        rows_of_class[item.answer].append(row)
    return sorted(
        rows[drawn]
        for rows in rows_of_class.values()
        for drawn in sample([pool[row] for row in rows], count, "per class", seed)
    )


def folds(
    groups: Sequence[str], labels: Sequence[str] | None, count: int = FOLDS, shuffle: bool = True
) -> list[list[int]]:
    """The rows held out in each of up to `count` folds. With `labels`, every class keeps an example in each.

    scikit-learn's StratifiedGroupKFold does not promise that: it may hold out a class's only example.
    Without `shuffle`, the groups of a class are dealt to the folds in the order of their rows.
    """
    rows_of, strata = defaultdict(list), defaultdict(set)
    for row, group in enumerate(groups):
        rows_of[group].append(row)
        strata[labels[row] if labels else ""].add(group)
    # None marks a group that is never held out.
    fold_of: dict[str, int | None] = {
        group: None for stratum in strata.values() if len(stratum) < 2 for group in stratum
    }
    turn = 0
    for _, stratum in sorted(strata.items()):
        for group in sorted(
            stratum - fold_of.keys(), key=lambda group: digest("fold", group) if shuffle else rows_of[group]
        ):
            fold_of[group], turn = turn % count, turn + 1
        if len({fold_of[group] for group in stratum}) == 1:  # copies under two labels can put a class in one fold
            fold_of[min(stratum)] = None
    held = ([row for group, rows in rows_of.items() if fold_of[group] == fold for row in rows] for fold in range(count))
    return [sorted(rows) for rows in held if rows]


def cross_validation(
    groups: Sequence[str], labels: Sequence[str] | None, count: int = FOLDS, shuffle: bool = True
) -> Iterator[tuple[list[int], list[int]]]:
    """The training rows and the test rows of each of the `folds`."""
    for test in folds(groups, labels, count, shuffle):
        yield sorted(set(range(len(groups))) - set(test)), test


def leave_group_out(rows: Iterable[int], held_out: int, groups: Sequence[str]) -> list[int]:
    """Those of the rows that may be examples while the row `held_out` is tested."""
    return [row for row in rows if groups[row] != groups[held_out]]


def independent_rows(groups: Sequence[str], sampled: Sequence[bool]) -> list[int]:
    """The rows that count as evidence: of each group, one whose label comes from a fair sample.

    Any copy stands for the others. A subject's row is drawn, because the first would favour the first class.
    """
    rows_of = defaultdict(list)
    for row, is_sampled in enumerate(sampled):
        if is_sampled:
            rows_of[groups[row]].append(row)
    return sorted(
        rows[int(digest("evidence", group), 16) % len(rows) if group.startswith(SUBJECT) else 0]
        for group, rows in rows_of.items()
    )


def first_of_each(keys: Iterable[Hashable]) -> list[int]:
    """The rows at which a key appears for the first time."""
    rows: dict[Hashable, int] = {}
    for row, key in enumerate(keys):
        rows.setdefault(key, row)
    return list(rows.values())
