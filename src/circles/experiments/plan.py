"""Plans the cells of every experiment from a config."""

import dataclasses
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import asdict, replace

from circles import plugins
from circles.config.load import explained
from circles.config.schema import Config, ExperimentEntry, require_unique
from circles.config.settings import MethodEntry, Settings
from circles.datasets.entry import DatasetEntry
from circles.errors import CirclesError, listing, unknown
from circles.experiments import references
from circles.experiments.grids import (
    ALIASES,
    COMPARING,
    DESIGNS,
    PAIR,
    REASONS,
    REPLACEABLE,
    Axes,
    Design,
    Variant,
    axes_of,
    custom_grid,
)
from circles.experiments.names import Names, as_in_yaml
from circles.experiments.view import require_grid_layout
from circles.methods.kinds import Method
from circles.models.entries import ModelEntry
from circles.pipeline import roles
from circles.pipeline.artifacts import AnyArtifact, Artifact, results_folder
from circles.pipeline.catalogue import Catalogue
from circles.pipeline.cells import Cell, parameters_of
from circles.pipeline.roles import Role
from circles.pipeline.selection_cells import SelectionCell, is_scorable
from circles.pipeline.stages import experiments as lists
from circles.pipeline.stages import thumbnails
from circles.pipeline.stages.experiments import USUAL_REFERENCE, CellList, Contents, ListedRow, RowLabels
from circles.pipeline.stages.thumbnails import REPORT_BYTES, ThumbnailSettings
from circles.selectors.paper import PAPER_METHODS

Entry = TypeVar("Entry", DatasetEntry, ModelEntry, MethodEntry)
RESERVED = ("report", "tables", "figures", "fetch")


@dataclass(frozen=True)
class Row:
    cells: list[Cell]  # one for each seed and repeat, ordered by seed
    varied: dict[str, Any]
    seeds: int = 1

    def over_seeds(self, count: int) -> "Row":
        """The row with cells for `count` seeds, or the same row if no seed can change it."""
        cells = [cell.redrawn(step) for step in range(count) for cell in self.cells]
        return Row(cells, self.varied, count) if cells[-1].metrics.key != self.cells[-1].metrics.key else self

    @property
    def labels(self) -> RowLabels:
        cell = self.cells[0]
        return RowLabels(dataset=cell.dataset.name, model=cell.model_name, method=cell.method.name, varied=self.varied)

    def listed(self) -> ListedRow:
        metrics = [cell.metrics.place for cell in self.cells]
        return ListedRow(**asdict(self.labels), metrics=metrics, seeds=self.seeds, is_oracle=self.cells[0].is_oracle)


@dataclass(frozen=True)
class Experiment:
    name: str
    design: Design
    rows: list[Row]
    why_empty: str
    config: Config
    seeds: int
    against: dict[str, Any]  # empty for the usual reference
    absent_reference: str  # what the config's `against` names, if no row matches it
    ids: list[str]  # the queries that the user chose for a figure of examples
    left_out: list[str]  # the methods that need a VLM, where `models` is empty
    not_selectors: list[str]  # in a table of selections: the methods that choose no examples of their own

    @property
    def title(self) -> str:
        shown = Names(self.config.display_names)
        first, last = (self.rows[0].labels.method, self.rows[-1].labels.method) if self.rows else PAIR
        return "Chosen queries" if self.ids else self.design.title.format(first=shown(first), last=shown(last))

    @property
    def cells(self) -> list[Cell]:
        return [cell for row in self.rows for cell in row.cells]

    def artifact(self) -> Artifact[CellList, None]:
        """The list of the experiment's cells, from which its table is made."""
        design, inputs = self.design, cells_of(self.rows)
        if design.view.showcase and self.rows:
            chosen_elsewhere = [query_id for entry in self.config.experiments.values() for query_id in entry.ids or ()]
            shown = ThumbnailSettings(
                showcase=True, side=192, rows=[], ids=self.ids, taken=[] if self.ids else chosen_elsewhere
            )
            inputs[thumbnails.THUMBNAILS] = _thumbnails(self.rows, shown)[0]
        return Artifact.plan(lists.STAGE, [self.name], self.settings(), inputs)

    def settings(self) -> CellList:
        design, models = self.design, [row.cells[0].model for row in self.rows]
        return CellList(
            name=self.name,
            title=self.title,
            layout=design.layout,
            needs=design.needs,
            why_empty=self.why_empty,
            rows=[row.listed() for row in self.rows],
            prices={model.name: (model.price.input, model.price.output) for model in models if model and model.price},
            seeds=self.seeds,
            against=self.against,
            absent_reference=self.absent_reference,
            left_out=self.left_out,
            not_selectors=self.not_selectors,
            methods=_further_methods(self.config) if design.view.plot or self.name in COMPARING else [],
            display_names=self.config.display_names,
            figure_width=self.config.figure_width if design.view.plot else None,
        )


