"""Answers each query with the stand-in learners, from its selected examples. No model is asked."""

import numpy as np
from msgspec.structs import asdict

from circles.evaluation import learners
from circles.methods.items import Joiner
from circles.pipeline import roles
from circles.pipeline.answer_prompt import draws_of, with_shuffled_labels
from circles.pipeline.artifacts import Stage
from circles.pipeline.diagnostics import ExampleLabels
from circles.pipeline.grading import graded
from circles.pipeline.job import Job
from circles.pipeline.outputs import Output, lines
from circles.pipeline.records import Prediction, StandInPrediction, Stored


class LearnerSettings(Stored):
    """The controls, which change the examples for the learners as they do for a VLM."""

    example_images: bool = True
    shuffled_labels: tuple[int, int] | None = None  # the shuffle's seed and repeat


def stand_in_predictions(job: Job[LearnerSettings]) -> list[Prediction]:
    dataset, selections, of_rices = job.dataset, job.by_id(roles.RETRIEVAL), job.by_id(roles.RICES)
    pool_vectors, query_vectors = _image_vectors(job)
    rows, labels = {item.id: row for row, item in enumerate(dataset.pool)}, ExampleLabels(dataset)
    records: list[Prediction] = []
    for query, vector in zip(dataset.queries, query_vectors, strict=True):
        ids = [example.id for example in selections[query.id].examples]
        nearest = {example.id for example in of_rices[query.id].examples}
        record = StandInPrediction(
            **asdict(Prediction.of(query, "")) | asdict(selections[query.id]),
            vote="",
            shared_with_rices=sum(example_id in nearest for example_id in ids),
        )
        if shuffle := job.settings.shuffled_labels:
            record.examples = with_shuffled_labels(record.examples, labels.shown(record), draws_of(query, *shuffle))
        if shown := labels.shown(record):
            # The learners count two spellings of an answer as one label, and reply with an example's own spelling.
            keys, vectors = list(map(labels.same, shown)), pool_vectors[[rows[example_id] for example_id in ids]]
            voted = learners.vote(keys)
            fitted = learners.ridge(vectors, keys, vector) if job.settings.example_images else voted
            record.vote, record.prediction = shown[keys.index(voted)], shown[keys.index(fitted)]
        records.append(record)
    return graded(job.labelled, labels.pool, records)


def _image_vectors(job: Job[LearnerSettings]) -> tuple[np.ndarray, np.ndarray]:
    """The pool's and the queries' vectors, from all encoders."""
    parts = [job.input(roles.EMBEDDINGS)]
    while further := job.optional(roles.further_embeddings(len(parts) - 1)):
        parts.append(further)
    pools, queries = ([part[side] for part in parts] for side in ("pool_image", "query_image"))
    joiner = Joiner.fit(pools)
    return joiner.join(pools), joiner.join(queries)


OUTPUT: Output[list[Prediction]] = lines("learners.jsonl", StandInPrediction)
STAGE = Stage("learners", LearnerSettings, OUTPUT, stand_in_predictions)
