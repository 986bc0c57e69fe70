"""Says whether an artifact is current. Content decides, never a file's date.

An artifact's name covers its settings. Its `about.json` records the rest: the digest of its output, the digests of
its inputs, the version of its stage, and the fingerprint of any data or user's code behind it.
"""

from contextlib import suppress
from pathlib import Path

from circles import plugins
from circles.errors import CirclesError
from circles.pipeline import roles
from circles.pipeline.artifacts import AnyArtifact
from circles.pipeline.records import Metadata
from circles.storage.fingerprint import content_digests
from circles.storage.hashing import digest

DAMAGED = "is damaged, or was edited"
NOT_MADE = "has not been made"
LARGE_BYTES = 2**22  # the cache remembers the hash of a larger output
ONLY_SHOWN = ("notes", "skipped", "root_is_parent")  # facts of a data set that no later stage computes with
# These keys of a model decide which prompts are refused, and whether a refused or cut-off reply is scored.
LIMITS = ("context", "max_images", "image_tokens", "pixels_per_token", "refused", "cut_off")
LIMITED_FAULTS = {"refused", "filtered", "cut off"}


def digest_of(output: Path, about: Metadata, cache: Path | None = None) -> str:
    """Covers the output, and those facts of `about.json` on which later stages depend."""
    (content,) = content_digests([str(output.absolute())], cache if output.stat().st_size > LARGE_BYTES else None)
    facts = {key: value for key, value in (about.dataset or {}).items() if key not in ONLY_SHOWN}
    return digest(content, about.not_applicable, facts)


def version_of(artifact: AnyArtifact, about: Metadata) -> str:
    seen: set[str] = set()
    in_memory = [part for recipe in artifact.recipes.values() for part in recipe.lineage(seen) if not part.stage.watch]
    versions: list[object] = [(part.stage.version, part.stage.method_version(part)) for part in (artifact, *in_memory)]
    # A refusal is never cached, so an output that has one may be another under other limits.
    if (tally := about.replies.get(artifact.place)) and LIMITED_FAULTS & tally.faults.keys():
        versions.append([artifact.parent(roles.MODEL).unhashed.entry.get(key) for key in LIMITS])
    return digest(*versions)[:12]


def code_of(artifact: AnyArtifact) -> str | None:
    return plugins.code_version(artifact.unhashed.function) if artifact.unhashed.function else None


def recorded(artifact: AnyArtifact) -> Metadata | None:
    """What the artifact noted when it was made, or None if that is missing or damaged."""
    with suppress(CirclesError):
        if (about := artifact.about()).digest:
            return about
    return None


def input_digests(artifact: AnyArtifact) -> dict[str, str]:
    abouts = {parent.place: recorded(parent) for parent in artifact.reads()}
    return {place: str(about.digest) for place, about in abouts.items() if about}


def require_intact(artifact: AnyArtifact, cache: Path | None) -> None:
    """For a job's input. Planning has checked it, but the job may have waited for hours since."""
    about = recorded(artifact)
    if not (about and artifact.output.exists() and about.digest == digest_of(artifact.output, about, cache)):
        raise CirclesError(f"{artifact.output} is missing or {DAMAGED}. Run the same command again.")


class Staleness:
    """The one judge of artifacts. It remembers its answers, so use a new one after any job has run.

    With `stored_only`, nothing but scores can be made again. The other artifacts then only have to be intact and to
    fit together, whatever has become of the data and of circles since.
    """

    def __init__(self, cache: Path, stored_only: bool = False) -> None:
        self.cache, self.stored_only = cache, stored_only
        self._reasons: dict[str, str | None] = {}
        self._outdated_parents: dict[str, AnyArtifact] = {}  # where one is the reason
        self._abouts: dict[str, Metadata | None] = {}

    def why_outdated(self, artifact: AnyArtifact) -> str | None:
        """None if it is current. An output that was only deleted is current, and is made when a job needs it."""
        if artifact.place not in self._reasons:
            self._reasons[artifact.place] = self._judge(artifact)
        return self._reasons[artifact.place]

    def first_cause(self, outdated: AnyArtifact) -> str:
        """A sentence about the earliest file behind an outdated artifact that is outdated itself."""
        reason, parent = self.why_outdated(outdated), self._outdated_parents.get(outdated.place)
        return self.first_cause(parent) if parent else f"{outdated.output} {reason}"

    def about(self, artifact: AnyArtifact) -> Metadata | None:
        if artifact.place not in self._abouts:
            self._abouts[artifact.place] = recorded(artifact)
        return self._abouts[artifact.place]

    def can_be_made(self, artifact: AnyArtifact) -> bool:
        return artifact.stage.from_results or not self.stored_only

    def _judge(self, artifact: AnyArtifact) -> str | None:
        if not (about := self.about(artifact)):
            return DAMAGED if artifact.output.exists() else NOT_MADE
        cache = None if self.stored_only else self.cache
        if artifact.output.exists() and about.digest != digest_of(artifact.output, about, cache):
            return DAMAGED
        if reason := self._changed_input(artifact, about):
            return reason
        if self._has_its_code(artifact) and about.code != code_of(artifact):
            return f"was made before {artifact.unhashed.function} or a module that it imports was edited"
        if not self.can_be_made(artifact):
            return None
        if about.version != version_of(artifact, about):
            return "was made by another version of circles, or under other limits of the model"
        if artifact.stage.watch and artifact.stage.watch(artifact, self.cache, about) not in (None, about.state):
            return "was made from files that have changed since"
        return None

    def _changed_input(self, artifact: AnyArtifact, about: Metadata) -> str | None:
        for parent in artifact.reads():
            reason = self.why_outdated(parent)
            if not self.can_be_made(artifact):
                # An export leaves out the steps in between, and scores are made again without changing a prediction.
                is_lost = reason == DAMAGED or not parent.output.exists()
                if is_lost or parent.stage.from_results:
                    continue
            if reason:
                self._outdated_parents[artifact.place] = parent
                return f"was made from {parent.output}, which is outdated"
            if (parent_about := self.about(parent)) and parent_about.digest != about.inputs.get(parent.place):
                return f"was made from another {parent.output} than the one that is there now"
        return None

    def _has_its_code(self, artifact: AnyArtifact) -> bool:
        """With `stored_only`, the file of a user's method may be absent, or be a later version with other results."""
        if not (artifact.unhashed.function and self.stored_only):
            return bool(artifact.unhashed.function)
        with suppress(CirclesError):
            identity = plugins.identity(artifact.unhashed.function)
            return artifact.stage.from_results or bool(identity == artifact.settings.code)
        return False
