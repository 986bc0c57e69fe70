"""What labelling and auditing on the page have in common: taking, saving, undoing and listing decisions."""

import csv
import io
import os
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from circles.datasets.answers import label_key
from circles.datasets.names import composed
from circles.errors import CirclesError, describe_os_error
from circles.images.decoding import Picture
from circles.labelling.review.journal import Decision, Entry, Journal
from circles.labelling.review.screens import TILES, Card, Choice, Decided, Screen, ShowRequest, class_key, counted
from circles.storage.files import guarded
from circles.storage.outputs import Kind, Output, begins_with

ANSWERS = Kind("answers of reviews", begins_with(b"reviewed"))


class Conflict(CirclesError):
    """The tab has not seen the latest decision about an image."""


class Review(ABC):
    """Hold `lock` for any call but `progress`. `pictures` holds every image that the page may fetch."""

    title: str
    views: dict[str, str]  # the titles by name; the first shows one image at a time
    accept = "Accept"  # the button that takes a card's label
    reject: str  # the button that gives no label
    rejected: str  # an image without a label, in the list of answers
    has_classes: bool
    output = ""  # the file that `write` writes

    def __init__(self, journal: Journal, cache: Path, ids: Collection[str]) -> None:
        self.journal, self.ids, self.lock = journal, ids, threading.Lock()
        self.pictures: dict[str, Picture] = {}
        self._paths: dict[str, str] = {}
        self.table = Output(journal.file.with_suffix(".csv"), "--out", ANSWERS, cache)

    @property
    @abstractmethod
    def classes(self) -> Sequence[str]: ...

    @abstractmethod
    def progress(self) -> dict[str, Any]:
        """The advice and the measured accuracy. Only one thread at a time may ask for them."""

    def write(self) -> list[str]:
        """Writes the outputs that are too slow to write after each decision, and returns what to tell the user."""
        if not self.journal.decisions():
            return []
        return [
            self.save_table() or f"Your decisions are in {self.table.file}. Give it as a further --data to apply them."
        ]

    def show(self, request: ShowRequest) -> dict[str, Any]:
        if request.view not in self.views:
            raise CirclesError(f"There is no view {request.view!r:.40}.")
        if request.id:
            screen = self._screen_of(self._listed(request.id))
        else:
            screen = self._answers(request) if request.view == "answers" else self._screen(request)
        decisions = self._decisions()
        counts = Counter(decision.label for decision in decisions)
        classes = [{"label": label, "key": key, "count": counts[label]} for label, key in self._keys().items()]
        saved = f"Each decision is saved at once, in {self.table.file}."
        return {"screen": screen, "status": {"count": self._count(len(decisions)), "classes": classes, "saved": saved}}

    def decide(self, choices: Sequence[Choice]) -> dict[str, Any]:
        """Takes all the choices or none. It returns once they are on disk."""
        decisions = {}
        for choice in choices:
            standing, label = self.journal.standing(self._listed(choice.id)), self._spelled(choice.label)
            if standing and standing.decision.label == label:
                continue
            if standing and standing.entry != choice.seen:
                raise Conflict(
                    f"Nothing was saved: another tab has answered {standing.decision.label or self.rejected!r:.60} for "
                    f"{self._name(choice.id)}. You can change that under Answers."
                )
            decisions[choice.id] = Decision(choice.id, self._from_table(self._file(choice.id)), label)
        return self._add(Entry(list(decisions.values())), decisions) if decisions else {}

    def undo(self, number: int) -> dict[str, Any]:
        """Takes back one entry, unless any of its images has been decided again."""
        entries = self.journal.entries
        ids = [decision.id for decision in entries[number - 1].decisions] if 0 < number <= len(entries) else []
        standing = [self.journal.standing(self._listed(image_id)) for image_id in ids]
        if not ids or any(latest is None or latest.entry != number for latest in standing):
            raise Conflict("Nothing was undone: another tab has changed that answer since.")
        return self._add(Entry(undoes=number), ids) | {"ids": ids}

    def save_table(self) -> str | None:
        """Writes the decisions as a table for --data. It returns a warning if that fails: the journal has them."""
        if not any(entry.decisions for entry in self.journal.entries):
            return None
        text = io.StringIO()
        csv.writer(text).writerows(map(guarded, row) for row in self._table_rows())
        content = text.getvalue()
        try:
            self.table.write_text(content if content.isascii() else f"\ufeff{content}")  # or Excel garbles the letters
        except (CirclesError, OSError) as error:
            cause = describe_os_error(error) if isinstance(error, OSError) else error
            return f"Saved in {self.journal.file}, but {self.table.file} is not up to date: {cause}"
        return None

    @abstractmethod
    def _screen(self, request: ShowRequest) -> Screen: ...

    @abstractmethod
    def _screen_of(self, image_id: str) -> Screen: ...

    @abstractmethod
    def _changed(self, ids: Collection[str]) -> None:
        """The journal has other decisions about these images now."""

    @abstractmethod
    def _table_rows(self) -> Iterable[Sequence[str]]: ...

    @abstractmethod
    def _count(self, decided: int) -> str: ...

    @abstractmethod
    def _name(self, image_id: str) -> str: ...

    @abstractmethod
    def _file(self, image_id: str) -> str: ...

    @abstractmethod
    def _picture(self, image_id: str) -> Picture: ...

    def _card(self, image_id: str, **details: Any) -> Card:
        standing = self.journal.standing(image_id)
        decided = Decided(self._spelled(standing.decision.label), standing.entry) if standing else None
        return Card(image_id, self._name(image_id), self._offer(self._picture(image_id)), decided, **details)

    def _offer(self, picture: Picture) -> str:
        self.pictures[picture.digest] = picture
        return picture.digest

    def _decisions(self) -> list[Decision]:
        return [decision for decision in self._respelled() if decision.id in self.ids]

    def _respelled(self) -> list[Decision]:
        """All the journal's decisions. A class may be spelled otherwise than in an earlier run."""
        decisions = self.journal.decisions()
        spelled = {label: self._spelled(label) for label in {decision.label for decision in decisions}}
        return [Decision(decision.id, decision.image, spelled[decision.label]) for decision in decisions]

    def _from_table(self, file: str) -> str:
        if file not in self._paths:  # the whole table is written after each decision
            self._paths[file] = os.path.relpath(file, self.table.file.parent)
        return self._paths[file]

    def _add(self, entry: Entry, ids: Collection[str]) -> dict[str, Any]:
        number = self.journal.add(entry)
        self._changed(ids)
        return {"entry": number, "warning": self.save_table()}

    def _answers(self, request: ShowRequest) -> Screen:
        listed = [decision.id for decision in self._decisions() if request.label in (None, decision.label)][::-1]
        if not (shown := listed[request.start : request.start + TILES]):
            return Screen("blank", text="There are no such answers yet.", label=request.label)
        text = (
            f"{request.start + 1:,} to {request.start + len(shown):,} of {counted(len(listed), 'answer')}, the latest "
            "first. Choose an image to correct it, or a class to see only its answers."
        )
        return Screen("answers", list(map(self._card, shown)), text, request.label, shown[-1] != listed[-1])

    def _keys(self) -> dict[str, str]:
        """A class keeps its key when others are added or undone, and after a restart."""
        if not self.has_classes:
            return {}
        typed = (decision.label for entry in self.journal.entries for decision in entry.decisions if decision.label)
        labels = dict.fromkeys([*self.journal.first_classes, *typed, *self.classes])
        ever, present = dict.fromkeys(map(self._spelled, labels)), set(self.classes)
        return {label: class_key(position) for position, label in enumerate(ever) if label and label in present}

    def _listed(self, image_id: str) -> str:
        if image_id not in self.ids:
            raise CirclesError("That image is not part of this review.")
        return image_id

    def _spelled(self, label: str | None) -> str | None:
        """The label as it is stored: that of an existing class, if the two differ only in case or separators."""
        if label is None or label in self.classes:
            return label
        if not (text := composed(" ".join(label.split()) if self.has_classes else label)):
            raise CirclesError("A label can't be empty.")
        return next((known for known in self.classes if label_key(known) == label_key(text)), text)
