"""Which row the others are tested against, and what is said where there is no test."""

import pytest
from support import ENCODER, MODEL, Project, photos

from circles.errors import CirclesError


@pytest.fixture
def project(tmp_path):
    photos(tmp_path / "photos", test=4, noise=150)
    return Project(tmp_path, datasets=["photos/"], methods=["none", "random", "rices", "circles"])


def references(project, name="table1"):
    return {row["method"]: row["against"] for row in project.rows(f"{name}.tests")}


def test_a_renamed_rices_stays_the_reference(project):
    project.set(methods=["none", {"name": "neighbours", "method": "rices"}, "circles"]).compute()
    assert references(project) == {"none": "neighbours", "circles": "neighbours"}


def test_another_reference_or_display_name_costs_no_call_and_keeps_the_csv(project):
    project.compute()
    before = project.table()
    assert project.set(against="circles", display_names={"circles": "Ours", "rices": "kNN"}).compute() == {}
    assert references(project) == dict.fromkeys(["none", "random", "rices"], "circles") and project.table() == before
    for suffix in ("md", "tex"):
        text = (project.results / f"table1.{suffix}").read_text()
        assert "kNN" in text and "RICES" not in text and ("against Ours" in text or "from Ours" in text)


def test_an_experiment_s_own_reference_wins_and_an_absent_one_is_named(project):
    grid = {"vary": {"shots": [1, 2, 4], "methods": ["rices"]}, "against": {"shots": 4}}
    project.set(against="random", experiments={"mine": grid}).compute("mine", "table3")
    assert [(row["shots"], row["against"]) for row in project.rows("mine.tests")] == [
        ("1", "rices shots=4"),
        ("2", "rices shots=4"),
    ]
    assert [(row["against"], "random is not among" in row["note"]) for row in project.rows("table3.tests")] == [
        ("rices", True)
    ]


@pytest.mark.parametrize(
    "axis",
    [
        {"prompts": ["full", "short"]},
        {"encoder": [ENCODER, ENCODER | {"name": "other", "options": {"flavour": "b"}}]},
        {"models": [MODEL, MODEL | {"name": "other", "options": {"flavour": "b"}}]},
    ],
    ids=lambda axis: next(iter(axis)),
)
def test_a_grid_of_one_method_gets_its_test(project, axis):
    project.set(experiments={"mine": {"vary": axis | {"methods": ["rices"]}}}).compute("mine")
    (test,) = project.rows("mine.tests")
    first, second = (float(row["photos_acc"]) for row in project.rows("mine"))
    assert float(test["difference"]) == pytest.approx(second - first, abs=0.011) and 0 < float(test["p"]) <= 1


def test_where_no_test_can_be_made_a_note_says_why(project):
    project.set(methods=["rices"]).compute()
    assert [row["note"] for row in project.rows("table1.tests")] == ["no test: there is no other row with a score"]
    project.set(methods=["rices", "random"], limit=1).compute()
    assert "No test: it has only one image in common with fake RICES." in (project.results / "table1.md").read_text()


def test_a_difference_that_is_not_significant_gets_one_statement_of_its_size(project):
    project.set(methods=["rices", "muier"]).compute()
    (test,) = project.rows("table1.tests")
    assert test["difference"] == "0.00" and 40 < float(test["detectable"]) < 70
    sentence = f"RICES: MUIER +0.0 (95% interval {float(test['low']):+.1f} to {float(test['high']):+.1f})."
    assert sentence in (table := (project.results / "table1.md").read_text()) and "detect" not in table


def test_many_such_differences_share_one_note(project):
    project.set(
        datasets=[{"name": name, "path": "photos/"} for name in ("a", "b")], methods=["rices", "muier"]
    ).compute()
    span = "{:+.1f} to {:+.1f}".format(*(float(project.rows("table1.tests")[0][key]) for key in ("low", "high")))
    notes = [line for line in (project.results / "table1.md").read_text().splitlines() if "Not significant" in line]
    assert notes == [
        f"- Not significant against RICES: 2 of 2 differences, whose 95% intervals span {span} on a, {span} on b."
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"against": "circels"}, "against: .*circles"),
        ({"experiments": {"table3": {"against": "random"}}}, "experiments.table3.against: no row is random"),
    ],
)
def test_a_reference_that_is_no_row_is_refused(project, settings, message):
    with pytest.raises(CirclesError, match=message):
        project.set(**settings).compute()
