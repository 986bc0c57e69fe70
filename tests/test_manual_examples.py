"""The examples of the manual at commit f6f3b10, and today's Python examples, with fakes for the real models."""

import base64
import json
import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import openpyxl
import pytest
import yaml
from fakes import reply_to
from huggingface_hub import constants
from support import ENCODER, MODEL, photo, photos
from test_stored_data import rows, run_circles

import circles

TESTS = Path(__file__).parent
_, *PARTS = re.split(r"(?m)^## (.*)\n", (TESTS / "release/f6f3b10/manual.md").read_text())
PAGES = dict(zip(PARTS[::2], PARTS[1::2], strict=True))
PYTHON_PAGES = {"f6f3b10": PAGES["docs/python.md"], "today": (TESTS.parent / "docs/python.md").read_text()}
SIX = ["none", "random", "rices", "muier", "mmices", "circles"]


def blocks(text, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


def commands(page):
    """The words after `circles`. Installing it, and running other programs, is left out."""
    lines = "".join(blocks(PAGES[page], "sh")).splitlines()
    return [
        shlex.split(found[1], comments=True) for line in lines if (found := re.search(r"(?:^|/)circles (.*)", line))
    ]


def save_named_files(text):
    """A block that starts with a file's name is meant to be saved under it."""
    for block in blocks(text, "(?:python|yaml)"):
        if named := re.match(r"# (\w+\.(py|yaml))\n", block):
            Path(named[1]).write_text(block)


def methods_in(file):
    return [row["method"] for row in rows(file)]


@pytest.fixture(autouse=True)
def users_folder(own_working_directory, monkeypatch):
    """The files that the manual takes for granted. Nothing may be downloaded."""
    photos(Path("all"), train=8, test=2)
    Path("all/train").rename("photos")
    Path("all/test").rename("new")
    photo(Path("new.jpg"), seed=100)
    photo(Path("more.jpg"), seed=101)
    Path("fakes.yaml").write_text(yaml.safe_dump({"models": [MODEL], "encoder": ENCODER}))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


@pytest.fixture
def follow(cli):
    """Runs a command, with the fakes as its last config. It gives what was printed."""

    def command(words, fakes=("--configfile", "fakes.yaml")):
        if words[0] != "run":
            return cli(*words, *fakes).out
        return run_circles(*words, *fakes)

    return command


def planned(words):
    """For a run that would take real data or models, or long."""
    return ["plan", *words[1:]] if words[0] == "run" else words


@pytest.mark.parametrize("manual", PYTHON_PAGES)
def test_the_python_examples(manual, monkeypatch):
    for name in ("Answerer", "Classifier"):
        monkeypatch.setattr(circles, name, partial(getattr(circles, name), config="fakes.yaml"))
    made = {}
    for block in blocks(PYTHON_PAGES[manual], "python"):
        exec(block, names := {})
        made |= names
    assert made["answer"].text == "red" and len(made["answer"].examples) == 8
    assert made["answer"].attributes and made["answer"].captions and made["answer"].tokens
    assert "What is this?" in json.dumps(made["messages"]) and json.dumps(made["messages"]).count("data:image") >= 9
    assert made["classifier"].predict(["new.jpg"]).tolist() == ["red"]
    assert [[example.source for example in row].count("counterfactual") for row in made["chosen"]] == [4] * 5


def test_the_labeller_s_example(capsys):
    (block,) = blocks((TESTS.parent / "docs/labelling.md").read_text(), "python")
    exec(block.replace('"blue"])', '"blue"], config="fakes.yaml")'), names := {})
    assert len(names["labeller"].answers) == 5 and "5 have your answer" in capsys.readouterr().out


def test_the_public_names_are_still_there():
    names = "Answer Answerer Chosen CirclesError Classifier Example Items Picture Refusal Reply Request Shown Vectors"
    for name in f"{names} Verdict classifier method select".split():
        assert name in circles.__all__ and getattr(circles, name)


def test_your_own_methods_and_sending_their_results(follow, monkeypatch):
    save_named_files(PAGES["docs/python.md"])
    (run,) = commands("docs/python.md")
    follow(run)
    table = rows("results/table1.csv")
    assert methods_in("results/table1.csv") == ["circles", "opposite", "farthest"]
    assert [float(row["photos_acc"]) > 50 for row in table][::2] == [True, False]
    assert "opposite" in follow(["plan", "results/pull.csv", "--configfile", "mine.yaml"])

    grid = {"experiments": {"mine": {"vary": {"shots": [8], "methods": ["circles"]}}}}
    Path("my.yaml").write_text(yaml.safe_dump(yaml.safe_load(Path("mine.yaml").read_text()) | grid))
    export_all, export_some, rebuild = commands("docs/sharing.md")
    follow(export_all, fakes=())
    follow(export_some)
    assert Path("export.zip").exists()
    shutil.unpack_archive("anna.zip")
    monkeypatch.chdir("anna")
    follow(rebuild, fakes=())
    assert rows("results/table1.csv") == table and Path("results/mine.png").exists()


def test_your_own_images(follow):
    save_named_files(PAGES["docs/your-images.md"])
    *others, report = commands("docs/your-images.md")
    _, _, _, _, asked, compared, _ = (follow(planned(words)) for words in others)
    assert all(row["label"] == Path(row["image"]).parent.name for row in rows("labels.csv"))
    assert "red" in json.loads(asked).values() and all(name in compared for name in SIX)
    follow(report)
    assert sorted(methods_in("results/table1.csv")) == ["auto", "circles", "discriminant", "rices"]
    assert all(Path(name).exists() for name in ("labels.html", "examples.png", "results/report.html"))


def test_labelling(follow):
    Path("labels-reviewed.csv").write_text('"image","label","reviewed"\r\n"new/red/8.png","blue","true"\r\n')
    first, again, audit = commands("docs/labelling.md")
    for words, count, label in ((first, 7, "red"), (again, 6, "blue")):
        follow(words)
        found = {row["image"]: row["label"] for row in rows("labels.csv")}
        assert len(found) == count and found["new/red/8.png"] == label
    follow(audit)
    assert Path("audit.html").exists()


def test_servers(follow, scripted):
    """The test's own server takes the place of each address."""

    def reply(heard):
        if heard.is_trial and heard.images:
            return "red" if heard.images[0].getpixel((0, 0))[0] > 127 else "blue"
        return reply_to(heard.text, "", heard.get("structured_outputs", {}).get("choice", ()))

    server = scripted(reply)
    models = [{"name": "ollama:gemma3", "base_url": f"{server.address}/v1"}]
    Path("fakes.yaml").write_text(yaml.safe_dump({"models": models, "encoder": ENCODER}))
    for words in commands("docs/servers.md"):
        server.heard.clear()
        follow(planned([word.replace("http://127.0.0.1:18000", server.address) for word in words]))
        assert bool(server.heard) == (words[0] == "doctor")


def test_submitting(follow):
    image = base64.b64encode(Path("new.jpg").read_bytes()).decode()
    lines = [
        "index\tquestion\tA\tB\tanswer\timage",
        *(f"{row}\tWhich, {row}?\tred\tblue\tA\t{image}" for row in range(4)),
    ]
    Path("MMStar.tsv").write_text("\n".join(lines))
    Path("PREDICTIONS.jsonl").write_text("".join(f'{{"id": "{row}", "prediction": "blue"}}\n' for row in range(4)))
    (submit,) = commands("docs/data.md")
    follow(submit, fakes=())
    header, *cells = openpyxl.load_workbook("MODEL_MMStar.xlsx").active.values
    assert [row[header.index("prediction")] for row in cells] == ["B"] * 4


@pytest.mark.parametrize("words", commands("README.md") + commands("docs/paper.md"), ids=" ".join)
def test_the_packaged_configs_can_be_planned(follow, words):
    plan = follow(planned(words), fakes=())
    assert all(name in plan for name in (["circles", "cascade"] if "beyond" in words else SIX))


@pytest.mark.parametrize(
    "config",
    [
        pytest.param(block, id=f"{page} {number}")
        for page, text in PAGES.items()
        for number, block in enumerate(blocks(text, "yaml"), 1)
        if not block.startswith("#")  # those are run above
    ],
)
def test_each_config_can_be_planned(follow, config):
    lines = [f"{file},{file.parent.name},{file.parent.name},long" for file in sorted(Path("photos").glob("*/*"))]
    Path("fruit.csv").write_text("\n".join(["image,label,skin_color,stalk", *lines]))
    Path("example.yaml").write_text(config)
    targets = ["results/table1.csv", *(f"results/{name}.csv" for name in yaml.safe_load(config).get("experiments", {}))]
    assert "rices" in follow(["plan", *targets, "--configfile", "example.yaml"], fakes=())
