"""Turns tables' rows into images, labels and questions."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from circles.datasets import groups
from circles.datasets.custom import columns, labels, table_files
from circles.datasets.custom.by_content import ContentFinder
from circles.datasets.custom.columns import Roles
from circles.datasets.custom.listing import Listing, Row
from circles.datasets.custom.source import Source, locate_images
from circles.datasets.custom.table_files import Table
from circles.datasets.decisions import CONTENT
from circles.datasets.formats import FORMATS
from circles.datasets.items import Task, attribute_name, divides_into_groups
from circles.datasets.names import split_named, split_within
from circles.errors import unknown
from circles.findings import Finding, doubt, note, some, stop

EXTRA_CHARACTERS, EXTRA_COLUMNS = 100, 20
REVIEW_COLUMNS = {"reviewed", CONTENT}
SAMPLED_ROWS = 20
_ANNOTATOR = re.compile("(annotator|labell?er|rater|worker|reviewer|coder|grader|completedby|labell?edby)(id|name)?")
_OPTION_LIKE = re.compile("option|choice|candidate|alternative|distractor")


def read(source: Source, files: list[str]) -> Listing:
    listing = Listing(source.root, "", tables=list(files))
    for file, table in [(file, _opened(source, file)) for file in files]:
        listing.layout = f"{table.layout} ({some(files, 3)})"
        _add_rows(listing, source, file, table, split=(table.split or split_within(file)) if len(files) > 1 else "")
    # A label that circles wrote is a class, however much it looks like a placeholder or a list.
    written = dict.fromkeys(label for file in files for label in source.tables[file].written)
    labels.clean(listing, source.entry.model_copy(update={"classes": written | source.entry.classes}), written)
    return listing


def has_labels(source: Source, file: str) -> bool:
    roles = _roles(source, file, _opened(source, file), needs_labels=split_within(file) != "test")
    return bool(roles.places.keys() & {"label", "answers"})


def _opened(source: Source, file: str) -> Table:
    """The table, converted to one row for each item if a format recognises it. Each file is opened only once."""
    if file not in source.tables:
        named = source.entry.columns
        table = table_files.read(source.root / file, named, source.cache, source.entry.encoding)
        if format := next((format for format in FORMATS if format.recognises(table, named)), None):
            table = replace(format.as_plain(table, named), layout=format.name)
        source.tables[file] = table
    return source.tables[file]


def _roles(source: Source, file: str, table: Table, needs_labels: bool) -> Roles:
    folder, finder = posixpath.dirname(file), source.finder

    def is_image(cell: Any) -> bool:
        first = next(iter(_images(cell)), "")
        if isinstance(first, dict) or table_files.is_base64(first):
            return True
        return bool(first and (finder.direct(first, folder) or finder.by_ending(first, folder, "")))

    def holds_images(column: int) -> bool:
        sample = [
            row[column]
            for _, row in table.rows[:: 1 + len(table.rows) // SAMPLED_ROWS]
            if column < len(row) and row[column]
        ]
        return 2 * sum(map(is_image, sample)) >= max(1, len(sample))

    named = source.entry.columns
    has_answers = any(columns.matches(other.header, "answers", named) for other in source.tables.values())
    roles = columns.roles(table.header, named, table.meant, table.file, holds_images, needs_labels, has_answers)
    if roles.options and not named.choices and not _are_options(table, roles, source.entry.task):
        return replace(roles, options=[])
    return roles


def _are_options(table: Table, roles: Roles, task: Task | None) -> bool:
    """Columns called `a` and `b` are options only if some answer refers to one of them."""
    column = roles.places.get("label", roles.places.get("answers"))
    rows = [
        row
        for _, row in table.rows
        if column is not None and len(row) > max(column, *roles.options) and row[column] != ""
    ]
    pointing = (
        len(answer := columns.text(row[column or 0]).strip("().")) < 2
        or answer in (columns.text(row[option]).strip("().") for option in roles.options)
        for row in rows
    )
    return task in (None, "choice") and (not rows or any(pointing))


def _add_rows(listing: Listing, source: Source, file: str, table: Table, split: str) -> None:
    header, roles = table.header, _roles(source, file, table, needs_labels=split != "test")
    places = roles.places
    answer_column = places.get("label", places.get("answers"))
    if answer_column is not None:
        listing.open_answers = "answers" in places
        listing.label_column = header[answer_column] if table.has_header else ""
    elif split != "test":
        listing.findings.append(
            stop(
                "label-column",
                f"{file}: none of its columns ({some(header, 12)}) holds the label. Say which with `columns: "
                f"{{label: NAME}}`.",
            )
        )
    if split != "test":
        listing.findings += [
            stop("by-column", f"{file}: under `by`, {unknown('column', name, header[:30])}")
            for name in source.entry.columns.by
            if name not in map(str.strip, header)
        ]
    listing.lettered |= bool(roles.options)
    listing.counts_from_zero |= table.counts_from_zero
    listing.may_lack_choices |= table.may_lack_choices
    listing.task = listing.task or table.task
    listing.dropped |= table.dropped
    listing.findings += table.findings
    several = "answers" in places and header[places["answers"]].strip().lower().endswith("s")
    lists = several or (answer_column is not None and _holds_lists(table, answer_column))
    width = max(column for column, name in enumerate(header, 1) if name.strip())
    group_column = _group_column(listing, source, file, header, is_needed=answer_column is not None)
    used = {*places.values(), *roles.options}
    if group_column is not None and header[group_column].strip() not in source.entry.columns.by:
        used.add(group_column)
    unread = [column for column, name in enumerate(header) if column not in used and _has_name(name)]
    unread.sort(key=lambda column: header[column].strip() != source.entry.shortcut)  # only the first few are kept
    annotator_column = next((column for column in unread if _ANNOTATOR.fullmatch(columns.plain(header[column]))), None)
    rows: list[Row] = []
    finder, found, gone = ContentFinder(table.file, source.cache), set(), []
    for number, row in table.rows:
        if list(row) == header or not any(map(columns.text, row)):
            continue  # a blank row, or the header again where two exports were joined
        where, row = f"{file}, row {number}", [*row, *[None] * (len(header) - len(row))]
        cells = {role: row[column] for role, column in places.items()}
        row_split = columns.text(cells.get("split"))
        try:
            if any(map(columns.text, row[width:])):
                raise ValueError("it has more cells than the header. Put quotes around text with separators in it.")
            if row_split and not (split_named(row_split) or split_within(row_split)):
                raise ValueError(f"'{row_split:.50}' is no split. Use train, val or test.")
            image, name = _image(cells["image"], source, file)
        except ValueError as problem:
            listing.findings.append(stop("row", f"{where}: {problem}"))
            continue
        if content := table.contents.get(number):
            if not (path := finder.image(image, content)):
                gone.append(image)
                continue
            found.add(image := path.removeprefix(f"{source.root}/"))
        choices = tuple(columns.text(row[column]) for column in roles.options) or columns.texts(
            cells.get("choices") or None, "|"
        )
        answers = _answers(None if answer_column is None else row[answer_column], choices, several, lists)
        if answer_column is not None and (label := columns.text(row[answer_column])) in table.written:
            answers = (label,)
        question, hint = columns.text(cells.get("question")), columns.text(cells.get("hint"))
        is_example = answers or not table.may_lack_labels
        rows.append(
            Row(
                image=image,
                where=where,
                answers=answers,
                split=(split_named(row_split) or split_within(row_split) or split) if is_example else "",
                question=f"{question}\nHint: {hint}" if hint and question else question,
                choices=choices,
                id=columns.text(cells.get("id")),
                name=columns.text(cells.get("name")) or name,
                extras=_extras(header, row, sorted([*unread, places["name"]]) if "name" in places else unread),
                traits=_traits(header, row, roles.attributes),
                annotator="" if annotator_column is None else columns.text(row[annotator_column]),
                label_source=table.label_sources.get(number, "sampled"),
                subject="" if group_column is None else _subject(row[group_column]),
                unpacked_from=name,
            )
        )
    located = locate_images(rows, listing, source, file, found)
    if gone:
        text = f"{file}: {len(gone):,} rows are left out, since their images were deleted or edited: {some(gone, 3)}."
        listing.findings.append(note("gone-images", text))
    kept = [row for row in located if not source.excludes(row.image)]
    listing.rows += kept
    if len(kept) < len(located):
        listing.findings.append(note("excluded", f"{file}: `exclude` leaves out {len(located) - len(kept):,} rows."))
    if table.encoding_is_assumed:
        texts = {text for row in rows for text in (*row.answers, *row.choices, row.question, *row.traits)}
        listing.findings += labels.garbled(file, texts)
    known = {
        *table.expected,
        *REVIEW_COLUMNS,
        *source.entry.columns.by,
        source.entry.shortcut,
        *(header[column].strip() for column in roles.attributes),
    }
    further = [header[column].strip() for column in unread if header[column].strip() not in known]
    listing.findings += _further_columns(further, rows)
    listing.findings += _unread_options(rows, [header[column].strip() for column in unread])


def _group_column(listing: Listing, source: Source, file: str, header: list[str], is_needed: bool) -> int | None:
    if not (name := source.entry.columns.group):
        return None
    places = columns.columns_called(header, name)
    if not places and is_needed:
        listing.findings.append(stop("group-column", f"{file}: under `group`, {unknown('column', name, header[:30])}"))
    return next(iter(places), None)


def _subject(cell: Any) -> str:
    text = columns.text(cell)
    return "" if labels.is_missing(text) or groups.NOT_KNOWN.fullmatch(text) else groups.subject(text)


def _further_columns(names: list[str], rows: list[Row]) -> Iterator[Finding]:
    """Tells the user what becomes of the columns that have no role."""
    extras = [dict(row.extras) for row in rows]
    cells = {name: [row.get(name, "") for row in extras] for name in names}
    grouping = [name for name, values in cells.items() if any(values) and divides_into_groups(values)]
    if grouping:
        yield note("grouping-columns", f"Columns that only group the scores, in `.groups.csv`: {some(grouping, 10)}.")
    if unread := [name for name in names if name not in grouping]:
        yield note("unread-columns", f"Columns left unread: {some(unread, 10)}.")


def _has_name(column: str) -> bool:
    return bool(column.strip()) and not column.startswith("Unnamed: ")  # pandas' row numbers


def _holds_lists(table: Table, column: int) -> bool:
    """Whether every cell of the column is a list. A lone `[0, 1]` among plain answers is an interval."""
    written = [
        row[column]
        for _, row in table.rows
        if column < len(row) and isinstance(row[column], str) and row[column].strip()
    ]
    return all(cell.lstrip().startswith(("[", "array(", "#")) for cell in written)


def _answers(cell: Any, choices: tuple[str, ...], several: bool, lists: bool) -> tuple[str, ...]:
    if isinstance(cell, str) and (columns.text(cell) in choices or not (lists or "'" in cell or '"' in cell)):
        cell = [cell]
    return tuple(filter(None, columns.texts(cell, "|" if several else None)))


def _extras(header: list[str], row: Sequence[Any], places: list[int]) -> tuple[tuple[str, str], ...]:
    texts = (
        (header[column].strip(), columns.text(row[column])) for column in places if not isinstance(row[column], dict)
    )
    return tuple((name, text) for name, text in texts if 0 < len(text) <= EXTRA_CHARACTERS)[:EXTRA_COLUMNS]


def _traits(header: list[str], row: Sequence[Any], places: list[int]) -> tuple[str, ...]:
    names = {column: attribute_name(header[column]) for column in places}
    return tuple(
        f"{name}: {value}"
        for column, name in names.items()
        for value in columns.texts(row[column], "|")
        if value and not labels.is_missing(value)
    )


def _images(cell: Any) -> list[Any]:
    """The cell's images. Each is a path, base64 text, or a mapping for an image unpacked from Parquet."""
    if isinstance(cell, str) and cell.startswith("["):
        cell = columns.as_list(cell) or cell
    values = [
        value
        if isinstance(value, dict) and value.get("unpacked")
        else value.get("path")
        if isinstance(value, dict)
        else value
        for value in (cell if isinstance(cell, list) else [cell])
    ]
    return [image for value in values if (image := value if isinstance(value, dict) else columns.text(value))]


