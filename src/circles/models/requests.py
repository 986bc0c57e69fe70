"""The requests and replies of every back end, and the rules that all back ends share to constrain and score a reply."""

import functools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from circles.errors import CirclesError
from circles.images.decoding import Picture
from circles.storage.hashing import digest

USUAL_LIMIT = 512  # the default `max_tokens` of a reply
MARKER = "Zq7"  # a stand-in reply that is easy to find in a rendered chat template
TOKENS_PER_TURN = 8  # about how many tokens a chat template adds to each turn
_ROUGH_TOKEN = re.compile(r"[A-Za-z]{1,7}|\S|\n")


@dataclass(frozen=True)
class Request:
    """A prompt, as text and pictures in order, and how to decode the reply."""

    parts: tuple[str | Picture, ...]
    max_tokens: int
    choices: tuple[str, ...] = ()  # if any, the reply is one of them
    temperature: float = 0
    seed: int | None = None  # set when sampling
    about: str = field(default="", compare=False)  # the item's id, for messages
    scored: bool = False  # the reply is the likeliest of the `choices`, and has `scores`
    turns: tuple[int, ...] = ()  # the positions in `parts` that are the assistant's; the other parts are the user's
    has_system: bool = False  # the first of the `parts` is the system prompt
    labels: tuple[str, ...] = field(default=(), compare=False)  # a free reply that names none of these gets a note
    is_answer: bool = field(default=False, compare=False)  # the reply will be graded, so it must not be cut off

    @property
    def pictures(self) -> list[Picture]:
        return [part for part in self.parts if isinstance(part, Picture)]

    @cached_property
    def key(self) -> str:
        parts = [part if isinstance(part, str) else [part.key] for part in self.parts]
        # These fields join the key only when they are set, so that replies stored without them are found.
        optional = {"scored": self.scored, "turns": self.turns, "system": self.has_system}
        added = [[name, value] for name, value in optional.items() if value]
        return digest(parts, self.max_tokens, self.choices, float(self.temperature), self.seed, *added)


@dataclass(frozen=True)
class Reply:
    text: str
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cut_off: bool = False  # the reply reached `max_tokens`
    scores: tuple[float, ...] = ()  # for a `scored` request: the log-probability of each choice, or else of the text
    filtered: bool = False  # the server's content filter withheld the reply
    refusal: str = ""  # with `refused: wrong`, why there is no reply
    counted: bool = field(default=True, compare=False)  # false if a server reported no tokens
    served: str = field(default="", compare=False)  # the model that a server named in a new reply
    seconds: float | None = field(default=None, compare=False)  # how long it took when it was new

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


@dataclass(frozen=True)
class Refusal:
    """One request can't be answered, though others can. A refusal is reported and never stored."""

    reason: str
    lasting: bool = True  # asking again would not help


class Generator(Protocol):
    def generate(self, requests: Sequence[Request]) -> Iterable[tuple[int, Reply | Refusal]]:
        """Yield each request's position and reply as soon as it is ready, in any order."""


def too_long(request: Request, prompt_tokens: int, context: int) -> Refusal | None:
    if prompt_tokens + request.max_tokens <= context:
        return None
    return Refusal(
        f"the prompt has {prompt_tokens:,} tokens and the reply up to {request.max_tokens}, but the limit is "
        f"{context:,}. Lower `shots`, or raise the model's `context`."
    )


class NotFinite(CirclesError):
    def __init__(self) -> None:
        super().__init__(
            "The model's logits are not finite, so its answers would mean nothing. Its numbers overflow: give it "
            "`dtype: bfloat16` or `float32`."
        )


class LabelTokenizer:
    """Tokenizes labels as the assistant's turn would hold them, with the template's leading space and end token."""

    def __init__(self, tokenizer: Any, render: Callable[..., str], escape: Callable[[str], str]) -> None:
        self.tokenizer, self.escape = tokenizer, escape
        question, answer = (
            {"role": role, "content": [{"type": "text", "text": text}]}
            for role, text in (("user", "?"), ("assistant", MARKER))
        )
        prompt = render([question], add_generation_prompt=True)
        before, _, after = render([question, answer]).partition(MARKER)
        self.last_character = prompt[-1:]
        self.leading_space = " " if before.endswith(" ") and not prompt.endswith(" ") else ""
        closing = [token for token in self._encode(after) if token in self.tokenizer.added_tokens_decoder]
        ends = [token for token in closing if self.tokenizer.added_tokens_decoder[token].special]
        self.end_token = ends[0] if ends else self.tokenizer.eos_token_id

    def __call__(self, choices: Sequence[str]) -> list[list[int]]:
        return [[*self._continuation(self.leading_space + self.escape(choice)), self.end_token] for choice in choices]

    def _continuation(self, text: str) -> list[int]:
        # Some tokenizers add a space at the start of any text, so encode the label after the prompt's last character.
        start, joined = self._encode(self.last_character), self._encode(self.last_character + text)
        return joined[len(start) :] if joined[: len(start)] == start else self._encode(text)

    def _encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))


