"""The intervals and tests, checked by simulation. `pytest -s` prints the rates."""

import os

import numpy as np
import pytest
from scipy import stats

from circles.datasets import splits
from circles.datasets.items import Item
from circles.evaluation import statistics
from circles.evaluation.metrics import clusters_of, weighted_f1

TRIALS = 2000
FOLDED = int(os.environ.get("CIRCLES_FOLDED_SETS", 300))  # simulated data sets with `folds`


def rates(trial):
    return shares([trial(np.random.default_rng([1, number])) for number in range(TRIALS)])


def shares(outcomes):
    found = {name: np.mean([outcome[name] for outcome in outcomes]) for name in outcomes[0]}
    print(", ".join(f"{name}: {share:.1%}" for name, share in found.items()))
    return found


def rate(name, happened):
    return rates(lambda chance: {name: happened(chance)})[name]


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


@pytest.mark.parametrize(("n", "truth"), [(24, 0.5), (64, 0.8), (500, 0.97)])
def test_accuracy_coverage(n, truth):
    assert (
        0.93 <= rate("coverage", lambda chance: covers(statistics.mean_score(chance.random(n) < truth), truth)) <= 0.97
    )


@pytest.mark.parametrize("n", [24, 300])
def test_word_f1_coverage(n):
    def trial(chance):
        return covers(statistics.mean_score(chance.choice([0, 0.5, 1], n, p=[0.5, 0.2, 0.3])), 0.4)

    assert 0.93 <= rate("coverage", trial) <= 0.97


@pytest.mark.parametrize(("n", "classes"), [(64, 8), (500, 20)])
def test_weighted_f1_coverage(n, classes):
    def trial(chance):
        truths = chance.integers(classes, size=n)
        guesses = np.where(chance.random(n) < 0.6, truths, chance.integers(classes, size=n))
        return covers(weighted_f1(truths.tolist(), guesses.tolist()), 0.6 + 0.4 / classes)

    assert 0.93 <= rate("coverage", trial) <= 0.97


def test_token_and_deviation_coverage():
    assert 0.93 <= rate("coverage", lambda chance: covers(statistics.mean(chance.normal(900, 50, 24)), 900)) <= 0.97
    assert 0.93 <= rate("coverage", lambda chance: covers(statistics.deviation(chance.normal(70, 2, 5)), 2)) <= 0.97


@pytest.mark.parametrize("n", [64, 1000])
def test_paired_differences(n):
    def compared(chance, gain, repeats=1):
        ease = chance.beta(2, 2, n) * 0.9  # both methods find the same queries hard
        return statistics.paired(*((chance.random((repeats, n)) < ease + own).mean(0) for own in (gain, 0)))

    assert 0.035 <= rate("false alarms", lambda chance: compared(chance, 0)[1] < 0.05) <= 0.065
    assert 0.035 <= rate("false alarms", lambda chance: compared(chance, 0, repeats=5)[1] < 0.05) <= 0.065
    assert 0.93 <= rate("coverage", lambda chance: covers(compared(chance, 0.1)[0], 0.1)) <= 0.97


def test_holm_keeps_a_whole_table_s_false_alarms_near_five_per_cent():
    def trial(chance):
        rices, *others = chance.random((6, 200)) < 0.6
        return min(statistics.holm([statistics.paired(other, rices)[1] for other in others])) < 0.05

    assert 0.03 <= rate("false alarms", trial) <= 0.06
    assert statistics.holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])


@pytest.mark.parametrize("right", [0, 7, 24])
def test_accuracy_gets_wilson_s_interval(right):
    expected = stats.binomtest(right, 24).proportion_ci(method="wilson")
    assert statistics.mean_score(np.arange(24) < right)[1:] == pytest.approx((expected.low, expected.high))


def repeated_images(chance, images, copies, alike):
    """Clusters of 1 to `copies` queries, and a function that draws a method's answers at a given accuracy.

    A query repeats its image's luck with the probability `alike`. Part of that luck is the same for all methods.
    """
    clusters = np.repeat(np.arange(images), chance.integers(1, copies + 1, images))
    common = chance.random(images)

    def answers(accuracy):
        luck = np.where(chance.random(images) < 0.5, common, chance.random(images))[clusters]
        return np.where(chance.random(len(clusters)) < alike, luck, chance.random(len(clusters))) < accuracy

    return clusters, answers


@pytest.mark.parametrize(("images", "copies", "alike"), [(30, 5, 1), (40, 8, 0.7), (60, 3, 0), (200, 6, 0.9)])
def test_with_repeated_images(images, copies, alike):
    def trial(chance):
        clusters, answers = repeated_images(chance, images, copies, alike)
        ours, equal, worse = answers(0.7), answers(0.7), answers(0.6)
        truths = chance.integers(4, size=images)[clusters]
        guesses = np.where(ours, truths, (truths + chance.integers(1, 4, len(truths))) % 4)
        return {
            "accuracy": covers(statistics.mean_score(ours, clusters), 0.7),
            "F1": covers(weighted_f1(truths.tolist(), guesses.tolist(), clusters), 0.7),
            "difference": covers(statistics.paired(ours, worse, clusters)[0], 0.1),
            "false alarms": statistics.paired(ours, equal, clusters)[1] < 0.05,
            "accuracy, ignoring clusters": covers(statistics.mean_score(ours), 0.7),
        }

    found = rates(trial)
    assert all(0.93 <= found[name] <= 0.97 for name in ("accuracy", "F1", "difference"))
    assert 0.03 <= found["false alarms"] <= 0.06
    assert found["accuracy, ignoring clusters"] < 0.9 or not alike


