"""What the methods select, with the accuracy of the stand-in learners. Its table is built in selection_table.py."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from circles.experiments import selection_scores
from circles.experiments.results import Results
from circles.experiments.view import View
from circles.pipeline.artifacts import NO_MODEL

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from circles.experiments.view import Size

DRAWN = ("precision", "coverage", "vote", "ridge", "ridge_worst_group", "exact_counterfactual")


def plot(long: pd.DataFrame, results: Results, size: Size) -> Figure:
    """A grid gets lines along its first setting. Methods alone get a row each."""
    from circles.reporting import plotting

    scores = long[long["metric"].isin(DRAWN)]
    if not (varied := list(dict.fromkeys(key for row in results.spec.rows for key in row.varied))):
        return _rows_of_methods(scores, results, size)
    by = ["method", *varied[1:], *["model"] * (len(set(scores["model"]) - {NO_MODEL}) > 1)]
    return plotting.lines(scores, varied[0], results.shown(varied[0]), by, results.shown, size, by_model=False)


def _rows_of_methods(scores: pd.DataFrame, results: Results, size: Size) -> Figure:
    from circles.reporting import plotting
    from circles.reporting.sizes import PAGE, em, width_of, wrapped

    shown, has_several_models = results.shown, len(set(scores["model"]) - {NO_MODEL}) > 1
    scores = scores.assign(
        name=[
            shown(method) + f", {shown(model)}" * (has_several_models and model != NO_MODEL)
            for method, model in zip(scores["method"], scores["model"], strict=True)
        ]
    )
    width, names = size.width or PAGE, list(scores["name"].unique())
    labels = [wrapped(name, 0.4 * width, most_lines=2) for name in names]
    room = width - max(width_of(line) for label in labels for line in label.splitlines()) - 2 * em()
    datasets = [rows for _, rows in scores.groupby("dataset", sort=False)]
    most = max(rows["metric"].nunique() for rows in datasets)
    columns = math.ceil(most / math.ceil(most / min(4, max(1, int(room / (7.5 * em()))))))
    bands = [math.ceil(rows["metric"].nunique() / columns) for rows in datasets]
    row_height = (1.4 + max(label.count("\n") for label in labels)) * em()
    heights = [count * (len(names) * row_height + 5 * em()) + 2 * em() for count in bands]
    figure = plotting.Figure(figsize=(width, size.height or sum(heights) + 2 * em()))
    styles = plotting.styles_by_name(map(shown, scores["method"]), shown)
    parts = figure.subfigures(len(datasets), squeeze=False, height_ratios=heights).flat
    for part, rows, count in zip(parts, datasets, bands, strict=True):
        part.suptitle(wrapped(shown(rows["dataset"].iloc[0]), 0.95 * width))
        metrics = [metric for metric in DRAWN if metric in set(rows["metric"])]
        for place, metric in enumerate(metrics):
            axes, panel = part.add_subplot(count, columns, place + 1), rows[rows["metric"] == metric]
            for name, point in panel.groupby("name", sort=False):
                style = styles[shown(point["method"].iloc[0])] | {"linestyle": "none", "clip_on": False}
                axes.errorbar(point["value"], [names.index(name)], xerr=plotting.errors(point), elinewidth=0.6, **style)
            axes.set_yticks(range(len(names)), labels if place % columns == 0 else [""] * len(names))
            axes.set_ylim(len(names) - 0.5, -0.5)
            axes.set_xlabel(wrapped(plotting.metric_label(panel, shown), room / columns))
    figure.supxlabel(plotting.BARS)
    return figure


VIEWS = {"selection": View(selection_scores.measures, plot=plot, of_selections=True, for_grids=True)}
