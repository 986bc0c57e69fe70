"""The wide table of an experiment, and how it is shown."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from circles.reporting import frames
from circles.reporting.frames import Result
from circles.scoring import statistics

TEST_NOTE = "† Differs from {against} on the same queries (paired test, p below 0.05 after Holm's correction)."


@dataclass(frozen=True)
class TableCell:
    text: str
    best: bool = False
    significant: bool = False
    interval: str = ""


@dataclass(frozen=True)
class Table:
    title: str
    wide: pd.DataFrame
    keys: int  # how many columns name the row
    header: list[str]
    rows: list[list[TableCell]]
    notes: list[str]


def build(
    title: str, results: list[Result], layout: str, long: pd.DataFrame, tests: pd.DataFrame, why_empty: str
) -> Table:
    keys = ["model", "method", *frames.varied_columns(results)]
    if not results:
        note = f"Not applicable: {why_empty}."
        return Table(title, pd.DataFrame({"model": [""], "method": [""], "note": [note]}), 2, keys, [], [note])
    tasks = {result.dataset: result.task for result in results}
    columns = [(dataset, metric) for dataset, task in tasks.items() for metric in _metrics(task, layout)]
    names = list(dict.fromkeys(map(tuple, long[keys].to_numpy())))
    found = {(tuple(row[key] for key in keys), row["dataset"], row["metric"]): row for row in long.to_dict("records")}
    differing = {
        (tuple(row[key] for key in keys), row["dataset"], row["metric"])
        for row in tests[tests["p_corrected"] < statistics.ALPHA].to_dict("records")
    }
    values = pd.DataFrame(
        [[found.get((name, *column), {}).get("value") for column in columns] for name in names], dtype=float
    )
    values.columns = [f"{dataset}_{metric}" for dataset, metric in columns]
    if layout in ("scores", "grid"):
        for average, metrics in (("average_em", ("acc", "em")), ("average_f1", ("f1",))):
            among = values.iloc[:, [at for at, (_, metric) in enumerate(columns) if metric in metrics]]
            values.insert(values.shape[1], average, among.mean(axis=1, skipna=False), allow_duplicates=True)
            columns.append(("", average))
    wide = pd.concat([pd.DataFrame(names, columns=keys, dtype=object), values], axis=1)
    reasons = [
        {row["dataset"]: row["note"] for key, row in found.items() if key[0] == name and isinstance(row["note"], str)}
        for name in names
    ]
    if any(reasons):
        wide["note"] = ["; ".join(f"{dataset}: {reason}" for dataset, reason in own.items()) for own in reasons]

    by_model = values.set_axis(range(len(columns)), axis=1).groupby(wide["model"].to_numpy())
    bests = by_model.transform("min" if layout == "tokens" else "max").to_numpy()
    rows = []
    for name, numbers, best in zip(names, values.to_numpy(), bests, strict=True):
        rivals = sum(other[0] == name[0] for other in names) > 1
        cells = [TableCell(str(part)) for part in name]
        for column, number, top in zip(columns, numbers, best, strict=True):
            row = found.get((name, *column))
            interval = f"{row['low']:.1f} to {row['high']:.1f}" if row and not np.isnan(number) else ""
            text = "n/a" if np.isnan(number) else f"{number:.0f}" if layout == "tokens" else f"{number:.2f}"
            cells.append(
                TableCell(
                    text,
                    rivals and abs(number - top) < 1e-9 and not column[1].endswith("_sd"),
                    (name, *column) in differing,
                    interval,
                )
            )
        rows.append(cells)
    header = [*keys, *(f"{dataset} {metric.replace('_', ' ')}".strip() for dataset, metric in columns)]
    notes = _notes(results, long)
    if long["model"].nunique() > 1:
        notes.append("Bold: the best among the rows of one model.")
    if any(cell.significant for row in rows for cell in row):
        notes.append(TEST_NOTE.format(against="RICES" if "rices" in set(long["method"]) else "the model's first row"))
    return Table(title, wide, len(keys), header, rows, notes)


def _metrics(task: str, layout: str) -> list[str]:
    main = frames.main_metric(task)
    return {"tokens": ["tokens"], "repeats": [main, f"{main}_sd"]}.get(
        layout, [main] if task == "choice" else [main, "f1"]
    )


def _notes(results: list[Result], long: pd.DataFrame) -> list[str]:
    sizes = long[long["n"] > 0].groupby("dataset", sort=False)["n"].max()
    notes = [f"Queries: {', '.join(f'{n} of {dataset}' for dataset, n in sizes.items())}."] if len(sizes) else []
    notes += [f"n/a: {row.method} on {row.dataset}: {row.note}." for row in long[long["note"].notna()].itertuples()]
    for result in (result for result in results if result.runs):
        where, run = f"{frames.describe(result)} on {result.dataset}", result.runs[0]
        if count := sum(fallbacks := run["diagnostics"].get("fallbacks", ())):
            notes.append(
                f"{where}: {count:.0f} of {len(fallbacks)} queries had an unusable attribute or caption, and fell "
                "back to neighbours."
            )
        if run["cut_off"]:
            notes.append(f"{where}: {run['cut_off']} answers reached `max_tokens`.")
    return list(dict.fromkeys(notes))
