"""circles reads every table that it writes, and a label follows its image's content."""

import csv
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import COLOURS, ENCODER, MODEL, photo, photos, read_csv

from circles.cli.label_outputs import TABLE
from circles.storage.files import atomic
from circles.storage.outputs import Output

FAKES = ["--config", f"encoder={json.dumps(ENCODER)}", "models=[]"]


@pytest.fixture
def label(cli):
    photos(Path("all"), ("red", "green"), train=3, test=0).joinpath("train").rename("photos")

    def run(*words, status=0):
        return cli("label", "--data", "photos", "--method", "discriminant", *words, *FAKES, status=status)

    return run


def labels(file="labels.csv"):
    return {row["image"].removeprefix("'"): row["label"].removeprefix("'") for row in read_csv(file)}


def corrected(changes, file="labels.csv", to="corrected.csv", delimiter=","):
    """As a spreadsheet saves it: without the apostrophes that guard against formulas."""
    rows = [{key: cell.removeprefix("'") for key, cell in row.items()} for row in read_csv(file)]
    with open(to, "w", newline="") as table:
        writer = csv.DictWriter(table, rows[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(row | {"label": changes.get(row["image"], row["label"])} for row in rows)
    return to


def test_a_label_follows_a_moved_image_and_a_deleted_one_is_left_out(label):
    for seed, name in enumerate(["monday/1.png", "monday/2.png", "monday/3.png"], 20):
        photo(Path("new", name), seed=seed)
    label("new")
    corrected(dict.fromkeys(labels(), "pink"))
    Path("new/monday/2.png").rename("new/renamed.png")
    Path("new/monday/3.png").unlink()
    Path("new/monday").rename("new/archive")
    for name in ("monday/1.png", "tuesday/1.png"):
        photo(Path("new", name), COLOURS[1], seed=len(name))
    assert "1 rows are left out, since their images were deleted" in label("new", "--data", "corrected.csv").err
    known = {row["image"]: row["label"] for row in read_csv("labels.csv") if row["confidence"] == "1.0000"}
    assert known == {"new/archive/1.png": "pink", "new/renamed.png": "pink"}


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_odd_names_come_back_from_another_folder(label, cli, delimiter):
    Path("photos/red").rename("photos/-1")
    names = [str(photo(Path(name), seed=seed)) for seed, name in enumerate(["-a.png", "@2x.png", "a\\b.png"], 20)]
    Path("broken.png").write_text("no picture")
    label(*(f"./{name}" for name in names), "broken.png", "--out", "out/labels.csv")
    found = json.loads(cli("check", "{path: out/labels.csv, holdout: 0, classes: [green]}", "--json").out)
    assert found["problems"] == []
    table = corrected(dict.fromkeys(names[1:], "green"), "out/labels.csv", "out/corrected.csv", delimiter)
    label(*(f"./{name}" for name in names), "--data", table)
    assert labels() == {"-a.png": "-1", "@2x.png": "green", "a\\b.png": "green"}


def test_inputs_and_outputs_are_no_examples(label):
    for seed in range(20, 24):
        photo(Path(f"photos/new [1]/{seed}.png"), COLOURS[seed % 2], seed=seed)
    for _ in range(2):
        label("photos/new [1]", "--out", "photos/labels.csv")
        assert list(labels("photos/labels.csv").values()) == ["red", "green"] * 2
    shutil.move("photos/new [1]", "new")
    Path("photos/labels.csv").unlink()
    for more in (["--folders", "new/sorted"], ["--folders", "new/sorted"], []):
        label("new", *more)
        assert len(labels()) == 4


def test_a_number_that_a_spreadsheet_respelled_is_a_stop(label):
    Path("photos/red").rename("photos/01")
    Path("photos/green").rename("photos/1.10")
    photo(Path("new/a.png"), seed=20)
    Path("mine.csv").write_text("image,label\nnew/a.png,1.1\n")
    assert "'1.1' and '1.10'" in label("new", "--data", "mine.csv", status=1).err
    label("new")
    assert "'01' and '1'" in label("new", "--data", corrected({"new/a.png": "1"}), status=1).err


def test_several_data_mean_the_same_in_ask_and_audit_and_two_questions_are_refused(label, cli, capsys):
    image = photo(Path("more/blue/0.png"), COLOURS[2])
    both = ["--data", "photos", "--data", "more"]
    asked = cli("ask", image, *both, "--method", "rices", "--model", json.dumps(MODEL), "--json", *FAKES[:2], "shots=7")
    assert {example["answer"] for example in json.loads(asked.out)["examples"]} == {"red", "green", "blue"}
    assert cli("audit", *both, *FAKES).out == cli("audit", "photos", "more", *FAKES).out
    with pytest.raises(SystemExit):
        label("more", "--question", "Ripe?", "--question", "Bruised?")
    assert "--question is given twice" in capsys.readouterr().err


def test_the_true_cause_is_named(label, cli):
    photo(Path("one/red/0.png"))
    assert "only class is 'red'" in cli("label", "photos", "--data", "one", *FAKES, status=1).err
    assert "folder" in cli("label", "photos", "--data", "missing", *FAKES, status=1).err
    Path("photos/lost+found").mkdir()
    label("one")


def test_a_killed_run_s_draft_goes_and_a_second_run_at_once_is_refused(label):
    photo(Path("new/a.png"), seed=20)
    killed = "import os, pathlib, circles.storage.files as f\nwith f.atomic(pathlib.Path('a')): os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", killed]).returncode == -signal.SIGKILL and list(Path().glob(".*part"))
    with atomic(Path("of another run")) as living:
        label("new")
        assert [file.name for file in Path().glob(".*part")] == [Path(living.name).name]
    with Output(Path("labels.csv"), "--out", TABLE, Path("cache")).reserved():
        assert "Another run of circles is writing labels.csv" in label("new", status=1).err
        label("new", "--out", "other.csv")


def test_files_of_one_name_are_numbered_without_trying_each_number_again(label, monkeypatch):
    for seed in range(30):
        photo(Path(f"new/{seed}/a.png"), seed=20 + seed)
    tried = []
    monkeypatch.setattr("os.path.lexists", lambda file: tried.append(file) or Path(file).exists())
    label("new", "--folders", "sorted")
    assert len(list(Path("sorted/red").iterdir())) == 30 and len(tried) < 90