@pytest.mark.parametrize(
    ("images", "copies", "pool_effect", "count", "most_alarms"),
    [
        (40, 1, 0.03, 3, 0.06),
        (40, 5, 0.03, 3, 0.06),
        (200, 4, 0.02, 3, 0.06),
        (1000, 1, 0.03, 5, 0.06),
        (1000, 1, 0.03, 3, 0.07),  # the limit that the manual states
    ],
)
def test_over_seeds(images, copies, pool_effect, count, most_alarms):
    """Each seed's pool moves a method's accuracy on all queries, and redraws half of the answers."""

    def trial(chance):
        clusters, answers = repeated_images(chance, images, copies, 0.9)

        def seeds(accuracy):
            kept, stays = answers(accuracy), chance.random(images)[clusters] < 0.5
            return [np.where(stays, kept, answers(chance.normal(accuracy, 2 * pool_effect))) for _ in range(count)]

        ours, equal, worse = seeds(0.7), seeds(0.7), seeds(0.6)
        return {
            "accuracy": covers(statistics.mean_score(ours, clusters), 0.7),
            "difference": covers(statistics.paired(ours, worse, clusters)[0], 0.1),
            "false alarms": statistics.paired(ours, equal, clusters)[1] < 0.05,
            "false alarms, ignoring seeds": statistics.paired(np.mean(ours, 0), np.mean(equal, 0), clusters)[1] < 0.05,
        }

    found = rates(trial)
    assert all(0.93 <= found[name] <= 0.97 for name in ("accuracy", "difference"))
    assert found["false alarms"] <= most_alarms


@pytest.mark.parametrize(("images", "copies", "differing"), [(40, 1, 0), (200, 1, 0.3), (100, 4, 0.3)])
def test_a_detectable_difference_is_found_four_times_in_five(images, copies, differing):
    clusters = np.repeat(np.arange(images), copies)
    seen = np.resize([1, -1], images) * (np.arange(images) < differing * images)
    size = statistics.detectable(seen[clusters], 0 * clusters, clusters, tests=3)
    losses = max(0, differing - size) / 2

    def trial(chance):
        gaps = chance.choice([1, -1, 0], images, p=[losses + size, losses, 1 - size - 2 * losses])[clusters]
        return statistics.paired(gaps, 0 * gaps, clusters)[1] < 0.05 / 3

    assert 0.78 <= rate("power", trial) <= 0.96


def test_copies_of_a_query_are_no_further_evidence():
    wins = np.repeat([1, -1, 0], [9, 2, 29])
    mid_p = 2 * stats.binom.cdf(2, 11, 0.5) - stats.binom.pmf(2, 11, 0.5)
    for copies in (1, 5):
        clusters = np.repeat(np.arange(40), copies)
        assert statistics.paired(wins[clusters], 0 * clusters, clusters)[1] == pytest.approx(mid_p)
        assert statistics.mean_score(wins[clusters] > 0, clusters) == pytest.approx(
            statistics.mean_score(wins > 0), abs=0.01
        )
    assert np.isnan(statistics.detectable([1, 0, 1], [1, 0, 0]))


def answered_in_folds(chance, photos, shots, copying):
    """The scores of two equal methods, which see 180 photos through independent noise, and of a better one.

    For the share `copying` of the queries, the model gives its examples' commonest label. Of the others, it knows 70%.
    """
    subjects = np.arange(180) // photos
    labels, knows = chance.integers(3, size=180)[subjects], chance.random((3, 180))[:, subjects]
    items = [
        Item(str(row), "", "", str(labels[row]), digest=str(row), subject_group=str(subjects[row]))
        for row in range(180)
    ]
    folds = np.array([item.fold for item in splits.with_folds(items, 5, 0, by_label=True)])
    rows = []
    for skill, known in zip((0.7, 0.7, 0.9), knows, strict=True):
        vectors = (
            1.5 * np.eye(8)[labels] + 0.9 * chance.normal(size=(180, 8))[subjects] + 0.4 * chance.normal(size=(180, 8))
        )
        distances = np.where(folds[:, None] == folds, np.inf, (vectors**2).sum(1) - 2 * vectors @ vectors.T)
        examples = np.argpartition(distances, range(shots), axis=1)[:, :shots]
        votes = np.einsum("qec,e->qc", np.eye(3)[labels[examples]], 1 + 0.01 / np.arange(1, shots + 1))
        right = np.where(chance.random(180) < copying, votes.argmax(1) == labels, known < skill)
        rows.append((right, [(str(query), str(example)) for query in range(180) for example in examples[query]]))
    return items, rows


@pytest.mark.parametrize(("photos", "shots", "copying"), [(1, 4, 0), (1, 1, 1), (3, 4, 1)])
def test_folds(photos, shots, copying):
    sets = [answered_in_folds(np.random.default_rng([2, number]), photos, shots, copying) for number in range(FOLDED)]
    accuracy, gain = np.mean([rows[0][0] for _, rows in sets]), 0.2 * (1 - copying)
    outcomes = []
    for items, ((first, links), (equal, of_equal), (better, of_better)) in sets:
        outcomes.append(
            {
                "coverage": covers(statistics.mean_score(first, clusters_of(items, links)), accuracy),
                "of the gain": covers(statistics.paired(better, first, clusters_of(items, links + of_better))[0], gain),
                "false alarms": statistics.paired(equal, first, clusters_of(items, links + of_equal))[1] < 0.05,
                "coverage without links": covers(statistics.mean_score(first, clusters_of(items)), accuracy),
                "false alarms without links": statistics.paired(equal, first, clusters_of(items))[1] < 0.05,
            }
        )
    found = shares(outcomes)
    assert 0.92 <= min(found["coverage"], found["of the gain"]) <= 0.98
    assert found["false alarms"] <= 0.07 + (0.07 * 0.93 / FOLDED) ** 0.5  # with one standard error of the simulation
