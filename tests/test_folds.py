"""With `folds`, every labelled row is a query once, against the other folds."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest
from support import MODEL, Project, photo, photos, prepared
from test_groups import BY_COLUMN, lesion_id, lesions

from circles.errors import CirclesError
from circles.evaluation import statistics

FOLDED = {"path": "photos", "folds": 3}


def test_every_row_is_scored_once_with_examples_from_other_folds(tmp_path):
    lesions(lesion_id=lesion_id)
    entry = BY_COLUMN | {"folds": 4}
    methods = ["rices", "circles", "circles-shift", "random", "knn", "discriminant"]
    project = Project(tmp_path, datasets=[entry], methods=methods)
    assert project.compute()["image"] == 48
    items = {item.id: item for item in prepared(entry).pool}
    assert sorted(Counter((item.fold, item.answer) for item in items.values()).values()) == [6] * 8
    assert len({(item.split_group, item.fold) for item in items.values()}) == 16
    for method in methods[:-1]:
        records = project.predictions(method)
        assert sorted(record["id"] for record in records) == sorted(items)
        for record in records:
            assert {items[example["id"]].fold for example in record["examples"]} - {items[record["id"]].fold}
            assert all(items[example["id"]].fold != items[record["id"]].fold for example in record["examples"])
    assert {row["n"] for row in project.rows("table1.tests")} == {"48"}
    assert "48 of table (in 16 groups)" in (project.results / "table1.md").read_text()


def test_queries_that_are_each_other_s_examples_widen_intervals_and_tests(tmp_path):
    """With the lesions' groups denied, the model gives each photo the label of another photo of its lesion."""
    rows = lesions(count=40, shots=2)
    for row in rows[:24:2]:  # these lesions' photos now disagree, and so are both wrong
        row["label"] = {"mel": "nv", "nv": "mel"}[row["label"]]
    Path("data/table.csv").write_text("\n".join(["image,label", *(",".join(row.values()) for row in rows)]))
    entry = {"path": "data/table.csv", "group": "none", "folds": 10}
    project = Project(tmp_path, datasets=[entry], methods=["rices", "none"], shots=1)
    project.compute()
    right, blind = ([record["correct"] for record in project.predictions(method)] for method in ("rices", "none"))
    row = next(row for row in project.rows() if (row["method"], row["metric"]) == ("rices", "acc"))
    unlinked = statistics.mean_score(right)
    assert float(row["high"]) - float(row["low"]) > 1.2 * 100 * (unlinked.high - unlinked.low)
    assert float(project.rows("table1.tests")[0]["p"]) > 1.5 * statistics.paired(blind, right)[1]


def test_a_fold_gives_what_the_same_split_gives_as_a_test_split(tmp_path):
    lesions(lesion_id=lesion_id)
    entry, methods = BY_COLUMN | {"folds": 3}, ["circles", "circles-shift", "discriminant", "auto"]
    fold_of = [item.fold for item in prepared(entry).pool]
    folded = Project(tmp_path, datasets=[entry], methods=methods, trial_calls=0)
    folded.compute()
    records = {method: {record["id"]: record for record in folded.predictions(method)} for method in methods}
    lesions(lesion_id=lesion_id, split=lambda number, **_: "test" if fold_of[number] == 1 else "train")
    folded.set(datasets=[BY_COLUMN]).compute()
    for method in methods:
        of_split = folded.predictions(method)
        assert len(of_split) == fold_of.count(1)
        assert of_split == [records[method][record["id"]] for record in of_split]


def test_a_given_split_is_joined_and_unlabelled_images_get_the_whole_pool(tmp_path):
    photos(tmp_path / "photos", train=4, test=2)
    photo(tmp_path / "photos/test/new.png", seed=50)
    project = Project(tmp_path, datasets=[FOLDED], methods=["rices"], shots=12)
    project.compute()
    fold_of = {item.id: item.fold for item in prepared(FOLDED).pool}
    *scored, new = project.predictions("rices")
    assert len(scored) == 18 and project.rows()[0]["n"] == "18"
    assert new["correct"] is None and {fold_of[example["id"]] for example in new["examples"]} == {0, 1, 2}
    in_use = prepared(FOLDED, for_scores=False)
    assert len(in_use.pool) == 18 and not in_use.has_folds


def test_the_seed_deals_the_folds_and_a_lone_image_is_asked_too(tmp_path):
    photos(tmp_path / "photos")
    photo(tmp_path / "photos/train/rare/0.png", seed=99)
    first, second = (prepared(FOLDED, seed=seed) for seed in (0, 1))
    assert [item.fold for item in first.pool] != [item.fold for item in second.pool]
    assert len(first.queries) == 25 and any("'rare' lie in one fold" in note for note in first.notes)


def test_folds_that_cannot_be_made_are_a_stop(tmp_path):
    photos(tmp_path / "photos")
    assert "Set `folds: 24`" in prepared(FOLDED | {"folds": 25}).problems[0]
    for change in ({"folds": 1}, {"folds": True}, {"holdout": 0.2}):
        with pytest.raises(CirclesError, match="folds"):
            prepared(FOLDED | change)


def test_an_undecided_table_offers_folds_and_their_cost(tmp_path):
    project = Project(tmp_path, models=[MODEL | {"price": {"input": 1000, "output": 0}}], methods=["rices", "knn"])
    project.compute()
    table = (project.results / "table1.md").read_text().replace("\\", "")
    assert "all 24 labelled rows of photos, and not only 6, add `folds: 5`" in table
    calls = project.set(datasets=[FOLDED | {"folds": 5}]).compute()
    folded = (project.results / "table1.md").read_text()
    assert "about 24 model calls" in table and 20 < calls["answer"] <= 24 and not calls["image"]
    assert "Not significant" in folded and "To score all" not in folded
    foreseen, spent = (float(re.search(r"costs? (?:about )?([\d.]+\d)", text)[1]) for text in (table, folded))
    assert foreseen == pytest.approx(spent, rel=0.05)


def test_a_file_of_selections_may_not_take_examples_from_the_query_s_fold(tmp_path):
    photos(tmp_path / "photos")
    items = prepared(FOLDED).pool
    Path("theirs.jsonl").write_text("\n".join(json.dumps({"id": item.id, "examples": [item.id]}) for item in items))
    project = Project(tmp_path, datasets=[FOLDED], methods=[{"name": "theirs", "selections": "theirs.jsonl"}])
    with pytest.raises(CirclesError, match="own fold"):
        project.compute()
