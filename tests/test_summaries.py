"""The report's "In short" says nothing that the stored tests do not."""

import re
from dataclasses import replace

import numpy as np
import pytest
from planted import first, result, results

from circles.experiments.decision import decisions
from circles.reporting import decision_page, long_tables, summaries

RICES, POOR = result("rices", first(60), 1000), result("none", first(20), 100)


def in_short(experiment):
    return [[*decision_page.sentences(decision), *summaries.of_tests(decision)] for decision in decisions(experiment)]


def summary(*rows):
    return " ".join(in_short(results(list(rows)))[0])


def test_the_cheapest_method_and_what_a_control_does():
    text = summary(RICES, POOR, result("rices+no-images", first(59), 200))
    assert "not shown to be worse is vlm RICES+no-images (59.0%" in text
    assert "costs nothing" in text and "saves 80% of the tokens" in text
    assert "costs accuracy" in summary(RICES, result("rices+shuffled-labels", first(30)))
    assert "raises accuracy" in summary(RICES, result("rices+no-images", first(90), 200))
    assert "every cheaper setting is shown to be worse" in summary(RICES, POOR)
    assert "no setting is cheaper" in summary(RICES, result("circles", first(20), 2000))
    better = summary(RICES, result("circles", first(90), 2000), result("knn", first(88), 0, "no-vlm"))
    assert "not shown to be worse is No VLM knn (88.0%, no model call)" in better


def test_ties_are_named():
    text = summary(result("cascade", first(80), 0), result("knn", first(80), 0, "no-vlm"))
    assert "knn (80.0%, no model call) shares" in text and "vlm cascade and No VLM knn tie" in text
    assert summary(result("rices", first(0)), result("none", first(0))).endswith("so all tie at 0.0%.")


def test_where_there_is_nothing_to_choose_from():
    assert "the only setting is vlm RICES" in summary(RICES, replace(result("best", first(99)), is_oracle=True))
    assert "none is a setting to use" in summary(replace(RICES, only_for_study=True))
    assert "different queries" in summary(RICES, result("none", first(20, 50)))


@pytest.mark.parametrize("seed", range(30))
def test_every_sentence_agrees_with_the_stored_tests(seed):
    rng, tokens = np.random.default_rng(seed), {"none": 10, "random": 50, "rices": 100, "circles": 200}
    rows = [
        result(method, rng.random(30) < rng.uniform(0.2, 0.9), cost, dataset=dataset)
        for dataset in "abc"
        for method, cost in tokens.items()
    ]
    experiment = results(rows)
    tests = {(row.dataset, row.method): row for row in long_tables.tests(experiment).itertuples()}
    advice = [decision_page.Advice(decision, [], "") for decision in decisions(experiment)]
    stored = decision_page.frame(experiment, advice).set_index(["dataset", "method"])
    for dataset, sentences in zip("abc", in_short(experiment), strict=True):
        of_dataset = stored.loc[dataset]
        best, *cheapest = (name.lower() for name in re.findall(r"vlm (\w+)", sentences[0]))
        assert best == of_dataset["value"].round(6).idxmax() and "best" in of_dataset.at[best, "decision"]
        not_worse = [method for method in tokens if not of_dataset.at[method, "p_corrected"] < 0.05]
        assert [*cheapest, best][0] == not_worse[0] and "cheapest" in of_dataset.at[not_worse[0], "decision"]
        for method in tokens.keys() - {best}:
            if "rices" in (method, best):  # the table tests this pair too
                in_table = tests[dataset, best if method == "rices" else method]
                assert of_dataset.at[method, "p_corrected"] == in_table.p_corrected
        for part in sentences[-1].partition(", ")[2].split("; "):
            said = {"clearly better": 1, "clearly worse": -1, "no clear difference": 0}[part.partition(":")[0]]
            for name, difference in re.findall(r"(\w+) \(([+-][\d.]+)\)", part):
                test = tests[dataset, name.lower()]
                assert np.sign(test.difference) * (test.p_corrected < 0.05) == said
                assert float(difference) == pytest.approx(test.difference, abs=0.051)


def test_the_average_has_a_test_of_its_own():
    rows = [
        result(method, first(right), dataset=name)
        for name in "abc"
        for method, right in (("rices", 50), ("circles", 54))
    ]
    tests = long_tables.averages_as_columns(long_tables.tests(results(rows)))
    assert list(tests["dataset"]) == list("abc") and all(tests["p_corrected"] > 0.05)
    assert all(tests["average_difference"] == 4) and all(tests["average_p_corrected"] < 0.05)
