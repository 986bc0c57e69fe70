"""A model behind the cache of replies. It is loaded at the first request that the cache can't answer."""

import json
import logging
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

from circles import hardware, hub, plugins
from circles.config.entries import ModelEntry
from circles.errors import CirclesError, listing
from circles.models.interface import Backend, Refusal, Reply, Request
from circles.models.ordering import by_shared_images
from circles.progress import track
from circles.store.cache import Cache

log = logging.getLogger("circles")
DECODING_VERSION = 1  # raise it when a back end would answer the same request differently


class Model:
    def __init__(self, entry: ModelEntry, revision: str, cache: Path, max_images: int = 1) -> None:
        self.entry, self.revision, self.cache, self.max_images = entry, revision, cache, max_images
        self.identity = entry.identity() | {"revision": revision, "version": DECODING_VERSION}
        self.stored = Cache(cache, "replies", self.identity)
        self.backend: Backend | None = None

    def generate(self, requests: Sequence[Request], task: str) -> list[Reply]:
        stored = self.stored.get_many([request.key for request in requests])
        replies = {key: Reply(*json.loads(value)) for key, value in stored.items()}
        new = list({request.key: request for request in requests if request.key not in replies}.values())
        log.debug("%s: %d requests, %d of them new", task, len(requests), len(new))
        if new:
            replies |= self._ask([new[at] for at in by_shared_images([request.pictures for request in new])], task)
        return [replies[request.key] for request in requests]

    def _ask(self, requests: list[Request], task: str) -> dict[str, Reply]:
        replies, refused = {}, []
        with hardware.memory_explained(self.entry.name):
            if self.backend is None:
                self.max_images = max(self.max_images, *(len(request.pictures) for request in requests))
                self.backend = self._load()
            for position, reply in track(self.backend.generate(requests), len(requests), task):
                request = requests[position]
                if isinstance(reply, Refusal):
                    refused.append(f"{request.about} ({len(request.pictures)} images): {reply.reason}")
                else:
                    self.stored.put(request.key, json.dumps(astuple(reply)).encode())
                    replies[request.key] = reply
        if len(replies) < len(requests):
            raise CirclesError(
                f"{self.entry.name} did not answer {len(requests) - len(replies)} of {len(requests)} requests. "
                f"The other answers are kept.{listing(refused, 5)}"
            )
        return replies

    def _load(self) -> Backend:
        entry = self.entry
        log.debug("Loading %s", entry.name)
        if entry.backend == "openai":
            from circles.models.server import ServerBackend

            return ServerBackend(entry)
        if not entry.has_weights:
            backend: Backend = plugins.load(entry.backend)(**entry.options)
            return backend
        folder = str(hub.locate(entry, self.revision))
        if entry.backend == "vllm":
            from circles.models.vllm_engine import VllmBackend

            return VllmBackend(entry, folder, self.max_images)
        from circles.models import huggingface, smolvlm

        try:
            if smolvlm.suits(entry, folder):
                return smolvlm.SmolVlmBackend(entry, folder, self.cache, self.identity)
            return huggingface.TransformersBackend(entry, folder)
        except (ValueError, OSError, ImportError) as error:
            reason = str(error).strip().splitlines()[0][:300]
            raise CirclesError(f"transformers can't load {entry.model} as a chat VLM: {reason}") from None