def _image(cell: Any, source: Source, file: str) -> tuple[str, str]:
    """The path of the cell's only image, and a name for the image if it was unpacked from the table."""
    images = _images(cell)
    if not images:
        raise ValueError("it names no image. Fill it in, or delete the row.")
    if len(images) > 1:
        raise ValueError("it has several images, and circles takes one per question. Delete the row.")
    (image,) = images
    if isinstance(image, dict):
        return image["unpacked"], columns.text(image.get("path")) or file
    if not table_files.is_base64(image):
        return image, ""
    try:
        return str(table_files.from_base64(image, source.cache)), file
    except ValueError:
        raise ValueError("its image is damaged base64. Export the table again.") from None


def _unread_options(rows: list[Row], unread: list[str]) -> list[Finding]:
    """Stops if the answers are letters, and unread columns look like the options of multiple choice."""
    answers = {answer for row in rows for answer in row.answers}
    if not answers or any(row.choices for row in rows) or None in map(labels.letter_position, answers):
        return []
    asks = any(row.question for row in rows)
    runs = [
        [unread[column] for column in places] for stem, places in columns.series(unread).items() if asks or not stem
    ]
    options = [name for name in unread if _OPTION_LIKE.search(name.lower())] or next(iter(runs), [])
    if not options:
        return []
    setting = f"[{some(options, 8)}]" if len(options) > 1 else some(options)
    return [
        doubt(
            "unread-options",
            f"the answers are letters, while the columns {some(options)} lie unread, so this is probably multiple "
            f"choice. Name the options with `columns: {{choices: {setting}}}`.",
            "the letters are the labels",
        )
    ]
