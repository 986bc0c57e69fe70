"""What the releases at commits f6f3b10 and 5c866ee stored opens whole. Never edit what lies in `release/`.

Only the command line and the public names are used, so these tests hold however the modules are arranged.
"""

import csv
import json
import os
import pickle
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from servers import error

import circles

TESTS = Path(__file__).parent
STORED = TESTS / "release/f6f3b10"
FIRST_PROJECT = TESTS / "release/project.tar.xz"  # of 5c866ee
CONFIG = ["--configfile", "settings.yaml"]
EXPERIMENTS = ("table1", "tuned", "scored", "hosted", "shots")


@pytest.fixture
def calls(request, tmp_path, monkeypatch, scripted):
    """Unpacks a project here. It gives a function that lists all later work of the fakes and of the server."""
    with tarfile.open(getattr(request, "param", STORED / "project.tar.xz")) as archive:
        archive.extractall(filter="data")
    server, log = scripted(lambda _: error("not stored")), tmp_path / "calls.txt"
    for file in (Path("settings.yaml"), *Path("cache").rglob("*.json")):  # as if the server had always had this port
        if (text := re.sub(r"http://127.0.0.1:\d+", server.address, file.read_text())) != file.read_text():
            file.write_text(text)
    log.touch()
    monkeypatch.setenv("FAKE_CALLS", str(log))
    return lambda: [line.split()[0] for line in log.read_text().splitlines()] + ["server"] * len(server.heard)


def run_circles(*words, folder="."):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # `support` has put the fakes on its PYTHONPATH
    command = [Path(sys.executable).with_name("circles"), *words]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def rows(file):
    with open(file, newline="", encoding="utf-8-sig") as table:
        return list(csv.DictReader(table))


def tables(results="results"):
    """Without the places of predictions, which a later release may name otherwise."""
    return {
        file.name: [{key: cell for key, cell in row.items() if "predictions" not in key} for row in rows(file)]
        for file in Path(results).glob("*.csv")
    }


def without_hashes(file):
    return re.sub(r"-[0-9a-f]{12}/", "/", file.read_text()).splitlines()


def assert_same_numbers(now, before):
    """A later release may add columns and files."""
    assert {f"{name}.long.csv" for name in EXPERIMENTS} <= before.keys() <= now.keys()
    for name, old in before.items():
        assert [{key: row.get(key) for key in old[0]} for row in now[name]] == old, name


def precious():
    """The user's own files, and all that cost a model call."""
    files = [file for file in Path().iterdir() if file.is_file() and file.name != "calls.txt"]
    patterns = ("photos/*/*", "new/*/*", "pictures/*/*/*", "results/**/predictions.jsonl")
    files += [file for pattern in patterns for file in Path().glob(pattern)]
    return {file: file.read_bytes() for file in files}


def test_the_project_runs_again_with_the_same_numbers(calls):
    before, files = tables(), precious()
    made = [Path("results", name) for name in ("report.html", "shots.png", *(f"{name}.csv" for name in EXPERIMENTS))]
    for file in made:
        file.unlink()  # so that today's code has to write them
    run_circles("run", "report", "results/shots.png", *CONFIG)
    assert calls() == [] and all(file.exists() for file in made)
    assert_same_numbers(tables(), before)
    assert files.items() <= precious().items()
    assert not list(Path("results").glob("*edited*"))


def test_the_stored_results_alone_give_the_report(calls):
    before = tables()
    for folder in ("cache", "photos", "pictures"):
        shutil.rmtree(folder)
    for name in ("report.html", *(f"{name}.csv" for name in EXPERIMENTS)):
        Path("results", name).unlink()
    run_circles("run", "report", *CONFIG, "--config", "stored_only=true")
    assert calls() == [] and "data:image/webp" in Path("results/report.html").read_text()
    assert_same_numbers(tables(), before)


