"""The file in which an `Answerer` or a `Labeller` is saved: an uncompressed zip of JSON, arrays and pictures.

Nothing in it is code. Its first member names its kind and format. All pictures share one member, because a zip with
100,000 members is slow to open, and each picture is read only when it is shown.
"""

import os
import re
import struct
import weakref
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np

from circles.common import growing
from circles.errors import CirclesError, describe_os_error
from circles.storage.outputs import Kind, Output

FORMAT = 1  # When you raise it, add a step to `migrations/`.
CONTENT, PICTURES, PICTURE_SIZES = "content.json", "pictures", "picture-sizes.json"
LOCAL_HEADER = struct.Struct("<26xHH")  # of a zip's member; it ends with the lengths of its name and its extra field
NUMBERS_AT_ONCE = 2**16
_MARK = re.compile(rb"PK\x03\x04.{26}circles-([A-Za-z]+)-format-(\d+)\.txt", re.DOTALL)
_DAMAGED = (zipfile.BadZipFile, msgspec.DecodeError, struct.error, KeyError, ValueError, EOFError, RuntimeError)


@dataclass(frozen=True)
class Saved:
    content: dict[str, Any]  # whatever msgspec can write as JSON
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    pictures: Mapping[str, bytes] = field(default_factory=dict)  # the bytes of image files, by digest


def output(file: Path, kind: str, cache: Path, option: str = "file", inputs: Iterable[str | Path] = ()) -> Output:
    """Checks that a file of this kind, such as "Answerer", may be written there. `option` names it in messages."""
    if file.is_file() and (mark := _mark_of(file)) and mark[0] != kind:
        raise CirclesError(f"{file} holds a saved {mark[0]}, not a saved {kind}. Give another {option}.")
    return Output(file, option, Kind(f"saved {kind.lower()}", lambda path: bool(_mark_of(path))), cache, inputs)


def write(target: Output, kind: str, saved: Saved) -> None:
    """The pictures are asked for one by one, so they need not fit into memory. Equal content gives equal bytes."""
    with target.open() as file, zipfile.ZipFile(file, "w") as archive:
        mark = zipfile.ZipInfo(f"circles-{kind}-format-{FORMAT}.txt")
        archive.writestr(mark, f"Open this file with circles.{kind}.load.\n")
        archive.writestr(zipfile.ZipInfo(CONTENT), msgspec.json.encode(saved.content))
        for name, array in saved.arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
        with archive.open(zipfile.ZipInfo(PICTURES), "w", force_zip64=True) as member:
            sizes = {key: member.write(picture) for key, picture in saved.pictures.items()}
        archive.writestr(zipfile.ZipInfo(PICTURE_SIZES), msgspec.json.encode(sizes))


def read(file: Path, kind: str, with_room: bool = False) -> Saved:
    """With `with_room`, each array is a read-only matrix of float32 that can take more rows without a copy."""
    try:
        _require_kind(file, kind)
        with file.open("rb") as opened, zipfile.ZipFile(opened) as archive:
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise zipfile.BadZipFile
            read_array = _matrix_with_room if with_room else partial(np.lib.format.read_array, allow_pickle=False)
            arrays = {
                name.removesuffix(".npy"): read_array(archive.open(name))
                for name in archive.namelist()
                if name.endswith(".npy")
            }
            sizes = msgspec.json.decode(archive.read(PICTURE_SIZES), type=dict[str, int])
            pictures = _Pictures(opened.fileno(), archive.getinfo(PICTURES), sizes)
            return Saved(msgspec.json.decode(archive.read(CONTENT), type=dict[str, Any]), arrays, pictures)
    except _DAMAGED:
        raise damaged(file) from None
    except OSError as error:
        raise CirclesError(describe_os_error(error)) from None


def _matrix_with_room(member: IO[bytes]) -> np.ndarray:
    def fill(rows: np.ndarray) -> None:
        flat = rows.reshape(-1)
        for start in range(0, len(flat), NUMBERS_AT_ONCE):
            part = flat[start : start + NUMBERS_AT_ONCE]
            part[:] = np.frombuffer(member.read(part.nbytes), dtype, len(part))

    np.lib.format.read_magic(member)
    shape, is_by_column, dtype = np.lib.format.read_array_header_1_0(member)
    if len(shape) != 2 or is_by_column or dtype != np.float32:
        raise ValueError("it is no matrix of vectors")
    return growing.filled_by(fill, shape, dtype)


def damaged(file: Path) -> CirclesError:
    return CirclesError(f"{file} is cut off or damaged. Copy it again, or save it again.")


def _mark_of(file: Path) -> tuple[str, int] | None:
    """The file's kind and format. They stand in its first bytes, so a file that is cut off still has them."""
    with file.open("rb") as content:
        match = _MARK.match(content.read(100))
    return (match[1].decode(), int(match[2])) if match else None


def _require_kind(file: Path, kind: str) -> None:
    if not file.is_file():
        raise CirclesError(f"There is no file {file}. Correct the path.")
    if not (mark := _mark_of(file)):
        raise CirclesError(f"{file} is no saved {kind}. Give a file that `{kind}.save` wrote.")
    if mark[0] != kind:
        raise CirclesError(f"{file} holds a saved {mark[0]}, not a saved {kind}. Open it with circles.{mark[0]}.load.")
    if mark[1] > FORMAT:
        raise CirclesError(f"{file} was saved by a later release of circles. Upgrade circles to open it.")


class _Pictures(Mapping[str, bytes]):
    """It keeps the file open, so the pictures stay readable after the file is moved, deleted or saved again."""

    def __init__(self, descriptor: int, member: zipfile.ZipInfo, sizes: dict[str, int]) -> None:
        if sum(sizes.values()) != member.file_size:
            raise zipfile.BadZipFile
        lengths = LOCAL_HEADER.unpack(os.pread(descriptor, LOCAL_HEADER.size, member.header_offset))
        first = member.header_offset + LOCAL_HEADER.size + sum(lengths)
        self._starts = first + np.cumsum([0, *sizes.values()])
        self._numbers = dict(zip(sizes, range(len(sizes)), strict=True))
        self._descriptor = os.dup(descriptor)
        weakref.finalize(self, os.close, self._descriptor)

    def __getitem__(self, key: str) -> bytes:
        number = self._numbers[key]
        start, end = self._starts[number : number + 2].tolist()
        return os.pread(self._descriptor, end - start, start)

    def __contains__(self, key: object) -> bool:
        return key in self._numbers

    def __iter__(self) -> Iterator[str]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)
