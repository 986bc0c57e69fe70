"""The files that experiments give, and the short names for them."""

from pathlib import Path

from circles.plan.artifacts import RESULTS
from circles.plan.experiments import FIGURE_LAYOUTS, Experiment
from circles.plan.grids import ALIASES, DESIGNS

TABLE_SUFFIXES = (".csv", ".long.csv", ".tests.csv", ".md", ".tex")
PLOT_SUFFIXES = (".pdf", ".png")


def is_table(layout: str) -> bool:
    return layout not in (*FIGURE_LAYOUTS, "diagnostics")


def is_plotted(layout: str) -> bool:
    return layout in (*FIGURE_LAYOUTS, "grid")


def plot_data(name: str, layout: str) -> Path:
    return RESULTS / f"{name}{'.long' if is_table(layout) else ''}.csv"


def files(name: str, layout: str) -> list[str]:
    data = TABLE_SUFFIXES if is_table(layout) else (".csv",)
    return [f"{RESULTS}/{name}{suffix}" for suffix in (*data, *(PLOT_SUFFIXES if is_plotted(layout) else ()))]


def named(target: str, experiments: dict[str, Experiment], report: list[str]) -> list[str]:
    """The experiments behind a short name or a file, if it stands for any."""
    name = target.removeprefix("./").removeprefix(f"{RESULTS}/").partition(".")[0]
    groups = {
        "tables": [name for name in experiments if name in DESIGNS and name.startswith("table")],
        "figures": [name for name, experiment in experiments.items() if experiment.design.layout in FIGURE_LAYOUTS],
        "report": [ALIASES.get(name, name) for name in report],
    }
    return [found for found in groups.get(name, [ALIASES.get(name, name)]) if found in experiments]
