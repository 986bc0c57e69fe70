"""Hands a grid's row over to an `Answerer`: a config with the grid's entries, and a line of Python that picks the row.

The line holds only names, so a report can show it. Paths and addresses stand in the config, which is never sent.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from circles.config.settings import Settings
from circles.pipeline.artifacts import NO_MODEL, results_folder
from circles.pipeline.stages.experiments import CellList, RowLabels

if TYPE_CHECKING:
    from circles.experiments.plan import Experiment

ONLY_NAMED = ("encoder", "image_encoders", "prompts")  # A row's label names these settings, but does not hold them.


def config_file(name: str) -> Path:
    return results_folder() / "answerers" / f"{name}.yaml"


def config_of(experiment: "Experiment") -> dict[str, Any]:
    config, labels = experiment.config, [row.labels for row in experiment.rows]
    datasets, models, methods = {}, {}, {}
    for row, (name, keywords) in zip(experiment.rows, _picks(labels), strict=True):
        cell = row.cells[0]
        # An application uses every labelled row. A preset's `holdout` also says which split to use, so it stays.
        unsplit = {"folds", *(["holdout"] if cell.dataset.path else [])}
        datasets[cell.dataset.name] = cell.dataset.model_dump(mode="json", exclude=unsplit)
        if cell.model:
            models[cell.model.name] = cell.model.model_dump(mode="json")
        changed = (cell.method.settings.keys() | row.varied.keys()) - keywords.keys()
        settings = cell.settings.model_dump(mode="json", include=changed) | dict(cell.parameters)
        methods[name] = cell.method.model_dump(mode="json", exclude_none=True) | {"name": name, "settings": settings}
    folders = {key: str(getattr(config, key).absolute()) for key in ("cache_dir", "data_dir")}
    entries = {"datasets": datasets, "models": models, "methods": methods}
    settings = config.model_dump(mode="json", include=set(Settings.model_fields))
    return {key: list(named.values()) for key, named in entries.items()} | settings | folders


def python_for(spec: CellList, position: int) -> str:
    """An expression that makes the `Answerer` of the row at that position."""
    row, (method, keywords) = spec.rows[position], _picks(spec.rows)[position]
    arguments = {"model": row.model} if row.model != NO_MODEL else {}
    arguments |= {"method": method, **keywords, "config": config_file(spec.name).as_posix()}
    named = ", ".join(f"{key}={_literal(value)}" for key, value in arguments.items())
    return f"circles.Answerer({_literal(row.dataset)}, {named})"


def _picks(rows: Sequence[RowLabels]) -> list[tuple[str, dict[str, Any]]]:
    """Per row, its method's name in the config, and its keywords. What no keyword can say gets a numbered method."""
    numbers, picks = dict[str, int](), []
    for row in rows:
        keywords = {
            key: value for key, value in row.varied.items() if key in Settings.model_fields and key not in ONLY_NAMED
        }
        rest = repr([pair for pair in row.varied.items() if pair[0] not in keywords])
        is_plain = len(keywords) == len(row.varied)
        picks.append(
            (row.method if is_plain else f"{row.method} {numbers.setdefault(rest, len(numbers) + 1)}", keywords)
        )
    return picks


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) and value.isprintable() else repr(value)
