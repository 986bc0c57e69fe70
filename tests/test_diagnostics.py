"""Diagnostics, their chance levels, and the attributes that they rest on."""

import itertools
import json
import random
from pathlib import Path

import numpy as np
import pytest
from support import COLOURS, Project, photo, prepared

from circles.datasets.items import Dataset, Item, labelled
from circles.datasets.presets import classification, drawn
from circles.evaluation.attribute_matching import Annotations
from circles.pipeline.diagnostics import BY_CHANCE, diagnose
from circles.pipeline.records import Prediction


def typed(record):
    return Prediction.restored(Prediction.of(Item("q", "", ""), "").stored() | record)


def test_a_worked_example():
    looks = [("a", "red"), ("a", "red"), ("b", "blue"), ("c", "red"), ("c", "green"), ("c", "red")]
    pool = [labelled(str(n), "", "", label, (f"color: {colour}",)) for n, (label, colour) in enumerate(looks)]
    examples = [{"id": "0", "source": "similar", "shared": True}, {"id": "1", "source": "similar"}]
    examples += [{"id": id, "source": "counterfactual", "attribute": 0} for id in "23"]
    captions = [{"attribute": "Colour", "caption": "x", "new_value": "blue"}, {"attribute": "mood", "caption": "y"}]
    record = typed({"prediction": "A.", "examples": examples, "fallback": False, "captions": captions})
    dataset = Dataset(Path(), "classification", pool, [labelled("q", "", "", "b", ("color: red",))], list("abc"))
    draws = [{label for label, _ in four} for four in itertools.combinations(looks, 4)]
    assert {name: value for name, (value,) in diagnose(dataset, [record]).items()} == pytest.approx(
        {
            "answer_among_examples": 1,
            "answer_among_examples_by_chance": np.mean(["b" in labels for labels in draws]),
            "precision": 1 / 4,
            "precision_by_chance": 1 / 6,
            "reciprocal_rank": 1 / 3,
            "reciprocal_rank_by_chance": (1 + 1 / 2 + 1 / 3 + 1 / 4) / 6,
            "variety": 3 / 4,
            "variety_by_chance": np.mean(list(map(len, draws))) / 4,
            "examples_are_exact": 0.5,
            "examples_are_exact_of_neighbours": 0,
            "distinct_labels": 3,
            "distinct_labels_by_chance": np.mean(list(map(len, draws))),
            "copies_most_frequent": 1,
            "copies_most_frequent_by_chance": 1 / 3,
            "copies_last": 0,
            "copies_last_by_chance": 1 / 3,
            "fallbacks": 0,
            "ir_cir_overlap": 0.5,
            "ir_cir_overlap_by_chance": 2 / 6,
            "attributes_matched": 0.5,
            "caption_changes_attribute": 1,
            "caption_changes_attribute_by_chance": 2 / 3,
            "examples_differ_in_attribute": 0.5,
            "examples_differ_in_attribute_by_chance": 2 / 6,
            "examples_differ_in_attribute_of_neighbours": 0,
            "examples_have_new_value": 0.5,
            "examples_have_new_value_by_chance": 1 / 6,
            "examples_have_new_value_of_neighbours": 0,
        }
    )
    assert diagnose(dataset, [record], pool[:4])["examples_differ_in_attribute_by_chance"] == [1 / 4]


def test_noise_scores_its_chance_level():
    dataset, chance = drawn.read_species(Path()), random.Random(0)
    dataset.queries *= 60

    def noise():
        name, values = chance.choice(list(drawn.VOCABULARY.items()))
        similar, found = chance.sample(dataset.pool, 4), chance.sample(dataset.pool, 4)
        examples = [{"id": one.id, "source": "similar", "shared": one in found} for one in similar]
        examples += [{"id": one.id, "source": "counterfactual", "attribute": 0} for one in found]
        captions = [{"attribute": name, "caption": "c", "new_value": chance.choice(values)}]
        said = {"prediction": chance.choice(dataset.classes), "options": None}
        return typed(said | {"examples": examples, "captions": captions})

    means = {name: np.mean(own) for name, own in diagnose(dataset, [noise() for _ in dataset.queries]).items()}
    levels = {name.removesuffix(BY_CHANCE): level for name, level in means.items() if name.endswith(BY_CHANCE)}
    assert len(levels) == 11 and 0.5 < levels["examples_differ_in_attribute"] < 0.6
    assert {name: means[name] for name in levels} == pytest.approx(levels, abs=0.03, rel=0.03)


