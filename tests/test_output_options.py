"""Every option that names a file to write is pointed at a file that circles did not write."""

import zipfile
from pathlib import Path

import openpyxl
import pytest
from support import photo

from circles.cli import _parser

COMMANDS = _parser()._subparsers._group_actions[0].choices
READ_ONLY = {"--configfile", "--root"}
PLACES = {"--directory"}  # `test_result_files.py` has what lies inside
OUTPUTS = [
    (command, action.option_strings[0])
    for command, parser in COMMANDS.items()
    for action in parser._actions
    if action.type is Path and action.option_strings and action.option_strings[0] not in READ_ONLY | PLACES
]
SETTINGS = ["--configfile", "settings.yaml"]
ARGUMENTS = {
    "ask": ["mine.png", *SETTINGS],
    "audit": ["photos", *SETTINGS],
    "check": ["photos"],
    "export": SETTINGS,
    "label": ["mine.png", *SETTINGS],
    "review": ["mine.png", *SETTINGS],
    "submit": ["p.jsonl", "--dataset", "bench.tsv"],
}


@pytest.fixture
def foreign(project):
    """A real file of every type that circles writes."""
    project.results.mkdir()
    Path("bench.tsv").write_text("index\timage_path\tquestion\tA\tB\tanswer\n1\tmine.png\tWhich?\tx\ty\tA\n")
    Path("p.jsonl").write_text('{"id": "1", "prediction": "x"}')
    photo(Path("mine.png"))
    photo(Path("other.png"), seed=1)
    photo(Path("mine.pdf"))
    openpyxl.Workbook().save("mine.xlsx")
    with zipfile.ZipFile("mine.zip", "w") as archive:
        archive.writestr("mine/README.txt", "My photos")
    texts = {"csv": "image,label\n", "html": "<!doctype html>", "json": '[{"data": {}}]', "svg": "<svg/>"}
    for suffix, text in texts.items():
        Path(f"mine.{suffix}").write_text(text)
    return {file: file.read_bytes() for file in (Path("other.png"), *Path().glob("mine.*"))}


@pytest.mark.parametrize(("command", "option"), OUTPUTS)
def test_a_foreign_file_survives_and_no_work_starts(cli, project, foreign, monkeypatch, command, option):
    monkeypatch.setenv("FAKE_CALLS", str(project.log))
    for file, content in foreign.items():
        assert file.name in cli(command, *ARGUMENTS[command], option, file, status=1).err
        assert file.read_bytes() == content
    assert project.calls() == []


def test_our_own_export_is_replaced(cli, project):
    project.set(methods=["random"]).compute()
    for methods in (["random"], ["none"]):
        project.set(methods=methods).compute()
        cli("export", "table1", *SETTINGS)
    assert [file.name for file in Path().glob("*.zip")] == ["export.zip"]


def test_a_workbook_never_takes_a_name_that_the_scorer_has_seen(cli, foreign):
    submit = ["submit", *ARGUMENTS["submit"], "--out", "m[1]_bench.xlsx"]
    cli(*submit)
    assert "v2_m[1]_bench.xlsx" in cli(*submit, status=1).err
    Path("m[1]_bench.xlsx").rename("m[1]_bench_exact_matching_result.pkl")
    assert "result.pkl" in cli(*submit, status=1).err
