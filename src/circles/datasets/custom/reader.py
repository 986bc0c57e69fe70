"""Reads a user's folder or table, and decides whether subfolders or a table give the labels."""

import posixpath
import re
from collections import Counter, defaultdict
from pathlib import Path

from circles.datasets import names
from circles.datasets.answers import label_key
from circles.datasets.custom import annotations, corrections, folders, tables
from circles.datasets.custom.columns import NoImageColumn, RivalColumns, plain
from circles.datasets.custom.listing import Listing, Row, as_dataset
from circles.datasets.custom.source import Source
from circles.datasets.custom.table_files import is_list, is_table
from circles.datasets.decisions import is_table_of_decisions
from circles.datasets.entry import Columns, DatasetEntry
from circles.datasets.formats import FORMATS
from circles.datasets.items import Dataset
from circles.datasets.names import is_image
from circles.errors import CirclesError
from circles.findings import Finding, Level, as_yaml, clipped, doubt, note, some, warning

FILES_LISTED = 5_000  # how many files beside a table are looked at, in addition to twice its number of rows

MOST_TABLES_TRIED = 30
_SUBMISSION = re.compile(r"submi(ssion|t)|sample.?sub|sample.?solution", re.IGNORECASE)  # has dummy labels
FOLDERS_ARE_RIGHT = "the folders' names are the labels"
_LABEL_LIKE = re.compile("label(s|name|id)?$|class(name|id)?$|diagnosis|^dx$|truth$")
Labels = dict[str, tuple[str, ...]]  # by image


def read(entry: DatasetEntry, place: Path, cache: Path) -> Dataset:
    source = Source(entry, place, cache)
    if entry.class_depth and source.is_table:
        raise CirclesError(f"{entry.name} is a table, and `class_depth` is for class folders. Remove it.")
    try:
        listing = tables.read(source, [place.name]) if source.is_table else _read_folder(source)
    except CirclesError as error:
        raise CirclesError(clipped(str(error), 700)) from None
    listing.findings += _unread_files(source, listing)
    dataset = as_dataset(listing, entry)
    if entry.decisions:
        corrections.apply_decisions(dataset, entry.decisions, cache)
    return dataset


def _unread_files(source: Source, listing: Listing) -> list[Finding]:
    """Tells the user which files were not used."""
    files = source.first_files(FILES_LISTED + 2 * len(listing.rows)) if source.is_table else source.files
    used = {*listing.tables, *(row.image for row in listing.rows)}
    left = [file for file in files if file not in used and not source.excludes(file)]
    notes = []
    if source.entry.exclude and not source.is_table:
        count = len(source.all_files) - len(source.files)
        notes.append(note("excluded", f"`exclude` leaves out {count:,} of {len(source.all_files):,} files."))
    if unread := [file for file in left if is_table(file)]:
        notes.append(note("unread-tables", f"Tables left unread: {some(unread)}."))
    if folders := Counter(posixpath.dirname(file) or "." for file in left if is_image(file)):
        is_most = not source.is_table and folders.total() >= len(listing.rows)
        where = some(f"{folder}/ ({count:,})" for folder, count in folders.most_common())
        report = warning if is_most else note
        notes.append(
            report("unread-images", f"{folders.total():,} images are in no table, and are left unread: {where}.")
        )
    if not source.is_table and (others := [file for file in left if not is_image(file) and not is_table(file)]):
        notes.append(note("other-files", f"{len(others):,} files are not images and are left out: {some(others)}."))
    return notes


def _read_folder(source: Source) -> Listing:
    table_files = [
        file for file in source.other_files if is_table(file) and not _SUBMISSION.search(posixpath.basename(file))
    ]
    # A review that ran in this folder left its table here. It counts only where it is given.
    table_files = [file for file in table_files if not is_table_of_decisions(source.root / file)]
    for format in FORMATS:
        if format_files := format.tables_among(table_files):
            try:
                return tables.read(source, format_files)
            except NoImageColumn:  # such as a `metadata.json` with a title and a licence
                if len(folders.read(source).labels()) < 2:
                    raise
    by_folder = folders.read(source)
    parquet_files = [file for file in table_files if file.lower().endswith(".parquet")]
    if parquet_files and not by_folder.rows:
        return tables.read(source, parquet_files)
    classes = by_folder.labels()
    says_nothing = len(classes) < 2 or names.all_splits(classes)
    lists = _image_lists(source)
    names_columns = source.entry.columns != Columns(group=source.entry.columns.group)
    if (table_files or lists) and (says_nothing or names_columns):
        try:
            return _with_unlisted_queries(tables.read(source, _tables_to_read(source, table_files or lists)), source)
        except NoImageColumn:
            if not (len(classes) > 1 and source.entry.accepts("split-classes")) and not annotations.annotation_findings(
                source, by_folder
            ):
                raise
    return _folders_or_table(source, by_folder, table_files + lists)


