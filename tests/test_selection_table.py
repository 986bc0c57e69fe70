"""The table of selections: its figures, its files, and its marks for oracles and stand-ins."""

import itertools
import re
from collections import Counter
from statistics import fmean

import numpy as np
import pytest
from fakes import Encoder
from PIL import Image
from sklearn.linear_model import Ridge
from support import COLOURS, MODEL, Project, photo, read_csv, read_jsonl
from test_export import unpacked

import circles
from circles.evaluation import statistics
from circles.evaluation.learners import PENALTY
from circles.reporting.sizes import wrapped

ORACLE = "oracle, upper bound"
PLAIN = ["random", "rices", "diverse", "contrast", "circles-sweep"]
LOOKS = {"kind": ["a", "b", "c"], "place": ["land", "water"], "size": ["small", "large"]}


def birds(folder):
    """Writes 48 examples and 24 queries whose colour mostly shows the place. Returns their entry and attributes."""
    looks, lines = {}, ["image,label,split,kind,place,size"]
    for number, values in enumerate(list(itertools.product(*LOOKS.values())) * 6):
        looks[name := f"{number}.png"] = dict(zip(LOOKS, values, strict=True))
        colour = np.average([COLOURS[3 + LOOKS["place"].index(values[1])], COLOURS["abc".index(values[0])]], 0, [3, 1])
        photo(folder / name, tuple(map(int, colour)), number, noise=90)
        lines.append(",".join([name, values[0], "train" if number < 48 else "test", *values]))
    (folder / "birds.csv").write_text("\n".join(lines))
    return {"path": "birds.csv", "columns": {"attributes": list(LOOKS)}, "shortcut": "place"}, looks


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("selection")
    entry, looks = birds(folder)
    given = {"name": "given", "method": "circles-shift", "settings": {"attribute_source": "oracle"}}
    methods = ["none", *PLAIN, given, "rices+shuffled-labels", "rices+no-images", "circles", "knn"]
    project = Project(folder, datasets=[entry], models=[], methods=methods, shots=5, report={"include": ["selection"]})
    project.looks, project.made_calls = looks, project.compute("report")
    return project


def by_metric(project, method, name="selection"):
    return {row["metric"]: row for row in project.rows(name) if row["method"] == method}


def records_of(project, method):
    return read_jsonl(project.folder / by_metric(project, method)["precision"]["predictions"])


def plain_scores(project, method):
    """Per metric, the value of each query, from the examples' ids alone."""
    looks, scores = project.looks, {}
    images = [Image.open(project.folder / name) for name in looks]
    vectors = {name: row / np.linalg.norm(row) for name, row in zip(looks, Encoder().embed_images(images), strict=True)}
    for record in records_of(project, method):
        query, ids = record["id"], [example["id"] for example in record["examples"]]
        label, labels = looks[query]["kind"], [looks[name]["kind"] for name in ids]
        nearest = sorted(list(looks)[:48], key=lambda name: -vectors[name] @ vectors[query])[:5]
        shown, classes = np.array([vectors[name] for name in ids]), sorted(set(labels))
        ridge = Ridge(PENALTY * shown.var(axis=0).sum()).fit(shown, np.equal.outer(labels, classes).astype(float))
        values = {
            "precision": labels.count(label) / 5,
            "coverage": label in labels,
            "reciprocal_rank": 1 / (labels.index(label) + 1) if label in labels else 0,
            "variety": len(classes) / 5,
            "rices_overlap": len(set(ids) & set(nearest)) / 5,
            "vote": max(labels, key=labels.count) == label,
            "ridge": classes[ridge.predict([vectors[query]]).argmax()] == label,
        }
        if found := [example for example in record["examples"] if example["source"] == "counterfactual"]:
            judged = [judge(looks[query], looks[one["id"]], record["captions"][one["attribute"]]) for one in found]
            values |= {metric: fmean(outcomes[metric] for outcomes in judged) for metric in judged[0]}
        for metric, value in values.items():
            scores.setdefault(metric, {})[query] = float(value)
    return scores


def judge(query, example, change):
    name, new = change["attribute"], change["new_value"]
    return {
        "has_other_value": example[name] != query[name],
        "has_new_value": example[name] == new,
        "keeps_others": fmean(example[other] == query[other] for other in query if other != name),
        "exact_counterfactual": example == query | {name: new} != query,
    }


