"""Writes report.html: the main findings, each experiment's table or figure, the queries, and the settings."""

import base64
import io
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from circles.evaluation.calibration import calibration_error, reliability
from circles.experiments.grids import COMPARING, view_of, without_repeats
from circles.experiments.references import Pair
from circles.experiments.results import WORST_GROUP, Result, Results, main_metric, origin_table
from circles.experiments.selection_scores import METRICS
from circles.experiments.view import layout_named
from circles.pipeline.artifacts import NO_MODEL, AnyArtifact, Artifact, results_folder
from circles.pipeline.prompt_runner import AskingSettings
from circles.pipeline.stages import experiments, items, sources, thumbnails, weights
from circles.pipeline.stages.experiments import Contents
from circles.reporting import decision_page, long_tables, result_files, summaries, verdict_page, wide_table
from circles.reporting.browser import Browser
from circles.reporting.privacy import Privacy, private_columns, public_notes, render
from circles.reporting.selection_table import SelectionTable
from circles.storage.hashing import digest

PIXELS_PER_INCH = 150  # of a figure on the page, so that its 7-point text is 14 pixels high
SMALLEST_SCALE = 0.7  # a figure scrolls sideways rather than shrink further


@dataclass(frozen=True)
class Picture:
    png: str  # in base64
    width: int  # in pixels on the page
    least_width: int

    @classmethod
    def of(cls, content: bytes) -> "Picture":
        with Image.open(io.BytesIO(content)) as image:
            width = image.width / image.info["dpi"][0] * PIXELS_PER_INCH
        return cls(base64.b64encode(content).decode(), round(width), round(SMALLEST_SCALE * width))


@dataclass
class Section:
    name: str
    title: str
    table: wide_table.Table | None = None
    figure: Picture | None = None
    details: list[tuple[str, list[str], list[list[Any]]]] = field(default_factory=list)


def report(spec: Artifact[Contents, None]) -> None:
    parts = [spec.inputs[role] for role in spec.settings.order]
    included = [Results(part) for part in parts if part.stage is experiments.STAGE]
    browser = Browser(included, [part for part in parts if part.stage is thumbnails.STAGE])
    compared = next((results for name in COMPARING for results in included if results.spec.name == name), None)
    cells = {result.predictions: result for results in reversed(included) for result in results.rows if result.runs}
    fallbacks = [
        (result.shown(result.dataset), result.describe(), *result.fallbacks)
        for result in cells.values()
        if result.fallbacks[1]
    ]
    privacy = Privacy.of([spec])
    html = render(
        Path(__file__).with_name("report.html"),
        privacy,
        confidence=confidence_figure(compared.rows if compared else []),
        verdict=_verdict(spec, included),
        findings=_in_short(included),
        has_own_grid=any(view_of(part.spec).decides and part.spec.name not in COMPARING for part in included),
        sections=list(map(_section, included)),
        browser=browser.data(),
        links=browser.links,
        fallbacks=sorted(set(fallbacks), key=lambda row: (-row[2], row)),
        **_provenance(spec, privacy),
    )
    result_files.write_text(results_folder() / "report.html", html)


@dataclass
class Finding:
    """A grid's decision on one data set."""

    title: str  # empty where the report has only one grid, or for a grid's further data sets
    sentences: list[str]
    table: tuple[list[str], list[list[str]]] | None
    python: str


def _in_short(included: list[Results]) -> list[Finding]:
    """A user's own grids come first."""
    names = without_repeats([results.spec.name for results in included if view_of(results.spec).decides])
    grids = sorted(
        (results for results in included if results.spec.name in names), key=lambda grid: grid.spec.name in COMPARING
    )
    return [
        Finding(
            results.title if len(grids) > 1 and not number else "",
            [*advice.sentences, *summaries.of_tests(advice.decision)],
            None if advice.decision.why_none else decision_page.table(advice.decision),
            advice.python,
        )
        for results in grids
        for number, advice in enumerate(decision_page.advice_of(results))
    ]


def _verdict(spec: Artifact[Contents, None], included: list[Results]) -> verdict_page.Page:
    assert spec.settings.verdict
    cells = {place: cell for results in included for place, cell in results.artifact.inputs.items()}
    return verdict_page.build(Results(Artifact(experiments.STAGE, spec.name, spec.settings.verdict, cells)))


def _section(results: Results) -> Section:
    layout, section = layout_named(results.spec.layout), Section(results.spec.name, results.title)
    if layout.plot:
        section.figure = Picture.of((results_folder() / f"{section.name}.png").read_bytes())
    selections = SelectionTable(results) if layout.of_selections else None
    tests = selections.tests if selections else long_tables.tests(results)
    if selections:
        section.table = selections.build()
    elif layout.table:
        section.table = wide_table.build(results, layout.table, long_tables.long(results.rows, layout), tests)
    details = layout.details(results) if layout.details else _paired_tests(tests)
    for label, frame in [*(section.table.by_shortcut if section.table else ()), *details]:
        section.details.append((label, [str(column).replace("_", " ") for column in frame], frame.to_numpy().tolist()))
    return section


