"""The column `decision` of the tables that `circles review` and `circles audit --review` write.

Given after other data, such a table drops images from it, and tells the audit which findings a person has settled.
"""

from pathlib import Path

from circles.datasets.items import REVIEWED, Item
from circles.errors import CirclesError
from circles.storage.outputs import begins_with

DECISION = "decision"
CONTENT = "content_hash"  # the column that holds a hash of each image's file
DROP = "drop"
NONE_OF_THESE = "none of these"  # like `drop`, and the labeller gives the image no label either
KEEP_COPY, KEEP_LABEL, KEEP = "keep copy", "keep label", "keep"  # `keep` means both
LEAVING, KEEPING = (DROP, NONE_OF_THESE), (KEEP, KEEP_COPY, KEEP_LABEL)


def checked(cell: str, where: str) -> str:
    """The decision in a cell. It is empty for a row that only gives a label."""
    if (decision := cell.lower()) not in ("", *KEEPING, *LEAVING):
        raise CirclesError(f"{where}: {cell!r:.40} is no decision. Write one of: {', '.join((*KEEPING, *LEAVING))}.")
    return decision


def is_table_of_decisions(file: Path) -> bool:
    return file.is_file() and all(begins_with(name.encode(), within=100)(file) for name in (DECISION, CONTENT))


def is_kept_copy(item: Item) -> bool:
    return _decision(item) in (KEEP, KEEP_COPY)


def has_settled_label(item: Item) -> bool:
    return _decision(item) in (KEEP, KEEP_LABEL)


def _decision(item: Item) -> str:
    """A column of that name in the user's own table means nothing to circles."""
    extras = {name.lower(): text.lower() for name, text in item.extras}
    column, mark = REVIEWED
    return extras.get(DECISION, "") if extras.get(column) == mark else ""