def _tables_to_read(source: Source, files: list[str]) -> list[str]:
    """Leaves out tables that list no images. A fault in a table that is named after a split is always an error."""
    usable, labelled, errors = [], [], []
    for file in files if 1 < len(files) <= MOST_TABLES_TRIED else ():
        try:
            has_labels = tables.has_labels(source, file)
        except CirclesError as error:
            if names.split_within(file) and not isinstance(error, NoImageColumn):
                raise
            errors.append(error)
        else:
            usable.append(file)
            labelled += [file] if has_labels else []
    if errors and not usable:
        raise errors[0]
    queries = [file for file in usable if file not in labelled and names.split_within(file) == "test"]
    chosen = labelled or [file for file in usable if file not in queries] or usable or files
    if len(chosen) > 1 and not all(map(names.split_within, chosen)):
        raise CirclesError(f"{source.root} holds several tables ({some(chosen)}). Give the one to use as the data.")
    return [file for file in files if file in chosen or file in queries]


def _with_unlisted_queries(listing: Listing, source: Source) -> Listing:
    """Adds the images of a test folder that no table lists, as is usual in a competition."""
    if any(row.split == "test" for row in listing.rows):
        return listing
    listed = {posixpath.dirname(row.image) for row in listing.rows}
    by_parent = defaultdict(list)
    for image in filter(names.is_image, source.files):
        by_parent[posixpath.dirname(image)].append(image)
    splits = names.splits_among({part for parent in by_parent for part in parent.split("/")})
    for parent, images in by_parent.items():
        parts = [part for part in parent.split("/") if not any(f"/{part}/" in f"/{used}/" for used in listed)]
        if any(splits.get(part) == "test" or names.means_no_label(part) for part in parts):
            listing.rows += [Row(image, image, split="test") for image in images]
            listing.findings.append(
                note(
                    "unlisted-queries",
                    f"No table lists the images in {parts[0]}/, so they are queries without a label.",
                )
            )
    return listing


def _folders_or_table(source: Source, by_folder: Listing, files: list[str]) -> Listing:
    """Takes the labels from the folders' names, unless a table shows that the folders are not classes."""
    nearest = sorted(files, key=lambda file: file.count("/"))[:MOST_TABLES_TRIED]
    for file in nearest:
        if _replaces_folders(source, by_folder, file):
            beside = [other for other in nearest if other.count("/") == file.count("/")]
            chosen = _with_unlisted_queries(tables.read(source, _tables_to_read(source, beside)), source)
            text = f"The labels come from the table, not from {some(sorted(by_folder.labels()), 3)}."
            chosen.findings.append(note("table-labels", text))
            return chosen
    by_folder.findings += annotations.annotation_findings(source, by_folder)
    by_folder.findings += annotations.mask_findings(source.root, [row.image for row in by_folder.rows])
    return by_folder


def _image_lists(source: Source) -> list[str]:
    """Text files that list images. There may be a text file for each image, so only the nearest are opened."""
    texts = sorted(
        (file for file in source.other_files if file.lower().endswith(".txt")), key=lambda file: file.count("/")
    )
    return [file for file in texts[:MOST_TABLES_TRIED] if is_list(source.root / file)]


# A table beside class folders may add nothing, more labels, the split, the groups, or a contradiction.


def _replaces_folders(source: Source, by_folder: Listing, file: str) -> bool:
    """Whether the table clearly gives the labels instead of the folders. If not, adds what it tells to `by_folder`."""
    try:
        listed = tables.read(source, [file])
    except RivalColumns as error:
        text = f"{error} That table is then read in place of the folders."
        by_folder.findings.append(doubt("table-or-folders", text, FOLDERS_ARE_RIGHT))
        return False
    except CirclesError:
        return False  # the table is about something else
    folder_of = {row.image: row.answers for row in by_folder.rows}
    known = [row for row in listed.rows if row.image in folder_of]
    both = [row for row in known if row.answers and folder_of[row.image]]
    differing = [row for row in both if _label_keys(row.answers) != _label_keys(folder_of[row.image])]
    if not known:
        by_folder.findings += _ambiguous_paths(file, listed)
    elif not listed.labels():
        by_folder.findings += _unread_label_column(file, known, folder_of)
    elif not differing:
        if names.split_within(file) in ("val", "test"):  # any other table may hold a model's predictions
            _add_labels(by_folder, listed, file)
    elif _folders_are_no_classes(by_folder.labels(), listed, both, folder_of):
        return True
    elif _renames_classes(both, folder_of):
        text = f"{file} has other names for the same classes. To use those, give it as the data."
        by_folder.findings.append(note("table-or-folders", text))
    elif listed.label_column or 2 * len(listed.labels()) <= len(known) or listed.labels() & by_folder.labels():
        # The condition excludes a list of captions, which has no header and a different text for each image.
        row = differing[0]
        by_folder.findings.append(
            doubt(
                "table-or-folders",
                f"{file} and the folders' names give different labels to {len(differing):,} images, such as "
                f"{row.answers[0]!r:.50} to {row.image:.100}. For the table's labels, give it as the data: "
                f"`path: {as_yaml(str(source.root / file))}`.",
                FOLDERS_ARE_RIGHT,
            )
        )
    if source.entry.holdout is None:
        _add_split(by_folder, known, file)
    _add_groups(by_folder, known, file)
    return False


