"""Works out the role of each column of a table, and reads its cells as text or lists."""

import ast
import json
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from circles.datasets.entry import Columns
from circles.datasets.names import composed
from circles.errors import CirclesError, unknown
from circles.findings import some

USUAL_NAMES = {
    "image": "image img file filename filepath path imagepath imagefile imagename imagefilename imgpath photo picture",
    "label": "label labels class classname category target species labelname",
    "answers": "answer answers",
    "question": "question",
    "choices": "choices options",
    "split": "split set subset partition",
    "id": "id",
    "hint": "hint",
}
_POSSIBLE_IMAGE_COLUMNS = (
    "image|img|file|photo|pic|path|ur[li]$",
    "^(id|name)$",
    "(id|name|code|key)$|^id",
)  # best first
_OPTION_STEMS = ("", "option", "choice", "opt", "op")

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_TOKEN = re.compile(rf"""{_QUOTED}|[\[\](){{}},:]|[^\s\[\](){{}},:'"]+|\S""", re.DOTALL)
_ARRAY = re.compile(r"(?:np\.|numpy\.)?array\((\[.*\])(?:,\s*dtype=[^()]*)?\)", re.DOTALL)
_SCALAR = re.compile(rf"np\.\w+\(({_QUOTED}|[^()]*)\)")
_NUMBER = re.compile(r"[+-]?[0-9][0-9.e+-]*")
_WORDS = {"None": "None", "null": "None", "nan": "None", "True": "True", "False": "False"}


class NoImageColumn(CirclesError):
    """No column names an image, so the table may be about something else."""


class RivalColumns(CirclesError):
    """The table is about images, but it is unclear which of its columns to read."""


@dataclass(frozen=True)
class Roles:
    """The positions of a table's columns."""

    places: dict[str, int]  # by role
    options: list[int]  # filled if each choice has a separate column
    attributes: list[int]


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def columns_called(header: Sequence[str], name: str) -> list[int]:
    exact = [column for column, title in enumerate(header) if title.strip() == name]
    return exact or [column for column, title in enumerate(header) if plain(title) and plain(title) == plain(name)]


def matches(header: Sequence[str], role: str, named: Columns) -> list[int]:
    """The columns that may have the role: the ones that the user named, or else the ones with a usual name."""
    user_names = named.by_role()
    if role in user_names:
        return [column for name in user_names[role] for column in columns_called(header, name)]
    if role in ("label", "answers") and (named.label or named.answers):
        return []
    usual = set(USUAL_NAMES[role].split()) - {plain(name) for names in user_names.values() for name in names}
    return [column for column, name in enumerate(header) if len(name) < 100 and plain(name) in usual]


def likeness(cells: Sequence[str], named: Columns) -> int:
    """How many roles a row would fill if it were the header."""
    cells = [cell[:1000] for cell in cells]
    return sum(bool(matches(cells, role, named)) for role in USUAL_NAMES)


def series(header: Sequence[str]) -> dict[str, list[int]]:
    """Columns such as `A`, `B`, `C` or `option_1`, `option_2`, in their order, by the start that they share."""
    by_stem: dict[str, dict[str, int]] = defaultdict(dict)
    for column, name in enumerate(map(plain, header)):
        if name:
            by_stem[name[:-1]][name[-1]] = column
    runs = {}
    for stem, places in by_stem.items():
        for order in ("abcdefghijklmnopqrstuvwxyz", "0123456789", "123456789"):
            length = next((count for count, mark in enumerate(order) if mark not in places), len(order))
            if length > 1:
                runs[stem] = [places[mark] for mark in order[:length]]
                break
    return runs


