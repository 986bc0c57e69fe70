"""What an `Answerer`'s file holds: the examples with their pictures and vectors, the prompts and the settings."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import msgspec

from circles.api import own_code
from circles.api.session import Session, cell_of
from circles.config.load import load
from circles.datasets.items import Item
from circles.datasets.rendering import Rendered
from circles.models import hub
from circles.models.encoder import EMBEDDING_VERSION
from circles.pipeline import roles
from circles.pipeline.artifacts import LINKS, AnyArtifact
from circles.pipeline.cells import WHOLE_POOL, Cell
from circles.pipeline.records import Decision, Metadata, Revision
from circles.pipeline.saved_vectors import SavedVectors
from circles.pipeline.stages import embeddings, weights
from circles.prompts import templates
from circles.storage import saved_files
from circles.storage.hashing import digest
from circles.storage.saved_files import Saved

KIND = "Answerer"
LOCAL = ("root", "pool", "queries", "findings", "skipped", "in_memory", "layout")  # of a data set
NOT_SAVED = ("image", "references", "paper_references", "fold")  # of an item
# For each subject of `embeddings` that the examples have: its output, and the item's field that decides the vector.
OF_EXAMPLES = {
    "items": ("pool_image", "digest"),
    "questions": ("pool_question", "question"),
    "open questions": ("pool_question", "question"),
}


class Content(msgspec.Struct):
    settings: dict[str, Any]
    code: list[str]  # see `own_code.versions`
    dataset: dict[str, Any]
    examples: Annotated[list[Any], msgspec.Meta(min_length=1)]  # the fields of each `Item`
    questions: list[str]
    revisions: dict[str, str]  # by the key of each model's and encoder's artifact
    decisions: dict[str, Decision]  # what `auto` or `fused` chose, by its artifact's key


def snapshot(session: Session) -> Saved:
    """It stays the same when more examples are added. The pictures are read only when the file is written."""
    dataset, pool, runners = session.dataset, list(session.dataset.pool), session.pipeline.runners
    arrays = {}
    for artifact in _embeddings(session.cell):
        side, field = OF_EXAMPLES[artifact.settings.of]
        if (vectors := session.pipeline.compute(artifact, []).get(side)) is not None:
            revision = runners.revisions[artifact.parent(roles.ENCODER).place].revision
            arrays[_array_name(artifact, revision)] = SavedVectors.of(field, pool, vectors).vectors
    config = load([], settings := _settings(session.cell))
    decision = session.decision
    content = Content(
        settings=settings,
        code=own_code.versions(config),
        dataset={field.name: getattr(dataset, field.name) for field in fields(dataset) if field.name not in LOCAL}
        | {"classes": list(dataset.classes)},
        examples=_records(pool, with_columns=bool(session.cell.method.function)),
        questions=sorted(session.questions),
        revisions={place[-12:]: pinned.revision for place, pinned in runners.revisions.items()},
        decisions={cell_of(config).predictions.parent(roles.CHOICE).key: decision} if decision else {},
    )
    return Saved(msgspec.structs.asdict(content), arrays, _Pictures(dataset, pool))


def restore(file: Path, cache: Path, model: Any, changes: Mapping[str, Any], trust_code: bool) -> Session:
    """`model` and `changes` replace what the file says."""
    saved = saved_files.read(file, KIND, with_room=True)
    try:
        content = msgspec.convert(saved.content, Content)
        for record in content.examples:
            record["image"], record["references"] = record["id"], [record["answer"]]
        facts = content.dataset | {"root": Path(), "pool": content.examples, "queries": []}
        dataset = msgspec.convert(facts, Rendered)
    except (msgspec.ValidationError, KeyError, TypeError):
        raise saved_files.damaged(file) from None
    dataset.in_memory = saved.pictures  # type: ignore[assignment]  # Added images go into a mapping in front of it.
    config = load([], content.settings | {"cache_dir": cache} | dict(changes), model=model)
    if not trust_code:
        own_code.require_harmless(config, content.code, [model, changes], file)
    session = Session.on_its_pool(cell_of(config), dataset, config.cache_dir)
    session.questions = set(content.questions)
    _restore_what_is_learned(session, content, saved, file)
    return session


def _restore_what_is_learned(session: Session, content: Content, saved: Saved, file: Path) -> None:
    """What does not fit today's encoder or settings is left, and is computed again from the pictures."""
    pipeline, revisions = session.pipeline, {}
    for artifact in session.cell.predictions.lineage(links=LINKS):
        if artifact.stage is weights.STAGE and artifact.key in content.revisions:
            entry, revision = weights.entry_of(artifact), content.revisions[artifact.key]
            if entry.has_weights and not hub.is_local(entry):
                pipeline.runners.revisions[artifact.place] = Revision(revision=revision)
            else:
                revision = hub.local_revision(entry)
            revisions[artifact.place] = revision
        elif decision := content.decisions.get(artifact.key):
            pipeline.outputs[artifact.place] = decision, Metadata()
    for artifact in _embeddings(session.cell):
        name = _array_name(artifact, revisions.get(artifact.parent(roles.ENCODER).place))
        if name in saved.arrays:
            try:
                vectors = SavedVectors.restored(
                    OF_EXAMPLES[artifact.settings.of][1], session.dataset.pool, saved.arrays[name]
                )
            except ValueError:
                raise saved_files.damaged(file) from None
            pipeline.runners.saved[artifact.place] = vectors


