"""An experiment's scores and paired tests as data frames in long form, and their CSV format."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from circles.evaluation import statistics
from circles.experiments.names import ORACLE
from circles.experiments.paired_tests import Outcome, PairedTests
from circles.experiments.references import Pair
from circles.experiments.results import WORST_GROUP, Result, Results, mean_per_cent
from circles.experiments.view import View, layout_named
from circles.storage.files import guarded, unguarded

NAMES = ["dataset", "model", "method"]
LONG_COLUMNS = [*NAMES, "metric", "value", "low", "high", "n", "predictions"]
SEED_COLUMNS = ["sd", "seeds", "per_seed", "seed_predictions"]
TEST_COLUMNS = [
    *("against", "metric", "difference", "low", "high", "n", "p", "p_corrected"),
    *("wins", "losses", "detectable", "note"),
]
AVERAGE_SCORE = "average_em"  # the metric in the test of a mean over data sets
MARKED_AS, STAND_IN = "marked_as", "stand-in"  # the column that marks oracles and stand-ins, and the latter's mark
PRICE = "cost_per_1000"  # queries
TOO_FEW = "too few queries to show any difference"

# Two decimals would round these to zero.
FORMATS = dict.fromkeys(["p", "p_corrected", "average_p", "average_p_corrected"], "{:.4g}") | dict.fromkeys(
    ["cost", PRICE], "{:.6f}"
)
BETWEEN_SEEDS = "|"
NUMBERS = ("value", "low", "high", "tokens", "difference", "difference_low", "difference_high", *FORMATS)


def varied_columns(results: list[Result]) -> list[str]:
    return list(dict.fromkeys(key for result in results for key in result.varied))


def price_of(result: Result) -> float | None:
    return None if result.price is None else 1000 * result.price


def long(results: list[Result], layout: View) -> pd.DataFrame:
    """One row for each result and metric, with the `Result` in the index.

    A result without a score gets one row, whose note says why.
    """
    rows, index = [], []
    for result in results:
        common = result.labels | {
            "predictions": result.predictions,
            "tokens": result.tokens.mean() if result.runs else None,
            "cost": result.cost,
            PRICE: price_of(result) if result.runs else None,
        }
        measured = _measured(result, layout) if result.runs else []
        rows += [common | measure for measure in measured]
        if not measured:
            metric = layout.table.metrics(result.task)[0] if layout.table else result.main_metric
            rows.append(common | {"metric": metric, "n": 0, "note": result.obstacle or "its queries have no labels"})
        index += [result] * (len(measured) or 1)
    cost_columns = ["tokens", "cost", PRICE] if any(result.cost is not None for result in results) else ["tokens"]
    seed_columns = SEED_COLUMNS if any(result.seeds_asked > 1 for result in results) else []
    columns = [*LONG_COLUMNS, *varied_columns(results), *cost_columns, "note", *seed_columns]
    frame = pd.DataFrame(rows, pd.Index(index, object), columns, object)
    return frame.astype(dict.fromkeys(["value", "low", "high", *cost_columns, *seed_columns[:1]], float))


def _measured(result: Result, layout: View) -> list[dict[str, Any]]:
    """The layout's measures, as means over the seeds."""
    seeds = result.each_seed()
    per_seed, rows = list(map(layout.measures, seeds)), []
    pooled = cache(partial(layout.measures, result))
    for metric in dict.fromkeys(metric for measures in per_seed for metric in measures):
        of_metric = [measures[metric] for measures in per_seed if metric in measures]
        values = [measure.estimate.value for measure in of_metric]
        estimate = statistics.Estimate(*np.mean([measure.estimate for measure in of_metric], axis=0))
        if len(seeds) > 1 and metric in result.runs[0].totals:
            estimate = mean_per_cent(result.per_seed(metric), result.clusters).estimate
        elif len(seeds) > 1 and (metric == WORST_GROUP or layout.of_selections):
            estimate = pooled()[metric].estimate
        over_seeds = (
            np.std(values, ddof=1) if len(values) > 1 else 0.0,
            len(values),
            values,
            BETWEEN_SEEDS.join(seed.predictions for seed in seeds),
        )
        rows.append(
            {"metric": metric, **estimate._asdict(), "n": of_metric[0].n}
            | dict(zip(SEED_COLUMNS, over_seeds, strict=True))
        )
    return rows


def with_tests(results: Results, layout: View) -> pd.DataFrame:
    """The long table, with each row's paired test beside its score."""
    scores = long(results.rows, layout)
    if not results.rows:
        return scores
    renamed = {"low": "difference_low", "high": "difference_high", "note": "test_note"}
    paired = tests(results).drop(columns="n").rename(columns=renamed)
    return scores.merge(paired, "left", [*NAMES, *varied_columns(results.rows), "metric"])


