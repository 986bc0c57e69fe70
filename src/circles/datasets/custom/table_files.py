"""Opens a CSV, Excel, JSON or Parquet file as a header and rows. `Format` is how a tool's tables are declared."""

import base64
import csv
import datetime
import hashlib
import io
import itertools
import json
import math
import re
import zipfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from circles import limits
from circles.datasets.custom.columns import Number, likeness
from circles.datasets.entry import Columns
from circles.datasets.items import LabelSource, Task
from circles.datasets.names import IMAGE_SUFFIXES
from circles.errors import CirclesError
from circles.findings import Finding, note
from circles.storage.files import atomic, decoded, mark_as_own, read_jsonl, require_file, write_jsonl
from circles.storage.fingerprint import content_digests

SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".json", ".jsonl", ".ndjson", ".parquet")
ROWS_ABOVE_HEADER = 30
_LISTED_IMAGE = re.compile(
    rf'"?([^,;\t|\n]+?(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))"?([,;\t| ])(.*)', re.IGNORECASE
)
_NUMBERS = re.compile(r"[\d\s.-]*")
Numbered = list[tuple[int, Sequence[Any]]]  # each row with its number in the file
Grid = tuple[list[str], Numbered]

_BASE64 = re.compile(r"(data:[\w/+.-]*;base64,)?([A-Za-z0-9+/=_\s-]+)")
_SIGNATURES = ("/9j/", "iVBORw0KGg", "R0lGOD", "UklGR", "SUkqA", "TU0AK")
LONGEST_PATH = 255


@dataclass(frozen=True)
class Table:
    file: Path
    header: list[str]
    rows: Numbered
    document: Any = None  # a JSON file's whole content
    findings: list[Finding] = field(default_factory=list)
    has_header: bool = True
    encoding_is_assumed: bool = False
    # A `Format` may set the fields from here on.
    layout: str = "table"
    meant: dict[str, str] = field(default_factory=dict)  # each role's column, or "" if no column has the role
    expected: set[str] = field(default_factory=set)  # columns that need no mention if they are left unread
    split: str = ""
    may_lack_labels: bool = False  # an export also lists what nobody has labelled yet
    may_lack_choices: bool = False  # a benchmark of multiple choice also has open questions
    counts_from_zero: bool = False
    task: Task | None = None
    label_sources: dict[int, LabelSource] = field(default_factory=dict)  # by row number; other rows are sampled
    contents: dict[int, str] = field(default_factory=dict)  # by row number, the hash of the image that is meant
    written: set[str] = field(default_factory=set)  # the labels that circles itself wrote into the table
    dropped: dict[str, str] = field(default_factory=dict)  # see `Dataset.dropped`

    def records(self) -> list[dict[str, Any]]:
        return [dict(itertools.zip_longest(self.header, row[: len(self.header)])) for _, row in self.rows]

    def column(self, name: str) -> list[Any]:
        column = self.header.index(name)
        return [row[column] for _, row in self.rows if column < len(row)]


@dataclass(frozen=True)
class Format:
    """What a module of `formats/` declares: how to recognise one tool's tables, and how to read them."""

    name: str
    recognises: Callable[[Table, Columns], bool]
    as_plain: Callable[[Table, Columns], Table]  # gives the same content, with one row for each item
    # From a folder's tables, picks the files whose names alone show that the folder is in this format.
    tables_among: Callable[[list[str]], list[str]] = lambda files: []


def is_table(file: str) -> bool:
    return file.lower().endswith(SUFFIXES)


def read(file: Path, named: Columns, cache: Path, encoding: str | None = None) -> Table:
    suffix = file.suffix.lower()
    if suffix == ".parquet":
        return from_records(enumerate(_parquet_records(file, cache), 1), file)
    if suffix in (".xlsx", ".xlsm"):
        return Table(file, *_workbook(file, named))
    if suffix in (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".tab", ".txt"):
        text, used = decoded(file, limits.TABLE_BYTES, encoding)
        table = _json(text, file) if "json" in suffix else _text_table(text, file, named)
        if not encoding and used == "cp1252" and (word := re.search(r"\w{0,20}[^\x00-\x7f]+\w{0,20}", text)):
            table = replace(table, encoding_is_assumed=True)
            table.findings.append(
                note(
                    "encoding",
                    f"{file.name} is not UTF-8, so Windows-1252 was assumed. If '{word[0]:.40}' looks wrong, name its "
                    "`encoding`, such as gbk, shift_jis or cp1251.",
                )
            )
        return table
    raise CirclesError(
        f"{file} is no table that circles reads. Give a folder, or a .csv, .tsv, .xlsx, .json, .jsonl or .parquet file."
    )


def is_list(file: Path) -> bool:
    """Whether a text file starts like a list of images, each with more after its name."""
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        return bool(_LISTED_IMAGE.match(text.read(1000).lstrip()))


