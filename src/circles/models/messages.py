"""Turns requests into chat messages, and makes the tiny request that tests a model."""

import base64
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from PIL import Image

from circles.errors import CirclesError
from circles.images.decoding import Picture, content_digest, encode, lossless
from circles.models.requests import LabelTokenizer, Reply, Request

JPEG_QUALITY = 90
THINK = "<think>"

TEST_REQUEST = "a trial"  # the `about` of a request that only tests the model
TINY_SIDE = 64  # the width and height of that request's image, in pixels


def as_messages(
    request: Request, image_part: Callable[[Picture], dict[str, Any]], as_text: Callable[[str], str] = str
) -> list[dict[str, Any]]:
    def content(part: str | Picture) -> dict[str, Any]:
        return {"type": "text", "text": as_text(part)} if isinstance(part, str) else image_part(part)

    def role(position: int) -> str:
        return "system" if request.has_system and not position else "assistant" if position in request.turns else "user"

    parts = [system_prompt(request), *request.parts[1:]] if request.has_system else request.parts
    turns = itertools.groupby(enumerate(parts), key=lambda numbered: role(numbered[0]))
    return [{"role": name, "content": [content(part) for _, part in numbered]} for name, numbered in turns]


def system_prompt(request: Request) -> str:
    """Without the blank line that parts it from the rest for a model that knows no roles."""
    return str(request.parts[0]).strip() if request.has_system else ""


def data_url(image: Image.Image, format: str = "png") -> str:
    """With PNG, a server sees the same pixels as a local model."""
    options = {"compress_level": 1} if format == "png" else {"quality": JPEG_QUALITY}
    return f"data:image/{format};base64,{base64.b64encode(encode(image, format.upper(), **options)).decode()}"


def data_url_part(picture: Picture) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": data_url(picture.load())}}


def special_token_escaper(tokenizer: Any) -> Callable[[str], str]:
    """Return a function that keeps a label such as `<image>` from being read as one of the model's control tokens."""
    special: Iterable[str] = {
        *tokenizer.all_special_tokens,
        *(token.content for token in tokenizer.added_tokens_decoder.values() if token.special),
    }
    pattern = re.compile("|".join(re.escape(token) for token in sorted(special) if len(token) > 1) or r"(?!)")
    return lambda text: pattern.sub(lambda match: f"{match[0][0]}\N{ZERO WIDTH SPACE}{match[0][1:]}", text)


class ChatTemplate:
    """A local model's chat template, with the entry's `chat_template_kwargs`."""

    def __init__(self, processor: Any, kwargs: Mapping[str, Any]) -> None:
        self.processor, self.kwargs = processor, kwargs
        self.escape = special_token_escaper(processor.tokenizer)

    def text(self, request: Request, placeholders: Sequence[str] = ()) -> str:
        """The prompt. Each image is its placeholder, or else the one token that the processor expands."""
        text = self._render(as_messages(request, lambda _: {"type": "image"}, self.escape), add_generation_prompt=True)
        if self.escape(system_prompt(request)) not in text:
            raise CirclesError(
                "The model's chat template leaves the system prompt out. Move the text of `system` into `answer`."
            )
        first, *rest = text.split(self.processor.image_token) if placeholders else [text]
        return first + "".join(placeholder + after for placeholder, after in zip(placeholders, rest, strict=True))

    def token_ids(self, text: str, image_token: int | None, add_special_tokens: bool = False) -> np.ndarray:
        """Each run of `image_token` is tokenized as one token and then repeated, which is several times as fast."""
        tokenizer, runs = self.processor.tokenizer, []
        if image_token is not None:
            name = tokenizer.convert_ids_to_tokens(image_token)
            pattern = re.compile(f"(?:{re.escape(name)})+")
            runs, text = [len(run) // len(name) for run in pattern.findall(text)], name.join(pattern.split(text))
        ids = np.array(tokenizer.encode(text, add_special_tokens=add_special_tokens, verbose=False))
        repeats = np.ones_like(ids)
        repeats[ids == image_token] = runs
        return ids.repeat(repeats)

    @cached_property
    def tokenize_labels(self) -> LabelTokenizer:
        return LabelTokenizer(self.processor.tokenizer, self._render, self.escape)

    @cached_property
    def _opens_reasoning(self) -> bool:
        return self.text(Request(("?",), 1)).rstrip().endswith(THINK)

    def with_opening_tag(self, request: Request, reply: Reply) -> Reply:
        """Mark a cut-off reply as reasoning if the template opened it. Without a tag it would pass for an answer."""
        is_reasoning = reply.cut_off and not request.choices and self._opens_reasoning
        return replace(reply, text=THINK + reply.text) if is_reasoning else reply

    def _render(self, messages: list[dict[str, Any]], **options: bool) -> str:
        return str(self.processor.apply_chat_template(messages, tokenize=False, **options, **self.kwargs))


@cache
def square(side: int, colour: str = "gray") -> Picture:
    data = lossless(Image.new("RGB", (side, side), colour))
    return Picture(content_digest(data), data)


def tiny_request(side: int = TINY_SIDE, max_tokens: int = 16, colour: str = "gray") -> Request:
    return Request((square(side, colour), "What colour is this? Answer in one word."), max_tokens, about=TEST_REQUEST)


def two_image_request() -> Request:
    """Shows whether a prompt can be put together from single images. A line break may merge with a placeholder's."""
    return Request(("a\n", square(TINY_SIDE), square(2 * TINY_SIDE, "red"), " b"), 1)
