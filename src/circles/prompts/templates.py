"""Finds a prompt set's templates, and fills them with text and pictures. Values are never read as template code."""

import uuid
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from circles import limits
from circles.errors import CirclesError, unknown
from circles.images.decoding import Picture
from circles.storage.files import read_text

Templates = dict[str, str]
WORDINGS = 3  # of each built-in set
SYSTEM = "system"  # the template of the system prompt, which no built-in set has
OPTIONAL = {"changes"}  # a folder counts as a whole set without these templates, which few methods use


# It delimits a picture's index in rendered text. No user's text contains it, and no Jinja filter changes its digits.
_DELIMITER = f"\0{uuid.uuid4().int}\0"
_ENVIRONMENT = SandboxedEnvironment(undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
_compiled = cache(_ENVIRONMENT.from_string)


@cache
def _built_in(name: str, wording: int = 1) -> Templates:
    """A further wording has only the templates that it words differently."""
    here = Path(__file__).parent
    return _read(here / name) | _read(here / "wordings" / f"{name}-{wording}")


def _read(folder: Path) -> Templates:
    files = sorted(file for file in folder.glob("*.txt") if not file.name.startswith("."))
    return {file.stem: read_text(file, limits.CONFIG_BYTES) for file in files}


def load(choice: str | Path | Templates | None, default: str, wording: int = 1) -> Templates:
    """A built-in set, or a folder or mapping whose templates replace those of the same name in the model's set."""
    if isinstance(choice, str | None):
        return _built_in(choice or default, wording)
    custom = _read(choice) if isinstance(choice, Path) else dict(choice)
    where = choice if isinstance(choice, Path) else "it"
    if not custom:
        raise CirclesError(f"prompts: {where} has no .txt templates. Give full, short, or a folder of templates.")
    _check_syntax(custom, choice if isinstance(choice, Path) else None)
    system = {SYSTEM: custom.pop(SYSTEM)} if SYSTEM in custom else {}
    return _completed(custom, where, default, wording) | system


def _completed(custom: Templates, choice: object, default: str, wording: int) -> Templates:
    if "answer" in custom:
        custom.setdefault("turns", custom["answer"])
    if custom.keys() <= _built_in(default).keys():
        return _built_in(default, wording) | custom
    for whole in map(_built_in, ("full", "short")):
        if whole.keys() - OPTIONAL <= custom.keys() <= whole.keys():
            return whole | custom
    known = _built_in("full") | _built_in("short")
    if stray := sorted(custom.keys() - known.keys()):
        raise CirclesError(f"prompts: {choice}: {unknown('template', stray[0], [*known, SYSTEM])}")
    raise CirclesError(
        f"prompts: {choice} has templates that the model's {default} set lacks. Give a whole set, or change "
        "`prompts` in the model's entry."
    )


def _check_syntax(templates: Templates, folder: Path | None) -> None:
    for name, text in templates.items():
        try:
            jinja2.Environment().parse(text)
        except jinja2.TemplateSyntaxError as error:
            where = f"{folder / name}.txt" if folder else f"prompts: {name}"
            raise CirclesError(f"{where}, line {error.lineno}: {error.message}") from None


@dataclass(frozen=True)
class Traced:
    """A value whose position in the prompt is reported under `tag`. A traced text is not joined to its neighbours."""

    value: str | Picture
    tag: int


class Rendered(NamedTuple):
    parts: tuple[str | Picture, ...]
    tags: dict[int, int]  # by position in `parts`


def render(templates: Templates, name: str, **values: Any) -> tuple[str | Picture, ...]:
    return trace(templates, name, **values).parts


def trace(templates: Templates, name: str, **values: Any) -> Rendered:
    set_aside: list[Picture | Traced] = []

    def with_markers(value: Any) -> Any:
        if isinstance(value, Picture | Traced):
            set_aside.append(value)
            return f"{_DELIMITER}{len(set_aside) - 1}{_DELIMITER}"
        if isinstance(value, dict):
            return {key: with_markers(inner) for key, inner in value.items()}
        return [with_markers(inner) for inner in value] if isinstance(value, list) else value

    try:
        pieces = _compiled(templates[name]).render(with_markers(values)).strip().split(_DELIMITER)
    except jinja2.TemplateError as error:
        raise CirclesError(
            f"The template {name}.txt can't be filled: {error}. It may use: {', '.join(values)}."
        ) from None
    parts = [set_aside[int(piece)] if position % 2 else piece for position, piece in enumerate(pieces) if piece]
    return Rendered(
        tuple(part.value if isinstance(part, Traced) else part for part in parts),
        {position: part.tag for position, part in enumerate(parts) if isinstance(part, Traced)},
    )
