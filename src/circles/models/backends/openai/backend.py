"""Sends requests concurrently, and turns a server's refusals into advice."""

import contextlib
import logging
import math
import queue
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from circles.errors import CirclesError
from circles.findings import warning
from circles.models.backends.openai.chat import SCORERS, total_logprob
from circles.models.backends.openai.checks import TruncationCheck, VisionCheck
from circles.models.backends.openai.client import Refused
from circles.models.backends.openai.probe import Probe
from circles.models.entries import ModelEntry
from circles.models.messages import TEST_REQUEST, TINY_SIDE, tiny_request
from circles.models.registry import Loading
from circles.models.requests import Refusal, Reply, Request, estimate_text_tokens
from circles.models.usage import OverBudget

log = logging.getLogger("circles")
PHOTO_SIDE = 1024
TOO_MANY_IMAGES = re.compile(
    r"too many images|(at most|takes|up to|only|more than|max\w*( of)?) (\d+|one) image|number of images|images per",
    re.I,
)
FEWER_IMAGES = "Lower `shots`, or raise the server's limit on images (for vLLM, --limit-mm-per-prompt)."
NO_TOKEN_GRAMMAR = (
    "takes no grammar of tokens, so it restricts replies by its own rule, and may choose other labels than the same "
    "model in process. vLLM 0.32 takes one, if its /tokenize can be reached."
)
ADVICE = (  # the first pattern that matches the server's message picks the advice
    (
        r"content.?(filter|policy|management)|safety|moderation|flagged|prohibited",
        "Its content filter refuses this prompt.",
    ),
    (
        r"context|too long|model length|\d tokens|token count",
        "Lower `shots` or `max_tokens`, or raise the server's context.",
    ),
    (
        r"413|too large|payload|bytes|\d ?MB|pixels|dimension",
        "Give the model `photos: jpeg` or a lower `photo_side`, or lower `shots`.",
    ),
    (r"schema|enum|grammar|structured", "Give the model another `constraints`, or set `answers: free`."),
    (r"temperature", "Change `temperature`."),
    (r"max_\w*tokens", "Lower the model's `max_tokens`."),
    (r"", "Check the model's `options`, and run `circles doctor`."),
)


