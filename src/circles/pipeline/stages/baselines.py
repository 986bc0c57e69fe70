"""Answers by a classifier, with no prompt of examples."""

from collections.abc import Mapping
from numbers import Integral, Real

from circles.errors import NotApplicable
from circles.methods.items import Example, MarginVerdict, Verdict
from circles.pipeline import roles
from circles.pipeline.artifacts import Stage
from circles.pipeline.calls import Call, MethodSettings, method_version
from circles.pipeline.folds import records_by_fold
from circles.pipeline.grading import graded, likeliest
from circles.pipeline.job import Job
from circles.pipeline.outputs import lines
from circles.pipeline.records import STORED_LABELS, Prediction, added

EXPECTED = "a text, or a Verdict whose scores map labels to probabilities, and whose examples are pool rows"


@records_by_fold
def baselines(job: Job[MethodSettings]) -> list[Prediction]:
    call, captions = Call(job, require_examples), job.by_id(roles.CAPTIONS)
    ranked = job.settings.ranked_labels or STORED_LABELS
    records = []
    for query, result in zip(job.dataset.queries, call.predict(EXPECTED), strict=True):
        verdict = result if isinstance(result, Verdict) else Verdict(result)
        if not _is_sound(verdict, len(call.pool)):
            raise call.mistake(EXPECTED)
        record = Prediction.of(query, str(verdict.prediction))
        record.examples = [call.record_of(Example(row), query) for row in verdict.examples]
        record.scores = likeliest(verdict.scores) if verdict.scores else None
        record.confidence = None if verdict.confidence is None else round(float(verdict.confidence), 6)
        record.ranking = None if verdict.ranking is None else list(map(str, verdict.ranking))[:ranked]
        record.margin_quantile = verdict.margin_quantile if isinstance(verdict, MarginVerdict) else None
        spent = added(call.tokens[query.id], captions[query.id].tokens if captions else 0)
        record.selection_tokens = spent or None
        records.append(record)
    return graded(job.labelled, job.examples_by_id(), records)


def require_examples(pool_size: int) -> None:
    if not pool_size:
        raise NotApplicable("no example is left in the pool")


def _is_sound(verdict: Verdict, pool_size: int) -> bool:
    if not (isinstance(verdict.prediction, str) and isinstance(verdict.scores, Mapping | None)):
        return False
    probabilities = [verdict.confidence or 0, *(verdict.scores or {}).values()]
    return all(
        isinstance(probability, Real) and 0 <= float(probability) <= 1 + 1e-6 for probability in probabilities
    ) and all(isinstance(row, Integral) and 0 <= int(row) < pool_size for row in verdict.examples)


STAGE = Stage(
    "baselines", MethodSettings, lines("predictions.jsonl", Prediction), baselines, method_version=method_version
)
