"""Turns a request into chat completions, in the fields that the server accepts: free, constrained or scored."""

import contextlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from circles.errors import CirclesError
from circles.models.backends.openai.capabilities import Capabilities
from circles.models.backends.openai.client import Client, Completion, Refused, Token
from circles.models.backends.openai.photos import Photos, as_sent
from circles.models.entries import ModelEntry
from circles.models.messages import TEST_REQUEST
from circles.models.reply_store import without_reasoning
from circles.models.requests import (
    MARKER,
    NotFinite,
    Reply,
    Request,
    likeliest_reply,
    token_alternatives,
    vllm_grammar,
    with_and_without_space,
)

TEMPLATE_TOKENS = 16  # a chat template adds at most this many tokens to a message


@dataclass(frozen=True)
class Constraint:
    """A way to make a server restrict its reply to a list of choices."""

    fields: Callable[[Client, Sequence[str]], dict[str, Any]]  # what to add to the request's body
    parse: Callable[[Reply], Reply] = lambda reply: reply
    extra_tokens: int = 0
    better: str | None = None  # another constraint to try if the server honours this one


def _llama_character_grammar(_: Client, choices: Sequence[str]) -> dict[str, Any]:
    def escaped(character: str) -> str:
        return character if character.isascii() and character.isalnum() else f"\\U{ord(character):08X}"

    return {
        "grammar": "root ::= "
        + " | ".join(f'"{"".join(map(escaped, text))}"' for text in with_and_without_space(choices))
    }


def _llama_token_grammar(client: Client, texts: Sequence[str]) -> dict[str, Any]:
    """Allow only the tokenizer's encodings, as local models do. A character grammar allows a misleading lone space."""
    return {"grammar": f"root ::= {token_alternatives(map(client.llama_tokens, texts))}"}


def _vllm_token_grammar(client: Client, choices: Sequence[str]) -> dict[str, Any]:
    return {"structured_outputs": {"grammar": vllm_grammar(map(client.vllm_tokens, with_and_without_space(choices)))}}


def _schema(_: Client, choices: Sequence[str]) -> dict[str, Any]:
    answer = {"answer": {"type": "string", "enum": choices}}
    schema = {"type": "object", "properties": answer, "required": ["answer"], "additionalProperties": False}
    named = {"name": "answer", "strict": True, "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": named}}


def _answer_field(reply: Reply) -> Reply:
    for text in (reply.text, without_reasoning(reply.text)):
        with contextlib.suppress(ValueError, KeyError, TypeError):
            return replace(reply, text=str(json.loads(text)["answer"]), cut_off=False)
    return reply


CONSTRAINTS = {
    "vllm": Constraint(
        lambda _, choices: {"structured_outputs": {"choice": with_and_without_space(choices)}}, better="vllm_tokens"
    ),
    "vllm_tokens": Constraint(_vllm_token_grammar),
    "grammar": Constraint(_llama_character_grammar, better="token_grammar"),
    "token_grammar": Constraint(lambda client, choices: _llama_token_grammar(client, with_and_without_space(choices))),
    "json_schema": Constraint(_schema, _answer_field, extra_tokens=16),  # for the braces and the field's name
    "none": Constraint(lambda *_: {}),
}
TRIED = ("vllm", "grammar", "json_schema")  # best first


def template_fields(entry: ModelEntry) -> dict[str, Any]:
    return {"chat_template_kwargs": entry.chat_template_kwargs} if entry.chat_template_kwargs else {}


class Chat:
    def __init__(
        self, entry: ModelEntry, client: Client, capabilities: Capabilities, max_image_tokens: Callable[[int], float]
    ) -> None:
        """`max_image_tokens` gives an upper bound on an image's tokens, from its longest side."""
        self.entry, self.client, self.capabilities, self.max_image_tokens = (
            entry,
            client,
            capabilities,
            max_image_tokens,
        )
        self.photos = Photos(entry)
        self.margin = 1.0  # raised if a prompt ever has more tokens than were reserved

    def send(self, request: Request, fields: Mapping[str, Any] = {}) -> Completion:
        photos = self.photos.of(request)
        messages = as_sent(self.entry, request, photos)
        sampling = {"temperature": request.temperature, "seed": request.seed}
        body = {
            "model": self.entry.model or self.entry.name,
            "messages": messages,
            self.capabilities.limit_field or "max_tokens": request.max_tokens,
            **{field: value for field, value in sampling.items() if field not in self.capabilities.refused_fields},
            **template_fields(self.entry),
            **fields,
            **self.entry.options,
        }
        token_bound = 0.0
        if self.entry.max_cost is not None:
            # No token is shorter than a byte, and a schema is billed as part of the prompt.
            texts = [part for part in request.parts if isinstance(part, str)] + [str(fields), str(self.entry.options)]
            token_bound = sum(len(text.encode(errors="replace")) for text in texts) + TEMPLATE_TOKENS * len(messages)
            token_bound += sum(self.max_image_tokens(max(photos[picture].size)) for picture in request.pictures)
        completion = self.client.complete({k: v for k, v in body.items() if v is not None}, token_bound * self.margin)
        if (
            token_bound
            and request.about != TEST_REQUEST
            and completion.tokens
            and completion.tokens[0] > token_bound * self.margin
        ):
            self.margin = 1.5 * completion.tokens[0] / token_bound
        return completion

    def constrained(self, request: Request, name: str) -> Reply:
        constraint = CONSTRAINTS[name]
        extended = replace(request, max_tokens=request.max_tokens + constraint.extra_tokens)
        return constraint.parse(self.send(extended, constraint.fields(self.client, request.choices)).reply)


