"""A grid ends in one decision, whose lines of Python run. It can rest on a metric of the user's own."""

import re
import time
import zipfile
import zlib
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest
from servers import said
from support import COLOURS, Project, hard_photos, photo, read_jsonl

import circles
from circles.datasets import splits
from circles.datasets.items import Item
from circles.evaluation import winner

COLOUR, BRIGHT = "What colour is it?", "Is it bright?"
METRIC = "def close(prediction, references, question):\n    return 1 if prediction in references else 0.25\n"


def answered_in_folds(generator, photos, skills):
    """Each setting's scores on two questions a photo, from a scripted model.

    For half of the queries it copies the label of the nearest example in the other folds, which each setting finds
    through its own noise. Of the others it knows the share `skill`, the easier photos more often.
    """
    clusters = np.repeat(np.arange(photos), 2)
    labels, hardness = generator.integers(3, size=photos), generator.normal(size=photos)
    items = [Item(str(row), "", "", str(label), digest=str(row)) for row, label in enumerate(labels)]
    folds = np.array([item.fold for item in splits.with_folds(items, 5, 0, by_label=True)])
    looks, scores = 2 * np.eye(8)[labels] + 0.8 * generator.normal(size=(photos, 8)), []
    for skill in skills:
        vectors = looks + 0.4 * generator.normal(size=looks.shape)
        distances = np.where(folds[:, None] == folds, np.inf, (vectors**2).sum(1) - 2 * vectors @ vectors.T)
        knows = (hardness[clusters] + generator.normal(size=2 * photos)) / 2**0.5 < NormalDist().inv_cdf(skill)
        copied = (labels[distances.argmin(1)] == labels)[clusters]
        scores.append(np.where(generator.random(2 * photos) < 0.5, copied, knows)[None].astype(float))
    return np.array(scores), clusters


@pytest.mark.parametrize("photos", [40, 154])
def test_the_winner_of_ten_equal_settings_is_not_overrated(photos, monkeypatch):
    monkeypatch.setattr(winner, "RESAMPLES", 200)
    generator, seen, estimates = np.random.default_rng(photos), [], []
    for _ in range(300):
        scores, clusters = answered_in_folds(generator, photos, [0.8] * 10)
        seen.append(100 * scores.mean((1, 2)))
        estimates.append(winner.expected_score(list(scores), int(seen[-1].argmax()), clusters))
    truth, (values, lows, highs) = np.mean(seen), 100 * np.array(estimates).T
    as_seen, expected = np.max(seen, axis=1).mean() - truth, values.mean() - truth
    covered = np.mean((lows <= truth) & (truth <= highs))
    print(f"\n{2 * photos} queries: {as_seen:+.1f} as seen, {expected:+.1f} as expected; {covered:.1%} covered")
    assert as_seen > 2 and abs(expected) < 1 and covered >= 0.92


def test_a_clear_winner_keeps_its_score():
    scores, clusters = answered_in_folds(np.random.default_rng(0), 154, [0.99, *[0.1] * 9])
    assert winner.expected_score(list(scores), 0, clusters).value == pytest.approx(scores[0].mean())


def questions(folder, count=24):
    rows = [
        {
            "image": photo(folder / f"{seed}.png", COLOURS[seed % 3], seed, 20).name,
            "question": question,
            "answer": answer,
        }
        for seed in range(count)
        for question, answer in ((COLOUR, ("red", "green", "blue")[seed % 3]), (BRIGHT, "yes"))
    ]
    pd.DataFrame(rows).to_csv(folder / "qa.csv", index=False)
    return {"path": "qa.csv", "folds": 3}


def scripted_reply(heard):
    """Right from 2 examples on. The cheap model misses one photo in ten, and answers more slowly."""
    image, is_cheap = heard.images[0] if heard.images else None, heard["model"] == "cheap"
    time.sleep(0.1 * is_cheap)
    colour = ("red", "green", "blue")[np.asarray(image).mean((0, 1)).argmax()] if image else ""
    right = "yes" if re.search(r"Question: Is[^?]*\?\s*Reply", heard.text) else colour
    is_lost = len(heard.images) < 4 or (is_cheap and zlib.crc32(image.tobytes()) % 10 == 0)
    return said("unsure" if is_lost else right, tokens=(500 * len(heard.images) + len(heard.text), 2))


def python_in(text):
    return re.findall(r"(?m)^import circles\n(?:.+\n)+", text)


def run_lines(code):
    exec(code, names := {})
    return names["answerer"]


