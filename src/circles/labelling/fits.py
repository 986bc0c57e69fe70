"""Keeps what the labeller has fitted, by content, so that a second run and a saved labeller fit nothing again."""

import hashlib
import io
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from circles.storage.cache import Cache
from circles.storage.hashing import digest

VERSION = 1  # raise it when the labeller would fit something else to the same examples
Arrays = Mapping[str, np.ndarray]


class Fits:
    def __init__(self, cache: Path, saved: Mapping[str, Arrays] = {}) -> None:
        self._store, self._saved = Cache(cache, "fits", ["labeller", VERSION]), saved
        self.used: dict[str, Arrays] = {}  # by key

    def get(self, key: str, fit: Callable[[], Arrays]) -> Arrays:
        if key not in self.used:
            self.used[key] = self._saved.get(key) or self._stored(key) or self._put(key, fit())
        return self.used[key]

    def _stored(self, key: str) -> Arrays | None:
        content = self._store.get(key)
        return dict(np.load(io.BytesIO(content))) if content else None

    def _put(self, key: str, arrays: Arrays) -> Arrays:
        np.savez(content := io.BytesIO(), allow_pickle=False, **arrays)
        self._store.put(key, content.getvalue())
        return arrays


def key_of(*parts: object) -> str:
    """A key for arrays and JSON-like values."""
    return digest(
        VERSION,
        [hashlib.sha256(part.tobytes()).hexdigest() if isinstance(part, np.ndarray) else part for part in parts],
    )
