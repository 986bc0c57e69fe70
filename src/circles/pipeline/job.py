"""What a stage function sees. The workflow backs it with files, and the Python API with memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from circles.common.threads import YieldingLock
from circles.datasets.items import Dataset, Item
from circles.pipeline import roles
from circles.pipeline.artifacts import AnyArtifact, Artifact
from circles.pipeline.records import Metadata, PerQuery, Revision, Stored
from circles.pipeline.roles import Role

if TYPE_CHECKING:
    import numpy as np

    from circles.models.cache import Model
    from circles.models.encoder import Encoder
    from circles.pipeline.saved_vectors import SavedVectors

S = TypeVar("S", bound=Stored)
T = TypeVar("T")
Q = TypeVar("Q", bound=PerQuery)


@dataclass
class Runners:
    """The models and encoders of one process, by artifact. Each is loaded at its first cache miss."""

    cache: Path
    max_images: int = 1  # at least; a model also allows for the largest of its first requests
    accounts: Path | None = None  # where the jobs of a run note what they spend
    reduces_photos: bool = False  # encoders decode a large JPEG only at the size that they need
    continues_files: bool = False  # see `Cache.continues_files`
    lock: YieldingLock = field(default_factory=YieldingLock)  # for threads that share these models and one pool
    saved: dict[str, "SavedVectors"] = field(default_factory=dict)  # from a saved file, by the embeddings' place
    models: dict[str, "Model"] = field(default_factory=dict)
    encoders: dict[str, "Encoder"] = field(default_factory=dict)
    revisions: dict[str, Revision] = field(default_factory=dict)

    def start_afresh(self) -> None:
        """Call this between artifacts: each has its own count of replies and its own provenance."""
        for model in self.models.values():
            model.start_tally()
            model.stored.forget_origins()
        for encoder in self.encoders.values():
            encoder.stored.forget_origins()


class Job(ABC, Generic[S]):
    def __init__(self, artifact: Artifact[S, Any], runners: Runners, part: int = 1, parts: int = 1) -> None:
        self.artifact, self.settings, self.runners = artifact, artifact.settings, runners
        self.part, self.parts = part, parts
        self.about = Metadata()

    @property
    @abstractmethod
    def labelled(self) -> Dataset:
        """The data set with the queries' labels. Only scoring and the oracle may read it."""

    @abstractmethod
    def output_of(self, artifact: Artifact[Any, T]) -> T:
        """An ancestor's output."""

    @abstractmethod
    def about_of(self, artifact: AnyArtifact) -> Metadata: ...

    def for_pool(self, what: Hashable, compute: Callable[[], T]) -> T:
        """A value that depends only on the pool. A job in memory keeps it until the pool grows."""
        return compute()

    def per_example(self, embed: Callable[[list[Item]], "np.ndarray"]) -> "np.ndarray":
        """A row for each example. A job in memory keeps the rows, and calls `embed` only for new examples."""
        return embed(self.dataset.pool)

    def examples_by_id(self) -> Mapping[str, Item]:
        return {item.id: item for item in self.dataset.pool}

    def fitted(self, fit: Callable[[], T], add: Callable[[T, list[Item]], T]) -> T:
        """What `fit` learns from the pool. A job in memory keeps it, and gives it each new example through `add`."""
        return fit()

    @cached_property
    def dataset(self) -> Dataset:
        return self.labelled.blind()

    def input(self, role: Role[T]) -> T:
        output: T = self.output_of(self.artifact.parent(role))
        return output

    def optional(self, role: Role[T]) -> T | None:
        return self.input(role) if self.artifact.has(role) else None

    def by_id(self, role: Role[list[Q]]) -> dict[str, Q]:
        return {record.id: record for record in self.optional(role) or ()}

    def lend_revisions(self, weights: Iterable[AnyArtifact]) -> None:
        """Let the jobs that this one runs in memory use the revisions that it was given."""

    def shard_of(self, members: Sequence[T]) -> list[T]:
        """The part of the list that this job is responsible for."""
        return list(members[(self.part - 1) * len(members) // self.parts : self.part * len(members) // self.parts])

    def model(self) -> "Model":
        from circles.models.cache import Model
        from circles.models.entries import ModelEntry

        parent, runners = self.artifact.parent(roles.MODEL), self.runners
        if parent.place not in runners.models:
            revision = self.input(roles.MODEL).revision
            entry = ModelEntry.model_validate(parent.unhashed.entry)
            model = Model(entry, revision, runners.cache, runners.max_images, runners.accounts)
            model.stored.cache.continues_files, model.callers_lock = runners.continues_files, runners.lock
            runners.models[parent.place] = model
        return runners.models[parent.place]

    def encoder(self) -> "Encoder":
        from circles.models.encoder import Encoder
        from circles.models.entries import EncoderEntry

        parent, runners = self.artifact.parent(roles.ENCODER), self.runners
        if parent.place not in runners.encoders:
            revision = self.input(roles.ENCODER).revision
            entry = EncoderEntry.model_validate(parent.unhashed.entry)
            runners.encoders[parent.place] = encoder = Encoder(entry, revision, runners.cache, runners.reduces_photos)
            encoder.stored.continues_files = runners.continues_files
        return runners.encoders[parent.place]
