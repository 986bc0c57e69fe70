"""Labelling by any method but the labeller's own classifier: through the stages, as `circles ask` does."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from circles.api.session import Session
from circles.classifiers.successive_halving import MOST_IMAGES
from circles.common.progress import hushed, track
from circles.datasets.items import Item
from circles.evaluation.calibration import Curve
from circles.labelling.embedded import CLASSIFIER
from circles.labelling.evidence import Evidence
from circles.labelling.fits import Arrays, Fits, key_of
from circles.methods.candidates import Candidate, Outcome
from circles.methods.declare import built_in
from circles.pipeline import roles
from circles.pipeline.cross_validation import HeldOutTrials, calls_per_query, margin, outcome_of
from circles.pipeline.records import Decision, HeldOut, Metadata


def other_method(session: Session, fits: Fits, examples_key: str) -> "OtherMethod | None":
    """None if the session's method is the labeller's own classifier, or has chosen that on the examples."""
    if session.cell.found.method is built_in()[CLASSIFIER]:
        return None
    if session.cell.predictions.has(roles.CHOICE):
        decision = _decision(session, fits, examples_key)
        if decision.rival is None and decision.candidates[decision.start] == CLASSIFIER:
            return None
    return OtherMethod(session)


def _decision(session: Session, fits: Fits, examples_key: str) -> Decision:
    """The strategy's choice. One that asked the VLM is kept for that revision of the VLM only."""
    choice, pipeline = session.cell.predictions.parent(roles.CHOICE), session.pipeline
    key = key_of("choice", choice.place, choice.stage.version, examples_key)

    def choose() -> Arrays:
        content = msgspec.json.encode(session.decision)
        return {"json": np.frombuffer(content, np.uint8), "asked": np.array(bool(pipeline.runners.models))}

    if (stored := fits.get(key, choose))["asked"]:
        stored = fits.get(key_of(key, pipeline.compute(choice.parent(roles.MODEL), []).revision), choose)
    decision = msgspec.json.decode(stored["json"].tobytes(), type=Decision)
    pipeline.outputs.setdefault(choice.place, (decision, Metadata()))
    return decision


@dataclass
class OtherMethod:
    session: Session

    @property
    def name(self) -> str:
        if not (decision := self.session.decision):
            return self.session.cell.method.name
        start = decision.candidates[decision.start]
        if decision.rival is None:
            return start
        return ("" if decision.weight is None else f"{start} with ") + decision.candidates[decision.rival]

    @property
    def can_be_tested(self) -> bool:
        """A fold's few images would say nothing about a method that judges all its images together."""
        cell = self.session.cell
        is_costly = calls_per_query(cell.predictions) and not self.session.decision
        return not (is_costly or cell.found.method.together)

    @cached_property
    def evidence(self) -> Evidence:
        items = {item.id: item for item in self.session.dataset.pool}
        return Evidence.of(
            (
                item.id,
                str(item.answer),
                trial.right,
                trial.confidence or 0.0,
                np.nan if trial.chance_of_truth is None else trial.chance_of_truth,
                item.split_group,
                trial.stands_for,
            )
            for trial in self._tested[1]
            for item in [items[trial.id]]
        )

    def outcomes(self, items: Sequence[Item]) -> list[Outcome]:
        def predicted(batch: list[Item]) -> list[Outcome]:
            with hushed():
                return list(map(self._calibrated, map(outcome_of, self.session.predict(batch))))

        outcomes = (outcome for batch in self.session.batches(items) for outcome in predicted(batch))
        return list(track(outcomes, len(items), "Labelling"))

    def _calibrated(self, outcome: Outcome) -> Outcome:
        curve, confidence = self._tested[0], outcome.confidence
        if confidence is None and curve:
            confidence = float(curve(margin(outcome)))
        return Outcome(outcome.prediction, outcome.scores, confidence)

    @cached_property
    def _tested(self) -> tuple[Curve | None, list[HeldOut]]:
        session, cell = self.session, self.session.cell
        if decision := session.decision:
            return None, decision.held_out
        if not self.can_be_tested:
            return None, []
        trials = HeldOutTrials(
            session.dataset, session.pipeline.runners, [Candidate(cell.method.name)], [cell.predictions]
        )
        outcomes = trials.run(0, range(min(trials.size, MOST_IMAGES))) or []
        return trials.calibrate({image: (outcome, 1.0) for image, outcome in enumerate(outcomes)})