def tests(results: Results) -> pd.DataFrame:
    """One row for each paired test of a score, a worst group or an average. The index holds the test's `Pair`."""
    paired = PairedTests(results)
    rows = [(pair, _test_of_score(pair, paired, results.spec.absent_reference)) for pair in paired.pairs]
    for result, outcome in paired.worst_groups.items():
        pair = Pair(result, paired.references[result])
        rows.append((pair, test_row(pair, outcome) | {"metric": WORST_GROUP}))
    shape = layout_named(results.spec.layout).table
    for (first, *_), outcome in paired.averages.items() if shape and shape.averages and not results.own_metric else ():
        pair = Pair(first, paired.references[first])
        rows.append((pair, test_row(pair, outcome) | {"dataset": "", "metric": AVERAGE_SCORE}))
    return frame_of_tests(rows, results, TEST_COLUMNS).astype({"detectable": float})


def frame_of_tests(rows: list[tuple[Pair, dict[str, Any]]], results: Results, columns: list[str]) -> pd.DataFrame:
    index = pd.Index([pair for pair, _ in rows], object, tupleize_cols=False)
    frame = pd.DataFrame([row for _, row in rows], index, [*NAMES, *varied_columns(results.rows), *columns], object)
    return frame.astype(dict.fromkeys(["difference", "low", "high", "p", "p_corrected"], float))


def averages_as_columns(tests: pd.DataFrame) -> pd.DataFrame:
    """For the CSV file, whose rows each have a data set: an average's test stands beside the tests of its scores."""
    is_average = tests["metric"] == AVERAGE_SCORE
    averages, rows = {pair.result.named(): test for pair, test in tests[is_average].iterrows()}, tests[~is_average]
    beside: list[Any] = [
        averages.get(pair.result.named(), {}) if metric != WORST_GROUP else {}
        for pair, metric in rows["metric"].items()
    ]
    fields = ("difference", "low", "high", "p", "p_corrected") if averages else ()
    return rows.assign(**{f"average_{field}": [test.get(field, np.nan) for test in beside] for field in fields})


def against(result: Result, reference: Result) -> str:
    """The reference's name, with its model only if the result has another model."""
    return reference.named(with_model=reference.model != result.model)


def test_row(pair: Pair, outcome: Outcome) -> dict[str, Any]:
    assert pair.reference
    value, low, high = outcome.difference
    numbers = {"difference": value, "low": low, "high": high, "n": outcome.n}
    numbers |= {"p": outcome.p, "p_corrected": outcome.p_corrected}
    return pair.result.labels | {"against": against(pair.result, pair.reference)} | numbers


def _test_of_score(pair: Pair, paired: PairedTests, absent_reference: str) -> dict[str, Any]:
    result, reference, why_not = pair
    if not reference:
        return result.labels | {"metric": result.main_metric, "n": 0, "note": f"no test: {why_not}"}
    outcome, signs = paired.scores[result], result.outcomes(reference)
    row = test_row(pair, outcome) | {"metric": result.main_metric}
    row |= {"wins": int((signs > 0).sum()), "losses": int((signs < 0).sum())}
    notes = [f"{absent_reference} is not among the rows"] if absent_reference else []
    if not outcome.sign:
        row["detectable"] = 100 * statistics.detectable(*result.paired_with(reference), tests=len(paired.scores))
        notes += [TOO_FEW] if np.isnan(row["detectable"]) else []
    return row | ({"note": "; ".join(notes)} if notes else {})


def with_oracles_marked(frame: pd.DataFrame, results: Results) -> pd.DataFrame:
    """Marks each row of an oracle in the column `MARKED_AS`. An experiment without one needs no such column.

    The verdict, which joins several experiments, marks its own rows.
    """
    if "method" not in frame or results.spec.parts or not any(row.is_oracle for row in results.spec.rows):
        return frame
    # The analyses rename a setting that has the name of one of their own columns.
    names = {key: f"{key}_setting" if f"{key}_setting" in frame else key for key in varied_columns(results.rows)}
    marks = []
    for row in frame.astype(object).where(frame.notna(), None).to_dict("records"):
        is_oracle = results.shown.is_oracle(row["method"], {key: row.get(name) for key, name in names.items()})
        marks.append("; ".join(filter(None, [ORACLE * is_oracle, row.get(MARKED_AS)])))
    return frame.assign(**{MARKED_AS: marks})


def _guarded(value: Any) -> Any:
    if isinstance(value, list):  # a number per seed
        return BETWEEN_SEEDS.join(f"{number:.2f}" for number in value)
    return guarded(value) if isinstance(value, str) else value


def to_csv(frame: pd.DataFrame) -> str:
    frame = frame.reset_index(drop=True)
    cells = frame.copy()
    for column in frame:
        if column in FORMATS:
            cells[column] = frame[column].map(FORMATS[column].format, na_action="ignore")
        elif frame[column].dtype != float:
            cells[column] = pd.Series(map(_guarded, frame[column]), frame.index, object)
    return cells.rename(columns=_guarded).to_csv(index=False, float_format="%.2f", lineterminator="\n")


def read_csv(file: Path) -> pd.DataFrame:
    frame = pd.read_csv(file, dtype=str, keep_default_na=False).map(unguarded)
    return frame.assign(**{column: pd.to_numeric(frame[column]) for column in NUMBERS if column in frame})
