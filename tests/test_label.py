"""`circles label`, `circles audit`, and the estimator."""

import codecs
import csv
import json
import pickle
import shutil
from pathlib import Path

import fakes
import numpy as np
import pytest
from PIL import Image
from support import ENCODER, MODEL, hard_photos, photo, photos

import circles
from circles.evaluation.calibration import Curve, calibration_error, conformal_floor

FAKES = ["--config", f"encoder={json.dumps(ENCODER)}", "models=[]"]
COLUMNS = ["image", "label", "confidence", "candidates", "review", "reason"]
ODD = ["=1+1", "<img src=x onerror=window.hacked=1>", 'cr\u00e8me, "a|b"']


def split(root, labels=("red", "green", "blue"), train=8, test=10, noise=60):
    """The examples in photos/, and the rest in new/ under their true labels."""
    photos(root, labels, train, test, noise) if noise else hard_photos(root, train, test)
    (root / "train").rename("photos")
    (root / "test").rename("new")


def rows(file="labels.csv"):
    with open(file, newline="", encoding="utf-8-sig") as table:
        return list(csv.DictReader(table))


@pytest.fixture
def label(cli):
    return lambda *more, status=0: cli("label", "new", "--data", "photos", *more, *FAKES, status=status)


def test_every_image_gets_a_row_and_strangers_and_damage_are_marked(label, tmp_path):
    split(tmp_path / "all")
    photo(Path("new/stranger.png"), (250, 250, 250), noise=5)
    Path("new/broken.jpg").write_text("no picture")
    Path("new/notes.txt").write_text("")
    shutil.copy("photos/red/0.png", "new/again.png")
    printed = label()
    found = {row["image"]: row for row in rows()}
    assert list(rows()[0]) == [*COLUMNS, "content_hash"] and len(found) == 33
    assert list(found.pop("new/broken.jpg").values())[1:] == [
        "",
        "",
        "",
        "true",
        "unreadable; damaged, or not an image",
        "",
    ]
    assert list(found.pop("new/again.png").values())[1:6] == ["red", "1.0000", "red", "false", "labelled in the data"]
    assert "unlike any example" in found.pop("new/stranger.png")["reason"]
    assert all(row["label"] == Path(image).parent.name == row["candidates"] for image, row in found.items())
    assert sum(row["review"] == "true" for row in found.values()) <= 3
    for words in ("Expected accuracy", "need a look", "new/broken.jpg: damaged", "at least 90% of", "by 24 held-out"):
        assert words in printed.out
    assert "notes.txt" in printed.err


def test_confidence_and_candidates_keep_their_word(label, tmp_path):
    split(tmp_path / "all", train=25, test=150, noise=None)
    label("--method", "discriminant", "--page-size", 0)
    truths, found = [Path(row["image"]).parent.name for row in rows()], rows()
    right = np.array([row["label"] == truth for row, truth in zip(found, truths, strict=True)])
    said = np.array([float(row["confidence"]) for row in found])
    assert 0.5 < right.mean() < 0.85 and calibration_error(said, right) < 0.09
    # A constant confidence would be calibrated too, and so would sets of one size.
    sure = said > np.median(said)
    assert right[sure].mean() > right[~sure].mean() + 0.15
    assert all(abs(said[half].mean() - right[half].mean()) < 0.1 for half in (sure, ~sure))
    sizes = np.array([len(row["candidates"].split("|")) for row in found])
    assert sizes[sure].mean() < sizes[~sure].mean() - 0.3
    assert (
        0.85 < np.mean([truth in row["candidates"].split("|") for row, truth in zip(found, truths, strict=True)]) < 0.97
    )
    assert all(("low confidence" in row["reason"]) == (float(row["confidence"]) < 0.85) for row in found)


def test_the_conformal_floor_and_the_curve_in_simulation():
    chance = np.random.default_rng(0)
    covered = [1 - conformal_floor(chance.random(19), np.ones(19), 0.9) for _ in range(2000)]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.005)
    assert conformal_floor([0.5] * 8, [1] * 8, 0.9) is None and conformal_floor([0.5] * 9, [1] * 9, 0.9) == 0.5
    sureness = chance.normal(size=5000)
    curve = Curve.fit(sureness, chance.random(5000) < 1 / (1 + np.exp(-2 * sureness - 1)))
    assert (curve.slope, curve.intercept) == pytest.approx((2, 1), abs=0.15)
    assert Curve.fit([1, 2, 3], [True] * 3)([9]) == pytest.approx(0.8)


