"""The tables that circles writes: the predictions of `circles label`, and the decisions that the review page saves.

Their labels are no random sample, so each row gets its own `label_source`. People edit, sort and join these tables in
spreadsheets, so no row says anything about another.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from circles.datasets.answers import label_key
from circles.datasets.custom import columns
from circles.datasets.custom.table_files import Format, Numbered, Table
from circles.datasets.decisions import CONTENT, DECISION, LEAVING, checked
from circles.datasets.entry import Columns
from circles.datasets.items import REVIEWED, LabelSource
from circles.errors import CirclesError
from circles.storage.files import unguarded

REVIEWED_COLUMN, REVIEW_PAGE_MARK = REVIEWED
PREDICTION_COLUMNS = {"confidence", "candidates", "review", "reason"}
ANSWERED, UNREADABLE = "answered", "unreadable"  # under `reason`
NOT_CONFIRMED = {"", "false", "no", "0"}  # under `reviewed`, any other text confirms a predicted label


def _recognises(table: Table, named: Columns) -> bool:
    return _holds_predictions(table) or REVIEW_PAGE_MARK in _cells(table, REVIEWED_COLUMN)


def _holds_predictions(table: Table) -> bool:
    """Whether `circles label` wrote the table. The user may have deleted some columns since."""
    present = PREDICTION_COLUMNS.intersection(map(columns.plain, table.header))
    if present == {"confidence", "review"}:  # other data has these names too, such as reviews of products
        return _cells(table, "review") <= {"true", "false", ""}
    return len(present) > 2


def _cells(table: Table, column: str) -> set[str]:
    names = [name for name in table.header if columns.plain(name) == column]
    return {columns.text(cell).lower() for name in names for cell in table.column(name)}


def _as_plain(table: Table, named: Columns) -> Table:
    names, holds_predictions = list(map(columns.plain, table.header)), _holds_predictions(table)
    label_columns = [column for role in ("label", "answers") for column in columns.matches(table.header, role, named)]
    label_name = names[label_columns[0]] if label_columns else "label"
    rows: Numbered = []
    label_sources, dropped, contents, written = {}, {}, {}, set[str]()
    for number, row in table.rows:
        # When circles writes a cell that looks like a formula, it puts an apostrophe in front.
        cells = [unguarded(cell) if isinstance(cell, str) else cell for cell in row]
        record = dict(zip(names, map(columns.text, cells), strict=False))
        if (decision := _decision(record, f"{table.file}, row {number}")) in LEAVING:
            dropped[record[columns.plain(CONTENT)]] = decision
            continue
        label = record.get(label_name, "")
        if not label and record.get("reason", "").startswith(UNREADABLE):
            continue
        label_sources[number] = _label_source(record, label, holds_predictions)
        contents[number] = record.get(columns.plain(CONTENT), "").lower()
        written.update(_candidates(record), [label] if record.get(REVIEWED_COLUMN) == REVIEW_PAGE_MARK else [])
        rows.append((number, cells))
    ours = {*PREDICTION_COLUMNS, REVIEWED_COLUMN, DECISION, columns.plain(CONTENT)}
    expected = {name.strip() for name in table.header if columns.plain(name) in ours}
    return replace(
        table,
        rows=rows,
        label_sources=label_sources,
        expected=expected,
        contents=contents,
        written=written - {""},
        dropped=dropped,
    )


def _decision(record: Mapping[str, str], where: str) -> str:
    if record.get(REVIEWED_COLUMN, "").lower() != REVIEW_PAGE_MARK:
        return ""
    decision = checked(record.get(DECISION, ""), where)
    if decision in LEAVING and not record.get(columns.plain(CONTENT)):
        raise CirclesError(
            f"{where}: an image is dropped by its `{CONTENT}`, which is missing. To leave out a file by its name, use "
            "--exclude."
        )
    return decision


def _label_source(record: Mapping[str, str], label: str, holds_predictions: bool) -> LabelSource:
    mark = record.get(REVIEWED_COLUMN, "").lower()
    if not holds_predictions:
        return "reviewed" if mark == REVIEW_PAGE_MARK else "sampled"
    # The first candidate is the label that circles predicted. A row without candidates can't show a correction.
    prediction = _candidates(record)[0]
    is_corrected = bool(prediction) and label_key(prediction) != label_key(label)
    is_added_by_hand = not any(record.get(name) for name in PREDICTION_COLUMNS)
    is_confirmed = mark not in NOT_CONFIRMED or record.get("reason") == ANSWERED
    return "reviewed" if is_corrected or is_added_by_hand or is_confirmed else "predicted"


def _candidates(record: Mapping[str, str]) -> list[str]:
    return [label.replace("\\|", "|") for label in re.split(r"(?<!\\)\|", record.get("candidates", ""))]


FORMAT = Format("table", _recognises, _as_plain)
