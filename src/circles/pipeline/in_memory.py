"""Runs the stages in memory, for the Python API and for cross-validation. Only the caches touch the disk."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np

from circles.common.growing import appended, with_room
from circles.datasets.items import Dataset, Item
from circles.pipeline.artifacts import AnyArtifact, Artifact
from circles.pipeline.job import Job, Runners
from circles.pipeline.records import Metadata, Stored
from circles.pipeline.stages import embeddings, weights

S = TypeVar("S", bound=Stored)
T = TypeVar("T")
Outputs = dict[Hashable, tuple[Any, Metadata]]  # by the artifact's place


class FittedPipeline:
    """One pool, and what the stages have learned from it. Each method is fitted when it is first needed.

    The pool only grows, and in place. So a job that has waited for a model, while another thread added examples,
    simply goes on with the larger pool.
    """

    def __init__(self, dataset: Dataset, runners: Runners) -> None:
        images = ChainMap({}, dataset.in_memory)
        self.dataset = replace(dataset, pool=list(dataset.pool), classes=list(dataset.classes), in_memory=images)
        self.runners = runners
        self.outputs: Outputs = {}  # of the stages that read no query
        self.fitted: dict[str, tuple[Any, int]] = {}  # by place, each with the size of the pool that it has seen
        self.derived: dict[Hashable, Any] = {}  # from the pool, until it grows
        self.vectors: dict[str, np.ndarray] = {}  # of the examples, by place

    @cached_property
    def by_id(self) -> dict[str, Item]:
        return {item.id: item for item in self.dataset.pool}

    def job(
        self, artifact: Artifact[S, Any], queries: Sequence[Item], images: Mapping[str, bytes] = {}
    ) -> "InMemoryJob[S]":
        """`images` are the queries' images that have no file, by digest."""
        in_memory = ChainMap(cast(MutableMapping[str, bytes], images), self.dataset.in_memory)
        return InMemoryJob(artifact, self, replace(self.dataset, queries=list(queries), in_memory=in_memory), {})

    def compute(self, artifact: Artifact[Any, T], queries: Sequence[Item], images: Mapping[str, bytes] = {}) -> T:
        return self.job(artifact, queries, images).output_of(artifact)

    def add(self, examples: Sequence[Item], images: Mapping[str, bytes]) -> None:
        """Appends examples to the pool. What was tuned or chosen on the smaller pool stays."""
        dataset = self.dataset
        labels = dict.fromkeys(str(example.answer) for example in examples if dataset.task == "classification")
        dataset.in_memory.update(images)
        dataset.classes += [label for label in labels if label not in dataset.classes]
        dataset.pool += examples
        self.by_id.update((example.id, example) for example in examples)
        self.derived.clear()


class InMemoryJob(Job[S]):
    def __init__(self, artifact: Artifact[S, Any], pipeline: FittedPipeline, dataset: Dataset, done: Outputs) -> None:
        super().__init__(artifact, pipeline.runners)
        self._pipeline, self._dataset, self._done = pipeline, dataset, done

    @property
    def labelled(self) -> Dataset:
        return self._dataset

    def output_of(self, artifact: Artifact[Any, T]) -> T:
        output: T = self._result(artifact)[0]
        return output

    def about_of(self, artifact: AnyArtifact) -> Metadata:
        return self._result(artifact)[1]

    def use_stored(self, artifact: AnyArtifact) -> None:
        """Takes the artifact's output from its file, where it would otherwise be computed."""
        if artifact.place not in self._done:
            self._done[artifact.place] = artifact.read(), artifact.about()

    def for_pool(self, what: Hashable, compute: Callable[[], T]) -> T:
        if (key := (self.artifact.place, what)) not in self._pipeline.derived:
            self._pipeline.derived[key] = compute()
        value: T = self._pipeline.derived[key]
        return value

    def per_example(self, embed: Callable[[list[Item]], np.ndarray]) -> np.ndarray:
        kept, place, pool = self._pipeline.vectors, self.artifact.place, self._dataset.pool
        if not len(kept.get(place, ())):
            kept[place] = with_room(embed(pool))
        elif len(kept[place]) < len(pool):
            kept[place] = appended(kept[place], embed(pool[len(kept[place]) :]))
        return kept[place]

    def examples_by_id(self) -> Mapping[str, Item]:
        return self._pipeline.by_id

    def fitted(self, fit: Callable[[], T], add: Callable[[T, list[Item]], T]) -> T:
        place, pool = self.artifact.place, self._dataset.pool
        fitted: T
        with self.runners.lock:
            fitted, size = self._pipeline.fitted.get(place) or (fit(), len(pool))
            if size < len(pool):
                fitted = add(fitted, pool[size:])
            self._pipeline.fitted[place] = fitted, len(pool)
        return fitted

    def _result(self, artifact: AnyArtifact) -> tuple[Any, Metadata]:
        if artifact.place in self.runners.revisions:
            return self.runners.revisions[artifact.place], Metadata()
        if artifact.stage.of_pool:
            with self.runners.lock:  # so that only one thread pays for a strategy's trials
                return self._computed(artifact, self._pipeline.outputs, artifact.place)
        has_pool = artifact.stage is embeddings.STAGE  # which may have grown since this job last asked
        return self._computed(
            artifact, self._done, (artifact.place, len(self._dataset.pool)) if has_pool else artifact.place
        )

    def _computed(self, artifact: AnyArtifact, done: Outputs, key: Hashable) -> tuple[Any, Metadata]:
        if key not in done:
            job = InMemoryJob(artifact, self._pipeline, self._dataset, self._done)
            assert artifact.stage.run
            done[key] = artifact.stage.run(job), job.about
            if artifact.stage is weights.STAGE:
                self.runners.revisions[artifact.place] = done[key][0]
        return done[key]
