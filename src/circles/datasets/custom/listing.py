"""The rows that class folders and tables are first read into, and how those rows become a data set."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from circles import limits
from circles.datasets import groups
from circles.datasets.answers import label_key
from circles.datasets.entry import DatasetEntry
from circles.datasets.items import Dataset, Item, LabelSource, Task
from circles.datasets.names import composed
from circles.findings import Finding, note, some, stop

# Small models ignore the examples if the question asks for a "category".
DEFAULT_QUESTION = "Which label fits this image?"


class Row(NamedTuple):
    image: str
    where: str  # the file and row number, for messages
    answers: tuple[str, ...] = ()
    split: str = ""
    question: str = ""
    choices: tuple[str, ...] = ()
    id: str = ""  # must be unique
    name: str = ""  # becomes the id if `id` is empty, and need not be unique
    extras: tuple[tuple[str, str], ...] = ()
    traits: tuple[str, ...] = ()
    annotator: str = ""
    label_source: LabelSource = "sampled"
    subject: str = ""  # from the column of `group`
    unpacked_from: str = ""  # the path that a table gives an image which it holds itself

    @property
    def path(self) -> str:
        return self.unpacked_from or self.image


@dataclass
class Listing:
    root: Path
    layout: str
    rows: list[Row] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)  # the files that were read
    open_answers: bool = False  # the column is called answer, not label
    lettered: bool = False  # the choices come from one column each
    may_lack_choices: bool = False  # a row without choices is an open question
    counts_from_zero: bool = False  # an answer that is an index starts at 0
    task: Task | None = None  # set if the format knows the task
    label_column: str = ""  # the label column's name, if the table has a header
    columns_beside: dict[str, tuple[tuple[str, str], ...]] = field(default_factory=dict)  # see `Dataset`
    dropped: dict[str, str] = field(default_factory=dict)  # see `Dataset.dropped`
    findings: list[Finding] = field(default_factory=list)

    def labels(self) -> set[str]:
        return {answer for row in self.rows for answer in row.answers}


def as_dataset(listing: Listing, entry: DatasetEntry) -> Dataset:
    """Labelled rows without a split all go into the pool. The loader holds out queries after checking the images."""
    rows, task = listing.rows, task_of(listing, entry)
    findings = list(listing.findings)
    dataset = Dataset(listing.root, task, [], [], layout=listing.layout, findings=findings)
    dataset.columns_beside, dataset.dropped = listing.columns_beside, listing.dropped
    labelled_splits = {row.split for row in rows if row.answers}
    query_splits = {"test"} if "test" in labelled_splits else {"val", "test"}
    if labelled_splits in ({"val"}, {"test"}):  # as a benchmark often comes
        query_splits = set()
        findings.append(
            note("splits", f"Only the {min(labelled_splits)} split has labels, so it gives the examples too.")
        )
    elif "test" in labelled_splits and any(row.split == "val" for row in rows):
        findings.append(
            note("splits", "The validation split is part of the pool, and the test split gives the queries.")
        )
    needs_question = not entry.question and any(row.question for row in rows)
    for row, item_id in zip(rows, _ids(rows, findings), strict=True):
        row_task: Task = "open" if listing.may_lack_choices and not row.choices else task
        for kind, problem in _problems(row, row_task, len(labelled_splits) > 1, needs_question):
            dataset.findings.append(stop(kind, f"{row.where}: {problem}"))
        answer = max(row.answers, key=row.answers.count, default=None)
        question = row.question or entry.question or DEFAULT_QUESTION
        subjects = groups.subjects_of(row.path, entry.group, answer if task == "classification" else None)
        item = Item(
            item_id,
            row.image,
            question,
            answer,
            row.answers,
            options=row.choices,
            traits=row.traits,
            extras=row.extras,
            label_source=row.label_source,
            subjects=(row.subject, *subjects) if row.subject else subjects,
        )
        (dataset.queries if answer is None or row.split in query_splits else dataset.pool).append(item)
    if task == "classification":
        dataset.classes = sorted(listing.labels())
        findings += _similar_spellings(dataset.classes)
    if entry.columns.attributes:
        _add_vocabulary(dataset)
    return dataset


def _add_vocabulary(dataset: Dataset) -> None:
    values = defaultdict(list)
    for trait in dict.fromkeys(trait for item in dataset.pool for trait in item.traits):
        name, _, value = trait.partition(": ")
        values[name].append(value)
    dataset.vocabulary = {name: sorted(values[name]) for name in values if len(values[name]) > 1}
    if not dataset.vocabulary:
        dataset.findings.append(
            stop("attributes", "no column under `attributes` has two values among the examples. Fill them in.")
        )


def task_of(listing: Listing, entry: DatasetEntry) -> Task:
    if task := entry.task or listing.task:
        return task
    if any(row.choices for row in listing.rows):
        return "choice"
    asks = entry.question or any(row.question for row in listing.rows)
    return "open" if listing.open_answers and asks else "classification"


def _ids(rows: list[Row], findings: list[Finding]) -> list[str]:
    ids = [row.id or row.name or composed(row.image) for row in rows]
    counts = Counter(ids)
    for row in rows:
        if row.id and counts[row.id] > 1:
            findings.append(
                stop(
                    "repeated-id",
                    f"{row.where}: the id '{row.id}' is used more than once. Make the ids unique, or rename the "
                    "column.",
                )
            )
    return [name if counts[name] == 1 else f"{name}#{number}" for number, name in enumerate(ids, 1)]


def _problems(row: Row, task: Task, has_splits: bool, needs_question: bool) -> Iterator[tuple[str, str]]:
    """Yields the kind and the message of each problem with the row."""
    longest = max(map(len, (row.question, row.id, *row.answers, *row.choices)))
    if longest > limits.TEXT_CHARACTERS:
        yield (
            "long-text",
            f"a text has {longest:,} characters. Shorten it to {limits.TEXT_CHARACTERS:,}, the limit.",
        )
    if has_splits and row.answers and not row.split:
        yield "no-split", "it has a label but no split, while others have one. Put it in train or test."
    if row.split == "train" and not row.answers:
        yield "no-label", "it is for training but has no label. Label it, or make it a test item."
    if needs_question and not row.question:
        yield "no-question", "it has no question. Add one, or set `question` for those without."
    if task != "open" and len(set(row.answers)) > 1:
        yield "several-labels", "it has several labels. Give one, or set `task: open`."
    if task == "choice" and len(row.choices) < 2:
        yield "few-choices", "it has fewer than two choices. Give them as a JSON list, or with | between them."
    if row.choices and not set(row.answers) <= set(row.choices):
        yield (
            "answer-not-a-choice",
            "its answer is not among its choices. Give the right choice's text, or its letter or index on every row.",
        )


def _similar_spellings(labels: Iterable[str]) -> list[Finding]:
    spellings = defaultdict(list)
    for label in labels:
        spellings[label_key(label)].append(repr(label))
    return [
        stop(
            "label-spellings",
            f"the labels {' and '.join(same) if len(same) < 4 else some(same)} differ only in case or punctuation. "
            "Spell them alike, or clearly apart.",
        )
        for same in spellings.values()
        if len(same) > 1
    ]
