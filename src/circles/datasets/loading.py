"""The loader: the only place that builds a data set and validates it.

| Entry point   | Builds                                                     | For                               |
| ------------- | ---------------------------------------------------------- | --------------------------------- |
| `prepare`     | A pool and queries, from one entry of `datasets`           | The workflow, `check`, `Answerer` |
| `whole`       | A pool of all the labelled images of one or more entries   | `label`, `audit`, `ask`           |
| `from_images` | A pool from a list of images and their labels              | `Classifier`                      |
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from circles.datasets import answers, group_checks, groups, held_out, merging, shortcuts, sources, splits, validation
from circles.datasets.entry import DatasetEntry
from circles.datasets.items import Dataset, Item, labelled
from circles.datasets.rendering import Rendered, Rendering
from circles.errors import CirclesError, listing
from circles.findings import note, some, stop, summary
from circles.images import duplicates, inspection
from circles.images.decoding import Checked
from circles.images.inspection import ImageLike

DEFAULT_HOLDOUT = 0.25


def prepare(
    entry: DatasetEntry,
    place: Path,
    cache: Path,
    *,
    seed: int = 0,
    limit: int | None = None,
    exif: str = "apply",
    bad_images: str = "error",
    for_scores: bool = True,
    listed: Dataset | None = None,
) -> Rendered:
    """Loads a pool and queries, and lists every problem in `problems`. `require_sound` turns those into an error.

    With `for_scores=False` the data set needs no queries, so items are held out only if the entry sets `holdout`.
    With `folds`, all labelled items are then examples.
    `listed` is what `sources.read` returned, if it has been called.
    """
    dataset = _read(entry, place, cache, listed)
    dataset.apply_exif = exif == "apply"
    if entry.preset and entry.holdout is not None:
        held_out.keep_one_split(dataset)
    _check_image_files(dataset, entry, cache, skip=bad_images == "skip")
    dataset.findings += merging.label_source_notes(dataset, entry)
    dataset.findings += group_checks.check(dataset, [entry], for_scores)
    if entry.folds:
        held_out.join_splits(dataset)
        if for_scores and dataset.pool:
            held_out.make_folds(dataset, entry.folds, seed)
    elif not any(query.answer is not None for query in dataset.queries) and (entry.path or entry.holdout is not None):
        if fraction := DEFAULT_HOLDOUT if entry.holdout is None and for_scores else entry.holdout:
            held_out.hold_out(dataset, fraction, seed)
    elif entry.holdout is not None:
        dataset.findings.append(stop("holdout", "it has a split of its own. Remove `holdout`."))
    if not dataset.pool and not dataset.problems:
        dataset.findings.append(
            stop(
                "no-examples",
                "its training split has no images. Complete it, or set `holdout` to divide the test split."
                if entry.preset
                else f"{place} has no labelled images. Put them in one folder per class, or list them in a table.",
            )
        )
    if for_scores and not (dataset.queries or dataset.problems or entry.holdout == 0):
        dataset.findings.append(held_out.no_queries(dataset))
    # The classes come from the pool alone, so that they reveal nothing about the queries' labels.
    pool_labels = {item.answer for item in dataset.pool}
    dataset.classes = [label for label in dataset.classes if label in pool_labels]
    _check_labels(dataset, [entry])
    chosen = splits.sample(dataset.queries, limit or len(dataset.queries), "limit", seed)
    dataset.queries = [dataset.queries[index] for index in chosen]
    if for_scores:
        dataset.findings += validation.withhold_scores(dataset)
    dataset.findings = entry.settle(dataset.findings)
    return dataset


def whole(entries: Sequence[DatasetEntry], data_dir: Path, cache: Path, exif: str, bad_images: str) -> Rendered:
    """Loads all labelled images of the entries as one pool, or raises an error that lists the problems.

    A later entry's label for an image replaces an earlier entry's label. The first entry's question holds for all,
    and its `group` for those that say nothing of groups.
    """
    entries = merging.with_first_group(entries)
    dataset, *further = (_read_examples(entry, data_dir, cache) for entry in entries)
    dataset.apply_exif = exif == "apply"
    entry_numbers = dict.fromkeys((item.id for item in dataset.pool), 0)
    for number, (entry, more) in enumerate(zip(entries[1:], further, strict=True), 1):
        merging.append(dataset, more, entry, entry_numbers, number)
    _check_image_files(dataset, merging.with_shared_image_settings(entries), cache, skip=bad_images == "skip")
    merging.leave_out_dropped(dataset, [more.dropped for more in further], entry_numbers)
    merging.keep_latest_labels(dataset, entry_numbers)
    dataset.findings += group_checks.check(dataset, entries, for_scores=False)
    if dataset.task == "classification":
        labels = dict.fromkeys(str(item.answer) for item in dataset.pool)
        dataset.classes = list(dict.fromkeys([*(label for label in dataset.classes if label in labels), *labels]))
    _check_labels(dataset, entries)
    if not (dataset.pool or dataset.problems):
        dataset.findings.append(
            stop(
                "no-examples",
                "it has no labelled images. Put them in one folder for each of two or more classes, or list them in "
                "a table.",
            )
        )
    dataset.findings = entries[0].settle(dataset.findings)
    require_sound(dataset, entries[0].name)
    return dataset


def from_images(
    images: Sequence[ImageLike],
    labels: Sequence[str],
    entry: DatasetEntry,
    cache: Path,
    *,
    question: str,
    classes: Sequence[str],
    exif: str = "apply",
) -> Rendered:
    """Loads a pool with one item for each image, in their order, and lists every problem in `problems`.

    `entry` gives only the settings for images, `value_range` and `pages`. The labels are taken as they are, since a
    program gave them. An image that can't be read raises an error.
    """
    dataset = Rendered(Path.cwd(), "classification", [], [], list(classes), apply_exif=exif == "apply")
    checked: dict[str, Checked] = {}
    contents: dict[str, Path | bytes] = {}
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        name, data, inspected = inspection.inspect_one(image)
        key = f"{name}#{index}" if name in checked else name
        checked[key], contents[key] = inspected, Path(name) if isinstance(image, str | PathLike) else data
        dataset.pool.append(labelled(str(index), name, question, label))
    identities = _identify_images(dataset, checked, contents.__getitem__, entry, cache)
    for index, (key, (digest, group)) in enumerate(identities.items()):
        dataset.pool[index] = replace(dataset.pool[index], digest=digest, group=group)
        if isinstance(content := contents[key], bytes):
            dataset.in_memory[digest] = content
    return dataset


def require_sound(dataset: Dataset, name: str) -> None:
    """Raises an error that lists the data set's problems, if it has any."""
    if dataset.problems:
        raise CirclesError(f"{name} can't be used:{summary(dataset.stops)}")


