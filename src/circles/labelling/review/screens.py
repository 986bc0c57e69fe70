"""What the page asks for, and what it is sent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from circles import limits

TILES = 24  # in one grid
CLASS_KEYS = "123456789abcdefghijklmopqrtwy"  # the other letters are the page's commands


class ShowRequest(msgspec.Struct):
    view: str
    id: str | None = None  # one image to show, whatever the view
    label: str | None = None  # the class whose images a grid shows
    start: Annotated[int, msgspec.Meta(ge=0)] = 0
    skip: list[str] = []
    only_checks: bool = False


class Choice(msgspec.Struct):
    id: str
    label: Annotated[str, msgspec.Meta(max_length=limits.TEXT_CHARACTERS)] | None
    seen: int  # the entry of the image's decision that the tab showed, or 0


class DecideRequest(msgspec.Struct):
    decisions: Annotated[list[Choice], msgspec.Meta(min_length=1)]


class UndoRequest(msgspec.Struct):
    entry: int


@dataclass(frozen=True)
class Example:
    caption: str
    label: str
    name: str = ""
    picture: str | None = None


@dataclass(frozen=True)
class Decided:
    label: str | None
    entry: int


@dataclass(frozen=True)
class Card:
    id: str
    name: str
    picture: str
    decision: Decided | None
    label: str | None = None  # what Enter accepts
    confidence: float | None = None
    reason: str = ""
    is_check: bool = False
    beside: Sequence[Example] = ()


@dataclass(frozen=True)
class Screen:
    layout: Literal["one", "blank", "sure", "unlike", "copies", "answers"]
    cards: Sequence[Card] = ()
    text: str = ""
    label: str | None = None
    has_more: bool = False


def class_key(position: int) -> str:
    """One key for each of the first classes. Each leading 0 announces one more key, so no code begins another."""
    length = 1
    while position >= len(CLASS_KEYS) ** length:
        position -= len(CLASS_KEYS) ** length
        length += 1
    digits = (position // len(CLASS_KEYS) ** place % len(CLASS_KEYS) for place in reversed(range(length)))
    return "0" * (length - 1) + "".join(CLASS_KEYS[digit] for digit in digits)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
