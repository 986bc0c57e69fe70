"""Items that belong together, such as the photos of one lesion, stay together."""

import csv
import random
import shutil
from collections import defaultdict
from pathlib import Path

import pytest
from PIL import Image
from support import Project, prepared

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
            image = name.format(**row)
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
