"""Draws and saves an experiment's figure, and has the parts that the modules of `figures/` share."""

import itertools
import logging
import math
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import matplotlib
import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.container import ErrorbarContainer
from matplotlib.figure import Figure, SubFigure

from circles.experiments.grids import PAIR
from circles.experiments.names import ORACLE_MARK, Names
from circles.experiments.results import Results
from circles.experiments.selection_scores import METRICS, OF_STAND_INS
from circles.experiments.view import Size, layout_named
from circles.pipeline.artifacts import results_folder
from circles.reporting import result_files
from circles.reporting.long_tables import read_csv
from circles.reporting.privacy import Privacy
from circles.reporting.sizes import COLUMN, PAGE, STYLE, TALLEST, em, requested_size, width_of, wrapped
from circles.selectors.paper import PAPER_METHODS

log = logging.getLogger("circles")
# The date is left out, so that equal data gives equal files.
FORMATS = {"pdf": {"CreationDate": None}, "png": {}, "svg": {"Date": None}}
FREE_TEXT = ("question", "label", "prediction", "attribute", "caption", "note")  # columns that may hold a path
ADVICE = {  # by a phrase in Matplotlib's warning
    "missing from font": "The font of %s lacks some characters. Set a `font.family` that has them in a `style` file.",
    "collapsed to zero": "%s does not fit its size. Raise `figure_width` or `figure.figsize`, or lower `font.size`.",
}
METRIC_NAMES = {"acc": "Accuracy", "em": "Exact match", "exact_counterfactual": "Exact counterfactuals"}
GAIN = "gain"  # the metric of the rows that `with_gains` adds
CROWDED = 12  # an axis is logarithmic if its span is more than this many times the smallest gap between its ticks
BARS = "Bars: 95% intervals"
MARKERS, DASHES = "os^DvPX*", ("-", "--", "-.", ":")
LineStyle = dict[str, Any]


def write_figure(results: Results, style_file: str | None) -> None:
    """Draws the figure from the experiment's CSV file, and saves it in every format."""
    name = results.spec.name
    with matplotlib.style.context([STYLE, *filter(None, [style_file])]), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure = draw(results, requested_size(results.spec.figure_width, style_file))
        for suffix, metadata in FORMATS.items():
            with result_files.opened(results_folder() / f"{name}.{suffix}") as file:
                figure.savefig(file, format=suffix, metadata=metadata)
    for phrase, advice in ADVICE.items():
        if any(phrase in str(warning.message) for warning in caught):
            log.warning(advice, name)


def draw(results: Results, size: Size) -> Figure:
    spec, layout = results.spec, layout_named(results.spec.layout)
    assert layout.plot
    if spec.why_empty:
        return message(f"Not applicable: {spec.why_empty}.", size)
    rows = read_csv(layout.plot_data(spec.name))
    privacy = Privacy()
    rows = rows.assign(**{name: rows[name].map(privacy.text) for name in FREE_TEXT if name in rows})
    if layout.listing:
        return layout.plot(rows, results, size)
    if (scored := rows.dropna(subset="value")).empty:
        return message(f"Not applicable: {rows['note'].iloc[0]}.", size)
    return layout.plot(scored, results, size)


def message(text: str, size: Size) -> Figure:
    """A figure that holds only this text."""
    figure = Figure(figsize=(size.width or PAGE, size.height or 1))
    figure.text(0.5, 0.5, wrapped(text, 0.95 * figure.get_figwidth(), most_lines=6), ha="center", va="center")
    return figure


def main_scores(long: pd.DataFrame, results: Results, *further_metrics: str) -> pd.DataFrame:
    return long[long["metric"].isin([*results.main_metrics, *further_metrics])]


def with_gains(scores: pd.DataFrame) -> pd.DataFrame:
    """Adds each paired difference as a score. The scores' intervals may overlap even where that difference is clear."""
    tested = scores.dropna(subset="difference")
    gains = tested.assign(value=tested["difference"], low=tested["difference_low"], high=tested["difference_high"])
    return pd.concat([scores, gains.assign(metric=GAIN)], ignore_index=True)


