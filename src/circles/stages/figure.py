"""The stage that draws a figure from the CSV beside it."""

import logging
import warnings

import matplotlib.style
from matplotlib.figure import Figure

from circles.plan.artifacts import RESULTS, Artifact, run_settings
from circles.plan.targets import plot_data
from circles.reporting import cases, plots, sheet
from circles.reporting.spreadsheet import read_csv
from circles.store.files import atomic, read_json

log = logging.getLogger("circles")
NO_CASE = {"win": "No query was answered wrongly by RICES and rightly by CIRCLES.", "cases": "No query has a label."}


def figure(experiment: Artifact) -> None:
    own_style = run_settings()["style"]
    name = experiment.settings["name"]
    with matplotlib.style.context([sheet.STYLE, *filter(None, [own_style])]):
        drawn = _draw(experiment)
        with warnings.catch_warnings(record=True) as caught:
            # Without a date, equal data gives equal files.
            for suffix, metadata in (("pdf", {"CreationDate": None}), ("png", {})):
                with atomic(RESULTS / f"{name}.{suffix}") as file:
                    drawn.savefig(file, format=suffix, metadata=metadata)
    if any("missing from font" in str(warning.message) for warning in caught):
        log.warning(
            "The font of %s lacks some characters. Set `font.family` in a `style` file to one that has them.", name
        )


def _draw(experiment: Artifact) -> Figure:
    name, layout = experiment.settings["name"], experiment.settings["layout"]
    if why := experiment.settings["why_empty"]:
        return plots.message(f"Not applicable: {why}.")
    rows = read_csv(plot_data(name, layout))
    if layout in NO_CASE:
        return (
            plots.message(NO_CASE[layout])
            if rows.empty
            else cases.draw(rows, read_json(experiment.inputs["thumbnails"].output)["images"])
        )
    scored = rows.dropna(subset="value")
    if scored.empty:
        return plots.message(f"Not applicable: {rows['note'].iloc[0]}.")
    drawn: Figure = getattr(plots, layout)(scored)
    return drawn
