"""A model's replies in the cache. They are stored as they came, and read without the model's reasoning."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import msgspec

from circles.migrations import caches
from circles.models.entries import ModelEntry
from circles.models.requests import USUAL_LIMIT, Reply, Request
from circles.storage.cache import Cache, folder_of
from circles.storage.files import mark_as_own, write_text
from circles.storage.hashing import digest

FORMAT = 2  # of stored replies and notes. When you raise it, extend `migrations/caches.py`.
_OPENING = re.compile(r"\s*(<(think|thinking|thought|reasoning)>|◁think▷|\[THINK\])")
_CLOSING = re.compile(r"</(think|thinking|thought|reasoning)>|◁/think▷|\[/THINK\]")


class Notes(msgspec.Struct, omit_defaults=True):
    """Facts about a model that can be found out again. So the last writer wins, and a damaged file is ignored."""

    KIND: ClassVar[str]

    @classmethod
    def read(cls, cache: Path, identity: object) -> Self:
        return cls.from_file(cls._file(cache, identity))

    @classmethod
    def from_file(cls, file: Path) -> Self:
        try:
            return msgspec.json.decode(file.read_bytes(), type=cls)
        except (FileNotFoundError, msgspec.DecodeError):
            return cls()

    def write(self, cache: Path, identity: object) -> None:
        mark_as_own(cache)
        write_text(self._file(cache, identity), json.dumps({"format": FORMAT} | msgspec.to_builtins(self)))

    @classmethod
    def folder(cls, cache: Path) -> Path:
        return cache / "v1" / cls.KIND

    @classmethod
    def _file(cls, cache: Path, identity: object) -> Path:
        return cls.folder(cache) / f"{digest(identity)}.json"


class History(Notes):
    """The addresses and limits with which the stored replies were requested."""

    KIND = "history"
    addresses: list[str] = []
    limits: list[int] = []  # each `max_tokens` that was above the usual, or that cut a reply off
    served: list[str] = []  # the models that results name, whose replies this cache may lack


def without_reasoning(text: str) -> str:
    """Some chat templates write the opening tag themselves, and a reply that is cut off lacks the closing one."""
    *reasoning, answer = _CLOSING.split(text)
    return "" if _OPENING.match(answer) else answer.lstrip() if reasoning else answer


def as_read(request: Request, reply: Reply) -> Reply:
    return reply if reply.text.strip() in request.choices else replace(reply, text=without_reasoning(reply.text))


def breaks_constraint(request: Request, reply: Reply) -> bool:
    return bool(request.choices) and reply.text.strip() not in map(str.strip, request.choices)


def has_replies(cache: Path, identity: object) -> bool:
    return folder_of(cache, "replies", [identity, FORMAT]).exists() or caches.has_old_replies(cache, identity)


class StoredReplies:
    """One model's replies, each under its request's key."""

    def __init__(self, entry: ModelEntry, cache: Path, identity: dict[str, Any]) -> None:
        self.entry, self.root, self.identity = entry, cache, identity
        self.cache = Cache(cache, "replies", [identity, FORMAT])
        self._old = caches.OldReplies(cache, entry, identity, _parsed)
        self._caches = (self._old.cache, self.cache)
        self.history = History.read(cache, identity)
        self.address = (entry.base_url or "").rstrip("/") if entry.runs_on.remote else ""

    def with_room(self, request: Request) -> Request:
        """A model that thinks needs its whole `max_tokens` for even the shortest reply."""
        limit = self.entry.max_tokens
        return replace(request, max_tokens=limit) if limit > max(USUAL_LIMIT, request.max_tokens) else request

    def find(self, requests: Sequence[Request]) -> list[Reply | None]:
        """Each request's reply at the model's `max_tokens`, or else a complete reply from a lower limit."""
        replies = self._read([self.with_room(request) for request in requests])
        for limit in (None, *sorted({USUAL_LIMIT, *self.history.limits})):
            with_lower_limit = {
                index: replace(request, max_tokens=limit or request.max_tokens)
                for index, request in enumerate(requests)
                if replies[index] is None and (limit or request.max_tokens) < self.with_room(request).max_tokens
            }
            for index, reply in zip(with_lower_limit, self._read(list(with_lower_limit.values())), strict=True):
                replies[index] = reply if reply and reply.text.strip() and not reply.cut_off else None
        return replies

    def served_models(self) -> set[str]:
        return set(self.history.served).union(*(cache.served_models() for cache in self._caches))

    def origins(self) -> list[dict[str, Any]]:
        """The software and devices that made the replies read or written so far."""
        return [origin for cache in self._caches for origin in cache.origins()]

    def forget_origins(self) -> None:
        for cache in self._caches:
            cache.forget_origins()

    @property
    def has_moved(self) -> bool:
        return bool(self.history.addresses) and self.address not in self.history.addresses

    def remember(self, limits: Iterable[int] = (), served: Iterable[str] = (), address: str = "") -> None:
        """Add to the history, and keep what other jobs have added."""
        added: dict[str, set[Any]] = {"limits": set(limits), "served": set(served), "addresses": {address} - {""}}
        if any(new.difference(getattr(self.history, field)) for field, new in added.items()):
            self.history = History.read(self.root, self.identity)
            for field, new in added.items():
                setattr(self.history, field, sorted(new.union(getattr(self.history, field))))
            self.history.write(self.root, self.identity)

    def put(self, request: Request, reply: Reply) -> None:
        fields = astuple(reply)[: 6 if reply.filtered else 5 if reply.scores else 4]
        fields += ({"seconds": round(1000 * reply.seconds) / 1000},) if reply.seconds is not None else ()
        self.cache.served_by(reply.served)
        self.cache.put(request.key, json.dumps(fields).encode())
        self.remember([self.entry.max_tokens] if self.entry.max_tokens > USUAL_LIMIT else [], address=self.address)

    def _read(self, requests: Sequence[Request]) -> list[Reply | None]:
        values = self.cache.get_many([request.key for request in requests])
        old = self._old.find([request for request in requests if request.key not in values])
        return [
            _parsed(request, values[request.key]) if request.key in values else old.get(request.key)
            for request in requests
        ]


def _parsed(request: Request, value: bytes) -> Reply:
    fields = json.loads(value)
    named = fields.pop() if isinstance(fields[-1], dict) else {}
    reply = Reply(*fields, **named)
    return as_read(request, replace(reply, scores=tuple(reply.scores)))
