"""What `circles label` writes: its table, and its tasks for Label Studio."""

import codecs
import csv
import itertools
import json
import os
import shlex
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote

from circles import __version__
from circles.cli import options
from circles.config.load import load
from circles.datasets.custom.by_content import remember_folder
from circles.datasets.decisions import CONTENT
from circles.errors import CirclesError
from circles.labelling.rows import Labelled
from circles.storage.files import guarded, unguarded
from circles.storage.outputs import Kind, Output, begins_with

COLUMNS = ["image", "label", "confidence", "candidates", "review", "reason"]
HEADERS = [  # the header as circles writes it, and as spreadsheets save it
    separator.join(f"{mark}{name}{mark}" for name in COLUMNS).encode() for separator in ",;\t" for mark in ("", '"')
]
TABLE = Kind("tables of labels", begins_with(*HEADERS))
TASKS = Kind("tasks", lambda file: begins_with(b'"made_by": "circles"')(file) or begins_with(b"[]\n", within=4)(file))
SUMMARY = Kind("summaries", begins_with(b'"expected_accuracy"', within=30))


class Writer(Protocol):
    def __call__(self, row: Labelled) -> None: ...


def cache_of(arguments: Namespace) -> Path:
    return load(options.config_files(arguments), options.overrides(arguments)).cache_dir


def unused_answers(table: Path, data: Sequence[str]) -> list[str]:
    """A reminder of a review's table that is not among the data, if there is one."""
    if not table.is_file() or any(os.path.exists(given) and table.samefile(given) for given in data):
        return []
    return [f"{table} holds decisions from a review. They count only if you give that file as further data."]


def remember_folders(images: Sequence[str], cache: Path) -> None:
    """So that the CSV finds its images again from any folder, and after they have moved."""
    remember_folder(Path.cwd(), cache)
    remember_folder(Path(os.path.commonpath({os.path.dirname(os.path.abspath(image)) for image in images})), cache)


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
        rows.writerow([*COLUMNS, CONTENT])

        def write(row: Labelled) -> None:
            nonlocal is_ascii
            cells = [
                row.image,
                row.label,
                "" if row.confidence is None else f"{row.confidence:.4f}",
                "|".join(label.replace("|", "\\|") for label in row.candidates),
                str(row.review).lower(),
                row.reason,
                row.content_hash,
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
