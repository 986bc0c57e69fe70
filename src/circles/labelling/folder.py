"""The images that are to be labelled: finding, checking and embedding them."""

import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from circles.api.session import BATCH, Session, report
from circles.common.progress import hushed, track
from circles.datasets import groups
from circles.datasets.entry import DatasetEntry
from circles.datasets.items import Item
from circles.datasets.names import is_image, matcher
from circles.datasets.rendering import Rendering
from circles.errors import CirclesError
from circles.findings import some
from circles.images import duplicates
from circles.images.decoding import Checked, check, is_large_jpeg, read_bytes
from circles.images.inspection import inspect
from circles.labelling.class_folders import copies_on_record
from circles.labelling.embedded import Embedded, Embedder
from circles.storage.fingerprint import walk

log = logging.getLogger("circles")


def list_images(
    paths: Sequence[Path], cache: Path, exclude: Sequence[str] = (), output_folder: Path | None = None
) -> list[str]:
    """The images among and below the paths, each once, spelled as the user spelled the path."""
    is_excluded = matcher(exclude)
    files: dict[str, str] = {}  # by absolute path
    not_images = []
    for path in paths:
        is_inside = output_folder and path.resolve() in output_folder.resolve().parents
        output_prefix = f"{os.path.abspath(output_folder)}{os.sep}" if output_folder and is_inside else None
        if output_prefix and os.path.isdir(output_prefix):
            log.warning("%s is for the output, so its images are not labelled.", output_folder)
        if not path.exists():
            raise CirclesError(f"There is no {path}. Correct the path.")
        if path.is_dir():
            names = [name for name in walk(path) if not is_excluded(name)]
            candidates = [os.path.normpath(f"{path}/{name}") for name in names]
            # The copies of an earlier --folders are no new images, unless the user names that very folder.
            deep = [file for file, name in zip(candidates, names, strict=True) if name.count("/") > 1]
            if copies := copies_on_record(deep, cache):
                log.warning("%s images are copies that --folders made, and are not labelled.", f"{len(copies):,}")
                candidates = [file for file in candidates if file not in copies]
        else:
            candidates = [] if is_excluded(path.name) else [str(path)]
        for file in candidates:
            if not (is_image(file) or file == str(path)):
                not_images.append(file)
            elif not (output_prefix and os.path.abspath(file).startswith(output_prefix)):
                files.setdefault(os.path.abspath(file), file)
    if not files:
        raise CirclesError(f"There is no image in {some(map(str, paths))}. Give images, or folders that hold some.")
    if not_images:
        log.warning("%s files are not images and are left out: %s.", f"{len(not_images):,}", some(not_images))
    return list(files.values())


@dataclass(frozen=True)
class Folder:
    files: Sequence[str]
    images: Embedded  # the readable files. An item's id is its entry in `files`.
    faults: dict[str, str]  # why each other file can't be read
    rendering: Rendering  # that of the examples, if there are any
    group: str | None  # the pattern that gave the images their subjects


def read_folder(
    files: Sequence[str], session: Session, embedder: Embedder, question: str, entry: DatasetEntry
) -> Folder:
    """Of the `entry`, only `group` and the settings for images count."""
    rendering, cache = session.dataset.rendering, session.pipeline.runners.cache
    # All files are checked first, so that a stop comes before any is embedded. A large JPEG can't cause a stop, and is
    # checked just before it is embedded, so that it is decoded only once.
    large = set(filter(is_large_jpeg, files))
    checked = inspect(Path(), [file for file in files if file not in large], cache)[0]
    if rendering == Rendering() and not session.dataset.pool:
        rendering = Rendering.of(checked.values(), entry)
        report(rendering.check_examples(checked))
    else:
        report(rendering.check_new(checked))
    checked = rendering.applied(checked)

    def embedded() -> Iterator[list[np.ndarray]]:
        """For each readable file, its vector from each encoder."""
        waiting = iter(files)
        while batch := list(itertools.islice(waiting, BATCH)):
            with hushed():
                checked.update(inspect(Path(), large.intersection(batch), cache)[0] if large else {})
                items = _items(batch, checked, {}, question)
                vectors = embedder.per_encoder(items) if items else []
            yield from map(list, zip(*vectors, strict=True))

    per_encoder = list(map(np.stack, zip(*track(embedded(), len(files), "Embedding"), strict=True)))
    items = _items(files, checked, duplicates.groups(checked, Path, cache), question)
    faults = {file: _fault(file) for file in files if file not in checked}
    return Folder(files, embedder.joined(_with_groups(items, entry.group), per_encoder), faults, rendering, entry.group)


def _with_groups(items: list[Item], pattern: str | None) -> list[Item]:
    """As in a data set, the pattern is searched in the path below the folder that holds all the images."""
    start = len(os.path.commonpath({os.path.dirname(item.image) for item in items}).rstrip(os.sep)) + 1 if items else 0
    return groups.merged([replace(item, subjects=groups.subjects_of(item.image[start:], pattern)) for item in items])


def _items(files: Sequence[str], checked: dict[str, Checked], copies: dict[str, str], question: str) -> list[Item]:
    digests = {file: checked[file].digest for file in files if file in checked}
    return [
        Item(file, os.path.abspath(file), question, digest=digest, group=copies.get(digest, ""))
        for file, digest in digests.items()
    ]


def _fault(file: str) -> str:
    try:
        check(read_bytes(file), file)
    except CirclesError as error:
        return str(error).removeprefix(f"{file}: ")
    return "it changed while it was read"
