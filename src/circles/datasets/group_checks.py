"""Tells the user about the data's groups, and stops at those that the settings do not name.

A column or a part of the names looks like groups if it has many values in each class, each on a few images and with one
label. Photos of one lesion would then lie on both sides of a split, and to recognise the lesion would score 100.
"""

import math
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median_low
from typing import NamedTuple

from circles.datasets import groups
from circles.datasets.entry import DatasetEntry
from circles.datasets.items import Dataset, Item
from circles.datasets.names import is_image, split_named
from circles.findings import Finding, as_yaml, note, some, stop, warning

MANY_VALUES = 5  # in a typical class. With fewer, the values stand for classes or for their kinds.
FEW_IMAGES = 50  # of a typical value
ONE_LABEL = 0.9  # the share of the repeated values that have one label; real tables have slips
REPEATED = 0.05  # the share of the images that must have their value in common with another
LUCK = 1e-4  # the chance of so many values with one label, if labels were dealt at random
MOST_PARTS = 5  # of a name
MOST_NAMES, STRETCH = 10_000, 500  # of a larger data set, stretches of its sorted paths are looked at
_PART, _SEPARATOR = "[^/_. -]+", "[_. -]+"
# Each captures a part of a path: the start of the file's name, one of its words, all but its last word, or its folder.
PATTERNS = (
    "([^/_]+)_[^/]*$",
    *(
        f"(?:^|/)({_PART}{f'(?:{_SEPARATOR}{_PART}){{{more}}}' * bool(more)}){_SEPARATOR}[^/]*$"
        for more in range(MOST_PARTS)
    ),
    *(f"(?:^|/)(?:{_PART}{_SEPARATOR}){{{before}}}({_PART}){_SEPARATOR}[^/]*$" for before in range(1, MOST_PARTS)),
    f"([^/]+?){_SEPARATOR}{_PART}[.][^/.]+$",
    f"({_PART})[.][^/.]+$",
    "(?:^|/)([^/0-9]*[0-9]+)[^/0-9.][^/]*$",
    "([^/]+)/[^/]*$",
)
# The same with the folders above, for subjects that each class numbers afresh.
NUMBERED_IN_FOLDER = ("^(.+/[^/_. 0-9-]*[0-9]{1,4})[_ -][^/]*$", "^(.+/[^/0-9]*[0-9]{1,4})/[^/]*$")
SUBJECT_COLUMN = re.compile(r"(patient|subject|lesion|study|person|participant|specimen|video|session)\W?_?(id)?", re.I)


class Candidate(NamedTuple):
    what: str
    setting: str
    value_of: Callable[[Item], str]
    is_name: bool


def check(dataset: Dataset, entries: Sequence[DatasetEntry], for_scores: bool) -> list[Finding]:
    items, findings = [*dataset.pool, *dataset.queries], []
    if dataset.is_preset or dataset.problems or not items or any(entry.group == groups.NO_GROUPS for entry in entries):
        return []
    if named := next((entry for entry in entries if entry.columns.group or entry.group), None):
        if any(item.subjects for item in items):
            return _notes(items, is_named=True)
        column = named.columns.group
        cause = f"no table has a value under {column!r:.50} for an image" if column else "`group` matches no path"
        text = f"{cause}, such as {_path(items[0]):.100}, so no item has a group. Correct `group`, or remove it."
        if for_scores:
            return [stop("no-groups", text)]
        findings.append(warning("no-groups", text))  # the pattern may be meant for the images that are still to come
    if beside := dataset.columns_beside:
        items = [replace(item, extras=beside.get(item.image, item.extras)) for item in items]
    return [*findings, *_notes(items, is_named=False), *_unnamed(items)]


def _notes(items: Sequence[Item], is_named: bool) -> list[Finding]:
    """Says which groups were found. `is_named` tells whether the settings give a column or a pattern."""
    grouped = [item for item in items if item.subjects]
    findings = []
    if grouped and (is_named or groups.count(grouped) < len({item.copy_group for item in grouped})):
        source = "" if is_named else " of augmented copies, by their names"
        text = f"{len(grouped):,} items form {groups.count(grouped):,} groups{source}. No split separates a group."
        findings.append(note("groups", text))
    if is_named and (alone := [item.id for item in items if not item.subjects]):
        text = f"`group` does not match {len(alone):,} of {len(items):,} items, so each stands alone: {some(alone, 3)}."
        findings.append(note("ungrouped", text))
    return findings


def _unnamed(items: Sequence[Item]) -> list[Finding]:
    """Stops for the column or the part of the names that looks most like groups."""
    # A group that is known already, such as the copies of an image, counts once for each of its questions.
    distinct = {
        (item.split_group, item.question): item
        for item in items
        if item.answer is not None and item.label_source == "sampled"
    }
    labelled = list(distinct.values())
    in_order = sorted(labelled, key=_path)
    starts = range(0, len(in_order), STRETCH * math.ceil(len(in_order) / MOST_NAMES) or 1)
    looked_at = (item for start in starts for item in in_order[start : start + STRETCH])
    named = list({(_numbering(item), item.question): item for item in looked_at}.values())
    found = [
        (candidate, repeated)
        for candidate in (*map(_column, _columns(labelled)), *map(_part, PATTERNS))
        if (repeated := _repeated_values(named if candidate.is_name else labelled, candidate.value_of))
    ]
    if not found:
        return _hints(labelled, named)
    # A column comes before a pattern, and larger groups before those that they contain.
    found.sort(key=lambda pair: (pair[0].is_name, len(pair[1]) - sum(pair[1].values())))
    (best, repeated), others = found[0], [candidate.what for candidate, _ in found[1:] if not candidate.is_name]
    text = (
        f"{best.what} looks like groups, such as the photos of one subject: {len(repeated):,} values "
        f"({some(repeated, 2)}) each have a few images and one label. Scores are too high if a group is split. To "
        f"keep each together, add {best.setting}. If the images are independent, add `group: none`."
    )
    return [stop("groups", text + f" The same holds for {some(others, 3)}." * bool(others))]


