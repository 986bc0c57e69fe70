"""Applies an entry's `decisions`, the table of `circles audit --review`. Items keep their id, split and group."""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from circles.datasets.custom import columns, table_files
from circles.datasets.decisions import CONTENT, DECISION, LEAVING, checked
from circles.datasets.entry import Columns
from circles.datasets.items import Dataset, Item
from circles.errors import CirclesError
from circles.findings import note
from circles.storage.files import unguarded
from circles.storage.fingerprint import content_digests

Record = dict[str, str]


def apply_decisions(dataset: Dataset, file: Path, cache: Path) -> None:
    records, same_content = _records_by_content(file, cache), defaultdict(list)
    items = [item for item in (*dataset.pool, *dataset.queries) if (dataset.root / item.image).is_file()]
    contents = content_digests([os.path.join(dataset.root, item.image) for item in items], cache)
    for item, content in zip(items, contents, strict=True):
        same_content[content].append(item)
    decided: dict[str, Item | None] = {}  # by id
    for content in records.keys() & same_content.keys():
        copies, kept = same_content[content], [row for row in records[content] if row[DECISION] not in LEAVING]
        # Exact copies share their content, so the rows' paths say which to keep.
        ranked = sorted(copies, key=lambda item: not any(_is_about(row, item) for row in kept))
        staying = ranked if len(kept) == len(records[content]) else ranked[: len(kept)]
        decided |= dict.fromkeys(item.id for item in copies) | {item.id: _corrected(item, kept) for item in staying}
    if not decided:
        raise CirclesError(f"{file} decides about none of these images. Give the table of this data's audit.")
    changed = sum(decided.get(item.id) not in (None, item) for item in items)
    for side in (dataset.pool, dataset.queries):
        side[:] = filter(None, (decided.get(item.id, item) for item in side))
    if dataset.task == "classification":
        dataset.classes = sorted({item.answer for item in (*dataset.pool, *dataset.queries) if item.answer})
    dropped = sum(item is None for item in decided.values())
    dataset.findings.append(note("decisions", f"{file.name} drops {dropped:,} images, and relabels {changed:,}."))


def _records_by_content(file: Path, cache: Path) -> dict[str, list[Record]]:
    table, records = table_files.read(file, Columns(), cache, None), defaultdict(list)
    names = [name.strip().lower() for name in table.header]
    if not {"image", DECISION, CONTENT} <= set(names):
        raise CirclesError(f"{file} lacks the columns of `circles audit --review`. Give its table as `decisions`.")
    for number, row in table.rows:
        cells = (unguarded(columns.text(cell)) for cell in row)
        record = dict.fromkeys(names, "") | dict(zip(names, cells, strict=False))
        if any(record.values()):
            record[DECISION] = checked(record[DECISION], f"{file}, row {number}")
            if not record[CONTENT]:
                raise CirclesError(f"{file}, row {number}: its `{CONTENT}` is empty. Delete the row.")
            records[record[CONTENT]].append(record)
    return records


def _is_about(row: Record, item: Item) -> bool:
    return f"/{row['image']}".endswith(f"/{item.image}")


def _corrected(item: Item, rows: list[Record]) -> Item:
    rows = [row for row in rows if row.get("question", item.question) == item.question]
    row = max(rows, key=lambda row: _is_about(row, item), default={})
    label = row.get("label") or row.get("answer")
    return replace(item, answer=label, references=(label,)) if label and label != item.answer else item
