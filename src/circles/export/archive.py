"""Writes the export: a config, a methods paragraph, and only those files of `results/` that the tables need."""

import contextlib
import json
import logging
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from circles.config.load import load
from circles.config.schema import Config
from circles.datasets.entry import DatasetEntry
from circles.experiments.grids import ALIASES
from circles.experiments.plan import Experiment, plan_experiments
from circles.export.methods_paragraph import paragraph
from circles.limits import CONFIG_BYTES
from circles.models.entries import HARMLESS_ENGINE_KEYS
from circles.pipeline import roles, staleness
from circles.pipeline.artifacts import LINKS, RESULTS, AnyArtifact
from circles.pipeline.records import Metadata
from circles.pipeline.stages import items, sources, weights
from circles.reporting.privacy import (
    HIDDEN,
    PASSED_ON,
    USERS_TEXT,
    Privacy,
    file_name,
    is_path,
    private_columns,
    public_notes,
    short_ids,
)
from circles.storage.files import read_json, read_jsonl, read_text, write_json, write_jsonl, write_text
from circles.storage.hashing import digest
from circles.storage.outputs import Kind, Output

log = logging.getLogger("circles")
CONFIG = Path("config.yaml")
FILE_DATE = (2020, 1, 1, 0, 0, 0)  # a zip has no time zone, and Snakemake refuses inputs from the future
MARK = b"Results of circles"
README = """Results of circles, with no image, model or cache. methods.txt says how they were made.

To make their tables and figures, install circles and run this in the folder of this file:

    circles run {targets} --configfile config.yaml
"""

Record = dict[str, Any]
LABELS = ("classes", "vocabulary", "descriptions", "class_traits")  # scores depend on these texts

WEIGHTS = ("model", "models", "encoder", "image_encoders")
NO_SERVER = "http://server.invalid/v1"
# The keys that the export omits, by the key of their mapping. None of them can change a result.
LEFT_OUT = {"": ("cache_dir", "data_dir"), "datasets": ("mirror",)} | dict.fromkeys(
    (*WEIGHTS, "served"), ("api_key_env",)
)


def _is_export(file: Path) -> bool:
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        readmes = (entry for entry in archive.infolist() if entry.filename.endswith("/README.txt"))
        return any(entry.date_time == FILE_DATE and archive.read(entry).startswith(MARK) for entry in readmes)
    return False


EXPORT = Kind("exports", _is_export)


def write(
    out: Output, settings: dict[str, Any], config: Config, planned: dict[str, Experiment], names: Sequence[str]
) -> None:
    """`settings` is the config as the user wrote it, and `names` lists the experiments to pack."""
    chosen = [planned[name] for name in names]
    privacy = Privacy.of(cell.predictions for experiment in planned.values() for cell in experiment.cells)
    privacy.add_places([config.cache_dir, config.data_dir])
    included = [name for name in config.report.include if ALIASES.get(name, name) in names] or list(names)
    if config.metric:
        log.warning("An export holds no code, so its tables have the standard scores, and not your `metric`.")
    settings = {key: value for key, value in settings.items() if key != "metric"}
    portable = Portable(settings | {"report": {**settings.get("report", {}), "include": included}}, privacy)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for place, file in portable.files.items():
            write_text(folder / place, privacy.template(read_text(file, CONFIG_BYTES)))
        text = yaml.safe_dump(portable.settings, sort_keys=False, allow_unicode=True)
        write_text(folder / CONFIG, privacy.without_secrets(text))
        with contextlib.chdir(folder):
            replanned = _replanned(planned)
        _copy(chosen, [replanned[name] for name in names], folder, privacy)
        with contextlib.chdir(folder):
            write_text(Path("methods.txt"), privacy.template(paragraph([replanned[name] for name in names])))
        targets = " ".join(
            str(experiment.design.view.files(experiment.name)[-1 if experiment.design.view.plot else 0])
            for experiment in chosen
        )
        write_text(folder / "README.txt", README.format(targets=targets))
        _zip(folder, out, privacy)


