"""What `circles label` leaves behind when it runs again, and how its files find their way back."""

import json
import shutil
from pathlib import Path
from urllib.parse import unquote

import pytest
from support import COLOURS, ENCODER, MODEL, photo, photos, prepared, read_csv

from circles.storage.cache import Cache
from circles.storage.outputs import content_key

FAKES = ["--config", f"encoder={json.dumps(ENCODER)}", "models=[]"]


@pytest.fixture
def label(cli):
    photos(Path("all"), ("red", "green"), train=4, test=0).joinpath("train").rename("photos")
    for number in range(4):
        photo(Path(f"new/{number}.png"), COLOURS[number % 2], seed=20 + number)

    def run(*words, status=0):
        return cli("label", "--data", "photos", "--method", "discriminant", *words, *FAKES, status=status)

    return run


def sorted_files():
    return sorted(file.relative_to("sorted").as_posix() for file in Path("sorted").rglob("*.*"))


def test_other_images_cost_nothing_of_the_first_table(label):
    label("new")
    photo(Path("new/more.png"), seed=40)
    label("new")
    assert [file.name for file in Path().glob("*.csv")] == ["labels.csv"]
    first = Path("labels.csv").read_text()
    label(photo(Path("other/0.png"), seed=41).parent)
    assert Path("labels-earlier-1.csv").read_text() == first
    photo(Path("other/0.png"), COLOURS[1], seed=42)  # another photo under the same name
    label("other")
    assert [read_csv(name)[0]["label"] for name in ("labels-earlier-2.csv", "labels.csv")] == ["red", "green"]


def test_a_table_that_a_spreadsheet_saved_again_is_kept(label):
    label("new")
    Path("labels.csv").write_text(saved := Path("labels.csv").read_text().replace(",", ";"))
    label("new")
    assert Path("labels-edited-1.csv").read_text() == saved


@pytest.mark.parametrize("link", [[], ["--link"]])
def test_only_our_own_stale_copy_goes(label, link):
    label("new", "--folders", "sorted", *link)
    shutil.copy("new/0.png", "sorted/red/my copy.png")
    Path("sorted/red/2.png").unlink()
    photo(Path("sorted/red/2.png"), seed=99)  # edited in place
    Path("sorted/green/1.png").rename("sorted/red/1.png")  # corrected by hand
    Path("fixes.csv").write_text("image,label\nnew/0.png,green\nnew/2.png,green\n")
    assert "my copy.png" in label("new", "--data", "fixes.csv", "--folders", "sorted", *link).out
    assert sorted_files() == ["green/0.png", "green/2.png", "green/3.png", "red/1.png", "red/2.png", "red/my copy.png"]


def test_a_copy_whose_original_is_gone_or_that_is_an_input_stays(label):
    label("new", "--folders", "sorted")
    photo(Path("new/0.png"), COLOURS[1], seed=60)
    label("new/0.png", "--folders", "sorted")
    Path("fixes.csv").write_text("image,label\nnew/2.png,green\n")
    label("sorted/red/2.png", "--data", "fixes.csv", "--folders", "sorted")
    assert {"red/0.png", "green/0.png", "red/2.png", "green/2.png"} <= {*sorted_files()}


def test_the_table_and_copies_of_a_release_without_a_record_are_ours(label):
    Path("labels.csv").write_text("image,label,confidence,candidates,review,reason\nnew/0.png,green,0.6,green,true,\n")
    Cache(Path("cache"), "files", "tables of labels").put(content_key(Path("labels.csv")), b"")
    Path("sorted/green").mkdir(parents=True)
    shutil.copy("new/0.png", "sorted/green")
    label("new", "--folders", "sorted")
    assert sorted_files() == ["green/1.png", "green/3.png", "red/0.png", "red/2.png"]
    assert [file.name for file in Path().glob("*.csv")] == ["labels.csv"]


