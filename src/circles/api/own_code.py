"""A saved file holds no code, but it may name a user's class or function. This decides what may be imported."""

import re
from pathlib import Path
from typing import Any

from circles import plugins
from circles.config.schema import Config
from circles.errors import CirclesError

# What a class must have, so that a file can't have just anything called with its `options`.
OF_A_MODEL, OF_AN_ENCODER = "generate", "embed_images"


def references(config: Config) -> dict[str, str]:
    """Each class or function that the settings name, with the attribute that it must have."""
    named = {entry.backend: OF_AN_ENCODER for entry in (config.encoder, *config.image_encoders) if entry.is_own}
    named |= {entry.backend: OF_A_MODEL for entry in config.models if entry.is_own}
    return named | {entry.function: "__call__" for entry in config.methods if entry.function}


def versions(config: Config) -> list[str]:
    """The hashes of the code that the settings name."""
    return [plugins.code_version(reference) for reference in references(config)]


def require_harmless(config: Config, saved_versions: list[str], given: Any, file: Path) -> None:
    """Only the user's own code may run, as it was when the file was saved. The caller itself has named `given`."""

    def refuse(reason: str) -> CirclesError:
        return CirclesError(f"{file} {reason}. If you trust the file, load it with `trust_code=True`.")

    for entry in (*config.models, config.encoder, *config.image_encoders):
        passed_on = f"{entry.options} {getattr(entry, 'processor', '')} {getattr(entry, 'engine', '')}"
        if "trust_remote_code" in passed_on and "trust_remote_code" not in str(given):
            raise refuse(f"lets {entry.name} run code from its repository")
        if re.search(r"[A-Za-z_][.:][A-Za-z_]", str(getattr(entry, "engine", ""))) and "engine" not in str(given):
            raise refuse(f"gives {entry.name} an `engine`, that may name code")
    for reference, attribute in references(config).items():
        if Path(reference).name in str(given):
            continue
        if plugins.is_of_a_library(reference):
            raise refuse(f"names '{reference}', which is a library's code")
        if plugins.code_version(reference) not in saved_versions:
            raise refuse(f"names '{reference}', which has been edited since the file was saved")
        if not hasattr(plugins.load(reference), attribute):
            raise refuse(f"names '{reference}', which has no `{attribute}`")