# Reading


def _read(entry: DatasetEntry, place: Path, cache: Path, listed: Dataset | None = None) -> Rendered:
    dataset = Rendered(**vars(listed or sources.read(entry, place, cache)))
    if entry.partial:
        total = len(dataset.pool) + len(dataset.queries)
        for items in (dataset.pool, dataset.queries):
            items[:] = [item for item in items if (dataset.root / item.image).exists()]
        present = len(dataset.pool) + len(dataset.queries)
        if present < total:
            dataset.findings.append(note("partial", f"Partial copy: {present:,} of {total:,} items have their image."))
    if entry.shortcut and not dataset.problems:
        dataset.findings += shortcuts.declare(dataset, entry.shortcut)
    return dataset


def _read_examples(entry: DatasetEntry, data_dir: Path, cache: Path) -> Rendered:
    """Reads an entry, and puts the labelled items of all its splits into the pool."""
    dataset = _read(entry, sources.ensure(entry, data_dir).absolute(), cache)
    dataset.findings = entry.settle(dataset.findings)
    require_sound(dataset, entry.name)
    items = [*dataset.pool, *dataset.queries]
    dataset.pool, dataset.queries = [item for item in items if item.answer is not None], []
    dataset.findings += merging.label_source_notes(dataset, entry)
    if unlabelled := len(items) - len(dataset.pool):
        dataset.findings.append(
            note("unlabelled", f"{unlabelled:,} images of {entry.name} have no label, and so are no examples.")
        )
    return dataset


# Images


def _check_image_files(dataset: Rendered, entry: DatasetEntry, cache: Path, skip: bool) -> None:
    """Gives each item its image's digest and its group, and removes the items whose image can't be read."""
    names = {item.image for item in (*dataset.pool, *dataset.queries)}
    checked, faults = inspection.inspect(dataset.root, names, cache)
    identities = _identify_images(dataset, checked, dataset.root.joinpath, entry, cache)

    def readable(items: list[Item]) -> list[Item]:
        return [
            replace(item, digest=identity[0], group=identity[1])
            for item in items
            if (identity := identities.get(item.image))
        ]

    pool = readable(dataset.pool)
    items = groups.merged([*pool, *readable(dataset.queries)])
    dataset.pool, dataset.queries = items[: len(pool)], items[len(pool) :]
    if faults and skip:
        dataset.skipped = faults
        dataset.findings.append(note("skipped-images", f"{len(faults):,} images are skipped:{listing(faults, 8)}"))
    elif faults:
        partial = " For a partial copy, set `partial: true`." if entry.preset else ""
        text = f"{len(faults):,} images can't be read. Replace them, or set `bad_images: skip`.{partial}"
        dataset.findings += [stop("bad-images", text), *(stop("bad-image", fault) for fault in faults)]


def _identify_images(
    dataset: Rendered,
    checked: Mapping[str, Checked],
    content_of: Callable[[str], Path | bytes],
    entry: DatasetEntry,
    cache: Path,
) -> dict[str, tuple[str, str]]:
    """Sets the data set's `rendering`, and returns each image's digest and its group of copies, by the image's name."""
    dataset.rendering = Rendering.of(checked.values(), entry)
    dataset.findings += dataset.rendering.check_examples(checked)
    rendered = dataset.rendering.applied(checked)
    copies = duplicates.groups(rendered, content_of, cache)
    return {name: (image.digest, copies.get(image.digest, "")) for name, image in rendered.items()}


# Labels


def _check_labels(dataset: Dataset, entries: Sequence[DatasetEntry]) -> None:
    for entry in entries:
        add_named_classes(dataset, entry)
    dataset.findings += validation.check_classes(dataset) + validation.check_conflicts(dataset)


def add_named_classes(dataset: Dataset, entry: DatasetEntry) -> None:
    """Adds the entry's `classes` and their descriptions. A class that has no example gets a note."""
    if entry.classes and dataset.task != "classification":
        dataset.findings.append(
            stop("classes", "it has no closed set of labels. Remove `classes`, or set `task: classification`.")
        )
        return
    spellings = {answers.label_key(label): label for label in dataset.classes}
    added = []
    for name, description in entry.classes.items():
        label = spellings.setdefault(answers.label_key(name), name)
        if label not in dataset.classes:
            dataset.classes.append(label)
            added.append(repr(label))
        if description:
            dataset.descriptions[label] = description
    if added:
        text = (
            f"The class {added[0]} has no example, so it is known by its name alone."
            if len(added) == 1
            else f"The classes {some(added)} have no example, so they are known by their names alone."
        )
        dataset.findings.append(note("class-without-example", text))