@pytest.mark.parametrize("method", [*PLAIN, "given"])
def test_its_figures_equal_a_plain_computation(scored, method):
    scores, looks = plain_scores(scored, method), scored.looks
    expected = {metric: 100 * fmean(values.values()) for metric, values in scores.items()}
    for learner in ("vote", "ridge"):
        groups = {}
        for query, right in scores[learner].items():
            groups.setdefault((looks[query]["kind"], looks[query]["place"]), []).append(right)
        expected[f"{learner}_worst_group"] = 100 * min(map(fmean, groups.values()))
    rows = by_metric(scored, method)
    assert len(rows) == (13 if method in ("circles-sweep", "given") else 9)
    assert {metric: float(row["value"]) for metric, row in rows.items()} == pytest.approx(expected, abs=0.006)
    assert all(float(row["low"]) <= float(row["value"]) <= float(row["high"]) for row in rows.values())
    assert {row["n"] for row in rows.values()} == {"24"}


def test_its_tests_are_paired_with_rices(scored):
    ours, theirs = (plain_scores(scored, method) for method in ("random", "rices"))
    tests = by_metric(scored, "random", "selection.tests")
    for metric in ("precision", "coverage", "vote", "ridge"):
        difference, p = statistics.paired(list(ours[metric].values()), list(theirs[metric].values()))
        found = [float(tests[metric][column]) for column in ("difference", "low", "high")]
        assert found == pytest.approx([100 * number for number in difference], abs=0.006)
        assert (tests[metric]["against"], float(tests[metric]["p"])) == ("rices", pytest.approx(p, rel=1e-3))
    assert "ridge_worst_group" in tests


def test_it_runs_without_a_vlm_and_says_what_it_left_out(scored):
    assert set(scored.made_calls) == {"load-encoder", "image", "text"}
    assert scored.table("selection").startswith("dataset,model,method,metric,value,low,high,n,")
    assert {row["model"] for row in scored.rows("selection")} == {"no-vlm"}
    page = (scored.results / "selection.md").read_text()
    assert re.search(r"lack of a VLM.*: CIRCLES\.", page) and re.search(r"no examples of their own: None, knn", page)


def test_the_controls_reach_the_learners(scored):
    plain, shuffled, blind = (records_of(scored, f"rices{name}") for name in ("", "+shuffled-labels", "+no-images"))
    assert all(record["prediction"] == record["vote"] for record in blind)
    assert any(record["prediction"] != record["vote"] for record in plain)
    assert [record["prediction"] for record in shuffled] != [record["prediction"] for record in plain]
    for record in shuffled:
        shown, true = (Counter(example[key] for example in record["examples"]) for key in ("shown", "label"))
        assert shown == true


def test_stand_ins_and_oracles_are_marked_in_every_file(scored):
    for row in (*scored.rows("selection"), *scored.rows("selection.tests")):
        marks = [ORACLE] * (row["method"] == "given") + ["stand-in"] * row["metric"].startswith(("vote", "ridge"))
        assert row["marked_as"] == "; ".join(marks)
    for file in ("selection.md", "selection.tex", "selection.svg", "report.html"):
        text = (scored.results / file).read_text()
        assert f"given ({ORACLE})" in text and "stand-in" in text.lower(), file
    (row,) = (line for line in (scored.results / "selection.md").read_text().splitlines() if "| given" in line)
    assert "**" not in row


@pytest.mark.parametrize(
    "vary",
    [
        {"attribute_source": ["model", "oracle"], "shots": [2, 4]},
        {"counterfactual_shots": [0, 2], "attribute_source": ["model", "oracle"]},
    ],
    ids=["along the axis", "with one more condition"],
)
def test_a_setting_that_makes_an_oracle_marks_only_its_rows(tmp_path, vary):
    entry, _ = birds(tmp_path)
    grids = {"mine": {"vary": vary}, "cost": {"vary": vary, "layout": "frontier"}}
    project = Project(tmp_path, datasets=[entry], limit=6, experiments=grids, display_names={"circles": "Ours"})
    project.compute("mine", "cost")
    files = [*project.results.glob("mine*.csv"), project.results / "cost.csv"]
    assert len(files) >= 8
    for row in (row for file in files for row in read_csv(file)):
        uses_truth = row["attribute_source"] == "oracle" and row.get("counterfactual_shots") != "0"
        assert row["marked_as"] == ORACLE * (row["method"] == "circles" and uses_truth)
    oracles = sum(bool(row["marked_as"]) for row in project.rows("mine"))
    for file in ("mine.md", "mine.tex"):
        rows = [line for line in (project.results / file).read_text().splitlines() if re.search(r"[|&] Ours ", line)]
        assert sum(ORACLE in line for line in rows[:4]) == oracles > 0
    assert all("oracle" in (project.results / file).read_text() for file in ("mine.svg", "cost.svg"))


