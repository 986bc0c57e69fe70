"""The stage that writes an experiment's table, or the data of its figure."""

import logging

import pandas as pd

from circles.plan.artifacts import RESULTS, Artifact
from circles.plan.targets import is_table
from circles.reporting import frames, markup, tables
from circles.reporting.spreadsheet import to_csv
from circles.stages.results import results_of, title_of
from circles.store.files import read_json, write_text

log = logging.getLogger("circles")
COMPARISON_COLUMNS = ["source", *frames.NAMES, "setting", "metric", "value", "low", "high", "n", "published"]


def table(experiment: Artifact) -> None:
    settings, results = experiment.settings, results_of(experiment)
    name, layout = settings["name"], settings["layout"]
    if settings.get("why_empty"):
        log.warning("%s does not apply: %s.", name, settings["why_empty"])
    if is_table(layout) and layout != "comparison":
        long, tests = frames.long(results, layout), frames.tests(results)
        shown = tables.build(title_of(experiment), results, layout, long, tests, settings["why_empty"])
        files = {
            ".long.csv": to_csv(long),
            ".tests.csv": to_csv(tests),
            ".md": markup.markdown(shown),
            ".tex": markup.latex(shown),
            ".csv": to_csv(shown.wide),
        }
    else:
        files = {".csv": to_csv(_listing(experiment, results))}
    for suffix, text in files.items():
        write_text(RESULTS / f"{name}{suffix}", text)


def _listing(experiment: Artifact, results: list[frames.Result]) -> pd.DataFrame:
    layout = experiment.settings["layout"]
    if layout == "comparison":
        return _comparison(experiment, results)
    if layout in ("win", "cases"):
        from circles.reporting import cases

        thumbnails = experiment.inputs.get("thumbnails")
        return cases.select(read_json(thumbnails.output) if thumbnails else {"cases": []}, layout)
    long = frames.long(results, layout)
    if layout == "diagnostics" or not results:
        return long
    keys = [*frames.NAMES, *frames.varied_columns(results), "metric"]
    tests = frames.tests(results).drop(columns="n").rename(columns={"low": "difference_low", "high": "difference_high"})
    return long.merge(tests, "left", keys)


def _comparison(experiment: Artifact, results: list[frames.Result]) -> pd.DataFrame:
    rows = []
    for row, result in zip(experiment.settings["rows"], results, strict=True):
        layout = {"table3": "tokens", "table5": "repeats"}.get(row["source"], "scores")
        setting = " ".join(f"{key}={value}" for key, value in result.varied.items())
        for ours in frames.long([result], layout).to_dict("records"):
            # A `root` may hold a sample of the data set, and its score says nothing about the paper's.
            if ours["metric"] in row["published"] and ours["n"] == row["queries"]:
                rows.append(
                    ours
                    | {
                        "source": row["source"],
                        "setting": setting,
                        "published": float(row["published"][ours["metric"]]),
                    }
                )
    if not rows:
        log.warning("No cell has run with the paper's settings on a whole data set, so there is nothing to compare.")
    return pd.DataFrame(rows, columns=COMPARISON_COLUMNS)
