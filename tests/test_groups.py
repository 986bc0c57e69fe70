"""Items that belong together, such as the photos of one lesion, stay together."""

import csv
import json
import random
import re
import shutil
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from PIL import Image
from support import ENCODER, Project, prepared

from circles.config.load import load
from circles.datasets import group_checks, groups, sources, splits
from circles.datasets.entry import DatasetEntry
from circles.datasets.items import Dataset, Item
from circles.datasets.loading import whole
from circles.errors import CirclesError

BY_COLUMN = {"path": "data/table.csv", "columns": {"group": "lesion_id"}}
PATTERN = "([^/_]+)_[^/]*$"


def view(file, lesion, shot):
    """Three crops of one picture: alike to an encoder, but no copies."""
    whole = Image.frombytes("RGB", (5, 5), random.Random(lesion).randbytes(75)).resize(
        (64, 64), Image.Resampling.BICUBIC
    )
    x, y = ((0, 0), (6, 2), (3, 7))[shot]
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    whole.crop((x, y, x + 56, y + 56)).save(file)


def lesions(name="images/{number}.png", count=16, shots=3, **columns):
    """Writes data/. A lesion's label has nothing to do with its looks. Each column is a function of a row."""
    rows = []
    for lesion in range(count):
        for shot in range(shots):
            row = {"lesion": lesion, "shot": shot, "number": shots * lesion + shot, "label": ("mel", "nv")[lesion % 2]}
            image = name.format(**row, lesion_in_class=lesion // 2)
            view(f"data/{image}", lesion, shot)
            rows.append({"image": image, "label": row["label"]} | {key: cell(**row) for key, cell in columns.items()})
    if name.startswith("images/"):
        with open("data/table.csv", "w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
    return rows


def lesion_id(lesion, **_):
    return f"L{lesion}"


def group_sizes(dataset):
    members = defaultdict(list)
    for item in (*dataset.pool, *dataset.queries):
        members[item.split_group].append(item)
    return sorted(map(len, members.values()))


def test_knn_learns_nothing_from_random_labels_once_the_group_is_named(tmp_path):
    lesions(count=40, lesion_id=lesion_id)
    entries = [BY_COLUMN | {"name": "grouped"}, {"path": "data/table.csv", "group": "none", "name": "leaky"}]
    project = Project(tmp_path, datasets=entries, methods=["knn"], models=[])
    project.compute()
    rows = {row["dataset"]: row for row in project.rows() if row["metric"] == "acc"}
    assert float(rows["leaky"]["value"]) > 90
    assert float(rows["grouped"]["low"]) < 50 < float(rows["grouped"]["high"]) < 90


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        ("images/{number}.png", BY_COLUMN),
        ("{label}/L{lesion}_{shot}.png", {"path": "data", "group": PATTERN}),
        ("{label}/L{lesion}/{shot}.png", {"path": "data", "group": r"/(L\d+)/", "class_depth": 1}),
        ("{label}/{lesion}_jpg.rf.{number:032x}.png", {"path": "data"}),
        ("{label}/{label}_original_{lesion}.jpg_{number:08x}-0000-4000-8000-000000000000.png", {"path": "data"}),
    ],
)
def test_a_group_lies_on_one_side(name, entry):
    lesions(name, lesion_id=lesion_id)
    dataset = prepared(entry)
    assert not dataset.problems and group_sizes(dataset) == [3] * 16 and len(dataset.queries) == 12
    assert not {item.split_group for item in dataset.pool} & {item.split_group for item in dataset.queries}


def test_a_copy_joins_two_groups():
    lesions(lesion_id=lesion_id)
    shutil.copy("data/images/0.png", "data/images/6.png")
    assert group_sizes(prepared(BY_COLUMN)) == [3] * 14 + [6]


def test_a_corrected_label_keeps_its_group():
    lesions(lesion_id=lesion_id)
    Path("corrections.csv").write_text("image,label\ndata/images/0.png,nv\ndata/images/3.png,mel\n")
    entries = [load(dataset=entry).datasets[0] for entry in (BY_COLUMN, "corrections.csv")]
    dataset = whole(entries, Path("data"), Path("cache"), "apply", "error")
    assert group_sizes(replace(dataset, pool=groups.merged(dataset.pool))) == [3] * 16