def _label_keys(answers: tuple[str, ...]) -> set[str]:
    return set(map(label_key, answers))


def _add_labels(by_folder: Listing, listed: Listing, file: str) -> None:
    table_labels = {row.image: row.answers for row in listed.rows if row.answers}
    if added := {row.image for row in by_folder.rows if not row.answers and row.image in table_labels}:
        by_folder.rows = [
            row._replace(answers=table_labels[row.image]) if row.image in added else row for row in by_folder.rows
        ]
        by_folder.tables.append(file)
        by_folder.findings += [
            *(finding for finding in listed.findings if finding.level is Level.STOP),
            note("table-labels", f"{file} gives the labels of {len(added):,} images that lie in no class folder."),
        ]


def _add_split(by_folder: Listing, known: list[Row], file: str) -> None:
    split_of = {row.image: row.split for row in known if row.split}
    complete = all(row.image in split_of and not row.split for row in by_folder.rows if row.answers)
    if complete and len(set(split_of.values())) > 1:
        by_folder.rows = [row._replace(split=split_of[row.image]) if row.answers else row for row in by_folder.rows]
        by_folder.tables.append(file)
        by_folder.findings.append(note("splits", f"{file} gives the split. For a random one, set `holdout`."))


def _add_groups(by_folder: Listing, known: list[Row], file: str) -> None:
    for row in known:
        by_folder.columns_beside[row.image] = by_folder.columns_beside.get(row.image, ()) + row.extras
    if subject_of := {row.image: row.subject for row in known if row.subject}:
        by_folder.rows = [row._replace(subject=subject_of.get(row.image, row.subject)) for row in by_folder.rows]
        by_folder.tables.append(file)


def _unread_label_column(file: str, known: list[Row], folder_of: Labels) -> list[Finding]:
    """Stops for a column with an unusual name that seems to hold other labels than the folders' names."""
    columns = defaultdict(list)
    for row in known:
        for name, text in row.extras if folder_of[row.image] else ():
            columns[name].append(row._replace(answers=(text,)))
    classes = {label_key(label) for labels in set(folder_of.values()) for label in labels}
    for name, rows in columns.items():
        names_classes = 2 * sum(label_key(row.answers[0]) in classes for row in rows) > len(rows)
        agrees = all(_label_keys(row.answers) == _label_keys(folder_of[row.image]) for row in rows) or _renames_classes(
            rows, folder_of
        )
        if (names_classes or _LABEL_LIKE.search(plain(name))) and not agrees:
            text = (
                f"the column {name!r:.50} of {file} looks like labels, and differs from the folders' names. To use "
                f"it, add `columns: {{label: {as_yaml(name)}}}`."
            )
            return [doubt("table-or-folders", text, FOLDERS_ARE_RIGHT)]
    return []


def _ambiguous_paths(file: str, listed: Listing) -> list[Finding]:
    """Stops for a table of labels whose paths fit files in several folders, since it may contradict the folders."""
    unclear = [finding for finding in listed.findings if finding.kind == "ambiguous-path"]
    if not unclear or not listed.label_column:
        return []
    return [doubt("table-or-folders", f"{file} can't be compared with the folders. {unclear[0]}", FOLDERS_ARE_RIGHT)]


def _renames_classes(rows: list[Row], folder_of: Labels) -> bool:
    """Whether the table has one new name for each folder, such as a number for each class."""
    pairs = {(folder_of[row.image], row.answers) for row in rows}
    folders, labels = {folder for folder, _ in pairs}, {label for _, label in pairs}
    sizes, listed = Counter(folder_of.values()), Counter(folder_of[row.image] for row in rows)
    return (
        len(pairs) == len(folders) == len(labels) > 1
        and all(2 * count > sizes[folder] for folder, count in listed.items())
        and not set().union(*map(_label_keys, sizes)) & set().union(*map(_label_keys, labels))
    )


def _folders_are_no_classes(folders: set[str], listed: Listing, both: list[Row], folder_of: Labels) -> bool:
    """Whether the folders are mere containers or days, or a column called label cuts across all of them."""
    if names.all_containers(folders) or all(map(names.is_date, folders)):
        return True
    pairs = {(folder_of[row.image], row.answers) for row in both}
    return (
        plain(listed.label_column).removesuffix("name") in ("label", "labels", "class")
        and len(both) == sum(map(bool, folder_of.values()))
        and len(pairs) > max(len({folder for folder, _ in pairs}), len({label for _, label in pairs}))
        and not _label_keys(tuple(folders)) & _label_keys(tuple(listed.labels()))
    )
