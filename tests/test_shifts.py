"""`circles-sweep` and `circles-shift`: their search, where their changes come from, and their controls."""

import numpy as np
import pytest
from support import MODEL, Project, photos

from circles import Reply
from circles.common.arrays import unit_rows
from circles.methods.items import Change, Features, Items
from circles.prompts import parsers
from circles.selectors.shift import shift, sweep

VOCABULARY = {"size": ["small", "large"], "color": ["red", "green", "blue"]}
SETTINGS = {"shots": 8, "counterfactual_shots": 4, "shift_weight": 1.5}
SETTINGS |= {"similarity": "image", "question_similarity": False}


def made_up(count, seed, joined=False, changes=None):
    generator = np.random.default_rng(seed)
    aligned, other = (unit_rows(generator.normal(0.3, 1, (count, 12)), "vectors") for _ in range(2))
    image = unit_rows(np.hstack([aligned, other]), "vectors") if joined else aligned
    return Items(list(map(str, range(count))), Features(image=image, aligned=aligned, changes=changes))


def standardised(scores):
    return (scores - scores.mean()) / scores.std()


def by_the_formula(pool, image, direction):
    return np.argsort(-standardised(pool.image @ image) - 1.5 * standardised(pool.aligned @ direction)).tolist()


def changes_to(values, old=None):
    generator = np.random.default_rng(5)
    return [Change("color", old, value, generator.normal(size=12)) for value in values]


@pytest.mark.parametrize("joined", [False, True])
def test_a_shift_equals_its_formula(joined):
    changes = changes_to(["red"], old="blue")
    pool, queries = made_up(200, 0, joined), made_up(20, 1, joined, [changes] * 20)
    for image, examples in zip(queries.image, shift(pool, queries, **SETTINGS), strict=True):
        nearest = np.argsort(-pool.image @ image)[:4].tolist()
        moved = [row for row in by_the_formula(pool, image, changes[0].direction) if row not in nearest]
        assert [example.index for example in examples] == nearest + moved[:4]
        assert [example.source for example in examples] == ["similar"] * 4 + ["counterfactual"] * 4


def test_in_a_sweep_every_value_takes_a_turn_and_the_best_fit_first():
    changes = changes_to(["red", "green", "blue"])
    pool, queries = made_up(200, 0), made_up(20, 1, changes=[changes] * 20)
    for image, examples in zip(queries.image, sweep(pool, queries, **SETTINGS), strict=True):
        fits = [standardised_fit(pool, image, change.direction) for change in changes]
        taken, expected = np.argsort(-pool.image @ image)[:4].tolist(), set()
        for number in [*np.argsort(fits)[::-1], np.argmax(fits)]:
            taken.append(next(r for r in by_the_formula(pool, image, changes[number].direction) if r not in taken))
            expected.add((taken[-1], number))
        assert {(example.index, example.attribute) for example in examples[4:]} == expected
        assert [example.attribute for example in examples[4:]] == sorted(number for _, number in expected)


def standardised_fit(pool, image, direction):
    scores = pool.aligned @ direction
    return (image @ direction - scores.mean()) / scores.std()


def test_the_share_of_an_attribute_that_was_not_named_goes_to_neighbours():
    pool, queries = made_up(50, 0), made_up(1, 1, changes=[[*changes_to(["red", "green"]), None]])
    (examples,) = sweep(pool, queries, **SETTINGS)
    assert [example.source for example in examples] == ["similar"] * 6 + ["counterfactual"] * 2
    assert len({example.index for example in examples}) == 8


@pytest.mark.parametrize(
    "reply",
    [
        "belly pattern: striped, plain, spotted",
        "Sure! Here it is:\n1. **belly pattern**: striped, plain, or spotted.",
        "- belly pattern: striped (in this image); plain; spotted\n- color: red, blue",
    ],
)
def test_an_attribute_and_its_values_are_read_from_a_reply(reply):
    assert parsers.attribute_values(reply, 1) == {"belly pattern": ["striped", "plain", "spotted"]}


class Namer:
    """It gives each image values of its own, but none for a green one."""

    def generate(self, requests):
        for position, request in enumerate(requests):
            picture = request.pictures[0]
            is_green = np.asarray(picture.load()).mean(axis=(0, 1)).argmax() == 1
            values = "I can't tell." if is_green else f"tint: own {picture.digest[:6]}, other {picture.digest[:6]}, odd"
            yield position, Reply(request.choices[0] if request.choices else values, 10, 1)


def changes_in(record):
    return [(change["attribute"], change.get("old_value"), change.get("new_value")) for change in record["captions"]]


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    methods = ["circles-sweep", "circles-shift", "circles-shift+shuffled-captions"]
    methods += ["circles-sweep+random-counterfactuals", "circles-sweep+no-images"]
    model = {"name": "namer", "backend": "test_shifts:Namer"}
    project = Project(tmp_path_factory.mktemp("shifts"), models=[model], methods=methods, shots=6)
    project.set(report={"include": ["table1"]}).compute("table1", "report")
    return project


def test_the_model_names_the_changes_in_one_reply(named):
    for swept, shifted in zip(*map(named.predictions, ("circles-sweep", "circles-shift")), strict=True):
        assert swept["selection_tokens"] == shifted["selection_tokens"] == 11
        assert swept["fallback"] == shifted["fallback"] == ("green" in swept["id"])
        if swept["fallback"]:
            assert {example["source"] for example in swept["examples"]} == {"similar"}
        else:
            own, other, _ = (new for _, _, new in changes_in(swept))
            assert changes_in(shifted) == [("tint", own, other)] and own.startswith("own")
            assert [example.get("attribute") for example in swept["examples"]] == [None] * 3 + [0, 1, 2]


def test_the_placebos(named):
    true, given = (
        [changes_in(record) for record in named.predictions(name) if not record["fallback"]]
        for name in ("circles-shift", "circles-shift+shuffled-captions")
    )
    assert sorted(true) == sorted(given) and not any(map(list.__eq__, true, given))
    records = [record for record in named.predictions("circles-sweep+random-counterfactuals") if not record["fallback"]]
    assert [[example["source"] for example in record["examples"][3:]] for record in records] == [["random"] * 3] * 4


def test_the_report_shows_what_was_changed(named, browser):
    text = browser(named.results / "report.html").evaluate("document.body.textContent")
    assert "Changed from own" in text and "Changed to odd" in text


def test_the_changes_come_from_the_vocabulary(tmp_path):
    photos(tmp_path / "photos")
    dataset = {"path": "photos/", "vocabulary": VOCABULARY}
    project = Project(tmp_path, datasets=[dataset], models=[MODEL], methods=["circles-sweep", "circles-shift"])
    project.run()
    for record in project.predictions("circles-sweep"):
        assert changes_in(record) == [("size", None, "small"), ("size", None, "large")]
    assert {tuple(changes_in(record)) for record in project.predictions("circles-shift")} == {
        (("size", "small", "large"),)
    }