def _replanned(planned: dict[str, Experiment]) -> dict[str, Experiment]:
    """Plans the experiments as the co-author will. An artifact whose hash covered a key or a path gets another name."""
    _save_plug_ins(planned)
    replanned = plan_experiments(load([CONFIG]))
    _save_plug_ins(replanned)  # this plans each cell, while the specs that were saved above still exist
    shutil.rmtree(RESULTS, ignore_errors=True)
    _save_plug_ins(replanned)
    return replanned


def _save_plug_ins(planned: dict[str, Experiment]) -> None:
    """Saves the specs of plug-ins and weights. The specs stand in for the user's code, which is not exported."""
    seen: set[str] = set()
    for cell in (cell for experiment in planned.values() for cell in experiment.cells):
        for artifact in cell.predictions.lineage(seen, LINKS):
            if artifact.unhashed.function or artifact.stage is weights.STAGE:
                artifact.save()


def _counterparts(old: AnyArtifact, new: AnyArtifact, seen: set[str]) -> Iterator[tuple[AnyArtifact, AnyArtifact]]:
    """Yields each artifact with its counterpart in the export, ancestors first."""
    if new.place not in seen:
        seen.add(new.place)
        for role, parent in old.inputs.items():
            yield from _counterparts(parent, new.inputs[role], seen)
        yield old, new


def _copy(ours: list[Experiment], theirs: list[Experiment], folder: Path, privacy: Privacy) -> None:
    old_cells, new_cells = ([cell for experiment in side for cell in experiment.cells] for side in (ours, theirs))
    predictions = [(old.predictions, new.predictions) for old, new in zip(old_cells, new_cells, strict=True)]
    contents, seen, answers = Contents(privacy), set[str](), {new.place for _, new in predictions}
    for old, new in (pair for top in predictions for pair in _counterparts(*top, seen)):
        with contextlib.chdir(folder):
            new.save()
        if old.stage is items.STAGE:
            write_jsonl(folder / new.output, contents.items(old))
        elif new.place in answers:
            write_jsonl(folder / new.output, contents.predictions(old))
        elif old.stage is weights.STAGE and old.output.exists():
            write_json(folder / new.output, privacy.messages(read_json(old.output)))
        if about := staleness.recorded(old):
            shared = Metadata.restored(json.loads(privacy.without_secrets(json.dumps(contents.about(old)))))
            # The exported files differ from ours, so they need digests of their own.
            if (output := folder / new.output).exists():
                write_text(output, privacy.without_secrets(output.read_bytes().decode()))
            shared.digest = staleness.digest_of(output, shared) if output.exists() else about.digest
            with contextlib.chdir(folder):
                shared.inputs = staleness.input_digests(new)
            write_json(folder / new.folder / "about.json", shared.stored())


def _zip(folder: Path, out: Output, privacy: Privacy) -> None:
    with out.open() as target, zipfile.ZipFile(target, "w") as archive:
        for file in sorted(file for file in folder.rglob("*") if file.is_file()):
            name, text = file.relative_to(folder).as_posix(), privacy.without_secrets(file.read_bytes().decode())
            entry = zipfile.ZipInfo(f"{out.file.stem}/{name}", FILE_DATE)
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, text, zipfile.ZIP_DEFLATED)


class Contents:
    """Reads the files of artifacts, and removes what must not be shared."""

    def __init__(self, privacy: Privacy) -> None:
        self.privacy = privacy
        self._ids: dict[str, dict[str, str]] = {}  # for each items artifact, the id that each item has in the export
        self._private = cache(lambda data: private_columns(sources.entry_of(data), items.read_dataset(data)))

    def about(self, artifact: AnyArtifact) -> Record:
        about = read_json(artifact.folder / "about.json")
        labels = {key: value for key, value in about.get("dataset", {}).items() if key in LABELS}
        if artifact.stage is items.STAGE:
            about["dataset"]["notes"] = public_notes(about["dataset"]["notes"], self._private(artifact))
        for origin in about.get("made_with", ()):
            if is_path(origin.get("served") or ""):
                origin["served"] = file_name(origin["served"])
        shared: Record = self.privacy.messages(
            {key: about[key] for key in about if key not in ("state", "stamps", "lay")}
        )
        return shared | ({"dataset": shared["dataset"] | self.privacy.texts(labels)} if labels else {})

    def items(self, artifact: AnyArtifact) -> list[Record]:
        records = list(read_jsonl(artifact.output))
        ids = {record["id"]: record["id"] for record in records}
        ids |= short_ids(ids)
        self._ids[artifact.place] = ids
        for record in records:
            record["id"], record["image"] = ids[record["id"]], _without_folders(record["image"])
            if extras := [pair for pair in record.pop("extras", ()) if pair[0] not in self._private(artifact)]:
                record["extras"] = extras
        return list(map(self.privacy.texts, records))

    def predictions(self, artifact: AnyArtifact) -> list[Record]:
        """Call `items` for the data set first, because this needs the new ids."""
        data, records = artifact.parent(roles.ITEMS).place, list(read_jsonl(artifact.output))
        ids, with_ids = self._ids[data], [entry for record in records for entry in (record, *record["examples"])]
        for entry in with_ids:
            entry["id"] = ids[entry["id"]]
        return list(map(self.privacy.texts, records))


