"""Labels many images, and says which answers to trust."""

import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from circles.api.session import Session, report
from circles.classifiers.successive_halving import MOST_IMAGES
from circles.common.progress import hushed
from circles.datasets.items import Item
from circles.errors import CirclesError
from circles.evaluation.calibration import Curve, Novelty, conformal_floor, images_needed
from circles.images.decoding import Checked, check, is_large_jpeg, read_bytes
from circles.images.inspection import inspect
from circles.methods.candidates import Candidate
from circles.pipeline.cross_validation import HeldOutTrials, calls_per_query, margin, outcome_of
from circles.pipeline.records import HeldOut, Prediction

CHECKED_AT_ONCE = 1024
UNSURE, UNLIKE, UNMEASURED = "low confidence", "unlike any example", "the method gives no confidence"
UNREADABLE, KNOWN = "unreadable", "labelled in the data"


@dataclass
class Labelled:
    image: str
    label: str = ""
    confidence: float | None = None
    candidates: Sequence[str] = ()
    doubts: Sequence[str] = ()  # why it needs a look
    remark: str = ""
    scores: dict[str, float] = field(default_factory=dict)
    item: Item | None = None
    vector: np.ndarray | None = None


class Labeller:
    def __init__(self, session: Session, question: str | None, coverage: float, threshold: float) -> None:
        self.session, self.coverage, self.threshold = session, coverage, threshold
        self.question, pool = session.question(question), session.dataset.pool
        self.has_classes = session.dataset.task == "classification"
        given = {
            (item.digest, str(item.answer))
            for item in pool
            if item.label_source != "predicted" and (self.has_classes or item.question == self.question)
        }
        labels_of = Counter(digest for digest, _ in given)
        self._known = {digest: label for digest, label in given if labels_of[digest] == 1}
        trusted = [item.label_source == "sampled" for item in pool]
        self._novelty = Novelty.fit(session.pool_vectors, [item.split_group for item in pool], trusted)
        # A fold's few images would say nothing about a method that judges all its queries together.
        is_costly = calls_per_query(session.cell.predictions) and not session.decision
        self.can_be_tried = not (is_costly or session.cell.found.method.together)
        self._curve, self.held_out = self._tried()
        scored = [trial for trial in self.held_out if self.has_classes and trial.chance_of_truth is not None]
        self.floor = conformal_floor(
            [trial.chance_of_truth or 0 for trial in scored], [trial.stands_for for trial in scored], coverage
        )

    def _tried(self) -> tuple[Curve | None, list[HeldOut]]:
        """A method that asks the VLM is tried on the pool only if it does so itself."""
        session, planned = self.session, self.session.cell.predictions
        if decision := session.decision:
            return None, decision.held_out
        if not self.can_be_tried:
            return None, []
        trials = HeldOutTrials(
            session.dataset, session.pipeline.runners, [Candidate(session.cell.method.name)], [planned]
        )
        outcomes = trials.run(0, range(min(trials.size, MOST_IMAGES))) or []
        return trials.calibrate({image: (outcome, 1.0) for image, outcome in enumerate(outcomes)})

    @cached_property
    def untried_classes(self) -> dict[str, int]:
        """The classes of which no example can be held out, each with the number of examples that it lacks."""
        pool = self.session.dataset.pool
        fair, trained = (
            Counter(label for label, _ in {(item.answer, item.split_group) for item in items})
            for items in ([item for item in pool if item.label_source == "sampled"], pool)
        )
        missing = {label: max(1 - fair[label], 2 - trained[label]) for label in self.session.dataset.classes}
        return {label: count for label, count in missing.items() if count > 0}

    def examples_missing(self) -> int:
        """How many more examples a promise of coverage needs. With two examples of a class, either can be held out."""
        untried = self.untried_classes
        return sum(untried.values()) + max(0, images_needed(self.coverage) - len(self.held_out) - 2 * len(untried))

    def label(self, files: Iterable[str]) -> Iterator[Labelled]:
        files = list(files)
        rendering = self.session.dataset.rendering
        # All are looked at first, so that a stop comes before the first label.
        # A large JPEG can't cause one. It is checked just before it is embedded, so that it is decoded only once.
        chunks = self.session.batches(itertools.filterfalse(is_large_jpeg, files), CHECKED_AT_ONCE)
        seen = (pair for chunk in chunks for pair in self._checked(chunk).items())
        report(rendering.check_new({file: image for file, image in seen if image.values or image.pages > 1}))
        for batch in self.session.batches(files):
            checked = rendering.applied(self._checked(batch))
            items = [
                Item(file, os.path.abspath(file), self.question, digest=checked[file].digest)
                for file in batch
                if file in checked
            ]
            with hushed():
                done = self._answers(items)
            yield from (done.get(file) or Labelled(file, doubts=[UNREADABLE], remark=_fault(file)) for file in batch)

    def _checked(self, files: list[str]) -> dict[str, Checked]:
        with hushed():
            return inspect(Path(), files, self.session.pipeline.runners.cache)[0]

    def _answers(self, items: list[Item]) -> dict[str, Labelled]:
        done = {
            item.id: Labelled(item.id, label, 1.0, [label], remark=KNOWN)
            for item in items
            if (label := self._known.get(item.digest))
        }
        if new := [item for item in items if item.id not in done]:
            records, vectors = self.session.predict(new), self.session.vectors(new)
            for item, record, vector, unlike in zip(
                new, records, vectors, self._novelty.is_unlike(vectors), strict=True
            ):
                done[item.id] = self._judged(item, record, vector.copy(), unlike)
        return done

    def _judged(self, item: Item, record: Prediction, vector: np.ndarray, unlike: bool) -> Labelled:
        confidence = record.confidence
        if confidence is None and self._curve:
            confidence = float(self._curve(margin(outcome_of(record))))
        doubts = [UNLIKE] if unlike else []
        doubts += [UNMEASURED] if confidence is None else [UNSURE] if confidence < self.threshold else []
        scores = record.scores or {}
        return Labelled(
            item.id, record.prediction, confidence, self._candidates(record), doubts, "", scores, item, vector
        )

    def _candidates(self, record: Prediction) -> list[str]:
        if not (self.has_classes and record.scores):
            return []
        if self.floor is None:  # no promise: the best labels until their own scores add up to the coverage
            before = itertools.accumulate(record.scores.values(), initial=0.0)
            return [label for label, covered in zip(record.scores, before, strict=False) if covered < self.coverage]
        labels = [*record.scores, *(self.session.dataset.classes if not self.floor else ())]
        return list(
            dict.fromkeys(
                [record.prediction, *(label for label in labels if record.scores.get(label, 0) >= self.floor)]
            )
        )


def _fault(file: str) -> str:
    try:
        check(read_bytes(file), file)
    except CirclesError as error:
        return str(error).removeprefix(f"{file}: ")
    return "it changed while it was read"
