"""The figures that show scores. Each is drawn from a long table."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from circles.plan.artifacts import NO_MODEL
from circles.reporting.frames import LONG_COLUMNS

METRIC_NAMES = {"acc": "Accuracy (%)", "em": "Exact match (%)", "f1": "F1 (%)"}
PANEL = (3.3, 2.7)


def message(text: str) -> Figure:
    figure = Figure(figsize=(6.5, 1))
    figure.text(0.5, 0.5, text, ha="center", va="center", wrap=True)
    return figure


def scarcity(long: pd.DataFrame) -> Figure:
    scores = _main(long).assign(removed=lambda frame: 100 * frame["removed"].astype(float))
    return _lines(scores, "removed", "Share of the pool removed (%)", ["method"])


def grid(long: pd.DataFrame) -> Figure:
    """The first setting that varies runs along the axis; every other gives a line of its own."""
    varied = [column for column in long if column not in (*LONG_COLUMNS, "tokens", "note")]
    along = varied[0] if varied else "method"
    return _lines(_main(long), along, along, [column for column in ("method", *varied) if column != along])


def captions(long: pd.DataFrame) -> Figure:
    scores = long[long["metric"].isin(METRIC_NAMES)].replace({"captions": {"osrcir": "OSrCIR", "cirevl": "CIReVL"}})
    figure = Figure()
    for axes, (dataset, metric), panel in _panels(figure, scores, ["dataset", "metric"]):
        models = list(panel["model"].unique())
        for side, ((style, bars), look) in enumerate(
            zip(panel.groupby("captions", sort=False), _looks(), strict=False)
        ):
            places = bars["model"].map(models.index) + 0.36 * (side - 0.5)
            axes.bar(
                places,
                bars["value"],
                0.34,
                yerr=_errors(bars),
                label=style,
                color=look["color"],
                hatch="//" * side,
                edgecolor="white",
            )
            for place, (value, high) in zip(places, bars[["value", "high"]].to_numpy(), strict=True):
                axes.annotate(f"{value:.1f}", (place, high), xytext=(0, 2), textcoords="offset points", ha="center")
        axes.set(
            title=dataset,
            xlabel="Model",
            ylabel=METRIC_NAMES[metric],
            xticks=range(len(models)),
            xticklabels=models,
            ylim=(0, 108),
        )
        axes.grid(False, axis="x")
    _legend(figure)
    return figure


def budget(long: pd.DataFrame) -> Figure:
    scores = _main(long).astype({"ir": int, "cir": int})
    groups = list(scores.groupby(["dataset", "model"], sort=False))
    figure = Figure(figsize=(max(6.6, 2.5 * scores.loc[scores["cir"] > 0, "ir"].nunique()), 5.6 * len(groups)))
    for part, ((dataset, model), group) in zip(figure.subfigures(len(groups), squeeze=False).flat, groups, strict=True):
        upper, lower = part.subfigures(2)
        rices, circles = group[group["cir"] == 0], group[group["cir"] > 0].astype({"attributes": int})
        axes, name = upper.subplots(), METRIC_NAMES[group["metric"].iloc[0]]
        for row in rices.itertuples():
            axes.axhline(row.value, color="0.4", linestyle="--", label=f"RICES, {row.ir} examples")
            axes.axhspan(row.low, row.high, color="0.4", alpha=0.12, linewidth=0)
        one = circles[circles["attributes"] == 1]
        _draw_lines(axes, one.assign(line="#IR = " + one["ir"].astype(str)), "cir", ["line"], {})
        axes.set(title=f"(a) {model} on {dataset}", xlabel="Counterfactual examples (#CIR)", ylabel=name)
        _legend(upper)
        _heatmaps(lower, circles, name)
    return figure


def _heatmaps(part: SubFigure, circles: pd.DataFrame, name: str) -> None:
    if circles.empty:
        return
    # A budget that only the lines of (a) have would leave a column empty.
    several = circles.loc[circles["attributes"] > 1, "cir"]
    circles = circles[circles["cir"].isin(several) | (circles["cir"] < several.min()) | several.empty]
    scale = matplotlib.colors.Normalize(circles["value"].min() - 1, circles["value"].max() + 1)
    panels = part.subplots(1, circles["ir"].nunique(), squeeze=False)[0]
    for axes, (ir, panel) in zip(panels, circles.groupby("ir"), strict=True):
        values = panel.pivot_table("value", "attributes", "cir")
        image = axes.imshow(values, norm=scale, origin="lower", aspect="auto")
        for row in panel.itertuples():
            place = values.columns.get_loc(row.cir), values.index.get_loc(row.attributes)
            dark = np.dot(image.to_rgba(row.value)[:3], (0.3, 0.59, 0.11)) < 0.5
            axes.text(
                *place,
                f"{row.value:.1f}\n{row.low:.0f} to {row.high:.0f}",
                ha="center",
                va="center",
                fontsize=7,
                color="white" if dark else "black",
            )
        axes.set_xticks(range(values.shape[1]), values.columns)
        axes.set_yticks(range(values.shape[0]), values.index)
        axes.set(title=f"(b) #IR = {ir}", xlabel="#CIR", ylabel="Attributes")
        axes.grid(False)
    part.colorbar(image, ax=panels, label=name)


def frontier(long: pd.DataFrame) -> Figure:
    scores = _main(long)
    models = [model for model in scores["model"].unique() if model != NO_MODEL] or [NO_MODEL]
    # The baselines appear beside every model.
    scores = pd.concat(scores[scores["model"].isin([model, NO_MODEL])].assign(model=model) for model in models)
    looks = dict(zip(scores["method"].unique(), _looks(), strict=False))
    figure = Figure()
    for axes, (dataset, model), panel in _panels(figure, scores, ["dataset", "model"]):
        steps = panel.sort_values(["tokens", "value"], ascending=[True, False])
        axes.plot(
            steps["tokens"],
            steps["value"].cummax(),
            drawstyle="steps-post",
            color="0.7",
            marker="",
            label="best at this cost",
        )
        for method, point in panel.groupby("method", sort=False):
            axes.errorbar(
                point["tokens"],
                point["value"],
                _errors(point),
                label=method,
                elinewidth=0.6,
                **looks[method] | {"linestyle": "none"},
            )
        axes.set(
            title=f"{model} on {dataset}", xlabel="VLM tokens per query", ylabel=METRIC_NAMES[panel["metric"].iloc[0]]
        )
    _legend(figure)
    return figure


def _main(long: pd.DataFrame) -> pd.DataFrame:
    return long[long["metric"].isin(["acc", "em"])]


def _errors(rows: pd.DataFrame) -> np.ndarray:
    return np.array([rows["value"] - rows["low"], rows["high"] - rows["value"]])


def _looks() -> Iterator[dict[str, Any]]:
    """The style's colours and markers; when they run out, again with hollow markers, then half-filled ones."""
    for fill, line in itertools.cycle([("full", "-"), ("none", "--"), ("left", ":")]):
        for look in matplotlib.rcParams["axes.prop_cycle"]:
            yield {"marker": "o", "color": "black", "linestyle": line, "fillstyle": fill} | look


