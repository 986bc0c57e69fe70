"""Checks images, and caches the result for each file until the file changes."""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from PIL import Image

from circles.common.progress import track
from circles.errors import CirclesError
from circles.images.decoding import Checked, ahead, check, lossless, page_count, read_bytes
from circles.storage.cache import Cache
from circles.storage.fingerprint import version_of

ImageLike = str | os.PathLike[str] | bytes | Image.Image  # a path, a file's content, or an open image

VERSION = 2  # raise it when `check` would say something else about a file
LOOKUPS, WRITES = 2048, 64  # how many cache entries are read, or written, at a time
BATCH_BYTES = 2**17  # handing tiny files to threads one by one costs more than decoding them


def inspect(root: Path, images: Iterable[str], cache: Path) -> tuple[dict[str, Checked], list[str]]:
    """Returns the readable images by name, and a message for each other image."""
    store, decoder = Cache(cache, "files", ["checked images", VERSION]), msgspec.msgpack.Decoder(Checked)
    folder = str(root.absolute())  # a Path for each of 100,000 files is slow
    present, faults = [], []
    for image in sorted(images):
        path = os.path.join(folder, image)
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            faults.append(f"{path}: missing")
        else:
            present.append((image, version_of(path, status), status.st_size))
    checked: dict[str, Checked] = {}
    for start in range(0, len(present), LOOKUPS):
        part = present[start : start + LOOKUPS]
        stored = store.get_many([key for _, key, _ in part])
        checked |= {image: decoder.decode(stored[key]) for image, key, _ in part if key in stored}
    new = [file for file in present if file[0] not in checked]

    def outcome(image: str) -> Checked | str:
        path = os.path.join(folder, image)
        try:
            return check(read_bytes(path), path)
        except CirclesError as error:
            return str(error)

    done = ahead(lambda batch: list(map(outcome, batch)), _batches(new))
    outcomes = track((result for batch in done for result in batch), len(new), "Checking images")
    unsaved: dict[str, bytes] = {}
    for (image, key, _), result in zip(new, outcomes, strict=True):
        if isinstance(result, str):
            faults.append(result)
        else:
            checked[image], unsaved[key] = result, msgspec.msgpack.encode(result)
        if len(unsaved) == WRITES:
            store.put_many(unsaved)
            unsaved = {}
    store.put_many(unsaved)
    return checked, faults


def inspect_one(image: ImageLike) -> tuple[str, bytes, Checked]:
    """Checks an image that a program passed, without the cache. Returns its name, its content and the result."""
    name = "the image"
    if isinstance(image, Image.Image):
        # Only the current page of an open image is kept. A caller who has moved on from the first page chose that page.
        pages = 1 if image.tell() else page_count(image)
        data = lossless(image)
        if pages > 1:  # the stop about several pages names the file
            name = os.fsdecode(getattr(image, "filename", "")) or name
        return name, data, msgspec.structs.replace(check(data, name), pages=pages)
    if isinstance(image, bytes | bytearray | memoryview | io.BytesIO):
        data = bytes(image.getvalue() if isinstance(image, io.BytesIO) else image)
        return name, data, check(data, name)
    if not isinstance(image, str | os.PathLike):
        raise CirclesError(f"An image is a path or a PIL image, or a file's bytes, not a {type(image).__name__}.")
    if os.path.isdir(image):
        raise CirclesError(f"{image} is a folder. Give its images, or use `circles label {image} --data ...`.")
    name = os.fspath(image)
    data = read_bytes(name)
    return name, data, check(data, name)


def _batches(files: list[tuple[str, str, int]]) -> Iterator[list[str]]:
    batch, room = [], BATCH_BYTES
    for image, _, size in files:
        batch.append(image)
        if (room := room - size) <= 0:
            yield batch
            batch, room = [], BATCH_BYTES
    yield batch
