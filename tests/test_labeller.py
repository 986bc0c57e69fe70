"""`circles.Labeller`: few answers, honest promises, and saved files."""

import json
import shutil
import zipfile
from pathlib import Path

import fakes
import numpy as np
import pytest
from PIL import Image
from support import COLOURS, ENCODER, photo, photos, read_csv

import circles
from circles.classifiers.discriminant import Discriminant
from circles.labelling import saving
from circles.labelling.herding import herd

FAKES = ["--config", f"encoder={json.dumps(ENCODER)}", "models=[]"]
CLASSES = ["red", "green", "blue"]


def labeller(images="photos/test", **more):
    return circles.Labeller(images, encoder=ENCODER, **more)


def truth(image):
    return Path(image).parent.name


def accuracy(rows):
    return np.mean([row.label == truth(row.image) for row in rows])


def draw(file, cells):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(cells.clip(0, 255).astype(np.uint8).reshape(4, 4, 3)).resize((32, 32), 0).save(file)


def summary_of(cli, *words):
    printed = cli("label", *words, "--summary", "summary.json", "--page-size", 0, *FAKES).out
    assert not any(word in printed for word in ("pool", "quer", "trial"))
    return printed, json.loads(Path("summary.json").read_text())


def test_one_answer_a_class_teaches_what_meaningless_names_do_not():
    photos(Path("photos"), train=0, test=12)
    learner = labeller(classes=CLASSES)
    assert all(row.review for row in learner.results()) and learner.summary().expected_accuracy is None
    asked = learner.suggest(3)
    assert set(map(truth, asked)) == set(CLASSES)
    learner.answer_many({Path(image).absolute(): truth(image).upper() for image in asked})
    assert accuracy(learner.results()) == 1 and learner.classes == CLASSES
    assert learner.summary().expected_accuracy is None  # chosen images are no evidence
    image = learner.suggest(1)[0]
    assert [example.label for example in learner.neighbours(image)][:1] == [truth(image)] and image not in asked


def test_an_answer_can_be_corrected_undone_and_none_of_the_classes():
    photos(Path("photos"), train=4, test=4)
    strangers = [str(photo(Path(f"photos/test/white/{seed}.png"), (250, 250, 250), seed, 30)) for seed in range(3)]
    learner = labeller(data="photos/train")
    before = learner.results()
    assert set(strangers) <= set(learner.unlike())
    learner.answer(strangers[0], None)
    assert learner.result(strangers[0]).label == "" and learner.result(strangers[1]).review
    learner.answer(strangers[0], "white")
    assert accuracy(learner.results()) == 1 and learner.answers == {strangers[0]: "white"}
    learner.undo(strangers[0])
    learner.remove_class("white")
    assert learner.results() == before
    for mistake in (lambda: learner.answer("other.png", "red"), lambda: learner.answer(strangers[0], " ")):
        with pytest.raises(circles.CirclesError):
            mistake()


def test_copies_and_further_images_of_a_group_are_asked_last():
    for number in range(9):
        for view in range(2):
            photo(Path(f"new/part{number}_{view}.png"), COLOURS[number % 3], 2 * number + view)
    shutil.copy("new/part0_0.png", "new/same.png")
    Image.open("new/part1_0.png").resize((96, 96), 0).save("new/larger.png")
    learner = labeller("new", classes=CLASSES, group=r"(part\d)_")
    learner.answer("new/part2_0.png", "blue")
    parts = [{"same": "part0", "larger": "part1"}.get(Path(i).stem, Path(i).stem[:5]) for i in learner.suggest(99)]
    assert sorted(parts[:8]) == [f"part{number}" for number in range(9) if number != 2] and len(parts) == 18


def test_with_many_answers_the_labels_do_not_depend_on_when_they_were_asked_for(monkeypatch):
    monkeypatch.setattr("circles.labelling.learner.LONGEST_RETUNED", 8)
    photos(Path("photos"), train=0, test=8, noise=250)
    watched, unwatched = labeller(classes=CLASSES), labeller(classes=CLASSES)
    for image in watched.suggest(12):
        watched.answer(image, "red")
        watched.guesses()
        watched.answer(image, truth(image))
    unwatched.answer_many(watched.answers)
    assert watched.results() == unwatched.results()


def test_herding_picks_what_the_plain_formula_picks():
    chance = np.random.default_rng(0)
    points, doubts = circles.Vectors(chance.normal(size=(40, 5))).image, chance.random(40)
    order, covers = list(herd(points, doubts, points[:2])), np.exp(4 * (points @ points.T - 1))
    for step in range(10):
        covered = covers[[0, 1, *order[:step]]].max(0)
        assert order[step] == ((covers - covered).clip(0) @ doubts).argmax()
    assert sorted(order) == list(range(40))


