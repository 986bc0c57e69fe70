"""Reads attributes and captions out of replies. A reply that can't be parsed gives nothing, never its raw text."""

import contextlib
import json
import re

MAX_ATTRIBUTE_WORDS = 15
MAX_NAME_WORDS = 8  # a longer line is more than a name
_BULLET = re.compile(r"^\s*(?:[-+•]|\*(?!\*)|\(?\d+[.):])\s+")
_FENCED = re.compile(r"```[\w-]*[ \t]*\n(.*?)(?:```|\Z)", re.DOTALL)
_CHATTER = re.compile(
    r"(?i)^#|^(sure|okay|ok|certainly|of course|here(\Ws| is| are)|i(\Wm| am| can| cannot| hope)|sorry|let me)\b"
    r"|^(based on|looking at|to answer)\b|^(\w+ ){0,4}(attributes?|caption)$"
)
_LEAD_IN = re.compile(r"(?i)^[^:]*\b(attributes?|captions?)\b[^:]*:\s*")


def _lines(reply: str, prefer_bullets: bool) -> list[str]:
    """The lines that carry content, without markup, numbers, headings, preamble or closing remarks."""
    if fenced := _FENCED.search(reply):
        reply = fenced[1]
    lines = [re.sub(r"\*\*|__|`", "", line).rstrip() for line in reply.splitlines()]
    bullets = [(len(line) - len(line.lstrip()), line) for line in lines if _BULLET.match(line)]
    if bullets and prefer_bullets:
        lines = [line for depth, line in bullets if depth == min(bullets)[0]]  # nested bullets only explain
    lines = [_LEAD_IN.sub("", _BULLET.sub("", line)).strip("*_\"'“” ") for line in lines]
    return [line for line in lines if re.search(r"\w", line) and not line.endswith(":") and not _CHATTER.search(line)]


def _is_bare_list(reply: str) -> bool:
    """Whether each line is a short name, apart from a heading such as "Attributes:"."""
    lines = [_LEAD_IN.sub("", _BULLET.sub("", line)).strip("*_` ") for line in reply.splitlines()]
    return not any(len(line.split()) > MAX_NAME_WORDS or re.search(r"[.:?!]", line) for line in lines)


def attributes(reply: str, count: int, cut_off: bool = False) -> list[str]:
    if cut_off and not _is_bare_list(reply := reply.rpartition("\n")[0]):
        return []  # it may be reasoning, whose opening tag a server's chat template wrote
    lines = _lines(reply, prefer_bullets=True)
    if json_list := re.search(r"\[\s*\".*\"\s*\]", reply, re.DOTALL):
        with contextlib.suppress(ValueError):
            lines = [value for value in json.loads(json_list[0]) if isinstance(value, str) and value.strip()]
    # A long line may be a name followed by its explanation.
    names = [
        re.split(r":| [-\u2013\u2014] ", line)[0] if len(line.split()) > MAX_NAME_WORDS else line for line in lines
    ]
    names = [name.strip().removesuffix(".") for name in names if len(name.split()) <= MAX_ATTRIBUTE_WORDS]
    return list(dict.fromkeys(names))[:count]


def attribute_values(reply: str, count: int, cut_off: bool = False) -> dict[str, list[str]]:
    """The lines such as "roof shape: flat, pointed, domed" that have at least two values."""
    found: dict[str, list[str]] = {}
    for line in _lines(reply.rpartition("\n")[0] if cut_off else reply, prefer_bullets=True):
        name, _, listed = (part.strip() for part in line.partition(":"))
        values = [re.sub(r"^(or|and) |\(.*", "", value.strip()).strip(" .\"'") for value in re.split(r"[,;|]", listed)]
        values = list(dict.fromkeys(filter(None, values)))
        if name and len(values) > 1 and all(len(text.split()) <= MAX_NAME_WORDS for text in (name, *values)):
            found.setdefault(name, values)
    return dict(list(found.items())[:count])


def json_caption(reply: str) -> str | None:
    """The field `caption` of a complete JSON object, or else the last of its four fields."""
    for start in re.finditer(r"\{", reply):
        try:
            fields, _ = json.JSONDecoder(strict=False).raw_decode(re.sub(r",\s*\}", "}", reply[start.start() :]))
        except (ValueError, RecursionError):
            continue
        named = {key.strip().lower(): value for key, value in fields.items()}
        is_outermost = reply.count("{", 0, start.start()) == reply.count("}", 0, start.start())
        fourth = is_outermost and len(named) == 4 and list(named)[-1] not in ("description", "reasoning", "reflection")
        caption = named.get("caption", list(named.values())[-1] if fourth else None)
        if isinstance(caption, str) and re.search(r"\w", caption):
            return " ".join(caption.split())
    return None


def plain_caption(reply: str, cut_off: bool = False) -> str | None:
    return None if cut_off else next(iter(_lines(reply, prefer_bullets=False)), None)
