"""The verdict on the paper: its claims, and its published values."""

import numpy as np
import pytest
from planted import judged, planted_rows, result, total
from support import MODEL, REPOSITORY, Project, photo
from test_controls import scripted_project

from circles.config.load import load
from circles.evaluation.metrics import weighted_f1
from circles.evaluation.statistics import Estimate
from circles.experiments import published
from circles.experiments.agreement import PAPER_NOISE, Agreement
from circles.experiments.plan import plan_experiments
from circles.experiments.results import Measure
from circles.experiments.verdict import plan_verdict
from circles.pipeline.stages.experiments import ListedRow

PAPER = REPOSITORY / "workflow/configs/paper.yaml"
SMALL = {"datasets": ["cub"], "models": ["gemma3-4b"], "methods": ["rices", "circles"], "experiments": {}}


@pytest.fixture(scope="module")
def paper():
    experiments = plan_experiments(load([PAPER]))
    return plan_verdict("verdict", experiments, experiments).settings


def planned(**changes):
    return plan_verdict("verdict", plan_experiments(load([PAPER], SMALL | changes)), ["table1"]).settings


def test_the_paper_s_config_covers_every_claim_and_value(paper):
    assert all(len(claim.contrasts) == claim.planned > 0 and claim.is_of_the_paper for claim in paper.claims)
    assert sum(len(row.published) for row in paper.rows) == published.count()
    assert not any(row.deviations for row in paper.rows)


@pytest.mark.parametrize(
    ("gain", "queries", "expected"), [(0.2, 300, "supported"), (-0.2, 300, "contradicted"), (0.2, 3, "undecided")]
)
def test_each_claim_reaches_each_verdict(paper, gain, queries, expected):
    verdicts = {}
    for claim in (claim for claim in paper.claims if claim.claim.measure == "score"):
        (part,) = (part for part in paper.parts if part.name == claim.claim.experiment)
        rates = dict.fromkeys(range(len(part.rows)), 0.5)
        for contrast in claim.contrasts:
            is_other_task = claim.name == "fine-grained" and part.rows[contrast.better].dataset in ("okvqa", "vizwiz")
            rates[contrast.better] += gain * (contrast.side > 0 and not is_other_task)
        rows = planted_rows(part, lambda place, rates=rates: np.arange(queries) + 0.5 < rates[place] * queries)
        verdicts[claim.name] = judged([claim], part, rows)[0].verdict
    assert len(verdicts) > 20 and {name for name, verdict in verdicts.items() if verdict != expected} == set()


@pytest.mark.parametrize(("tokens", "expected"), [(1100, "supported"), (2500, "contradicted"), (1150, "undecided")])
def test_the_claim_about_tokens(tokens, expected):
    spec = planned()
    (claim,), (part,) = (
        [claim for claim in spec.claims if claim.name == "tokens"],
        [part for part in spec.parts if part.name == "table3"],
    )
    rows = [result("rices", [1] * 20, 1000), result("circles", [1] * 20, [tokens - 50, tokens + 50] * 10)]
    assert judged([claim], part, rows)[0].verdict == expected


def test_a_run_on_other_data_tests_the_claims_with_the_table_s_tests(tmp_path):
    project = scripted_project(tmp_path, "caption", methods=["none", "rices", "circles"])
    assert project.compute("verdict", "claims") == {}
    assert {row["verdict"] for row in project.rows("claims")} == {"not run"}
    project.compute("table1")
    assert project.compute("verdict", "claims", "comparison") == {}
    claims, test = {row["id"]: row for row in project.rows("claims")}, project.rows("table1.tests")[-1]
    assert [claims["beats-rices"][key] for key in ("difference", "low", "p_corrected")] == [
        test[key] for key in ("difference", "low", "p_corrected")
    ]
    assert [claims[name]["verdict"] for name in ("beats-rices", "beats-none", "osrcir")] == [
        "supported",
        "supported",
        "not run",
    ]
    assert claims["osrcir"]["command"] == "circles run results/figure5.csv"
    assert "muier" in claims["beats-muier"]["evidence"] and "--configfile paper" in claims["beats-muier"]["command"]
    page = (project.results / "verdict.md").read_text()
    assert "tests the claim, not the published number" in page and "not the authors' words" in page
    assert f"{published.count()} not run" in page and project.rows("comparison") == []
    (tmp_path / "mine.py").write_text("def wrong(prediction, answer):\n    return prediction != answer\n")
    project.set(metric="mine.py:wrong").compute("table1", "claims")
    assert {row["id"]: row for row in project.rows("claims")}["beats-rices"] == claims["beats-rices"]


