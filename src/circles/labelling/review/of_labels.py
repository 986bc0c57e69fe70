"""The review of a folder's labels, on a `Labeller` that learns from each answer."""

import itertools
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from circles.datasets.decisions import CONTENT, DECISION, KEEP_LABEL, NONE_OF_THESE
from circles.datasets.items import REVIEWED
from circles.images.decoding import Picture
from circles.labelling.labeller import Labeller
from circles.labelling.review.journal import Entry, Journal
from circles.labelling.review.progress import WINDOW, Gains, about_accuracy, advice
from circles.labelling.review.project import Project
from circles.labelling.review.review import Review
from circles.labelling.review.screens import TILES, Example, Screen, ShowRequest, counted

log = logging.getLogger("circles")
CHECK_EVERY = 4  # one image in so many is a spot check
OPEN_ADVICE = "An answer corrects only its own image. In a spot check, any other wording counts as wrong."


class LabelReview(Review):
    reject = rejected = "None of these"

    def __init__(self, labeller: Labeller, out: Path, cache: Path, write: Callable[[], list[str]]) -> None:
        """`out` is the CSV of all labels, which `write` writes. The answers are kept beside it."""
        self._labeller, self._write, self._images = labeller, write, labeller.images
        self._id_of = {image: labeller.item(image).content_hash for image in self._images}
        self._rows = {self._id_of[image]: row for row, image in reversed(list(enumerate(self._images)))}
        self._first_classes, self.has_classes = labeller.classes, labeller.has_classes
        project = Project.of(labeller.question, labeller.classes, labeller.examples, self._rows)
        super().__init__(Journal.find(out.with_name(f"{out.stem}-answers"), project, self._rows), cache, self._rows)
        self.title, self.output = labeller.question, out.name
        grids = {"sure": "Sure", "unlike": "Unlike"} if self.has_classes else {}
        self.views = {"next": "One by one", **grids, "answers": "Answers"}
        self._gains = Gains()

    def resume(self) -> None:
        """Gives the labeller the journal's answers and spot checks."""
        entries, steps, outdated = list(self.journal.lasting_entries()), 0, False
        compared = max(0, self._steps() - WINDOW)
        for entry in entries:
            if steps == compared:
                self._compare(self._labeller, steps)
            steps += len(entry.decisions) == 1
            if entry.spot_check and entry.drawn_from == self.journal.project.images:
                self._labeller.restore_checks([self._name(entry.spot_check)])
            outdated |= entry.drawn_from not in ("", self.journal.project.images)
            for decision in entry.decisions:
                if decision.id in self.ids:
                    self._labeller.answer(self._name(decision.id), decision.label)
        self._remove_unused_classes()
        self._compare(self._labeller, steps)
        self._labeller.calibrate()
        if outdated and not self._labeller.checks:
            log.warning("The images have changed, so the spot checks start again. Your answers are kept.")

    @property
    def classes(self) -> list[str]:
        return self._labeller.classes

    def write(self) -> list[str]:
        return [*self._write(), *super().write()]

    def progress(self) -> dict[str, Any]:
        """It takes longer than finding the next image, so it works on a copy, and the person can answer meanwhile."""
        with self.lock:
            labeller, steps = self._labeller.copy(), self._steps()
        if self._compare(labeller, steps):
            self._labeller.calibrate(labeller)
        checks, measured = len(labeller.answers.keys() & labeller.checks), labeller.measured()
        return {
            "accuracy": measured and about_accuracy(measured, checks),
            "advice": advice(self._gains.latest, checks) if self.has_classes else OPEN_ADVICE,
            "can_check": True,
        }

    def _compare(self, labeller: Labeller, steps: int) -> bool:
        """Returns whether it was time to compare the labels with earlier ones."""
        if is_due := self.has_classes and self._gains.is_due(steps):
            answered = [self._rows[self._id_of[image]] for image in labeller.answers]
            self._gains.compare(steps, labeller.guesses(), answered)
        return is_due

    def _screen(self, request: ShowRequest) -> Screen:
        skipped = {self._name(image_id) for image_id in request.skip if image_id in self.ids}
        if request.view == "sure":
            return self._sure(request.label, skipped)
        if request.view == "unlike":
            return self._unlike(skipped)
        labeller = self._labeller
        is_due = request.only_checks or self._steps() % CHECK_EVERY == CHECK_EVERY - 1
        image = self._spot_check(skipped) if is_due else None
        if image := image or next(iter(labeller.suggest(1, skipped)), None) or self._spot_check(skipped):
            return self._screen_of(self._id_of[image])
        if skipped - labeller.answers.keys():
            return Screen("blank", text="Only the images that you skipped are left.")
        return Screen("blank", text="Every image has a label.")

    def _spot_check(self, skipped: set[str]) -> str | None:
        """Draws no more checks than it must, since one that is never answered widens the interval."""
        drawn = set(self._labeller.checks)
        passed_over = (drawn & skipped) - self._labeller.answers.keys()
        for count in itertools.count(len(passed_over) + 1):
            waiting = self._labeller.spot_checks(count)
            for image in waiting:
                if image not in drawn:
                    drawn.add(image)
                    self.journal.add(Entry(spot_check=self._id_of[image], drawn_from=self.journal.project.images))
            # An image that was skipped before it was drawn is asked again, or the sample would not be random.
            if (image_now := next((image for image in waiting if image not in passed_over), None)) or len(
                waiting
            ) < count:
                return image_now
        return None

    def _screen_of(self, image_id: str) -> Screen:
        image = self._name(image_id)
        row, is_check = self._labeller.result(image), image in self._labeller.checks
        nearest = {example.label: example for example in self._labeller.neighbours(image)}
        labels = list(dict.fromkeys(filter(None, [*list(row.scores)[:2], *nearest])))[:2]
        beside = [
            Example(caption, label, example.name, self._offer(example.picture) if example.picture else None)
            if (example := nearest.get(label))
            else Example(caption, label)
            for caption, label in zip(("Nearest example", "Nearest of the rival class"), labels, strict=False)
        ]
        reason = "A random spot check" if is_check else row.reason.capitalize()
        details = {"label": row.label, "confidence": row.confidence, "reason": reason, "is_check": is_check}
        return Screen("one", [self._card(image_id, beside=beside, **details)])

    def _sure(self, label: str | None, skipped: set[str]) -> Screen:
        """The grid of `label`. Without one, that of the class with the most unanswered images that has sure ones."""
        answers = self._labeller.answers
        guesses = zip(self._images, self._labeller.guesses(), strict=True)
        sizes = Counter(guess for image, guess in guesses if guess and image not in answers)
        for shown in [label] if label else [name for name, _ in sizes.most_common()]:
            if ids := self._tiles(self._labeller.sure(shown, 2 * TILES + len(skipped)), skipped):
                text = f"circles is sure that these are “{shown}”. Untick any that are not, and accept the rest."
                return Screen("sure", list(map(self._card, ids)), text, shown)
        which = f"no further image of “{label}”. Choose another class, or" if label else "no image yet. First"
        return Screen("blank", text=f"circles is sure of {which} answer some more one by one.", label=label)

    def _unlike(self, skipped: set[str]) -> Screen:
        guesses = dict(zip(self._images, self._labeller.guesses(), strict=True))
        unlike = sorted(self._labeller.unlike(), key=guesses.__getitem__)  # so that similar ones stand together
        if not (ids := self._tiles(unlike, skipped)):
            return Screen("blank", text="No further image is unlike the examples and your answers.")
        text = (
            f"Unlike any example: {counted(len(unlike), 'image')}. They may be of a new class. Tick those that belong "
            "together, and choose or type their class."
        )
        return Screen("unlike", list(map(self._card, ids)), text)

    def _tiles(self, images: Sequence[str], skipped: set[str]) -> list[str]:
        """Exact copies come once."""
        left_out = {self._id_of[image] for image in skipped}
        return [key for key in dict.fromkeys(map(self._id_of.__getitem__, images)) if key not in left_out][:TILES]

    def _changed(self, ids: Collection[str]) -> None:
        for image_id in ids:
            if standing := self.journal.standing(image_id):
                self._labeller.answer(self._name(image_id), standing.decision.label)
            else:
                self._labeller.undo(self._name(image_id))
        self._remove_unused_classes()

    def _remove_unused_classes(self) -> None:
        """A mistyped class goes when its last answer is undone or corrected."""
        for label in set(self.classes).difference(self._first_classes, self._labeller.answers.values()):
            self._labeller.remove_class(label)

    def _table_rows(self) -> Iterator[list[str]]:
        column, mark = REVIEWED
        question = [] if self.has_classes else [self._labeller.question]
        yield ["image", *(["label"] if self.has_classes else ["question", "answer"]), column, DECISION, CONTENT]
        for decision in self._respelled():
            image = self._from_table(self._file(decision.id)) if decision.id in self.ids else decision.image
            yield [
                image,
                *question,
                decision.label or "",
                mark,
                KEEP_LABEL if decision.label else NONE_OF_THESE,
                decision.id,
            ]

    def _steps(self) -> int:
        """How many images were answered one by one. A grid of sure ones teaches little, and does not count."""
        return sum(len(entry.decisions) == 1 for entry in self.journal.lasting_entries())

    def _count(self, decided: int) -> str:
        return f"{decided:,} of {len(self.ids):,} answered"

    def _name(self, image_id: str) -> str:
        return self._images[self._rows[image_id]]

    _file = _name

    def _picture(self, image_id: str) -> Picture:
        return self._labeller.picture(self._name(image_id))
