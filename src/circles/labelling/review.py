"""The review page."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from circles.api.session import Session
from circles.datasets.custom.tables import CONTENT, short_names
from circles.datasets.items import REVIEWED, Item
from circles.images.decoding import ahead
from circles.labelling.embedded import Embedded
from circles.pipeline.stages.thumbnails import thumbnail
from circles.reporting.privacy import Privacy, render
from circles.storage.hashing import digest
from circles.storage.outputs import Kind, Output, begins_with, content_key

PAGE = Kind("review pages", begins_with(b'<meta name="generator" content="circles">'))
CANDIDATES, NEIGHBOURS = 4, 3
IMAGE_SIDE, EXAMPLE_SIDE = 420, 160


@dataclass(frozen=True)
class Doubt:
    """An image for a person to look at."""

    item: Item
    vector: np.ndarray
    label: str  # what Enter accepts
    scores: dict[str, float]
    reason: str


def write_page(
    page: Output, session: Session, known: Embedded, doubts: Sequence[Doubt], title: str, notes: Sequence[str]
) -> None:
    dataset, closed = session.dataset, session.dataset.task == "classification"
    known = known.take([row for row, item in enumerate(known.items) if item.image])  # a saved labeller has no photos
    labels = np.array(known.labels, object)
    files = [dataset.root / doubt.item.image for doubt in doubts]
    examples: dict[int, int] = {}  # pool rows, numbered as they are first shown

    def described(doubt: Doubt, file: Path, short_name: str) -> dict[str, Any]:
        nearest = [
            int(row)
            for row in (np.argsort(-(known.vectors @ doubt.vector)) if known else ())
            if known.items[row] is not doubt.item
        ]
        likely = list(dict.fromkeys([doubt.label, *doubt.scores, *labels[nearest]]))[:CANDIDATES]
        candidates = [
            {
                "label": label,
                "chance": doubt.scores.get(label),
                "examples": [
                    examples.setdefault(row, len(examples))
                    for row in itertools.islice((row for row in nearest if labels[row] == label), NEIGHBOURS)
                ],
            }
            for label in likely
        ]
        return {
            "path": short_name,
            "content": content_key(file),
            "digest": doubt.item.digest,
            "name": doubt.item.id,
            "question": doubt.item.question,
            "reason": doubt.reason,
            "candidates": candidates,
        }

    def pictures(items: list[Item], side: int) -> list[str]:
        return list(ahead(lambda item: thumbnail(dataset.picture(item), side, 70), items))

    cases = list(map(described, doubts, files, short_names(files, session.pipeline.runners.cache)))
    data = {
        "key": digest(os.path.abspath(page.file), title),
        "mark": REVIEWED,
        "contentColumn": CONTENT,
        "saveAs": f"{page.file.stem}-reviewed.csv",
        "closed": closed,
        "classes": dataset.classes,
        "cases": cases,
        "images": pictures([doubt.item for doubt in doubts], IMAGE_SIDE),
        "examples": pictures([known.items[row] for row in examples], EXAMPLE_SIDE),
    }
    folders = {os.path.dirname(item.image) for item in dataset.pool}
    privacy = Privacy([*(file.parent for file in files), *(dataset.root / folder for folder in folders)])
    privacy.add_ids(doubt.item.id for doubt in doubts)
    notes = [privacy.template(note) for note in notes]
    page.write_text(render(Path(__file__).with_name("review.html"), privacy, title=title, notes=notes, data=data))
