"""The interval that spot checks give. `benchmarks/review.py stopping` runs more of the same simulation."""

import pytest
from simulated_review import STOPPING_RULES, coverage

from circles.evaluation.spot_checks import SpotCheck, measure


def in_a_row(outcomes, images):
    return [SpotCheck(right, images - number) for number, right in enumerate(outcomes)]


def test_the_interval_holds_although_the_person_stops_when_it_looks_good():
    assert coverage(STOPPING_RULES["the estimate looks good"], runs=100, look_every=10) >= 0.93
    assert coverage(STOPPING_RULES["the interval is wrong"], runs=100, look_every=10) >= 0.93


@pytest.mark.parametrize("images", [200, 2000, 1_000_000])
def test_a_hundred_checks_at_ninety_per_cent_give_at_most_25_points(images):
    measured = measure(in_a_row(([True] * 9 + [False]) * 10, images), images - 100, images)
    assert measured.estimate == pytest.approx(0.9 + 10 / images, abs=0.005)
    assert measured.low < measured.estimate < measured.high <= measured.low + 0.25


def test_answers_count_as_right_and_no_check_gives_no_measurement():
    assert measure([], 50, 50) is None and measure([SpotCheck(None, 50)], 50, 50) is None
    finished = measure(in_a_row([False] * 5, 50), 0, 50)
    assert (finished.low, finished.estimate, finished.high) == (1, 1, 1)


def test_accepting_the_sure_images_does_not_flatter_the_rest():
    checks = in_a_row([True, True, True, True, False] * 10, 1000)
    before, after = measure(checks, 950, 1000), measure(checks, 450, 1000)
    assert (after.low, after.estimate) == (before.low, before.estimate)


def test_skipping_the_hard_checks_does_not_raise_the_lower_bound():
    skipped, failed = (measure(in_a_row([True, hard] * 30, 10_000), 9_940, 10_000) for hard in (None, False))
    assert skipped.low == pytest.approx(failed.low, abs=0.01) and skipped.high > 0.95 > failed.high