def _hints(items: Sequence[Item], named: Sequence[Item]) -> list[Finding]:
    """Warns of values that come with several labels. They may be subjects, but as well cameras or shops."""
    columns = map(_column, filter(SUBJECT_COLUMN.fullmatch, _columns(items)))
    hints = [column for column in columns if _repeats(items, column.value_of)]
    hints += [part for part in map(_part, NUMBERED_IN_FOLDER) if _repeated_values(named, part.value_of)]
    return [
        warning(
            "possible-groups",
            f"{hint.what} may name subjects with several images. If so, the scores are too high until you add "
            f"{hint.setting}. If not, add `group: none`.",
        )
        for hint in hints[:1]
    ]


def _repeats(items: Sequence[Item], value_of: Callable[[Item], str]) -> bool:
    values = [(value, item.question) for item in items if (value := value_of(item))]
    return len(set(values)) < len(values)


def _columns(items: Sequence[Item]) -> list[str]:
    return list(dict.fromkeys(name for item in items for name, _ in item.extras))


def _column(name: str) -> Candidate:
    def value_of(item: Item) -> str:
        cell = next((text for column, text in item.extras if column == name), "")
        return "" if groups.NOT_KNOWN.fullmatch(cell) else cell

    written = name if re.fullmatch("[A-Za-z]\\w{5,}", name) else as_yaml(name)  # YAML reads `no` as false
    return Candidate(f"the column {name!r:.50}", f"`columns: {{group: {written}}}`", value_of, False)


def _part(pattern: str) -> Candidate:
    setting = f"`group: '{pattern}'` (or --group)"
    return Candidate("a part of the images' paths", setting, lambda item: groups.captured(pattern, _path(item)), True)


def _path(item: Item) -> str:
    """An image that was unpacked from a table has its own name only in its id."""
    return item.id if posixpath.isabs(item.image) and is_image(item.id) else item.image


def _numbering(item: Item) -> tuple[str, ...]:
    """Equal for files that are alike in name only because a split or a batch numbers each class afresh.

    So train/7.jpg says nothing about test/7.jpg, nor monday/cat_7.jpg about tuesday/cat_7.jpg.
    """
    path = posixpath.splitext(_path(item))[0].casefold()
    name = posixpath.basename(path)
    is_counter = re.sub(r"[\W\d_]", "", name) == re.sub(r"[\W\d_]", "", str(item.answer).casefold()) != ""
    return tuple(word for word in re.split(r"[\W_]+", name if is_counter else path) if not split_named(word))


def _repeated_values(items: Sequence[Item], value_of: Callable[[Item], str]) -> dict[str, int]:
    """If the values look like groups, how many rows each repeated one has. A class is a question with its answer."""
    answers: dict[tuple[str, str], list[str]] = defaultdict(list)
    sizes: dict[str, Counter[str]] = defaultdict(Counter)  # of the classes, by question
    for item in items:
        if value := value_of(item):
            answers[value, item.question].append(str(item.answer))
            sizes[item.question][str(item.answer)] += 1
    repeated = {key: given for key, given in answers.items() if len(given) > 1}
    pure = {key: given for key, given in repeated.items() if len(set(given)) == 1}
    if len(pure) < max(MANY_VALUES, ONE_LABEL * len(repeated)) or sum(map(len, pure.values())) < REPEATED * len(items):
        return {}
    values_in = Counter((question, answer) for (_, question), given in answers.items() for answer in set(given))
    if median_low(values_in[question, given[0]] for (_, question), given in pure.items()) < MANY_VALUES:
        return {}
    if median_low(map(len, pure.values())) > FEW_IMAGES or _luck(repeated, len(pure), sizes) > LUCK:
        return {}
    rows: Counter[str] = Counter()
    for (value, _), given in pure.items():
        rows[value] += len(given)
    return rows


def _luck(repeated: dict[tuple[str, str], list[str]], pure: int, sizes: dict[str, Counter[str]]) -> float:
    """A bound, by Chernoff, on the chance that so many values have one label. Where one class is most, that is easy."""
    chance = 0.0
    for (question, rows), count in Counter((question, len(given)) for (_, question), given in repeated.items()).items():
        total = sizes[question].total()
        chance += count / len(repeated) * sum((size / total) ** rows for size in sizes[question].values())
    share = pure / len(repeated)
    if share <= chance:
        return 1.0
    shares = ((share, chance), (1 - share, 1 - chance))
    divergence = sum(seen * math.log(seen / max(expected, 1e-300)) for seen, expected in shares if seen)
    return math.exp(-len(repeated) * divergence)
