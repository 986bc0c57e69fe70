"""A model behind the cache of replies. It is loaded at the first request that the cache can't answer."""

import json
import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from circles import plugins
from circles.common.progress import track
from circles.common.threads import YieldingLock
from circles.errors import CirclesError, listing
from circles.models import hardware, hub, identity, rates, reply_store
from circles.models.entries import ModelEntry
from circles.models.messages import tiny_request
from circles.models.registry import Loading
from circles.models.reply_store import StoredReplies, as_read
from circles.models.requests import Generator, Refusal, Reply, Request
from circles.models.usage import Budget, Tally, more_tokens, require_answers, tally_of
from circles.storage import secrets

log = logging.getLogger("circles")
T = TypeVar("T")
DECODING_VERSION = 1  # raise it when a back end would answer the same request differently
ROUNDING = 1e-3
IMPOSSIBLE = -1e4  # stands for the log of zero, which JSON and weighted sums can't take
SAMPLE = 6  # A server first gets this many requests from all over the list. If it answers none, the job stops.

COMMON = 500  # an image in more prompts than this stays cached in any order

ANY = "*"


def identity_of(entry: ModelEntry, revision: str, cache: Path) -> dict[str, object]:
    return identity.in_cache(entry, revision, DECODING_VERSION, cache)


def has_replies(entry: ModelEntry, revision: str, cache: Path) -> bool:
    return reply_store.has_replies(cache, identity_of(entry, revision, cache))


