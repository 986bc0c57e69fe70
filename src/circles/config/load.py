"""Reads config files. Each top-level key of a later layer replaces the earlier one whole."""

import difflib
import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from circles import limits
from circles.common.presets import presets
from circles.common.settings_model import listed
from circles.config.schema import Config
from circles.datasets.names import is_image
from circles.errors import CirclesError, listing
from circles.storage import secrets
from circles.storage.files import OWN_FOLDER_MARK, read_text
from circles.storage.fingerprint import walk

PATH_KEYS = ("root", "path", "selections", "decisions", "style", "cache_dir", "data_dir")
SECRET_KEYS = ("options", "engine", "processor", "base_url", "mirror")  # they may hold secrets, but no path of ours
VERBATIM_KEYS = ("columns", "vocabulary", "classes", "display_names", "against")


def project_folder() -> Path:
    """Where the Snakefile lies: inside an installed wheel, or at the top of a clone."""
    package = Path(__file__).resolve().parents[1]
    return package / "project" if (package / "project/Snakefile").exists() else package.parents[1]


def packaged_config(name: str | Path) -> Path:
    return project_folder() / "workflow/configs" / f"{name}.yaml"


def snakefile() -> str:
    """The path of circles' Snakefile, for the `module` of another Snakemake workflow."""
    return str(project_folder() / "Snakefile")


def load(files: Sequence[Path] = (), overrides: Mapping[str, Any] | None = None, **only: Any) -> Config:
    """`config.yaml`, then `files`, then `overrides`, whose relative paths start from the working directory.

    `only` narrows a list to one entry, as in `model="served"`. A name that the list has means that entry.
    """
    settings = merged(files, overrides)
    for singular, entry in only.items():
        if entry is not None:
            settings[f"{singular}s"] = chosen(settings, f"{singular}s", [entry])
    with explained(", ".join(map(str, files)) or "the settings"):
        return Config.model_validate(settings)


