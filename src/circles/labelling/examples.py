"""Loads the labelled images and the class names that `label`, `review` and `audit` start from."""

import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from circles.api.session import Entry, Session, cell_of
from circles.config.load import explained, load, merged
from circles.config.schema import Config
from circles.datasets.answers import label_key
from circles.datasets.custom.table_files import is_table
from circles.datasets.entry import DatasetEntry
from circles.datasets.loading import add_named_classes, whole
from circles.datasets.names import is_image
from circles.datasets.rendering import Rendered
from circles.errors import CirclesError
from circles.findings import some
from circles.labelling.class_folders import copies_on_record
from circles.storage.fingerprint import walk

log = logging.getLogger("circles")
IMAGE_SETTINGS = ("value_range", "pages")  # of a data set; without one, they are given as settings


@dataclass(frozen=True)
class Setup:
    """What the user said about the examples and the models."""

    data: Sequence[Entry] = ()
    classes: Sequence[str] | Mapping[str, str | None] = ()  # a mapping gives descriptions too
    method: Entry = "discriminant"
    model: Entry | None = None
    config_files: Sequence[Path] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    group: str | None = None
    exclude: Sequence[str] = ()

    @cached_property
    def has_examples(self) -> bool:
        if self.data or "datasets" in self.settings:
            return True
        is_the_demo = merged(self.config_files, None)["datasets"] == merged([], None)["datasets"]
        return bool(self.config_files) and not (self.classes and is_the_demo)

    @cached_property
    def configs(self) -> list[Config]:
        """One for each entry of the data."""
        if not (self.has_examples or self.classes):
            raise CirclesError("Say where the examples are, with --data, or name the classes, with --classes a,b,c.")
        settings = {key: value for key, value in self.settings.items() if key not in IMAGE_SETTINGS}
        entries: Sequence[Entry | None] = self.data or [None if self.has_examples else {"name": "classes", "path": "."}]
        return [
            load(self.config_files, settings, dataset=entry, model=self.model, method=self.method) for entry in entries
        ]

    @property
    def cache(self) -> Path:
        return self.configs[0].cache_dir.absolute()

    @cached_property
    def entries(self) -> list[DatasetEntry]:
        """The data's entries, with the options that hold for all of them."""
        entries: list[DatasetEntry] = []
        for entry in (config.datasets[0] for config in self.configs):
            changes = {key: self.settings[key] for key in IMAGE_SETTINGS if key in self.settings}
            changes |= {} if self.group is None else {"group": self.group}
            if self.exclude and entry.preset:
                log.warning("--exclude leaves nothing out of the preset %s.", entry.name)
            elif self.exclude:
                changes["exclude"] = [*entry.exclude, *self.exclude]
            if self.classes and not entries:
                changes["classes"] = entry.classes | _described(self.classes)
            with explained("the options"):
                entries.append(DatasetEntry.model_validate(entry.model_dump(exclude_unset=True) | changes))
        return entries

    def session(self, inputs: Sequence[str] = (), outputs: Sequence[Path] = (), reduces_photos: bool = True) -> Session:
        """A session whose pool has all the labelled images, but none of the command's own inputs or outputs."""
        config, cell = self.configs[0], cell_of(self.configs[0])
        if self.has_examples:
            entries = [_without(entry, inputs, outputs) for entry in self.entries]
            dataset = whole(entries, config.data_dir, self.cache, cell.settings.exif, cell.settings.bad_images)
            for note in dataset.notes:
                log.warning("%s", note)
            session = Session.on_its_pool(cell, _with_copies_as_guesses(dataset, self.cache), self.cache)
        else:
            dataset = Rendered(Path.cwd(), "classification", [], [], apply_exif=cell.settings.exif == "apply")
            add_named_classes(dataset, self.entries[0])
            if len(dataset.classes) < 2:
                raise CirclesError("One class leaves nothing to decide. Name two or more, as in --classes cat,dog.")
            session = Session(cell.on_its_pool(), dataset, self.cache)
        session.pipeline.runners.reduces_photos = reduces_photos
        return session


def _described(classes: Sequence[str] | Mapping[str, str | None]) -> dict[str, str | None]:
    if isinstance(classes, str) or not all(isinstance(name, str) and name.strip() for name in classes):
        raise CirclesError(f"The classes are a list of names, such as ['cat', 'dog'], not {classes!r:.80}.")
    spellings: dict[str, str] = {}
    for name in classes:
        if label_key(name) in spellings:
            raise CirclesError(f"{spellings[label_key(name)]!r} and {name!r} are the same class. Name it once.")
        spellings[label_key(name)] = name
    return {name.strip(): classes[name] if isinstance(classes, Mapping) else None for name in classes}


def _without(entry: DatasetEntry, inputs: Sequence[str], outputs: Iterable[Path]) -> DatasetEntry:
    """A folder of images to label would pass for a class, and an earlier run's CSV for a table of labels."""
    if not (entry.path and entry.path.is_dir()):
        return entry
    root = os.path.realpath(entry.path)
    left_out, new = _inside(root, map(str, outputs)), _inside(root, inputs)
    files = [file for file in walk(root) if file not in left_out] if new else []
    # A table says itself which images have a label.
    if not any(map(is_table, files)) and (others := [file for file in files if is_image(file) and file not in new]):
        folders = sorted({os.path.dirname(file) for file in new} - {os.path.dirname(file) for file in others} - {""})
        left_out |= {file for file in new if os.path.dirname(file) in folders}
        if folders:
            log.warning("The images in %s are to be labelled, so they are no examples.", some(folders))
    patterns = ["/" + re.sub(r"[\[*?]| $|\\", _literal, file) for file in _by_folder(left_out, files)]
    return entry.model_copy(update={"exclude": [*entry.exclude, *patterns]})


def _by_folder(left_out: set[str], files: Sequence[str]) -> list[str]:
    """The same files, named by their folder where no other image lies below that."""
    kept = {str(folder) for file in files if is_image(file) and file not in left_out for folder in Path(file).parents}
    folder_of = {file: os.path.dirname(file) for file in left_out}
    return sorted({folder if folder and files and folder not in kept else file for file, folder in folder_of.items()})


def _literal(match: re.Match[str]) -> str:
    return "?" if match[0] == "\\" else f"[{match[0]}]"


def _inside(root: str, files: Iterable[str]) -> set[str]:
    """The relative paths of those files that exist below the root."""
    folders: dict[str, str] = {}
    found = set()
    for folder, name in map(os.path.split, files):
        real = folders.get(folder) or folders.setdefault(folder, os.path.realpath(folder))
        if (path := os.path.join(real, name)).startswith(root + os.sep) and os.path.exists(path):
            found.add(path[len(root) + 1 :])
    return found


def _with_copies_as_guesses(dataset: Rendered, cache: Path) -> Rendered:
    files = [os.path.join(dataset.root, item.image) for item in dataset.pool]
    if not (copies := copies_on_record(files, cache)):
        return dataset
    log.warning(
        "%s images lie where --folders put them, so their labels count as guesses. If you have checked them all, "
        "rename the folder.",
        f"{len(copies):,}",
    )
    pool = [
        replace(item, label_source="predicted") if file in copies else item
        for item, file in zip(dataset.pool, files, strict=True)
    ]
    return replace(dataset, pool=pool)