def roles(
    header: Sequence[str],
    named: Columns,
    meant: Mapping[str, str],
    file: Path,
    holds_images: Callable[[int], bool],
    needs_labels: bool,
    has_answers: bool,
) -> Roles:
    """Assigns columns to roles. The user's `named` columns override the columns that the format `meant`.

    A table of test images may lack the labels, or the answers that the set's other tables have.
    """
    user_names = named.by_role()
    candidates = {role: matches(header, role, named) for role in USUAL_NAMES}
    for role, name in meant.items():
        if role not in user_names and not (role in ("label", "answers") and (named.label or named.answers)):
            candidates[role] = columns_called(header, name) if name else []
    if not candidates["question"]:
        candidates["hint"] = candidates["hint"] if named.hint else []
    elif not named.label and (candidates["answers"] or has_answers):  # a benchmark's `category` groups its questions
        candidates["label"] = [column for column in candidates["label"] if plain(header[column]) != "category"]
    options = candidates.pop("choices") if len(user_names.get("choices", ())) > 1 else []
    if candidates["question"] and not (options or candidates["choices"]):
        options = next((places for stem, places in series(header).items() if stem in _OPTION_STEMS), [])
    if not candidates["image"] and not named.image:
        candidates["image"] = _image_by_content(header, holds_images, {*candidates["label"], *candidates["answers"]})
    problems = [
        unknown("column", name, header[:30])
        for role, names in user_names.items()
        for name in names
        if not columns_called(header, name) and (needs_labels or role not in ("label", "answers", "attributes"))
    ]
    rivals = {role: places for role, places in candidates.items() if role != "answers"} | {
        "label": candidates["label"] + candidates["answers"]
    }
    for role, places in rivals.items():
        if len(places) > 1:
            names = " and ".join(repr(header[column]) for column in places[:5])
            problems.append(
                f"the columns {names} could each be the {role}. Choose one with `columns: {{{role}: NAME}}`."
            )
    if not candidates["image"] and not named.image:
        problems.append(
            f"none of its columns ({some(header, 12)}) names the image. Say which with `columns: {{image: NAME}}`."
        )
    if problems:
        rival_labels = len(rivals["label"]) > 1 and any(map(holds_images, candidates["image"]))
        error = RivalColumns if rival_labels else CirclesError if candidates["image"] else NoImageColumn
        raise error("\n".join(f"{file}: {problem}" for problem in problems[:8]))
    first = {role: places[0] for role, places in candidates.items() if places}
    return Roles(first, options, [column for name in named.attributes for column in columns_called(header, name)])


def _image_by_content(header: Sequence[str], holds_images: Callable[[int], bool], taken: set[int]) -> list[int]:
    """A column such as `image_id` or `id`, if its values are the names of images here."""
    for pattern in _POSSIBLE_IMAGE_COLUMNS:
        likely = [
            column
            for column, name in enumerate(header[:100])
            if column not in taken and re.search(pattern, plain(name))
        ]
        if confirmed := list(filter(holds_images, likely)):
            return confirmed
    return []


class Number(str):
    """A JSON number, as it was written: 1.10 stays 1.10."""


def text(value: Any) -> str:
    if isinstance(value, dict) and "answer" in value:  # as VQA data sets store their answers
        value = value["answer"]
    return "" if value is None else composed(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def texts(value: Any, separator: str | None = None) -> tuple[str, ...]:
    """A cell as a list of texts. Empty texts are kept, since an answer may refer to a position."""
    if isinstance(value, str):
        parsed = as_list(value)
        value = parsed if parsed is not None else value.split(separator) if separator else value
    return tuple(map(text, value)) if isinstance(value, list) else () if value is None else (text(value),)


def as_list(written: str) -> list[Any] | None:
    """A list as JSON, Python or NumPy writes it. None for other text, such as `[unclear]` or the point `(1, 2)`."""
    written = written.strip()
    if array := _ARRAY.fullmatch(written):
        written = array[1]
    if not (written[:1] + written[-1:] == "[]" or re.match(r"""\(\s*['"].*,.*\)$""", written, re.DOTALL)):
        return None
    try:
        return list(json.loads(written, parse_int=Number, parse_float=Number, parse_constant=lambda _: None))
    except (ValueError, RecursionError):
        return _python_list(_SCALAR.sub(r"\1", written))


def _python_list(written: str) -> list[Any] | None:
    source, ended = [], False
    for token in _TOKEN.findall(written):
        if ended and token not in "])},:":
            source.append(",")  # NumPy leaves out the comma, and Python would join the two strings
        ended = token not in "[({,:"
        source.append(repr(token.removesuffix(".")) if _NUMBER.fullmatch(token) else _WORDS.get(token, token))
    try:
        with warnings.catch_warnings(action="ignore"):
            parsed = ast.literal_eval(" ".join(source))
        json.dumps(parsed)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return list(parsed)
