"""Turns the options that subcommands share into settings."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from circles.config.load import chosen, explained, load, merged, parse, project_folder
from circles.config.schema import Config
from circles.datasets.entry import DatasetEntry
from circles.errors import CirclesError

if TYPE_CHECKING:
    from circles.api.session import Session

SHORT_REPORT = ["table1", "frontier", "diagnostics"]


def config_files(arguments: Namespace) -> list[Path]:
    """The files of --configfile. A name such as `paper` means the packaged config, unless that file exists here."""

    def locate(file: Path) -> Path:
        packaged = project_folder() / "workflow/configs" / f"{file}.yaml"
        return packaged if packaged.is_file() and not file.is_file() else file

    return list(map(locate, arguments.configfile))


def overrides(arguments: Namespace) -> dict[str, Any]:
    if bare := [word for word in arguments.config if "=" not in word]:
        raise CirclesError(f"--config takes KEY=VALUE, not '{bare[0]}'. Put targets and images before it.")
    return {
        key: parse(value, f"--config {key}") for key, _, value in (word.partition("=") for word in arguments.config)
    }


def entry(text: str | None) -> Any:
    """Parses the text if it is a YAML mapping. A name or a path is returned unchanged."""
    is_mapping = text is not None and text.startswith("{") and ": " in text and not os.path.exists(text)
    return parse(str(text), f"the mapping {text}") if is_mapping else text


def excluding(dataset: DatasetEntry, patterns: Sequence[str]) -> DatasetEntry:
    """The entry with the patterns of `--exclude` added. A preset keeps its official images."""
    if patterns and dataset.preset:
        print(f"--exclude leaves nothing out of the preset {dataset.name}.", file=sys.stderr)
        return dataset
    return dataset.model_copy(update={"exclude": [*dataset.exclude, *patterns]})


def grouping(dataset: DatasetEntry, pattern: str | None) -> DatasetEntry:
    """The entry with the pattern of `--group` as its `group`."""
    if pattern is None:
        return dataset
    with explained("--group"):
        return DatasetEntry.model_validate(dataset.model_dump(exclude_unset=True) | {"group": pattern})


def whole_session(arguments: Namespace, data: Sequence[str], model: str | None, method: str) -> "Session":
    """A session whose pool has all the labelled images of `data`, or of the config's first data set.

    Its encoders decode a large photo only once, and at the size that they need.
    """
    from circles.api.session import Session, cell_of
    from circles.datasets.loading import whole
    from circles.images.drafts import DRAFTS

    files, settings = config_files(arguments), overrides(arguments)
    if not (data or arguments.configfile or "datasets" in settings):
        raise CirclesError("Say where the examples are, with --data.")
    configs = [
        load(files, settings, dataset=entry(text), model=entry(model), method=entry(method))
        for text in list[str | None](data) or [None]
    ]
    cell, cache = cell_of(configs[0]), configs[0].cache_dir.absolute()
    entries = [excluding(config.datasets[0], getattr(arguments, "exclude", [])) for config in configs]
    entries = [grouping(dataset, getattr(arguments, "group", None)) for dataset in entries]
    DRAFTS.is_on = True
    dataset = whole(entries, configs[0].data_dir, cache, cell.settings.exif, cell.settings.bad_images)
    for note in dataset.notes:
        print(note, file=sys.stderr)
    session = Session.on_its_pool(cell, dataset, cache)
    session.pipeline.runners.reduces_photos = True
    return session


def workflow_settings(arguments: Namespace) -> tuple[dict[str, Any], Config]:
    """The merged settings with absolute paths: as a plain mapping, and as a validated config."""
    files = config_files(arguments)
    settings = merged(files, overrides(arguments))
    for key, values in (("datasets", arguments.data), ("models", arguments.model), ("methods", arguments.method)):
        if values:
            settings[key] = chosen(settings, key, [entry(value) for value in values])
    if arguments.data and settings["report"] == merged([], None)["report"]:
        settings["report"] = {"include": SHORT_REPORT}  # the demo's report runs every experiment of the paper
    with explained(", ".join(map(str, files)) or "the settings"):
        return settings, Config.model_validate(settings)