@circles.method()
def only_for_some(pool, queries, *, shots):
    return [[0] if number % 2 else [] for number in range(len(queries))]


def test_a_query_without_examples_counts_as_a_miss(project):
    project.set(methods=[{"name": "mine", "function": f"{__name__}:only_for_some"}]).compute("selection")
    records, rows = records_of(project, "mine"), by_metric(project, "mine")
    hits = sum(record["examples"][0]["label"] in record["references"] for record in records if record["examples"])
    assert hits == 1
    assert {(rows[name]["value"], rows[name]["n"]) for name in ("precision", "coverage", "ridge")} == {("16.67", "6")}
    assert "No test: there is no other row" in (project.results / "selection.md").read_text()


def test_a_grid_over_seeds_makes_no_answer_call(project):
    grid = {"vary": {"shots": [2, 4], "methods": ["random", "rices", "circles"]}, "layout": "selection", "seeds": 2}
    project.set(models=[MODEL, MODEL | {"name": "other"}], experiments={"mine": grid})
    calls = project.compute("mine")
    assert calls["caption"] and not calls["answer"]
    rows = [row for row in project.rows("mine") if (row["metric"], row["shots"]) == ("precision", "4")]
    assert [(row["model"], row["method"], row["seeds"]) for row in rows] == [
        *(("no-vlm", "random", "2"), ("no-vlm", "rices", "1"), ("fake", "circles", "1"), ("other", "circles", "1"))
    ]
    assert float(rows[0]["value"]) == pytest.approx(fmean(map(float, rows[0]["per_seed"].split("|"))), abs=0.01)
    tested = {(row["shots"], row["against"]) for row in project.rows("mine.tests") if row["method"] == "random"}
    assert tested == {("2", "rices shots=2"), ("4", "rices shots=4")}


def test_the_workflow_makes_it_and_table_1_reuses_its_selections(project):
    project.set(methods=["rices"]).run("results/selection.pdf")
    assert "Ridge (stand-in)" in project.output
    assert all((project.results / f"selection.{suffix}").exists() for suffix in ("csv", "tests.csv", "tex", "png"))
    assert set(project.compute("table1")) == {"load-model", "answer"}
    assert len(list(project.results.glob("retrieval/*/retrieval.jsonl"))) == 1


def test_a_long_name_is_cut_before_its_mark():
    assert " ".join(wrapped(f"{'long ' * 40}({ORACLE})", 1.5, most_lines=2).split()).endswith(f"… ({ORACLE})")


@pytest.mark.parametrize("first", [["--configfile", "paper"], ["--configfile=paper"]])
def test_lab_plans_after_the_paper_s_config(cli, tmp_path, first):
    (tmp_path / "mine.yaml").write_text("datasets: [cub]\nmodels: [gemma3-4b]\nexperiments: {}")
    plan = cli("plan", *first, "lab", "mine.yaml", "results/table1.csv").out
    planned = re.findall(r"to do +cub +gemma3-4b +(\S+)", plan)
    assert {"rices", "circles-sweep", "circles-shift", "similar-question", "dpp", "mdl", "same-class"} < set(planned)
    assert len(planned) == 11 and "GPU hours: about" in plan


def test_an_export_rebuilds_it_without_the_images(scored, cli):
    cli("export", "results/selection.csv", "--configfile", scored.folder / "settings.yaml", "-d", scored.folder)
    copy = unpacked("export.zip")
    assert copy.compute("selection") == {}
    assert (copy.results / "selection.md").read_text() == (scored.results / "selection.md").read_text()


def test_open_answers_folds_and_a_method_that_does_not_apply(tmp_path):
    rows = [
        f"{photo(tmp_path / f'{n}.png', COLOURS[n % 3], n)},Is it {n % 2}?,{('Two', '2', 'no')[n % 3]}"
        for n in range(18)
    ]
    (tmp_path / "qa.csv").write_text("\n".join(["image,question,answer", *rows]))
    entry = {"path": "qa.csv", "task": "open", "folds": 3}
    project = Project(tmp_path, datasets=[entry], models=[], methods=["rices", "same-class", "contrast"], shots=2)
    project.compute("selection")
    oracle, (absent,) = by_metric(project, "same-class"), by_metric(project, "contrast").values()
    assert {(oracle[name]["value"], oracle[name]["n"]) for name in ("precision", "vote", "ridge")} == {("100.00", "18")}
    assert oracle["variety"]["value"] == "50.00"  # "Two" and "2" are one answer
    assert not absent["value"] and "closed set" in absent["note"]
    for record in records_of(project, "rices"):
        assert record["id"] not in [example["id"] for example in record["examples"]]