def _further_methods(config: Config) -> list[str]:
    """Every method that the config lists beyond the paper's, so that all figures can draw a method alike."""
    listed = [axes_of(entry).methods for entry in config.experiments.values()]
    entries = [entry for values in (None, *listed) for entry in _entries(MethodEntry, values, config.methods)]
    return [name for name in dict.fromkeys(entry.name for entry in entries) if name not in PAPER_METHODS]


def cells_of(rows: list[Row]) -> dict[Role[Any], AnyArtifact]:
    return {Role(cell.metrics.place): cell.metrics for row in rows for cell in row.cells}


def plan_experiments(config: Config) -> dict[str, Experiment]:
    entries = {ALIASES.get(name, name): entry for name, entry in config.experiments.items()}
    if len(entries) < len(config.experiments):
        raise CirclesError("experiments: `scarcity` is figure4 and `budget` is figure6. Give each under one name.")
    designs = DESIGNS | {
        name: _custom_design(name, entry)
        for name, entry in entries.items()
        if name not in DESIGNS or (name in REPLACEABLE and entry.vary)
    }
    for name in config.report.include:
        if ALIASES.get(name, name) not in designs:
            raise CirclesError(f"report.include: {unknown('experiment', name, [*designs, *ALIASES])}")
    if config.metric and not config.stored_only:
        plugins.source_file(config.metric)  # a mistyped path is reported before any job starts
    experiments, catalogue = {}, Catalogue(config.stored_only)
    for name, design in designs.items():
        with explained(f"experiments.{name}" if name in entries else f"the settings of {name}"):
            experiments[name] = _plan(name, design, entries.get(name, ExperimentEntry()), config, catalogue)
    _require_one_place_per_name(experiments)
    _require_reference(config, experiments)
    return experiments


def _require_reference(config: Config, experiments: dict[str, Experiment]) -> None:
    """The top-level `against` need not match a row of every experiment, but matching none is a mistake."""
    if not config.against or config.against in (USUAL_REFERENCE, USUAL_REFERENCE["method"]):
        return
    if not any(references.resolve(config.against, *_choices(experiment.rows)) for experiment in experiments.values()):
        names = [entry.name for entry in config.methods]
        raise CirclesError(f"against: {unknown('method', references.as_text(config.against), names)}")


def _choices(rows: list[Row]) -> tuple[list[dict[str, Any]], list[MethodEntry]]:
    """The labels and the method of each row, which `against` can name."""
    labels = [{"model": row.labels.model, "method": row.labels.method, **row.varied} for row in rows]
    return labels, [row.cells[0].method for row in rows]


def _require_one_place_per_name(experiments: dict[str, Experiment]) -> None:
    """The paths of data and weights are not hashed, so only their names tell two data sets or models apart."""
    places: dict[tuple[str, str], object] = {}
    for cell in (cell for experiment in experiments.values() for cell in experiment.cells):
        named: list[tuple[str, str, object]] = [
            ("data sets", cell.dataset.name, cell.dataset.path or cell.dataset.root)
        ]
        named += [("files of selections", cell.method.name, cell.method.selections)] if cell.method.selections else []
        weights = (cell.model, cell.settings.encoder, *cell.settings.image_encoders)
        named += [(entry.KIND, entry.name, entry.model) for entry in weights if entry]
        for kind, name, place in named:
            if (other := places.setdefault((kind, name), place)) != place:
                raise CirclesError(
                    f"Two {kind} are called '{name}': {other or 'the preset'} and {place or 'the preset'}. Give "
                    "each its own `name`."
                )


def plan_report(
    config: Config, experiments: dict[str, Experiment], verdict: CellList | None
) -> Artifact[Contents, None]:
    included = [experiments[name] for name in dict.fromkeys(ALIASES.get(name, name) for name in config.report.include)]
    browsed = next((experiment.rows for experiment in included if experiment.rows), [])
    budget = REPORT_BYTES // max(1, len({row.labels.dataset for row in browsed}))
    settings = ThumbnailSettings(showcase=False, side=112, queries=config.report.queries, bytes=budget, rows=[])
    inputs: dict[str, AnyArtifact] = {f"experiment:{experiment.name}": experiment.artifact() for experiment in included}
    inputs |= {f"thumbnails:{number}": artifact for number, artifact in enumerate(_thumbnails(browsed, settings))}
    contents = Contents(name="report", order=list(inputs), verdict=verdict)
    return Artifact.plan(
        lists.REPORT, ["report"], contents, {Role(name): artifact for name, artifact in inputs.items()}
    )