def metric_label(rows: pd.DataFrame, shown: Names) -> str:
    metric = rows["metric"].iloc[0]
    if metric == GAIN:
        (reference, *others) = {against.partition(" removed=")[0] for against in rows["against"]}
        is_one_method = not others and " " not in reference and reference not in set(rows["method"])
        return f"Paired gain over\n{shown(reference) if is_one_method else 'the reference'} (points)"
    name = shown.overrides.get(metric) or METRIC_NAMES.get(metric) or shown(metric)
    is_stand_in = metric in METRICS and METRICS[metric].group == OF_STAND_INS
    return f"{'Stand-in: ' * is_stand_in}{name} (%)"


def errors(rows: pd.DataFrame) -> np.ndarray:
    """The lengths of the error bars, below and above each value."""
    return np.array([rows["value"] - rows["low"], rows["high"] - rows["value"]])


def styles() -> Iterator[LineStyle]:
    """Line styles that differ even in grey. When the markers run out, they repeat hollow, and then half-filled."""
    markers = itertools.product(("full", "none", "left"), MARKERS)
    cycles = map(itertools.cycle, (markers, DASHES, matplotlib.rcParams["axes.prop_cycle"]))
    for (fill, marker), dashes, style in zip(*cycles, strict=True):
        yield {"marker": marker, "fillstyle": fill, "linestyle": dashes, "color": "black"} | style


def styles_by_name(names: Iterable[str], shown: Names) -> dict[str, LineStyle]:
    """A style for each line. A line that is named after a method gets the same style in every figure."""
    distinct = list(dict.fromkeys(names))
    methods = [shown(method) for method in (*reversed(PAIR), *PAPER_METHODS, *shown.methods)]
    order = [*methods, *distinct] if set(methods) & set(distinct) else distinct
    assigned = dict(zip(dict.fromkeys(order), styles(), strict=False))
    return {name: assigned[name] for name in distinct}


def _styles_of_lines(scores: pd.DataFrame, by_method: bool, shown: Names) -> dict[str, LineStyle]:
    """Where several methods have several lines each, a method keeps its colour and marker, and the dashes vary."""
    lines_of = scores.groupby("method", sort=False)["line"].unique()
    if not by_method or len(lines_of) == 1 or max(map(len, lines_of)) not in range(2, len(DASHES) + 1):
        return styles_by_name(scores["line"], shown)
    of_method = styles_by_name(map(shown, lines_of.index), shown)
    return {
        line: of_method[shown(str(method))] | {"linestyle": dashes, "fillstyle": fill}
        for method, names in lines_of.items()
        for line, dashes, fill in zip(names, DASHES, ("full", "none", "left", "top"), strict=False)
    }


