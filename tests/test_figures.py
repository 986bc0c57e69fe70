"""Figures have the size that was asked for, and can be read at it."""

import contextlib
import itertools
import re
from pathlib import Path
from xml.etree import ElementTree

import matplotlib.style
import pandas as pd
import pytest
from matplotlib.collections import LineCollection
from matplotlib.transforms import Bbox
from PIL import Image
from support import MODEL, Project, hard_photos

from circles.config.load import load
from circles.experiments import view
from circles.experiments.names import Names
from circles.experiments.results import Results
from circles.experiments.view import Size
from circles.reporting import figures, plotting
from circles.reporting.plotting import draw, write_figure
from circles.reporting.sizes import COLUMN, PAGE, STYLE, width_of, wrapped
from circles.workflow.planner import Planner

FIGURES = ["figure3", "figure4", "figure5", "figure6", "figure7", "frontier", "mine", "selection"]
LONG = "An-organisation's-model-with-a-very-long-name-7B-Instruct"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("figures")
    hard_photos(folder / "photos", train=8, test=6)
    project = Project(
        folder,
        datasets=["photos/"],
        models=[MODEL, {"name": "seer", "backend": "fakes:Voter"}],
        display_names={"seer": LONG, "circles": "$Ours$ <b>"},
        experiments={
            "scarcity": {"removed": [0, 0.5]},
            "budget": {"ir": [1, 2], "cir": [2], "heatmap_cir": [2], "attributes": [1, 2]},
            "mine": {"vary": {"order": ["best-first", "best-last"]}},
        },
    )
    project.compute(*FIGURES)
    return project


@contextlib.contextmanager
def results_of(project, name, **settings):
    with contextlib.chdir(project.folder):
        yield Results(Planner(load([project.folder / "settings.yaml"], settings)).cell_list(name))


def drawn(project, name, size):
    with results_of(project, name) as results, matplotlib.style.context(STYLE):
        (picture := draw(results, size)).draw_without_rendering()
    return picture


def boxes(picture):
    """Of the texts that are shown."""
    texts = [*picture.texts, *(text for legend in picture.findobj(matplotlib.legend.Legend) for text in legend.texts)]
    for axes in picture.axes:
        texts += [axes.title, axes.xaxis.label, axes.yaxis.label, *axes.texts]
        low, high = axes.get_xlim()
        texts += [text for text in axes.get_xticklabels() if low <= text.get_position()[0] <= high]
    return [(text.get_text(), text.get_window_extent().padded(-0.5)) for text in texts if text.get_text()]


@pytest.mark.parametrize("width", [COLUMN, PAGE])
@pytest.mark.parametrize("name", FIGURES)
def test_no_text_is_cut_off_or_lies_on_another_or_on_an_interval(made, name, width):
    picture = drawn(made, name, Size(width))
    texts = boxes(picture)
    assert picture.get_figwidth() == width and len(picture.axes) > 1 and len(texts) > 4
    assert [text for text, box in texts if not all(picture.bbox.contains(*at) for at in box.corners())] == []
    assert [(a, b) for (a, one), (b, other) in itertools.combinations(texts, 2) if one.overlaps(other)] == []
    bars = [
        Bbox(lines.get_transform().transform(segment)).padded(1)
        for lines in picture.findobj(LineCollection)
        for segment in lines.get_segments()
    ]
    assert bool(bars) == (name not in ("figure3", "figure7"))
    assert [text for text, box in texts if box.count_overlaps(bars)] == []


@pytest.mark.parametrize("name", ["figure4", "frontier", "mine"])
def test_the_panels_of_a_data_set_share_their_axes(made, name):
    fake, seer, *_ = drawn(made, name, Size()).axes
    assert fake.dataLim.intervaly.tolist() != seer.dataLim.intervaly.tolist()
    assert (fake.get_xlim(), fake.get_ylim()) == (seer.get_xlim(), seer.get_ylim())


