"""Builds an experiment's wide table: the numbers for its CSV file, and the cells for Markdown, LaTeX and the report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from circles.evaluation import statistics
from circles.experiments.results import WORST_GROUP, Result, Results
from circles.experiments.view import Columns, Detail, layout_named
from circles.reporting import error_analysis, long_tables, table_notes
from circles.reporting.long_tables import AVERAGE_SCORE
from circles.reporting.table_notes import FIXED

Column = tuple[str, str]  # a data set and a metric; an average has an empty name for the data set
AVERAGES = {("", AVERAGE_SCORE): ("acc", "em"), ("", "average_f1"): ("f1",)}
SD = "_sd"
GAIN = "gain"


@dataclass(frozen=True)
class TableCell:
    text: str
    best: bool = False
    mark: str = ""  # of a significant difference
    interval: str = ""
    spread: str = ""  # "± sd", or FIXED if no seed can change the value
    result: Result | None = None  # set only in the column of the metric that is tested


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str  # the title without its number
    wide: pd.DataFrame
    keys: Sequence[str] = ()  # the headings of the columns that name the row
    groups: Sequence[tuple[str, list[str]]] = ()  # each data set, with the headings of its columns
    rows: Sequence[list[TableCell]] = ()  # a model is named in its first row alone
    legend: Sequence[str] = ()  # how to read the table
    notes: Sequence[str] = ()
    data_notes: Sequence[str] = ()  # the report shows these in a separate section
    summary: Sequence[str] = ()
    by_shortcut: Sequence[Detail] = ()  # the accuracy per pair of label and shortcut value
    flat_headings: Sequence[str] = ()  # for Markdown, which has no groups of columns. By default, group and name


class _Grid:
    """The table's numbers. Rows are indexed by number, because pandas drops a null setting from an index."""

    def __init__(self, results: Results, shape: Columns, long: pd.DataFrame) -> None:
        self.keys = ["model", "method", *long_tables.varied_columns(results.rows)]
        self.numbers = {name: index for index, name in enumerate(dict.fromkeys(self._names(long)))}
        self.long = long.reset_index(drop=True).assign(row=[self.numbers[name] for name in self._names(long)])
        tasks = {result.dataset: result.task for result in results.rows}
        with_groups = set(long.loc[long["metric"] == WORST_GROUP, "dataset"])
        own = [results.own_metric] if results.own_metric in set(long["metric"]) else []
        self.measured = [
            (dataset, metric)
            for dataset, task in tasks.items()
            for metric in [*own, *shape.metrics(task), *[WORST_GROUP] * (dataset in with_groups)]
        ]
        self.averaged = {
            column: [(dataset, metric) for dataset, metric in self.measured if metric in metrics]
            for column, metrics in AVERAGES.items()
            if shape.averages
        }
        labelled = self._names(pd.DataFrame([result.labels for result in results.rows], dtype=object))
        self.results = {
            (self.numbers[name], result.dataset): result for name, result in zip(labelled, results.rows, strict=True)
        }
        self.values = self._with_averages(self.pivot("value"))

    def _names(self, frame: pd.DataFrame) -> list[tuple[Any, ...]]:
        return list(map(tuple, frame[self.keys].to_numpy()))

    def tests_by_cell(self, tests: pd.DataFrame) -> dict[tuple[int, Column], Any]:
        """Each test that was made, by the row and the column of the score that it is about."""
        rows = {result: row for (row, _), result in self.results.items()}
        return {
            (rows[pair.result], ("" if test.metric == AVERAGE_SCORE else pair.result.dataset, str(test.metric))): test
            for pair, test in zip(tests.index, tests.itertuples(), strict=True)
            if pair.reference
        }

    def pivot(self, value: str, long: pd.DataFrame | None = None) -> pd.DataFrame:
        wide = (self.long if long is None else long).pivot(index="row", columns=["dataset", "metric"], values=value)
        return wide.reindex(index=range(len(self.numbers)), columns=pd.MultiIndex.from_tuples(self.measured)).astype(
            float
        )

    def _with_averages(self, values: pd.DataFrame) -> pd.DataFrame:
        means = {column: values[among].mean(axis=1, skipna=False) for column, among in self.averaged.items()}
        return pd.concat([values, pd.DataFrame(means)], axis=1) if means else values

    def deviations(self, seeds: int) -> pd.DataFrame:
        """The standard deviations over the seeds. For an average, each seed's average is taken first."""
        per_seed = []
        for seed in range(seeds):
            values = self.long["per_seed"].map(lambda values, seed=seed: values[seed % len(values)], "ignore")
            per_seed.append(self._with_averages(self.pivot("value", self.long.assign(value=values))))
        return pd.DataFrame(np.std(per_seed, axis=0, ddof=1), columns=self.values.columns)


