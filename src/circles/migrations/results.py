"""Carries the artifacts of commits 5c866ee and f6f3b10 over to today's names and format.

An artifact's old name follows from today's plan. So the artifact is migrated when a config first plans it, even if its
folder was copied in from an export since. It is copied, because old tables name the old folder.
"""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from circles import plugins
from circles.datasets import sources
from circles.errors import CirclesError
from circles.migrations import caches
from circles.migrations.folders import migrating
from circles.pipeline import roles, staleness
from circles.pipeline.artifacts import LINKS, UNNAMED, AnyArtifact, results_folder
from circles.pipeline.grading import graded
from circles.pipeline.outputs import restore
from circles.pipeline.records import Metadata, Origin, Prediction, Revision
from circles.pipeline.stages import items, weights
from circles.pipeline.stages.sources import entry_of
from circles.reporting import result_files
from circles.storage import provenance
from circles.storage.files import atomic, read_json, write_json, write_text
from circles.storage.hashing import digest
from circles.storage.outputs import Record

MIGRATED = ".migrated"  # It marks an old folder, so that a result that the user deletes does not come back.
OUTDATED = "an earlier release"  # as a version, it equals none of today
# An old name held these fields of a data set's entry even at their defaults.
OLD_SOURCE_DEFAULTS = dict.fromkeys(["preset", "holdout", "question", "task"]) | {"partial": False, "vocabulary": []}
OLD_COLUMN_DEFAULTS = dict.fromkeys(["image", "label", "question", "answers", "choices", "split", "id"])
OLD_UNHASHED_INPUT = "question_embeddings"


def migrate(artifacts: Iterable[AnyArtifact], cache: Path, stored_only: bool) -> None:
    """`artifacts` has every ancestor of its members, each before its descendants."""
    with migrating(results := results_folder()):
        if not results.is_dir():
            return
        _record_tables(results)
        old_places: dict[str, str] = {}
        for artifact in artifacts:
            old = results / old_places.setdefault(artifact.place, _old_place(artifact, old_places))
            if artifact.stage.name == "experiments":
                _update_pointer(old, artifact)
            elif not artifact.stage.from_results and _is_old(old):  # the rules of scoring have changed
                if old == artifact.folder or not artifact.is_made():
                    _Adoption(artifact, old, old_places, cache, stored_only).carry_over()
                if old != artifact.folder:
                    (old / MIGRATED).touch()


def _is_old(folder: Path) -> bool:
    """Those releases recorded no digests."""
    with suppress(CirclesError):
        return not (folder / MIGRATED).exists() and "digest" not in read_json(folder / "about.json")
    return False


def _record_tables(results: Path) -> None:
    """Those releases kept no record of the tables and figures that they wrote, so any of these may have been edited."""
    record = result_files.record_folder()
    if not (record / MIGRATED).exists() and any(map(_is_old, results.glob("metrics/*"))):
        for file in filter(Path.is_file, sorted(results.iterdir())):
            Record(record, result_files.UNKNOWN_CONTENT).add(file)
        write_text(record / MIGRATED, "")


def _old_place(artifact: AnyArtifact, old_places: dict[str, str]) -> str:
    """If you change what names an artifact, undo that change here."""
    settings = artifact.settings.stored()
    if artifact.stage.name == "sources":
        settings = OLD_SOURCE_DEFAULTS | settings | {"columns": OLD_COLUMN_DEFAULTS | settings.get("columns", {})}
    if "rows" in settings and artifact.stage.name == "experiments":  # They and the roles hold the places of metrics.
        settings["rows"] = [row | {"metrics": [old_places[new] for new in row["metrics"]]} for row in settings["rows"]]
    parents = artifact.inputs | {role: recipe for role, recipe in artifact.recipes.items() if UNNAMED not in role}
    keys = {old_places.get(role, role): old_places[parent.place][-12:] for role, parent in parents.items()}
    keys.pop(OLD_UNHASHED_INPUT, None)
    return f"{artifact.place[:-12]}{digest(artifact.stage.name, settings, keys)[:12]}"


def _update_pointer(old: Path, experiment: AnyArtifact) -> None:
    """A pointer names the experiment as it was last planned. By that, `export` finds the last run's settings."""
    pointer = old.with_name(f"{experiment.settings.name}.txt")
    if old.name != experiment.name and pointer.exists() and pointer.read_text() == old.name:
        # `stored_only` follows the pointer and the specs to the version of a user's code.
        for artifact in experiment.lineage(links=LINKS):
            artifact.save()
        write_text(pointer, experiment.name)