def _text_table(text: str, file: Path, named: Columns) -> Table:
    first = _LISTED_IMAGE.match(text[:1000].lstrip())
    if not first or any(likeness(re.split("[,;\t|]", line), named) > 1 for line in text[:1000].split("\n")[1:]):
        return Table(file, *_delimited(text, file, named))
    rows: Numbered
    if first[2] == " ":  # both a file's name and a label may have spaces in them
        matches = ((number, line, _LISTED_IMAGE.match(line)) for number, line in enumerate(text.split("\n"), 1))
        rows = [(number, [match[1], *_words(match[3])] if match else [line]) for number, line, match in matches]
    else:
        rows = _rows(text, first[2], file)
    rows = [(number, row) for number, row in rows if any(cell.strip() for cell in row)]
    header = ["image", *(f"column {column}" for column in range(2, max(len(row) for _, row in rows) + 1))]
    # The label is the only further column, or the only column that is not numeric. Otherwise the user must name it.
    worded = {column for _, row in rows for column, cell in enumerate(row) if column and not _NUMBERS.fullmatch(cell)}
    if len(header) == 2 or len(worded) == 1:
        header[min(worded, default=1)] = "label"
    return Table(file, header, rows, has_header=False)


def _words(text: str) -> list[str]:
    """Splits off the numbers after a label, if there are enough of them for a bounding box."""
    match = re.fullmatch(r"(.*?)((?:(?:^| )[\d.-]+){4,})", text.strip())
    return [*filter(None, [match[1]]), *match[2].split()] if match else [text]


def _header_row(rows: Iterable[Sequence[str]], named: Columns) -> tuple[tuple[int, int], int]:
    """How much the best row looks like a header, and its position."""
    top = list(itertools.islice(rows, ROWS_ABOVE_HEADER))
    scores = [(likeness(row, named), sum(bool(cell.strip()) for cell in row)) for row in top] or [(0, 0)]
    best = max(scores, key=lambda score: (score[0], min(score[1], 2)))
    return best, scores.index(best)


def _below_header(rows: Numbered, named: Columns) -> Grid:
    rows = [(number, row) for number, row in rows if any(cell.strip() for cell in row)]
    _, position = _header_row((row for _, row in rows), named)
    return (list(rows[position][1]), rows[position + 1 :]) if rows else ([], [])


def _reader(text: str, delimiter: str, strict: bool) -> Any:
    csv.field_size_limit(limits.TABLE_BYTES)
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)


def _delimited(text: str, file: Path, named: Columns) -> Grid:
    delimiter = max(",;\t|", key=lambda mark: _header_row(filter(None, _reader(text[:100_000], mark, False)), named)[0])
    return _below_header(_rows(text, delimiter, file), named)


def _rows(text: str, delimiter: str, file: Path) -> Numbered:
    # Spaces after a closing quote are harmless; any other stray quote would swallow cells.
    if '" ' in text:
        mark = re.escape(delimiter)
        text = re.sub(rf'(^|{mark})( *"(?:[^"\n]|"")*") +(?={mark}|$)', r"\1\2", text, flags=re.M)
    lines = _reader(text, delimiter, True)
    rows: Numbered = []
    try:
        rows.extend((lines.line_num, row) for row in lines)
    except csv.Error:
        raise CirclesError(
            f"{file}, row {rows[-1][0] + 1 if rows else 1}: a quotation mark is not closed properly. Correct it."
        ) from None
    return rows


def _workbook(file: Path, named: Columns) -> Grid:
    import openpyxl

    require_file(file, limits.TABLE_BYTES)
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(part.file_size for part in archive.infolist()) > limits.TABLE_BYTES:
                raise CirclesError(f"{file} unpacks to more than {limits.TABLE_BYTES:,} bytes. Save it as CSV.")
        book = openpyxl.load_workbook(io.BytesIO(file.read_bytes()), read_only=True, data_only=True)
        sheets = {}
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs record a wrong size
            rows: Numbered = [
                (number, [_as_displayed(cell) for cell in row]) for number, row in enumerate(sheet.iter_rows(), 1)
            ]
            sheets[sheet.title] = _below_header(rows, named)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError):
        raise CirclesError(f"{file} is damaged, or no Excel workbook. Save it again as .xlsx or CSV.") from None
    usable = [title for title, (header, _) in sheets.items() if likeness(header, named) >= 2]
    if len(usable) > 1:
        raise CirclesError(f"{file}: the sheets {' and '.join(map(repr, usable))} could each be the data. Keep one.")
    return sheets[usable[0]] if usable else max(sheets.values(), key=lambda table: likeness(table[0], named))


