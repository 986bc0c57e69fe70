"""Turns the options that subcommands share into settings."""

import csv
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from circles.config.load import chosen, explained, merged, packaged_config, parse
from circles.config.schema import Config
from circles.datasets.decisions import is_table_of_decisions
from circles.datasets.entry import DatasetEntry
from circles.errors import CirclesError

if TYPE_CHECKING:
    from circles.labelling.examples import Setup

SHORT_REPORT = ["table1", "frontier", "diagnostics"]


def config_files(arguments: Namespace) -> list[Path]:
    """The files of --configfile. A name such as `paper` means the packaged config, unless that file exists here."""

    def locate(file: Path) -> Path:
        packaged = packaged_config(file)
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


def setup(arguments: Namespace, model: str | None, method: str, classes: Sequence[str] = ()) -> "Setup":
    """What `label`, `review` and `audit` start from. From now on, a large photo is decoded only once."""
    from circles.images.drafts import DRAFTS
    from circles.labelling.examples import Setup

    DRAFTS.is_on = True
    names = [name for text in classes for name in next(csv.reader([text], skipinitialspace=True)) if name.strip()]
    data, files, settings = list(map(entry, arguments.data)), config_files(arguments), overrides(arguments)
    return Setup(data, names, entry(method), entry(model), files, settings, arguments.group, arguments.exclude)


def workflow_settings(arguments: Namespace) -> tuple[dict[str, Any], Config]:
    """The merged settings with absolute paths: as a plain mapping, and as a validated config."""
    files = config_files(arguments)
    settings = merged(files, overrides(arguments))
    for key, values in (("datasets", arguments.data), ("models", arguments.model), ("methods", arguments.method)):
        if values:
            settings[key] = chosen(settings, key, [entry(value) for value in values])
    if arguments.data:
        settings["datasets"] = _with_decisions(settings["datasets"])
    if arguments.data and settings["report"] == merged([], None)["report"]:
        settings["report"] = {"include": SHORT_REPORT}  # the demo's report runs every experiment of the paper
    with explained(", ".join(map(str, files)) or "the settings"):
        return settings, Config.model_validate(settings)


def _with_decisions(datasets: Sequence[Any]) -> list[Any]:
    """A table of decisions that follows a data set corrects it, and is no data set of its own."""
    joined: list[Any] = []
    for dataset in datasets:
        file = dataset.get("path") if isinstance(dataset, dict) else None
        if joined and file and is_table_of_decisions(Path(file)):
            previous = joined[-1] if isinstance(joined[-1], dict) else {"name": joined[-1]}
            if "decisions" in previous:
                raise CirclesError(f"{file} follows another table of decisions, and a data set takes one. Join them.")
            joined[-1] = previous | {"decisions": file}
        else:
            joined.append(dataset)
    return joined
