"""Every table and figure, from one run with fakes."""

import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import support
from PIL import Image
from support import REPOSITORY, Project, read_jsonl

from circles.config.load import load
from circles.experiments.plan import plan_experiments
from circles.workflow.job import run_job

PAPER = REPOSITORY / "workflow/configs/paper.yaml"
GRIDS = {
    "table5": {"repeats": 2, "datasets": ["drawn-birds"]},
    "table4": {"datasets": ["drawn-birds"]},
    "scarcity": {"removed": [0, 0.5, 0.75]},
    "budget": {"ir": [2], "cir": [2], "heatmap_cir": [2], "attributes": [1, 2]},
    "mine": {"vary": {"shots": [2, 4], "methods": ["rices"]}, "datasets": ["drawn-birds"]},
}


@pytest.fixture(scope="module")
def demo(tmp_path_factory, drawn):
    """The tests share it, and each leaves it as complete as it found it."""
    project = Project(
        tmp_path_factory.mktemp("demo"),
        datasets=["drawn-birds", "drawn-birds-vqa"],
        limit=6,
        seed=1,
        experiments=GRIDS,
        data_dir=drawn,
    )
    project.costs = {target: project.compute(target) for target in ("table1", "table3", "scarcity", "table9")}
    project.compute("tables", "figures", "report", "mine", "comparison")
    return project


def test_experiments_pay_only_for_cells_of_their_own(demo):
    assert demo.costs["table3"] == {}
    scarcity = demo.costs["scarcity"]
    assert set(scarcity) == {"load-model", "answer"} and scarcity["load-model"] == 4 and scarcity["answer"] <= 4 * 6
    assert demo.costs["table9"] == {"load-model": 2, "answer": 2 * 6}  # CIR only, on both sets
    main = {row["predictions"] for row in demo.rows()}
    assert {row["predictions"] for row in demo.rows("figure4") if row["removed"] == "0.0"} < main
    assert {row["predictions"] for row in demo.rows("table9.long") if row["ir"] != "0"} == main


def test_every_target_is_there(demo):
    for name in (f"table{number}" for number in range(1, 12)):
        scores = [row["value"] for row in demo.rows(f"{name}.long") if row["method"] == "circles" and not row["note"]]
        assert scores and all(scores), name
        shown = f"{float(scores[0]):.0f}" if name == "table3" else scores[0]
        assert scores[0] in demo.table(name) and "circles" in demo.table(name), name
        for suffix in (".md", ".tex"):
            assert re.search(rf"\b{shown}\b", (demo.results / f"{name}{suffix}").read_text()), name
    for name in [*(f"figure{number}" for number in range(3, 8)), "frontier", "mine"]:
        assert (demo.results / f"{name}.pdf").read_bytes().startswith(b"%PDF") and demo.rows(name), name
        pixels = np.asarray(Image.open(demo.results / f"{name}.png").convert("RGB"), int)
        assert (np.ptp(pixels, axis=2) > 60).sum() > 200, name  # a message in place of the figure has no colour
    assert [(row["method"], row["shots"]) for row in demo.rows("mine")] == [("rices", "2"), ("rices", "4")]
    assert demo.rows("comparison") == []


def test_every_table_fits_a_two_column_article(demo):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not on PATH")
    names = [file.stem for file in sorted(demo.results.glob("*.tex"))]
    body = "".join(rf"Table~\ref{{tab:{name}}}. \input{{{demo.results / name}}} \clearpage" + "\n" for name in names)
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs}\begin{document}"
    Path("paper.tex").write_text(preamble + body + r"\end{document}")
    for _ in range(2):  # the second resolves the labels
        log = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], input=b"", capture_output=True, check=True)
    assert len(names) >= 12 and not re.search(rb"Overfull|undefined|multiply", log.stdout), log.stdout
    latex = (demo.results / "table9.tex").read_text()
    assert "IR + CIR" in latex and latex.count("fake") == 1 and "Table 9" not in latex
    assert "Average" in (demo.results / "table1.md").read_text()
    assert "Average" not in (demo.results / "table4.md").read_text()  # it has one data set