def build(results: Results, shape: Columns, long: pd.DataFrame, tests: pd.DataFrame) -> Table:
    spec = results.spec
    if not results.rows:
        note = f"Not applicable: {spec.why_empty}."
        wide = pd.DataFrame({"model": [""], "method": [""], "note": [note]})
        return Table(spec.name, results.title, spec.title, wide, notes=[note])
    grid = _Grid(results, shape, long)
    deviations = grid.deviations(spec.seeds) if spec.seeds > 1 else None
    columns = [column for column in grid.measured if not column[1].endswith(SD)]
    columns += [column for column, among in grid.averaged.items() if len(among) > 1]
    tested = tests[tests["metric"].isin([metric for _, metric in columns])]
    by_cell = grid.tests_by_cell(tested)
    gains = {}  # the column of each gain, with the column of its score
    if shape.gains:
        gains = {(dataset, GAIN): (dataset, metric) for dataset, metric in columns if metric in results.main_metrics}
        for gain, score in gains.items():
            columns.insert(columns.index(score) + 1, gain)
        by_cell |= {
            (row, (column[0], GAIN)): test for (row, column), test in by_cell.items() if column in gains.values()
        }
    keys, names, legend_of_names = _row_names(results, grid)
    scores = _scores(grid, shape, columns, deviations, by_cell)
    rows = [[*map(TableCell, name), *cells] for name, cells in zip(names, scores, strict=True)]
    legend = [
        *legend_of_names,
        *table_notes.queries(results),
        *table_notes.oracles(results),
        *_legend_of_cells(results, grid, rows),
        *(table_notes.worst_group_over_seeds(results) if any(WORST_GROUP in column for column in columns) else ()),
        *table_notes.dagger(tested),
    ]
    notes = [
        *table_notes.of_tests(results, tested[tested["metric"].isin(results.main_metrics)]),
        *table_notes.of_rows(results, long),
        *table_notes.of_shortcuts(results),
        *table_notes.of_usage(results),
    ]
    groups = [
        (results.shown(dataset or "Average"), [_heading(results, grid, column) for column in group])
        for dataset, group in groupby(columns, lambda column: column[0])
    ]
    wide = _wide(grid, deviations)
    for gain in gains:
        for suffix, field in (("", "difference"), ("_low", "low"), ("_high", "high")):
            numbers = [getattr(by_cell.get((row, gain)), field, np.nan) for row in range(len(wide))]
            wide[f"{gain[0]}_{GAIN}{suffix}"] = numbers
    table = Table(spec.name, results.title, spec.title, wide, keys, groups, rows, legend, notes)
    return replace(
        table,
        data_notes=table_notes.of_data(results),
        summary=layout_named(spec.layout).summary(results),
        by_shortcut=error_analysis.by_shortcut(results) if any(WORST_GROUP in column for column in columns) else (),
    )


def _wide(grid: _Grid, deviations: pd.DataFrame | None) -> pd.DataFrame:
    names = ["_".join(filter(None, column)) for column in grid.values]
    wide = pd.concat(
        [pd.DataFrame(list(grid.numbers), columns=grid.keys, dtype=object), grid.values.set_axis(names, axis=1)], axis=1
    )
    notes = [(row.row, f"{row.dataset}: {row.note}") for row in grid.long.dropna(subset="note").itertuples()]
    if deviations is not None:
        new = {name + SD: column for name, column in zip(names, deviations, strict=True) if not name.endswith(SD)}
        wide = wide.assign(**{name: deviations[column] for name, column in new.items() if name not in names})
        notes += [
            (row, f"{dataset}: no seed can change it")
            for (row, dataset), result in grid.results.items()
            if result.is_fixed
        ]
    if notes:
        wide["note"] = pd.DataFrame(notes).groupby(0)[1].agg("; ".join)
    return wide