def test_old_copies_stay_ours_after_a_failed_run_and_other_files_stay_the_user_s(label):
    rows = "".join(f"new/{name}.png,green,0.6,green,true,\n" for name in ("0", "2", "gone"))
    Path("labels.csv").write_text(f"image,label,confidence,candidates,review,reason\n{rows}")
    Cache(Path("cache"), "files", "tables of labels").put(content_key(Path("labels.csv")), b"")
    photo(Path("sorted/green/0.png"), seed=99)
    shutil.copy("new/0.png", "sorted/green/0-2.png")
    shutil.copy("new/2.png", "sorted/green/mine.png")
    label("new", "--folders", "sorted", "--data", "absent.csv", status=1)
    label("new", "--folders", "sorted")
    assert sorted_files() == ["green/0.png", "green/1.png", "green/3.png", "green/mine.png", "red/0.png", "red/2.png"]


@pytest.mark.parametrize("given", [["new"], ["new", "loose.png"], ["../outside/new"]])
def test_label_studio_can_serve_every_task(label, given, tmp_path, monkeypatch):
    shutil.copytree("new", "outside/new")
    Path("work").mkdir()
    for name in ("new", "photos"):
        shutil.move(name, "work")
    monkeypatch.chdir("work")
    photo(Path("loose.png"), seed=70)
    printed = label(*given, "--label-studio", "tasks.json").out
    root = Path(printed.partition("DOCUMENT_ROOT=")[2].splitlines()[0].strip("'"))
    storage = Path(printed.partition("storage for ")[2].partition(", don't")[0])
    for task in json.loads(Path("tasks.json").read_text()):
        served = root / unquote(task["data"]["image"].removeprefix("/data/local-files/?d="))
        assert served.is_file() and ".." not in served.parts and storage in served.parents and root in storage.parents


def test_captions_fit_label_studio_s_template(cli, label):
    given = ["--data", "{path: photos, task: open}", "--model", json.dumps(MODEL), "--method", "rices"]
    cli("label", "new", *given, "--question", "What?", "--label-studio", "tasks.json", *FAKES[:2], "shots=2")
    task, *others = json.loads(Path("tasks.json").read_text())
    assert task["data"]["captioning"] == "/data/local-files/?d=new/0.png"
    assert task["predictions"][0]["result"][0]["from_name"] == "caption"
    corrected = task["predictions"][0]["result"][0] | {"value": {"text": ["A red wall."]}}
    export = [task | {"annotations": [{"result": [corrected]}]}, *(other | {"annotations": []} for other in others)]
    Path("export.json").write_text(json.dumps([task | {"id": number} for number, task in enumerate(export, 1)]))
    dataset = prepared({"path": "export.json", "holdout": 0})
    assert [(Path(item.image).name, item.answer) for item in dataset.pool] == [("0.png", "A red wall.")]
    cli("label", "new", *given, "--data", "export.json", "--question", "What?", *FAKES[:2], "shots=2")
    assert read_csv("labels.csv")[0]["label"] == "A red wall."


def test_a_saved_review_finds_its_images_from_anywhere_and_no_others(label, tmp_path, monkeypatch):
    Path("work").mkdir()
    shutil.move("photos", "work")
    monkeypatch.chdir("work")
    photo(tmp_path / "new/stranger.png", (250, 250, 250), noise=5)
    label(tmp_path / "new")
    name, saved = "stranger.png", tmp_path / "Downloads/labels-reviewed.csv"
    saved.parent.mkdir()  # the offline page once saved such a file
    content = content_key(tmp_path / "new" / name)
    saved.write_text(f"image,label,reviewed,content_hash\n./{name},pink,as doubtful,{content}\n")
    photo(saved.with_name(name), seed=80)  # a namesake beside the table
    label(tmp_path / "new", "--data", saved)
    assert [
        Path(row["image"]).name
        for row in read_csv("labels.csv")
        if row["confidence"] == "1.0000" and row["label"] == "pink"
    ] == [name]
    photo(tmp_path / "new" / name, seed=81)
    assert "deleted or edited" in label(tmp_path / "new", "--data", saved).err


def test_exclude_holds_for_the_examples_and_for_the_new_images(label):
    photo(Path("new/0_small.png"), seed=50)
    photo(Path("photos/blue/0_small.png"), COLOURS[2], seed=51)
    photo(Path("new/blue.png"), COLOURS[2], seed=52)
    label("new", "--exclude", "*_small.png")
    rows = read_csv("labels.csv")
    assert len(rows) == 5
    assert "blue" not in {row["label"] for row in rows}
