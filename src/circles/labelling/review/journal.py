"""The file that holds a review's decisions. It only grows, and each line is on disk before the page moves on."""

import fcntl
import itertools
import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from circles.errors import CirclesError
from circles.labelling.review.project import FORMAT, Project


class Decision(msgspec.Struct, frozen=True):
    id: str  # follows from the image's content, so a decision outlives a renamed file
    image: str  # the path from the journal's folder, at that time
    label: str | None  # None for "none of these", and for an image to drop


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    """A further line of a journal. Its number counts from 1."""

    decisions: list[Decision] = []
    undoes: int = 0  # the number of an earlier entry
    spot_check: str = ""  # the id of an image that was drawn at random
    drawn_from: str = ""  # `Project.images` at that time


@dataclass(frozen=True)
class Standing:
    """An image's latest decision that has not been undone."""

    decision: Decision
    entry: int


class Journal:
    """Open it with `find`. While it is open, no other process can open it."""

    def __init__(self, file: Path, project: Project) -> None:
        self.file, self.project = file, project
        file.parent.mkdir(parents=True, exist_ok=True)
        self._lines = file.open("a+b", buffering=0)
        with suppress(OSError):  # some network file systems have no locks
            try:
                fcntl.flock(self._lines, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self.close()
                raise InUse(f"Another circles is reviewing into {file}. Use its page, or stop it first.") from None
        first_project, self.entries, self._size = _read(file)
        self.first_classes = first_project.classes if first_project and self.entries else project.classes
        self._history: dict[str, list[Standing]] = {}
        for number, entry in enumerate(self.entries, 1):
            self._note(number, entry)
        if not self.entries:
            self._size = 0
            self._append(project.as_stored())
            folder = os.open(file.parent, os.O_RDONLY)
            os.fsync(folder)  # so that the file's name survives a power cut too
            os.close(folder)

    @classmethod
    def find(cls, start: Path, project: Project, ids: Collection[str]) -> Self:
        """The journal of this project, or a new one. Each project has its own: START.journal, START-2.journal, ..."""
        overlaps = {}
        for file in sorted(start.parent.glob("*.journal")):
            if not re.fullmatch(rf"{re.escape(start.name)}(-\d+)?", file.stem):
                continue
            earlier, entries, _ = _read(file)
            if earlier and project.continues(earlier):
                shared = len({decision.id for entry in entries for decision in entry.decisions if decision.id in ids})
                overlaps[file] = shared + (earlier.images == project.images)
        if any(overlaps.values()):
            return cls(max(overlaps, key=overlaps.__getitem__), project)
        names = itertools.chain([start.name], (f"{start.name}-{number}" for number in itertools.count(2)))
        while True:
            file = start.with_name(f"{next(names)}.journal")
            try:
                if not (file.with_suffix(".csv").exists() or (file.exists() and _read(file)[1])):
                    return cls(file, project)
            except InUse:
                continue

    def add(self, entry: Entry) -> int:
        self._append(entry)
        self.entries.append(entry)
        self._note(len(self.entries), entry)
        return len(self.entries)

    def standing(self, image_id: str) -> Standing | None:
        history = self._history.get(image_id)
        return history[-1] if history else None

    def decisions(self) -> list[Decision]:
        """The standing decisions, in the order in which their images were first decided."""
        return [history[-1].decision for history in self._history.values()]

    def lasting_entries(self) -> Iterator[Entry]:
        """The entries without those that undo or were undone."""
        undone = {entry.undoes for entry in self.entries}
        return (entry for number, entry in enumerate(self.entries, 1) if number not in undone and not entry.undoes)

    def close(self) -> None:
        self._lines.close()

    def _note(self, number: int, entry: Entry) -> None:
        for decision in entry.decisions:
            self._history.setdefault(decision.id, []).append(Standing(decision, number))
        for decision in self.entries[entry.undoes - 1].decisions if entry.undoes else ():
            self._history[decision.id].pop()
            if not self._history[decision.id]:
                del self._history[decision.id]

    def _append(self, record: Project | Entry) -> None:
        line = json.dumps(msgspec.to_builtins(record)).encode() + b"\n"
        if not (self.file.exists() and os.path.samestat(self.file.stat(), os.fstat(self._lines.fileno()))):
            raise CirclesError(f"{self.file} has been moved or deleted, so nothing can be saved. Start circles again.")
        self._lines.truncate(self._size)  # removes half a line, as a crash or a full disk leaves it
        unwritten = memoryview(line)
        while unwritten:
            unwritten = unwritten[self._lines.write(unwritten) :]
        os.fsync(self._lines.fileno())
        self._size += len(line)


class InUse(CirclesError):
    pass


def _read(file: Path) -> tuple[Project | None, list[Entry], int]:
    """The project, the entries, and the size of the whole lines. An unfinished last line was never confirmed."""
    content = file.read_bytes()
    *lines, unfinished = content.split(b"\n")
    project, entries = None, list[Entry]()
    for number, line in enumerate(lines, 1):
        try:
            record = json.loads(line)
            if project:
                entries.append(entry := msgspec.convert(record, Entry))
                if entry.undoes and not entries[entry.undoes - 1].decisions:
                    raise ValueError
            elif record["format"] == FORMAT:
                project = msgspec.convert(record, Project)
            else:
                raise CirclesError(f"{file} was written by a later release of circles. Upgrade circles to read it.")
        except (ValueError, LookupError, TypeError, msgspec.ValidationError):
            raise CirclesError(
                f"{file}, line {number}, is damaged. Move the file away, and give {file.with_suffix('.csv').name} as a "
                "further --data to keep its answers."
            ) from None
    return project, entries, len(content) - len(unfinished)