def _paired_tests(tests: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    def shown(pair: Pair, test: Any) -> dict[str, Any]:
        result, reference, _ = pair
        where = "Average" if test.metric == long_tables.AVERAGE_SCORE else result.shown(result.dataset)
        names = {"Data set": where + ", worst group" * (test.metric == WORST_GROUP), "Method": result.describe()}
        is_of_score = test.metric == result.main_metric
        if not is_of_score and (metric := METRICS.get(test.metric)):
            names["Metric"] = f"{metric.group}: {result.shown(test.metric)}"
        if not reference:
            return names | {"Note": test.note}
        return names | {
            "Against": reference.describe(with_model=reference.model != result.model),
            "Difference (95% interval)": f"{test.difference:+.1f} ({test.low:+.1f} to {test.high:+.1f})",
            "Queries": str(test.n),
            "Wins, losses": f"{test.wins}, {test.losses}" if is_of_score else "",
            "p": f"{test.p:.3g}",
            "Corrected p": f"{test.p_corrected:.3g}",
        }

    rows = list(map(shown, tests.index, tests.itertuples()))
    frame = pd.DataFrame(rows).fillna("")
    return [("Paired tests", frame.loc[:, (frame != "").any()])] if rows else []


def _provenance(spec: AnyArtifact, privacy: Privacy) -> dict[str, Any]:
    settings: dict[str, list[list[str]]] = {}
    templates: dict[str, str] = {}
    notes = []
    for artifact in spec.lineage():
        if artifact is spec or artifact.stage in (experiments.STAGE, thumbnails.STAGE):
            continue
        stored = artifact.settings.stored()
        if isinstance(artifact.settings, AskingSettings) and artifact.settings.templates:
            named = {f"{name} {digest(text)[:6]}": text for name, text in artifact.settings.templates.items()}
            templates |= named
            stored = stored | {"templates": list(named)}
        if artifact.stage is weights.STAGE:
            stored = stored | artifact.read().stored()
        if artifact.stage is items.STAGE:
            entry, dataset = sources.entry_of(artifact), items.read_dataset(artifact)
            privacy.add_ids(item.id for item in (*dataset.pool, *dataset.queries))
            public = public_notes(items.facts_of(artifact).notes, private_columns(entry, dataset))
            notes += [f"{entry.name}: {privacy.message(note)}" for note in public]
        stored = privacy.settings(stored) | {role: parent.name for role, parent in artifact.inputs.items()}
        settings.setdefault(artifact.stage.name, []).append([artifact.name, json.dumps(stored, ensure_ascii=False)])
    return {
        "settings": settings,
        "versions": privacy.messages(origin_table(spec)),
        "templates": list(privacy.templates(templates).items()),
        "data_notes": list(dict.fromkeys(notes)),
    }


def confidence_figure(results: list[Result]) -> Picture | None:
    """A figure of reliability and of accuracy against coverage, or None if no method gives a confidence."""
    with_confidence = [result for result in results if result.is_scored and result.runs[0].confidences]
    if not with_confidence:
        return None
    import matplotlib.style

    from circles.reporting import plotting

    datasets = list(dict.fromkeys(result.dataset for result in with_confidence))
    with matplotlib.style.context(plotting.STYLE):
        figure = plotting.Figure(figsize=(8, 2.5 * len(datasets)))
        for part, dataset in zip(figure.subfigures(len(datasets), squeeze=False).flat, datasets, strict=True):
            reliability_axes, coverage_axes = part.subplots(1, 2)
            reliability_axes.plot([0, 100], [0, 100], color="0.6", linestyle=":", marker="")
            rows = [row for row in with_confidence if row.dataset == dataset]
            names = [row.describe(with_model=len({row.model for row in rows} - {NO_MODEL}) > 1) for row in rows]
            styles = plotting.styles_by_name(names, rows[0].shown)
            for result, style in zip(rows, map(styles.__getitem__, names), strict=True):
                pairs = zip(result.runs[0].confidences, result.runs[0].per_query[main_metric(result.task)], strict=True)
                confidences, right = np.array([pair for pair in pairs if pair[0] is not None]).T
                label = f"{result.describe()} ({100 * calibration_error(confidences, right):.1f})"
                reliability_axes.plot(
                    *(100 * values for values in reliability(confidences, right)), label=label, **style
                )
                counts = np.arange(1, len(confidences) + 1)
                accuracy = np.cumsum(right[np.argsort(-confidences, kind="stable")]) / counts
                coverage_axes.plot(100 * counts / len(confidences), 100 * accuracy, markevery=0.2, **style)
            reliability_axes.set(title=f"Reliability on {dataset}", xlabel="Confidence (%)", ylabel="Accuracy (%)")
            coverage_axes.set(
                title="Most confident answers first", xlabel="Share answered (%)", ylabel="Accuracy (%)", xlim=(0, 102)
            )
            part.legend(loc="outside right center", title="Calibration error in points", title_fontsize=7)
        figure.savefig(buffer := io.BytesIO(), format="png")
    return Picture.of(buffer.getvalue())
