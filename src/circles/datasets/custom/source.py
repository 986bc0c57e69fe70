"""The folder or table that the user gave, and the search there for the images that a table names."""

import contextlib
import itertools
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from circles import limits
from circles.datasets import names
from circles.datasets.custom.listing import Listing, Row
from circles.datasets.custom.table_files import Table
from circles.datasets.entry import DatasetEntry
from circles.datasets.names import composed, is_container, is_image, meaningful_words, split_within
from circles.findings import doubt, note, some, stop
from circles.storage.fingerprint import walk


def _folded(name: str) -> str:
    return composed(name).casefold().replace(" ", "_")  # upload forms replace spaces


def _url_path(path: str) -> str:
    return unquote(re.sub(r"^.*/local-files/?\?d=|\?.*", "/", path)).rstrip("/")


def _may_be_one_folder(written: str, actual: str, is_foreign: bool) -> bool:
    """Whether the folder in a table's path may be the actual folder, despite their different names.

    A name such as `images` stands for any folder. `is_foreign` says that the path is from another machine.
    """
    numbers = [re.findall(r"\d+", name) for name in (written, actual)]
    if all(numbers) and numbers[0] != numbers[1]:
        return False
    words = meaningful_words(written)
    same_meaning = bool(words) and words == meaningful_words(actual)
    return same_meaning or is_container(written) or (is_foreign and is_container(actual))


def _endings(cell: str) -> Iterator[list[str]]:
    """Yields the path's parts: as written, as a URL without its query, and without an upload's prefix."""
    path = cell.replace("\\", "/")
    address = _url_path(path)
    for spelling in dict.fromkeys((path, address, re.sub(r"(^|/)[0-9a-f]{8}-(?=[^/]+$)", r"\1", address))):
        if parts := [_folded(part) for part in spelling.split("/") if part not in ("", ".", "..")]:
            yield parts


class Finder:
    """Finds the file that a table's cell means. `folder` is always the table's folder, relative to the root."""

    def __init__(self, root: Path, files: Callable[[], list[str]]) -> None:
        self.root, self._files = root, files
        self._prefix = f"{root.as_posix()}/"
        self._names: dict[str, tuple[set[str], dict[str, list[str]]]] = {}

    def written(self, cell: str, folder: str) -> str:
        path = posixpath.normpath(posixpath.join(folder, cell.replace("\\", "/")))
        return path.removeprefix(self._prefix) if posixpath.isabs(path) else path

    def direct(self, cell: str, folder: str) -> str | None:
        """The file at that path from the table's folder, or from `images/` there."""
        beside = posixpath.join(folder, "images", cell.replace("\\", "/"))
        file = self._existing_spelling(self.written(cell, folder)) or self._existing_spelling(beside)
        return file if file and (is_image(file) or not (self.root / file).is_dir()) else None

    def by_ending(self, cell: str, folder: str, split: str) -> list[str]:
        """The files whose path ends most like the cell. Files beside the table or in its split win a tie."""
        for parts in _endings(cell):
            fits = {file: self._matching_parts(parts, file) for file in self._by_name.get(parts[-1], ())}
            # `train.csv` never means a file in `test_images/`, if there is a `train_images/`.
            files = [
                file
                for file, fit in fits.items()
                if fit and not (split in self._splits and fit == 1 and self._split_of(file) not in (split, ""))
            ]
            if files:
                ranks = {
                    file: (fits[file], file.startswith(f"{folder}/"), self._split_of(file) == (split or "train"))
                    for file in files
                }
                best = max(ranks.values())
                return [file for file in files if ranks[file] == best]
        return []

    def contradicts(self, cell: str, file: str, folder: str) -> bool:
        """Whether the path names another folder than the file's, as `2023/1.jpg` does for `2024/1.jpg`."""
        path = _url_path(cell.replace("\\", "/"))
        if re.search(r"(^|/)upload/\d+/[^/]+$", path):  # Label Studio's own store, by the number of its project
            return False
        is_foreign = bool(re.match(r"[/~]|\w+:", path))
        written = [part for part in re.sub(r"^\w+:(//[^/]*)?", "", path).split("/")[:-1] if part.strip(".~")]
        below = file.removeprefix(f"{folder}/").split("/")[:-1]
        for written_name, actual_name in zip(reversed(written), reversed(below), strict=False):
            if _folded(written_name) != _folded(actual_name) and not _may_be_one_folder(
                written_name, actual_name, is_foreign
            ):
                return True
            if _folded(written_name) != _folded(actual_name) and is_foreign:
                return False  # the rest of the path belongs to the other machine
        if len(written) <= len(below):
            return False
        # The table's folder may have been renamed, but a name that differs only in a number is another folder.
        written_name, actual_name = written[-1 - len(below)], (self.root / folder).absolute().name
        return written_name != actual_name and re.sub(r"\d+", "0", written_name) == re.sub(r"\d+", "0", actual_name)

    def _matching_parts(self, parts: list[str], file: str) -> int:
        """How many parts agree from the end; 0 if the next names a rival folder, as `cat/1.jpg` for `dog/1.jpg`."""
        folders, count = file.split("/")[:-1], 1
        while folders and count < len(parts):
            folder = folders.pop()
            if _folded(folder) != parts[-1 - count]:
                return 0 if parts[-1 - count] in self._folders["/".join(folders)] else count
            count += 1
        return count

    @staticmethod
    def _split_of(file: str) -> str:
        return split_within(posixpath.dirname(file))

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """The images by their name, with and without its extension."""
        by_name = defaultdict(list)
        for file in filter(is_image, self._files()):
            name = _folded(posixpath.basename(file))
            by_name[name].append(file)
            by_name[name.rpartition(".")[0]].append(file)
        return by_name

    @cached_property
    def _folders(self) -> dict[str, set[str]]:
        """The folders of images within each folder."""
        inside = defaultdict(set)
        for folder in {posixpath.dirname(file) for file in self._files() if is_image(file)}:
            while folder:
                folder, _, name = folder.rpartition("/")
                inside[folder].add(_folded(name))
        return inside

    @cached_property
    def _splits(self) -> set[str]:
        return {self._split_of(file) for file in self._files() if is_image(file)} - {""}

    def _existing_spelling(self, path: str) -> str | None:
        matched = "/" if posixpath.isabs(path) else ""
        for part in filter(None, path.split("/")):
            exact, loose = self._entries(matched)
            if part not in exact and part != "..":
                spellings = loose.get(composed(part).casefold(), [])
                spellings = [name for name in spellings if composed(name) == part] or spellings
                if len(spellings) != 1:
                    return None
                part = spellings[0]
            matched = f"{matched}/{part}" if matched not in ("", "/") else matched + part
        return matched

    def _entries(self, folder: str) -> tuple[set[str], dict[str, list[str]]]:
        if folder not in self._names:
            self._names[folder] = set(), {}
            exact, loose = self._names[folder]
            with contextlib.suppress(OSError, ValueError):
                exact.update(os.listdir(self.root / folder))
            for name in exact:
                loose.setdefault(composed(name).casefold(), []).append(name)
        return self._names[folder]