def test_a_small_pool_promises_nothing_and_says_what_it_takes(label, tmp_path):
    split(tmp_path / "all", train=1, test=3)
    assert "too few to promise 90% coverage" in (printed := label().out) and "takes 6 more" in printed
    for number, file in enumerate(sorted(Path("new").glob("*/[12].png"))):
        file.rename(f"photos/{file.parent.name}/more {number}.png")
    assert "by 9 held-out" in label().out


def test_nothing_is_promised_for_a_class_that_was_never_held_out(label, tmp_path, answerer):
    split(tmp_path / "all", train=10, test=1)
    for file in sorted(Path("photos/red").iterdir())[1:]:
        file.unlink()
    assert "no example of 'red' can be held out, so 90% coverage is not promised" in (printed := label().out)
    assert "two independent examples of each class" in printed
    assert answerer(photos(Path("few"), train=1, test=0) / "train", "auto").ask("new/red/10.png").text == "red"


def test_copies_do_not_raise_the_probe_s_confidence(answerer):
    for file in list(hard_photos(Path("photos"), train=8).glob("train/*/*.png")):
        for number in range(2):
            shutil.copy(file, file.with_stem(f"{file.stem} {number}"))
    answers = answerer(method="linear-probe").ask_many(sorted(Path("photos").glob("test/*/*")))
    assert np.mean([answer.confidence for answer in answers]) < 0.75


def test_corrections_in_the_csv_are_kept_and_its_labels_do_not_calibrate(label, tmp_path):
    split(tmp_path / "all")
    label()
    assert "kept as" not in label().err
    Path("labels.csv").write_text(edited := Path("labels.csv").read_text().replace(",red,", ",pink,", 1))
    assert "kept as labels-edited-1.csv" in label().err and Path("labels-edited-1.csv").read_text() == edited
    printed = label("--data", "labels-edited-1.csv", "--question", "Is it ripe?")
    assert "by 24 held-out" in printed.out and "stay guesses" in printed.err and "whatever the question" in printed.err


def test_an_interrupted_run_goes_on_and_leaves_no_half_table(label, tmp_path, monkeypatch):
    split(tmp_path / "all", test=30)
    embedded, embed = [], fakes.Encoder.embed_images

    def interrupted(self, images):
        if len(embedded) == 24 + 64:
            embedded.append(None)
            raise KeyboardInterrupt
        embedded.extend(images)
        return embed(self, images)

    monkeypatch.setattr(fakes.Encoder, "embed_images", interrupted)
    label(status=130)
    assert not list(tmp_path.glob("labels.*")) and not list(tmp_path.glob(".*part"))
    label()
    assert len(rows()) == 90 and len(embedded) == 24 + 90 + 1


@pytest.mark.parametrize("link", [[], ["--link"]])
def test_odd_labels_stay_text_and_no_file_of_the_user_s_is_replaced(label, tmp_path, link):
    split(tmp_path / "all", ODD, test=2)
    mine = photo(Path("sorted/=1+1/8.png"), seed=99)
    before = mine.read_bytes()
    for _ in range(2):
        label("--folders", "sorted", "--label-studio", "tasks.json", *link)
    assert Path("labels.csv").read_bytes().startswith(codecs.BOM_UTF8)
    assert {row["label"] for row in rows()} == {"'=1+1", *ODD[1:]}
    assert mine.read_bytes() == before and len(list(Path("sorted").glob("*/*"))) == 7
    assert Path("sorted/=1+1/8-2.png").is_symlink() == bool(link)
    assert Path("sorted/=1+1/8-2.png").read_bytes() == Path("new/=1+1/8.png").read_bytes()
    tasks = json.loads(Path("tasks.json").read_text())
    assert {task["predictions"][0]["result"][0]["value"]["choices"][0] for task in tasks} == set(ODD)
    assert "/data/local-files/?d=new/%3D1%2B1/8.png" in [task["data"]["image"] for task in tasks]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--out", "mine.csv"], "mine.csv exists, and circles did not write it"),
        (["--page", "mine.csv"], "give another --page"),
        (["--out", "a.html"], "both name a.html"),
        (["--out", "photos"], "both name photos"),
        (["--coverage", "90"], "between 0 and 1"),
        (["--folders", "photos/sorted"], "guesses would pass for examples"),
        (["--config", "removed=0.99"], "Lower `removed`"),
        (["--link"], "--folders"),
        (["--data", "gone.csv"], "there is no"),
        (["--method", "rices"], "needs a model"),
    ],
)
def test_a_mistake_is_named_and_costs_no_file(label, tmp_path, more, message):
    split(tmp_path / "all", train=2, test=1)
    Path("mine.csv").write_text("image,label\n")
    assert message in label(*more, status=1).err and Path("mine.csv").read_text() == "image,label\n"