def test_the_variants_do_what_their_rows_say(demo):
    def records(name, **wanted):
        row = next(row for row in demo.rows(name) if wanted.items() <= row.items())
        return read_jsonl(demo.folder / row["predictions"])

    circles = records("table1.long", method="circles")
    spent = [record["prompt_tokens"] + record["completion_tokens"] + record["selection_tokens"] for record in circles]
    assert (
        float(demo.rows("table3")[1]["drawn-birds_tokens"]) == pytest.approx(sum(spent) / 6, abs=0.01)
        and circles[0]["selection_tokens"] > 0
    )
    for record in records("table4.long", votes="3"):
        assert len(record["votes"]) == 3 and record["prediction"] == max(record["votes"], key=record["votes"].count)
    assert list(demo.rows("table5")[0])[-2:] == ["drawn-birds_acc", "drawn-birds_acc_sd"]
    assert all(
        ": " in record["captions"][0]["attribute"] for record in records("table6.long", attribute_source="oracle")
    )
    as_text = records("table7.long", method="rices+attribute-text")
    assert (
        as_text[0]["attributes"] == ["body color"]
        and as_text[0]["examples"] == records("table1.long", method="rices")[0]["examples"]
    )
    assert {example["source"] for example in records("table9.long", ir="0")[0]["examples"]} == {"counterfactual"}
    assert records("figure5", captions="cirevl")[0]["captions"][0]["caption"].startswith("picture")
    assert [example.get("attribute") for example in records("figure6", attributes="2")[0]["examples"]] == [
        None,
        None,
        0,
        1,
    ]
    for name, key in (("table2.long", "question_similarity"), ("table8.long", "similarity")):
        values = {row[key] for row in demo.rows(name)}
        assert (
            len({repr([record["examples"] for record in records(name, **{key: value})]) for value in values})
            == len(values)
            > 1
        )
    (test, _) = demo.rows("table1.tests")
    rices, ours = (float(row["drawn-birds_acc"]) for row in demo.rows("table1"))
    assert (test["against"], float(test["difference"])) == ("rices", pytest.approx(ours - rices, abs=0.011))


def test_pool_removal_is_nested():
    from circles.datasets.items import Item
    from circles.datasets.splits import remaining

    pool = [Item(str(number), "", "") for number in range(40)]
    half, quarter = remaining(pool, 0.5, 0), remaining(pool, 0.75, 0)
    assert (len(half), len(quarter)) == (20, 10) and set(quarter) < set(half) != set(remaining(pool, 0.5, 1))


def planned_rules(project, *targets):
    project.run(*targets, "--dry-run")
    return Counter(re.findall(r"^(?:local)?rule (\w+):", project.output, re.M))


def test_a_further_level_or_column_runs_only_its_own_cells(demo):
    more = {"scarcity": {"removed": [0, 0.5, 0.75, 0.875]}, "budget": GRIDS["budget"] | {"heatmap_cir": [2, 3]}}
    before = demo.table("figure4")
    demo.compute("scarcity", "budget")
    rules = planned_rules(demo.set(experiments=GRIDS | more), "scarcity", "budget")
    assert (rules["predictions_merge"], rules["predictions"]) == (2 + 2, 1)  # four cells, on one load of the model
    assert set(demo.compute("scarcity", "budget")) == {"load-model", "answer"} and demo.table("figure4") != before
    assert demo.set(experiments=GRIDS).run("scarcity", "budget") == {} and demo.table("figure4") == before

    picture = (demo.results / "figure4.png").read_bytes()
    (demo.folder / "mine.mplstyle").write_text("font.size: 14")
    assert demo.set(style="mine.mplstyle").run("scarcity") == {} and demo.output.count("Finished jobid") == 2
    assert (demo.results / "figure4.png").read_bytes() != picture
    assert planned_rules(demo.set(style=None), "scarcity") == {"figure": 1, "scarcity": 1}
    demo.compute("scarcity")
    assert (demo.results / "figure4.png").read_bytes() == picture


def test_copied_results_give_everything_again_without_data_cache_or_model(demo, tmp_path):
    copy = Project(tmp_path / "laptop", **demo.settings | {"data_dir": "data"}, stored_only=True)
    # Copying scrambles the times.
    shutil.copytree(
        demo.results, copy.results, copy_function=shutil.copyfile, ignore=shutil.ignore_patterns("metrics.json")
    )
    made = [
        file
        for file in demo.results.iterdir()
        if file.suffix in (".csv", ".tex", ".png", ".pdf") and file.name.startswith(("table", "f"))
    ]
    for file in made:
        (copy.results / file.name).unlink()
    copy.run("results/figure7.csv")  # its cells are scored before it reads them
    assert copy.table("figure7") == demo.table("figure7")
    rules = planned_rules(copy, "tables", "figures", "report", "--forceall")
    assert set(rules) == {
        "metrics",
        "table",
        "ablation_table",
        "listing",
        "figure",
        "report_page",
        "tables",
        "figures",
        "report",
    }
    assert copy.compute("tables", "figures", "report") == {}
    assert [file.name for file in made if file.read_bytes() != (copy.results / file.name).read_bytes()] == []
    assert not (copy.folder / "data").exists()


