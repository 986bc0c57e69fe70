"""Which methods and settings each experiment compares."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from circles import limits
from circles.config.schema import Config, ExperimentEntry
from circles.config.settings import PLACEBOS, MethodEntry, Settings
from circles.datasets.entry import DatasetEntry
from circles.errors import CirclesError
from circles.experiments.view import View, layout_named
from circles.pipeline.stages.experiments import CellList
from circles.prompts.templates import WORDINGS


@dataclass(frozen=True)
class Variant:
    """A method with changed settings. It gives a row for each data set and model."""

    method: Any  # a name or an entry, as under `methods`
    changes: dict[str, Any] = field(default_factory=dict)
    labels: dict[str, Any] | None = None  # the table's columns for this variant; by default, its changes
    repeats: int = 1


Grid = Callable[[Config, ExperimentEntry], list[Variant]]
Needs = Literal["", "questions", "annotations", "shortcut"]
PAIR = ("rices", "circles")  # the paper's main comparison
COMPARING = ("table1", "frontier")  # the experiments that run the config's methods unchanged
REASONS = {
    "questions": "it needs a data set whose questions vary",
    "annotations": "it needs a data set with annotated attributes",
    "shortcut": "it needs a data set with a `shortcut`",
}
HALF_BUDGET, ATTRIBUTE_TEXT = "rices+half-budget", "rices+attribute-text"


@dataclass(frozen=True)
class Design:
    """What an experiment compares, and the name of the view that shows its results."""

    title: str  # {first} and {last} stand for the methods of the first and the last row
    grid: Grid
    layout: str = "scores"
    needs: Needs = ""
    options: tuple[str, ...] = ()  # the keys that it takes under `experiments`, besides datasets and models
    datasets: slice = field(default_factory=lambda: slice(None))  # which of the fitting data sets it uses by default
    models: slice = field(default_factory=lambda: slice(None))
    against_last: bool = False  # every row is tested against the grid's last variant, whatever `against` says

    @property
    def view(self) -> View:
        return layout_named(self.layout)

    def fits(self, dataset: DatasetEntry) -> bool:
        """A user's data set always passes a check for questions. If it turns out not to fit, its cells say so."""
        if self.needs == "annotations":
            return dataset.annotated
        if self.needs == "shortcut":
            return bool(dataset.shortcut)
        return self.needs != "questions" or dataset.task != "classification"


def view_of(spec: CellList) -> View:
    """The table of the config's methods and a user's own grid, whose title is its name, end in a decision."""
    view = layout_named(spec.layout)
    return replace(view, decides=bool(view.table) and spec.name in (*COMPARING, spec.title))


def without_repeats(names: Sequence[str]) -> list[str]:
    """Of the experiments that compare the same rows, only the first."""
    first = next((name for name in COMPARING if name in names), None)
    return [name for name in names if name == first or name not in COMPARING]


class Axes(NamedTuple):
    """What a grid varies, besides settings."""

    datasets: list[Any] | None
    models: list[Any] | None
    methods: list[Any] | None


def axes_of(entry: ExperimentEntry) -> Axes:
    return Axes(*((entry.vary or {}).get(key) or getattr(entry, key) for key in Axes._fields))


def _methods(*default: str) -> Grid:
    return lambda config, entry: [Variant(method) for method in entry.methods or default or config.methods]


def _circles_with(key: str, *values: Any) -> Grid:
    return lambda config, entry: [Variant("circles", {key: value}) for value in values]


def _self_consistency(config: Config, entry: ExperimentEntry) -> list[Variant]:
    return [
        Variant("rices", {"votes": entry.votes, "temperature": 1.0}),
        Variant("circles", {"votes": 1, "temperature": config.temperature}),
    ]


def _repeats(config: Config, entry: ExperimentEntry) -> list[Variant]:
    return [Variant(method, {"temperature": 1.0}, repeats=entry.repeats) for method in PAIR]


def _rices_with(name: str, **settings: Any) -> Variant:
    return Variant({"name": name, "method": "rices", "settings": settings})


def _attribute_text(config: Config, entry: ExperimentEntry) -> list[Variant]:
    return [Variant("rices"), _rices_with(ATTRIBUTE_TEXT, attributes_as_text=True), Variant("circles")]


def _controls(config: Config, entry: ExperimentEntry) -> list[Variant]:
    if len(methods := entry.methods or ["circles"]) > 1:
        raise CirclesError("experiments.controls tests one method against its placebos. List one under `methods`.")
    listed = (known for known in config.methods if entry.methods or known.base == "circles")
    subject = next((known for known in listed if known.name == methods[0]), None)
    subject = subject or MethodEntry.model_validate(methods[0])
    settings = config.changed({key: value for key, value in subject.changes.items() if key in Settings.model_fields})
    budget = {"shots": settings.shots, "counterfactual_shots": 0}
    neighbours = settings.shots - settings.counterfactuals
    half = [_rices_with(HALF_BUDGET, **budget | {"shots": neighbours})] if 0 < neighbours < settings.shots else []
    placebos = [
        subject.model_dump() | {"name": f"{subject.name}+{placebo}"}  # a method's name may promise a control
        for placebo in PLACEBOS
    ]
    return [
        *half,
        _rices_with("rices", **budget),
        _rices_with(ATTRIBUTE_TEXT, **budget, attributes_as_text=True),
        *map(Variant, placebos),
        Variant(subject.model_dump()),
    ]


def _wordings(config: Config, entry: ExperimentEntry) -> list[Variant]:
    wordings = range(1, WORDINGS + 1)
    return [Variant(method, {"prompt_wording": number}) for number in wordings for method in entry.methods or PAIR]