@pytest.mark.parametrize(
    ("name", "width", "style", "inches"),
    [
        ("figure4", "column", "", (3.25, None)),
        ("figure5", "page", "", (6.875, None)),
        ("figure4", None, "figure.figsize: 6.4, 4.8", (6.4, 4.8)),  # Matplotlib's own default
        ("figure7", None, "figure.figsize: 5, 2", (5, 2)),
        ("figure6", 4, "figure.figsize: 5, 4.5", (4, 4.5)),
    ],
)
def test_every_format_has_the_size_that_was_asked_for(made, tmp_path, name, width, style, inches):
    (own := tmp_path / "own.mplstyle").write_text(style)
    with results_of(made, name, figure_width=width) as results:
        write_figure(results, str(own))
    file = made.results / name
    pdf = re.search(rb"MediaBox \[ 0 0 ([\d.]+) ([\d.]+)", file.with_suffix(".pdf").read_bytes()).groups()
    svg = ElementTree.parse(file.with_suffix(".svg")).getroot().get("viewBox").split()[2:]
    png = Image.open(file.with_suffix(".png"))
    for size, per_inch in ((pdf, 72), (svg, 72), (png.size, png.info["dpi"][0])):
        found = [float(side) / per_inch for side in size]
        assert found == pytest.approx([inches[0], inches[1] or found[1]], abs=0.01)


def test_the_panels_of_four_data_sets_fit_a_page():
    cells = itertools.product("abcd", ("small", "large"), ["acc"])
    with matplotlib.style.context(STYLE):
        picture, _ = plotting.panels(pd.DataFrame(cells, columns=["dataset", "model", "metric"]), Names(), Size())
    assert len(picture.axes) == 8 and picture.get_figheight() == 8


def test_svg_keeps_names_as_text_and_is_the_same_each_time(made):
    versions = []
    for _ in range(2):
        with results_of(made, "frontier") as results:
            write_figure(results, None)
        versions.append((made.results / "frontier.svg").read_text())
    assert versions[0] == versions[1]
    assert {"$Ours$ <b>", "RICES"} <= set(ElementTree.fromstring(versions[0]).itertext())


@pytest.mark.parametrize("name", ["figure4", "figure7"])
def test_too_small_a_size_is_reported(made, tmp_path, caplog, name):
    (own := tmp_path / "own.mplstyle").write_text("figure.figsize: 3, 0.5")
    with results_of(made, name) as results:
        write_figure(results, str(own))
    assert "figure.figsize" in caplog.text


def test_lines_and_bars_differ_without_colour(made):
    with matplotlib.style.context([STYLE, {"axes.prop_cycle": "cycler(color=['red', 'green'])"}]):
        looks = list(itertools.islice(plotting.styles(), 24))
    assert len({(look["marker"], look["fillstyle"]) for look in looks}) == 24
    assert len({look["linestyle"] for look in looks[:4]}) == 4
    assert len({bars[0].get_hatch() for bars in drawn(made, "figure5", Size()).axes[0].containers[1::2]}) == 2
    assert len({str(axes.spines["top"].get_linewidth()) for axes in drawn(made, "figure7", Size()).axes}) == 3


def test_text_is_wrapped_at_spaces_first():
    assert wrapped("Gemma3-4B on OK-VQA", width_of("Gemma3-4B on OK-V")) == "Gemma3-4B on\nOK-VQA"
    assert wrapped("Black_footed_Albatross", width_of("Black_footed_Al")) == "Black_footed_\nAlbatross"
    assert wrapped("x" * 10**6, width_of("xxxxx") + 0.01, most_lines=2).startswith("xxxxx\nx")
    assert wrapped("x" * 10**6, 1).endswith("…") and wrapped("a\x1b\nb", 1) == "a b"


def test_a_new_kind_of_figure_takes_one_file(tmp_path, monkeypatch):
    Path("note.py").write_text(
        "from circles.experiments.view import View\n"
        "from circles.reporting.plotting import message\n"
        "VIEWS = {'note': View(plot=lambda rows, _, size: message(f'{len(rows)} scores', size), for_grids=True)}\n"
    )
    monkeypatch.setattr(figures, "__path__", [*figures.__path__, str(tmp_path)])
    monkeypatch.setattr(view, "_modules", view._modules.__wrapped__)
    project = Project(tmp_path, experiments={"mine": {"vary": {"methods": ["rices"]}, "layout": "note"}})
    project.compute("mine")
    assert "2 scores" in (project.results / "mine.svg").read_text()


def test_a_method_keeps_its_style_whichever_others_are_drawn():
    shown = Names(methods=["diverse", "mine"])
    alone, among_others = (plotting.styles_by_name(names, shown) for names in (["mine"], ["MUIER", "diverse", "mine"]))
    assert alone["mine"] == among_others["mine"] != among_others["diverse"]


def test_crowded_ticks_get_a_logarithmic_axis():
    places = plotting.placed(pd.DataFrame({"shots": ["1", "2", "8", "32"]}), "shots", [])
    assert list(places["place"]) == [0, 1, 3, 5] and list(places["tick"]) == ["1", "2", "8", "32"]