def test_the_caches_alone_give_the_stored_answers(calls):
    settings = yaml.safe_load(Path("settings.yaml").read_text())
    models = [model for section in (settings, *settings["experiments"].values()) for model in section.get("models", [])]
    cells = {
        (row["model"], row["method"], row.get("answers", "constrained")): Path(row["predictions"]).read_text()
        for name in ("table1", "tuned", "scored", "hosted")
        for row in rows(f"results/{name}.long.csv")
        if row["dataset"] == "photos"
    }
    assert len(cells) == 16
    shutil.rmtree("results")
    same_pool = {"path": "photos/", "holdout": 0.25}  # as in the run; by default, an Answerer holds no example out
    for (model, method, answers), lines in cells.items():
        stored = [json.loads(line) for line in lines.splitlines()]
        entry = next((entry for entry in models if entry["name"] == model), None)
        answerer = circles.Answerer(same_pool, entry, method, config="settings.yaml", answers=answers)
        found = answerer.ask_many([Path("photos", row["id"]) for row in stored])
        assert [answer.text for answer in found] == [row["prediction"] for row in stored], method
        confidences = [row.get("confidence") for row in stored]
        assert [answer.confidence for answer in found] == pytest.approx(confidences, abs=1e-3), method
        shown = [[example["id"] for example in row["examples"]] for row in stored]
        assert [[example.id for example in answer.examples] for answer in found] == shown, method
        assert calls() == [], method


def test_what_is_not_stored_is_counted_as_a_call(calls):
    shutil.rmtree("cache")
    circles.Answerer("photos/", method="rices", config="settings.yaml").ask("new/red/10.png")
    assert {"image", "answer"} <= set(calls())


@pytest.mark.parametrize("fitted_on", ["files", "images"])
def test_a_pickled_classifier_predicts_the_same(calls, cli, fitted_on):
    cli("migrate", f"fitted-on-{fitted_on}.pickle")
    classifier = pickle.loads(Path(f"fitted-on-{fitted_on}.pickle").read_bytes())
    stored, new = json.loads(Path("predicted.json").read_text())[fitted_on], sorted(Path("new").glob("*/*"))
    assert isinstance(classifier, circles.Classifier) and classifier.classes_.tolist() == stored["classes"]
    assert classifier.predict(new).tolist() == stored["labels"]
    np.testing.assert_allclose(classifier.predict_proba(new), stored["probabilities"], atol=1e-4)
    assert calls() == []


@pytest.mark.parametrize(("out", "more"), [("labels.csv", []), ("second-round.csv", ["--data", "labels-reviewed.csv"])])
def test_labelling_again_gives_the_same_labels_and_keeps_the_review(calls, cli, out, more):
    before, files = rows(out), precious()
    cli("label", "new", "--data", "photos", *more, "--method", "discriminant", "--out", out, *CONFIG)
    same = ("image", "label", "review")  # the confidence and the candidates are calibrated otherwise now
    assert [[row[key] for key in same] for row in rows(out)] == [[row[key] for key in same] for row in before]
    assert calls() == []
    page = Path(out).with_suffix(".html")
    assert "localStorage" in page.with_stem(f"{page.stem}-earlier-1").read_text()  # it may hold unsaved decisions
    assert page.exists() and not list(Path().glob("*edited*"))  # it knows both as its own
    assert {file for file, _ in files.items() - precious().items()} <= {Path(out), page}


def test_an_export_gives_the_same_tables_by_its_own_command(calls):
    with zipfile.ZipFile(STORED / "export.zip") as archive:
        archive.extractall("co-author")
    folder = Path("co-author/export")
    run_circles(*shlex.split(re.search(r"circles (run .*)", (folder / "README.txt").read_text())[1]), folder=folder)
    assert_same_numbers(tables(folder / "results"), tables())
    assert (folder / "results/shots.svg").exists() and calls() == []


@pytest.mark.parametrize("stored_only", [False, True])
@pytest.mark.parametrize("calls", [FIRST_PROJECT], ids=["5c866ee"], indirect=True)
def test_the_first_releases_project_gives_the_same_tables(calls, stored_only):
    before = {file: without_hashes(file) for file in Path("results").glob("*.csv")}
    assert len(before) == 8
    for file in before:
        file.unlink()
    if stored_only:
        shutil.rmtree("cache")
        shutil.rmtree("photos")
        Path("mine.py").unlink()
        Path("settings.yaml").write_text(Path("settings.yaml").read_text() + "stored_only: true\n")
    targets = ["results/table3.csv", "results/diagnostics.csv", "report"]
    run_circles("run", *targets, *CONFIG)
    assert calls() == []
    for file, lines in before.items():  # A later release may add rows, and columns at the end.
        now = without_hashes(file)
        assert all(any(f"{new},".startswith(f"{old},") for new in now) for old in lines), file
    recalls = [float(row["recall"]) for row in rows("results/table1.classes.csv") if row["method"] == "random"]
    accuracy = next(float(row["photos_acc"]) for row in rows("results/table1.csv") if row["method"] == "random")
    assert np.mean(recalls) == pytest.approx(accuracy, abs=0.01)  # the classes are of one size
