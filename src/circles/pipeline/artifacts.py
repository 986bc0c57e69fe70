"""Stages, and their artifacts: folders that are named by the hash of their own and their ancestors' settings."""

import importlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from circles.pipeline import roles
from circles.pipeline.outputs import Output, restore
from circles.pipeline.records import Metadata, Stored
from circles.pipeline.roles import Role
from circles.storage.files import read_json, versioned, write_if_changed
from circles.storage.hashing import digest

S = TypeVar("S", bound=Stored)
T = TypeVar("T")
RESULTS = Path("results")  # as the rules name it, before any prefix
_results = ContextVar("results", default=RESULTS)
NO_MODEL = "no-vlm"  # stands for the model in the rows of baselines
Parents = Mapping[Role[Any], "Artifact[Any, Any] | None"]
UNNAMED = "unnamed "  # starts the role of a recipe that follows from the others, and so need not be hashed
LINKS = ("inputs", "recipes")  # the ways in which an artifact depends on others


def results_folder() -> Path:
    return _results.get()


@contextmanager
def results_in(folder: Path) -> Iterator[None]:
    """As a Snakemake module with a `prefix`, circles keeps its results elsewhere. A workflow may have several."""
    token = _results.set(folder)
    try:
        yield
    finally:
        _results.reset(token)


@dataclass(frozen=True, eq=False)
class Stage(Generic[S, T]):
    name: str
    settings: type[S]  # all that it can read, and all that is hashed
    output: Output[T] | None = None  # None if it is only a spec
    run: Callable[[Any], T] | None = None  # gets a `Job`
    batched: bool = False  # one job computes it with others that need the same weights, and a light one writes it
    sharded: bool = False  # such jobs share its queries between them
    continues: bool = False  # a shard needs only the same shard of a sharded parent
    of_pool: bool = False  # its output does not depend on the queries
    opens_images: bool = False  # even without a model or encoder
    # Further ancestors whose files it opens. Each must be an input of its rule, or it may be absent just then.
    also_reads: Callable[["Artifact[S, T]"], Iterable["Artifact[Any, Any]"]] = lambda _: ()
    # Raise it whenever the same settings and inputs would give another output. Stored outputs are then made again.
    version: int = 1
    method_version: Callable[["Artifact[S, T]"], int] = lambda _: 1  # likewise, of a built-in method that it runs
    is_oracle: Callable[["Artifact[S, T]"], bool] = lambda _: False  # the queries' true labels shape its output
    from_results: bool = False  # it needs no data and no model, so it also runs with `stored_only`
    # The fingerprint of the files outside `results/` that it reads, or None if they are absent. It gets the cache's
    # folder, and what the artifact recorded when it was made.
    watch: Callable[["Artifact[S, T]", Path, Metadata], str | None] | None = None
    # Per query, at most: its model calls, and their cost counted in images.
    calls: Callable[["Artifact[S, T]"], int] = lambda _: 0
    images: Callable[["Artifact[S, T]"], int] = lambda _: 1  # in one prompt
    load: Callable[["Artifact[S, T]"], int] = lambda _: 6  # a pool has up to 5 images per query

    @property
    def module(self) -> str:
        return f"circles.pipeline.stages.{self.name}"


def stage_named(name: str) -> Stage[Any, Any]:
    """Imported late, so that a light job pays for no other's libraries."""
    stage: Stage[Any, Any] = importlib.import_module(f"circles.pipeline.stages.{name}").STAGE
    return stage


class RuntimeConfig(Stored):
    """What an artifact needs that can't change its result. It reaches a job with the run, not in the spec."""

    entry: dict[str, Any] = {}  # the whole entry of the data set, model or encoder
    is_model: bool = False
    place: str = ""  # where the data or a file of selections lies
    fetched: bool = False
    function: str = ""  # a user's method or metric


