"""Builds a table of selections: its CSV files' rows, and its cells for Markdown, LaTeX and the report."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any

import pandas as pd

from circles.evaluation.statistics import ALPHA
from circles.experiments import selection_scores
from circles.experiments.references import pairs
from circles.experiments.results import Result, Results
from circles.experiments.selection_scores import METRICS, OF_STAND_INS
from circles.experiments.view import layout_named
from circles.pipeline.artifacts import NO_MODEL
from circles.reporting import long_tables, table_notes
from circles.reporting.table_notes import FIXED
from circles.reporting.wide_table import Table, TableCell

TEST_COLUMNS = ["against", "metric", "difference", "low", "high", "n", "p", "p_corrected", "note"]
STAND_IN_LEGEND = (
    "Vote and Ridge are stand-ins for a VLM: simple learners that see only the examples shown. Their accuracy does "
    "not tell what a VLM would score."
)
COUNTERFACTUAL_LEGEND = (
    "A counterfactual example is exact if it truly has the new value, the query does not, and all other attributes "
    "are kept."
)


class SelectionTable:
    def __init__(self, results: Results) -> None:
        self.results, self.shown = results, results.shown

    @cached_property
    def long(self) -> pd.DataFrame:
        """The index holds each row's `Result`."""
        long = long_tables.long(self.results.rows, layout_named(self.results.spec.layout))
        return _with_stand_ins_marked(long.assign(metric=long["metric"].where(long["note"].isna(), "precision")))

    @cached_property
    def tests(self) -> pd.DataFrame:
        """The index holds each test's `Pair`."""
        rows = [
            (pair, long_tables.test_row(pair, outcome) | {"metric": metric})
            for (pair, metric), outcome in selection_scores.paired_tests(self.results).items()
        ]
        rows += [
            (pair, pair.result.labels | {"metric": "precision", "n": 0, "note": f"no test: {pair.why_not}"})
            for pair in pairs(self.results)
            if not pair.reference
        ]
        return _with_stand_ins_marked(long_tables.frame_of_tests(rows, self.results, TEST_COLUMNS))

    def build(self) -> Table:
        results, spec = self.results, self.results.spec
        if not results.rows:
            return Table(spec.name, results.title, spec.title, self.long, notes=[f"Not applicable: {spec.why_empty}."])
        metrics = [metric for metric in METRICS if metric in set(self.long["metric"])]
        groups = [
            (group, list(map(self.shown, members)))
            for group, members in groupby(metrics, lambda metric: METRICS[metric].group)
        ]
        keys, names = self._row_names()
        rows = [
            [*map(TableCell, name), *(self._cell(row, metric) for metric in metrics)] for row, name in names.items()
        ]
        ranked = self.tests[[METRICS[metric].is_better_if_higher for metric in self.tests["metric"]]]
        spreads = [cell.spread for row in rows for cell in row]
        legend = [
            STAND_IN_LEGEND,
            *[COUNTERFACTUAL_LEGEND] * ("exact_counterfactual" in metrics),
            "All values are in per cent.",
            *table_notes.queries(results),
            *table_notes.oracles(results),
            *table_notes.of_spreads(f"{spec.seeds} seeds, on the same queries", spreads),
            *table_notes.worst_group_over_seeds(results),
            *table_notes.dagger(ranked),
        ]
        notes = [
            *table_notes.of_missing_tests(results, self.tests),
            *table_notes.few_seeds(ranked),
            *table_notes.of_rows(results, self.long),
            *table_notes.of_shortcuts(results),
            *table_notes.of_usage(results),
        ]
        return replace(
            Table(spec.name, results.title, spec.title, self.long, keys, groups, rows, legend, notes),
            data_notes=table_notes.of_data(results),
            flat_headings=[name + " (stand-in)" * (group == OF_STAND_INS) for group, names in groups for name in names],
        )

    def _row_names(self) -> tuple[list[str], dict[Result, list[str]]]:
        """The headings of the columns that name the rows, and each row's names. A data set is named once."""
        shown, rows = self.shown, self.results.rows
        has_models, varied = any(row.model != NO_MODEL for row in rows), long_tables.varied_columns(rows)
        names = {}
        for dataset in dict.fromkeys(row.dataset for row in rows):
            for place, row in enumerate(row for row in rows if row.dataset == dataset):
                texts = [shown(row.model)] * has_models + shown.cells(row.method, row.varied)
                names[row] = ["" if place else shown(dataset), *texts]
        return ["Data set", *map(shown.heading, ["model"] * has_models + ["method", *varied])], names

    def _cell(self, result: Result, metric: str) -> TableCell:
        if (measured := self._measured.get((result, metric))) is None:
            return TableCell("" if result.is_scored else "n/a")
        is_ranked, test = METRICS[metric].is_better_if_higher, self._tested.get((result, metric))
        rivals = self._rivals[result.dataset, metric] if is_ranked and not result.is_oracle else []
        spread = FIXED if result.is_fixed else f"± {measured.sd:.1f}" if result.seeds > 1 else ""
        return TableCell(
            f"{measured.value:.1f}",
            best=len(set(rivals)) > 1 and measured.value > max(rivals) - 1e-9,
            mark=table_notes.MARKS[test.difference > 0] if is_ranked and test and test.p_corrected < ALPHA else "",
            interval=f"{measured.low:.1f} to {measured.high:.1f}",
            spread=spread,
            result=result if metric == "ridge" else None,
        )

    @cached_property
    def _measured(self) -> dict[tuple[Any, Any], Any]:
        return {(row.Index, row.metric): row for row in self.long.dropna(subset="value").itertuples()}

    @cached_property
    def _tested(self) -> dict[tuple[Result, str], Any]:
        tests = zip(self.tests.index, self.tests.itertuples(), strict=True)
        return {(pair.result, str(test.metric)): test for pair, test in tests}

    @cached_property
    def _rivals(self) -> dict[tuple[str, str], list[float]]:
        """By data set and metric, the values among which the best is marked."""
        values = defaultdict(list)
        for (result, metric), measured in self._measured.items():
            if not result.is_oracle:
                values[result.dataset, metric].append(measured.value)
        return values


def _with_stand_ins_marked(frame: pd.DataFrame) -> pd.DataFrame:
    marks = [long_tables.STAND_IN * (METRICS[metric].group == OF_STAND_INS) for metric in frame["metric"]]
    return frame.assign(**{long_tables.MARKED_AS: marks})