def _without_folders(text: str) -> str:
    return file_name(text) if is_path(text) else text


class Portable:
    """The settings without keys, URLs and local paths, so that they work on another machine."""

    def __init__(self, settings: dict[str, Any], privacy: Privacy) -> None:
        self.privacy = privacy
        self.files: dict[str, Path] = {}  # the templates and the style file, by their path in the export
        self.settings: dict[str, Any] = self._mapping(settings, "") | {"stored_only": True}

    def _value(self, value: Any, key: str, parent: str) -> Any:
        if key in USERS_TEXT:
            return self.privacy.texts(value)
        if key == "wording":
            return self.privacy.templates(value)
        if parent != "experiments" and self.privacy.is_secret(key, value, parent in PASSED_ON):
            return HIDDEN
        if isinstance(value, dict):
            return self._mapping(value, parent if parent in PASSED_ON else key)
        if isinstance(value, list):
            return [self._value(inner, key, parent) for inner in value]
        if not isinstance(value, str):
            return value
        if is_path(value):
            self.privacy.add_places([Path(value)])
            return file_name(value) if parent in PASSED_ON else self._place(value, key, parent)
        return NO_SERVER if key == "base_url" else self.privacy.message(value)

    def _mapping(self, mapping: dict[str, Any], key: str) -> dict[str, Any]:
        if key in WEIGHTS:
            if is_path(str(mapping.get("name"))):
                mapping = {"model": mapping["name"], **mapping}
            is_served = {"base_url", "provider"} & mapping.keys() or ":" in str(mapping.get("backend"))
            key = "served" if is_served else key
        elif key == "datasets" and Path(mapping.get("path") or "").is_file():
            # The default name depends on the file, which the co-author does not have.
            mapping = {"name": DatasetEntry.expand(mapping)["name"], **mapping}
        if key in (*WEIGHTS, "served") and "engine" in mapping:
            engine = {name: value for name, value in mapping["engine"].items() if name not in HARMLESS_ENGINE_KEYS}
            mapping = {
                name: value for name, value in (mapping | {"engine": engine}).items() if name != "engine" or engine
            }
        return {
            name: self._value(value, str(name), key)
            for name, value in mapping.items()
            if name not in LEFT_OUT.get(key, ())
        }

    def _place(self, path: str, key: str, parent: str) -> str:
        name = file_name(path)
        if key in ("prompts", "style"):
            return self._pack(path, key)
        if key in WEIGHTS and parent != "served":
            return f"./weights/{name}"
        if key in ("path", "root"):
            # A method's path is made absolute and then hashed, so a relative path would make the hash vary.
            return f"data/{name}" if parent == "datasets" else f"/{name}"
        return name

    def _pack(self, path: str, kind: str) -> str:
        """Adds the files to the export, in a folder named by their content so that two exports can be merged."""
        source = Path(path)
        files = [source] if source.is_file() else sorted(source.glob("[!.]*.txt"))
        folder = Path(kind, digest([file.read_bytes().hex() for file in files])[:8])
        self.files |= {(folder / file.relative_to(source.parent)).as_posix(): file for file in files}
        return (folder / source.name).as_posix()
