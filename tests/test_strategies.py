"""`discriminant`, `fused` and `auto`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import Project, hard_photos, photos

from circles.classifiers.discriminant import Discriminant
from circles.datasets.splits import folds
from circles.images.decoding import content_digest
from circles.methods.items import Features, Items, Vectors

CLASSES = list("abcdef")


def accuracy(sizes, names, seed=0):
    """Per class, on made-up vectors. `names` are good, meaningless or none."""
    chance = np.random.default_rng(seed)
    centres = chance.normal(size=(6, 64))

    def drawn(counts):
        classes = np.repeat(np.arange(6), counts)
        images = Vectors(centres[classes] + 2.6 * chance.normal(size=(len(classes), 64)) + 3).image
        ids, features = list(map(str, range(len(classes)))), Features(image=images, aligned=images)
        return Items(
            ids,
            features,
            questions=[""] * len(ids),
            options=[()] * len(ids),
            groups=ids,
            trusted=[True] * len(ids),
            classes=CLASSES,
        ), classes

    (queries, truth), (pool, classes) = drawn(100), drawn(sizes)
    pool.features.labels = [CLASSES[number] for number in classes]
    spoken = {"good": centres + 0.5 * chance.normal(size=(6, 64)), "meaningless": chance.normal(size=(6, 64))}
    pool.features.class_vectors = 0.2 * Vectors(spoken[names]).image if names in spoken else np.zeros((6, 64))
    answers = [CLASSES.index(verdict.prediction) for verdict in Discriminant.fit(pool).predict(queries)]
    return (answers == truth).reshape(6, -1).mean(1)


def over_draws(sizes, names):
    return np.mean([accuracy(sizes, names, seed) for seed in range(6)], axis=0)


def test_the_names_weigh_what_the_pool_shows_them_to_be_worth():
    for size in (1, 4):
        good, meaningless, none = (over_draws(size, names).mean() for names in ("good", "meaningless", "none"))
        assert good > none + 0.1 and abs(meaningless - none) < 0.02 and none > 0.3


def test_small_classes_and_a_class_with_only_a_name_are_found():
    assert over_draws([1, 1, 1, 20, 20, 20], "none")[:3].mean() > 0.25
    assert over_draws([0, 4, 4, 4, 4, 4], "good")[0] > 0.5


def test_descriptions_and_names_without_examples_reach_the_encoder(answerer, monkeypatch):
    import fakes

    texts, embed = [], fakes.Encoder.embed_texts
    monkeypatch.setattr(fakes.Encoder, "embed_texts", lambda self, own: texts.extend(own) or embed(self, own))
    data = {"path": photos(Path("photos"), train=1), "classes": {"Red": "Like a rose.", "Dark_Pink": None}}
    answer = answerer(data, "discriminant").ask("photos/test/red/1.png")
    names = ["blue", "green", "red, like a rose", "dark pink"]
    assert texts == [*(f"this is a photo of {name}." for name in names), *names]
    assert answer.text == "red" and answer.confidence == pytest.approx(answer.scores["red"], abs=1e-5)
    assert sum(answer.scores.values()) == pytest.approx(1, abs=1e-4) and "Dark_Pink" in answer.scores


def test_every_class_keeps_an_example_in_every_fold():
    groups, labels = list("aabcdefg"), list("xxxyyzzw")
    assert folds(list("abc"), list("xyz"), 5) == []
    held = folds(groups, labels, 3)
    assert sorted(row for rows in held for row in rows) == list(range(7)) and any({0, 1} <= set(rows) for rows in held)
    assert all({labels[row] for row in range(8) if row not in rows} == set(labels) for rows in held)


def run(folder, backend="Scorer", methods=("discriminant", "fused", "auto"), options=None, **settings):
    if not (folder / "photos").exists():
        hard_photos(folder / "photos")
    models = [{"name": "vlm", "backend": f"fakes:{backend}", "options": options or {}}] if backend else []
    project = Project(folder, **{"datasets": ["photos/"], "models": models, "methods": list(methods)} | settings)
    project.spent = project.compute()
    project.scores = {row["method"]: float(row["value"]) for row in project.rows() if row["metric"] in ("acc", "em")}
    project.notes = (project.results / "table1.md").read_text()
    return project


def choice(project, method):
    (file,) = project.results.glob(f"choices/*-{method}-*/choice.json")
    return json.loads(file.read_text())


@pytest.mark.parametrize("backend", ["Scorer", "Voter"])
def test_a_vlm_that_is_right_where_the_classifier_is_wrong_is_used(tmp_path, backend):
    project = run(tmp_path, backend)
    assert project.scores["discriminant"] < 80 and project.scores["auto"] == 100 and project.scores["fused"] > 90
    assert choice(project, "fused")["weight"] > 0 and "in place of discriminant, which was right on" in project.notes
    assert ("counts as a vote" in project.notes) == (backend == "Voter")
    assert all(0.8 < record["confidence"] < 1 for record in project.predictions("auto"))


@pytest.mark.parametrize("backend", ["Scorer", "Voter"])
def test_a_useless_vlm_is_dropped_early_and_never_sees_a_query(tmp_path, backend):
    project = run(tmp_path, backend, options={"skill": 0})
    assert project.predictions("fused") == project.predictions("discriminant")
    assert not any(record["prompt_tokens"] for record in project.predictions("auto"))
    queries = {content_digest(file.read_bytes()) for file in tmp_path.glob("photos/test/*/*")}
    assert not any(queries & set(detail.split()) for _, detail in project.calls())
    assert 0 < project.spent["answer"] < 150 and "It uses discriminant, which was right on" in project.notes


def test_fused_asks_only_where_the_answer_could_change(tmp_path, monkeypatch):
    monkeypatch.setattr("circles.classifiers.successive_halving.WEIGHTS", (0.25,))
    project = run(tmp_path, methods=["discriminant", "fused"])
    for alone, fused in zip(*map(project.predictions, ("discriminant", "fused")), strict=True):
        best, second, *_ = alone["scores"].values()
        assert fused["deferred"] == (best / second < 101**0.25) == (fused["prompt_tokens"] > 0)
    assert {record["deferred"] for record in project.predictions("fused")} == {True, False}


def test_auto_finds_the_wording_that_works_within_its_budget(tmp_path):
    project = run(tmp_path, methods=["auto"], options={"wording": "called"}, trial_calls=150)
    chosen = choice(project, "auto")
    assert (
        chosen["candidates"][chosen["rival"]] == 'rices asked "What is this called?"' and project.scores["auto"] == 100
    )
    assert sum(project.spent[kind] for kind in ("answer", "attributes", "caption")) <= 150 + 30
    assert project.spent["caption"] > 0  # CIRCLES had its turn


def test_a_held_out_image_never_sees_itself_or_a_copy(tmp_path):
    copies = {}
    for file in list(hard_photos(tmp_path / "photos").glob("train/*/*.png")):
        shutil.copy(file, file.with_stem(f"same {file.stem}"))
        Image.open(file).resize((96, 96), Image.Resampling.NEAREST).save(larger := file.with_stem(f"large {file.stem}"))
        copies |= {content_digest(one.read_bytes()): file for one in (file, larger)}
    prompts = [detail.split() for kind, detail in run(tmp_path, methods=["auto"]).calls() if kind == "answer"]
    trials = [[copies[digest] for digest in shown] for shown in prompts if shown[0] in copies and len(shown) > 1]
    assert len(trials) > 40 and not any(query in examples for query, *examples, _ in trials)


def test_with_nothing_to_hold_out_the_start_stays_and_says_so(tmp_path):
    project = run(tmp_path, per_class=1, shots=2)
    assert (
        "fused on photos; vlm auto on photos: It uses discriminant untested, because the pool is too" in project.notes
    )
    assert project.predictions("auto") == project.predictions("discriminant") and "load-model" not in project.spent


def test_auto_needs_no_vlm(tmp_path):
    project = run(tmp_path, None, ["auto"])
    assert project.rows("table1")[0]["model"] == "no-vlm" and "no model calls" in project.notes


@pytest.mark.parametrize(("backend", "start"), [("Scorer", "rices"), (None, "knn")])
def test_auto_answers_open_questions(tmp_path, backend, start):
    data = [{"path": "photos", "task": "open"}]
    project = run(tmp_path, backend, ["auto"], {"skill": 0.7}, datasets=data)
    assert f"It uses {start}, which was right on" in project.notes and project.scores["auto"] > 40
    sure, unsure = (
        [one["confidence"] for one in project.predictions("auto") if one["correct"] == right] for right in (True, False)
    )
    assert np.mean(sure) > np.mean(unsure) + 0.2 if backend else np.mean(sure) > np.mean(unsure)


def test_the_workflow_the_report_and_ask_explain_the_choice(tmp_path, cli):
    hard_photos(tmp_path / "photos")
    project = Project(
        tmp_path, datasets=["photos/"], models=[{"name": "vlm", "backend": "fakes:Scorer"}], methods=["auto"]
    )
    project.set(report={"include": ["table1"]}, limit=2).run("report")
    sentence = choice(project, "auto")["explanation"]
    page = (project.results / "report.html").read_text()
    assert sentence in project.output and sentence in page and 'id="confidence"' in page
    asked = ["ask", "photos/test/red/16.png", "--configfile", "settings.yaml"]
    printed = cli(*asked, "--method", "auto")
    assert sentence in printed.err and "confidence" in printed.out and "--method auto" not in printed.err
    assert cli(*asked).err.count("--method auto") == 1
