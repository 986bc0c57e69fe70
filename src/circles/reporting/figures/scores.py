"""Scores against a varied setting, against the share of the pool that was removed, and against the cost."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from circles.experiments.results import WORST_GROUP, Results
from circles.experiments.view import Columns, View
from circles.pipeline.artifacts import NO_MODEL

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from circles.experiments.view import Size

LABEL: dict[str, Any] = {"ha": "center", "va": "bottom", "fontsize": "small"}
OUTLINED: dict[str, Any] = {"markeredgecolor": "black", "markeredgewidth": 0.4, "markersize": 5}


def against_first_setting(long: pd.DataFrame, results: Results, size: Size) -> Figure:
    from circles.reporting import plotting

    varied = list(dict.fromkeys(key for row in results.spec.rows for key in row.varied))
    along = varied[0] if varied else "method"
    others = [column for column in ("method", *varied) if column != along]
    scores = plotting.main_scores(long, results, WORST_GROUP)
    return plotting.lines(scores, along, results.shown(along), others, results.shown, size)


def against_removed_share(long: pd.DataFrame, results: Results, size: Size) -> Figure:
    from circles.reporting import plotting

    scores = plotting.with_gains(plotting.main_scores(long, results))
    scores = scores.assign(removed=100 * scores["removed"].astype(float))
    return plotting.lines(scores, "removed", "Share of the pool removed (%)", ["method"], results.shown, size)


def against_cost(long: pd.DataFrame, results: Results, size: Size) -> Figure:
    import pandas as pd
    from matplotlib.ticker import EngFormatter

    from circles.reporting import plotting
    from circles.reporting.long_tables import PRICE
    from circles.reporting.sizes import POINTS

    scores, shown = plotting.main_scores(long, results), results.shown
    in_money = PRICE in scores and scores[PRICE].notna().all()  # tokens are all that a model without a price has
    varied = list(dict.fromkeys(key for row in results.spec.rows for key in row.varied))
    scores = scores.assign(cost=scores[PRICE if in_money else "tokens"])
    models = [model for model in scores["model"].unique() if model != NO_MODEL] or [NO_MODEL]
    # The baselines appear beside every model.
    scores = pd.concat(scores[scores["model"].isin([model, NO_MODEL])].assign(model=model) for model in models)
    scores["line"] = [shown.marked(shown(row["method"]), row["method"], row) for row in scores.to_dict("records")]
    styles = plotting.styles_by_name(scores["line"], shown)
    figure, panels = plotting.panels(scores, shown, size)
    for axes, panel in panels:
        steps = panel.sort_values(["cost", "value"], ascending=[True, False])
        best = steps["value"].cummax()
        axes.plot(steps["cost"], best, drawstyle="steps-post", color="0.7", marker="", label="Best at this cost")
        span = scores.loc[scores["dataset"] == panel["dataset"].iloc[0], "cost"].max() or 1
        gap = 1.5 * OUTLINED["markersize"] / POINTS * span / plotting.panel_width(axes)
        places = steps.assign(place=_moved_apart(steps["cost"].to_numpy(), gap))
        axes.update_datalim([(0, best.max())])
        for name in panel["line"].unique():
            point = places[places["line"] == name]
            style: plotting.LineStyle = styles[name] | {"linestyle": "none"} | OUTLINED
            axes.errorbar(point["place"], point["value"], plotting.errors(point), label=name, elinewidth=0.6, **style)
        for row in places.dropna(subset="place").to_dict("records") if varied else ():
            text = ", ".join(shown(key, row[key]) for key in varied)
            axes.annotate(text, (row["place"], row["high"]), (0, 3), textcoords="offset points", **LABEL)
        axes.margins(y=0.12 if varied else 0.05)
        if not in_money:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    above = f" Above each: {', '.join(map(shown, varied))}." if varied else ""
    label = "Cost of 1,000 queries" if in_money else "VLM tokens per query"
    plotting.finish(figure, label, size, f"{plotting.BARS}. Close points are moved apart.{above}")
    return figure


def _moved_apart(places: np.ndarray, gap: float) -> np.ndarray:
    """The nearest places that are at least `gap` apart and not negative. `places` must be ascending."""
    from scipy.optimize import isotonic_regression

    offsets, known = gap * np.arange(len(places)), ~np.isnan(places)
    moved = places.astype(float)
    moved[known] = isotonic_regression((places - offsets)[known]).x.clip(0) + offsets[known]
    return moved


VIEWS = {
    "grid": View(table=Columns(averages=True), plot=against_first_setting, for_grids=True),
    "scarcity": View(plot=against_removed_share),
    "frontier": View(table=Columns(averages=True), plot=against_cost, for_grids=True, long_csv=True),
}