def token_trie(sequences: Sequence[Sequence[int]]) -> dict[tuple[int, ...], list[int]]:
    """Map each prefix of the sequences to the tokens that can follow it. A prefix comes before its extensions."""
    following: dict[tuple[int, ...], dict[int, None]] = {}
    for tokens in sequences:
        for depth, token in enumerate(tokens):
            following.setdefault(tuple(tokens[:depth]), {})[token] = None
    return {prefix: list(tokens) for prefix, tokens in following.items()}


def probabilities(request: Request, reply: Reply) -> dict[str, float]:
    """For a scored request, each choice's share, or else the probability of the free reply. A refusal has none."""
    if not (request.choices and reply.scores):
        return {reply.text.strip(): math.exp(score) for score in reply.scores}
    weights = np.exp(np.array(reply.scores) - max(reply.scores))
    return dict(zip(request.choices, (weights / weights.sum()).tolist(), strict=True))


def likeliest_reply(request: Request, scores: Sequence[float], prompt_tokens: int, lengths: Sequence[int]) -> Reply:
    """The reply to a scored request. A tie goes to the first choice."""
    if not all(map(math.isfinite, scores)):
        raise NotFinite
    best = max(range(len(scores)), key=scores.__getitem__)
    return Reply(request.choices[best], prompt_tokens, lengths[best], scores=tuple(map(float, scores)))


# Every back end constrains a reply in the same way: token by token, to the tokenizer's encodings of the choices.
# A rule that allowed any token that starts a choice would lead a model that means "Polka dots" into "Plain", through
# the token "P".


def with_and_without_space(choices: Iterable[str]) -> list[str]:
    """Each choice with and without a space before it: chat templates differ in who writes that space."""
    return [space + choice for choice in choices for space in ("", " ")]


@functools.lru_cache(maxsize=64)
def tokenized_choices(tokenizer: Any, choices: tuple[str, ...]) -> list[tuple[list[int], str]]:
    """The token sequences that a constrained reply may consist of, each with its choice."""
    return [
        (tokenizer.encode(text, add_special_tokens=False), choice)
        for choice in choices
        for text in with_and_without_space([choice])
    ]


def token_alternatives(sequences: Iterable[Sequence[int]]) -> str:
    """The body of a grammar rule that allows only these token sequences. vLLM and llama.cpp share the notation."""
    return " | ".join(" ".join(f"<[{token}]>" for token in tokens) for tokens in sequences)


def vllm_grammar(sequences: Iterable[Sequence[int]]) -> str:
    """xgrammar 0.2.8 caches masks by a rule's shape and text, but not its token ids, and so mixes up sets of choices.

    The rule `never` matches nothing. It is there to give each set a text of its own.
    """
    allowed = token_alternatives(sequences)
    return f'start: {allowed} | never\nnever: never "{digest(allowed)}"'


# Estimates of token counts, for when no tokenizer is at hand.


def estimate_tokens(text: str) -> int:
    return len(_ROUGH_TOKEN.findall(text))


def estimate_text_tokens(request: Request) -> int:
    """Estimate the tokens of a prompt without its images."""
    return sum(estimate_tokens(part) for part in request.parts if isinstance(part, str)) + TOKENS_PER_TURN * (
        1 + len(request.turns) + request.has_system
    )


def interpolate_image_tokens(known: Sequence[Sequence[float]], area: float) -> float:
    """Estimate an image's tokens from pairs of area and tokens.

    Beyond the largest known area the count at most doubles, because most models scale large images down.
    """
    areas, tokens = zip(*sorted(map(tuple, known)), strict=True)
    if area > areas[-1] and len(areas) > 1:
        slope = max(0, (tokens[-1] - tokens[0]) / (areas[-1] - areas[0]))
        return float(min(tokens[-1] + slope * (area - areas[-1]), 2 * tokens[-1]))
    return float(np.interp(area, areas, tokens))


class ImageSettings(Protocol):
    """The fields of a model's entry that decide how many tokens an image takes."""

    pixels_per_token: int | None
    processor: dict[str, Any]


def estimate_image_tokens(entry: ImageSettings, area: float) -> float:
    """Estimate an image's tokens for a model whose `pixels_per_token` is known."""
    assert entry.pixels_per_token
    max_pixels = entry.processor.get("max_pixels") or (entry.processor.get("size") or {}).get("longest_edge") or area
    return float(min(area, max_pixels) / entry.pixels_per_token + 2)  # two more tokens mark its start and end