def panels(
    scores: pd.DataFrame, shown: Names, size: Size, by_model: bool = True
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """A figure with a panel for each data set, metric and model. The models' panels share their axes."""
    groups = [
        [panel for _, panel in group.groupby("model", sort=False)] if by_model else [group]
        for _, of_dataset in scores.groupby("dataset", sort=False)
        for _, group in of_dataset.groupby("metric", sort=False)
    ]
    width = size.width or (COLUMN if sum(map(len, groups)) == 1 else PAGE)
    # Each data set starts a new row, unless every data set has only one panel.
    series = groups if max(map(len, groups)) > 1 else [[group[0] for group in groups]]
    longest = max(map(len, series))
    columns = math.ceil(longest / math.ceil(longest / max(1, int(width / (13 * em())))))
    rows = [group[start : start + columns] for group in series for start in range(0, len(group), columns)]
    height = len(rows) * (min(0.62 * width / columns, 18 * em()) + 3 * em()) + 2 * em()
    height = min(height, max(TALLEST, len(rows) * 13 * em()))  # flatter panels could not be read
    figure, drawn, first_axes = Figure(figsize=(width, size.height or height)), [], dict[tuple[str, str], Axes]()
    grid = figure.add_gridspec(len(rows), columns)
    places = [(row, column, panel) for row, in_row in enumerate(rows) for column, panel in enumerate(in_row)]
    for row, column, panel in places:
        dataset, metric, model = panel[["dataset", "metric", "model"]].iloc[0]
        first = first_axes.get((dataset, metric))
        axes = figure.add_subplot(grid[row, column], sharex=first, sharey=first)
        first_axes.setdefault((dataset, metric), axes)
        if metric == GAIN:
            axes.axhline(0, color="0.45", linewidth=0.8)
        if first and column:
            axes.tick_params(labelleft=False)
        else:
            label = metric_label(panel, shown)
            axes.set_ylabel(label if by_model else wrapped(label, 0.7 * panel_width(axes)))
        axes.set_title(wrapped(f"{shown(model)} on " * by_model + shown(dataset), panel_width(axes)))
        drawn.append((axes, panel))
    return figure, drawn


def panel_width(axes: Axes) -> float:
    """An estimate in inches, because the true width is not known before the figure is laid out."""
    grid = axes.get_gridspec()
    assert grid
    return max(width_in_inches(axes.figure) / grid.ncols - 3.5 * em(), 3 * em())


def width_in_inches(part: Figure | SubFigure) -> float:
    return float(part.bbox.width / part.dpi)


def lines(
    scores: pd.DataFrame, along: str, label: str, by: list[str], shown: Names, size: Size, by_model: bool = True
) -> Figure:
    """Plots the scores against the column `along`, with a line for each combination of the columns `by`."""

    def name(row: Any) -> str:
        return ", ".join(
            shown(row[key]) if key in ("method", "model") else f"{shown(key)} = {shown(key, row[key])}" for key in by
        )

    ticks = [shown(value) if along == "method" else shown(along, value) for value in scores[along]]
    scores = _with_oracles_marked(placed(scores, along, ticks).assign(line=scores.apply(name, axis=1)), shown)
    figure, drawn = panels(scores, shown, size, by_model)
    for axes, panel in drawn:
        draw_lines(axes, panel, scores, _styles_of_lines(scores, "method" in by, shown))
    finish(figure, label, size)
    return figure


def _with_oracles_marked(scores: pd.DataFrame, shown: Names) -> pd.DataFrame:
    """Marks an oracle's points where a setting, and not the method, makes it one.

    The mark goes to the line. If the line has other points too, it goes to the point's tick, unless that is a number.
    """
    is_oracle = scores.apply(lambda row: shown.is_oracle(row["method"], row), axis=1)
    is_unmarked = is_oracle & ~(scores["line"] + scores["tick"]).str.contains(ORACLE_MARK, regex=False)
    by_line = is_unmarked.groupby(scores["line"]).transform("any" if scores["joined"].all() else "all")
    by_tick = (is_unmarked & ~by_line).groupby(scores["place"]).transform("any")
    return scores.assign(
        line=scores["line"].mask(by_line, scores["line"] + ORACLE_MARK),
        tick=scores["tick"].mask(by_tick, scores["tick"] + ORACLE_MARK),
    )


def placed(scores: pd.DataFrame, along: str, ticks: list[str]) -> pd.DataFrame:
    """Adds each row's `place` on the x axis and its `tick` label. `joined` is true if the axis is numeric."""
    numbers = pd.to_numeric(scores[along], errors="coerce")
    if numbers.isna().any():
        return scores.assign(place=pd.factorize(scores[along])[0], tick=ticks, joined=False)
    distinct = np.unique(numbers)
    is_crowded = len(distinct) > 2 and distinct[0] > 0 and np.ptp(distinct) > CROWDED * np.diff(distinct).min()
    is_logarithmic = is_crowded and np.diff(distinct).argmin() == 0
    return scores.assign(
        place=np.log2(numbers) if is_logarithmic else numbers, tick=numbers.map("{:g}".format), joined=True
    )


def draw_lines(axes: Axes, panel: pd.DataFrame, all_panels: pd.DataFrame, line_styles: dict[str, LineStyle]) -> None:
    """Draws one panel. `all_panels` has the rows of every panel, so that all panels get the same ticks."""
    ticks, joined = all_panels.drop_duplicates("place").sort_values("place"), all_panels["joined"].all()
    gap = np.diff(ticks["place"]).min() if len(ticks) > 1 else 1
    span = np.ptp(ticks["place"]) or 1
    nudge = min(0.025 * span if joined else 0.15, 0.6 * gap / len(line_styles))  # keeps the intervals apart
    for index, (name, style) in enumerate(line_styles.items()):
        if len(line := panel[panel["line"] == name].sort_values("place")):
            places = line["place"] + nudge * (index - (len(line_styles) - 1) / 2)
            style = style if joined else style | {"linestyle": "none"}
            axes.errorbar(places, line["value"], errors(line), label=name, elinewidth=0.6, **style)
    margin = 0.06 * span + nudge * len(line_styles) / 2 if joined else 0.5
    axes.set_xlim(ticks["place"].min() - margin, ticks["place"].max() + margin)
    _label_ticks(axes, ticks, panel_width(axes) / (span + 2 * margin), gap)


def _label_ticks(axes: Axes, ticks: pd.DataFrame, unit: float, gap: float) -> None:
    """`unit` is the length in inches of 1 on the axis, and `gap` is the smallest distance between ticks."""
    font = matplotlib.rcParams["xtick.labelsize"]
    if ticks["joined"].all():  # a number is left out where it would touch the previous number
        labels, free_from = [], -math.inf
        for place, text in zip(ticks["place"] * unit, ticks["tick"], strict=True):
            half = width_of(text, font) / 2
            labels.append(text if place - half >= free_from else "")
            free_from = place + half + 0.4 * em() if labels[-1] else free_from
        axes.set_xticks(ticks["place"], labels)
    elif all(width_of(word, font) < unit * gap for text in ticks["tick"] for word in text.split()):
        axes.set_xticks(ticks["place"], [wrapped(text, unit * gap, font, 4) for text in ticks["tick"]])
    else:
        axes.set_xticks(ticks["place"], [wrapped(text, 8 * em(), font, 2) for text in ticks["tick"]], rotation=90)


def finish(figure: Figure, label: str, size: Size, title: str = BARS) -> None:
    """Label the x axes, and make room for a legend above them."""
    figure.supxlabel(wrapped(label, 0.95 * figure.get_figwidth()))
    needed = (
        legend(figure, title)
        + max(text.get_window_extent().height for axes in figure.axes for text in axes.get_xticklabels()) / figure.dpi
    )
    if not size.height:
        figure.set_figheight(figure.get_figheight() + needed)


def legend(part: Figure | SubFigure, title: str = BARS) -> float:
    """Adds a legend in as few rows as possible, and returns its height in inches."""
    room, font = width_in_inches(part) - em(), matplotlib.rcParams["legend.fontsize"]
    handles = {
        label: handle.lines[0] if isinstance(handle, ErrorbarContainer) else handle  # the bar would hide the marker
        for axes in part.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    labels = [wrapped(label, room - 6 * em(font), font) for label in handles]
    for columns in range(max(1, min(len(labels), 8)), 0, -1):
        even = math.ceil(len(labels) / math.ceil(len(labels) / columns)) if labels else 1
        drawn = part.legend(list(handles.values()), labels, loc="outside upper center", ncols=even, title=title)
        if columns == 1 or drawn.get_window_extent().width / part.dpi <= room:
            break
        drawn.remove()
    return float(drawn.get_window_extent().height / part.dpi)
