"""Reads and writes files: atomic writes, versioned JSON, and text as people's programs save it."""

import fcntl
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from circles.errors import CirclesError

FORMAT = 1  # of a JSON file
FOLDER_FORMAT = 2  # of a results folder or a cache. The folder's mark holds this number.
OWN_FOLDER_MARK = ".made-by-circles"

# With all encodings to choose from, a short Windows-1252 table is taken for another.
USUAL_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be cp1252".split()

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex[:12]}.part")
    try:
        with draft.open("wb") as holder:
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(holder, fcntl.LOCK_EX)
            with draft.open("wb") as file:
                yield file
            draft.replace(path)
    except OSError as error:
        error.filename = error.filename if error.filename not in (None, os.fspath(draft)) else os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def remove_abandoned_drafts(folder: Path) -> None:
    """Removes what a killed process left of `atomic`. A living writer holds a lock on its draft."""
    for draft in folder.glob(f".{'[0-9a-f]' * 12}.part"):
        with suppress(OSError), draft.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            draft.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_if_changed(path: Path, text: str) -> None:
    """An equal file is left alone, because Snakemake would treat its new modification time as a change."""
    if not path.is_file() or path.read_bytes() != text.encode(errors="backslashreplace"):
        write_text(path, text)


def versioned(content: dict[str, Any]) -> str:
    return json.dumps({"format": FORMAT, **content}, indent=1, ensure_ascii=False) + "\n"


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, versioned(content))


def read_json(path: Path) -> dict[str, Any]:
    """Read a file that `write_json` wrote, and refuse the format of a later release."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        raise CirclesError(f"{path} is missing or damaged. Delete the folder {path.parent} and run again.") from None
    if content.pop("format", None) != FORMAT:
        raise CirclesError(f"{path} was written by a later release of circles. Upgrade circles to read it.")
    return content


def write_jsonl(path: Path, records: Iterable[dict[str, Any]]) -> None:
    with atomic(path) as file:
        for record in records:
            file.write(json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace") + b"\n")


def read_jsonl(path: Path) -> Iterator[dict[str, Any]]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                yield json.loads(line)
            except ValueError:
                raise CirclesError(f"{path}, line {number}, is damaged. Delete the file and run again.") from None


def mark_as_own(folder: Path) -> None:
    """Mark a folder as made by circles, so that it is never read as a folder of a class's images."""
    if not (folder / OWN_FOLDER_MARK).exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / OWN_FOLDER_MARK).write_text(f"{FOLDER_FORMAT}\n")


def require_file(path: Path, most_bytes: int) -> None:
    if not path.is_file():
        raise CirclesError(f"There is no file {path}. Correct the path.")
    if (size := path.stat().st_size) > most_bytes:
        raise CirclesError(f"{path} has {size:,} bytes, and the limit is {most_bytes:,}. Use a smaller file.")


def read_text(path: Path, most_bytes: int) -> str:
    return decoded(path, most_bytes)[0]


def decoded(path: Path, most_bytes: int, encoding: str | None = None) -> tuple[str, str]:
    """The text, and the encoding that it was read in."""
    import chardet

    require_file(path, most_bytes)
    data = path.read_bytes()
    used = (
        encoding
        or (
            chardet.detect(data, include_encodings=USUAL_ENCODINGS, max_bytes=len(data) or 1, compat_names=False)[
                "encoding"
            ]
        )
    )
    try:
        text = data.decode(used or "")
    except (UnicodeError, LookupError):
        raise CirclesError(
            f"{path} is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. Save it as UTF-8 or, for a data "
            "set, name its `encoding`."
        ) from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), str(used)


def guarded(text: str) -> str:
    """A CSV cell that no spreadsheet runs as a formula."""
    return f"'{text}" if text.startswith(FORMULA_STARTS) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and text[1:].startswith(FORMULA_STARTS) else text
