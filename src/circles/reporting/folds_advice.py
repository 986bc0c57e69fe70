"""The note under a table that offers `folds`, where few queries have left a comparison undecided."""

from collections.abc import Iterable, Iterator, Sequence

from circles.datasets import groups
from circles.experiments.results import Result, Results, computed
from circles.models.usage import money
from circles.pipeline import roles
from circles.pipeline.stages.sources import entry_of

FOLDS = 5
FEW_QUERIES = 2000  # with more, a difference of about two points can be detected
WORTH_IT = 1.25  # how many times more queries `folds` must give


def folds_advice(results: Results, undecided: Iterable[Result]) -> Iterator[str]:
    for name, result in {result.dataset: result for result in undecided}.items():
        items, dataset, scored = result.cells[0].parent(roles.ITEMS), result.data(), len(result.queries)
        entry = entry_of(items)
        # A preset keeps its official split, and whoever sets `limit` wants few queries.
        if entry.preset or entry.folds or items.settings.limit or scored >= FEW_QUERIES:
            continue
        labelled = [item for item in (*dataset.pool, *result.queries) if item.label_source == "sampled"]
        if len(labelled) >= WORTH_IT * scored and groups.count(labelled) >= FOLDS:
            place = "in place of `holdout` in" if entry.holdout else "to"
            cost = _cost(
                results, [row for row in results.rows if row.dataset == name], len(labelled) / len(dataset.queries)
            )
            yield (
                f"To score all {len(labelled):,} labelled rows of {results.shown(name)}, and not only {scored:,}, "
                f"add `folds: {FOLDS}` {place} its entry under `datasets`. {cost}. No image is embedded again."
            )


def _cost(results: Results, rows: Sequence[Result], growth: float) -> str:
    """What the rows would cost with `growth` times the queries. A choice made on the pool is made in each fold."""
    tallies = {place: tally for row in rows for place, tally in row.replies.items()}
    if not tallies:
        return "That takes no model call"
    on_the_pool = {made.place for made in computed(cell for row in rows for cell in row.cells) if made.stage.of_pool}
    times = {place: FOLDS if place in on_the_pool else growth for place in tallies}
    calls = sum(times[place] * tally.replies for place, tally in tallies.items())
    costs = {place: tally.cost(results.spec.prices) for place, tally in tallies.items()}
    total = sum(times[place] * (cost or 0) for place, cost in costs.items())
    price = "" if None in costs.values() else f" and costs about {money(total)}"
    made = sum(tally.replies for tally in tallies.values())
    return f"That takes about {calls:,.0f} model calls (this table took {made:,}){price}"
