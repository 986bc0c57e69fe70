"""Turns the options that subcommands share into settings."""

import os
from argparse import Namespace
from pathlib import Path
from typing import Any

from circles.config.load import chosen, explained, merged, parse, project_folder
from circles.config.schema import Config
from circles.errors import CirclesError

SHORT_REPORT = ["table1", "frontier", "diagnostics"]


def config_files(arguments: Namespace) -> list[Path]:
    def found(file: Path) -> Path:
        packaged = project_folder() / "workflow/configs" / f"{file}.yaml"
        return packaged if packaged.is_file() and not file.is_file() else file

    return list(map(found, arguments.configfile))


def overrides(arguments: Namespace) -> dict[str, Any]:
    if bare := [word for word in arguments.config if "=" not in word]:
        raise CirclesError(f"--config takes KEY=VALUE, not '{bare[0]}'. Put targets and images before it.")
    return {
        key: parse(value, f"--config {key}") for key, _, value in (word.partition("=") for word in arguments.config)
    }


def entry(text: str | None) -> Any:
    """A name or path as it is, or a mapping written in YAML."""
    is_mapping = text is not None and text.startswith("{") and ": " in text and not os.path.exists(text)
    return parse(str(text), f"the mapping {text}") if is_mapping else text


def workflow_settings(arguments: Namespace) -> tuple[dict[str, Any], Config]:
    """The settings with every path made absolute, as written and as checked."""
    files, given = config_files(arguments), overrides(arguments)
    settings = merged(files, given)
    for key, values in (("datasets", arguments.data), ("models", arguments.model), ("methods", arguments.method)):
        if values:
            settings[key] = chosen(settings, key, [entry(value) for value in values])
    if arguments.data and settings["report"] == merged([], None)["report"]:
        settings["report"] = {"include": SHORT_REPORT}  # the demo's report runs every experiment of the paper
    with explained(", ".join(map(str, files)) or "the settings"):
        return settings, Config.model_validate(settings)
