"""Labels a folder from class names, examples and answers, and says which labels to trust."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy as shallow_copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from circles import limits
from circles.api.session import Entry
from circles.config.load import load
from circles.datasets.answers import label_key
from circles.datasets.items import Item
from circles.errors import CirclesError
from circles.evaluation.spot_checks import Accuracy, SpotCheck, measure
from circles.images.decoding import Picture
from circles.labelling import saving
from circles.labelling.assessment import Assessment
from circles.labelling.embedded import CLASSIFIER
from circles.labelling.examples import Setup
from circles.labelling.folder import list_images
from circles.labelling.rows import UNREADABLE, Labelled
from circles.labelling.start import COVERAGE, REVIEW_BELOW, Start
from circles.labelling.state import State
from circles.labelling.suggestions import suggestions
from circles.labelling.summary import Summary

Image = str | os.PathLike[str]


@dataclass(frozen=True)
class Neighbour:
    label: str
    name: str
    picture: Picture | None  # None for an example of a saved labeller, which holds no photos


class Labeller:
    """Labels a folder, and learns from each answer. Use it from one thread at a time.

    Args:
        images: a folder or an image, or a list of them.
        classes: the classes' names, or a mapping from names to descriptions.
        data: labelled examples, as for `Answerer`, or a list of such. A later entry's label replaces an earlier one.
        method: what labels the images until the first answer. From then on, `discriminant` does.
        coverage: how often the candidates should hold the right label.
        review_below: the confidence below which an image is marked for review.
        group: a pattern that captures from a path what dependent images share.
        exclude: patterns of files and folders to leave out.
        config: a config file.
        settings: any other top-level settings, such as `encoder` or `cache_dir`.

    Raises:
        CirclesError: for any problem with the settings, the images or the examples.
    """

    def __init__(
        self,
        images: Image | Iterable[Image],
        classes: Sequence[str] | Mapping[str, str | None] | None = None,
        data: Entry | Sequence[Entry] | None = None,
        *,
        method: Entry = CLASSIFIER,
        model: Entry | None = None,
        question: str | None = None,
        coverage: float = COVERAGE,
        review_below: float = REVIEW_BELOW,
        group: str | None = None,
        exclude: str | Sequence[str] = (),
        config: Image | None = None,
        **settings: Any,
    ) -> None:
        require_shares(coverage, review_below)
        entries: list[Any] = list(data) if isinstance(data, list | tuple) else [] if data is None else [data]
        names = () if classes is None else classes if isinstance(classes, str | Mapping) else list(classes)
        patterns, config_files = [exclude] if isinstance(exclude, str) else exclude, [Path(config)] if config else []
        setup = Setup(entries, names, method, model, config_files, settings, group, patterns)
        files = list_images(_paths(images), setup.cache, patterns)
        self._begin(Start.read(files, setup.session(files), setup.entries[0], question, coverage, review_below))

    @classmethod
    def _of(cls, start: Start, progress: saving.Progress | None = None) -> Self:
        labeller = cls.__new__(cls)
        labeller._begin(start, progress)
        return labeller

    def _begin(self, start: Start, progress: saving.Progress | None = None) -> None:
        progress = progress or saving.Progress(start.classes, {}, {})
        self._start, self._classes, self._answers, self._checks = start, *progress
        self._rows = {item.id: row for row, item in enumerate(start.images.items)}
        self._rows = {os.path.abspath(image): row for image, row in self._rows.items()} | self._rows
        self._cached_state: State | None = None
        self._last_assessment: Assessment | None = None

    @classmethod
    def load(cls, file: Image, images: Image | Iterable[Image] | None = None, **settings: Any) -> Self:
        """A saved labeller, for other `images` or, without any, for those that it was saved with.

        `settings` may give `cache_dir`, `coverage`, `review_below`, `group` and `exclude`. A file that names code
        other than your own unchanged encoder needs `trust_code=True`.
        """
        exclude = [given] if isinstance(given := settings.pop("exclude", ()), str) else given
        cache = load([], {key: settings[key] for key in settings.keys() & {"cache_dir"}}).cache_dir
        files = None if images is None else list_images(_paths(images), cache, exclude)
        return cls._of(*saving.load(Path(file), files, settings))

    def save(self, file: Image) -> None:
        """Writes the examples, the answers and the folder as vectors, without any photo."""
        saving.save(saving.output(Path(file), self._start.session.pipeline.runners.cache), self._state, self._checks)

    @property
    def images(self) -> list[str]:
        """The paths of the readable images."""
        return [item.id for item in self._start.images.items]

    @property
    def classes(self) -> list[str]:
        return list(self._classes)

    @property
    def has_classes(self) -> bool:
        """False for open questions."""
        return self._start.has_classes

    @property
    def question(self) -> str:
        return self._start.question

    @property
    def examples(self) -> list[Item]:
        """The examples of the data, without the answers."""
        return list(self._start.given.items)

    @property
    def answers(self) -> dict[str, str | None]:
        """By image, the oldest first. None stands for "none of these"."""
        return {self._path(row): label for row, label in self._answers.items()}

    @property
    def checks(self) -> list[str]:
        """The spot checks that have been drawn, in order."""
        return list(map(self._path, self._checks))

    def suggest(self, count: int = 1, skip: Iterable[Image] = ()) -> list[str]:
        """The images whose labels would teach the most, best first. Spot checks and those in `skip` are left out."""
        rows = suggestions(self._state, {*self._checks, *map(self._row, skip)}) if self._start.images else iter(())
        return list(map(self._path, itertools.islice(rows, _count(count))))

    def spot_checks(self, count: int = 1) -> list[str]:
        """Unanswered images drawn at random. Answer them all: those answers measure the accuracy, and calibrate."""
        is_open, count = self._state.open_rows, _count(count)
        waiting = [row for row in self._checks if is_open[row]]
        undrawn = (row for row in self._start.shuffled("checks").tolist() if is_open[row] and row not in self._checks)
        new = list(itertools.islice(undrawn, max(0, count - len(waiting))))
        self._draw(new)
        return list(map(self._path, [*waiting, *new][:count]))

    def restore_checks(self, images: Iterable[Image]) -> None:
        """Makes these images spot checks again, when earlier answers are replayed."""
        self._draw(list(map(self._row, images)))

    def answer(self, image: Image, label: str | None, *, is_check: bool = False) -> None:
        """Gives or corrects an image's label. An unknown label becomes a new class, and None means "none of these"."""
        row = self._row(image)
        label = None if label is None else self.add_class(label) if self.has_classes else _text(label)
        self._draw([row] if is_check else [])
        if row not in self._answers:
            self._forget(row)
        self._answers[row], self._cached_state = label, None

    def answer_many(self, labels: Mapping[Any, str | None]) -> None:
        """Like `answer` for each image. If one can't be taken, none is."""
        for image, label in labels.items():
            self._row(image)
            _text("none" if label is None else label)
        for image, label in labels.items():
            self.answer(image, label)

    def undo(self, image: Image) -> None:
        """Takes back an image's answer. A class that the answer added stays."""
        if not self._forget(self._row(image)):
            raise CirclesError(f"{image} has no answer to undo.")

    def add_class(self, name: str) -> str:
        """Returns the class's name: that of an existing class, if the two differ only in case or separators."""
        if (name := _text(name)) in self._classes:
            return name
        if not self.has_classes:
            raise CirclesError("The examples answer open questions, so there are no classes to add to.")
        if known := next((label for label in self._classes if label_key(label) == label_key(name)), None):
            return known
        self._classes, self._cached_state = [*self._classes, name], None
        return name

    def remove_class(self, name: str) -> None:
        """Takes back a class that was added later, and that no answer has."""
        if name not in self._classes or name in self._start.classes or name in self._answers.values():
            raise CirclesError(f"{name!r:.60} can't be removed: only a class that was added and has no answer can.")
        self._classes, self._cached_state = [label for label in self._classes if label != name], None

    def calibrate(self, source: "Labeller | None" = None) -> None:
        """Updates the confidence of `result` and `sure`, by this labeller's answers or by those of its `copy`."""
        self._last_assessment = (source or self)._state.assessment

    def copy(self) -> Self:
        """A labeller with the same answers, which goes on by itself. It shares what has been fitted."""
        state, twin = self._state, shallow_copy(self)
        twin._answers, twin._checks, twin._cached_state = dict(self._answers), dict(self._checks), state
        return twin

    def results(self) -> list[Labelled]:
        """A row for each file, with the columns of `circles label` as attributes."""
        folder, self._last_assessment = self._start.folder, self._state.assessment
        rows = {row.image: row for row in self._labelled(np.arange(len(folder.images)))}
        return [
            rows.get(file) or Labelled(file, doubts=[UNREADABLE], remark=folder.faults[file]) for file in folder.files
        ]

    def result(self, image: Image) -> Labelled:
        """One image's row. Its label is up to date, but its confidence is calibrated as at the last `results`."""
        return next(self._labelled(np.array([self._row(image)])))

    def summary(self) -> Summary:
        """The expected accuracy, the promised coverage and the warnings. Print it for the text of `circles label`."""
        state, other = self._state, self._state.other_method
        name, can_be_tested = (other.name, other.can_be_tested) if other else (None, True)
        return Summary(self.results(), state.assessment, state.examples_by_class, self.measured(), name, can_be_tested)

    def measured(self) -> Accuracy | None:
        """The accuracy by the spot checks alone, with a 95% interval that holds whenever one stops."""
        state = self._state
        right = state.checks_right
        rows = list(self._checks)
        last = max((place for place, row in enumerate(rows) if row in right), default=-1)
        checks = [SpotCheck(right.get(row), self._checks[row]) for row in rows[: last + 1]]
        return measure(checks, self._unanswered(), len(self._start.shuffled("checks")))

    def guesses(self) -> list[str]:
        """The present label of each of the `images`, quickly. It is empty for "none of these"."""
        state, items = self._state, self._start.images.items
        return [
            state.settled[item.digest][0] if item.digest in state.settled else label
            for item, label in zip(items, state.guesses, strict=True)
        ]

    def sure(self, label: str, count: int) -> list[str]:
        """The surest of the unanswered images that are taken for this class, without spot checks or unlike ones."""
        state = self._state
        rows = np.flatnonzero(state.open_rows & (state.guesses == label))
        rows = np.setdiff1d(rows[~state.is_unlike(rows)], list(self._checks)).astype(int)
        sure = [row for row in self._labelled(rows) if (row.confidence or 0) >= self._start.review_below]
        return [row.image for row in sorted(sure, key=lambda row: -(row.confidence or 0))[: _count(count)]]

    def unlike(self) -> list[str]:
        """The unanswered images that are unlike any example."""
        rows = np.flatnonzero(self._state.open_rows)
        return list(map(self._path, rows[self._state.is_unlike(rows)]))

    def neighbours(self, image: Image) -> list[Neighbour]:
        """The nearest example of the image's likeliest class, and that of the rival class, where these have one."""
        start, row = self._start, self._row(image)
        return [
            Neighbour(str(item.answer), item.id, start.session.dataset.picture(item) if item.image else None)
            for item in self._state.neighbours(row)
        ]

    def item(self, image: Image) -> Item:
        return self._start.images.items[self._row(image)]

    def picture(self, image: Image) -> Picture:
        return self._start.session.dataset.picture(self.item(image))

    @property
    def _state(self) -> State:
        if self._cached_state is None:
            self._cached_state = State(self._start, self._classes, dict(self._answers), frozenset(self._checks))
        return self._cached_state

    def _labelled(self, rows: np.ndarray) -> Iterator[Labelled]:
        state = self._state
        self._last_assessment = self._last_assessment or state.assessment
        predicted = state.labelled(rows[state.open_rows[rows]], self._last_assessment)
        for item in (self._start.images.items[row] for row in rows):
            if item.digest in state.settled:
                label, remark = state.settled[item.digest]
                candidates = [label] if label and self.has_classes else []
                yield Labelled(item.id, label, 1.0 if label else None, candidates, remark=remark, item=item)
            else:
                yield next(predicted)

    def _draw(self, rows: list[int]) -> None:
        """Notes for each new spot check from how many images it was drawn."""
        if new := [row for row in dict.fromkeys(rows) if row not in self._checks]:
            left = self._unanswered() - len(self._checks.keys() - self._answers.keys())
            self._checks.update((row, max(1, left - place)) for place, row in enumerate(new))
            if self._answers.keys() & new:
                self._cached_state = None

    def _unanswered(self) -> int:
        """Exact copies count once."""
        items = self._start.images.items
        return len(self._start.unknown) - sum(items[row].digest in self._start.unknown for row in self._answers)

    def _forget(self, row: int) -> bool:
        """Removes the answer to this image, or to an exact copy. Returns whether there was one."""
        rows = [copy for copy in self._start.rows_of[self._start.images.items[row].digest] if copy in self._answers]
        for copy in rows:
            del self._answers[copy]
            self._cached_state = None
        return bool(rows)

    def _row(self, image: Image) -> int:
        if not isinstance(image, str | os.PathLike):
            raise CirclesError(f"An image is given by its path, not as {image!r:.60}.")
        if (row := self._rows.get(path := os.fspath(image), self._rows.get(os.path.abspath(path)))) is None:
            fault = self._start.folder.faults.get(path)
            raise CirclesError(
                f"{path} can't be read: {fault}" if fault else f"{path} is none of the labeller's images."
            )
        return row

    def _path(self, row: int) -> str:
        return self._start.images.items[row].id