def _thumbnails(rows: list[Row], settings: ThumbnailSettings) -> list[AnyArtifact]:
    """Per data set, an artifact with some queries, each row's answers to them, and small copies of the images."""
    by_dataset: dict[str, list[Row]] = {}
    for row in rows:
        by_dataset.setdefault(row.labels.dataset, []).append(row)
    artifacts: list[AnyArtifact] = []
    for name, dataset_rows in by_dataset.items():
        items = dataset_rows[0].cells[0].items
        dataset_rows = [row for row in dataset_rows if row.cells[0].items.key == items.key]
        inputs: dict[Role[Any], AnyArtifact] = {roles.ITEMS: items}
        cells = [(row.labels, cell) for row in dataset_rows for cell in row.cells[:: len(row.cells) // row.seeds]]
        inputs |= {thumbnails.cell_role(number): cell.metrics for number, (_, cell) in enumerate(cells)}
        labelled = replace(settings, rows=[labels for labels, _ in cells])
        artifacts.append(Artifact.plan(thumbnails.STAGE, [name], labelled, inputs))
    return artifacts


def _custom_design(name: str, entry: ExperimentEntry) -> Design:
    if entry.vary is None:
        raise CirclesError(
            f"experiments: {unknown('experiment', name, [*DESIGNS, *ALIASES])} A grid of your own needs `vary`."
        )
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,60}", name) or name in RESERVED:
        raise CirclesError(
            f"experiments: '{name}' can't name a grid. Choose another name, of letters, digits, - and _."
        )
    require_grid_layout(entry.layout)
    return Design(name, custom_grid, entry.layout, options=("vary", "methods", "layout"))


def _plan(name: str, design: Design, entry: ExperimentEntry, config: Config, catalogue: Catalogue) -> Experiment:
    showcase = design.view.showcase
    tests = ["seeds"] if design.against_last else ["seeds", "against"]
    allowed = ("datasets", "models", *(["ids"] if showcase else tests), *design.options)
    if unexpected := sorted(entry.model_fields_set - set(allowed)):
        raise CirclesError(
            f"experiments.{name}: `{unexpected[0]}` does not apply here. It takes: {', '.join(allowed)}."
        )
    named_datasets, named_models, _ = axes_of(entry)
    datasets = [dataset for dataset in _entries(DatasetEntry, named_datasets, config.datasets) if design.fits(dataset)]
    datasets = datasets if named_datasets else datasets[design.datasets]
    models = _entries(ModelEntry, named_models, config.models[design.models], config.models)
    require_unique(f"experiments.{name}.datasets", datasets)
    require_unique(f"experiments.{name}.models", models)
    variants = design.grid(config, entry)
    if showcase and max(len(datasets), len(models)) > 1:
        raise CirclesError(f"experiments.{name} shows one model on one data set. List one of each.")
    of_selections = design.view.of_selections
    rows: dict[str, Row] = {}
    for row in _rows(config, catalogue, variants, datasets, models, of_selections):
        if rows.setdefault(repr(row.labels), row).cells != row.cells:
            raise CirclesError(
                f"experiments.{name}: two different rows would both be labelled {row.labels.stored()}. Give them "
                "names of their own."
            )
    entries = [_entries(MethodEntry, [variant.method], config.methods)[0] for variant in variants]
    listed = {method.name: catalogue.method(method).method for method in entries}
    not_selectors = [name for name, method in listed.items() if of_selections and not is_scorable(method)]
    lack = "a method that chooses examples" if len(not_selectors) == len(listed) else "a VLM under `models`"
    why_empty = "" if rows else REASONS[design.needs] if not datasets else f"it needs {lack}"
    seeds = 1 if showcase else (entry if "seeds" in entry.model_fields_set else config).seeds or 1
    repeated = [row.over_seeds(seeds) if seeds > 1 else row for row in rows.values()]
    reference = ({}, "") if showcase or not rows else _reference(name, entry, config, repeated)
    if design.against_last and rows:
        reference = {"method": repeated[-1].labels.method}, ""
    accounted_for = {*not_selectors, *(row.labels.method for row in repeated)}
    left_out = [method for method in listed if rows and method not in accounted_for]
    ids = list(dict.fromkeys(entry.ids or ()))
    return Experiment(name, design, repeated, why_empty, config, seeds, *reference, ids, left_out, not_selectors)


def _reference(name: str, entry: ExperimentEntry, config: Config, rows: list[Row]) -> tuple[dict[str, Any], str]:
    """The labels of the reference row, and the config's `against` as text if it matches none of these rows."""
    labels, methods = _choices(rows)
    asked = (entry if "against" in entry.model_fields_set else config).against
    reference = references.resolve(asked, labels, methods) if asked else None
    if entry.against and not reference:
        known = dict.fromkeys(f"{key}={as_in_yaml(value)}" for row in labels for key, value in row.items())
        raise CirclesError(
            f"experiments.{name}.against: no row is {references.as_text(entry.against)}. Add it to the experiment, or "
            f"choose among:{listing(list(known))}"
        )
    absent = (
        references.as_text(asked)
        if asked and not reference and asked not in (USUAL_REFERENCE, USUAL_REFERENCE["method"])
        else ""
    )
    reference = reference or references.resolve(USUAL_REFERENCE, labels, methods) or USUAL_REFERENCE
    return {} if reference == USUAL_REFERENCE else reference, absent


def _rows(
    config: Config,
    catalogue: Catalogue,
    variants: list[Variant],
    datasets: list[DatasetEntry],
    models: list[ModelEntry],
    of_selections: bool,
) -> Iterator[Row]:
    entries = [_entries(MethodEntry, [variant.method], config.methods)[0] for variant in variants]
    methods = [catalogue.method(entry).method for entry in entries]
    known = [*Settings.model_fields, *(key for method in methods for key in parameters_of(method))]
    for key in dict.fromkeys(key for variant in variants for key in variant.changes if key not in known):
        raise CirclesError(f"vary: {unknown('setting', key, [*known, *Axes._fields])}")
    listed = list(zip(variants, entries, methods, strict=True))

    def row(
        variant: Variant, entry: MethodEntry, method: Method, dataset: DatasetEntry, model: ModelEntry | None
    ) -> Row:
        # A method ignores the parameters of other methods, so it has the same cell at each of their values.
        accepted = [*Settings.model_fields, *method.keywords]
        changes = {key: value for key, value in variant.changes.items() if key in accepted}
        repeats = [{"repeat": number} for number in range(variant.repeats)] if variant.repeats > 1 else [{}]
        kind = SelectionCell if of_selections else Cell
        cells = [kind.of(config, catalogue, dataset, model, entry, changes | repeat) for repeat in repeats]
        if of_selections:  # A user's metric is for real answers.
            cells = [dataclasses.replace(cell, metric=None) for cell in cells]
        values = variant.changes | dict(cells[0].settings)
        return Row(cells, variant.labels or {key: _plain(values[key]) for key in variant.changes})

    if not of_selections:
        for model, (variant, entry, method), dataset in itertools.product((*models, None), listed, datasets):
            if method.runs_with(bool(model), bool(models)):
                yield row(variant, entry, method, dataset, model)
        return
    for dataset, (variant, entry, method) in itertools.product(datasets, listed):
        if is_scorable(method):
            # A selector that asks no model has one row, however many models there are.
            *with_model, alone = (row(variant, entry, method, dataset, model) for model in (*models, None))
            asking = [candidate for candidate in with_model if candidate.cells[0].selects_with_vlm]
            yield from asking or [alone] * (not alone.cells[0].selects_with_vlm)


def _entries(
    kind: type[Entry], values: list[Any] | None, default: list[Entry], known: list[Entry] | None = None
) -> list[Entry]:
    """Resolves names. A name means the top-level entry of that name, with all its keys, or else the preset."""
    by_name = {entry.name: entry for entry in known or default}

    def resolve(value: Any) -> Entry:
        if isinstance(value, dict) and list(value) == ["path"]:  # the loader made a name like `photos` a path
            path = Path(value["path"])
            if path.name in by_name and (getattr(by_name[path.name], "path", None) == path or not path.exists()):
                value = path.name
        return by_name[value] if isinstance(value, str) and value in by_name else kind.model_validate(value)

    return default if values is None else list(map(resolve, values))


def _plain(value: Any) -> Any:
    """A setting's value as a table shows it."""
    if isinstance(value, list):
        return " + ".join(str(_plain(element)) for element in value) or "none"
    return value if isinstance(value, int | float | str | None) else getattr(value, "name", None) or json.dumps(value)


def named(target: str, experiments: dict[str, Experiment], report: list[str]) -> list[str]:
    """The names of the experiments behind a target, which is a short name or a file."""
    name = target.removeprefix("./").removeprefix(f"{results_folder()}/").partition(".")[0]
    groups = {
        "tables": [name for name in experiments if name in DESIGNS and name.startswith("table")],
        "figures": [name for name, experiment in experiments.items() if _is_figure(experiment)],
        "report": [ALIASES.get(name, name) for name in report],
    }
    return [member for member in groups.get(name, [ALIASES.get(name, name)]) if member in experiments]


def _is_figure(experiment: Experiment) -> bool:
    view = experiment.design.view
    return bool(view.plot) and (view.long_csv or not (view.table or view.of_selections))
