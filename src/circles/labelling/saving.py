"""Saves a labeller as vectors and labels, so that it needs neither the examples' photos nor the cache."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from circles.api import own_code
from circles.api.session import Session, cell_of
from circles.config.load import load as load_config
from circles.config.load import merged
from circles.config.schema import Config
from circles.datasets.items import Item
from circles.datasets.rendering import Rendered, Rendering
from circles.errors import CirclesError
from circles.labelling.embedded import CLASSIFIER, Embedded, Embedder
from circles.labelling.examples import Setup
from circles.labelling.fits import Fits
from circles.labelling.folder import Folder, read_folder
from circles.labelling.start import Start
from circles.labelling.state import State
from circles.methods.items import Joiner
from circles.storage import saved_files
from circles.storage.hashing import digest
from circles.storage.outputs import Output

KIND = "Labeller"
SAVED_SETTINGS = {"encoder", "image_encoders", "exif", "seed"}


class Progress(NamedTuple):
    classes: list[str]
    answers: dict[int, str | None]  # by the image's row in the folder
    checks: dict[int, int]  # by row, in the order of drawing: from how many images each was drawn


@dataclass(frozen=True)
class Content:
    settings: dict[str, Any]
    encoders: list[str]  # what identifies each encoder's weights
    code: list[str]  # the hashes of the user's own encoders
    first_classes: list[str]
    classes: list[str]
    descriptions: dict[str, str]
    rendering: Rendering
    max_side: int
    group: str | None
    question: str
    coverage: float
    review_below: float
    examples: list[Item]
    files: list[bytes]  # a file's name need not be valid text
    faults: dict[int, str]  # by the position in `files`
    images: list[Item]  # the other files
    answers: dict[int, str | None]
    checks: dict[int, int]
    drawn_from: str  # a hash of the whole folder
    dropped: dict[str, str]


def output(file: Path, cache: Path, option: str = "file", inputs: Iterable[str | Path] = ()) -> Output:
    return saved_files.output(file, KIND, cache, option, inputs)


def save(target: Output, state: State, checks: Mapping[int, int], with_folder: bool = True) -> None:
    """Without the folder, only its answered images and spot checks are kept."""
    start, dataset = state.start, state.start.session.dataset
    if state.other_method:
        raise CirclesError(
            f"Only the method {CLASSIFIER} can be saved without the photos, and the labels come from "
            f"{state.other_method.name}. Choose {CLASSIFIER}, or save an Answerer, which holds the photos."
        )
    _ = start.learner, state.assessment  # so that their fits are among those that are saved
    rows = list(range(len(start.images)) if with_folder else dict.fromkeys([*state.answers, *checks]))
    images, place = start.images.take(rows), {row: place for place, row in enumerate(rows)}
    files = start.folder.files if with_folder else [f"answer {place}" for place in range(len(rows))]
    settings = start.session.cell.settings.model_dump(mode="json", include=SAVED_SETTINGS)
    content = Content(
        settings,
        start.embedder.identities,
        own_code.versions(_encoders_of(load_config([], settings))),
        start.classes,
        list(state.classes),
        dataset.descriptions,
        start.folder.rendering,
        dataset.max_side,
        start.folder.group,
        start.question,
        start.coverage,
        start.review_below,
        [_bare(item, f"example {row + 1}") for row, item in enumerate(start.given.items)],
        list(map(os.fsencode, files)),
        {place: start.folder.faults[file] for place, file in enumerate(files) if file in start.folder.faults},
        [_bare(item, "") for item in images.items],
        {place[row]: label for row, label in state.answers.items()},
        {place[row]: count for row, count in checks.items()},
        digest(sorted(start.rows_of)),
        dataset.dropped,
    )
    assert start.embedder.joiner
    arrays = {
        "examples": start.given.vectors,
        "images": images.vectors,
        "names": np.stack([start.embedder.names[label] for label in state.classes]),
        "joiner": start.embedder.joiner.weights,
    }
    arrays |= {f"fits/{key}/{name}": array for key, fit in start.fits.used.items() for name, array in fit.items()}
    saved_files.write(target, KIND, saved_files.Saved(msgspec.to_builtins(content), arrays))


def load(
    file: Path,
    new_files: Sequence[str] | None,
    settings: Mapping[str, Any],
    config_files: Sequence[Path] = (),
) -> tuple[Start, Progress]:
    saved, settings = saved_files.read(file, KIND), dict(settings)
    try:
        content = msgspec.convert(saved.content, Content, str_keys=True)
        examples, images, names, weights = (saved.arrays[key] for key in ("examples", "images", "names", "joiner"))
    except (msgspec.ValidationError, KeyError):
        raise saved_files.damaged(file) from None
    coverage, review_below, group = (
        settings.pop(key, getattr(content, key)) for key in ("coverage", "review_below", "group")
    )
    classes = {label: content.descriptions.get(label) for label in content.first_classes}
    is_trusted, given_settings = (
        settings.pop("trust_code", False),
        [settings, merged(config_files, None).get("encoder")],
    )
    settings = {key: content.settings[key] for key in SAVED_SETTINGS & content.settings.keys()} | settings
    # The saved examples take the place of a config's data.
    setup = Setup([{"name": "saved", "path": "."}], (), CLASSIFIER, None, config_files, settings, group)
    if not is_trusted:
        own_code.require_harmless(_encoders_of(setup.configs[0]), content.code, given_settings, file)
    cell = cell_of(setup.configs[0]).on_its_pool()
    dataset = Rendered(
        Path.cwd(),
        "classification",
        content.examples,
        [],
        list(classes),
        max_side=content.max_side,
        apply_exif=cell.settings.exif == "apply",
        descriptions=content.descriptions,
        rendering=content.rendering,
        dropped=content.dropped,
    )
    session = Session(cell, dataset, setup.cache)
    session.pipeline.runners.reduces_photos = True
    embedder = Embedder(session, Joiner(weights), dict(zip(content.classes, names, strict=True)), content.encoders)
    files = list(map(os.fsdecode, content.files))
    readable = [name for place, name in enumerate(files) if place not in content.faults]
    items = [
        replace(item, id=name, image=os.path.abspath(name)) for item, name in zip(content.images, readable, strict=True)
    ]
    faults = {files[place]: fault for place, fault in content.faults.items()}
    folder = Folder(files, Embedded(items, images), faults, content.rendering, content.group)
    given, progress = Embedded(content.examples, examples), Progress(content.classes, content.answers, content.checks)
    if new_files is not None:
        earlier, folder = folder, read_folder(new_files, session, embedder, content.question, setup.entries[0])
        further, progress = _carried_over(progress, earlier.images, folder.images, content.drawn_from)
        given = given.followed_by(further)
        if further:
            session.dataset.classes = content.classes
    fits: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for name, array in saved.arrays.items():
        if name.startswith("fits/"):
            fits[name.split("/")[1]][name.split("/")[2]] = array
    start = Start(session, embedder, Fits(setup.cache, fits), given, folder, content.question, coverage, review_below)
    return start, progress


def _encoders_of(config: Config) -> Config:
    return config.model_copy(update={"models": [], "methods": []})


def _carried_over(progress: Progress, earlier: Embedded, now: Embedded, drawn_from: str) -> tuple[Embedded, Progress]:
    """An answer follows its image's content into the new folder. The other answers become examples."""
    row_of = {item.digest: row for row, item in reversed(list(enumerate(now.items)))}
    moved = {row: row_of[item.digest] for row, item in enumerate(earlier.items) if item.digest in row_of}
    # Spot checks are a random sample only of the folder that they were drawn from. Elsewhere they are examples.
    is_same = digest(sorted(row_of)) == drawn_from
    moved = {
        row: place
        for row, place in moved.items()
        if is_same or not (row in progress.checks and progress.answers.get(row))
    }
    gone = [row for row, label in progress.answers.items() if label and row not in moved]
    further = [
        replace(
            _bare(earlier.items[row], f"answer {row + 1}"),
            answer=progress.answers[row],
            label_source="sampled" if row in progress.checks else "reviewed",
        )
        for row in gone
    ]
    answers = {moved[row]: label for row, label in progress.answers.items() if row in moved}
    checks = {moved[row]: count for row, count in progress.checks.items()} if is_same else {}
    return Embedded(further, earlier.vectors[gone]), Progress(progress.classes, answers, checks)


def _bare(item: Item, name: str) -> Item:
    """Without its path and the data's further columns."""
    return replace(item, id=name, image="", references=(), paper_references=(), traits=(), extras=())
