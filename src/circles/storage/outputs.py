"""The one way to write a file that the user names or reads. It never replaces what circles did not write."""

import fcntl
import filecmp
import hashlib
import itertools
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from circles.errors import CirclesError
from circles.storage.files import atomic, mark_as_own
from circles.storage.hashing import digest

log = logging.getLogger("circles")
RECORDS = "v1/written"


@dataclass(frozen=True)
class Kind:
    """A kind of file, such as a table of labels. A file of one kind never replaces a file of another."""

    name: str  # of its folder in the record
    has_mark: Callable[[Path], bool] = lambda file: False  # recognises a file of ours that is not on record


class Output:
    """A file that a command will write. Create it before the costly work, because the constructor checks the path.

    `record` is the folder, usually the cache, that lists the content of every file written. An existing file:

    - is replaced, if it is empty or its content is on record;
    - is kept under another name, if it only has the kind's mark, because someone may have edited it;
    - stops the command otherwise, as does any of the command's `inputs`.
    """

    def __init__(self, file: Path, option: str, kind: Kind, record: Path, inputs: Iterable[str | Path] = ()) -> None:
        self.file, self._option, self._kind = file, option, kind
        self._target = Path(os.path.realpath(file))  # A symbolic link stays a link.
        self._record = Record(record, kind)
        if file.is_dir():
            raise CirclesError(f"{option} {file} is a folder. Name a file.")
        if file.exists() and any(os.path.exists(source) and file.samefile(source) for source in inputs):
            raise CirclesError(f"{file} is an input of this command. Give another {option}.")
        require_writable(self._target.parent, f"{option} {file}")
        self._require_ours()

    @contextmanager
    def open(self, keep_earlier: Callable[[Path], bool] = lambda file: False) -> Iterator[BinaryIO]:
        """`keep_earlier` may ask to keep the present file although nobody has edited it."""
        target = self._target
        with atomic(target) as draft:
            yield draft
            draft.flush()
            self._require_ours()  # The file may have changed during hours of work.
            if target.exists() and not filecmp.cmp(target, draft.name, shallow=False):
                if not self._record.has_content(target):
                    log.warning(move_aside(target, "edited" if self._record.has_place(target) else "earlier"))
                elif keep_earlier(target):
                    log.warning(move_aside(target, "earlier"))
            self._record.add(target, Path(draft.name))

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Refuses a second run with the same output, which would take the first run's file for an edited one."""
        with self._record.lock_file(self._target).open("ab") as lock:
            with suppress(OSError):  # some network file systems have no locks
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise CirclesError(
                        f"Another run of circles is writing {self.file}. Wait for it, or give another {self._option}."
                    ) from None
            yield

    def allow_replacing(self) -> None:
        """For a present file whose whole content goes into the new one, so that no copy of it needs to be kept."""
        self._record.add(self._target, self._target)

    def write_text(self, text: str) -> None:
        with self.open() as file:
            file.write(text.encode(errors="backslashreplace"))

    def _require_ours(self) -> None:
        file = self._target
        if file.exists() and not (file.is_file() and (self._record.has_content(file) or self._kind.has_mark(file))):
            raise CirclesError(
                f"{self.file} exists, and circles did not write it. Move it, or give another {self._option}."
            )


class Record:
    """Lists the hashes and paths of the files that circles wrote. Each entry is an empty file, so no lock is needed."""

    def __init__(self, root: Path, kind: Kind) -> None:
        self._root = Path(os.path.realpath(root))
        self._folder = self._root / RECORDS / kind.name.replace(" ", "-")

    def has_content(self, file: Path) -> bool:
        """An empty file counts, because replacing it loses nothing."""
        return not file.stat().st_size or (self._folder / content_key(file)).exists()

    def has_place(self, file: Path) -> bool:
        return (self._folder / self._place_key(file)).exists()

    def add(self, file: Path, content: Path | None = None) -> None:
        """Call it before the file appears, so that an interruption leaves no file of ours that is not on record."""
        mark_as_own(self._root)
        self._folder.mkdir(parents=True, exist_ok=True)
        for key in [self._place_key(file), *([content_key(content)] if content else [])]:
            if not (self._folder / key).exists():  # another user of a shared cache may own it
                (self._folder / key).touch()

    def lock_file(self, file: Path) -> Path:
        mark_as_own(self._root)
        self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder / f"{self._place_key(file)}-{os.getuid()}.lock"  # another user could not open ours

    def _place_key(self, file: Path) -> str:
        """The path is hashed relative to the record, so that a project can move."""
        return digest("place", os.fsencode(os.path.relpath(os.path.realpath(file), self._root)).hex())


def content_key(file: Path) -> str:
    with file.open("rb") as content:
        return digest(hashlib.file_digest(content, "sha256").hexdigest())


def begins_with(*marks: bytes, within: int = 400) -> Callable[[Path], bool]:
    """A test for a kind's mark near the start of a file."""

    def has_mark(file: Path) -> bool:
        with file.open("rb") as content:
            start = content.read(within)
        return any(mark in start for mark in marks)

    return has_mark


def move_aside(file: Path, reason: str, content: Path | None = None) -> str:
    """Rename `a.csv`, or the `content` that it had, to the first free `a-REASON-N.csv`. It returns a message."""
    names = (file.with_stem(f"{file.stem}-{reason}-{number}") for number in itertools.count(1))
    kept = (content or file).rename(next(name for name in names if not os.path.lexists(name)))
    return f"The {reason} {file.name} was kept as {kept.name}."


def require_writable(folder: Path, option: str) -> None:
    nearest = next(place for place in (folder, *folder.parents) if place.exists())
    if not nearest.is_dir():
        raise CirclesError(f"{option} can't be written, because {nearest} is a file. Give another place.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise CirclesError(f"{option} can't be written, because {nearest} is read-only. Give another place.")