def _shortcut(config: Config, entry: ExperimentEntry) -> list[Variant]:
    strengths = list(map(float, entry.strengths))
    return [Variant(method, {"shortcut_strength": share}) for method in entry.methods or PAIR for share in strengths]


def _two_methods(config: Config, entry: ExperimentEntry) -> list[Variant]:
    if len(methods := entry.methods or PAIR) != 2 or methods[0] == methods[1]:
        raise CirclesError("experiments: Figures 3 and 7 take two `methods`: the baseline, and then the one to show.")
    return list(map(Variant, methods))


def _with_budget(ir: int, cir: int, **changes: int) -> Variant:
    """`ir` is the number of nearest neighbours, and `cir` the number of counterfactual examples."""
    return Variant(
        "circles" if cir else "rices",
        {"shots": ir + cir, "counterfactual_shots": cir, **changes},
        {"ir": ir, "cir": cir, **changes},
    )


def _components(config: Config, entry: ExperimentEntry) -> list[Variant]:
    return [_with_budget(config.shots - cir, cir) for cir in dict.fromkeys((0, config.shots, config.counterfactuals))]


def _scarcity(config: Config, entry: ExperimentEntry) -> list[Variant]:
    return [Variant(method, {"removed": float(share)}) for method in entry.methods or PAIR for share in entry.removed]


def _budget(config: Config, entry: ExperimentEntry) -> list[Variant]:
    def eighths(*counts: int) -> list[int]:
        return sorted({max(1, config.shots * count // 8) for count in counts})

    irs = entry.ir or eighths(1, 2, 4)
    lines = itertools.product(irs, entry.cir or eighths(1, 2, 3, 4), [1])
    heatmaps = itertools.product(irs, entry.heatmap_cir or eighths(1, 2, 4), entry.attributes)
    budgets = sorted({(ir, cir, count) for ir, cir, count in (*lines, *heatmaps) if count <= cir})
    return [_with_budget(config.shots, 0), *(_with_budget(ir, cir, attributes=count) for ir, cir, count in budgets)]


def custom_grid(config: Config, entry: ExperimentEntry) -> list[Variant]:
    axes = {key: values for key, values in (entry.vary or {}).items() if key not in Axes._fields}
    if (size := math.prod(map(len, axes.values()))) > limits.GRID_CELLS:
        raise CirclesError(
            f"vary: {size:,} combinations are more than the limit of {limits.GRID_CELLS:,}. Use fewer values."
        )
    methods = axes_of(entry).methods or config.methods
    return [
        Variant(method, dict(zip(axes, values, strict=True)))
        for method in methods
        for values in itertools.product(*axes.values())
    ]


FIRST, LAST = slice(1), slice(-1, None)
_MAIN_PAIR = _methods(*PAIR)
DESIGNS = {
    "table1": Design("Methods compared", _methods(), options=("methods",)),
    "table2": Design(
        "CIR with and without question similarity", _circles_with("question_similarity", True, False), needs="questions"
    ),
    "table3": Design("Mean tokens per query, over all calls", _MAIN_PAIR, "tokens", options=("methods",)),
    "table4": Design(
        "RICES with a majority of sampled answers, against CIRCLES", _self_consistency, options=("votes",)
    ),
    "table5": Design(
        "Sampled answers: mean and standard deviation over repeats", _repeats, "repeats", options=("repeats",)
    ),
    "table6": Design(
        "The model's attributes against annotated ones (an oracle: it uses the true label)",
        _circles_with("attribute_source", "model", "oracle"),
        needs="annotations",
    ),
    "table7": Design("Attributes as text against counterfactual examples", _attribute_text),
    "table8": Design(
        "Three similarities for IR",
        _circles_with("similarity", "image", "image+image-text", "image+text-text"),
        needs="questions",
    ),
    "table9": Design("IR only, CIR only, and both", _components),
    "table10": Design(
        "Question answering", _methods("random", "rices", "muier", "circles"), needs="questions", options=("methods",)
    ),
    "table11": Design("The largest model", _MAIN_PAIR, options=("methods",), models=LAST),
    "figure3": Design(
        "A query that {first} gets wrong and {last} right",
        _two_methods,
        "win",
        options=("methods",),
        datasets=FIRST,
        models=FIRST,
    ),
    "figure4": Design(
        "Scarcity: part of the pool removed", _scarcity, "scarcity", options=("removed", "methods"), datasets=FIRST
    ),
    "figure5": Design(
        "CIReVL against OSrCIR captions", _circles_with("captions", "osrcir", "cirevl"), "captions", datasets=FIRST
    ),
    "figure6": Design(
        "The budget of examples",
        _budget,
        "budget",
        options=("ir", "cir", "heatmap_cir", "attributes"),
        datasets=FIRST,
        models=FIRST,
    ),
    "figure7": Design(
        "Failures and a success of {last}", _two_methods, "cases", options=("methods",), datasets=FIRST, models=FIRST
    ),
    "frontier": Design("Accuracy against cost", _methods(), "frontier", options=("methods",)),
    "diagnostics": Design(
        "What the methods select, and what the model does with it", _methods(), "diagnostics", options=("methods",)
    ),
    "selection": Design(
        "What the methods select, with stand-in learners", _methods(), "selection", options=("methods",)
    ),
    "controls": Design("{last} beside its controls", _controls, "controls", options=("methods",), against_last=True),
    "wording": Design("Three wordings of the same prompts", _wordings, "gains", options=("methods",)),
    "shortcut": Design(
        "A shortcut in the pool, at several strengths", _shortcut, "grid", "shortcut", ("strengths", "methods")
    ),
}
REPLACEABLE = ("controls", "wording", "shortcut", "selection")  # a user's grid may take one of these names
ALIASES = {"scarcity": "figure4", "budget": "figure6"}