BIRDS = {
    "black head markings": ("head pattern",),
    "**Beak shape**": ("bill shape",),
    "the colour of the bird's wings": ("wing color",),
    "white wing bars": ("wing pattern",),
    "hooked yellow beak": ("bill shape",),
    "bright yellow chest": ("breast color",),
    "black head": ("crown color", "forehead color"),
    "forked tail": ("tail shape",),
    "long bill": ("bill length",),
    "white eye ring": ("head pattern",),
    "red eyes": ("eye color",),
    "prominent crest": ("head pattern",),
    "glossy black plumage": ("primary color",),
    "body shape": ("shape",),
    "bill shape: dagger": ("bill shape",),
    "head shape": (),
    "long legs": (),
    "wings": (),
    "webbed feet": (),
    "red comb": (),
    "water": (),
    "background colour": (),
    "perched on a branch": (),
}


def test_a_model_s_words_find_cub_s_attributes(assets):
    vocabulary = classification.read_cub(assets / "data/cub").vocabulary  # the sample has no attributes per image
    traits = tuple(f"{name}: {value}" for name, values in vocabulary.items() for value in values)
    annotations = Annotations([labelled("", "", "", "", traits)])
    assert {phrase: annotations.named(phrase) for phrase in BIRDS} == BIRDS


def test_they_find_any_other_attributes_too():
    traits = ["bill shape: cone", "shape: duck-like", "Skin: green", "head pattern: plain", "颜色: 红", "stalk: long"]
    named = Annotations([labelled("", "", "", "", tuple(traits))]).named
    phrases = ["beak shape", "shape", "head shape", "shiny green skin", "black head markings", "颜色", "stalks", ""]
    assert [named(phrase) for phrase in phrases] == [
        *(("bill shape",), ("shape",), (), ("Skin",), ("head pattern",), ("颜色",), ("stalk",), ()),
    ]


@pytest.fixture
def annotated(tmp_path):
    rows = ["image,label,split,body_color,Marks"]
    for number in range(18):
        kind = number % 3
        photo(tmp_path / f"{number}.png", COLOURS[kind], number)
        marks = ["spots|stripes", "", "#N/A"][kind]
        rows.append(
            f"{number}.png,{'abc'[kind]},{'test' if number < 6 else 'train'},{'red' if kind else 'blue'},{marks}"
        )
    (tmp_path / "birds.csv").write_text("\n".join(rows))
    return {"path": "birds.csv", "columns": {"attributes": ["body color", "marks"]}}


def test_own_data_declares_attributes(annotated, cli):
    dataset = prepared(annotated)
    assert [item.traits for item in dataset.queries[:3]] == [
        *(("body color: blue", "Marks: spots", "Marks: stripes"), ("body color: red",), ("body color: red",))
    ]
    assert dataset.vocabulary == {"body color": ["blue", "red"], "Marks": ["spots", "stripes"]}
    assert not any("unread: body" in note for note in dataset.notes) and not dataset.blind().queries[0].traits
    assert "Attributes: body color, Marks" in cli("check", json.dumps(annotated)).out
    misspelt = json.dumps(annotated | {"columns": {"attributes": "body_colr"}})
    assert "body_color" in cli("check", misspelt, status=1).err


def test_they_reach_the_diagnostics_and_the_oracle(annotated, tmp_path):
    project = Project(tmp_path, datasets=[annotated], per_class=2, report={"include": ["diagnostics"]})
    project.compute("table6", "report")
    assert all(row["value"] and not row["note"] for row in project.rows("table6.long"))
    rows = {(row["method"], row["metric"]): row for row in project.rows("diagnostics")}
    assert (rows["circles", "attributes_matched"]["value"], rows["circles", "attributes_matched"]["n"]) == (
        "100.00",
        "6",
    )
    differ, among = rows["circles", "examples_differ_in_attribute"], rows["circles", "answer_among_examples"]
    assert (differ["chance"], differ["rices"]) == ("44.44", "0.00")
    assert rows["circles", "ir_cir_overlap"]["chance"] == "33.33"  # 2 of the 6 examples that `per_class` leaves
    assert among["rices"] == rows["rices", "answer_among_examples"]["value"]
    assert [name for (_, name), row in rows.items() if not (row["chance"] or row["rices"])] == ["attributes_matched"]
    assert "by chance" in (project.results / "report.html").read_text()


def test_further_questions_about_the_same_images_do_not_narrow_an_interval(tmp_path):
    def width(questions):
        rows = [
            f"{photo(Path(f'{at}.png'), COLOURS[at % 6], at)},Q{number}?,{at % 5},{'test' if at < 16 else 'train'}"
            for at in range(28)
            for number in range(questions if at < 16 else 1)
        ]
        Path("qa.csv").write_text("\n".join(["image,question,answer,split", *rows]))
        project = Project(tmp_path, datasets=["qa.csv"], methods=["rices"])
        project.compute("diagnostics")
        row = next(row for row in project.rows("diagnostics") if row["metric"] == "answer_among_examples")
        return float(row["high"]) - float(row["low"])

    assert width(6) == pytest.approx(width(1), rel=0.15)
