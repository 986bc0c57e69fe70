"""A paper's methods paragraph, written from what was run."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from circles.config.settings import Settings
from circles.experiments import results
from circles.experiments.names import ORACLE_MARK, Names
from circles.experiments.plan import Experiment, Row
from circles.pipeline import roles
from circles.pipeline.artifacts import AnyArtifact
from circles.pipeline.cells import Cell
from circles.pipeline.stages import items, sources, weights
from circles.storage.hashing import digest
from circles.storage.provenance import SERVER

ANSWERS = {
    "constrained": "Where labels form a closed set, decoding was restricted to them",
    "free": "Decoding was unrestricted",
    "likelihood": "Where labels form a closed set, the likeliest was taken",
    "calibrated": "Where labels form a closed set, the likeliest was taken after contextual calibration",
}
SCORING = {
    "standard": "normalised and matched against all references",
    "paper": "scored by the rules of the CIRCLES paper",
}
STATISTICS = (
    "Intervals are 95% Wilson intervals. Methods are compared on the same queries, with McNemar's mid-p test, or a "
    "paired t-test for means over seeds or repeats, and Holm's correction within each table. Queries that share an "
    "image, or near-copies of one, count as one cluster."
)
DESCRIBED = {  # the settings that have a sentence of their own
    *("encoder", "image_encoders", "limit", "shots", "counterfactual_shots", "attributes"),
    *("prompts", "temperature", "answers", "scoring", "seed"),
}


def paragraph(experiments: Sequence[Experiment]) -> str:
    config, cells = experiments[0].config, [cell for experiment in experiments for cell in experiment.cells]
    shown, computed = Names(config.display_names), results.computed(cell.predictions for cell in cells)
    datasets, all_weights = (
        [artifact for artifact in computed if artifact.stage is stage] for stage in (items.STAGE, weights.STAGE)
    )
    models, encoders = (
        [artifact for artifact in all_weights if artifact.unhashed.is_model == wanted] for wanted in (True, False)
    )
    defaults = _values(Settings())
    changed = {key: value for key, value in _values(config).items() if value != defaults[key] and key not in DESCRIBED}
    sentences = [
        _software(computed),
        f"We used {_joined(_dataset(artifact, shown) for artifact in datasets)}.",
        f"Answers came from {_joined(_weights(artifact, computed, shown) for artifact in models)}." if models else "",
        f"Images and texts were embedded with {_joined(_weights(artifact, computed, shown) for artifact in encoders)}."
        if encoders
        else "",
        *(_prompting(config, cells) if models else ()),
        f"Answers were {SCORING[config.scoring]}, and the seed was {config.seed}.",
        f"Other settings were at their defaults{f', except {_assignments(changed)}' if changed else ''}.",
        *(_experiment(experiment, shown) for experiment in experiments if experiment.rows),
        STATISTICS,
    ]
    fingerprints = [f"{_name(artifact, shown)}: {_fingerprint(artifact)}" for artifact in datasets]
    heading = "Fingerprints of the images, questions and labels. Results can be merged only where they are equal."
    return "\n".join([" ".join(filter(None, sentences)), "", heading, *fingerprints, ""])


def _software(computed: list[AnyArtifact]) -> str:
    origins = [origin for artifact in computed for origin in artifact.about().made_with]
    abouts = [artifact.about() for artifact in computed]
    stamps = [(origin.commit, origin.date) for origin in origins] + [(about.commit, about.date) for about in abouts]
    versions = sorted({origin.packages.get("circles", results.UNKNOWN) for origin in origins})
    commits = sorted({commit[:12] + commit[40:] for commit, _ in stamps if commit})
    dates = sorted({date for _, date in stamps if date})
    text = f"Results were computed with circles {_joined(versions)}"
    text += f" (commit{'s' * (len(commits) > 1)} {_joined(commits)})" if commits else ""
    text += f" between {dates[0]} and {dates[-1]}" if len(dates) > 1 else f" on {dates[0]}" if dates else ""
    if not all(date for _, date in stamps):
        text += f"; {'part of the work has' if dates else 'the work has'} no recorded commit or date"
    return f"{text}."


def _prompting(config: Settings, cells: list[Cell]) -> list[str]:
    named, own = (None, config.prompts) if isinstance(config.prompts, dict) else (config.prompts, {})
    templates = [f"`{_text(named or cell.model.prompts)}`" for cell in cells if cell.model]
    templates += [f"a `{name}` template of our own" for name in own]
    split = (
        f"Methods that use counterfactual captions found {config.counterfactuals} of them that way, by changing "
        f"{config.attributes} attribute{'s' * (config.attributes > 1)} of the query."
    )
    has_captions = any(artifact.has(roles.CAPTIONS) for cell in cells for artifact in cell.predictions.lineage())
    return [
        f"Unless stated, a prompt had {config.shots} examples.",
        split if has_captions else "",
        f"We used the templates {_joined(templates)}, at temperature {config.temperature:g}.",
        f"{ANSWERS[config.answers]}.",
    ]


def _name(data: AnyArtifact, shown: Names) -> str:
    return shown(sources.entry_of(data).name)


def _dataset(data: AnyArtifact, shown: Names) -> str:
    dataset, limit = items.read_dataset(data), data.settings.limit
    facts = [f"{len(dataset.classes):,} classes"] if dataset.task == "classification" else []
    facts += [f"a pool of {len(dataset.pool):,} examples", f"{len(dataset.queries):,} queries"]
    sampled = " drawn at random" if limit and limit <= len(dataset.queries) else ""
    folds, kept = sources.entry_of(data).folds, any(item.subject_group for item in dataset.pool)
    sampled += f", in {folds}-fold cross-validation" * bool(folds) + ", with no group split" * kept
    return f"{_name(data, shown)} ({', '.join(facts)}{sampled})"


def _fingerprint(data: AnyArtifact) -> str:
    sides = (
        [(item.id, item.digest, item.question, item.references, item.options) for item in split]
        for split in data.read()
    )
    return digest(*sides)[:12]


def _weights(artifact: AnyArtifact, computed: list[AnyArtifact], shown: Names) -> str:
    entry, revision = weights.entry_of(artifact), artifact.read().revision
    users = [user for user in computed if artifact.place in (parent.place for parent in user.inputs.values())]
    origins = [
        origin
        for user in users
        for origin in user.about().made_with
        if (origin.device == SERVER) == entry.runs_on.remote
    ]
    facts = [entry.model.rpartition("/")[2] if entry.model.startswith("/") else entry.model]
    facts += [f"revision {revision[:12]}"] if revision else []
    if entry.runs_on.remote:
        served = sorted({origin.served for origin in origins if origin.served})
        facts += [f"served as {_joined(served)}" if served else "on a server that named no model"]
    else:
        facts += [entry.dtype, entry.backend] if entry.has_weights else ["a back end of our own"]
        facts += [f"on {_joined(sorted({origin.device for origin in origins}))}"] if origins else []
    return f"{shown(entry.name)} ({', '.join(filter(None, facts))})"


def _experiment(experiment: Experiment, shown: Names) -> str:
    rows, numbered = experiment.rows, re.fullmatch(r"(table|figure)(\d+)", experiment.name)
    title = f"{numbered[1].title()} {numbered[2]}" if numbered else f"The experiment `{experiment.name}`"
    varied: dict[str, list[str]] = {}
    for key, value in (pair for row in rows for pair in row.varied.items()):
        varied.setdefault(key, []).append(_text(value))
    text = f"{title} compares {_joined(_method(row, experiment, shown) for row in rows)}"
    text += f" on {_joined(shown(row.labels.dataset) for row in rows)}"
    text += (
        f" with {_joined(models)}"
        if (models := [shown(cell.model.name) for cell in experiment.cells if cell.model])
        else ""
    )
    text += f", at {'; '.join(f'{key} = {_joined(values)}' for key, values in varied.items())}" if varied else ""
    text += f", over {repeats} seeds" if (repeats := max(len(row.cells) for row in rows)) > 1 else ""
    return f"{text}."


def _method(row: Row, experiment: Experiment, shown: Names) -> str:
    cell, common = row.cells[0], _values(experiment.config)
    changed = {
        key: value
        for key, value in _values(cell.settings).items()
        if key in cell.method.changes and value != common[key]
    }
    changed = {key: value for key, value in (changed | dict(cell.parameters)).items() if key not in row.varied}
    facts = ["a method of our own"] if cell.method.function else []
    facts += ["examples that were listed in a file"] if cell.method.selections else []
    facts += [shown(cell.method.base)] if cell.method.method and cell.method.base != cell.method.name else []
    facts += [_assignments(changed)] if changed else []
    return shown(cell.method.name) + (f" ({' with '.join(facts)})" if facts else "") + ORACLE_MARK * cell.is_oracle


def _values(settings: Settings) -> dict[str, Any]:
    return {key: getattr(settings, key) for key in Settings.model_fields}


def _assignments(values: dict[str, Any]) -> str:
    return ", ".join(f"{key} = {_text(value)}" for key, value in values.items())


def _text(value: Any) -> str:
    """An entry or a folder is shown by its name."""
    value = getattr(value, "name", value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=_text)


def _joined(texts: Iterable[str]) -> str:
    *first, last = dict.fromkeys(texts) or [results.UNKNOWN]
    return f"{', '.join(first)} and {last}" if first else last
