"""Scores a cell's predictions."""

from circles.evaluation import own_metric
from circles.evaluation.metrics import Scores, clusters_of, counted_as, score
from circles.evaluation.statistics import mean_score
from circles.pipeline import roles
from circles.pipeline.artifacts import Stage
from circles.pipeline.diagnostics import diagnose, pool_seen
from circles.pipeline.job import Job
from circles.pipeline.outputs import single
from circles.pipeline.records import Interval, Metrics, Stored


class MetricSettings(Stored):
    scoring: str
    own: str | None = None  # a user's function, without its folder


def metrics(job: Job[MetricSettings]) -> Metrics:
    dataset, by_id, predictions = job.labelled, job.by_id(roles.PREDICTIONS), job.artifact.parent(roles.PREDICTIONS)
    replies, links = {query_id: record.prediction for query_id, record in by_id.items()}, _links(job)
    scores = score(dataset, replies, job.settings.scoring, links)
    if job.settings.own and scores.ids:
        scores = _with_own_metric(scores, job)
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
        links=links,
    )


def _links(job: Job[MetricSettings]) -> list[tuple[str, str]]:
    records = job.input(roles.PREDICTIONS) if job.labelled.has_folds else []
    return [(record.id, example.id) for record in records for example in record.examples]


def _with_own_metric(scores: Scores, job: Job[MetricSettings]) -> Scores:
    """The user's metric comes first, because it is the one that is tested."""
    dataset, by_id, function = job.labelled, job.by_id(roles.PREDICTIONS), job.artifact.unhashed.function
    queries = [query for query in dataset.queries if query.answer is not None]
    answers = [counted_as(by_id[query.id].prediction, query, dataset, job.settings.scoring) for query in queries]
    name, values = own_metric.name_of(function), own_metric.scores(function, queries, answers)
    total = mean_score(values, clusters_of(queries, _links(job)))
    return Scores(scores.ids, {name: values} | scores.per_query, {name: total} | scores.totals)


STAGE = Stage("metrics", MetricSettings, single("metrics.json", Metrics), metrics, from_results=True, version=2)
