"""An item is an image with a question and its answer. A data set is a pool of example items, and the queries."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from circles.findings import Finding, Level, clipped

if TYPE_CHECKING:
    from circles.images.decoding import Picture

Task = Literal["classification", "choice", "open"]

# Where an item's label came from. Only sampled items may calibrate a method or be held out.
# - sampled: a person labelled the image, and no model had a part in choosing it.
# - reviewed: a person gave, corrected or confirmed the label after seeing circles' predictions.
# - predicted: circles gave the label, and nobody changed or confirmed it.
LabelSource = Literal["sampled", "reviewed", "predicted"]

MANY_GROUPS = 100
SUBJECT = "subject "  # starts the `split_group` of an item that has one
REVIEWED = ("reviewed", "as doubtful")  # the column and value that the review page writes


@dataclass(frozen=True, slots=True)
class Item:
    id: str
    image: str  # relative to the data set's root, if it lies inside
    question: str
    answer: str | None = None  # what the item shows as an example; None if it has no label
    references: tuple[str, ...] = ()  # every accepted answer, as given
    paper_references: tuple[str, ...] = ()  # what `scoring: paper` compares with, where that is not `answer`
    options: tuple[str, ...] = ()  # of a multiple-choice question
    traits: tuple[str, ...] = ()  # true attributes, as "name: value"
    digest: str = ""  # of the image file
    group: str = ""  # equal for resized or recompressed copies; empty if the image has none
    extras: tuple[tuple[str, str], ...] = ()  # the data's further columns, as (name, text)
    # A data set's fingerprint hashes each item's repr, and adds the next two fields only where they are not defaults.
    label_source: LabelSource = field(default="sampled", repr=False)
    subjects: tuple[str, ...] = field(default=(), repr=False)  # what it shares with other items, such as a patient
    subject_group: str = field(default="", repr=False)  # equal for items that subjects and copies connect
    fold: int | None = field(default=None, repr=False)  # with `folds`: its examples come from the other folds

    @property
    def content_hash(self) -> str:
        """The hash of the image's file. The rest of the `digest` says how the file is decoded."""
        return self.digest.partition("-")[0]

    @property
    def copy_group(self) -> str:
        """A key that is equal for all copies of the item's image."""
        return self.group or self.digest

    @property
    def split_group(self) -> str:
        """A key that is equal for items that are not independent: copies, and those of one subject."""
        return SUBJECT + self.subject_group if self.subject_group else self.copy_group

    def without_label(self) -> "Item":
        return replace(
            self, answer=None, references=(), paper_references=(), traits=(), extras=(), label_source="sampled"
        )


def labelled(item_id: str, image: str, question: str, label: str, traits: tuple[str, ...] = ()) -> Item:
    return Item(item_id, image, question, label, (label,), traits=traits)


def extras_of(record: Mapping[str, object], *columns: str) -> tuple[tuple[str, str], ...]:
    return tuple((column, str(record[column])) for column in columns if record.get(column))


def attribute_name(column: str) -> str:
    """How `traits` spell the attribute that a column holds."""
    return " ".join(column.replace("_", " ").replace(":", " ").split())


def divides_into_groups(values: Sequence[str]) -> bool:
    """Whether a column's values can group the items. With a different value for most items, it is free text."""
    return len(set(values)) <= max(MANY_GROUPS, len(values) / 2)


def near_copies(items: Iterable[Item]) -> list[list[Item]]:
    """The groups of loaded items that show one picture in several files: exact, resized or recompressed copies."""
    by_group = defaultdict(list)
    for item in items:
        by_group[item.copy_group].append(item)
    return [group for group in by_group.values() if len({item.image for item in group}) > 1]


@dataclass
class Dataset:
    root: Path
    task: Task
    pool: list[Item]
    queries: list[Item]
    classes: list[str] = field(default_factory=list)
    layout: str = ""  # how the files were read, in words for the user
    is_preset: bool = False
    paper_rules: Literal["plain", "vizwiz"] = "plain"
    max_side: int = 2048
    apply_exif: bool = True
    vocabulary: dict[str, list[str]] = field(default_factory=dict)  # attributes and their possible values
    descriptions: dict[str, str] = field(default_factory=dict)  # of classes, where the user gave some
    class_traits: dict[str, dict[str, float]] = field(default_factory=dict)  # how often a class has each trait
    findings: list[Finding] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # each image that `bad_images: skip` left out, and why
    in_memory: MutableMapping[str, bytes] = field(default_factory=dict)  # images that have no file, by digest
    dropped: dict[str, str] = field(default_factory=dict)  # a review's decisions to leave images out, by content hash
    shortcut: str = ""  # the name, among the items' `extras`, of a column that may stand in for the label
    # By image, the further columns of a table that lies beside class folders. They are only searched for groups.
    columns_beside: dict[str, tuple[tuple[str, str], ...]] = field(default_factory=dict)

    @property
    def has_folds(self) -> bool:
        """Whether the queries are examples too, each for the queries of the other folds."""
        return bool(self.pool) and self.pool[0].fold is not None

    @property
    def stops(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level is Level.STOP]

    @property
    def problems(self) -> list[str]:
        """The stops as text: what the user must fix or settle."""
        return list(map(str, self.stops))

    @property
    def notes(self) -> list[str]:
        """The notes and warnings as text."""
        return [clipped(str(finding), 600) for finding in self.findings if finding.level is not Level.STOP]

    def picture(self, item: Item) -> "Picture":
        from circles.images.decoding import Picture  # light jobs need no image library

        return Picture(
            item.digest, self.in_memory.get(item.digest) or self.root / item.image, self.apply_exif, self.max_side
        )

    def blind(self) -> "Dataset":
        """The data set without the queries' labels, as the methods may see it."""
        return replace(self, queries=[query.without_label() for query in self.queries])
