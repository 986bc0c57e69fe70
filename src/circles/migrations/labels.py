"""Takes over the outputs of `circles label` from commit f6f3b10.

That release noted its table only in the cache, and kept no record of the copies in its class folders. Its pages took
decisions, and kept them in the browser.
"""

import csv
import filecmp
import re
from collections import defaultdict
from pathlib import Path
from typing import Protocol

from circles.storage.cache import Cache
from circles.storage.files import unguarded
from circles.storage.outputs import Kind, Record, begins_with, content_key, move_aside


class ClassFolders(Protocol):
    def folder_of(self, label: str) -> Path: ...

    def remember(self, files: list[Path], content: str) -> None: ...


def adopt(table: Path, kind: Kind, cache: Path, folders: ClassFolders | None) -> None:
    """Records an old table and, unless someone has edited the table, the copies that match its rows."""
    noted, record = Cache(cache, "files", "tables of labels"), Record(cache, kind)
    if not (table.is_file() and noted.folder.exists() and kind.has_mark(table)) or record.has_place(table):
        return
    is_untouched = noted.get(content_key(table)) is not None
    if is_untouched and folders:
        _adopt_copies(table, folders)
    record.add(table, table if is_untouched else None)  # This comes last, so that a killed migration runs again.


def keep_page_that_took_decisions(page: Path) -> str | None:
    """Renames such a page, since only it can save the decisions that a browser still holds. It returns a note."""
    if not (page.is_file() and begins_with(b'<button id="save"', within=8000)(page)):
        return None
    return (
        f"{move_aside(page.resolve(), 'earlier')} Your browser may hold decisions from it that were never saved. To "
        f"save them, open it in that browser and press S. If it shows none, rename it to {page.name} first."
    )


def _adopt_copies(table: Path, folders: ClassFolders) -> None:
    originals: dict[Path, list[Path]] = defaultdict(list)  # by the path that a copy gets if that path is free
    with table.open(newline="", encoding="utf-8-sig") as rows:
        for row in csv.DictReader(rows):
            image, label = Path(unguarded(row["image"])), unguarded(row["label"])
            if label and image.is_file():
                originals[folders.folder_of(label) / image.name].append(image)
    for folder in {path.parent for path in originals}:
        for copy in filter(Path.is_file, folder.glob("*")):
            unnumbered = folder / (re.sub(r"-\d+$", "", copy.stem) + copy.suffix)
            images = originals.get(copy, []) + originals.get(unnumbered, [])
            if any(filecmp.cmp(image, copy, shallow=False) for image in images):
                folders.remember([copy], content_key(copy))
