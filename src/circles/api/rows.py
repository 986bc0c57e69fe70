"""Rows that a program holds in memory. They become a table in the cache, and so are read and checked like any other."""

import io
import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from circles.config.load import explained
from circles.datasets.custom import columns, table_files
from circles.datasets.entry import Columns
from circles.errors import CirclesError
from circles.findings import some
from circles.images.inspection import inspect_one
from circles.storage.files import mark_as_own, write_jsonl
from circles.storage.hashing import digest

Rows = Iterable[Mapping[str, Any] | tuple[Any, Any]]  # or a pandas DataFrame
NAME = "rows"


def are_rows(data: Any) -> bool:
    if isinstance(data, Mapping):
        return NAME in data
    return isinstance(data, Iterable) and not isinstance(data, str | bytes)


def as_entry(data: Any, cache: Path) -> dict[str, Any]:
    """An entry of `datasets`. `data` is the rows, or such an entry with `rows` in the place of `path`."""
    entry = dict(data) if isinstance(data, Mapping) else {NAME: data}
    rows = _as_mappings(entry.pop(NAME))
    header = list(dict.fromkeys(name for row in rows for name in row))
    with explained("the rows' `columns`"):
        named = Columns.model_validate(entry.get("columns", {}))
    if len(places := columns.matches(header, "image", named)) != 1:
        raise CirclesError(
            f"It is unclear which of the rows' keys ({some(header, 12)}) holds the image. Call it `image`, or give "
            '`{"rows": rows, "columns": {"image": NAME}}`.'
        )
    image, cells, names = header[places[0]], [], []
    for number, row in enumerate(rows, 1):
        try:
            file, name = _image_file(row.get(image), cache)
            cells.append({key: file if key == image else _plain(row.get(key)) for key in header})
        except CirclesError as error:
            raise CirclesError(f"Row {number}: {error}") from None
        names.append(name or f"row {number}")
    if not columns.matches(header, "id", named):  # or else the ids would be paths in the cache
        counts = Counter(names)
        for number, (row, name) in enumerate(zip(cells, names, strict=True), 1):
            row["id"] = name if counts[name] == 1 else f"{name}#{number}"
    mark_as_own(cache)
    if not (table := cache / "v1" / NAME / digest(header, cells) / f"{NAME}.jsonl").exists():
        write_jsonl(table, cells)
    return {"name": NAME, **entry, "path": table}


def _as_mappings(rows: Any) -> list[dict[str, Any]]:
    if hasattr(rows, "iterrows"):  # a DataFrame
        rows = rows.astype(object).where(rows.notna(), None).to_dict("records")
    mappings = []
    for number, row in enumerate(rows if are_rows(rows) else [rows], 1):
        if isinstance(row, tuple) and hasattr(row, "_asdict"):
            row = row._asdict()
        elif isinstance(row, tuple | list) and len(row) == 2:
            row = {"image": row[0], "label": row[1]}
        if not isinstance(row, Mapping):
            raise CirclesError(
                f"Row {number} is {row!r:.60}. A row is a pair of an image and its label, or a mapping such as "
                '{"image": ..., "question": ..., "answer": ...}.'
            )
        mappings.append({str(key): value for key, value in row.items()})
    if not mappings:
        raise CirclesError("There are no rows. Give at least as many examples as `shots`.")
    return mappings


def _image_file(image: Any, cache: Path) -> tuple[str, str]:
    """The absolute path of a file with the image, and the path as it was given, if it had one."""
    if isinstance(image, Mapping):  # as Hugging Face's data sets hold an image
        image = image.get("bytes") or image.get("path")
    if isinstance(image, str) and table_files.is_base64(image):
        return image, ""
    if isinstance(image, str | os.PathLike):
        return os.path.abspath(image), os.fspath(image)
    data = image if isinstance(image, bytes) else inspect_one(image)[1]
    return str(table_files.from_bytes(data, cache)), ""


def _plain(value: Any) -> Any:
    """A cell as JSON can hold it."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Mapping):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, bytes | io.BytesIO | Image.Image):
        raise CirclesError("it has several images, and circles takes one per question. Leave the others out.")
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, str | int | float | None) else str(value)