def test_a_deleted_artifact_is_rebuilt_for_the_report_without_a_model(project):
    project.set(methods=["rices"], report={"include": ["table1"]}).compute()
    shutil.rmtree(project.results / "embeddings")
    assert project.run("report") == {} and "pixels" in (project.results / "report.html").read_text()


def test_no_job_reads_a_result_that_is_not_its_input(demo, tmp_path, monkeypatch):
    """Snakemake may be rebuilding such a file at that moment, and would not rebuild it once it is deleted."""

    def artifact(file):
        return Path(file).parent if len(Path(file).parts) > 3 else Path(file)

    def watched_job(action, name, shard="1-of-1", into=None, shares=()):
        rule = {"table": "tables", "figure": "figures"}.get(action, action)
        subject = name.rpartition("-")[0] if rule != action else name
        running.append("results/logs/report.log" if action == "report" else f"results/logs/{rule}/{subject}.log")
        if into:  # a batch has the inputs of its members, whose light jobs have them too
            (member,) = json.loads(into.with_name("spec.json").read_text())["inputs"].values()
            running[0] = f"results/logs/{member}.log"
        run_job(action, name, shard, into, shares)
        running.clear()

    def note_read(event, details):
        if running and event == "open" and details[1] == "r" and str(details[0]).startswith("results/"):
            opened.add((running[0], str(details[0])))

    running, opened = [], set()
    sys.addaudithook(note_read)
    monkeypatch.setattr(support, "run_job", watched_job)
    targets = ["report", "results/mine.png"]  # with one experiment of each kind of input
    included = {"include": ["table1", "table6", "table7", "figure7"]}
    copy = Project(tmp_path / "copy", **demo.settings, cache_dir=str(demo.folder / "cache"))
    copy.set(report=included, methods=[*demo.settings["methods"], "cascade", "auto"]).run(*targets, "--dry-run")
    copy.compute(*targets)
    declared = {
        (re.sub(r"-\w+\.jsonl?\.log$", ".log", log), artifact(file))
        for files, log in re.findall(r"^    input: (.*)\n    output: .*\n    log: (\S+)$", copy.output, re.M)
        for file in files.split(", ")
    }
    read = {
        (log, artifact(file))
        for log, file in opened
        if not file.endswith("spec.json")
        and not file.startswith(("results/runs/", "results/batches/"))
        # The report quotes every ancestor's about.json, which a current result has and Snakemake never deletes.
        and not (log.endswith("/report.log") and file.endswith("about.json"))
    }
    # A job hashes its own output. A figure and the report wait for their tables, and so for those tables' inputs.
    own = {(log, file) for log, file in read if log == f"results/logs/{file.relative_to('results')}.log"}
    own |= {(log, file) for log, file in read if Path(log).stem == file.name.partition(".")[0]}
    of_tables = {file for log, file in declared if "/tables/" in log}
    read -= own | {(log, file) for log, file in read if file in of_tables and re.search("/figures/|/report", log)}
    assert len(read & declared) > 100
    assert {(Path(log).parts[2], file.parts[1]) for log, file in read - declared} == set()


def test_an_experiment_that_does_not_fit_says_why(project):
    project.set(methods=["rices"]).compute("table6", "table2")
    assert "annotated attributes" in project.rows("table6")[0]["note"]
    assert [(row["photos_acc"], row["note"]) for row in project.rows("table2")] == [
        ("", "photos: every item has the same question")
    ] * 2


def test_the_paper_s_table_is_planned_without_data_or_vllm(tmp_path, cli):
    project = Project(tmp_path, datasets=[])
    shutil.copy(PAPER, tmp_path / "settings.yaml")
    project.run("--dry-run", "--quiet", "rules")
    assert ["metrics", "96"] in [line.split() for line in project.output.splitlines()]
    printed = cli("plan", "--configfile", "paper").out
    assert "Cells: 96, of which 0 done" in printed and "20.2 GB" in printed
    assert len(printed.splitlines()) <= 50 and "\nGPU hours: about 676 (computed" in printed
    assert re.search(r"gemma3-12b +286 h +GPU memory: at least 40.9 GB +computed", printed)
    assert cli("plan", "--configfile", "paper", "--cells").out.count("to do") > 96
    assert ["gemma3-4b", "predictions", f"{6 * (5794 + 6149 + 5046 + 4319):,}"] in [
        line.split()[:3] for line in printed.splitlines()
    ]


def test_the_methods_beyond_the_paper_are_planned_on_its_set_up():
    rows = plan_experiments(load([PAPER, PAPER.with_name("beyond.yaml")]))["frontier"].rows
    vlms, vlm_methods, baselines, datasets = 4, 8, 4, 4
    assert len(rows) == (vlms * vlm_methods + baselines) * datasets
    assert {row.cells[0].settings.shots for row in rows} == {32}
