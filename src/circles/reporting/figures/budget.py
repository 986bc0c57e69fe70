"""Figure 6: scores against the numbers of neighbours, counterfactual examples and attributes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from circles.experiments.results import Results
from circles.experiments.view import View

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

    from circles.experiments.names import Names
    from circles.experiments.view import Size


def plot(long: pd.DataFrame, results: Results, size: Size) -> Figure:
    from circles.reporting import plotting

    scores, shown, em = (
        plotting.main_scores(long, results).astype({"ir": int, "cir": int}),
        results.shown,
        plotting.em(),
    )
    groups, width = scores.groupby(["dataset", "model"], sort=False), size.width or plotting.PAGE
    side_by_side = width > 50 * em
    figure = plotting.Figure(figsize=(width, size.height or (21 if side_by_side else 36) * em * len(groups)))
    first_axes: dict[object, Axes] = {}
    for part, ((dataset, model), group) in zip(figure.subfigures(len(groups), squeeze=False).flat, groups, strict=True):
        lines_part, heatmaps_part = (
            part.subfigures(1, 2, width_ratios=[4, 5]) if side_by_side else part.subfigures(2, height_ratios=[3, 2])
        )
        axes = lines_part.add_subplot(sharey=first_axes.get(dataset))
        first_axes.setdefault(dataset, axes)
        circles = group[group["cir"] > 0].astype({"attributes": int})
        _lines(axes, group[group["cir"] == 0], circles[circles["attributes"] == 1], shown)
        axes.set_title(
            plotting.wrapped(f"(a) {shown(str(model))} on {shown(str(dataset))}", plotting.panel_width(axes))
        )
        axes.set(xlabel=f"Counterfactual examples ({shown('cir')})", ylabel=plotting.metric_label(group, shown))
        plotting.legend(lines_part, "Bars and band: 95% intervals")
        if len(circles):
            _heatmaps(heatmaps_part, circles, scores.loc[scores["dataset"] == dataset, "value"], shown)
    return figure


def _lines(axes: Axes, rices: pd.DataFrame, circles: pd.DataFrame, shown: Names) -> None:
    from circles.reporting import plotting

    for row in rices.itertuples():
        label = f"{shown(str(row.method))}, {row.ir} examples"
        axes.axhline(row.value, color="0.45", linewidth=0.8, label=label)
        axes.axhspan(row.low, row.high, color="0.4", alpha=0.12, linewidth=0)
    if len(circles):
        names = f"{shown('ir')} = " + circles["ir"].astype(str) + circles["method"].map(shown.mark)
        lines = plotting.placed(circles, "cir", []).assign(line=names)
        plotting.draw_lines(axes, lines, lines, plotting.styles_by_name(lines["line"], shown))


def _heatmaps(part: SubFigure, circles: pd.DataFrame, all_values: pd.Series, shown: Names) -> None:
    import numpy as np
    from matplotlib.colors import Normalize

    from circles.reporting import plotting

    # A budget that was run only for the line plot is left out, because its column would be nearly empty.
    with_several_attributes = circles.loc[circles["attributes"] > 1, "cir"]
    circles = circles[
        circles["cir"].isin(with_several_attributes)
        | (circles["cir"] < with_several_attributes.min())
        | with_several_attributes.empty
    ]
    budgets, counts = sorted(set(circles["cir"])), sorted(set(circles["attributes"]))
    scale = Normalize(all_values.min() - 1, all_values.max() + 1)
    panels = part.subplots(1, circles["ir"].nunique(), sharey=True, squeeze=False)[0]
    cell = (plotting.width_in_inches(part) - (3 + len(panels)) * plotting.em()) / (len(panels) * len(budgets))
    font = "small" if cell > 3.2 * plotting.em() else "x-small"
    with_intervals = cell > plotting.width_of("88-100", font)
    for axes, (ir, panel) in zip(panels, circles.groupby("ir"), strict=True):
        values = panel.pivot_table("value", "attributes", "cir").reindex(index=counts, columns=budgets)
        edges = (np.arange(len(ticks) + 1) - 0.5 for ticks in (budgets, counts))
        image = axes.pcolormesh(*edges, values.to_numpy(), norm=scale, edgecolor="white", linewidth=0.5)
        for row in panel.itertuples():
            dark = np.dot(image.to_rgba(row.value)[:3], (0.3, 0.59, 0.11)) < 0.5
            text = f"{row.value:.1f}" + f"\n{row.low:.0f}-{row.high:.0f}" * with_intervals
            place = budgets.index(row.cir), counts.index(row.attributes)
            axes.text(*place, text, ha="center", va="center", fontsize=font, color="white" if dark else "black")
        axes.set_xticks(range(len(budgets)), budgets)
        axes.set_yticks(range(len(counts)), counts)
        axes.set(title=f"{shown('ir')} = {ir}", xlabel=shown("cir"))
        axes.grid(False)
    panels[0].set_ylabel("Attributes")
    title = f"(b) {plotting.metric_label(circles, shown)}" + ", with 95% intervals" * with_intervals
    part.suptitle(title + shown.mark(circles["method"].iloc[0]))


VIEWS = {"budget": View(plot=plot)}