def test_a_grid_names_the_best_and_the_cheapest_in_money_and_its_lines_run(tmp_path, scripted):
    server = scripted(scripted_reply)
    models = [
        server.entry(name=name, model=name, price={"input": price, "output": 4 * price}, constraints="none")
        for name, price in (("dear", 20), ("cheap", 1))
    ]
    grid = {"vary": {"shots": [1, 2, 4], "methods": ["rices"]}, "layout": "frontier"}
    settings = {"datasets": [questions(tmp_path)], "models": models, "one_per_image": True}
    project = Project(tmp_path, **settings, experiments={"mine": grid}, report={"include": ["mine"], "queries": 0})
    project.compute("report")
    page = (project.results / "mine.decision.txt").read_text()
    rows = {row["decision"]: row for row in project.rows("mine.decision") if row["decision"]}
    assert {role: (row["model"], row["shots"]) for role, row in rows.items()} == {
        "best": ("dear", "2"),
        "cheapest": ("cheap", "2"),
    }
    row = next(row for row in project.rows("mine") if (row["model"], row["shots"]) == ("dear", "2"))
    records = read_jsonl(tmp_path / row["predictions"])
    spent = np.mean([20 * record["prompt_tokens"] + 80 * record["completion_tokens"] for record in records]) / 1000
    assert len(records) == 48 and f"cost {spent:.2f} per 1,000 queries" in page
    assert float(re.search(r"worse is cheap RICES \(shots 2\).*?latency ([\d.]+) s", page)[1]) >= 0.1
    assert (project.results / "mine.tests.csv").exists() and "Cost of 1,000 queries" in (
        project.results / "mine.svg"
    ).read_text()
    (code,), report = python_in(page), (project.results / "report.html").read_text()
    assert code.strip().replace('"', "&#34;") in report and "not shown to be worse is cheap RICES" in report
    assert f"cost {spent:.2f} per 1,000 queries" in (project.results / "mine.md").read_text()
    assert server.address not in report and str(tmp_path) not in report
    query = photo(Path("new.png"), COLOURS[1], 99)
    for lines, model in ((code, "dear"), (code.replace("# answerer =", "answerer ="), "cheap")):
        answer = (answerer := run_lines(lines)).ask(query, COLOUR)
        assert server.real[-1]["model"] == model and len(answerer) == 48
        assert len({example.picture for example in answer.examples}) == len(answer.examples) == 2
    for file in project.results.glob("predictions/*/predictions.jsonl"):  # The cache remembers the times too.
        file.unlink()
    server.heard.clear()
    project.compute("mine")
    assert (project.results / "mine.decision.txt").read_text() == page and not server.real


def test_every_row_of_a_grid_can_be_handed_over(tmp_path):
    from circles.config.load import load
    from circles.experiments import handover
    from circles.workflow.planner import Planner

    Path("own.py").write_text("import circles\n@circles.method\ndef mine(pool, queries, *, shots, pull=1): ...\n")
    methods = [
        {"name": 'the "few"', "method": "rices", "settings": {"shots": 1, "order": "best-last"}},
        "rices+no-images",
        "knn",
    ]
    methods.append({"name": "mine", "function": "own.py:mine"})
    encoders = [{"name": name, "backend": "fakes:Encoder", "options": {"flavour": name}} for name in "ab"]
    vary = {
        "shots": [2, 3],
        "pull": [1, 2],
        "encoder": encoders,
        "prompts": [{"system": "Be brief."}],
        "wording": ["It's\nwhat?"],
    }
    Project(tmp_path, methods=methods, experiments={"mine": {"vary": vary}})
    planner = Planner(load([Path("settings.yaml")]))
    spec = planner.saved(planner.cell_list("mine")).settings
    for position, row in list(enumerate(planner.experiments["mine"].rows))[::3]:
        cell = eval(handover.python_for(spec, position), {"circles": circles})._session.cell
        assert (cell.settings, cell.parameters, cell.model) == (
            row.cells[0].settings,
            row.cells[0].parameters,
            row.cells[0].model,
        )
        assert cell.found.method.name == row.cells[0].found.method.name


def test_no_oracle_or_placebo_is_the_setting_to_use(tmp_path):
    hard_photos(tmp_path / "photos", train=6, test=4)
    noisy = {"name": "noisy", "method": "rices", "settings": {"label_noise": 0.1}}
    controls = [
        "same-class",
        "circles+random-counterfactuals",
        "circles+shuffled-captions",
        "rices+shuffled-labels",
        noisy,
    ]
    project = Project(tmp_path, datasets=["photos/"], methods=[*controls, "none"])
    project.compute()
    scores = {row["method"]: float(row["photos_acc"]) for row in project.rows("table1")}
    assert scores["same-class"] == 100 > scores["none"]
    assert [row["method"] for row in project.rows("table1.decision")] == ["none"]
    (code,) = python_in((project.results / "table1.decision.txt").read_text())
    assert run_lines(code).ask("photos/test/red/6.png").examples == []


def test_a_metric_of_your_own_is_tested_and_decides(tmp_path, cli):
    hard_photos(tmp_path / "photos", train=6, test=4)
    Path("mine.py").write_text(METRIC)
    grid = {"mine": {"vary": {"shots": [1, 4], "methods": ["rices"]}}}
    project = Project(
        tmp_path, datasets=["photos/"], methods=["none", "rices"], metric="mine.py:close", experiments=grid
    )
    project.set(report={"include": ["table1", "mine"], "queries": 2}).compute()
    for row in project.rows("table1"):
        assert float(row["photos_close"]) == pytest.approx(25 + 0.75 * float(row["photos_acc"]), abs=0.011)
    assert {row["metric"] for name in ("tests", "decision") for row in project.rows(f"table1.{name}")} == {"close"}
    Path("mine.py").write_text("def close(prediction, answer):\n    return prediction != answer\n")
    assert project.run() == {}
    page = (project.results / "table1.decision.txt").read_text()
    assert "% by close" in project.output and python_in(page)[0] in project.output
    worst = min(project.rows("table1"), key=lambda row: float(row["photos_acc"]))
    assert (
        next(row["method"] for row in project.rows("table1.decision") if "best" in row["decision"]) == worst["method"]
    )
    project.compute("report")
    assert "close (%)" in (project.results / "mine.svg").read_text()
    cli("export", "--configfile", "settings.yaml")
    assert not any(
        b"mine.py" in zipfile.ZipFile("export.zip").read(name) for name in zipfile.ZipFile("export.zip").namelist()
    )


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (None, "there is no file"),
        ("def close(prediction, gold): ...", "unknown parameter 'gold'"),
        ("def close(prediction): return 80", "gave 80 for the answer .* from 0"),
        ("def close(prediction): return float(prediction)", "failed on the answer .*ValueError"),
    ],
)
def test_a_faulty_metric_is_named(project, code, message):
    if code:
        Path("mine.py").write_text(code)
    with pytest.raises(circles.CirclesError, match=message):
        project.set(methods=["none"], metric="mine.py:close").compute()