# Label scores, from servers that give the log-probability of a text that we choose. Each label takes one request.


def total_logprob(tokens: Sequence[Token]) -> float:
    if not tokens:
        raise Refused("(it gave no log-probabilities)")
    total = sum(math.nan if token.logprob is None else token.logprob for token in tokens)
    if not math.isfinite(total):
        raise NotFinite
    return total


def _scored_reply(request: Request, label_tokens: list[list[Token]], completions: list[Completion]) -> Reply:
    """The reply counts the tokens of all the completions, since all of them are billed."""
    for choice, tokens in zip(request.choices, label_tokens, strict=True):
        text = "".join(token.decoded_token or token.token for token in tokens[:-1])
        if choice.isascii() and text.strip() != choice.strip():  # a token may hold half of a non-ASCII character
            raise Refused(f"(asked to score {choice!r}, it scored {text!r:.100})")
    reply = likeliest_reply(request, list(map(total_logprob, label_tokens)), 0, list(map(len, label_tokens)))
    counts = [completion.tokens for completion in completions if completion.tokens]
    prompt_tokens, completion_tokens = map(sum, zip(*counts, strict=True)) if counts else (0, 0)
    return replace(
        reply, prompt_tokens=prompt_tokens, completion_tokens=completion_tokens, served=completions[-1].reply.served
    )


class PromptLogprobScorer:
    """For vLLM: send the label as the assistant's last turn, and read its tokens' log-probabilities in the prompt."""

    def __init__(self, chat: Chat) -> None:
        self.chat = chat

    def __call__(self, request: Request) -> Reply:
        short = replace(request, max_tokens=1)
        completions, label_tokens = [self.chat.send(short)], []
        length = completions[0].reply.prompt_tokens
        for choice in request.choices:
            with_label = replace(short, parts=(*request.parts, choice), turns=(*request.turns, len(request.parts)))
            completions.append(self.chat.send(with_label, {"prompt_logprobs": 0, "add_generation_prompt": False}))
            tokens = [next(iter(row.values())) for row in (completions[-1].prompt_logprobs or [])[length:] if row]
            while tokens and (tokens[-1].decoded_token or "").isspace():  # white space after the end of the turn
                tokens.pop()
            label_tokens.append(tokens)
        return _scored_reply(request, label_tokens, completions)


class ForcedDecodingScorer:
    """For llama.cpp: force the label's tokens with a grammar. The server reports unconstrained log-probabilities."""

    def __init__(self, chat: Chat) -> None:
        self.chat = chat

    @cached_property
    def leading_space(self) -> str:
        turns = [
            {"role": role, "content": text} for role, text in (("user", "?"), ("assistant", MARKER), ("user", "?"))
        ]
        prompt, conversation = (
            self.chat.client.call_extra_endpoint(
                "apply-template", {"messages": messages} | template_fields(self.chat.entry)
            )["prompt"]
            for messages in (turns[:1], turns)
        )
        return " " if f" {MARKER}" in conversation and not prompt.endswith(" ") else ""

    def __call__(self, request: Request) -> Reply:
        completions = []
        for choice in request.choices:
            text = self.leading_space + choice
            fields = _llama_token_grammar(self.chat.client, [text]) | {"logprobs": True, "top_logprobs": 1}
            length = len(self.chat.client.llama_tokens(text)) + 1
            completions.append(self.chat.send(replace(request, max_tokens=length, temperature=0), fields))
            if 0 < len(completions[-1].generated) < length and not choice.isascii():
                raise CirclesError(
                    f"{self.chat.entry.name} can't score the label {choice!r}: llama.cpp leaves out tokens that hold "
                    "part of a letter. With `constraints: json_schema`, `fused` takes its answer as a vote instead."
                )
            if len(completions[-1].generated) != length:
                raise Refused(f"(it gave log-probabilities for only part of {choice!r})")
        return _scored_reply(request, [completion.generated for completion in completions], completions)


# The constraint that a server honours shows what kind of server it is, so no other kind gets these requests.
SCORERS: dict[str, Callable[[Chat], Callable[[Request], Reply]]] = {
    "vllm": PromptLogprobScorer,
    "vllm_tokens": PromptLogprobScorer,
    "token_grammar": ForcedDecodingScorer,
}
