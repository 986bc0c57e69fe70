"""Where a data set's files come from, whether they have changed, and which reader reads them."""

import importlib
import os
import zipfile
from dataclasses import replace
from pathlib import Path

from circles.common.presets import presets
from circles.datasets.entry import DatasetEntry
from circles.datasets.items import Dataset, Item
from circles.errors import CirclesError
from circles.findings import Level
from circles.storage.files import mark_as_own, write_json
from circles.storage.fingerprint import FileSet, walk
from circles.storage.hashing import digest

COMPLETE = ".complete"  # the file that marks a finished download
CUSTOM_READER = "custom.reader:read"


def _source(preset: str | None) -> dict[str, str]:
    return dict(presets()["datasets"][preset]["source"]) if preset else {}


def place_of(entry: DatasetEntry, data_dir: Path) -> Path:
    return entry.path or entry.root or data_dir / _source(entry.preset).get("files_of", str(entry.preset))


def is_drawn(entry: DatasetEntry) -> bool:
    """Whether circles draws the data set's images, with no download."""
    return is_fetched(entry) and "draw" in _source(place_of(entry, Path()).name)


def is_fetched(entry: DatasetEntry) -> bool:
    """Whether circles draws or downloads the data set, rather than finding it on the user's disk."""
    return not (entry.path or entry.root)


def download_sizes(preset: str) -> list[int]:
    """The size of each file that the preset downloads. A drawn preset downloads nothing."""
    if "draw" in _source(preset):
        return []
    from circles.datasets import download

    return [file.size for file in download.catalogue(preset)[1]]


def ensure(entry: DatasetEntry, data_dir: Path) -> Path:
    """Fetches the data if it is missing, and returns its folder or table."""
    place = place_of(entry, data_dir)
    if is_fetched(entry) and not (place / COMPLETE).exists():
        fetch(place, entry.mirror)
    return place


def fetch(folder: Path, mirror: str | None = None) -> None:
    """Draws or downloads the preset that the folder is named after."""
    mark_as_own(folder)
    if draw := _source(folder.name).get("draw"):
        module, function = draw.split(":")
        getattr(importlib.import_module(f"circles.datasets.{module}"), function)(folder)
    else:
        from circles.datasets import download

        download.fetch(*download.catalogue(folder.name), folder, mirror)
    write_json(folder / COMPLETE, {})


def is_present(entry: DatasetEntry, place: Path) -> bool:
    return (place / COMPLETE if is_fetched(entry) else place).exists()


def files_of(entry: DatasetEntry, place: Path, cache: Path, listed: Dataset | None = None) -> FileSet:
    """The files on which the items depend. `listed` is what `read` returned, if it has been called."""
    if not entry.path:
        names = list(walk(place)) if place.is_dir() else [""]
        return FileSet(digest(names), [os.path.normpath(f"{place.absolute()}/{name}") for name in names])
    try:
        dataset = listed or read(entry, place, cache)  # a table's images may lie anywhere
    except CirclesError as error:
        return FileSet(digest(str(error)), [])  # the items job reports the error
    root, items = str(dataset.root.absolute()), [*dataset.pool, *dataset.queries]
    # A plain note, such as of a README beside the images, is not worth a rerun.
    findings = [(finding.level.value, finding.kind) for finding in dataset.findings if finding.level is not Level.NOTE]
    meaning = digest(list(map(_described, items)), len(dataset.pool), dataset.task, dataset.classes, findings)
    return FileSet(meaning, [os.path.join(root, item.image) for item in items])


def _described(item: Item) -> str:
    described = repr(item) if item.label_source == "sampled" else f"{item!r} {item.label_source}"
    return f"{described} {item.subjects}" if item.subjects else described


def _reader(entry: DatasetEntry) -> tuple[str, str]:
    module, function = (presets()["datasets"][entry.preset]["source"]["read"] if entry.preset else CUSTOM_READER).split(
        ":"
    )
    return f"circles.datasets.{module}", function


def read(entry: DatasetEntry, place: Path, cache: Path) -> Dataset:
    """The items as the files list them. No image is opened."""
    if not place.exists():
        raise CirclesError(f"{entry.name}: there is no {place}. Correct its `{'root' if entry.preset else 'path'}`.")
    dataset = _read_preset(entry, place) if entry.preset else _call_reader(entry, entry, place, cache)
    return replace(dataset, vocabulary=entry.vocabulary or dataset.vocabulary, findings=entry.settle(dataset.findings))


def _call_reader(entry: DatasetEntry, *arguments: object) -> Dataset:
    module, function = _reader(entry)
    dataset: Dataset = getattr(importlib.import_module(module), function)(*arguments)
    return dataset


def _read_preset(entry: DatasetEntry, root: Path) -> Dataset:
    fix = f"`root` must be a folder in the layout of {entry.preset}; leave it out to have the data downloaded."
    try:
        dataset = _call_reader(entry, root)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise CirclesError(f"{entry.name}: {error.filename or error} is missing. {fix}") from None
    except (LookupError, ValueError, TypeError, zipfile.BadZipFile) as error:
        raise CirclesError(f"{entry.name}: the annotations in {root} are damaged ({error!r:.100}). {fix}") from None
    if entry.question:
        if dataset.task != "classification":
            raise CirclesError(f"{entry.name} has questions of its own. Remove its `question`.")
        for items in (dataset.pool, dataset.queries):
            items[:] = [replace(item, question=entry.question) for item in items]
    return replace(dataset, layout=f"the preset {entry.preset}", is_preset=True)
