"""A view says how an experiment's results become a table or a figure. The config's `layout` names a view."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from circles.datasets.items import Task
from circles.errors import CirclesError, unknown
from circles.experiments.results import Measures, Result, Results, main_metric, total_scores
from circles.pipeline.artifacts import results_folder

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

VIEW_PACKAGES = ("circles.reporting.figures", "circles.reporting.tables")
ANALYSES = (".classes.csv", ".confusions.csv", ".groups.csv", ".wins.csv")
DECISION = (".decision.txt", ".decision.csv")
Detail = tuple[str, "DataFrame"]  # a collapsible table in the report, with its title


class Size(NamedTuple):
    """The figure size that the user asked for, in inches. A figure chooses any length that is None."""

    width: float | None = None
    height: float | None = None


@dataclass(frozen=True)
class Columns:
    """The shape of a wide table."""

    metrics: Callable[[Task], list[str]] = lambda task: [main_metric(task), *(["f1"] if task != "choice" else [])]
    averages: bool = False
    gains: bool = False  # each score's paired difference from its reference stands beside it
    lowest_is_best: bool = False
    decimals: int = 2


@dataclass(frozen=True)
class View:
    measures: Callable[[Result], Measures] = total_scores
    table: Columns | None = None
    listing: Callable[[Results], "DataFrame"] | None = None  # a CSV file of any shape, in place of the scores
    page: Callable[[Results], str] | None = None  # a Markdown page, in place of any CSV file
    plot: Callable[["DataFrame", Results, Size], "Figure"] | None = None  # draws the rows of `plot_data`
    details: Callable[[Results], list[Detail]] | None = None  # for the report, in place of the paired tests
    summary: Callable[[Results], list[str]] = lambda _: []  # sentences that say what the table shows
    showcase: bool = False  # the view shows single queries, of one model on one data set
    of_selections: bool = False  # stand-in learners answer in place of the VLM, and the table scores the examples
    for_grids: bool = False  # the view suits any grid, so a config's `layout` may name it
    long_csv: bool = False  # it has a table, but its main CSV file is the figure's data
    decides: bool = False  # it also says which row to use; see `grids.view_of`

    @property
    def suffixes(self) -> list[str]:
        if self.page:
            return [".md"]
        data = [".csv", ".long.csv", ".tests.csv", ".md", ".tex", *ANALYSES] if self.table else [".csv"]
        data += [".tests.csv", ".md", ".tex"] if self.of_selections else []
        data += DECISION if self.decides else ()
        return [*data, *([".pdf", ".png", ".svg"] if self.plot else [])]

    def files(self, name: str) -> list[Path]:
        return [results_folder() / f"{name}{suffix}" for suffix in self.suffixes]

    def plot_data(self, name: str) -> Path:
        """The CSV file from which the experiment's figure is drawn."""
        return results_folder() / f"{name}{'.long' if self.table and not self.long_csv else ''}.csv"


@cache
def _modules() -> dict[str, ModuleType]:
    """The module that declares each view, by the view's name."""
    modules: dict[str, ModuleType] = {}
    for package in map(importlib.import_module, VIEW_PACKAGES):
        for submodule in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            module = importlib.import_module(submodule.name)
            assert modules.keys().isdisjoint(module.VIEWS), f"{submodule.name} reuses the name of another view"
            modules |= dict.fromkeys(module.VIEWS, module)
    return modules


def layout_named(name: str) -> View:
    view: View = _modules()[name].VIEWS[name]
    return view


def require_grid_layout(name: str) -> None:
    known = sorted(layout for layout in _modules() if layout_named(layout).for_grids)
    if name not in known:
        raise CirclesError(f"experiments: {unknown('layout of a grid', name, known)}")
