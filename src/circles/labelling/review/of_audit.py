"""The review of an audit's findings: which copies to keep, and which labels to correct."""

import os
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from circles.datasets.decisions import CONTENT, DECISION, DROP, KEEP, KEEP_COPY, KEEP_LABEL
from circles.datasets.items import REVIEWED, Dataset, Item
from circles.images.decoding import Picture, shown_size
from circles.labelling.audit import Audit
from circles.labelling.review.journal import Journal
from circles.labelling.review.project import Project
from circles.labelling.review.review import Review
from circles.labelling.review.screens import Example, Screen, ShowRequest, counted
from circles.limits import IMAGE_PIXELS
from circles.storage.hashing import digest


class AuditReview(Review):
    """A decision about a label holds for the image's content. One about a copy holds for one file."""

    accept, reject, rejected = "Keep", "Drop", "Dropped"

    def __init__(self, findings: Audit, dataset: Dataset, name: str, start: Path, cache: Path) -> None:
        self._findings, self._dataset = findings, dataset
        self.title, self.views = f"Audit of {name}", {"next": "Findings", "answers": "Answers"}
        self.has_classes = dataset.task == "classification"
        self._copies = [{_copy_id(item): item for item in group} for group in findings.near_copies]
        self._suspects = {_label_id(suspect.item): suspect for suspect in findings.suspects}
        doubted = [*(suspect.item for suspect in findings.suspects), *findings.outliers]
        self._doubted = {_label_id(item): item for item in doubted}
        self._items = self._doubted | {key: item for group in self._copies for key, item in group.items()}
        self._rows = {item.id: row for row, item in enumerate(findings.examples.items)}
        # The findings change with the data, so the project is known by all its images.
        ids = {id_of(item) for item in dataset.pool for id_of in (_copy_id, _label_id)}
        super().__init__(
            Journal.find(start, Project.of("", dataset.classes, dataset.pool, ids), ids), cache, self._items
        )

    @property
    def classes(self) -> list[str]:
        typed = (decision.label for decision in self.journal.decisions() if decision.label)
        return list(dict.fromkeys([*self._dataset.classes, *typed])) if self.has_classes else []

    def progress(self) -> dict[str, Any]:
        with self.lock:
            kinds = Counter(row[-2] == DROP for row in list(self._table_rows())[1:])
        advice = (
            f"{counted(kinds[False], 'image')} kept, and {kinds[True]:,} dropped. No file is changed or deleted: to "
            f"apply your decisions, give {self.table.file} after your data, as a further --data."
        )
        return {"advice": advice}

    def _screen(self, request: ShowRequest) -> Screen:
        skipped, waiting = set(request.skip), self._waiting()
        if image_id := next((image_id for image_id in waiting if image_id not in skipped), None):
            return self._screen_of(image_id)
        return Screen(
            "blank", text="Only the findings that you skipped are left." if waiting else "Nothing is left to settle."
        )

    def _waiting(self) -> list[str]:
        """An undecided image of each open finding. The label of a dropped copy needs no decision."""
        undecided = ([key for key in group if not self.journal.standing(key)] for group in self._copies)
        copies = [item for group in self._copies for item in group.values()]
        kept = {(item.digest, item.answer) for item in copies if not self._is_dropped(_copy_id(item))}
        gone = {(item.digest, item.answer) for item in copies} - kept
        labels = [
            key
            for key, item in self._doubted.items()
            if not self.journal.standing(key) and (item.digest, item.answer) not in gone
        ]
        return [*(keys[0] for keys in undecided if keys), *labels]

    def _screen_of(self, image_id: str) -> Screen:
        if image_id not in self._doubted:
            group = next(group for group in self._copies if image_id in group)
            cards = [self._card(key, label=item.answer, reason=self._described(item)) for key, item in group.items()]
            return Screen("copies", cards, "These are copies of one picture. Untick those to drop.")
        item, suspect = self._doubted[image_id], self._suspects.get(image_id)
        label = str(item.answer)
        reason = f"it may be “{suspect.suggested}”" if suspect else "it is unlike the other images"
        neighbours = self._neighbours(item)
        rival = suspect.suggested if suspect else next((other for other in neighbours if other != label), None)
        beside = [
            Example(caption, shown, near.id, self._offer(self._dataset.picture(near)))
            if (near := neighbours.get(shown))
            else Example(caption, shown)
            for caption, shown in (("Nearest with its label", label), ("Nearest of the rival class", rival))
            if shown
        ]
        card = self._card(image_id, label=label, reason=f"Labelled “{label}”, but {reason}", beside=beside)
        return Screen("one", [card])

    def _neighbours(self, item: Item) -> dict[str, Item]:
        """For each label the nearest image that is no copy of the item, the nearest first."""
        examples, nearest = self._findings.examples, dict[str, Item]()
        for row in np.argsort(-(examples.vectors @ examples.vectors[self._rows[item.id]])):
            if (other := examples.items[row]).copy_group != item.copy_group:
                nearest.setdefault(str(other.answer), other)
        return nearest

    def _described(self, item: Item) -> str:
        size = shown_size(self._dataset.root / item.image, IMAGE_PIXELS)
        return f"{item.answer}, {size[0]} by {size[1]} pixels" if size else str(item.answer)

    def _is_dropped(self, image_id: str) -> bool:
        standing = self.journal.standing(image_id)
        return standing is not None and standing.decision.label is None

    def _table_rows(self) -> Iterator[list[str]]:
        column, mark = REVIEWED
        yield ["image", *(["label"] if self.has_classes else ["question", "answer"]), column, DECISION, CONTENT]
        for item in self._dataset.pool:
            on_copy, on_label = (self.journal.standing(id_of(item)) for id_of in (_copy_id, _label_id))
            if not (standing := on_label or on_copy):
                continue
            if self._is_dropped(_copy_id(item)) or self._is_dropped(_label_id(item)):
                label, decision = item.answer, DROP
            else:
                label = standing.decision.label if on_label else item.answer
                decision = KEEP if on_copy and on_label else KEEP_LABEL if on_label else KEEP_COPY
            image = self._from_table(os.path.join(self._dataset.root, item.image))
            yield [image, *([] if self.has_classes else [item.question]), str(label), mark, decision, item.content_hash]

    def _changed(self, ids: Collection[str]) -> None:
        """The findings stay as they were found."""

    def _count(self, decided: int) -> str:
        return f"{counted(len(self._waiting()), 'finding')} left"

    def _name(self, image_id: str) -> str:
        return self._items[image_id].id

    def _file(self, image_id: str) -> str:
        return os.path.join(self._dataset.root, self._items[image_id].image)

    def _picture(self, image_id: str) -> Picture:
        return self._dataset.picture(self._items[image_id])


def _label_id(item: Item) -> str:
    return digest("label", item.content_hash, item.question)


def _copy_id(item: Item) -> str:
    return digest("copy", item.content_hash, ascii(item.id))
