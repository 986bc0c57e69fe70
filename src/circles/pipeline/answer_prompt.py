"""Builds the prompt that asks for a query's answer."""

import dataclasses
import itertools
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from msgspec.structs import replace

from circles.datasets.items import Dataset, Item
from circles.errors import CirclesError
from circles.images.decoding import Picture, content_digest
from circles.models.requests import Request
from circles.pipeline.prompt_runner import AskingSettings, room_for
from circles.pipeline.records import Prediction, UsedExample
from circles.prompts.templates import SYSTEM, Rendered, Traced, render, trace
from circles.storage.hashing import digest

if TYPE_CHECKING:
    from circles.models.cache import Model

Parts = tuple[str | Picture, ...]
T = TypeVar("T")
# The empty query of contextual calibration. The image is a raw PGM file, whose bytes no library's version can change.
_GREY = b"P5 224 224 255\n" + bytes([128]) * 224 * 224
BLANK, NO_QUESTION = Picture(content_digest(_GREY), _GREY), "N/A"


class AnswerSettings(AskingSettings, kw_only=True):
    answers: str
    temperature: float
    votes: int
    example_images: bool
    shuffle_labels: bool
    max_tokens: int
    seed: int | None = None
    repeat: int | None = None
    order: str = "best-first"
    turns: bool = False
    shortlist: str | int | None = None
    wording: str | None = None
    or_vote: bool = False  # where the model gives no scores, its constrained answer will do


class Prompt(NamedTuple):
    parts: Parts
    turns: tuple[int, ...]
    examples: list[UsedExample]  # as the template really shows them
    has_system: bool = False  # the first part is the system prompt


class Prompter:
    def __init__(self, dataset: Dataset, pool: Mapping[str, Item], settings: AnswerSettings) -> None:
        self.dataset, self.pool, self.settings = dataset, pool, settings

    def identity(self, query: Item) -> list[object]:
        return draws_of(query, self.settings.seed, self.settings.repeat)

    def label(self, example: UsedExample) -> str:
        return str(self.pool[example.id].answer if example.shown is None else example.shown)

    def request(
        self, query: Item, prompt: Prompt, record: Prediction, scored: bool, first: Prediction | None = None
    ) -> Request:
        """A greedy request. `first` is a classifier's verdict, from which a shortlist comes."""
        settings = self.settings
        labels = tuple(query.options or record.options or self.dataset.classes)
        choices = () if settings.answers == "free" else labels
        if settings.shortlist and not query.options:
            choices = _shortlisted(choices, settings.shortlist, list(map(self.label, prompt.examples)), first)
        return Request(
            prompt.parts,
            room_for(choices, settings.max_tokens),
            choices,
            0.0,
            about=query.id,
            scored=scored,
            turns=prompt.turns,
            has_system=prompt.has_system,
            labels=labels,
            is_answer=True,
        )

    def prompt(self, query: Item, record: Prediction, is_blank: bool = False) -> Prompt:
        """A blank prompt has the same examples, but a grey image and no question of the query's own."""
        settings, examples = self.settings, record.examples
        if settings.shuffle_labels:
            examples = with_shuffled_labels(examples, list(map(self.label, examples)), self.identity(query))
        examples = self._ordered(examples, query)
        picture = BLANK if is_blank else self.dataset.picture(query)
        if is_blank and self._questions != {query.question}:
            query = dataclasses.replace(query, question=NO_QUESTION)
        parts, tags = self._render(query, picture, record, examples, settings.turns)
        turns = tuple(position for position in tags if isinstance(parts[position], str))
        if examples and not tags:  # with no picture to follow, a second rendering follows the answers
            tags = self._render(query, picture, record, examples, True).tags
        shown = [examples[tag] for tag in dict.fromkeys(tags.values())] if tags else examples
        parts, turns = _trimmed(parts, turns)
        if system := self._system_prompt(query, record):
            return Prompt((f"{system}\n\n", *parts), tuple(position + 1 for position in turns), shown, True)
        return Prompt(parts, turns, shown)

    def _system_prompt(self, query: Item, record: Prediction) -> str:
        """It has no pictures, because servers refuse them there."""
        if SYSTEM not in self.settings.templates:
            return ""
        values = self._text_values(query, record)
        return "".join(map(str, render(self.settings.templates, SYSTEM, **values)))

    def _text_values(self, query: Item, record: Prediction) -> dict[str, Any]:
        dataset, settings = self.dataset, self.settings
        usual = next(iter(self.pool.values())).question == query.question  # a question of its own is kept
        question = settings.wording if settings.wording and usual else query.question
        return {
            "task": dataset.task,
            "classes": dataset.classes if record.options is None else record.options,
            "constrained": settings.answers != "free",
            "query": {"question": question, "options": query.options},
            "attributes": record.attributes or [],
        }

    @cached_property
    def _questions(self) -> set[str]:
        return {item.question for item in self.pool.values()}

    def _ordered(self, examples: list[UsedExample], query: Item) -> list[UsedExample]:
        if self.settings.order != "shuffled":
            return examples if self.settings.order == "best-first" else examples[::-1]
        # Those of one caption stay together, under its heading.
        mixed = _shuffled(examples, "order", self.identity(query))
        headings = list(dict.fromkeys(example.attribute for example in mixed))
        return sorted(mixed, key=lambda example: headings.index(example.attribute))

    def _render(
        self, query: Item, picture: Picture, record: Prediction, examples: list[UsedExample], trace_answers: bool
    ) -> Rendered:
        dataset, settings = self.dataset, self.settings

        def shown(position: int, example: UsedExample) -> dict[str, Any]:
            item = self.pool[example.id]
            return {
                "number": position + 1,
                "image": Traced(dataset.picture(item), position) if settings.example_images else "",
                "question": settings.wording or item.question,
                "options": item.options,
                "answer": Traced(self.label(example), position) if trace_answers else self.label(example),
            }

        groups = []
        for number, numbered in itertools.groupby(enumerate(examples), key=lambda pair: pair[1].attribute):
            heading = None if number is None else (record.captions or [])[number]
            groups.append(
                {
                    "attribute": heading and heading.attribute,
                    "caption": heading and heading.caption,
                    "examples": [shown(*pair) for pair in numbered],
                }
            )
        values = self._text_values(query, record)
        values["query"]["image"] = picture
        return trace(settings.templates, "turns" if settings.turns else "answer", **values, groups=groups)


