"""Answers the queries in the way that a strategy chose."""

from msgspec.structs import replace

from circles.datasets.items import Item
from circles.evaluation.calibration import Curve
from circles.methods.candidates import could_change, fuse
from circles.pipeline import roles
from circles.pipeline.artifacts import Stage
from circles.pipeline.calls import MethodSettings
from circles.pipeline.cross_validation import allow_images, calls_per_query, margin, outcome_of
from circles.pipeline.folds import records_by_fold
from circles.pipeline.grading import graded, likeliest
from circles.pipeline.in_memory import FittedPipeline
from circles.pipeline.job import Job
from circles.pipeline.outputs import lines
from circles.pipeline.records import Prediction
from circles.pipeline.stages.choices import pool_of


@records_by_fold
def decisions(job: Job[MethodSettings]) -> list[Prediction]:
    choice, recipes, queries = job.input(roles.CHOICE), list(job.artifact.recipes.values()), job.labelled.queries
    pipeline = pipeline_of(job)
    allow_images(job.runners, recipes)
    job.about.notes = [choice.explanation, *choice.notes]
    alone = choice.rival if choice.rival is not None and choice.weight is None else choice.start
    records: list[Prediction] = pipeline.compute(recipes[alone], queries, job.dataset.in_memory)
    if choice.rival is not None and (weight := choice.weight) is not None:
        unsure = [
            query for query, first in zip(queries, records, strict=True) if could_change(outcome_of(first), weight)
        ]
        asked = pipeline.compute(recipes[choice.rival], unsure, job.dataset.in_memory) if unsure else []
        seconds = {record.id: record for record in asked}
        records = [_fused(first, seconds.get(first.id), weight) for first in records]
    if choice.curve:
        for record in records:
            record.confidence = round(float(Curve(*choice.curve)(margin(outcome_of(record)))), 6)
    if job.settings.pool.label_noise:
        noisy = {item.id: item.answer for item in set(pipeline.dataset.pool) - set(job.dataset.pool)}
        for example in (example for record in records for example in record.examples):
            example.shown = example.shown or noisy.get(example.id)
    return graded(job.labelled, job.examples_by_id(), records)


def pipeline_of(job: Job[MethodSettings]) -> FittedPipeline:
    """Where the strategy's candidates are fitted."""
    return job.fitted(lambda: FittedPipeline(pool_of(job), job.runners), _add)


def _add(pipeline: FittedPipeline, examples: list[Item]) -> FittedPipeline:
    pipeline.add(examples, {})  # It already sees the images of the pipeline that it was made from.
    return pipeline


def _fused(first: Prediction, second: Prediction | None, weight: float) -> Prediction:
    if second is None:
        return replace(first, deferred=False)
    joint = fuse(outcome_of(first), outcome_of(second), weight)
    return replace(second, prediction=joint.prediction, scores=likeliest(joint.scores or {}), deferred=True)


STAGE = Stage(
    "decisions",
    MethodSettings,
    lines("predictions.jsonl", Prediction),
    decisions,
    calls=lambda artifact: max(map(calls_per_query, artifact.recipes.values())),
    load=lambda artifact: sum(recipe.stage.load(recipe) for recipe in artifact.recipes.values()),
)