class _Adoption:
    """Gives an old artifact its digests. Where nothing shows that it is current, they say that it is outdated."""

    def __init__(
        self, artifact: AnyArtifact, old: Path, places: dict[str, str], cache: Path, stored_only: bool
    ) -> None:
        self.artifact, self.old, self.cache, self.stored_only = artifact, old, cache, stored_only
        self.old_places, self.output = places, old / artifact.output.name
        self.about = restore(Metadata, read_json(old / "about.json"), old / "about.json")

    def carry_over(self) -> None:
        """Each file appears atomically, and about.json last. After a kill, the next call starts again."""
        artifact, about = self.artifact, self.about
        artifact.save()
        new_places = {old: new for new, old in self.old_places.items()} if about.replies else {}
        about.replies = {new_places.get(place, place): tally for place, tally in about.replies.items()}
        about.inputs = {} if self._is_stale() else staleness.input_digests(artifact)
        about.version = OUTDATED if self._may_differ_today() else staleness.version_of(artifact, about)
        about.digest = digest(self.old.name)  # it fits no file, so a damaged output stays damaged
        self._name_the_server()
        if self.output.exists():
            try:
                self._write(self._checked_output())
                about.digest = staleness.digest_of(artifact.output, about)
            except (CirclesError, msgspec.ValidationError):
                self._write(None)
        with suppress(CirclesError):  # with `stored_only`, the file of a user's method may be absent
            about.code = staleness.code_of(artifact)
        write_json(artifact.folder / "about.json", about.stored())

    def _write(self, updated: Any) -> None:
        """The updated content, or else a copy. It is written once, so that two processes write the same."""
        if updated is not None and self.artifact.stage.output:
            self.artifact.stage.output.write(self.artifact.output, updated)
        elif self.output != self.artifact.output:
            with self.output.open("rb") as content, atomic(self.artifact.output) as copy:
                shutil.copyfileobj(content, copy)

    def _checked_output(self) -> Any:
        """The output's content if it needs an update, or else None. Raises if the output is damaged."""
        artifact, about = self.artifact, self.about
        assert artifact.stage.output
        content = artifact.stage.output.read(self.output)
        if artifact.stage is weights.STAGE and weights.entry_of(artifact).follows_its_code and not self.stored_only:
            # A user's class had no revision. What is stored counts for the code that is seen first.
            about.state = weights.state_of(artifact)
            return Revision(revision=str(about.state))
        if artifact.stage is items.STAGE:
            if len(content[1]) != (about.dataset or {}).get("queries"):
                raise CirclesError("queries are missing")
            self._compare_with_the_data(content)
        if not isinstance(content, list) or about.not_applicable or not about.inputs:
            return None
        listed, has_answers = artifact.parent(roles.ITEMS), artifact.stage.output.record is Prediction
        # In a cascade, only some queries have attributes and captions.
        is_partial = getattr(artifact.settings, "cascade_share", None) is not None and not has_answers
        if len(content) != items.facts_of(listed).queries and not is_partial:
            raise CirclesError("queries are missing")
        return self._graded_again(content, listed) if has_answers and listed.output.exists() else None

    def _graded_again(self, records: list[Prediction], listed: AnyArtifact) -> list[Prediction] | None:
        """`named` and `correct` follow today's rules of scoring. Predictions for other items are marked as stale."""
        dataset = items.read_dataset(listed)
        references = {query.id: list(query.references) for query in dataset.queries}
        unknown = {example.id for record in records for example in record.examples} - {item.id for item in dataset.pool}
        if unknown or references != {record.id: record.references for record in records}:
            self.about.inputs = {}
            return None
        return graded(dataset, {item.id: item for item in dataset.pool}, records)

    def _compare_with_the_data(self, stored: items.Sides) -> None:
        """The old fingerprint held the files' dates. So the data is loaded again, by today's rules."""
        if self.stored_only or not sources.is_present(
            entry_of(self.artifact), Path(self.artifact.source.unhashed.place)
        ):
            return
        today = Metadata()
        with suppress(CirclesError):  # the items job reports it
            dataset = items.load(self.artifact, self.cache, today)
            facts = {key: getattr(dataset, key) for key in ("task", "classes")}
            if (
                not dataset.stops
                and (dataset.pool, dataset.queries) == stored
                and facts.items() <= (self.about.dataset or {}).items()
            ):
                self.about.state, self.about.stamps = today.state, today.stamps

    def _stamps(self) -> list[Path]:
        """Each state of the data's files left an empty file, dated to when a run first saw that state."""
        if not self.artifact.has(roles.ITEMS):
            return []
        name = Path(self.old_places[self.artifact.parent(roles.ITEMS).place]).name
        return list((results_folder() / "stamps").glob(f"{name}-*"))

    def _is_stale(self) -> bool:
        """Whether it is known to come from earlier data or weights."""
        model = self.artifact.weights
        has_revision = model and self.about.revision and staleness.recorded(model) and model.output.exists()
        if model and has_revision and self.about.revision != model.read().revision:
            return True
        stamps = self._stamps()
        return (
            len(stamps) > 1
            and self.output.exists()
            and self.output.stat().st_mtime < max(stamp.stat().st_mtime for stamp in stamps)
        )

    def _may_differ_today(self) -> bool:
        """If so, it is made again from the caches. With `stored_only` it is shown as it is."""
        artifact = self.artifact
        if len(self._stamps()) > 1:  # the data has changed once, and dates can't be trusted to say what came after
            return True
        faults = tally.faults if (tally := self.about.replies.get(artifact.place)) else {}
        # Cut-off reasoning was read as a list of attributes.
        if "refused" in faults or ("cut off" in faults and artifact.stage.name == "attributes"):
            return True
        if artifact.unhashed.function:  # nothing recorded the modules that it imports
            with suppress(CirclesError):
                return len(plugins.code_hashes(artifact.unhashed.function)) > 1
        if any(UNNAMED in role for role in artifact.recipes):  # `auto` has gained a candidate
            return True
        if artifact.weights:
            fields = artifact.weights.settings.fields
            return caches.had_letter_rule(self.cache, fields | {"revision": fields["revision"] or "", "version": 1})
        return artifact.stage.method_version(artifact) > 1  # every method began at version 1

    def _name_the_server(self) -> None:
        """5c866ee noted no date, and gave the client's CPU as the device of a server's replies."""
        if self.artifact.weights and self.artifact.weights.settings.fields["backend"] == "openai":
            self.about.made_with = [
                origin if origin.date else Origin.restored(provenance.of_server(origin.stored()))
                for origin in self.about.made_with
            ]
