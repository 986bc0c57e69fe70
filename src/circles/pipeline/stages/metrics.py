"""Scores a cell's predictions."""

from circles.evaluation.metrics import counted_as, score
from circles.pipeline import roles
from circles.pipeline.artifacts import Stage
from circles.pipeline.diagnostics import diagnose, pool_seen
from circles.pipeline.job import Job
from circles.pipeline.outputs import single
from circles.pipeline.records import Interval, Metrics, Stored


class MetricSettings(Stored):
    scoring: str


def metrics(job: Job[MetricSettings]) -> Metrics:
    dataset, by_id, predictions = job.labelled, job.by_id(roles.PREDICTIONS), job.artifact.parent(roles.PREDICTIONS)
    scores = score(dataset, {query_id: record.prediction for query_id, record in by_id.items()}, job.settings.scoring)
    records = [by_id[query.id] for query in dataset.queries]
    confidences = [by_id[query_id].confidence for query_id in scores.ids]
    return Metrics(
        totals={metric: Interval(**estimate._asdict()) for metric, estimate in scores.totals.items()},
        ids=scores.ids,
        per_query=scores.per_query,
        tokens=[record.tokens for record in records],
        diagnostics=diagnose(dataset, records, pool_seen(predictions, dataset), job.settings.scoring),
        notes=job.about_of(predictions).notes,
        confidences=confidences if any(confidence is not None for confidence in confidences) else [],
        answers=[
            counted_as(by_id[query.id].prediction, query, dataset, job.settings.scoring) for query in dataset.queries
        ],
        fallbacks=[record.id for record in records if record.fallback],
    )


STAGE = Stage("metrics", MetricSettings, single("metrics.json", Metrics), metrics, from_results=True, version=2)
