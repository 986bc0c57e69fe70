"""Which examples the methods select and how the model uses them, beside the levels of chance and of RICES."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from circles.evaluation import statistics
from circles.evaluation.metrics import clusters_of
from circles.experiments.grids import PAIR
from circles.experiments.results import Measure, Measures, Result, Results, mean_per_cent
from circles.experiments.view import Detail, View
from circles.pipeline.diagnostics import BY_CHANCE, COUNTS, OF_NEIGHBOURS

if TYPE_CHECKING:
    import pandas as pd

ALWAYS_IN_RICES = {"fallbacks": 0.0, "sent_to_vlm": 100.0}  # it needs no caption, and always asks the VLM


def measures(result: Result) -> Measures:
    all_clusters = clusters_of(result.data().queries, result.links)

    def measure(name: str) -> Measure:
        values = result.diagnostic(name)[0]
        values, clusters = values[~np.isnan(values)], all_clusters[~np.isnan(values)]
        if name in COUNTS:
            return Measure(statistics.mean(values, clusters), len(values))
        return mean_per_cent(values, clusters)

    return {name: measure(name) for name in result.runs[0].diagnostics if not name.endswith((BY_CHANCE, OF_NEIGHBOURS))}


def _mean_level(result: Result | None, name: str, suffix: str = "") -> float:
    values = result.diagnostic(name + suffix) if result else np.array([])
    return math.nan if np.isnan(values).all() else float(np.nanmean(values)) * (1 if name in COUNTS else 100)


def _level_of_rices(result: Result, name: str, rows: list[Result]) -> float:
    """From the row of RICES if the experiment has one, or else from this row's nearest neighbours."""
    rices = (row for row in rows if (row.dataset, row.model, row.method) == (result.dataset, result.model, PAIR[0]))
    levels = _mean_level(next(rices, None), name), _mean_level(result, name, OF_NEIGHBOURS)
    return next((level for level in levels if not math.isnan(level)), ALWAYS_IN_RICES.get(name, math.nan))


def listing(results: Results) -> pd.DataFrame:
    from circles.reporting import long_tables

    long = long_tables.long(results.rows, VIEWS["diagnostics"]).dropna(subset="value")
    measured = list(zip(long.index, long["metric"], strict=True))
    return long.assign(
        chance=[_mean_level(result, name, BY_CHANCE) for result, name in measured],
        rices=[_level_of_rices(result, name, results.rows) for result, name in measured],
    )


def details(results: Results) -> list[Detail]:
    import pandas as pd

    def shown(row: Any) -> dict[str, Any]:
        levels = {"by chance": row.chance, "RICES": row.rices}
        return {
            "diagnostic": row.metric.replace("_", " ") + ("" if row.metric in COUNTS else " (%)"),
            "model": row.model,
            "method": row.method + results.shown.mark(row.method),
            "value (95% interval)": f"{row.value:.1f} ({row.low:.1f} to {row.high:.1f})",
            **{name: "" if math.isnan(level) else f"{level:.1f}" for name, level in levels.items()},
            "queries": row.n,
        }

    return [
        (
            str(dataset),
            pd.DataFrame([shown(row) for _, group in rows.groupby("metric", sort=False) for row in group.itertuples()]),
        )
        for dataset, rows in listing(results).groupby("dataset", sort=False)
    ]


VIEWS = {"diagnostics": View(measures, listing=listing, details=details)}
