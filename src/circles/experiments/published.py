"""Finds our cells that correspond to the paper's published values, and names how they deviate from the paper's."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from msgspec import structs

from circles.common.presets import presets
from circles.config.load import load, project_folder
from circles.experiments.names import as_in_yaml
from circles.experiments.plan import Row, plan_experiments
from circles.models.entries import ModelEntry
from circles.pipeline.cells import Cell
from circles.pipeline.stages.experiments import ListedRow

Published = dict[str, float]
DATASETS = ("cub", "flowers", "okvqa", "vizwiz", "scienceqa")
MODELS = ("gemma3-4b", "gemma3-12b", "gemma3-27b", "qwen2.5-vl-3b", "qwen2.5-vl-7b")
# A cell that differs in these settings still measures the same thing. Any other setting makes it another method.
TOLERATED = (
    *("limit", "seed", "encoder", "image_encoders", "exif", "bad_images", "duplicates", "scoring"),
    *("prompts", "prompt_wording", "wording", "answers", "order", "turns"),
)


@cache
def _lines() -> dict[str, list[Any]]:
    return dict(yaml.safe_load(Path(__file__).with_name("published.yaml").read_text()))


def count() -> int:
    """How many values the paper published. A value counts in each table that prints it."""
    return sum(len(metrics) for lines in _lines().values() for *_, values in lines for metrics in values.values())


def published_rows() -> Iterator[tuple[str, Row, Published]]:
    """Each row of paper.yaml that the paper gives values for, with its table or figure."""
    paper = plan_experiments(load([project_folder() / "workflow/configs/paper.yaml"]))
    for source, lines in _lines().items():
        rows = [(row.labels, row) for row in paper[source].rows]
        for model, method, settings, values in lines:
            for labels, row in rows:
                if (
                    (labels.model, labels.method) == (model, method)
                    and settings.items() <= row.varied.items()
                    and labels.dataset in values
                ):
                    yield source, row, values[labels.dataset]


def _paper_model(model: ModelEntry | None) -> str | None:
    """Which of the paper's models this is, by the name of its weights. A folder may also say so by its preset."""

    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", name.rpartition("/")[2]).casefold()

    for preset in MODELS if model else ():
        assert model
        is_folder = model.preset == preset and model.has_weights and Path(model.model).is_absolute()
        if is_folder or letters(model.model) in (letters(preset), letters(presets()["models"][preset]["model"])):
            return preset
    return None


def is_of_the_paper(cell: Cell) -> bool:
    """Whether the cell has one of the paper's models, and one of its data sets in the official split."""
    is_official = cell.dataset.holdout is None and not cell.dataset.folds
    return cell.dataset.preset in DATASETS and is_official and bool(_paper_model(cell.model))


def compared(rows: Iterable[Row]) -> Iterator[tuple[Row, ListedRow]]:
    """For each published row that has a counterpart among ours, the counterpart with the fewest deviations."""
    # Further seeds only repeat the first.
    first_seeds = (Row(row.cells[: len(row.cells) // row.seeds], row.varied) for row in rows)
    ours = {(row.cells[0].metrics.key, len(row.cells)): row for row in first_seeds if is_of_the_paper(row.cells[0])}
    if not ours:
        return
    published = list(published_rows())
    samples = {(row.labels.dataset, row.labels.model): row.cells[0] for _, row, _ in published}
    counterparts: dict[tuple[str, bool], list[Row]] = {}
    for row in ours.values():
        cell = row.cells[0]
        if sample := samples.get((str(cell.dataset.preset), str(_paper_model(cell.model)))):
            settings = cell.settings.changed({key: getattr(sample.settings, key) for key in TOLERATED})
            as_in_paper = replace(cell, dataset=sample.dataset, model=sample.model, settings=settings, metric=None)
            # Equal hashes mean that the cells and all their ancestors have equal settings.
            counterparts.setdefault((as_in_paper.metrics.key, len(row.cells) > 1), []).append(row)
    for source, theirs, values in published:
        if candidates := counterparts.get((theirs.cells[0].metrics.key, len(theirs.cells) > 1)):
            row, deviations = min(
                ((row, _deviations(row, theirs)) for row in candidates), key=lambda pair: len(pair[1])
            )
            listed = structs.replace(
                theirs.listed(),
                metrics=row.listed().metrics,
                source=source,
                published={metric: float(value) for metric, value in values.items()},
                queries=presets()["datasets"][theirs.labels.dataset]["queries"],
                deviations=deviations,
            )
            yield row, listed


def _deviations(row: Row, published: Row) -> list[str]:
    ours, theirs = row.cells[0], published.cells[0]
    assert ours.model and theirs.model
    found = [
        _shown(key, value)
        for key in TOLERATED
        if (value := getattr(ours.settings, key)) != getattr(theirs.settings, key)
        and replace(theirs, settings=theirs.settings.changed({key: value})).metrics.key != theirs.metrics.key
    ]
    keys = {*ours.model.hashed_fields(), *theirs.model.hashed_fields(), "max_tokens"} - {"name"}
    keys |= {"prompts"} if ours.settings.prompts is None else set()
    found += [
        _shown(key, value)
        for key in sorted(keys)
        if (value := getattr(ours.model, key, None)) != getattr(theirs.model, key, None)
    ]
    found += ["a served model"] if ours.model.runs_on.remote else []
    found += [
        _shown(key, value) for key, value in ours.dataset.identity().items() if key not in theirs.dataset.identity()
    ]
    return found + [f"repeats: {len(row.cells)}"] * (len(row.cells) != len(published.cells))


def _shown(key: str, value: Any) -> str:
    """A mapping may hold a secret and a path a user's name, so neither is spelled out."""
    if isinstance(value, dict):
        return f"other {key}"
    values = value if isinstance(value, list) else [value]
    texts = (as_in_yaml(getattr(item, "name", item)) for item in values)
    return f"{key}: {', '.join(Path(text).name if Path(text).is_absolute() else text for text in texts)}"
