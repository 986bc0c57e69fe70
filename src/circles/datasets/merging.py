"""Merges several entries of `--data` into one pool, and decides whose label counts where they share an image."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from circles.datasets import answers
from circles.datasets.custom.labels import same_numbers
from circles.datasets.entry import DatasetEntry
from circles.datasets.items import Dataset
from circles.errors import CirclesError
from circles.findings import Finding, note


def append(dataset: Dataset, more: Dataset, entry: DatasetEntry, entry_numbers: dict[str, int], number: int) -> None:
    """Adds the pool of `more`, in the spellings of `dataset`, and records `number` for each new id."""
    if (more.task == "classification") != (dataset.task == "classification"):
        raise CirclesError(
            f"{entry.name} has another kind of answers ({more.task}) than the first data. Set its `task`."
        )
    questions = {item.question for item in dataset.pool}
    spellings = {answers.label_key(label): label for label in dataset.classes}
    if dataset.task == "classification":
        # A spreadsheet may have respelled a class. Two spellings within `more` were settled when it was read.
        new = [label for label in more.classes if label not in dataset.classes]
        respelled = same_numbers(new, dataset.classes) if not same_numbers(new) else []
        dataset.findings += [finding.about(entry.name) for finding in entry.settle(respelled)]
    for item in more.pool:
        item = replace(item, image=str(more.root / item.image), id=f"{entry.name}/{item.id}")
        if dataset.task == "classification":
            label = spellings.setdefault(answers.label_key(str(item.answer)), str(item.answer))
            question = min(questions) if len(questions) == 1 else item.question
            item = replace(item, answer=label, references=(label,), question=question)
        item = replace(item, id=f"{item.id}#{number}") if item.id in entry_numbers else item
        entry_numbers[item.id] = number
        dataset.pool.append(item)
    dataset.classes += [label for label in spellings.values() if label not in dataset.classes]
    if any(item.label_source == "sampled" for item in more.pool):
        dataset.findings += [finding.about(entry.name) for finding in more.findings]
    else:  # A table from circles often lies among the user's downloads, and notes on those files would be noise.
        dataset.findings += [finding for finding in more.findings if finding.kind in ("gone-images", "own-labels")]


def with_first_group(entries: Sequence[DatasetEntry]) -> list[DatasetEntry]:
    """The entries, with the first one's `group` in those of the user's own that say nothing of groups."""
    update = {"group": entries[0].group}
    return [
        entry if entry.group or entry.columns.group or entry.preset else entry.model_copy(update=update)
        for entry in entries
    ]


def with_shared_image_settings(entries: Sequence[DatasetEntry]) -> DatasetEntry:
    """The first entry, with the `value_range` and `pages` that any of the entries sets."""
    shared = {}
    for key in ("value_range", "pages"):
        if len(values := {getattr(entry, key) for entry in entries} - {None}) > 1:
            raise CirclesError(f"The data sets differ in `{key}`, but become one. Give it for the first alone.")
        shared[key] = min(values, default=None)
    return entries[0].model_copy(update=shared)


def leave_out_dropped(dataset: Dataset, dropped: Sequence[Mapping[str, str]], entry_numbers: Mapping[str, int]) -> None:
    """`dropped` has the decisions of each entry after the first. They hold for the entries before it."""
    last_drop = {content: number for number, decisions in enumerate(dropped, 1) for content in decisions}
    kept = [item for item in dataset.pool if entry_numbers[item.id] >= last_drop.get(item.content_hash, 0)]
    if gone := len(dataset.pool) - len(kept):
        dataset.findings.append(note("dropped", f"{gone:,} images are left out, as later data decides."))
    dataset.pool = kept
    dataset.dropped = {
        content: what for decisions in (dataset.dropped, *dropped) for content, what in decisions.items()
    }


def keep_latest_labels(dataset: Dataset, entry_numbers: Mapping[str, int]) -> None:
    """Where several entries label an image, keeps the last label. A prediction never replaces a person's label."""
    by_person = {(item.digest, item.question) for item in dataset.pool if item.label_source != "predicted"}
    candidates = [
        item
        for item in dataset.pool
        if item.label_source != "predicted" or (item.digest, item.question) not in by_person
    ]
    if overruled := len(dataset.pool) - len(candidates):
        text = f"{overruled:,} predicted labels are left out, since a person has labelled the same images."
        dataset.findings.append(note("relabelled", text))
    latest = {(item.digest, item.question): entry_numbers[item.id] for item in candidates}
    kept = [item for item in candidates if entry_numbers[item.id] == latest[item.digest, item.question]]
    if replaced := len(candidates) - len(kept):
        dataset.findings.append(
            note("relabelled", f"{replaced:,} images come again in later data, whose label counts.")
        )
    # A later table may lack the column or the path that named an image's subject.
    subjects = {item.digest: item.subjects for item in dataset.pool if item.subjects}
    kept = [
        item if item.subjects or item.digest not in subjects else replace(item, subjects=subjects[item.digest])
        for item in kept
    ]
    # An image of the random sample stays in the sample when a person confirms or corrects its label.
    sampled = {item.digest for item in dataset.pool if item.label_source == "sampled"}
    dataset.pool = [
        replace(item, label_source="sampled") if item.label_source == "reviewed" and item.digest in sampled else item
        for item in kept
    ]


def label_source_notes(dataset: Dataset, entry: DatasetEntry) -> list[Finding]:
    predicted = sum(item.label_source == "predicted" for item in dataset.pool)
    if not predicted:
        return []
    text = (
        f"{entry.name} has {predicted:,} labels that circles predicted, and that nobody changed or "
        "confirmed. They stay guesses, and can't calibrate or test a method. To confirm a label, write yes in a "
        "column called `reviewed`."
    )
    return [note("own-labels", text)]