def _panels(figure: Figure, scores: pd.DataFrame, by: list[str]) -> Iterator[tuple[Axes, Any, pd.DataFrame]]:
    groups = list(scores.groupby(by, sort=False))
    columns = min(len(groups), 4)
    rows = math.ceil(len(groups) / columns)
    figure.set_size_inches(PANEL[0] * columns + 1.5, PANEL[1] * rows + 0.3)
    for number, (names, panel) in enumerate(groups, 1):
        yield figure.add_subplot(rows, columns, number), names, panel


def _lines(scores: pd.DataFrame, along: str, label: str, by: list[str]) -> Figure:
    figure, looks = Figure(), dict[str, dict[str, Any]]()
    for axes, (dataset, model), panel in _panels(figure, scores, ["dataset", "model"]):
        _draw_lines(axes, panel, along, by, looks)
        axes.set(title=f"{model} on {dataset}", xlabel=label, ylabel=METRIC_NAMES[panel["metric"].iloc[0]])
    _legend(figure)
    return figure


def _draw_lines(axes: Axes, panel: pd.DataFrame, along: str, by: list[str], looks: dict[str, dict[str, Any]]) -> None:
    """`looks` remembers each line's style, so that it is the same in every panel."""
    if panel.empty:
        return
    numbers = pd.to_numeric(panel[along], errors="coerce")
    is_number = numbers.notna().all()
    panel = panel.assign(place=numbers if is_number else pd.factorize(panel[along])[0])
    lines = list(panel.groupby(by, sort=False)) if by else [((), panel)]
    nudge = 0.015 * (np.ptp(panel["place"]) or 1)  # so that intervals do not hide each other
    for at, (values, line) in enumerate(lines):
        name = ", ".join(
            str(value) if key in ("method", "line") else f"{key} = {value}"
            for key, value in zip(by, values, strict=True)
        )
        look = looks.setdefault(name, next(itertools.islice(_looks(), len(looks), None)))
        if not is_number:
            look["linestyle"] = "none"
        line = line.sort_values("place")
        places = line["place"] + nudge * (at - (len(lines) - 1) / 2)
        axes.errorbar(
            places,
            line["value"],
            _errors(line),
            label=name,
            elinewidth=0.7,
            **look,
        )
    ticks = panel.drop_duplicates("place")
    axes.set_xticks(ticks["place"], [f"{value:g}" for value in ticks["place"]] if is_number else ticks[along])
    axes.margins(x=0.06 if is_number else 0.25)


def _legend(figure: Figure | SubFigure) -> None:
    handles = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        list(handles.values()), list(handles), loc="outside right center", title="Bars: 95% intervals", title_fontsize=7
    )
