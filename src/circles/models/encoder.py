"""An encoder behind the cache of vectors. It is loaded at the first image or text that the cache lacks."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from circles.common.arrays import unit_rows
from circles.common.progress import track
from circles.images.decoding import Picture, ahead
from circles.models import hardware, hub, identity
from circles.models.entries import EncoderEntry
from circles.models.registry import Loading
from circles.storage.cache import Cache
from circles.storage.hashing import digest

EMBEDDING_VERSION = 1  # raise it when an encoder would embed the same input differently
CPU_BATCH, GPU_BATCH = 16, 64
OVERSAMPLING = 1.5  # a reduced photo keeps this many times the side of the encoder's input


class EncoderBackend(Protocol):
    """It may also have `prepare_image`, which runs in threads. `embed_images` then gets what that returns."""

    def embed_images(self, images: list[Any]) -> ArrayLike: ...

    def embed_texts(self, texts: list[str]) -> ArrayLike: ...


class Encoder:
    def __init__(self, entry: EncoderEntry, revision: str, cache: Path, reduces_photos: bool = False) -> None:
        """With `reduces_photos`, a large JPEG is decoded only at the size that this encoder needs."""
        self.entry, self.revision, self.reduces_photos = entry, revision, reduces_photos
        self.stored = Cache(cache, "embeddings", identity.in_cache(entry, revision, EMBEDDING_VERSION, cache))

    def images(self, pictures: Sequence[Picture], task: str = "Embedding images") -> np.ndarray:
        if self.reduces_photos and self.entry.image_side:
            pictures = [picture.reduced(round(OVERSAMPLING * self.entry.image_side)) for picture in pictures]
        keys = [digest("image", picture.key) for picture in pictures]
        return self._embed(keys, pictures, self._prepared, lambda images: self.backend.embed_images(images), task)

    def texts(self, texts: Sequence[str], task: str = "Embedding texts") -> np.ndarray:
        keys = [digest("text", text) for text in texts]
        return self._embed(keys, texts, str, lambda batch: self.backend.embed_texts(batch), task)

    def warm_up(self, sample: Picture | str) -> None:
        """Loads the encoder, and runs it once. The cache could answer for the sample, so it is not asked."""
        with hardware.memory_explained(self.entry.name):
            if isinstance(sample, str):
                self.backend.embed_texts([sample])
            else:
                self.backend.embed_images([self._prepared(sample)])

    def _prepared(self, picture: Picture) -> Any:
        prepare = getattr(self.backend, "prepare_image", None)
        return prepare(picture.load()) if prepare else picture.load()

    def _embed(
        self,
        keys: list[str],
        inputs: Sequence[Any],
        prepare: Callable[[Any], Any],
        embed: Callable[[Any], ArrayLike],
        task: str,
    ) -> np.ndarray:
        vectors = self.stored.get_many(keys)
        new = {key: value for key, value in zip(keys, inputs, strict=True) if key not in vectors}

        def computed() -> Iterator[tuple[str, bytes]]:
            is_on_gpu = getattr(self.backend, "is_on_gpu", False)
            size = self.entry.batch_size or (GPU_BATCH if is_on_gpu else CPU_BATCH)
            prepared, waiting = ahead(prepare, new.values(), size), iter(new)
            while batch := list(itertools.islice(prepared, size)):
                rows = unit_rows(embed(batch), f"the output of {self.entry.name}").astype("<f4")
                done = dict(zip(itertools.islice(waiting, size), map(np.ndarray.tobytes, rows), strict=True))
                self.stored.put_many(done)
                yield from done.items()

        if new:
            with hardware.memory_explained(self.entry.name):
                vectors.update(track(computed(), len(new), task))
        return np.frombuffer(b"".join(vectors[key] for key in keys), "<f4").reshape(len(keys), -1 if keys else 0)

    @cached_property
    def backend(self) -> EncoderBackend:
        place = hub.locate(self.entry, self.revision) if self.entry.has_weights else None
        loading = Loading(place, self.stored.root, self.revision)
        backend: EncoderBackend = self.entry.runs_on.load(self.entry.with_secrets(), loading)
        return backend
