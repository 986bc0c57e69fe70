"""What `circles label` writes: its table, its tasks for Label Studio, and a folder for each class."""

import codecs
import csv
import itertools
import json
import os
import re
import shlex
import shutil
import tempfile
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote

from circles import __version__
from circles.cli import options
from circles.config.load import load
from circles.errors import CirclesError
from circles.findings import some
from circles.labelling.labeller import Labelled
from circles.storage.cache import Cache
from circles.storage.files import atomic, guarded, unguarded
from circles.storage.hashing import digest
from circles.storage.outputs import Kind, Output, begins_with, content_key

COLUMNS = ["image", "label", "confidence", "candidates", "review", "reason"]
HEADERS = [  # the header as circles writes it, and as spreadsheets save it
    separator.join(f"{mark}{name}{mark}" for name in COLUMNS).encode() for separator in ",;\t" for mark in ("", '"')
]
TABLE = Kind("tables of labels", begins_with(*HEADERS))
TASKS = Kind("tasks", lambda file: begins_with(b'"made_by": "circles"')(file) or begins_with(b"[]\n", within=4)(file))


class Writer(Protocol):
    def __call__(self, row: Labelled) -> None: ...


def cache_of(arguments: Namespace) -> Path:
    return load(options.config_files(arguments), options.overrides(arguments)).cache_dir


def _images_in(table: Path) -> list[str]:
    with table.open(newline="", encoding="utf-8-sig") as rows:
        return [unguarded(row["image"]) for row in csv.DictReader(rows)]


@contextmanager
def table(output: Output, images: Sequence[str]) -> Iterator[Writer]:
    def is_about_other_images(earlier: Path) -> bool:
        """New photos may have the names of old photos, as when a camera restarts its numbering."""
        written, now = earlier.stat().st_mtime, set(map(os.path.abspath, images))
        before = set(map(os.path.abspath, _images_in(earlier)))
        return not before <= now or any(not os.path.exists(file) or os.stat(file).st_ctime > written for file in before)

    with (
        output.open(keep_earlier=is_about_other_images) as target,
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="backslashreplace", newline="") as draft,
    ):
        rows, is_ascii = csv.writer(draft), True
        rows.writerow(COLUMNS)

        def write(row: Labelled) -> None:
            nonlocal is_ascii
            cells = [
                row.image,
                row.label,
                "" if row.confidence is None else f"{row.confidence:.4f}",
                "|".join(label.replace("|", "\\|") for label in row.candidates),
                str(bool(row.doubts)).lower(),
                "; ".join(filter(None, [*row.doubts, row.remark])),
            ]
            is_ascii &= all(map(str.isascii, cells))
            rows.writerow(map(guarded, cells))

        yield write
        target.write(b"" if is_ascii else codecs.BOM_UTF8)  # without a BOM, Excel garbles non-ASCII letters
        draft.seek(0)
        target.writelines(line.encode() for line in draft)


class StudioFolders:
    """Label Studio serves a file only from a storage, which must lie strictly below its document root."""

    def __init__(self, images: Sequence[str]) -> None:
        here, folders = Path.cwd(), {Path(os.path.abspath(image)).parent for image in images}
        shared = Path(os.path.commonpath(folders))
        self.root = here if all(here in folder.parents for folder in folders) else shared.parent
        if not shared.name or shared in Path.home().parents:
            raise CirclesError(
                f"--label-studio needs the images below one folder, but they share only {shared}, so the tasks would "
                "hold their whole paths. Label each folder by itself, or move them together."
            )
        self.storages = sorted({str(self.root / folder.relative_to(self.root).parts[0]) for folder in folders})

    def url(self, image: str) -> str:
        return f"/data/local-files/?d={quote(os.fsencode(os.path.relpath(image, self.root)))}"

    def steps(self, tasks: Path) -> list[str]:
        return [
            "Start Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true "
            f"LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={shlex.quote(str(self.root))}",
            f"Give the project a Local Files storage for {', '.join(self.storages)}, don't sync, and import {tasks}.",
        ]


@contextmanager
def label_studio(output: Output, folders: StudioFolders, has_classes: bool) -> Iterator[Writer]:
    """Writes tasks for two templates of Label Studio: classification reads `$image`, and captioning `$captioning`."""
    with output.open() as target:
        separators = itertools.chain([b"[\n"], itertools.repeat(b",\n"))

        def write(row: Labelled) -> None:
            if not row.label:
                return
            name, kind, key = ("choice", "choices", "choices") if has_classes else ("caption", "textarea", "text")
            result = {"from_name": name, "to_name": "image", "type": kind, "value": {key: [row.label]}}
            prediction: dict[str, Any] = {"model_version": f"circles {__version__}", "result": [result]}
            prediction |= {} if row.confidence is None else {"score": round(row.confidence, 4)}
            urls = dict.fromkeys(["image"] if has_classes else ["image", "captioning"], folders.url(row.image))
            data = {**urls, "review": bool(row.doubts), "reason": "; ".join(row.doubts)}
            if row.item and not has_classes:  # a corrected answer counts only for the question that it answers
                data["question"] = row.item.question
            task = {"meta": {"made_by": "circles"}, "data": data, "predictions": [prediction]}
            target.write(next(separators) + json.dumps(task).encode())

        yield write
        target.write(b"\n]\n" if target.tell() else b"[]\n")


class ClassFolders:
    """Copies or links each image into the folder of its label.

    A file is removed only if circles put it there, and its content equals that of an image that now has another label.
    """

    def __init__(self, root: Path, link: bool, cache: Path, inputs: Iterable[str]) -> None:
        self._root, self._link, self._cache = root, link, cache
        self._record = Cache(cache, "files", "copies in class folders")
        self._inputs = {place for file in inputs for place in (_path_of_link(Path(file)), os.path.realpath(file))}
        self._unread: dict[int, list[Path]] = defaultdict(list)  # by size, so that few files need to be read
        self._present: dict[str, list[Path]] = defaultdict(list)  # by content
        self._wanted: set[Path] = set()
        self._stale: set[Path] = set()
        self._elsewhere: list[Path] = []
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
        self._record.put_many({self._key(new, content): b"" for new in places if not self._is_on_record(new, content)})

    def _put(self, source: Path, folder: Path, content: str) -> Path:
        numbered = (f"{source.stem}-{number}{source.suffix}" for number in itertools.count(2))
        names = itertools.chain([source.name], numbered)
        target = next(folder / name for name in names if not os.path.lexists(folder / name))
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
        return self._record.get(self._key(place, content)) is not None

    def _key(self, place: Path, content: str) -> str:
        return digest(os.fsencode(os.path.relpath(place, self._cache)).hex(), content)


def _path_of_link(file: Path) -> str:
    """Resolves the file's folder, but does not follow the file itself if it is a link."""
    return os.path.join(os.path.realpath(file.parent), file.name)


def _is_named_after(copy: Path, source: Path) -> bool:
    return bool(re.fullmatch(rf"{re.escape(source.stem)}(-\d+)?{re.escape(source.suffix)}", copy.name))


def folder_name(label: str) -> str:
    """The label, with %-codes for the characters that a file system would refuse or interpret."""
    name = re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$', lambda match: f"%{ord(match[0]):02X}", label)
    return name if len(name.encode()) <= 200 else f"{name[:40]}-{digest(label)[:8]}"
