"""Finishes predictions. The queries' references join them only here, after the answers are given."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from circles.datasets.items import Dataset, Item
from circles.evaluation.metrics import counted_as, is_right
from circles.pipeline.records import Prediction

LIKELIEST = 5  # labels that `scores` always has
NEGLIGIBLE = 1e-5  # any further label needs this probability


def graded(labelled: Dataset, pool: Mapping[str, Item], predictions: Iterable[Prediction]) -> list[Prediction]:
    """In the order of the queries. `pool` has the examples by id."""
    given = {record.id: record for record in predictions}
    records = []
    for query in labelled.queries:
        if record := given.get(query.id):
            record.references = list(query.references)
            named = counted_as(record.prediction, query, labelled)
            record.named = None if named == record.prediction else named
            record.correct = None if query.answer is None else is_right(named, query, labelled)
            record.examples = [replace(example, label=pool[example.id].answer) for example in record.examples]
            records.append(record)
    return records


def likeliest(probabilities: Mapping[str, float]) -> dict[str, float]:
    ranked = sorted(probabilities.items(), key=lambda pair: -pair[1])
    return {
        str(label): float(f"{value:.6g}")
        for place, (label, value) in enumerate(ranked)
        if place < LIKELIEST or value >= NEGLIGIBLE
    }
