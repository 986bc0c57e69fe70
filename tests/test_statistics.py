"""The intervals and tests, checked by simulation. `pytest -s` prints the rates."""

import numpy as np
import pytest
from scipy import stats

from circles.scoring import statistics
from circles.scoring.metrics import weighted_f1

TRIALS = 2000


def rate(name, happened):
    found = np.mean([happened(np.random.default_rng([1, trial])) for trial in range(TRIALS)])
    print(f"{name}: {found:.1%}")
    return found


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