def test_spot_checks_are_never_suggested_and_measure_the_accuracy():
    photos(Path("photos"), train=0, test=30, noise=250)
    learner = labeller(classes=CLASSES)
    checks = learner.spot_checks(30)
    assert learner.spot_checks(30) == checks and not set(checks) & set(learner.suggest(90))
    learner.answer_many({image: truth(image) for image in [*learner.suggest(9), *checks]})
    summary = learner.summary()
    assert 0.4 < summary.low <= accuracy(summary.rows) <= summary.high and summary.coverage == 0.9
    assert "30 spot checks" in str(summary)


@pytest.mark.parametrize(("parts", "promises"), [(2, False), (16, True)])
def test_examples_in_runs_give_an_honest_estimate_or_none(cli, parts, promises):
    chance = np.random.default_rng(parts)
    for label, centre in zip(CLASSES, chance.normal(128, 12, (3, 48)), strict=True):
        for number, part in enumerate(chance.normal(centre, 35, (parts + 30, 48))):
            for view in range(4 if number < parts else 1):
                folder = "photos" if number < parts else "new"
                draw(f"{folder}/{label}/{4 * number + view}.png", chance.normal(part, 10))
    printed, summary = summary_of(cli, "new", "--data", "photos", "--method", "discriminant")
    rows = read_csv("labels.csv")
    right = np.mean([row["label"] == truth(row["image"]) for row in rows])
    assert right < 0.9  # single held-out examples are all right
    if promises:
        assert abs(summary["expected_accuracy"] - right) < 0.15 and "held out together" in printed
        assert np.mean([truth(row["image"]) in row["candidates"] for row in rows]) > 0.85
    else:
        assert summary["expected_accuracy"] is summary["coverage"] is None and summary["warnings"]
        assert all(row["review"] == "true" for row in rows)


def test_a_rare_class_is_neither_dropped_nor_suspected(cli):
    chance = np.random.default_rng(0)
    for folder, label, count in (
        ("photos", "good", 150),
        ("photos", "bad", 6),
        ("new", "good", 50),
        ("new", "bad", 50),
    ):
        for number in range(count):
            draw(f"{folder}/{label}/{number}.png", chance.normal(128 + 30 * (label == "bad") * (np.arange(48) < 6), 30))
    printed, summary = summary_of(cli, "new", "--data", "photos")
    unmarked = [(truth(row["image"]), row["label"]) for row in read_csv("labels.csv") if row["review"] == "false"]
    assert unmarked.count(("bad", "good")) <= 5 and unmarked.count(("good", "good")) >= 10
    assert "knn" not in printed and "not promised for 'bad'" in printed and "'good', would get 96%" in printed
    assert summary["classes"]["bad"]["examples"] == 6 and 0.7 < summary["classes"]["good"]["recall"] <= 1
    assert len(json.loads(cli("audit", "photos", "--json", *FAKES).out)["suspect_labels"]) <= 8


@pytest.mark.parametrize("method", ["knn", "clip-zero-shot"])
def test_every_candidate_of_auto_gives_scores(method):
    photos(Path("photos"), train=10, test=10, noise=200)
    summary = labeller(data="photos/train", method=method, models=[]).summary()
    assert all(row.candidates[0] == row.label for row in summary.rows) and summary.coverage == 0.9
    assert len({row.scores[row.label] for row in summary.rows}) > 10
    assert ("not working" in str(summary)) == (method == "clip-zero-shot")  # the fake encoder's names mean nothing


def test_one_example_and_names_give_no_estimate(cli):
    photos(Path("all"), train=0, test=4)
    photo(Path("photos/red/0.png"), seed=50)
    _, summary = summary_of(cli, "all/test", "--data", "photos", "--classes", "green, blue")
    assert summary["expected_accuracy"] is summary["coverage"] is summary["classes"]["red"]["recall"] is None
    assert {name: facts["examples"] for name, facts in summary["classes"].items()} == {"red": 1, "green": 0, "blue": 0}