@dataclass(eq=False)
class Artifact(Generic[S, T]):
    stage: Stage[S, T]
    name: str
    settings: S
    inputs: dict[str, "Artifact[Any, Any]"]  # Their names are hashed, and the job reads their files.
    recipes: dict[str, "Artifact[Any, Any]"] = field(default_factory=dict)  # The job computes these in memory.
    unhashed: RuntimeConfig = field(default_factory=RuntimeConfig)

    @classmethod
    def plan(
        cls,
        stage: Stage[S, T],
        words: Iterable[str],
        settings: S,
        inputs: Parents | None = None,
        *,
        recipes: Parents | None = None,
        unhashed: RuntimeConfig | None = None,
    ) -> "Artifact[S, T]":
        links = [
            {role.name: artifact for role, artifact in (parents or {}).items() if artifact}
            for parents in (inputs, recipes)
        ]
        hashed = {
            role: artifact.key for role, artifact in (links[0] | links[1]).items() if not role.startswith(UNNAMED)
        }
        name = f"{slug(words)}-{digest(stage.name, settings.stored(), hashed)[:12]}"
        return cls(stage, name, settings, links[0], links[1], unhashed or RuntimeConfig())

    @classmethod
    def load(
        cls,
        stage: Stage[S, T],
        name: str,
        unhashed: Mapping[str, RuntimeConfig],
        known: dict[str, "Artifact[Any, Any]"] | None = None,
    ) -> "Artifact[S, T]":
        known, place = {} if known is None else known, f"{stage.name}/{name}"
        if place not in known:
            spec = read_json(file := results_folder() / place / "spec.json")

            def parents(link: str) -> dict[str, Artifact[Any, Any]]:
                places = {role: place.split("/") for role, place in spec.get(link, {}).items()}
                return {
                    role: cls.load(stage_named(parent_stage), parent_name, unhashed, known)
                    for role, (parent_stage, parent_name) in places.items()
                }

            inputs, recipes = map(parents, LINKS)
            settings = restore(stage.settings, spec["settings"], file)
            known[place] = cls(stage, name, settings, inputs, recipes, unhashed.get(place, RuntimeConfig()))
        return known[place]

    def save(self) -> None:
        links = {link: {role: parent.place for role, parent in getattr(self, link).items()} for link in LINKS}
        spec = {"settings": self.settings.stored()} | {
            link: places for link, places in links.items() if places or link == "inputs"
        }
        write_if_changed(self.folder / "spec.json", versioned(spec))

    @property
    def key(self) -> str:
        return self.name[-12:]

    @cached_property
    def place(self) -> str:
        return f"{self.stage.name}/{self.name}"

    @cached_property
    def folder(self) -> Path:
        return results_folder() / self.place

    @cached_property
    def output(self) -> Path:
        return self.folder / (self.stage.output.name if self.stage.output else "spec.json")

    def read(self) -> T:
        assert self.stage.output
        return self.stage.output.read(self.output)

    def about(self) -> Metadata:
        return restore(Metadata, read_json(file := self.folder / "about.json"), file)

    def is_made(self) -> bool:
        return self.output.exists() and (self.folder / "about.json").exists()

    def parent(self, role: Role[Any]) -> "Artifact[Any, Any]":
        return self.inputs[role.name]

    def has(self, role: Role[Any]) -> bool:
        return role.name in self.inputs

    @property
    def weights(self) -> "Artifact[Any, Any] | None":
        """The model or encoder that makes it."""
        return self.inputs.get(roles.MODEL.name) or self.inputs.get(roles.ENCODER.name)

    @property
    def source(self) -> "Artifact[Any, Any]":
        return (self.parent(roles.ITEMS) if self.has(roles.ITEMS) else self).parent(roles.SOURCE)

    def lineage(
        self, seen: set[str] | None = None, links: Sequence[str] = ("inputs",)
    ) -> Iterator["Artifact[Any, Any]"]:
        """Its ancestors and itself, each once, ancestors first."""
        seen = set() if seen is None else seen
        if self.place not in seen:
            seen.add(self.place)
            for artifact in (parent for link in links for parent in getattr(self, link).values()):
                yield from artifact.lineage(seen, links)
            yield self

    def reads(self) -> list["Artifact[Any, Any]"]:
        """The ancestors whose outputs its job opens."""
        return self._reads

    @cached_property
    def _reads(self) -> list["Artifact[Any, Any]"]:
        ancestors = (*self.inputs.values(), *self.stage.also_reads(self))
        return list({ancestor.place: ancestor for ancestor in ancestors if ancestor.stage.output}.values())


AnyArtifact = Artifact[Any, Any]


def slug(words: Iterable[str]) -> str:
    return "-".join(re.sub(r"[^a-z0-9.]+", "-", word.lower()).strip("-.")[:40] or "x" for word in words)
