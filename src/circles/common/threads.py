"""How threads share one pool and its models."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class YieldingLock:
    """A re-entrant lock that its holder gives up while it waits for a model, so that threads' model calls overlap.

    Work that no other thread may interrupt, such as fitting a method, takes the lock a second time.
    """

    def __init__(self) -> None:
        self._lock, self._thread = threading.RLock(), threading.local()

    def __enter__(self) -> None:
        self._lock.acquire()
        self._thread.depth = self._depth + 1

    def __exit__(self, *_: object) -> None:
        self._thread.depth -= 1
        self._lock.release()

    @contextmanager
    def yielded(self) -> Iterator[None]:
        if self._depth != 1:
            yield
            return
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    @property
    def _depth(self) -> int:
        return getattr(self._thread, "depth", 0)
