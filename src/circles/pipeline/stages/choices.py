"""Fits a strategy: it tries its candidates on held-out pool images, and chooses."""

from dataclasses import replace
from typing import Any

from circles.datasets.items import Dataset
from circles.methods.kinds import Strategy
from circles.pipeline import roles
from circles.pipeline.artifacts import Artifact, Stage
from circles.pipeline.calls import MethodSettings, method_of, method_version
from circles.pipeline.cross_validation import HeldOutTrials
from circles.pipeline.folds import decision_by_fold
from circles.pipeline.job import Job
from circles.pipeline.outputs import single
from circles.pipeline.records import Decision, Stored
from circles.pipeline.stages import weights
from circles.pipeline.stages.baselines import require_examples
from circles.pipeline.stages.sources import entry_of


class Budget(Stored):
    trial_calls: int


@decision_by_fold
def choose(job: Job[MethodSettings]) -> Decision:
    strategy, arguments = method_of(job.artifact), job.settings.arguments
    assert isinstance(strategy, Strategy)
    arguments = {key: arguments[key] for key in strategy.keywords}
    candidates = strategy.candidates(job.artifact.has(roles.MODEL), **arguments)
    trials = HeldOutTrials(pool_of(job), job.runners, candidates, list(job.artifact.recipes.values()))
    choice = strategy.fit(trials, **arguments)
    curve, held_out = trials.calibrate(choice.held_out)
    return Decision(
        explanation=choice.explanation,
        candidates=list(map(str, candidates)),
        start=choice.start,
        rival=choice.rival,
        weight=choice.weight,
        curve=(curve.slope, curve.intercept) if curve else None,
        held_out=held_out,
        notes=trials.notes,
    )


def pool_of(job: Job[MethodSettings]) -> Dataset:
    """The data set as the strategy sees it. Its candidates then take that pool as it is."""
    job.lend_revisions(parent for parent in job.artifact.inputs.values() if parent.stage is weights.STAGE)
    _, pool = job.settings.pool.apply(job.dataset)
    require_examples(len(pool))
    return replace(job.dataset, pool=pool, queries=[])


def _calls(artifact: Artifact[MethodSettings, Any]) -> int:
    return Budget.restored(artifact.settings.arguments).trial_calls * (entry_of(artifact).folds or 1)


STAGE = Stage(
    "choices",
    MethodSettings,
    single("choice.json", Decision),
    choose,
    of_pool=True,
    method_version=method_version,
    calls=_calls,
    load=lambda _: 12,
)
