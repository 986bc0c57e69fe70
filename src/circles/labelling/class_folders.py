"""A folder for each class, with copies of the labelled images."""

import os
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from circles.findings import some
from circles.labelling.rows import Labelled
from circles.storage.cache import Cache
from circles.storage.files import atomic
from circles.storage.hashing import digest
from circles.storage.outputs import content_key

RECORD = ("files", "copies in class folders")
ANY_CONTENT = ""  # on record for the root itself


class ClassFolders:
    """Copies or links each image into the folder of its label.

    A file is removed only if circles put it there, and its content equals that of an image that now has another label.
    """

    def __init__(self, root: Path, link: bool, cache: Path, inputs: Iterable[str]) -> None:
        self._root, self._link, self._cache = root, link, cache
        self._record = Cache(cache, *RECORD)
        self._inputs = {place for file in inputs for place in (_path_of_link(Path(file)), os.path.realpath(file))}
        self._unread: dict[int, list[Path]] = defaultdict(list)  # by size, so that few files need to be read
        self._present: dict[str, list[Path]] = defaultdict(list)  # by content
        self._wanted: set[Path] = set()
        self._stale: set[Path] = set()
        self._elsewhere: list[Path] = []
        self._numbers: Counter[Path] = Counter()  # for each file name in a folder, the last number that was tried
        for file in filter(Path.is_file, root.glob("[!.]*/*")):
            self._unread[file.stat().st_size].append(file)

    def add(self, row: Labelled) -> None:
        if not row.label:
            return
        source, folder = Path(row.image), self.folder_of(row.label)
        content = content_key(source)
        for file in self._unread.pop(source.stat().st_size, ()):
            self._present[content_key(file)].append(file)
        same_content = self._present[content]
        ours = [file for file in same_content if self._is_on_record(file, content)]
        self._stale.update(file for file in ours if file.parent != folder and _path_of_link(file) not in self._inputs)
        elsewhere = [file for file in same_content if file.parent != folder and file not in ours]
        self._elsewhere += elsewhere
        if in_place := [file for file in same_content if file.parent == folder and _is_named_after(file, source)]:
            self._wanted.update(in_place)
        elif ours or not elsewhere or not self._is_on_record(self._root, content):  # else the user moved our copy
            same_content.append(self._put(source, folder, content))

    def finish(self) -> list[str]:
        """Removes the stale copies, and returns messages for the user."""
        lines, stale = [], self._stale - self._wanted
        for file in stale:
            file.unlink(missing_ok=True)
        if stale:
            lines.append(f"{len(stale):,} images have another label now, so their earlier copies were removed.")
        if elsewhere := list(dict.fromkeys(map(str, self._elsewhere))):
            lines.append(
                f"{len(elsewhere):,} images lie under another label, where circles did not put them, and stay there: "
                f"{some(elsewhere)}."
            )
        return lines

    def folder_of(self, label: str) -> Path:
        return self._root / folder_name(label)

    def remember(self, files: list[Path], content: str) -> None:
        """Records that circles put these files, which all have this content, into the class folders."""
        places = [*files, self._root] if files else []
        entries = [(place, content) for place in places] + [(self._root, ANY_CONTENT)]
        self._record.put_many({_key(self._cache, *entry): b"" for entry in entries if not self._is_on_record(*entry)})

    def _put(self, source: Path, folder: Path, content: str) -> Path:
        plain = target = folder / source.name
        while os.path.lexists(target):
            self._numbers[plain] += 1
            target = folder / f"{source.stem}-{self._numbers[plain] + 1}{source.suffix}"
        self.remember([target], content)
        self._wanted.add(target)
        if self._link:
            folder.mkdir(parents=True, exist_ok=True)
            target.symlink_to(source.absolute())
        else:
            with source.open("rb") as original, atomic(target) as copy:
                shutil.copyfileobj(original, copy)
        return target

    def _is_on_record(self, place: Path, content: str) -> bool:
        return self._record.get(_key(self._cache, place, content)) is not None


def copies_on_record(files: Iterable[str], cache: Path) -> set[str]:
    """Those of the files that circles put into class folders, and that nobody has moved or edited since."""
    record, by_root = Cache(cache, *RECORD), defaultdict(list)
    for file in files:
        by_root[os.path.dirname(os.path.dirname(os.path.abspath(file)))].append(file)
    return {
        file
        for root, inside in by_root.items()
        if record.get(_key(cache, root, ANY_CONTENT)) is not None
        for file in inside
        if os.path.isfile(file) and record.get(_key(cache, file, content_key(Path(file)))) is not None
    }


def _key(cache: Path, place: str | Path, content: str) -> str:
    return digest(os.fsencode(os.path.relpath(place, cache)).hex(), content)


def _path_of_link(file: Path) -> str:
    """Resolves the file's folder, but does not follow the file itself if it is a link."""
    return os.path.join(os.path.realpath(file.parent), file.name)


def _is_named_after(copy: Path, source: Path) -> bool:
    return bool(re.fullmatch(rf"{re.escape(source.stem)}(-\d+)?{re.escape(source.suffix)}", copy.name))


def folder_name(label: str) -> str:
    """The label, with %-codes for the characters that a file system would refuse or interpret."""
    name = re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$', lambda match: f"%{ord(match[0]):02X}", label)
    return name if len(name.encode()) <= 200 else f"{name[:40]}-{digest(label)[:8]}"
