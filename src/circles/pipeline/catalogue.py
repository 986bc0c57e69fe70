"""Finds what the entries of a config stand for: ours, a user's code, or what the stored specs remember of it."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from circles import plugins
from circles.config.settings import MethodEntry
from circles.errors import CirclesError
from circles.methods import declare
from circles.methods.declare import built_in
from circles.methods.kinds import Method
from circles.models.entries import WeightsEntry
from circles.pipeline.artifacts import AnyArtifact, results_folder, slug
from circles.pipeline.calls import MethodSettings
from circles.pipeline.stages import baselines, retrieval, selections, verdicts, weights
from circles.storage.files import read_json

T = TypeVar("T")


@dataclass(frozen=True)
class Found:
    method: Method
    code: str | None = None  # the identity of a user's method
    declared: dict[str, Any] | None = None


class Catalogue:
    def __init__(self, stored_only: bool = False) -> None:
        self.stored_only = stored_only
        self._methods: dict[tuple[str, str], Found] = {}
        self._planned: dict[Hashable, tuple[object, AnyArtifact]] = {}

    def once(self, entry: object, variant: Hashable, plan: Callable[[], AnyArtifact]) -> AnyArtifact:
        """What `plan` returns for this entry of the config. Hundreds of cells share a data set or a model."""
        if (key := (id(entry), variant)) not in self._planned:
            self._planned[key] = entry, plan()  # the entry is kept, so that no other object gets its id
        return self._planned[key][1]

    def method(self, entry: MethodEntry) -> Found:
        if entry.selections:
            return Found(declare.FROM_FILE)
        if not entry.function:
            return Found(built_in()[entry.base])
        if (key := (entry.function, entry.name)) not in self._methods:
            self._methods[key] = self._users_method(*key)
        return self._methods[key]

    def backend(self, entry: WeightsEntry) -> str | None:
        """The identity of a user's class, if it is named by its file."""
        if ".py:" not in entry.backend:
            if ":" in entry.backend and not self.stored_only:
                plugins.source_file(entry.backend)  # a mistyped module is reported before any job starts
            return None
        if not self.stored_only:
            plugins.source_file(entry.backend)
            return entry.plugin_identity()
        stored = {file: fields["backend"] for file, fields in _specs(weights.STAGE.name, f"{slug([entry.name])}-")}
        if not entry.follows_its_code and entry.plugin_identity() in stored.values():
            return entry.plugin_identity()
        return self._recall(entry.backend, stored, str) or entry.plugin_identity()

    def _users_method(self, reference: str, name: str) -> Found:
        if self.stored_only:
            stored = {
                file: MethodSettings.restored(fields)
                for stage in (retrieval, selections, baselines, verdicts)
                for file, fields in _specs(stage.STAGE.name, f"*-{slug([name])}-")
            }
            if settings := self._recall(reference, stored, lambda settings: settings.code or ""):
                return Found(declare.from_json(settings.declared), settings.code, settings.declared)
        method = declare.undecorated(None) if plugins.is_plain_function(reference) else declare.load(reference)
        return Found(method, plugins.identity(reference), declare.to_json(method))

    def _recall(self, reference: str, stored: dict[Path, T], code: Callable[[T], str]) -> T | None:
        """The stored version of a user's code: that of the file if it is at hand, or else the last used."""
        prefix = f"{reference.rpartition(':')[2]} "
        fitting = {file: value for file, value in stored.items() if code(value).startswith(prefix)}
        versions = {code(value): value for value in fitting.values()}
        with suppress(CirclesError):
            if (present := plugins.identity(reference)) in versions:
                return versions[present]
        if len(versions) > 1:
            versions = {code(value): value for file, value in fitting.items() if file.parent in self._last_used}
            if len(versions) != 1:
                raise CirclesError(f"results/ holds several versions of '{reference}'. Put the file of one back.")
        return next(iter(versions.values()), None)

    @cached_property
    def _last_used(self) -> set[Path]:
        """The folders behind the experiments as they were last planned."""
        waiting = [file.parent / file.read_text() for file in results_folder().glob("experiments/*.txt")]
        used = set()
        while waiting:
            if (folder := waiting.pop()) not in used and (folder / "spec.json").exists():
                used.add(folder)
                waiting += [results_folder() / place for place in read_json(folder / "spec.json")["inputs"].values()]
        return used


def _specs(stage: str, start: str) -> Iterator[tuple[Path, dict[str, Any]]]:
    for file in sorted(results_folder().glob(f"{stage}/{start}{'?' * 12}/spec.json")):
        yield file, read_json(file)["settings"]
