"""Finds, for each of the paper's claims, the rows of an experiment that test it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

import msgspec
import yaml

from circles.experiments.plan import Experiment, Row
from circles.experiments.published import is_of_the_paper
from circles.pipeline.stages.experiments import SMALL_MODELS, Claim, Contrast, PlannedClaim

EXTREMES = {"most": max, "least": min}
SAME = "same"  # in `worse`: the value that the row `better` has


@cache
def claims() -> dict[str, Claim]:
    return msgspec.convert(yaml.safe_load(Path(__file__).with_name("claims.yaml").read_text()), dict[str, Claim])


def plan_claim(name: str, experiment: Experiment, finished: Sequence[Row]) -> PlannedClaim:
    """`finished` are the experiment's rows that have run. The contrasts refer to them by position."""
    claim, places = claims()[name], {id(row): place for place, row in enumerate(finished)}
    planned = list(_contrasts(claim, experiment.rows))
    ready = [(side, better, worse) for side, better, worse in planned if id(better) in places and id(worse) in places]
    return PlannedClaim(
        name=name,
        claim=claim,
        contrasts=[
            Contrast(better=places[id(better)], worse=places[id(worse)], side=side) for side, better, worse in ready
        ],
        planned=len(planned),
        why_none="" if planned else experiment.why_empty or _lack(claim),
        is_of_the_paper=all(is_of_the_paper(row.cells[0]) for _, row, _ in ready),
        is_sample=bool(experiment.config.limit),
    )


def _lack(claim: Claim) -> str:
    needs = dict.fromkeys(row["method"] for row in (claim.better, claim.worse) if "method" in row)
    parts = [f"rows of {' and '.join(needs or ['circles'])}"]
    parts += ["models whose `billions` differ"] * (claim.larger_on == SMALL_MODELS)
    parts += ["data sets of both kinds"] * (claim.larger_on == "classification")
    parts += [f"a data set with `task: {claim.task}`"] * bool(claim.task)
    parts += [f"a model of at least {claim.least_billions:g} `billions`"] * bool(claim.least_billions)
    return f"it needs {', and '.join(parts)}"


def _contrasts(claim: Claim, rows: Sequence[Row]) -> Iterator[tuple[int, Row, Row]]:
    """Yields the side, which is -1 where the claim expects the smaller gain, and the two rows."""
    groups, sizes = defaultdict(list), {}
    for row in rows:
        model, task = row.cells[0].model, row.cells[0].dataset.task
        if model and model.billions >= claim.least_billions and (not claim.task or task in (None, claim.task)):
            groups[model.name, row.labels.dataset].append(row)
            sizes[model.name] = model.billions
    tasks = {group[0].cells[0].dataset.task == "classification" for group in groups.values()}
    is_unknown = any(group[0].cells[0].dataset.task is None for group in groups.values())
    if claim.larger_on == "classification" and len(tasks) < 2 and not is_unknown:
        return
    if claim.larger_on == SMALL_MODELS and len(set(sizes.values())) < 2:
        return
    for (model_name, _), group in groups.items():
        conditions: list[tuple[int, Mapping[str, Any]]] = [(1, {})]
        if claim.larger_on == SMALL_MODELS:
            conditions = [(1 if sizes[model_name] < median(set(sizes.values())) else -1, {})]
        elif isinstance(claim.larger_on, list):
            conditions = list(zip((1, -1), claim.larger_on, strict=True))
        found = []
        for side, condition in conditions:
            better = _row(group, {**claim.better, **condition})
            same = {key: better.varied[key] for key, value in claim.worse.items() if better and value == SAME}
            if better and (worse := _row(group, {**claim.worse, **condition, **same})) and worse is not better:
                found.append((side, better, worse))
        if len({id(better) for _, better, _ in found}) == len(conditions):
            yield from found


def _row(rows: list[Row], wanted: Mapping[str, Any]) -> Row | None:
    """The first row with this method and these settings. Each key narrows what the earlier keys have left."""
    for key, value in wanted.items():
        if key == "method":
            rows = [row for row in rows if row.labels.method == value] or [
                row for row in rows if _is_renamed(row, value)
            ]
        elif rows:
            target = EXTREMES[value](row.varied[key] for row in rows) if value in EXTREMES else value
            rows = [row for row in rows if row.varied.get(key) == target]
    return next((row for row in rows if row.cells[0].method.method), None)


def _is_renamed(row: Row, method: str) -> bool:
    entry = row.cells[0].method
    return entry.method == method and not entry.changes
