"""Reads the results of an experiment's cells."""

import re

from circles.plan.artifacts import Artifact
from circles.reporting.frames import Result
from circles.store.files import read_json


def results_of(experiment: Artifact) -> list[Result]:
    known = {artifact.place: artifact for artifact in experiment.lineage()}
    results = []
    for row in experiment.settings["rows"]:
        cells = [known[place] for place in row["metrics"]]
        facts = cells[0].inputs["items"].about()["dataset"]
        obstacle = cells[0].about().get("not_applicable", "")
        if experiment.settings["needs"] == "questions" and not facts["varied_questions"]:
            obstacle = "every item has the same question"
        runs = [] if obstacle else [read_json(cell.output) for cell in cells]
        predictions = cells[0].inputs["predictions"].output.as_posix()
        results.append(
            Result(
                row["dataset"], row["model"], row["method"], row["varied"], facts["task"], runs, predictions, obstacle
            )
        )
    return results


def title_of(experiment: Artifact) -> str:
    name, title = experiment.settings["name"], experiment.settings["title"]
    numbered = re.fullmatch(r"(table|figure)(\d+)", name)
    return f"{numbered[1].title()} {numbered[2]}: {title}" if numbered and title != name else title