def test_a_sample_with_the_paper_s_model_and_data_ends_with_the_verdict(tmp_path, assets):
    data, model = {"name": "cub", "root": str(assets / "data/cub"), "partial": True}, MODEL | {"name": "qwen2.5-vl-3b"}
    project = Project(tmp_path, datasets=[data], models=[model], limit=4, methods=["none"])
    project.compute("table1", "comparison")
    rows = project.rows("comparison")
    assert [(row["metric"], row["published"], row["agrees"]) for row in rows] == [
        ("acc", "7.09", ""),
        ("f1", "5.97", ""),
    ]
    assert all(part in rows[0]["deviations"] for part in ("limit: 4", "backend: fakes:Model", "queries: 4 of 5794"))
    assert project.run() == {} and "0 agree, 0 disagree, 2 undecided" in project.output


def test_the_verdict_leaves_out_a_cell_whose_data_has_changed(project):
    project.compute("table1")
    photo(project.folder / "photos/test/red/7.png", seed=99)
    assert project.run("results/claims.csv") == {}
    assert {row["verdict"] for row in project.rows("claims")} == {"not run"}


def agreement(row, metric, percent, queries):
    right = min(queries, max(0, round(percent / 100 * queries)))
    interval = total([1] * right + [0] * (queries - right))
    return Agreement(
        row, metric, Measure(Estimate(100 * interval.value, 100 * interval.low, 100 * interval.high), queries)
    )


def test_equal_values_agree_at_full_size_and_never_on_50_queries(paper):
    values = [(row, metric, value) for row in paper.rows for metric, value in row.published.items()]
    scores = [(row, metric, value) for row, metric, value in values if metric in ("acc", "em", "f1")]
    assert {agreement(row, metric, value, row.queries).agrees for row, metric, value in scores} == {True}
    off = [(row, metric, value + (10 if value < 50 else -10)) for row, metric, value in scores]
    assert {agreement(row, metric, value, row.queries).agrees for row, metric, value in off} == {False}
    assert True not in {agreement(row, metric, value, 50).agrees for row, metric, value in scores}
    for row, metric, value in (entry for entry in values if entry not in scores):
        spread = Estimate(value, value, value) if metric == "tokens" else Estimate(value, 0.6 * value, 2.87 * value)
        assert [Agreement(row, metric, Measure(spread, n)).agrees for n in (row.queries, 50)] == [True, None]


@pytest.mark.parametrize("accuracy", [0.1, 0.4, 0.7, 0.98])
def test_the_interval_of_f1_fits_the_margin_at_full_size(accuracy):
    rng = np.random.default_rng(0)
    truths = rng.integers(200, size=5794)
    guesses = np.where(rng.random(5794) < accuracy, truths, rng.zipf(1.5, 5794) % 200)
    ours = Estimate(*(100 * number for number in weighted_f1(list(truths), list(guesses))))
    row = ListedRow(dataset="", model="", method="", varied={}, metrics=[], published={"f1": ours.value}, queries=5794)
    assert Agreement(row, "f1", Measure(ours, 5794)).agrees


def test_the_paper_s_noise_is_that_between_rices_and_muier(paper):
    rows = {(row.model, row.dataset, row.method): row.published for row in paper.rows if row.source == "table1"}
    gaps = [
        abs(value - rows[model, dataset, "muier"][metric])
        for (model, dataset, method), values in rows.items()
        for metric, value in values.items()
        if method == "rices" and dataset in ("cub", "flowers")
    ]
    assert max(gaps) == pytest.approx(PAPER_NOISE)


@pytest.mark.parametrize(
    ("changes", "deviations"),
    [
        (
            {"limit": 50, "models": [{"name": "gemma3-4b", "backend": "transformers"}]},
            ["limit: 50", "backend: transformers"],
        ),
        ({"models": ["ollama:gemma3:4b"]}, ["backend: openai", "a served model"]),
        (
            {"datasets": [{"name": "cub", "partial": True}], "encoder": "siglip-base"},
            ["partial: true", "encoder: siglip-base"],
        ),
        ({"limit": 50, "metric": "operator:eq"}, ["limit: 50"]),
        ({"shots": 16}, None),
        ({"removed": 0.5}, None),
        ({"models": [{"name": "gemma3-4b", "model": "google/gemma-3-4b-pt"}]}, None),
        ({"datasets": [{"name": "cub", "holdout": 0.5}]}, None),
        ({"methods": [{"name": "circles", "method": "diverse"}, "rices+no-images"]}, None),
    ],
)
def test_a_deviation_is_named_and_another_experiment_is_not_compared(changes, deviations):
    rows = [row for row in planned(**changes).rows if row.source == "table1"]
    assert len(rows) == (2 if deviations else 0)
    assert all(set(deviations) <= set(row.deviations) for row in rows)
