"""Which items belong together, such as the photos of one patient.

A column, a pattern or a known file name gives an item its `subjects`. Items that share a subject, or are copies of one
image, form one group, which `Item.split_group` names.
"""

import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from circles.datasets.items import Item
from circles.datasets.names import composed

NO_GROUPS = "none"  # as the value of `group`
NOT_KNOWN = re.compile(r"[-?.]*|#?n/?a|<na>|nan|null|none|unknown|\\n", re.IGNORECASE)  # in a table's cell
# How tools name the augmented versions of a photo. Each pattern captures the name of the original.
AUGMENTED = (
    re.compile(r"(.+?)(?:[._-]rf[._-][0-9a-f]{32})+\.\w+"),  # Roboflow
    re.compile(r"(.+_original_.+)_[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\.\w+"),  # Augmentor
)


def checked_pattern(pattern: str) -> str:
    """Raises a ValueError unless the text can be the value of `group`."""
    try:
        captures = re.compile(pattern).groups
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"'{pattern:.100}' is no regular expression: {error}. Correct it.") from None
    if not captures and pattern != NO_GROUPS:
        raise ValueError(
            f"'{pattern:.100}' captures nothing. Put parentheses around the part of the path that names the group, as "
            "in '([^/_]+)_[^/]*$'. For a column, write `columns: {group: NAME}`."
        )
    return pattern


def subject(name: str) -> str:
    """One spelling for the names that a spreadsheet or a hurried hand may vary, such as 7 and 7.0."""
    return re.sub(r"^(\d+)\.0+$", r"\1", composed(name).casefold())


def captured(pattern: str, path: str) -> str:
    """What the pattern captures anywhere in the path, or "" if it does not match."""
    match = re.search(pattern, composed(path))
    return "/".join(filter(None, match.groups())) if match else ""


def subjects_of(path: str, pattern: str | None, label: str | None = None) -> tuple[str, ...]:
    """The subjects that an image's relative path names. `pattern` is the value of `group`.

    The `label` tells apart originals of one name that came from different class folders.
    """
    if pattern == NO_GROUPS:
        return ()
    name = posixpath.basename(path)
    originals = (f"{match[1]}, augmented ({label or ''})" for known in AUGMENTED if (match := known.fullmatch(name)))
    return tuple(filter(None, [subject(captured(pattern, path)) if pattern else "", *originals]))


def merged(items: Sequence[Item]) -> list[Item]:
    """The items, with one `split_group` for all that subjects and copies connect. Their images must be identified."""
    if not any(item.subjects for item in items):
        return list(items)
    from scipy.cluster.hierarchy import DisjointSet

    connected = DisjointSet(("image", item.copy_group) for item in items)
    for item in items:
        for name in item.subjects:
            connected.add(("subject", name))
            connected.merge(("subject", name), ("image", item.copy_group))
    first_subject: dict[object, str] = {}
    for name in sorted({name for item in items for name in item.subjects}):
        first_subject.setdefault(connected["subject", name], name)
    return [replace(item, subject_group=first_subject.get(connected["image", item.copy_group], "")) for item in items]


def count(items: Iterable[Item]) -> int:
    return len({item.split_group for item in items})
