"""Notices a server that silently ignores images, moves them, or truncates a prompt."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from circles.errors import CirclesError
from circles.images.decoding import Picture
from circles.models.backends.openai.client import Refused
from circles.models.backends.openai.photos import messages_for
from circles.models.backends.openai.probe import PADDING, Probe
from circles.models.messages import TINY_SIDE, square, tiny_request
from circles.models.reply_store import without_reasoning
from circles.models.requests import Refusal, Reply, Request, estimate_text_tokens

COLOURS = ("red", "blue")
SUSPECT_REPEATS = 6  # this many equal replies about different images suggest that the server ignores images
MAX_REPEATS = 32  # after this many, no more requests are sent
Outcome = tuple[int, Reply | Refusal]


class VisionCheck:
    """Checks that a server sees images. Each job checks again: a server may restart without its vision encoder."""

    def __init__(self, probe: Probe) -> None:
        self.probe, self.entry = probe, probe.entry
        self.is_proven = self.entry.sees_images

    def test(self) -> None:
        """Stop if the server neither tells two colours apart nor counts tokens for an image."""
        if not self.is_proven and self.doubt and not self._may_count_images:
            raise self.failure("it counts no tokens for an image")

    def test_order(self) -> None:
        """vLLM may put all images before the text, which separates each example from its label."""
        if self._moves_images:
            raise CirclesError(
                f"{self.entry.name} moves all images before the text, so the model can't tell which label belongs to "
                "which example. Start vLLM with `--chat-template-content-format openai`. If the model's chat template "
                "takes only strings, use `--interleave-mm-strings`."
            )

    @cached_property
    def _moves_images(self) -> bool:
        image = square(TINY_SIDE)
        prompts: list[tuple[str | Picture, ...]]
        prompts = [("one", image, "two"), (image, "one", "two"), (image, "two", "one")]
        try:
            between, first, reworded = (self._tokens(Request(parts, 1)) for parts in prompts)
        except (Refused, CirclesError, LookupError, ValueError, TypeError):  # the server can't tokenize a chat
            return False
        return bool(between == first != reworded)

    def _tokens(self, request: Request) -> object:
        body = {"model": self.entry.model or self.entry.name, "messages": messages_for(self.entry, request)}
        return self.probe.chat.client.call_extra_endpoint("tokenize", body)["tokens"]

    def watched(self, requests: Sequence[Request], outcomes: Iterable[Outcome]) -> Iterator[Outcome]:
        """Pass the outcomes on. If the colour test failed, hold replies back from the cache until two differ."""
        held: dict[int, Reply] = {}
        try:
            for position, outcome in outcomes:
                if self.is_proven or not requests[position].pictures or not self.doubt or not _complete_text(outcome):
                    yield position, outcome
                    continue
                assert isinstance(outcome, Reply)
                held[position] = outcome
                self.is_proven = len({(_complete_text(reply), reply.scores) for reply in held.values()}) > 1
                if self.is_proven:
                    yield from held.items()
                    held = {}
                elif _distinct_queries(requests, held) >= MAX_REPEATS:
                    break
        except CirclesError:
            yield from (
                held.items() if _distinct_queries(requests, held) < SUSPECT_REPEATS else ()
            )  # keep what is paid for
            raise
        if (count := _distinct_queries(requests, held)) >= SUSPECT_REPEATS:
            raise self.failure(f"it gives one reply for {count} different images, so none of those is stored")
        yield from held.items()

    @cached_property
    def doubt(self) -> str:
        """The server's answers about a red and a blue square, if they suggest that it saw neither. Otherwise empty.

        An empty or cut-off reply is no evidence.
        """
        red, blue = map(self._colour_of, COLOURS)
        is_right = all(colour in answer.lower() for colour, answer in zip(COLOURS, (red, blue), strict=True))
        # Another language will do, but not replies that differ only because they are sampled.
        if not (red and blue) or (red != blue and (is_right or self._colour_of(COLOURS[0]) == red)):
            return ""
        return f"it calls a red square {red!r:.60} and a blue one {blue!r:.60}"

    def failure(self, more: str = "") -> CirclesError:
        return CirclesError(
            f"{self.entry.name} seems to ignore images: {', and '.join(filter(None, [self.doubt, more]))}. Check that "
            "`model` names a vision model, and that the server has its vision encoder (for llama.cpp, --mmproj). If "
            "it does see them, give the model `sees_images: true`."
        )

    def _colour_of(self, colour: str) -> str:
        try:
            return _complete_text(
                self.probe.chat.send(tiny_request(max_tokens=self.entry.max_tokens, colour=colour)).reply
            )
        except Refused:
            return ""

    @cached_property
    def _may_count_images(self) -> bool:
        request = tiny_request()
        with_one_image = self.probe.chat.send(request).reply.prompt_tokens
        try:
            with_two_images = self.probe.chat.send(
                replace(request, parts=(*request.pictures, *request.parts))
            ).reply.prompt_tokens
        except Refused:
            return True  # a server that limits the number of images does read them
        return with_two_images > with_one_image or (with_one_image > 0 and not self.probe.counts_grow())


def _complete_text(outcome: Reply | Refusal) -> str:
    """The text of a complete reply. Any other outcome is reported elsewhere, and gives no text here."""
    return without_reasoning(outcome.text).strip() if isinstance(outcome, Reply) and not outcome.cut_off else ""


def _distinct_queries(requests: Sequence[Request], positions: Iterable[int]) -> int:
    return len({tuple(requests[position].pictures) for position in positions})


class TruncationCheck:
    """Tests a suspicious token count by sending the prompt again with padding: a truncated prompt does not grow."""

    def __init__(self, probe: Probe) -> None:
        self.probe = probe
        self.counts: set[int] = set()  # the token counts of truncated prompts

    def was_truncated(self, request: Request, count: int) -> bool:
        capabilities = self.probe.capabilities
        min_image_tokens = capabilities.image_tokens.get(TINY_SIDE**2, 0)
        expected = round(0.7 * estimate_text_tokens(request) + 0.9 * min_image_tokens * len(request.pictures))
        looks_like_a_limit = count % 100 == 0 or (count > 500 and (count + 4) % 512 <= 8)
        if not count or not (count < expected or looks_like_a_limit or self.probe.entry.limits.cuts_prompts):
            return False
        with self.probe.lock:
            if count in self.counts:
                return True
            longest_whole = capabilities.longest_whole
            if (expected <= longest_whole[0] and count <= longest_whole[1]) or not self.probe.counts_grow():
                return False
            start = int(request.has_system)
            parts = (*request.parts[:start], PADDING, *request.parts[start:])
            turns = tuple(position + 1 for position in request.turns)
            try:
                longer = self.probe.chat.send(replace(request, parts=parts, turns=turns, max_tokens=16)).reply
            except Refused:
                return False  # this server refuses a long prompt rather than truncate it
            if 0 < longer.prompt_tokens <= count:
                self.counts.add(count)
                return True
            capabilities.longest_whole = max(longest_whole, (expected + len(PADDING.split()), longer.prompt_tokens))
            self.probe.save()
            return False
