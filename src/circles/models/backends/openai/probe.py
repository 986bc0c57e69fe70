"""Finds out once what a server supports, with tiny requests that can't succeed by luck."""

import math
import threading
from dataclasses import replace
from functools import cache

from circles.errors import CirclesError
from circles.models.backends.openai.capabilities import Capabilities
from circles.models.backends.openai.chat import CONSTRAINTS, SCORERS, TRIED, Chat
from circles.models.backends.openai.client import Client, Refused
from circles.models.entries import ModelEntry
from circles.models.messages import TINY_SIDE, square, tiny_request
from circles.models.registry import Loading
from circles.models.reply_store import without_reasoning
from circles.models.requests import estimate_text_tokens
from circles.models.usage import Budget

NONSENSE = ("qzv-7431", "xkj-2958")  # no model says these unless it is made to
UNLIKELY = -10  # nonsense has a far lower log-probability, unless the server computes it after the constraint
UNSEEN_IMAGE_TOKENS = 3000  # reserved for the small image until the server has counted it
PATCH = 14  # no model makes a token from a square of fewer pixels a side
PADDING = "Look at it with care. " * 12


class Probe:
    """Each method sends its requests only if the stored capabilities lack the answer."""

    def __init__(self, entry: ModelEntry, loading: Loading) -> None:
        self.entry, self.loading = entry, loading
        client = Client(entry, loading.budget or Budget(entry))
        self.capabilities = Capabilities.read(loading.cache, loading.identity)
        if self.capabilities.address != client.address:
            self.capabilities = Capabilities(client.address)
        self.chat = Chat(entry, client, self.capabilities, self.max_image_tokens)
        self.best = cache(self._best)
        self.lock = threading.RLock()
        self.measuring = False
        self.doubtful_constraint = False

    def save(self) -> None:
        """Store the capabilities, merged with what other jobs have found meanwhile."""
        with self.lock:
            self.capabilities.join(Capabilities.read(self.loading.cache, self.loading.identity))
            self.capabilities.write(self.loading.cache, self.loading.identity)

    def fields(self) -> None:
        """Find which request fields the server accepts.

        They are tried together, and then one by one, because a refusal need not name the field that caused it.
        """
        capabilities = self.capabilities
        if capabilities.limit_field:
            return
        sampling_fields = ["temperature", "seed"]
        with self.lock:
            self.measuring = True
            try:
                limit, refused = "max_tokens", []
                if refusal := self._refusal(limit, []):
                    limits = ("max_tokens", "max_completion_tokens")
                    if not (
                        limit := next((field for field in limits if not self._refusal(field, sampling_fields)), "")
                    ):
                        raise CirclesError(
                            f"{self.chat.client.url} refuses even one small image and a short question: {refusal}. "
                            "Check that `model` names a model there that takes images, and the model's `options`."
                        )
                    refused = [
                        field
                        for field, other in (sampling_fields, sampling_fields[::-1])
                        if self._refusal(limit, [other])
                    ]
            finally:
                capabilities.limit_field, capabilities.refused_fields, self.measuring = None, [], False
            capabilities.limit_field, capabilities.refused_fields = limit, refused
            self.save()

    def _refusal(self, limit_field: str, without: list[str]) -> str:
        self.capabilities.limit_field, self.capabilities.refused_fields = limit_field, without
        try:
            self._measure(TINY_SIDE)
        except Refused as refusal:
            return str(refusal)
        return ""

    def constraint(self) -> str:
        if (named := self.entry.constraints) != "auto":
            return self.best(named)
        if not (self.capabilities.constraint or self.doubtful_constraint):
            self.fields()
            if name := next(filter(self.honours, TRIED), None):
                self.capabilities.constraint = self.best(name)
            elif not self.doubtful_constraint:
                self.capabilities.constraint = "none"
            self.save()
        return self.capabilities.constraint or "none"

    def _best(self, name: str) -> str:
        """Return the constraint's `better` form if the server honours it, and otherwise the constraint."""
        better = CONSTRAINTS[name].better
        try:
            return better if better and (self.capabilities.constraint == better or self.honours(better)) else name
        except CirclesError:
            self.honours(name)  # this fails too, unless the server only lacks what the better form needs
            return name

    def honours(self, constraint: str) -> bool:
        request = replace(tiny_request(max_tokens=max(32, self.entry.max_tokens)), choices=NONSENSE)
        try:
            text = without_reasoning(self.chat.constrained(request, constraint).text).strip()
        except (Refused, LookupError, ValueError, TypeError):
            return False
        self.doubtful_constraint |= not text  # an empty reply shows nothing, so the next job tries again
        return text in NONSENSE

    def scores(self) -> str:
        if self.capabilities.scores is None:
            self.fields()
            constraint = self.constraint()
            request = replace(tiny_request(), choices=NONSENSE[:1], scored=True)
            try:
                works = constraint in SCORERS and SCORERS[constraint](self.chat)(request).scores[0] < UNLIKELY
            except (Refused, LookupError, ValueError, TypeError):
                works = False
            if not works and self.doubtful_constraint and not self.capabilities.constraint:
                return "none"
            self.capabilities.scores = constraint if works else "none"
            self.save()
        return self.capabilities.scores

    def gives_logprobs(self) -> bool:
        self.fields()
        try:
            return bool(self.chat.send(tiny_request(), {"logprobs": True}).generated)
        except Refused:
            return False

    def square_tokens(self, side: int) -> int:
        """The server's token count for the test prompt with a square image of this size, or 0 if it gives none."""
        self.fields()
        with self.lock:
            if not self.capabilities.square_tokens.get(side):
                self.measuring = True
                try:
                    self._measure(side)
                finally:
                    self.measuring = False
                self.save()
            return self.capabilities.square_tokens[side]

    def _measure(self, side: int) -> None:
        request = replace(tiny_request(side), seed=1)
        count = self.capabilities.square_tokens[side] = self.chat.send(request).reply.prompt_tokens
        if count:
            sent = self.chat.photos.of(request)[square(side)].size
            self.capabilities.image_tokens[math.prod(sent)] = max(1, count - estimate_text_tokens(request))

    def max_image_tokens(self, side: int) -> float:
        """Twice the tokens of a square that holds the image, because a long image may be cut into more tiles."""
        with self.lock:
            small = self.capabilities.square_tokens.get(TINY_SIDE)
            if self.measuring:
                return small * math.ceil(side / 512) ** 2 + (side / PATCH) ** 2 if small else UNSEEN_IMAGE_TOKENS
            if not (count := self.square_tokens(max(TINY_SIDE, 2 ** math.ceil(math.log2(side))))):
                raise CirclesError(
                    f"{self.chat.client.url} reports no `usage`, so the `max_cost` of {self.entry.name} can't be kept. "
                    "Remove it, and set a limit with the provider."
                )
            return 2 * count

    def counts_grow(self) -> bool:
        """Whether the server reports more tokens for a longer prompt. Some report a constant."""
        with self.lock:
            if self.capabilities.counts_grow is None:
                short = tiny_request()
                longer = self.chat.send(replace(short, parts=(PADDING, *short.parts))).reply.prompt_tokens
                self.capabilities.counts_grow = longer > self.capabilities.square_tokens.get(TINY_SIDE, 0) > 0
                self.save()
            return self.capabilities.counts_grow
