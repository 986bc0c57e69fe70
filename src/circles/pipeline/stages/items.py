"""Reads and checks a data set, and lists its pool and queries."""

import logging
from collections.abc import Iterator
from dataclasses import MISSING, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from circles.datasets.items import Dataset, Item, Task
from circles.errors import CirclesError
from circles.pipeline.artifacts import AnyArtifact, Artifact, Stage
from circles.pipeline.outputs import Output
from circles.pipeline.records import Metadata, Stored
from circles.pipeline.stages.sources import entry_of
from circles.storage.files import read_jsonl, write_jsonl
from circles.storage.hashing import digest

if TYPE_CHECKING:
    from circles.pipeline.job import Job

log = logging.getLogger("circles")
Sides = tuple[list[Item], list[Item]]  # the pool and the queries
NOT_STORED = ("root", "pool", "queries", "findings", "in_memory", "is_preset", "columns_beside", "dropped")


class ItemSettings(Stored):
    limit: int | None
    exif: str
    bad_images: str
    seed: int | None = None


class Facts(Stored):
    """What is known of a data set without reading its items."""

    task: Task
    queries: int
    varied_questions: bool
    root_is_parent: bool  # the root is kept relative to the data's place, which may move
    notes: list[str]
    shortcut: str = ""


def prepared(artifact: Artifact[ItemSettings, Any], place: Path, cache: Path, listed: Dataset | None = None) -> Dataset:
    from circles.datasets.loading import prepare

    settings = artifact.settings
    return prepare(
        entry_of(artifact),
        place,
        cache,
        seed=settings.seed or 0,
        limit=settings.limit,
        exif=settings.exif,
        bad_images=settings.bad_images,
        listed=listed,
    )


def load(artifact: Artifact[ItemSettings, Any], cache: Path, about: Metadata) -> Dataset:
    """Loads the data, and notes its fingerprint in `about`.

    Both come from one listing, and the fingerprint first. So whatever changes meanwhile, the next run notices it.
    """
    from circles.datasets import sources

    entry, place = entry_of(artifact), Path(artifact.source.unhashed.place)
    listed = sources.read(entry, place, cache)
    files = sources.files_of(entry, place, cache, listed)
    about.stamps, about.state = files.stamps, files.fingerprint(cache)
    return prepared(artifact, place, cache, listed)


def items(job: "Job[ItemSettings]") -> Sides:
    from circles.datasets.loading import require_sound

    name, place = entry_of(job.artifact).name, Path(job.artifact.source.unhashed.place)
    dataset = load(job.artifact, job.runners.cache, job.about)
    require_sound(dataset, name)
    if not dataset.queries:
        raise CirclesError(f"{name} has no queries. Give it a test split, or a `holdout` above 0.")
    log.info("%s: %d examples, %d queries.", name, len(dataset.pool), len(dataset.queries))
    for note in dataset.notes:
        log.warning("%s: %s", name, note)
    facts = Facts(
        task=dataset.task,
        queries=len(dataset.queries),
        varied_questions=len({item.question for item in dataset.pool}) > 1,
        root_is_parent=dataset.root != place,
        notes=dataset.notes,
    )
    rest = {field.name: getattr(dataset, field.name) for field in fields(Dataset) if field.name not in NOT_STORED}
    job.about.dataset, job.about.lay = rest | facts.stored(), digest(str(place))
    return dataset.pool, dataset.queries


def facts_of(artifact: AnyArtifact) -> Facts:
    return Facts.restored(artifact.about().dataset or {})


def read_dataset(artifact: Artifact[ItemSettings, Sides]) -> Dataset:
    stored, place = artifact.about().dataset or {}, Path(artifact.source.unhashed.place)
    root = place.parent if Facts.restored(stored).root_is_parent else place
    dataset = msgspec.convert(stored | {"root": root, "pool": [], "queries": []}, Dataset)
    dataset.pool, dataset.queries = artifact.read()
    dataset.is_preset = bool(entry_of(artifact).preset)
    return dataset


def _read(file: Path) -> Sides:
    pool: list[Item] = []
    queries: list[Item] = []
    for record in read_jsonl(file):
        (pool if record.pop("split") == "pool" else queries).append(msgspec.convert(record, Item))
    return pool, queries


def _records(sides: Sides) -> Iterator[dict[str, Any]]:
    # An empty field is left out, but for the answer.
    defaults = {field.name: MISSING if field.default is None else field.default for field in fields(Item)}
    for split, side in zip(("pool", "query"), sides, strict=True):
        for item in side:
            yield {"split": split} | {
                name: value for name, default in defaults.items() if (value := getattr(item, name)) != default
            }


def _fingerprint(artifact: AnyArtifact, cache: Path, last: Metadata) -> str | None:
    from circles.datasets import sources

    entry, place = entry_of(artifact), artifact.source.unhashed.place
    if sources.is_present(entry, Path(place)):
        files = sources.files_of(entry, Path(place), cache)
        return last.state if files.stamps == last.stamps else files.fingerprint(cache)
    if not sources.is_fetched(entry) and last.lay not in (None, digest(place)):
        raise CirclesError(
            f"{entry.name}: there is no {place}. Correct it, or set `stored_only: true` to do without the data."
        )
    return None


STAGE = Stage(
    "items",
    ItemSettings,
    Output("items.jsonl", _read, lambda file, sides: write_jsonl(file, _records(sides or ([], [])))),
    items,
    opens_images=True,
    version=2,
    watch=_fingerprint,
)