class ServerBackend:
    def __init__(self, entry: ModelEntry, loading: Loading) -> None:
        self.entry, self.probe = entry, Probe(entry, loading)
        self.chat, self.truncation, self.vision = self.probe.chat, TruncationCheck(self.probe), VisionCheck(self.probe)
        self.score: Callable[[Request], Reply] | None = None
        self.warned: set[str] = set()
        self.slots = threading.Semaphore(entry.concurrency)  # shared by all threads that call `generate`
        # The limit on images is not stored, because the advice to the user is to raise it.
        self.max_images_accepted = 1
        self.too_many_images, self.why_too_many = math.inf, ""
        if limit := entry.max_images or entry.limits.most_images:
            self.too_many_images = limit + 1
            self.why_too_many = f"it takes {limit} images at most. If it takes more, raise the model's `max_images`."

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply | Refusal]]:
        self._prepare(requests)
        return self.vision.watched(requests, self._concurrently(requests))

    def served_model(self) -> str:
        """The model that the server names in a reply now."""
        self.probe.fields()
        try:
            return self.chat.send(tiny_request()).reply.served
        except Refused as refusal:
            raise CirclesError(f"{self.chat.client.url} refuses a small request: {refusal}.") from None

    def _concurrently(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply | Refusal]]:
        done: queue.SimpleQueue[tuple[int, Reply | Refusal | Exception]] = queue.SimpleQueue()

        def ask(position: int) -> None:
            try:
                with self.slots:
                    done.put((position, self._answer(requests[position])))
            except Exception as error:
                done.put((position, error))

        waiting, running = deque(range(len(requests))), 0
        failure, scout = None, None
        answered: list[tuple[Request, int]] = []
        while True:
            while waiting and not failure and scout is None and running < self.entry.concurrency:
                position = waiting.popleft()
                if self.max_images_accepted < len(requests[position].pictures) < self.too_many_images:
                    scout = position  # other requests wait until this one shows whether so many images are accepted
                threading.Thread(target=ask, args=[position], daemon=True).start()  # SIGTERM need not wait for it
                running += 1
            if not running:
                break
            position, outcome = done.get()
            running, scout = running - 1, None if scout == position else scout
            if isinstance(outcome, Exception):
                failure = failure or outcome  # requests in flight are still collected and kept
                continue
            if isinstance(outcome, Reply) and len(answered) < 8 and not requests[position].scored:
                answered.append((requests[position], outcome.prompt_tokens))
            yield position, outcome
        self._note_image_tokens(answered)
        if failure:
            raise failure

    def examine(self, cache: Path) -> Iterator[str]:
        """Describe what the server supports, and store the result in `cache`, where runs and plans read it."""
        probe = self.probe
        capabilities = probe.capabilities
        if not self.vision.is_proven and self.vision.doubt:
            raise self.vision.failure()
        yield f"Token limit: `{capabilities.limit_field}`" + "".join(
            f"; it refuses `{name}`" for name in capabilities.refused_fields
        )
        if (constraint := probe.constraint()) == "none":
            yield "Constraints: none, so a reply counts as the one label that it names. The tables count the others."
        elif self.entry.constraints == "auto" or probe.honours(constraint):
            yield f"Constraints: {constraint.replace('_', ' ')}" + f". It {NO_TOKEN_GRAMMAR}" * (constraint == "vllm")
        else:
            raise CirclesError(f"It does not honour `constraints: {constraint}`. Set that to `auto`.")
        if constraint == "vllm_tokens":
            self.vision.test_order()
        yield f"Log-probabilities: {'yes' if probe.gives_logprobs() else 'no'}"
        yield f"Label scores: {'no, so `fused` takes its answer as a vote' if probe.scores() == 'none' else 'yes'}"
        if capabilities.square_tokens.get(TINY_SIDE):
            with contextlib.suppress(Refused):
                probe.square_tokens(PHOTO_SIDE)
            counts = [f"{count:,.0f} at {math.isqrt(area)} pixels" for area, count in capabilities.image_tokens.items()]
            yield f"Tokens for an image: about {' and '.join(counts)} a side"
        else:
            yield "Usage: not reported, so tokens and cost are unknown, and `max_cost` can't be kept."
        capabilities.write(cache, probe.loading.identity)

    def _prepare(self, requests: Sequence[Request]) -> None:
        probe, name = self.probe, self.entry.name
        probe.fields()
        if self.entry.max_cost is not None:
            probe.max_image_tokens(TINY_SIDE)  # this raises if the server counts no tokens
        if any(request.pictures and request.about != TEST_REQUEST for request in requests):
            self.vision.test()
        refused = set(probe.capabilities.refused_fields) - set(self.entry.options)
        if "temperature" in refused:
            if temperature := next((request.temperature for request in requests if request.temperature), None):
                raise CirclesError(
                    f"{name} refuses `temperature`, so it can't sample at {temperature:g}. Remove `temperature`, or "
                    "give the model `options: {temperature: null}` to sample at the server's own."
                )
            self._warn(
                "sampled", f"{name} refuses `temperature` and samples, so an empty cache may give other replies."
            )
        if "seed" in refused and any(request.seed is not None for request in requests):
            self._warn("seed", f"{name} refuses `seed`, so an empty cache would give other samples.")
        constrained = any(request.choices and not request.scored for request in requests)
        constraint = probe.constraint() if constrained else None
        if constraint == "none" and self.entry.constraints == "auto":
            self._warn("free", f"{name} can't restrict its replies, so each counts as the one label that it names.")
        if constraint == "vllm":
            self._warn("letters", f"{name} {NO_TOKEN_GRAMMAR}")
        is_vllm = "vllm_tokens" in (constraint, probe.capabilities.constraint)
        if is_vllm and any(len(request.pictures) > 1 for request in requests):
            self.vision.test_order()
        if not self.score and any(request.scored for request in requests):
            if (scorer := probe.scores()) == "none":
                raise CirclesError(
                    f"{name} gives no label scores at {self.chat.client.address}. If another server gave them before, "
                    "change the model's `revision`; otherwise set `answers: constrained`."
                )
            self.score = SCORERS[scorer](self.chat)

    def _warn(self, kind: str, text: str) -> None:
        if kind not in self.warned:
            self.warned.add(kind)
            log.warning("%s", warning(kind, text))

    def _answer(self, request: Request) -> Reply | Refusal:
        images = len(request.pictures)
        if images >= self.too_many_images:
            return Refusal(f"{self.why_too_many} {FEWER_IMAGES}")
        try:
            started = time.monotonic()
            reply = replace(self._reply(request), seconds=time.monotonic() - started)
        except Refused as refusal:
            reason = f"the server said {refusal}."
            if images > 1 and TOO_MANY_IMAGES.search(reason):
                self.too_many_images, self.why_too_many = min(images, self.too_many_images), reason
                return Refusal(f"{reason} {FEWER_IMAGES}")
            return Refusal(f"{reason} {next(advice for pattern, advice in ADVICE if re.search(pattern, reason, re.I))}")
        self.max_images_accepted = max(self.max_images_accepted, images)
        try:
            truncated = not (request.scored and request.choices) and self.truncation.was_truncated(
                request, reply.prompt_tokens
            )
        except (Refused, OverBudget):  # keep a reply that is paid for, even if the test can't run
            truncated = False
        if truncated:
            return Refusal(
                f"the server cut the prompt to {reply.prompt_tokens:,} tokens. Lower `shots`, or raise the server's "
                "context (for Ollama, OLLAMA_CONTEXT_LENGTH)."
            )
        return reply

    def _reply(self, request: Request) -> Reply:
        if not request.scored:
            return self.chat.constrained(request, self.probe.constraint() if request.choices else "none")
        if request.choices and self.score:
            return self.score(request)
        completion = self.chat.send(request, {"logprobs": True})
        return replace(completion.reply, scores=(total_logprob(completion.generated),))

    def _note_image_tokens(self, answered: list[tuple[Request, int]]) -> None:
        """Store how many tokens images of this size take, for the estimates of `circles plan`."""
        answered = [(request, count) for request, count in answered if count and request.pictures]
        areas = [
            math.prod(photos[picture].size)
            for request, _ in answered
            for photos in [self.chat.photos.of(request)]
            for picture in request.pictures
        ]
        if areas:
            image_tokens = sum(count - estimate_text_tokens(request) for request, count in answered)
            with self.probe.lock:
                area = (
                    round(math.sqrt(sum(areas) / len(areas)) / 32) ** 2 * 32**2
                )  # rounded, so that few sizes are stored
                if area > TINY_SIDE**2:
                    self.probe.capabilities.image_tokens[area] = max(1, image_tokens / len(areas))
                    self.probe.save()