def test_a_given_query_whose_group_is_in_the_pool_is_not_scored():
    lesions(lesion_id=lesion_id, split=lambda number, **_: "test" if number < 14 else "train")
    dataset = prepared(BY_COLUMN)
    assert [query.id for query in dataset.queries if query.answer is None] == ["images/12.png", "images/13.png"]
    assert any("2 of 14 queries have their group in the pool" in note for note in dataset.notes)


@pytest.mark.parametrize(("pattern", "cause"), [("(", "no regular expression"), ("lesion_id", "columns: {group")])
def test_a_pattern_must_capture(pattern, cause):
    lesions()
    with pytest.raises(CirclesError, match=cause):
        prepared({"path": "data", "group": pattern})


def test_items_without_a_group_stand_alone_with_a_note():
    lesions(lesion_id=lambda lesion, shot, **_: ("", "N/A")[lesion] if lesion < 2 else f"{lesion}{'.0' * (shot == 1)}")
    dataset = prepared(BY_COLUMN)
    assert group_sizes(dataset) == [1] * 6 + [3] * 14
    assert any("does not match 6 of 48 items" in note for note in dataset.notes)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"columns": {"group": "lesion"}}, "lesion_id"),
        ({"group": "(patient.*)"}, "matches no path"),
        ({"columns": {"group": "label"}}, "not a class"),
    ],
)
def test_a_group_that_cannot_be_meant_is_a_stop(entry, cause):
    lesions(lesion_id=lesion_id)
    (problem,) = prepared({"path": "data/table.csv"} | entry).problems
    assert cause in problem


def test_every_class_keeps_an_example_where_groups_have_several_labels():
    items = [
        Item(f"{subject}{label}", "", "", label, subject_group=str(subject))
        for subject in range(4)
        for label in ("common", "ab"[subject % 2])
    ]
    for seed in range(20):
        pool, queries = splits.hold_out(items, 0.5, seed, by_label=True)
        assert queries and {item.answer for item in pool} == {"common", "a", "b"}


@pytest.mark.parametrize(
    "name",
    [
        "images/{number}.png",
        "{label}/L{lesion}_{shot}.png",
        "{label}/{label}_{lesion:03}_{shot}.png",
        "{label}/scan-{lesion}-{number}.png",
        "{label}/view{shot} {lesion}.png",
        "{label}/{number}_{lesion}_x.png",
        "{label}/p{lesion}v{shot}.png",
        "images/L{lesion}/{shot}.png",
        "images/view{shot}/{lesion}.png",
    ],
)
def test_what_looks_like_groups_is_a_stop_whose_line_works(name):
    lesions(name, **({} if "lesion" in name else {"case": lesion_id}))
    data = {"path": "data/table.csv" if name.startswith("images/") else "data"}
    (problem,) = prepared(data).problems
    line = yaml.safe_load(re.search("add `(.*?)`", problem)[1])
    assert ("'case'" in problem) == ("lesion" not in name)
    assert group_sizes(prepared(data | line)) == [3] * 16
    assert not prepared(data | {"group": "none"}).problems


@pytest.mark.parametrize("label", ["label", "dx"])
def test_a_table_beside_class_folders_gives_the_groups(label):
    rows = lesions("{label}/{number}.png", lesion_id=lesion_id)
    lines = [f"{Path(row['image']).stem},{row['label']},{row['lesion_id']}" for row in rows]
    Path("data/lesions.csv").write_text("\n".join([f"image_id,{label},lesion_id", *lines]))
    assert "`columns: {group: lesion_id}`" in prepared("data").problems[0]
    dataset = prepared({"path": "data", "columns": {"group": "lesion_id"}})
    assert not dataset.problems and group_sizes(dataset) == [3] * 16


