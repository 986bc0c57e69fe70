"""Wide tables with a number per cell: the scores, their spread over repeats, and the tokens per query."""

import numpy as np

from circles.evaluation import statistics
from circles.evaluation.metrics import clusters_of
from circles.experiments.results import Measure, Measures, Result, main_metric, mean_per_cent
from circles.experiments.view import Columns, View


def mean_and_deviation(result: Result) -> Measures:
    """The mean and the standard deviation of the score, over the repeats."""
    if not result.is_scored:
        return {}
    metric = main_metric(result.task)
    spread = statistics.deviation([100 * run.totals[metric].value for run in result.runs])
    return {
        metric: mean_per_cent(result.per_seed(metric).mean(axis=0), result.clusters),
        f"{metric}_sd": Measure(spread, len(result.scores)),
    }


def tokens_per_query(result: Result) -> Measures:
    if np.isnan(result.tokens).any():
        return {"tokens": Measure(statistics.Estimate(np.nan, np.nan, np.nan), len(result.tokens))}
    return {"tokens": Measure(statistics.mean(result.tokens, clusters_of(result.data().queries)), len(result.tokens))}


VIEWS = {
    "scores": View(table=Columns(averages=True), for_grids=True),
    "repeats": View(mean_and_deviation, Columns(lambda task: [main_metric(task), f"{main_metric(task)}_sd"])),
    "tokens": View(tokens_per_query, Columns(lambda _: ["tokens"], lowest_is_best=True, decimals=0), for_grids=True),
}