@dataclass
class Source:
    """The folder or table of one entry. Its files are listed when they are first needed."""

    entry: DatasetEntry
    place: Path
    cache: Path
    tables: dict[str, Table] = field(default_factory=dict)  # the tables opened so far

    @cached_property
    def is_table(self) -> bool:
        return self.place.is_file()

    @property
    def root(self) -> Path:
        return self.place.parent if self.is_table else self.place

    @cached_property
    def files(self) -> list[str]:
        """The files that `exclude` does not leave out."""
        return list(itertools.filterfalse(self.excludes, self.all_files)) if self.entry.exclude else self.all_files

    @cached_property
    def all_files(self) -> list[str]:
        return self.first_files(limits.FILES_BESIDE_TABLE) if self.is_table else list(walk(self.root))

    @cached_property
    def other_files(self) -> list[str]:
        """The files that are not images."""
        return list(itertools.filterfalse(is_image, self.files))

    @cached_property
    def excludes(self) -> Callable[[str], bool]:
        return names.matcher(self.entry.exclude)

    def first_files(self, count: int) -> list[str]:
        """Stops after `count` files, since a table may lie in a huge folder such as the user's home."""
        return list(itertools.islice(walk(self.root, lenient=True), count))

    @cached_property
    def finder(self) -> Finder:
        return Finder(self.root, lambda: self.all_files)


def locate_images(rows: list[Row], listing: Listing, source: Source, file: str, found: set[str]) -> list[Row]:
    """Gives each row its image's real path. A path that is wrong as written gets the only file that ends like it.

    The paths in `found` are known to be right.
    """
    folder, finder, cache = posixpath.dirname(file), source.finder, f"{source.cache.absolute()}/"
    direct = {
        cell: cell if cell in found or cell.startswith(cache) else finder.direct(cell, folder)
        for cell in {row.image for row in rows}
    }
    # If other paths into a folder are right as written, a wrong path into it means that the file is missing.
    intact_folders = {posixpath.dirname(finder.written(cell, folder)) for cell, path in direct.items() if path}
    claims = {path: cell for cell, path in direct.items() if path}
    renamed = source.entry.accepts("renamed-folder")
    result, guessed, namesakes = [], {}, {}
    for row in rows:
        path = direct[row.image]
        if not path:
            path = finder.written(row.image, folder)
            fits = finder.by_ending(row.image, folder, row.split or split_within(file))
            if posixpath.dirname(path) in intact_folders:
                fits = [fit for fit in fits if posixpath.dirname(fit) == posixpath.dirname(path)]
            plausible = [fit for fit in fits if renamed or not finder.contradicts(row.image, fit, folder)]
            if fits and not plausible:
                namesakes[row.image] = fits[0]
            fits = plausible
            rival = claims.setdefault(fits[0], row.image) if len(fits) == 1 else row.image
            if len(fits) > 1 or not _same_ending(rival, row.image):
                clash = f"fits {some(fits, 3)}" if len(fits) > 1 else f"and '{rival:.100}' both fit {fits[0]}"
                text = f"{row.where}: '{row.image:.100}' {clash}. Give its path from the table."
                listing.findings.append(stop("ambiguous-path", text))
                continue
            if fits:
                path = guessed[row.image] = fits[0]
        result.append(row._replace(image=path))
    if guessed:
        cell, path = next(iter(guessed.items()))
        listing.findings.append(
            note(
                "found-by-name",
                f"{file}: {len(guessed):,} images were found by their name or the end of their path, such as "
                f"{path:.100} for {cell:.100}.",
            )
        )
    if unclaimed := [(cell, path) for cell, path in namesakes.items() if path not in claims]:
        listing.findings.append(
            doubt(
                "renamed-folder",
                f"{file}: {len(unclaimed):,} images are missing, such as {unclaimed[0][0]:.100}. "
                f"{unclaimed[0][1]:.100} has that name, but lies in another folder and may be another photo.",
                "the folder was only renamed",
            )
        )
    return result


def _same_ending(first: str, second: str) -> bool:
    """Whether two paths can be spellings of one file, unlike `a/1.jpg` and `b/1.jpg`."""
    shorter, longer = sorted((f"/{path}".replace("\\", "/").casefold() for path in (first, second)), key=len)
    return longer.endswith(shorter) or longer.rpartition(".")[0].endswith(shorter)