def of_a_module(given: Mapping[str, Any] | None, outer: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The settings in the `config:` of a Snakemake module, and the keys in it that are the outer workflow's own."""
    if given is None:
        if ours := [key for key in outer if key in Config.model_fields]:
            raise CirclesError(
                f"The workflow's config has `{ours[0]}`, but its `module` gives circles no config. Add "
                "`config: config` to the module, or `config: {}` for the demo."
            )
        return {}, []
    ignored = [key for key in given if key not in Config.model_fields and key in outer]
    for key in ignored:
        if meant := difflib.get_close_matches(str(key), Config.model_fields.keys() - given.keys(), 1, cutoff=0.88):
            raise CirclesError(
                f"`{key}` may be the outer workflow's key, or a typo of `{meant[0]}`. Correct it, or put the "
                'settings of circles under a key of their own and give the module `config: config["circles"]`.'
            )
    return {key: value for key, value in given.items() if key not in ignored}, list(map(str, ignored))


def merged(files: Sequence[Path], overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for file in (project_folder() / "config.yaml", *files):
        settings |= _anchored(_read(file), file.absolute().parent)
    return settings | _anchored(_with_nulls(dict(overrides or {})), Path.cwd())


def chosen(settings: Mapping[str, Any], key: str, entries: Sequence[Any]) -> list[Any]:
    """A new list for `key`, in which a name that the present list has stands for that entry."""
    named = {entry.get("name"): entry for entry in listed(settings.get(key) or []) if isinstance(entry, dict)}
    entries = [named.get(entry, entry) if isinstance(entry, str) else entry for entry in entries]
    return list(_anchored(entries, Path.cwd(), key))


@contextmanager
def explained(where: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            # Pydantic also names the branch of a union, in brackets or by its type.
            place = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
            message = problem["msg"].removeprefix("Value error, ")
            if problem["type"] not in ("value_error", "missing") and "api_key" not in place:
                message += f", not {str(problem['input'])[:60]!r}."
            problems.append(f"{place}: {message}" if place else message)
        raise CirclesError(f"Correct {where}:{listing(problems)}") from None


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"'{key.value}' is set twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_number(self, node: yaml.ScalarNode) -> int | str:
        # YAML would read `010` as eight and `1:30` as ninety. As text, they become what the setting expects.
        return int(node.value) if re.fullmatch(r"-?(0|[1-9]\d{0,30})", node.value) else str(node.value)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def parse(text: str, where: object) -> Any:
    try:
        content = yaml.load(text, _Loader)
        waiting, count = [content], 0
        while waiting and (count := count + 1) <= limits.CONFIG_VALUES:  # aliases can make a small file huge
            value = waiting.pop()
            waiting.extend(value.values() if isinstance(value, dict) else value if isinstance(value, list) else ())
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or "not valid YAML"
        raise CirclesError(f"{where}{line}: {problem}. Correct it; YAML is indented with spaces.") from None
    if waiting:
        raise CirclesError(f"{where} has more than {limits.CONFIG_VALUES:,} values. Make it smaller.")
    return content


def _read(file: Path) -> dict[str, Any]:
    content = parse(read_text(file, limits.CONFIG_BYTES), file)
    if content is None or content == {}:
        raise CirclesError(f"{file} is empty. Put settings in it, or leave it out to run the demo.")
    if not isinstance(content, dict):
        raise CirclesError(f"{file} must hold settings as `key: value` lines.")
    return content


def _with_nulls(value: Any) -> Any:
    """Snakemake's `--config` hands over `null` as text."""
    if isinstance(value, dict):
        return {key: _with_nulls(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_with_nulls(inner) for inner in value]
    return None if value == "null" else value


def _anchored(value: Any, folder: Path, key: str = "") -> Any:
    """The settings, with each relative path made to start from `folder`, and a placeholder for each secret."""
    if key in SECRET_KEYS:
        return secrets.concealed(value)
    if key in VERBATIM_KEYS:
        return value
    if key == "datasets" and value is not None:
        value = listed(str(value) if isinstance(value, Path) else value)
        if isinstance(value, list):
            return [_anchored(_dataset(entry, folder), folder) for entry in value]
    if isinstance(value, dict):
        return {name: _anchored(inner, folder, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_anchored(inner, folder, key) for inner in value]
    if not isinstance(value, str | Path):
        return value
    text = str(value)
    is_path = (
        key in PATH_KEYS
        or (key == "prompts" and text not in ("full", "short"))
        or (key in ("function", "backend", "metric") and ".py:" in text)
        or (
            key in ("model", "models", "encoder", "image_encoders")
            and (isinstance(value, Path) or _is_local_weights(text, folder))
        )
    )
    return str(_absolute(text, folder)) if is_path else value


def _dataset(entry: Any, folder: Path) -> Any:
    if isinstance(entry, Path):
        return {"path": entry}
    if not isinstance(entry, str):
        return entry
    if entry in presets()["datasets"]:
        # With both readings in it, the entry is refused, unless a later layer of settings replaces it.
        return {"name": entry, "preset": entry, "path": entry} if _holds_own_data(folder / entry) else entry
    return {"path": entry} if re.search(r"[/\\.]", entry) or (folder / entry).exists() else entry


def _holds_own_data(folder: Path) -> bool:
    if not folder.is_dir() or (folder / OWN_FOLDER_MARK).exists():
        return False
    files = itertools.islice(walk(folder, lenient=True), 10_000)
    return any(is_image(file) or file.endswith((".parquet", ".tsv")) for file in files)


def _is_local_weights(text: str, folder: Path) -> bool:
    return text.startswith((".", "~")) or (("/" in text or "." in text) and (folder / text).exists())


def _absolute(text: str, folder: Path) -> Path:
    if "\\" in text and not (folder / text).exists():
        text = text.replace("\\", "/")
    return Path(os.path.normpath(folder / Path(text).expanduser()))