class Model:
    def __init__(
        self, entry: ModelEntry, revision: str, cache: Path, max_images: int = 1, accounts: Path | None = None
    ) -> None:
        """`accounts` is the folder in which the jobs of one run note what they spend."""
        self.entry, self.revision, self.cache, self.max_images = entry, revision, cache, max_images
        self.identity = identity_of(entry, revision, cache)
        self.stored = StoredReplies(entry, cache, self.identity)
        self.budget = Budget(entry, accounts)
        self.backend: Generator | None = None
        self.has_answered = False
        self.callers_lock = YieldingLock()  # A thread that holds it gives it up for the time of a call.
        self._lock = threading.Lock()
        self.start_tally()
        self.served: set[str] | None = None  # the models that its replies have named, once they are checked

    def confirm_server(self) -> None:
        """Stop if the stored replies came from several models, or if another one answers at a new address."""
        if self.served is not None:
            return
        served = self.stored.served_models()
        require_one_model(self.entry, served)
        if served and self.stored.has_moved and (ask := self.entry.runs_on.served_model):
            try:
                self.backend = self.backend or self._load()
                now = ask(self.backend)
            except CirclesError as error:
                former = self.stored.history.addresses[0]
                raise CirclesError(
                    f"{self.entry.name} has a new address, and circles must hear which model answers there. {error}\n"
                    f"To use the stored replies without that, set `base_url: {former}` again."
                ) from None
            require_one_model(self.entry, served, now)
            self.stored.remember(address=self.stored.address)
        self.served = served

    def start_tally(self) -> None:
        self.tally, self.tallied = Tally(self.entry.name), set[str]()

    def gives(self, ability: str) -> bool:
        """Whether it can honour a request's `scored` ("scores") or `turns` ("turns"). No weights are loaded."""
        if self.entry.is_own:
            return ability in getattr(plugins.load(self.entry.backend), "gives", ())
        backend = self.entry.runs_on
        return ability in backend.gives or bool(backend.offers and backend.offers(self.entry, self._loading(), ability))

    def generate(self, requests: Sequence[Request], task: str) -> list[Reply]:
        """Threads may call it at once. A server then gets their requests at once, and any other model in turn."""
        with self.callers_lock.yielded(), self._lock:
            return self._generate(requests, task)

    def warm_up(self) -> None:
        """Loads the model, and has it answer one tiny request, which is not stored."""
        with self._lock, hardware.memory_explained(self.entry.name):
            self.confirm_server()
            self.backend = self.backend or self._load()
            for _, reply in self.backend.generate([tiny_request()]):
                if isinstance(reply, Refusal):
                    raise CirclesError(f"{self.entry.name} refuses a small request: {secrets.scrubbed(reply.reason)}")
                self._count(reply)

    def _generate(self, requests: Sequence[Request], task: str) -> list[Reply]:
        self.confirm_server()
        distinct = list({request.key: request for request in requests}.values())
        stored = dict(zip(distinct, self.stored.find(distinct), strict=True))
        replies = {request.key: reply for request, reply in stored.items() if reply}
        new = [request for request, reply in stored.items() if not reply]
        log.debug("%s: %d requests, %d of them new", task, len(requests), len(new))
        # One or two empty replies say little about a model that has answered others.
        works = any(reply.text.strip() for reply in replies.values()) or (self.has_answered and len(new) < SAMPLE)
        if new:
            new = self._ordered(new)
            answers = self._ask([self.stored.with_room(request) for request in new], task, works)
            replies |= {request.key: as_read(request, reply) for request, reply in zip(new, answers, strict=True)}
        self.has_answered |= any(reply.text.strip() for reply in replies.values())
        self._require_answers(distinct, replies)
        for request in distinct:
            reply = replies[request.key]
            if self.entry.runs_on.remote and not reply.prompt_tokens and not reply.refusal:
                reply = replies[request.key] = replace(reply, counted=False)
            if request.key not in self.tallied:
                self.tallied.add(request.key)
                self.tally.add(tally_of(self.stored.with_room(request), reply, self.entry))
        return [replies[request.key] for request in requests]

    def _require_answers(self, requests: Sequence[Request], replies: dict[str, Reply]) -> None:
        asked = [(self.stored.with_room(request), replies[request.key]) for request in requests]
        if limits := {request.max_tokens for request, reply in asked if reply.cut_off}:
            self.stored.remember(limits=limits)  # so that a higher limit finds the whole replies
        require_answers(self.entry, asked)

    def _admit(self, reply: Reply) -> None:
        """Check the reply's model name before storing it. Another job may have stored another name meanwhile."""
        if reply.served and reply.served not in (self.served or ()):
            served = self.stored.served_models() | (self.served or set())
            require_one_model(self.entry, served, reply.served)
            self.served = served | {reply.served}

    def _ordered(self, requests: list[Request]) -> list[Request]:
        order = by_shared_images([request.pictures for request in requests])
        if self.entry.runs_on.remote and len(order) > SAMPLE:
            sample = [order[index * (len(order) - 1) // (SAMPLE - 1)] for index in range(SAMPLE)]
            order = list(dict.fromkeys([*sample, *order]))
        return [requests[index] for index in order]

    def _ask(self, requests: list[Request], task: str, works: bool) -> list[Reply]:
        """Until the model is seen to work, its empty replies are held back from the cache."""
        replies: dict[int, Reply] = {}
        refusals: dict[int, Refusal] = {}
        held: list[int] = []
        with hardware.memory_explained(self.entry.name):
            if self.backend is None:
                self.max_images = max(self.max_images, *(len(request.pictures) for request in requests))
                self.backend = self._load()
            started = time.monotonic()
            outcomes = self.backend.generate(requests)
            outcomes = self._awaited(outcomes) if self.entry.runs_on.remote else _timed(outcomes, started)
            for position, reply in track(outcomes, len(requests), task):
                if isinstance(reply, Refusal):
                    refusals[position] = replace(reply, reason=secrets.scrubbed(str(reply.reason)))
                else:
                    replies[position] = reply = self._checked(requests[position], reply)
                    self._count(reply)
                    self._admit(reply)
                    held.append(position)
                    works = works or bool(as_read(requests[position], reply).text.strip())
                    while works and held:
                        index = held.pop()
                        self.stored.put(requests[index], replies[index])
                sample = range(min(SAMPLE, len(requests)))
                if (
                    self.entry.runs_on.remote
                    and not works
                    and all(index in replies or index in refusals for index in sample)
                ):
                    break
        if held and len(held) >= len(refusals):  # otherwise the refusals say more
            raise CirclesError(self._all_empty([replies[index] for index in held], requests[held[0]]))
        if self.entry.refused == "wrong" and (works or len(requests) < SAMPLE):
            replies |= {
                index: Reply("", refusal=refusal.reason) for index, refusal in refusals.items() if refusal.lasting
            }
        if len(replies) < len(requests):
            raise CirclesError(self._unanswered(requests, len(replies) - len(held), refusals, works))
        answers = [replies[index] for index in range(len(requests))]
        if not self.entry.runs_on.remote:
            rates.note(self.entry, self.cache, time.monotonic() - started, zip(requests, answers, strict=True))
        return answers

    def _awaited(self, outcomes: Iterable[T]) -> Iterator[T]:
        """While a server works, other threads may use the model."""
        waiting = iter(outcomes)
        while True:
            self._lock.release()
            try:
                outcome = next(waiting, None)
            finally:
                self._lock.acquire()
            if outcome is None:
                return
            yield outcome

    def _count(self, reply: Reply) -> None:
        if self.entry.price and not self.entry.runs_on.remote:  # a server's client counts each attempt itself
            tokens = (reply.prompt_tokens, reply.completion_tokens) if reply.prompt_tokens else None
            self.budget.settle(self.budget.reserve(0, 0), tokens)

    def _all_empty(self, replies: list[Reply], request: Request) -> str:
        if any(reply.cut_off for reply in replies):
            fix = f"They reached the limit of {request.max_tokens} tokens. {more_tokens(request.max_tokens)}"
        elif any(reply.filtered for reply in replies):
            fix = "The server's content filter withheld them. Change the filter, or choose another model."
        else:
            fix = "Check the model, its chat template and its `dtype` (float16 can overflow) with `circles doctor`."
        return f"{self.entry.name} gave only empty replies ({len(replies)} of them), so none is stored. {fix}"

    def _unanswered(self, requests: list[Request], answered: int, refusals: dict[int, Refusal], works: bool) -> str:
        lines = [
            f"{requests[index].about} ({len(requests[index].pictures)} images): {refusal.reason}"
            for index, refusal in sorted(refusals.items())
        ]
        if not works and len(refusals) < len(requests) and self.entry.runs_on.remote:
            return (
                f"{self.entry.name} refused the first {len(refusals)} of {len(requests)} requests.{listing(lines, 2)}"
            )
        lasting = (
            (works or len(requests) < SAMPLE)
            and any(refusal.lasting for refusal in refusals.values())
            and self.entry.refused == "error"
        )
        return (
            f"{self.entry.name} did not answer {len(requests) - answered} of {len(requests)} requests. "
            f"The other answers are kept.{listing(lines, 5)}"
            + ("\nTo score such prompts as wrong instead, give the model `refused: wrong`." if lasting else "")
        )

    def _checked(self, request: Request, reply: Reply) -> Reply:
        """Validate the scores before they are stored for good, because a user's class may return anything."""
        if not request.scored:
            return reply
        wanted = len(request.choices) or 1
        try:
            scores = tuple(map(float, reply.scores))
        except (TypeError, ValueError):
            scores = ()
        if len(scores) != wanted or not all(score <= ROUNDING for score in scores) or max(scores) == -math.inf:
            raise CirclesError(
                f"{self.entry.name} gave the `scores` {reply.scores!r:.200} for {request.about or 'a request'}. They "
                f"must be {wanted} log-probabilities (0 or less): one for each choice, or one for a free reply."
            )
        text = request.choices[scores.index(max(scores))] if request.choices else reply.text
        return replace(reply, text=text, scores=tuple(max(score, IMPOSSIBLE) for score in scores))

    def _loading(self, place: Path | None = None) -> Loading:
        return Loading(place, self.cache, self.identity, self.max_images, self.budget)

    def _load(self) -> Generator:
        entry = self.entry
        log.debug("Loading %s", entry.name)
        place = hub.locate(entry, self.revision) if entry.has_weights else None
        backend: Generator = entry.runs_on.load(entry.with_secrets(), self._loading(place))
        return backend


def _timed(outcomes: Iterable[tuple[int, Reply | Refusal]], since: float) -> Iterator[tuple[int, Reply | Refusal]]:
    """A model in this process may work on many requests at once, so each reply gets the time since the one before."""
    for position, outcome in outcomes:
        yield position, replace(outcome, seconds=time.monotonic() - since) if isinstance(outcome, Reply) else outcome
        since = time.monotonic()


def by_shared_images(prompts: Sequence[Sequence[Hashable]]) -> list[int]:
    """An order of the prompts that always goes on to the unvisited prompt that shares most images with the last few."""
    users: dict[Hashable, list[int]] = defaultdict(list)
    for position, images in enumerate(prompts):
        for image in dict.fromkeys(images):
            users[image].append(position)
    shared = {image: np.array(positions) for image, positions in users.items() if 1 < len(positions) <= COMMON}
    waiting = np.ones(len(prompts), bool)
    tour: list[int] = []
    first_waiting = 0
    for _ in prompts:
        recent = dict.fromkeys(image for position in tour[-2:] for image in prompts[position] if image in shared)
        near = np.concatenate([shared[image] for image in recent] or [np.empty(0, int)])
        positions, counts = np.unique(near[waiting[near]], return_counts=True)
        while not waiting[first_waiting]:
            first_waiting += 1
        tour.append(int(positions[counts.argmax()]) if len(positions) else first_waiting)
        waiting[tour[-1]] = False
    return tour


def require_one_model(entry: ModelEntry, stored: Collection[str], now: str = "") -> None:
    """`stored` are the models that earlier replies named, and `now` is the one that answers now, if that is known."""
    names = sorted({*stored, now} - {""})
    if len(names) < 2 or ANY in entry.same_model or set(names) <= set(entry.same_model):
        return
    earlier = " and ".join(map(repr, sorted(stored)))
    if now and now not in stored:
        cause = f"{entry.name} now answers as {now!r}, but its earlier replies came from {earlier}. None was mixed in."
        keep = f"\n  To keep the earlier replies and go on, serve {earlier} again, or set `base_url` to where it is."
    else:
        cause, keep = f"The stored replies of {entry.name} came from several models: {earlier}.", ""
    revision = now if now and now != entry.revision else f"{entry.revision or ''}2"
    raise CirclesError(
        f"{cause}{keep}\n"
        f"  To ask anew, give the model `revision: {json.dumps(revision)}`. The earlier replies stay on disk.\n"
        f"  If those names are one model, give it `same_model: {json.dumps(names)}`. For a router that may name "
        f"any, give it `same_model: '{ANY}'`."
    )