def plain_items(image, count=240, label=lambda number: ("cat", "dog", "owl")[number % 3], **columns):
    return [
        Item(
            str(number),
            image.format(label=label(number), number=number, nth=number // 3, half=number // 120, again=number % 120),
            "?",
            label(number),
            digest=str(number),
            extras=tuple((name, str(cell(number))) for name, cell in columns.items()),
        )
        for number in range(count)
    ]


@pytest.mark.parametrize(
    "items",
    [
        plain_items("{label}/{label}_{nth:03}.jpg"),
        plain_items("{label}/IMG_{nth:04}.jpg"),
        plain_items("batch{half}/{label}_{again}.jpg"),
        [
            replace(item, image=item.image.replace("0/", "train/").replace("1/", "test/"))
            for item in plain_items("{half}/{again}.jpg")
        ],
        plain_items("{number}.jpg", class_id=lambda number: number % 3, kind=lambda number: number % 9),
        plain_items("{number}.jpg", label=lambda number: f"c{number % 60}", class_id=lambda number: number % 60),
        plain_items(
            "{number}.jpg", day=lambda number: number // 4, width=lambda number: random.Random(number).randrange(500)
        ),
        plain_items(
            "{number}.jpg", label=lambda number: "ok" if number % 50 else "bad", day=lambda number: number // 2
        ),
    ],
)
def test_values_that_stand_for_a_class_or_say_nothing_of_it_are_no_groups(items):
    assert (
        group_checks.check(
            Dataset(Path(), "classification", items, []), [DatasetEntry(name="own", path=Path("own"))], True
        )
        == []
    )


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("{label}/obj{lesion_in_class}_{shot}.png", {}),
        ("images/{number}.png", {"Patient ID": lambda number, **_: number // 4}),
    ],
)
def test_possible_subjects_with_several_labels_get_a_warning(name, columns):
    lesions(name, **columns)
    dataset = prepared({"path": "data"})
    assert not dataset.problems and "possible-groups" in [finding.kind for finding in dataset.findings]


@pytest.mark.parametrize("name", ["clothing", "grocery", "trash"])
def test_real_sets_need_no_setting(assets, name):
    entry = DatasetEntry(name=name, path=assets / "data" / name)
    dataset = sources.read(entry, entry.path, Path("cache"))
    dataset.pool = [replace(item, digest=item.id) for item in (*dataset.pool, *dataset.queries)]
    assert len(dataset.pool) >= 200 and group_checks.check(replace(dataset, queries=[]), [entry], True) == []


def test_check_and_audit_take_the_pattern(cli):
    lesions("{label}/L{lesion}_{shot}.png")
    encoder = ("--config", f"encoder={ENCODER}")
    assert f"group: '{PATTERN}'" in cli("check", "data", status=1).out
    assert "looks like groups" in cli("audit", "data", *encoder, status=1).err
    listed = json.loads(cli("check", "data", "--group", PATTERN, "--json").out)
    assert all(Path(item["image"]).name.lower().startswith(f"{item['group']}_") for item in listed["pool"])
    # Other photos of its lesion would vouch for each random label.
    leaky = json.loads(cli("audit", "data", "--group", "none", "--json", *encoder).out)
    found = json.loads(cli("audit", "data", "--group", PATTERN, "--json", *encoder).out)
    assert len(found["suspect_labels"]) > 2 * len(leaky["suspect_labels"]) and not found["near_copies"]


def test_label_takes_the_pattern(cli):
    lesions("{label}/L{lesion}_{shot}.png", count=40)
    for lesion in range(100, 110):
        view(f"new/L{lesion}_0.png", lesion, 0)
    options = ("--method", "discriminant", "--summary", "summary.json", "--config", f"encoder={ENCODER}")
    command = ("label", "new", "--data", "data", *options)
    assert "looks like groups" in cli(*command, status=1).err
    assert "no regular expression" in cli(*command, "--group", "(", status=1).err
    cli(*command, "--group", PATTERN)
    assert json.loads(Path("summary.json").read_text())["expected_accuracy"] < 0.7