def test_guesses_change_nothing_and_never_come_back_as_certain(cli):
    photos(Path("photos"), train=5, test=6, noise=250)
    _, first = summary_of(cli, "photos/test", "--data", "photos/train", "--out", "first.csv", "--folders", "sorted")
    header, row, *rest = Path("first.csv").read_text().splitlines()
    emptied = row.replace(row.split(",")[2], "", 1)
    Path("guesses.csv").write_text("\n".join([header.upper(), emptied, *rest]))
    for guesses in ("guesses.csv", "sorted"):
        assert summary_of(cli, "photos/test", "--data", "photos/train", "--data", guesses)[1] == first
        assert read_csv("labels.csv") == read_csv("first.csv")
    assert summary_of(cli, "photos/test", "--data", "guesses.csv")[1]["expected_accuracy"] is None
    assert {(row["confidence"], row["review"]) for row in read_csv("labels.csv")} == {("", "true")}


def test_a_warm_run_and_a_saved_labeller_fit_nothing(cli, monkeypatch, tmp_path):
    photos(Path("photos"), train=7, test=4, noise=250)
    cli("label", "photos/test", "--data", "photos/train", *FAKES)
    first = Path("labels.csv").read_bytes()
    monkeypatch.setattr(Discriminant, "tuned", None)
    for more in ([], ["--save", "fresh/saved.circles"]):
        cli("label", "photos/test", "--data", "photos/train", *more, *FAKES)
        assert Path("labels.csv").read_bytes() == first
    assert str(tmp_path).encode() not in Path("fresh/saved.circles").read_bytes()
    shutil.move("photos/test", "fresh/photos/test")
    for folder in ("photos", "cache"):
        shutil.rmtree(folder)
    monkeypatch.chdir("fresh")
    cli("label", "photos/test", "--load", "saved.circles")
    assert Path("labels.csv").read_bytes() == first
    other = ["--config", f"encoder={json.dumps(ENCODER | {'options': {'flavour': 'other'}})}"]
    assert "not the one" in cli("label", "photos/test", "--load", "saved.circles", *other, status=1).err
    assert "Leave out --data" in cli("label", "photos", "--load", "saved.circles", "--data", "photos", status=1).err


def test_a_saved_labeller_keeps_its_answers_and_needs_no_photo(monkeypatch):
    photos(Path("photos"), train=2, test=6, noise=100)
    learner = labeller(classes=CLASSES[:2])
    learner.answer_many({image: truth(image) for image in [*learner.spot_checks(3), *learner.suggest(6)]})
    learner.save("saved.circles")
    saving.save(saving.output(Path("small.circles"), Path("cache")), learner._state, learner._checks, with_folder=False)
    for file in ("saved.circles", "small.circles"):  # `circles review --save` writes the second kind
        loaded = circles.Labeller.load(file, "photos/test")
        assert (loaded.results(), loaded.measured()) == (learner.results(), learner.measured())
    assert accuracy(circles.Labeller.load("saved.circles", "photos/train").results()) == 1
    for folder in ("photos", "cache"):
        shutil.rmtree(folder)
    monkeypatch.setattr(fakes.Encoder, "embed_images", None)
    loaded = circles.Labeller.load("saved.circles")
    assert (loaded.results(), loaded.suggest(3), loaded.checks) == (
        learner.results(),
        learner.suggest(3),
        learner.checks,
    )


def test_a_saved_file_can_not_name_a_library_as_its_encoder():
    photos(Path("photos"), train=0, test=1)
    labeller(classes=CLASSES).save("saved.circles")
    with zipfile.ZipFile("saved.circles") as saved, zipfile.ZipFile("edited.circles", "w") as edited:
        for name in saved.namelist():
            edited.writestr(name, saved.read(name).replace(b"fakes:Encoder", b"collections:Counter"))
    with pytest.raises(circles.CirclesError, match="library's code"):
        circles.Labeller.load("edited.circles", "photos/test")


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({}, "name the classes"),
        ({"classes": "red,green"}, "a list of names"),
        ({"classes": ["red"]}, "two or more"),
        ({"classes": ["red", "Red"]}, "the same class"),
        ({"classes": CLASSES, "method": "knn"}, "needs examples"),
        ({"classes": CLASSES, "shot": 1}, "shots"),
    ],
)
def test_a_mistake_is_named(more, message):
    photos(Path("photos"), train=0, test=1)
    with pytest.raises(circles.CirclesError, match=message):
        labeller(**more)


def test_a_folder_without_a_readable_image_gets_its_rows():
    Path("broken.png").write_text("no picture")
    photos(Path("photos"), train=2, test=0)
    for start in ({"classes": CLASSES}, {"data": "photos/train"}):
        learner = labeller("broken.png", **start)
        assert [row.review for row in learner.summary().rows] == [True] and learner.suggest(1) == []
