"""How large a figure is, and how its text is made to fit. Lengths are in inches."""

import bisect
import re
from pathlib import Path

import matplotlib
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from circles.experiments.names import ORACLE_MARK
from circles.experiments.view import Size

STYLE = Path(__file__).with_name("circles.mplstyle")
COLUMN, PAGE = 3.25, 6.875  # of a two-column paper in CVPR's format
TALLEST = 8.0  # leaves room on the page for a caption
POINTS = 72  # per inch


def requested_size(figure_width: str | float | None, style_file: str | None) -> Size:
    style = matplotlib.rc_params_from_file(style_file, use_default_template=False) if style_file else None
    width, height = style["figure.figsize"] if style and "figure.figsize" in style else (None, None)
    named = {"column": COLUMN, "page": PAGE}
    return Size(named[figure_width] if isinstance(figure_width, str) else figure_width or width, height)


def em(font: str | float = "medium") -> float:
    """The height of a font. Lengths in this unit follow the style's `font.size`."""
    return FontProperties(size=font).get_size_in_points() / POINTS


def width_of(text: str, font: str | float = "medium") -> float:
    widths = (
        text_to_path.get_text_width_height_descent(line, FontProperties(size=font), False)[0]
        for line in text.split("\n")
    )
    return float(max(widths)) / POINTS


def wrapped(text: object, width: float, font: str | float = "medium", most_lines: int = 3) -> str:
    """Breaks the text into lines, between words where possible. Text beyond `most_lines` is replaced by ….

    The mark of an oracle is never lost in that way: it then gets further lines.
    """
    lines = _wrapped(text, width, font, most_lines)
    if ORACLE_MARK in str(text) and lines.endswith("…"):
        unmarked = str(text).replace(ORACLE_MARK, "")
        return f"{_wrapped(unmarked, width, font, most_lines)}\n{_wrapped(ORACLE_MARK, width, font, 3)}"
    return lines


def _wrapped(text: object, width: float, font: str | float, most_lines: int) -> str:
    rest = " ".join("".join(letter if letter.isprintable() else " " for letter in str(text)[:2000]).split())
    lines: list[str] = []
    while rest and len(lines) < most_lines:
        is_last = len(lines) == most_lines - 1
        if width_of(rest, font) <= width:
            return "\n".join([*lines, rest])
        end = _fitting(rest, width - is_last * width_of("…", font), font)
        whole_words = re.match(r".{3,} ", rest[: end + 1]) or re.match(r".+[_/-]", rest[:end])
        end = whole_words.end() if whole_words and not is_last else end
        lines.append(rest[:end].rstrip() + "…" * is_last)
        rest = rest[end:].lstrip()
    return "\n".join(lines)


def _fitting(text: str, width: float, font: str | float) -> int:
    """The number of leading characters that fit the width, and at least 1."""
    return max(1, bisect.bisect(range(1, len(text) + 1), width, key=lambda end: width_of(text[:end], font)))