def test_open_questions_and_methods_without_a_confidence(cli, tmp_path, monkeypatch):
    split(tmp_path / "all", test=4, noise=None)
    scorer = json.dumps({"name": "vlm", "backend": "fakes:Scorer", "options": {"skill": 0.7}})
    given = ["label", "new", "--model", scorer, "--question", "What colour?", *FAKES[:2], "shots=2"]
    cli(*given, "--data", "{path: photos, task: open}")
    assert len({row["confidence"] for row in rows()}) == 2 and {row["candidates"] for row in rows()} == {""}
    monkeypatch.setenv("FAKE_CALLS", "calls.txt")
    assert "promises nothing" in cli(*given, "--data", "photos", "--method", "rices").out
    assert {row["confidence"] for row in rows()} == {""} and Path("calls.txt").read_text().count("answer") == 12


def test_audit_finds_copies_wrong_labels_outliers_and_weak_classes(cli, tmp_path):
    split(tmp_path / "all", train=15, test=1, noise=40)
    Path("photos/red/3.png").rename("photos/blue/wrong.png")
    Image.open("photos/green/0.png").resize((100, 100), Image.Resampling.NEAREST).save(
        "photos/green/copy.jpg", quality=90
    )
    photo(Path("photos/rare/noise.png"), (250, 250, 250), noise=5)
    for number in range(8):
        photo(Path(f"photos/crimson/{number}.png"), seed=50 + number)
    before = {file: file.read_bytes() for file in Path("photos").rglob("*.*")}
    found = json.loads(cli("audit", "photos", "--json", *FAKES).out)
    assert found["near_copies"] == [["green/0.png", "green/copy.jpg"]] and found["outliers"] == ["rare/noise.png"]
    assert [found["suspect_labels"][0][key] for key in ("id", "label")] == ["blue/wrong.png", "blue"]
    assert found["small_classes"] == {"rare": 1} and found["confused_classes"][0]["labels"] == ["crimson", "red"]
    assert "blue/wrong.png: 'blue' may be" in cli("audit", "photos", "--page", "audit.html", *FAKES).out
    assert before == {file: file.read_bytes() for file in Path("photos").rglob("*.*")}

    Path("fixes.csv").write_text("image,label,reviewed\nphotos/blue/wrong.png,red,as doubtful\n")
    printed = cli("audit", "photos", "fixes.csv", *FAKES)
    assert "wrong.png" not in printed.out and "1 images come again" in printed.err
    assert " by 53 held-out" in cli("label", "new", "--data", "photos", "--data", "fixes.csv", *FAKES).out


def test_the_estimator_works_in_scikit_learn(tmp_path):
    from sklearn.model_selection import GridSearchCV, cross_val_score

    files = sorted(photos(tmp_path / "photos").glob("*/*/*.png"))
    numbers = [len(file.parent.name) for file in files]
    classifier = circles.Classifier(encoder=ENCODER, models=[MODEL], shots=2)
    assert cross_val_score(classifier, files, numbers, cv=2, scoring="neg_log_loss", error_score="raise").min() > -0.2
    grid = {"method": ["majority", "rices"], "shots": [1, 3]}
    search = GridSearchCV(classifier, grid, cv=2, error_score="raise").fit(np.array(files)[:, None], numbers)
    assert (search.best_params_["method"], search.best_score_) == ("rices", 1)

    images = [Image.open(file) for file in files]
    fitted = pickle.loads(pickle.dumps(classifier.fit(images[6:], numbers[6:])))
    shutil.rmtree("cache")
    assert fitted.classes_.tolist() == [3, 4, 5] and fitted.predict(images[:6]).tolist() == numbers[:6]
    assert fitted.predict_proba(files[:2]).sum(1) == pytest.approx(1)
    with pytest.raises(circles.CirclesError, match="Did you mean 'shots'"):
        circles.Classifier(shot=1).fit(files, numbers)
    with pytest.raises(circles.CirclesError, match="one label per image"):
        classifier.fit(files, numbers[1:])


def test_ask_many_gives_what_ask_does(answerer):
    files = sorted(photos(Path("photos"), noise=150).glob("test/*/*.png"))
    images = [*files, files[0], Image.open(files[1]), Image.open(files[2])]
    asker = answerer()
    assert asker.ask_many(iter(images)) == [asker.ask(image) for image in images] and asker.ask_many([]) == []
    with pytest.raises(circles.CirclesError, match=r"is a folder.*circles label"):
        asker.ask("photos")
