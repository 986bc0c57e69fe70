"""An export gives a co-author the same tables, and nothing of the machine that it came from."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
import yaml
from servers import said
from support import ENCODER, MODEL, REPOSITORY, Project, hard_photos, photo

from circles.export.archive import Portable
from circles.reporting.privacy import Privacy
from circles.workflow import host

OWN = """import circles
@circles.method
def last(pool, queries, *, shots, sort_key):
    return [range(shots)] * len(queries)
"""
KEY, HEADER = "sk-from-the-environment", "t0ken-in-a-header"


def unpacked(archive, folder="there"):
    """As a project of its own, with the text of each file."""
    with zipfile.ZipFile(archive) as packed:
        packed.extractall(folder)
        texts = {name.partition("/")[2]: packed.read(name).decode() for name in packed.namelist()}
    place = Path(folder, Path(archive).stem).absolute()
    copy = Project(place, **yaml.safe_load(texts["config.yaml"]))
    copy.texts = texts
    return copy


def tables(project):
    """Without the places of predictions, whose names change where a key or a path was hashed."""
    files = (file for file in project.results.iterdir() if file.suffix in (".csv", ".md", ".tex", ".txt", ".png"))
    return {file.name: re.sub(rb"-[0-9a-f]{12}/", b"/", file.read_bytes()) for file in files}


@pytest.fixture
def export(cli):
    def run(project, *words, **expected):
        return cli("export", *words, "--configfile", project.folder / "settings.yaml", "-d", project.folder, **expected)

    return run


def test_every_table_and_plot_comes_back(export, tmp_path, drawn):
    project = Project(tmp_path / "here", datasets=["drawn-birds", "drawn-birds-vqa"], limit=3, data_dir=drawn)
    few = {"datasets": ["drawn-birds"]}
    project.set(experiments={"table5": few | {"repeats": 2}, "table4": few, "scarcity": {"removed": [0, 0.5]}})
    project.compute("tables", "scarcity", "diagnostics")
    assert "table11" in export(project).out
    copy = unpacked("export.zip")
    assert copy.compute("tables", "scarcity", "diagnostics") == {}
    assert len(tables(copy)) > 11 * 5 and tables(copy) == tables(project)
    assert [name for name, text in copy.texts.items() if drawn in text or str(tmp_path) in text] == []


def test_it_has_no_image_key_address_or_path_and_its_own_command_works(export, scripted, tmp_path, monkeypatch):
    here = tmp_path / "anna's secret folder"
    hard_photos(here / "photos", train=6, test=3)
    photo(here / "photos/train/red/cut.png").write_bytes(b"no picture")  # a note names it by its path
    (here / "mine.py").write_text(OWN)
    (here / "look.mplstyle").write_text("font.size: 7")
    shutil.copytree(REPOSITORY / "src/circles/prompts/full", here / "words")
    monkeypatch.setenv("MY_KEY", KEY)
    server = scripted(lambda heard: said("red" if len(heard.text) % 2 else "blue", model="/srv/weights/m.gguf"))
    served = server.entry(api_key_env="MY_KEY", options={"headers": {"Authorization": f"Bearer {HEADER}"}})
    own = {"name": "mine", "function": "mine.py:last", "settings": {"sort_key": "question"}}
    project = Project(here, datasets=["photos/"], models=[served], methods=["rices", own], answers="free")
    project.set(prompts="words", style="look.mplstyle", bad_images="skip", per_class=4)
    project.set(experiments={"grid": {"vary": {"shots": [1, 2]}}}).compute("table1", "grid")
    assert export(project, "table1", "grid", "--out", "anna.zip").err == ""

    copy = unpacked("anna.zip")
    assert {Path(name).suffix for name in copy.texts} == {".txt", ".yaml", ".json", ".jsonl", ".mplstyle"}
    for private in ("secret folder", str(tmp_path), KEY, HEADER, server.address[7:], "/srv", "base64"):
        assert [name for name, text in copy.texts.items() if private in text] == [], private
    for fact in ("3 classes, a pool of 18 examples, 9 queries", "served as m.gguf", "per_class = 4"):
        assert fact in copy.texts["methods.txt"]
    assert "mine (a method of our own with sort_key = question)" in copy.texts["methods.txt"]

    expected, heard = tables(project), len(server.heard)
    shutil.rmtree(here)
    command = [sys.executable, "-m", *shlex.split(copy.texts["README.txt"].splitlines()[-1])]
    done = subprocess.run(command, cwd=copy.folder, capture_output=True, text=True)
    assert done.returncode == 0 and len(server.heard) == heard, done.stderr
    assert {name for name, text in tables(copy).items() if text != expected[name]} == set()
    assert tables(copy).keys() == expected.keys()


def test_two_people_s_results_merge(export, tmp_path):
    anna, ben, both = (Project(tmp_path / name) for name in ("a", "b", "both"))
    (ben.folder / "mine.py").write_text(OWN)
    own = {"name": "mine", "function": "mine.py:last", "settings": {"sort_key": "x"}}
    for project, methods, name in ((anna, ["rices", "circles"], "anna"), (ben, ["rices", own], "ben")):
        project.set(methods=methods).compute()
        export(project, "table1", "--out", f"{name}.zip")
    ours, theirs = unpacked("anna.zip"), unpacked("ben.zip")
    fingerprint = ours.texts["methods.txt"].splitlines()[-1]
    assert theirs.texts["methods.txt"].endswith(f"\n{fingerprint}\n")
    shutil.copytree(theirs.results, ours.results, dirs_exist_ok=True)
    assert ours.set(methods=["rices", "circles", theirs.settings["methods"][1]]).compute() == {}

    for project in (anna, ben):
        shutil.copytree(project.folder / "cache", both.folder / "cache", dirs_exist_ok=True)
    shutil.copy(ben.folder / "mine.py", both.folder)
    assert both.set(methods=["rices", "circles", own]).compute() == {}
    assert tables(ours) == tables(both) and "mine" in both.table()

    photo(ben.folder / "photos/test/red/6.png", seed=99)
    assert "have changed since" in export(ben, "table1", status=1).err
    ben.compute()
    export(ben, "table1", "--out", "later.zip")
    assert fingerprint not in unpacked("later.zip").texts["methods.txt"]


def test_an_experiment_that_ran_on_earlier_data_is_not_packed(export, project):
    project.set(methods=["random"], experiments={"mine": {"vary": {"methods": ["none"]}}}).compute("table1", "mine")
    photo(project.folder / "photos/test/red/6.png", seed=99)
    project.compute("table1")
    assert "results of mine are outdated" in export(project, "mine", status=1).err
    printed = export(project)
    assert "mine" in printed.err and "table1" in printed.out and "mine" not in printed.out


def test_a_co_author_is_told_what_an_export_lacks(export, project):
    project.set(report={"include": ["table1"]}).compute()
    export(project, "table1")
    copy = unpacked("export.zip")
    copy.run("report", succeeds=False)
    assert "thumbnails.json is not stored here" in copy.output
    copy.compute()
    copy.set(methods=["rices", "muier"]).run("results/table1.csv", succeeds=False)  # the older table does not hide it
    assert re.search("photos-fake-muier.* is not stored here", copy.output)


def test_what_the_first_release_stored_can_be_packed(export, tmp_path):
    with tarfile.open(REPOSITORY / "tests/release/project.tar.xz") as archive:
        archive.extractall("old", filter="data")
    old = Project(tmp_path / "old", **yaml.safe_load(Path("old/settings.yaml").read_text())).set(stored_only=True)
    export(old, "table1")
    copy = unpacked("export.zip")
    copy.compute()
    assert copy.table() == old.table() and "no recorded commit or date" in copy.texts["methods.txt"]


def test_without_options_it_takes_those_of_the_last_run(project, cli, monkeypatch):
    project.compute()
    monkeypatch.setattr(host, "snakemake", lambda words: 0)
    assert "settings of the last run" in cli("export", status=1).err
    cli("run", "--configfile", "settings.yaml", "--show-output")
    assert "table1" in cli("export").out and unpacked("export.zip").settings["models"] == [MODEL]


def test_mistakes_get_one_message_and_no_file(export, project):
    assert "Run first" in export(project, status=1).err
    project.compute()
    for words, message in (
        (["table9"], "1 of its 3 cells have not run"),
        (["figure7"], "shows images"),
        (["tabel1"], "table1"),
        (["--out", "settings.yaml"], ".zip"),
    ):
        assert message in export(project, *words, status=1).err
    assert not list(Path().glob("*.zip"))


def test_ids_that_are_absolute_paths_lose_their_folders(export, tmp_path):
    files = [photo(tmp_path / f"private/{'ab'[n % 2]}/{n // 2}.png", seed=n) for n in range(8)]
    rows = [f"{file},{file},{file.parent.name},{'train' if n < 6 else 'test'}" for n, file in enumerate(files)]
    project = Project(tmp_path / "here", datasets=["t.csv"], methods=["rices"])
    (project.folder / "t.csv").write_text("\n".join(["id,image,label,split", *rows]))
    project.compute()
    export(project, "table1")
    copy = unpacked("export.zip")
    copy.compute()
    assert copy.table() == project.table() and "private" not in json.dumps(copy.texts)
    assert [record["id"] for record in copy.predictions("rices")] == [".../a/3.png", ".../b/3.png"]


def test_only_what_may_be_a_key_is_struck_out():
    options = {"api_key": "short", "access_token": "abcd1234efgh", "pad_token": "<|endoftext|>", "file": "/a/b/c.bin"}
    method = {"function": "/a/m.py:f", "settings": {"key": "question", "engine": "v8"}}
    models = [MODEL | {"options": options, "engine": {"download_dir": "/a", "quantization": "fp8"}}, "/a/weights/tuned"]
    privacy = Privacy()
    shared = Portable({"models": models, "encoder": ENCODER, "methods": [method]}, privacy).settings
    hidden = options | {"api_key": "***", "access_token": "***", "file": "c.bin"}
    assert shared["models"] == [MODEL | {"options": hidden, "engine": {"quantization": "fp8"}}, "./weights/tuned"]
    assert shared["methods"] == [method | {"function": "m.py:f"}]
    assert privacy.without_secrets("question abcd1234efgh") == "question ***"