def _row_names(results: Results, grid: _Grid) -> tuple[list[str], list[list[str]], list[str]]:
    """The headings of the columns that name the rows, each row's names, and legend sentences that explain them."""
    shown, varied = results.shown, grid.keys[2:]
    rows = [(model, method, dict(zip(varied, values, strict=True))) for model, method, *values in grid.numbers]
    methods = [shown(method) for _, method, _ in rows]
    if shown.has_row_names:
        keys, texts = [shown.heading("setting")], [[shown.row(method, settings)] for _, method, settings in rows]
        legend = [
            f"{text[0]}: {shown.spelled_out(method, settings)}."
            for text, (_, method, settings) in zip(texts, rows, strict=True)
        ]
    else:
        keys, legend = [shown.heading(key) for key in grid.keys[1:]], []
        texts = [shown.cells(method, settings) for _, method, settings in rows]
        if varied and len(set(methods)) == 1 and not shown.mark(rows[0][1]):
            keys, legend = keys[1:], [f"Method: {methods[0]}."]
            texts = [
                [shown.marked(first, method, settings), *others]
                for (_, first, *others), (_, method, settings) in zip(texts, rows, strict=True)
            ]
    models = ["" if index and model == rows[index - 1][0] else shown(model) for index, (model, *_) in enumerate(rows)]
    named = [[model, *text] for model, text in zip(models, texts, strict=True)]
    return [shown.heading("model"), *keys], named, list(dict.fromkeys(legend))


def _heading(results: Results, grid: _Grid, column: Column) -> str:
    """As in the paper, an average counts accuracy as exact match."""
    return results.shown(max(metric for _, metric in grid.averaged.get(column, [column])))


def _scores(
    grid: _Grid,
    shape: Columns,
    columns: list[Column],
    deviations: pd.DataFrame | None,
    tests: dict[tuple[int, Column], Any],
) -> list[list[TableCell]]:
    values, low, high = grid.values, grid.pivot("low"), grid.pivot("high")
    # The best value is marked only among rows with the same model, seed and repeat.
    group_keys = [index for index, key in enumerate(grid.keys) if key in ("model", "seed", "repeat")]
    groups = pd.Series([repr([name[index] for index in group_keys]) for name in grid.numbers])
    for (row, _), result in grid.results.items():
        if result.is_oracle:  # an upper bound competes with no row
            groups[row] = f"oracle {row}"
    best = (values - values.groupby(groups).transform("min" if shape.lowest_is_best else "max")).abs() < 1e-9
    best.loc[~groups.duplicated(keep=False)] = False

    def spread(row: int, column: Column) -> str:
        if (repeats := (column[0], column[1] + SD)) in values:
            return f"± {values.at[row, repeats]:.{shape.decimals}f}"
        if deviations is None:
            return ""
        results = [grid.results[row, dataset] for dataset, _ in grid.averaged.get(column, [column])]
        return (
            FIXED
            if all(result.is_fixed for result in results)
            else f"± {deviations.at[row, column]:.{shape.decimals}f}"
        )

    def cell(row: int, column: Column) -> TableCell:
        test = tests.get((row, column))
        is_significant = test is not None and test.p_corrected < statistics.ALPHA
        mark = table_notes.MARKS[test.difference > 0] if test and is_significant else ""
        if column[1] == GAIN:
            interval = f"({test.low:+.1f} to {test.high:+.1f})" if test else ""
            return TableCell(f"{test.difference:+.1f}" if test else "", spread=interval)
        if np.isnan(values.at[row, column]):
            return TableCell("n/a")
        result = grid.results.get((row, column[0]))
        result = result if result and result.main_metric == column[1] else None
        interval = f"{low.at[row, column]:.1f} to {high.at[row, column]:.1f}" if column in low else ""
        text = f"{values.at[row, column]:.{shape.decimals}f}"
        return TableCell(text, bool(best.at[row, column]), mark, interval, spread(row, column), result)

    return [[cell(row, column) for column in columns] for row in range(len(groups))]


def _legend_of_cells(results: Results, grid: _Grid, rows: list[list[TableCell]]) -> list[str]:
    cells, repeats = [cell for row in rows for cell in row], len(results.rows[0].cells) // results.rows[0].seeds
    over = f"{repeats} repeats" if any(metric.endswith(SD) for _, metric in grid.measured) else ""
    if results.spec.seeds > 1:
        over = (
            f"{over}, averaged over {results.spec.seeds} seeds"
            if over
            else f"{results.spec.seeds} seeds, on the same queries"
        )
    has_blocks = any(cell.best for cell in cells) and len({name[0] for name in grid.numbers}) > 1
    spreads = table_notes.of_spreads(over, [cell.spread for cell in cells])
    return [*spreads, *["Bold: the best among the rows of one model."] * has_blocks]