def draws_of(query: Item, seed: int | None, repeat: int | None) -> list[object]:
    """What a query's random draws depend on."""
    return [seed, repeat, query.digest, query.question]


def with_shuffled_labels(examples: list[UsedExample], labels: list[str], seed: object) -> list[UsedExample]:
    shuffled = _shuffled(labels, "shuffle", seed)
    return [replace(example, shown=label) for example, label in zip(examples, shuffled, strict=True)]


def _shuffled(examples: list[T], purpose: str, seed: object) -> list[T]:
    return [
        examples[position]
        for position in sorted(range(len(examples)), key=lambda position: digest(purpose, seed, position))
    ]


def require_turns(model: "Model", settings: AnswerSettings) -> None:
    if settings.turns and not model.gives("turns"):
        raise CirclesError(f"{model.entry.name} takes no chat turns. Set `turns: false`, or use another back end.")


def _shortlisted(
    choices: tuple[str, ...], size: str | int, shown: list[str], first: Prediction | None
) -> tuple[str, ...]:
    if isinstance(size, int):
        shown = [label for label in (first and first.ranking) or () if label in choices][:size]
    return tuple(label for label in choices if label in shown) or choices


def _trimmed(parts: Parts, turns: tuple[int, ...]) -> tuple[Parts, tuple[int, ...]]:
    """Without the template's line breaks at the edges of turns."""
    trimmed = list(parts)
    for position, part in enumerate(parts):
        if isinstance(part, str) and position not in turns:
            part = part.lstrip() if position - 1 in turns else part
            trimmed[position] = part.rstrip() if position + 1 in turns else part
    kept = [position for position, part in enumerate(trimmed) if part]
    return tuple(trimmed[position] for position in kept), tuple(
        new for new, position in enumerate(kept) if position in turns
    )
