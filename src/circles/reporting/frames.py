"""An experiment's results as data frames: one row per cell and metric, and the paired tests."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from circles.plan.artifacts import NO_MODEL
from circles.records import Record
from circles.scoring import statistics
from circles.scoring.diagnostics import COUNTS
from circles.scoring.statistics import Estimate

NAMES = ["dataset", "model", "method"]
LONG_COLUMNS = [*NAMES, "metric", "value", "low", "high", "n", "predictions"]
TEST_COLUMNS = ["against", "metric", "difference", "low", "high", "n", "p", "p_corrected"]


@dataclass(frozen=True)
class Result:
    """One row of an experiment."""

    dataset: str
    model: str
    method: str
    varied: Record
    task: str
    runs: list[Record]  # the metrics of each repeat; none if there is an obstacle
    predictions: str
    obstacle: str = ""  # why there is no score

    @property
    def labels(self) -> Record:
        return {"dataset": self.dataset, "model": self.model, "method": self.method, **self.varied}

    @property
    def main_metric(self) -> str:
        return main_metric(self.task)

    @property
    def scores(self) -> pd.Series:
        """Per query, averaged over the repeats."""
        return pd.Series(
            np.mean([run["per_query"][self.main_metric] for run in self.runs], axis=0), self.runs[0]["ids"]
        )

    @property
    def tokens(self) -> np.ndarray:
        return np.mean([run["tokens"] for run in self.runs], axis=0)


def main_metric(task: str) -> str:
    return "em" if task == "open" else "acc"


def varied_columns(results: list[Result]) -> list[str]:
    return list(dict.fromkeys(key for result in results for key in result.varied))


def long(results: list[Result], layout: str) -> pd.DataFrame:
    rows = []
    for result in results:
        common = result.labels | {
            "predictions": result.predictions,
            "tokens": result.tokens.mean() if result.runs else None,
        }
        estimates = _estimates(result, layout) if result.runs else {}
        rows += [
            common | {"metric": metric, **estimate._asdict(), "n": n} for metric, (estimate, n) in estimates.items()
        ]
        if not estimates and layout != "diagnostics":
            metric = "tokens" if layout == "tokens" else result.main_metric
            rows.append(common | {"metric": metric, "n": 0, "note": result.obstacle or "its queries have no labels"})
    frame = pd.DataFrame(rows, columns=[*LONG_COLUMNS, *varied_columns(results), "tokens", "note"], dtype=object)
    return frame.astype(dict.fromkeys(["value", "low", "high", "tokens"], float))


def _estimates(result: Result, layout: str) -> dict[str, tuple[Estimate, int]]:
    run = result.runs[0]
    if layout == "tokens":
        return {"tokens": (statistics.mean(result.tokens), len(result.tokens))}
    if layout == "diagnostics":
        return {
            name: (statistics.mean(values) if name in COUNTS else _per_cent(statistics.mean_score(values)), len(values))
            for name, values in run["diagnostics"].items()
        }
    if layout == "repeats" and run["ids"]:
        totals = [100 * repeat["totals"][result.main_metric]["value"] for repeat in result.runs]
        return {
            result.main_metric: (_per_cent(statistics.mean_score(result.scores)), len(run["ids"])),
            f"{result.main_metric}_sd": (statistics.deviation(totals), len(run["ids"])),
        }
    return {metric: (_per_cent(Estimate(**total)), len(run["ids"])) for metric, total in run["totals"].items()}


def _per_cent(estimate: Estimate) -> Estimate:
    return Estimate(*(100 * value for value in estimate))


def tests(results: list[Result]) -> pd.DataFrame:
    """Each row against RICES, or against the first row where the experiment has no RICES."""
    scored = [result for result in results if result.runs and result.runs[0]["ids"]]
    rows = []
    for result in scored:
        reference = _reference(result, [other for other in scored if other.dataset == result.dataset])
        if reference is result:
            continue
        ours, theirs = result.scores.align(reference.scores, join="inner")
        if len(ours):
            difference, p = statistics.paired(ours, theirs)
            value, low, high = (round(number, 2) for number in _per_cent(difference))
            outcome = [
                describe(reference, with_model=reference.model != result.model),
                result.main_metric,
                value,
                low,
                high,
                len(ours),
                p,
            ]
            rows.append(result.labels | dict(zip(TEST_COLUMNS, outcome, strict=False)))
    frame = pd.DataFrame(rows, columns=[*NAMES, *varied_columns(results), *TEST_COLUMNS], dtype=object)
    frame["p_corrected"] = statistics.holm(list(frame["p"])) if rows else []
    return frame.astype(dict.fromkeys(["difference", "low", "high", "p", "p_corrected"], float))


def _reference(result: Result, others: list[Result]) -> Result:
    same_model = [other for other in others if other.model == result.model]
    rices = [other for other in (others if result.model == NO_MODEL else same_model) if other.method == "rices"]
    return max(
        rices or same_model[:1],
        key=lambda other: sum(result.varied.get(key) == value for key, value in other.varied.items()),
    )


def describe(result: Result, with_model: bool = True) -> str:
    settings = [f"{key}={value}" for key, value in result.varied.items()]
    return " ".join([*([result.model] if with_model else []), result.method, *settings])
