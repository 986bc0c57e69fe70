"""The page that `label` and `audit` write: one file without any script, to look at and to send."""

import itertools
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from circles.api.session import Session
from circles.datasets.items import Item
from circles.images.decoding import ahead
from circles.labelling.embedded import Embedded
from circles.migrations.labels import keep_page_that_took_decisions
from circles.pipeline.stages.thumbnails import thumbnail
from circles.reporting.privacy import Privacy, render
from circles.storage.outputs import Kind, Output, begins_with

log = logging.getLogger("circles")
PAGE = Kind("review pages", begins_with(b'<meta name="generator" content="circles">'))
CANDIDATES, NEIGHBOURS = 4, 3
IMAGE_SIDE, EXAMPLE_SIDE = 420, 160


@dataclass(frozen=True)
class Doubt:
    """An image for a person to look at."""

    item: Item
    vector: np.ndarray
    label: str  # shown first
    scores: dict[str, float]
    reason: str


def write_page(
    page: Output,
    session: Session,
    known: Embedded,
    doubts: Sequence[Doubt],
    title: str,
    notes: Sequence[str],
    command: str,
) -> None:
    """`command` is the one with which to decide about these images."""
    dataset = session.dataset
    known = known.take([row for row, item in enumerate(known.items) if item.image])  # a saved labeller has no photos
    labels = np.array(known.labels, object)
    examples: dict[int, int] = {}  # rows of `known`, numbered as they are first shown

    def described(doubt: Doubt, picture: str) -> dict[str, Any]:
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
            "name": doubt.item.id,
            "question": "" if dataset.task == "classification" else doubt.item.question,
            "reason": doubt.reason,
            "picture": picture,
            "candidates": candidates,
        }

    def pictures(items: list[Item], side: int) -> list[str]:
        return list(ahead(lambda item: thumbnail(dataset.picture(item), side, 70), items))

    cases = list(map(described, doubts, pictures([doubt.item for doubt in doubts], IMAGE_SIDE)))
    folders = {os.path.dirname(item.image) for item in (*dataset.pool, *(doubt.item for doubt in doubts))}
    privacy = Privacy(dataset.root / folder for folder in folders)
    privacy.add_ids(doubt.item.id for doubt in doubts)
    shown = pictures([known.items[row] for row in examples], EXAMPLE_SIDE)
    if note := keep_page_that_took_decisions(page.file):
        log.warning("%s", note)
    notes = [privacy.template(text) for text in (*filter(None, [note]), *notes)]
    content = {"title": title, "notes": notes, "command": command, "cases": cases, "examples": shown}
    page.write_text(render(Path(__file__).with_suffix(".html"), privacy, **content))