def require_shares(coverage: float, review_below: float) -> None:
    if not (isinstance(coverage, float) and 0 < coverage < 1):
        raise CirclesError(f"The coverage is a share between 0 and 1, such as 0.9, not {coverage!r}.")
    if not (isinstance(review_below, int | float) and 0 <= review_below <= 1):
        raise CirclesError(f"--review-below is a confidence from 0 to 1, not {review_below!r}.")


def _paths(images: Image | Iterable[Image]) -> list[Path]:
    paths = [images] if isinstance(images, str | os.PathLike) or not np.iterable(images) else list(images)
    if odd := [path for path in paths if not isinstance(path, str | os.PathLike)]:
        raise CirclesError(f"The images are given as paths of files or folders, not as {odd[0]!r:.60}.")
    return list(map(Path, paths))


def _text(label: object) -> str:
    if not (isinstance(label, str) and 0 < len(label.strip()) <= limits.TEXT_CHARACTERS):
        raise CirclesError(f"A label is a text of 1 to {limits.TEXT_CHARACTERS:,} characters, not {label!r:.60}.")
    return label.strip()


def _count(count: object) -> int:
    if not isinstance(count, int | np.integer) or count < 0:
        raise CirclesError(f"The number of images is 0 or more, not {count!r:.60}.")
    return int(count)
