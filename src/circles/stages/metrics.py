"""The metrics stage."""

from circles.errors import CirclesError
from circles.records import Record, tokens_spent
from circles.scoring.diagnostics import diagnose
from circles.scoring.metrics import score
from circles.stages.job import Job


def metrics(job: Job) -> Record:
    dataset, by_id = job.labelled, job.records("predictions")
    try:
        scores = score(dataset, {id: record["prediction"] for id, record in by_id.items()}, job.settings["scoring"])
    except CirclesError as error:
        raise CirclesError(
            f"{job.artifact.inputs['predictions'].output} is incomplete. Delete it and run again. {error}"
        ) from None
    records = [by_id[query.id] for query in dataset.queries]
    return {
        "totals": {metric: estimate._asdict() for metric, estimate in scores.totals.items()},
        "ids": scores.ids,
        "per_query": scores.per_query,
        "tokens": list(map(tokens_spent, records)),
        "cut_off": sum(record.get("cut_off", False) for record in records),
        "diagnostics": diagnose(dataset, records),
    }