def _embeddings(cell: Cell) -> list[AnyArtifact]:
    lineage = cell.predictions.lineage(links=LINKS)
    return [part for part in lineage if part.stage is embeddings.STAGE and part.settings.of in OF_EXAMPLES]


def _array_name(artifact: AnyArtifact, revision: str | None) -> str:
    """Equal only for vectors that the encoder would give again."""
    side, _ = OF_EXAMPLES[artifact.settings.of]
    return f"{side}-{digest(artifact.parent(roles.ENCODER).key, revision, EMBEDDING_VERSION)[:12]}"


def _settings(cell: Cell) -> dict[str, Any]:
    """The cell as a config. Its entries hold a placeholder for each key."""
    settings, model = cell.settings.model_dump(mode="json") | WHOLE_POOL, cell.model
    if model:
        if isinstance(cell.settings.prompts, str):
            model = model.model_copy(update={"prompts": cell.settings.prompts})
        settings["prompts"] = templates.load(cell.settings.prompts, model.prompts, cell.settings.prompt_wording)
    else:
        settings["prompts"] = None
    # The settings have the entry's changes already, and a keyword of `load` must win over them.
    method = cell.method.model_dump(mode="json") | {"settings": dict(cell.parameters)}
    settings |= {
        "datasets": [{"name": cell.dataset.name, "path": ".", "task": cell.dataset.task}],
        "models": [model.model_dump(mode="json")] if model else [],
        "methods": [method],
    }
    relative: dict[str, Any] = _from_working_folder(settings)
    return relative


def _from_working_folder(value: Any, key: str = "") -> Any:
    """The paths of a user's code and weights, relative where they lie in the working folder, so that both can move."""
    if isinstance(value, dict):
        return {name: _from_working_folder(inner, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_from_working_folder(inner, key) for inner in value]
    if key in ("function", "backend", "model") and isinstance(value, str) and Path(value).is_relative_to(Path.cwd()):
        return f"./{Path(value).relative_to(Path.cwd())}"
    return value


def _records(pool: list[Item], with_columns: bool) -> list[dict[str, Any]]:
    """A table's further columns may be private, and only a user's method reads them."""
    from circles.reporting.privacy import short_ids

    short = short_ids(item.id for item in pool)
    left_out = NOT_SAVED if with_columns else (*NOT_SAVED, "extras")
    defaults = {field.name: field.default for field in fields(Item) if field.name not in left_out}
    records = [
        {name: value for name, usual in defaults.items() if (value := getattr(item, name)) != usual} for item in pool
    ]
    taken = {item.id for item in pool}
    for record in (record for record in records if record["id"] in short):
        name = short[record["id"]]
        while name in taken:  # as when an earlier file's example had the same name
            name += "'"
        taken.add(name)
        record["id"] = name
    return records


class _Pictures(Mapping[str, bytes]):
    def __init__(self, dataset: Rendered, pool: list[Item]) -> None:
        self._dataset, self._items = dataset, {item.digest: item for item in pool}

    def __getitem__(self, key: str) -> bytes:
        return self._dataset.picture(self._items[key]).content()

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)
