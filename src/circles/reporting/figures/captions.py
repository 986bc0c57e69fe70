"""Figure 5: a bar for each of the two styles of caption."""

from __future__ import annotations

from typing import TYPE_CHECKING

from circles.experiments.results import WORST_GROUP, Results
from circles.experiments.view import View

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from circles.experiments.view import Size


def plot(long: pd.DataFrame, results: Results, size: Size) -> Figure:
    from circles.reporting import plotting

    scores, shown, em = plotting.main_scores(long, results, "f1", WORST_GROUP), results.shown, plotting.em()
    datasets, models = scores.groupby("dataset", sort=False), list(scores["model"].unique())
    width, height = size.width or plotting.COLUMN, len(datasets) * (3.2 * len(models) + 5) * em + 4 * em
    figure = plotting.Figure(figsize=(width, size.height or height))
    columns = datasets["metric"].nunique().max()
    grid = figure.subplots(
        len(datasets), columns, sharex="row", sharey=True, squeeze=False, gridspec_kw={"wspace": 0.1}
    )
    for row, (dataset, dataset_scores) in zip(grid, datasets, strict=True):
        metrics = dataset_scores.groupby("metric", sort=False)
        for axes, (_, panel) in zip(row, metrics, strict=False):
            _bars(axes, panel, models, results)
            axes.set_title(plotting.wrapped(shown(str(dataset)), 0.6 * width / columns))
            axes.set_xlabel(plotting.metric_label(panel, shown))
        for unused in row[len(metrics) :]:
            unused.set_visible(False)
    names = [plotting.wrapped(shown(model), 0.25 * width, "small") for model in models]
    grid[0, 0].set(yticks=range(len(models)), yticklabels=names, ylim=(len(models) - 0.5, -0.5))
    plotting.legend(figure, "Lines: 95% intervals")
    return figure


def _bars(axes: Axes, panel: pd.DataFrame, models: list[str], results: Results) -> None:
    """The values are written beside the axes, where they overlap no interval."""
    from matplotlib.colors import to_rgba

    from circles.reporting import plotting

    for side, ((caption_style, bars), style) in enumerate(
        zip(panel.groupby("captions", sort=False), plotting.styles(), strict=False)
    ):
        places = bars["model"].map(models.index).to_numpy() + 0.4 * (side - 0.5)
        axes.barh(
            places,
            bars["value"].to_numpy(),
            0.36,
            xerr=plotting.errors(bars).tolist(),
            label=results.shown("captions", caption_style) + results.shown.mark(bars["method"].iloc[0]),
            color=to_rgba(style["color"], 0.2 if side else 0.7),
            edgecolor=style["color"],
            hatch="////" * side,
            linewidth=0.6,
            error_kw={"elinewidth": 0.8},
        )
        for place, value in zip(places, bars["value"], strict=True):
            axes.text(1.01, place, f"{value:.1f}", transform=axes.get_yaxis_transform(), va="center", fontsize="small")
    axes.grid(False, axis="y")
    axes.tick_params(left=False)


VIEWS = {"captions": View(plot=plot)}