def _as_displayed(cell: Any) -> str:
    """A cell as the spreadsheet shows it."""
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and value == int(value):
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def _json(text: str, file: Path) -> Table:
    decoder = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=lambda _: None)
    values, position = [], 0
    while start := re.compile(r"\S").search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise CirclesError(f"{file}, line {getattr(error, 'lineno', 1)}: not valid JSON. Correct it.") from None
        values.append(value)
    document = values[0] if len(values) == 1 else values
    if len(values) == 1 and isinstance(values[0], dict):  # such as {"data": [...]}
        lists = [
            value for value in values[0].values() if isinstance(value, list) and value and isinstance(value[0], dict)
        ]
        values = lists if len(lists) == 1 else _by_row(values[0])
    records = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    return replace(from_records(enumerate(records, 1), file), document=document)


def _by_row(content: dict[str, Any]) -> list[Any]:
    """The records of an object that holds columns, as pandas writes by default; or else that one record."""
    columns = {name: dict(enumerate(cells)) if isinstance(cells, list) else cells for name, cells in content.items()}
    if not all(isinstance(cells, dict) for cells in columns.values()):
        return [content]
    rows = dict.fromkeys(row for cells in columns.values() for row in cells)
    return [{name: cells.get(row) for name, cells in columns.items()} for row in rows]


def from_records(records: Iterable[tuple[int, Any]], file: Path) -> Table:
    records = list(records)
    for number, record in records:
        if not isinstance(record, dict):
            raise CirclesError(
                f'{file}, record {number}: expected an object such as {{"image": "a.jpg", "label": "cat"}}.'
            )
    header = list(dict.fromkeys(key for _, record in records for key in record))
    return Table(file, header, [(number, [record.get(key) for key in header]) for number, record in records])


def _parquet_records(file: Path, cache: Path) -> list[dict[str, Any]]:
    """The rows. Images inside are unpacked into the cache once, and become {"unpacked": file, "path": name}."""
    import pyarrow
    import pyarrow.parquet

    folder = _unpacked_folder(cache) / content_digests([str(file.absolute())], cache)[0]
    if not (folder / "rows.jsonl").exists():
        try:
            table = pyarrow.parquet.ParquetFile(file)
            classes = _class_names(table.schema_arrow.metadata or {})
            rows = (row for batch in table.iter_batches(64) for row in batch.to_pylist())
            write_jsonl(
                folder / "rows.jsonl",
                ({key: _as_json_value(value, classes.get(key), folder) for key, value in row.items()} for row in rows),
            )
        except (pyarrow.ArrowException, ValueError, IndexError):
            raise CirclesError(f"{file} is damaged, or no Parquet file. Download or export it again.") from None
    return [
        {key: _with_full_paths(value, folder) for key, value in row.items()}
        for row in read_jsonl(folder / "rows.jsonl")
    ]


def _with_full_paths(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_with_full_paths(inner, folder) for inner in value]
    is_image = isinstance(value, dict) and "unpacked" in value
    return value | {"unpacked": str(folder / value["unpacked"])} if is_image else value


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """The Hub stores labels as numbers, and their names beside them."""
    features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    return {
        column: feature["names"]
        for column, feature in features.items()
        if isinstance(feature, dict) and "names" in feature
    }


def _as_json_value(value: Any, classes: list[str] | None, folder: Path) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], dict | bytes):
        return [_as_json_value(inner, classes, folder) for inner in value]
    value = {"bytes": value} if isinstance(value, bytes) else value
    if isinstance(value, dict) and value.get("bytes"):
        return {"unpacked": _save_image(value["bytes"], folder).name, "path": value.get("path")}
    if classes and isinstance(value, int):
        return classes[value] if value >= 0 else None
    if isinstance(value, float):  # pandas stores whole numbers like this when some are missing
        return None if math.isnan(value) else str(value).removesuffix(".0")
    return json.loads(json.dumps(value, default=str))


def _unpacked_folder(cache: Path) -> Path:
    mark_as_own(cache)
    return cache.absolute() / "v1/unpacked"


def _save_image(data: bytes, into: Path) -> Path:
    file = into / hashlib.sha256(data).hexdigest()[:32]
    if not file.exists():
        with atomic(file) as image:
            image.write(data)
    return file


def is_base64(text: str) -> bool:
    if len(text) <= 64:
        return False
    match = _BASE64.fullmatch(text[:1000])
    return bool(match and (match[1] or text.startswith(_SIGNATURES) or len(text) > LONGEST_PATH))


def from_bytes(data: bytes, cache: Path) -> Path:
    return _save_image(data, _unpacked_folder(cache) / "bytes")


def from_base64(text: str, cache: Path) -> Path:
    """Raises ValueError for damaged text."""
    return _save_image(base64.urlsafe_b64decode(text.rpartition(",")[2] + "=="), _unpacked_folder(cache) / "base64")
