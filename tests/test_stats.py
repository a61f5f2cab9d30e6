"""Each function against a published value, an exact sum or a simulation."""

import math

import numpy as np
import pytest
from pytest import approx

from onionlite import stats


def paired(lost, won, count):
    before = np.arange(count) >= won
    return before, (before & (np.arange(count) >= won + lost)) | ~before


@pytest.mark.parametrize(
    ("hits", "count", "low", "high"),
    [(81, 263, 25.53, 36.62), (15, 148, 6.24, 16.05), (0, 20, 0, 16.11), (1, 29, 0.61, 17.18)],
)
def test_rate_gives_the_wilson_intervals_of_newcombe_1998(hits, count, low, high):
    found = stats.rate(hits, count)
    assert (found.value, found.low, found.high) == approx((100 * hits / count, low, high), abs=0.006)


def test_share_counts_flags_and_prints_its_interval():
    assert str(stats.share(np.arange(263) < 81)) == "30.8 [25.5, 36.6]"


def test_fall_covers_the_true_difference():
    rng = np.random.default_rng(0)
    falls = [stats.fall(*paired(*rng.multinomial(200, [0.1, 0.04, 0.86])[:2], 200)) for _ in range(1000)]
    assert np.mean([fall.low <= 6 <= fall.high for fall in falls]) == approx(0.95, abs=0.02)
    assert stats.fall(*paired(20, 8, 200)).value == 6


def test_fall_bound_has_its_closed_form_when_no_row_changes():
    z = 1.644854
    assert stats.fall_bound(*paired(0, 0, 100)) == approx(100 * z**2 / (100 + z**2), abs=1e-3)


def test_fall_bound_is_above_the_true_fall_95_times_in_100():
    rng = np.random.default_rng(0)
    bounds = [
        stats.fall_bound(*paired(*rng.multinomial(250, [0.04, 0.01, 0.95])[:2], 250)) for _ in range(600)
    ]
    assert 0.93 < np.mean(np.array(bounds) >= 3) < 0.99


def test_agreement_tail_is_the_permutation_test():
    truth = np.array([0, 0, 0, 1, 1, 1])
    assert stats.agreement_tail(truth, truth) == approx(1 / math.comb(6, 3), abs=0.02)
    assert stats.agreement_tail(truth, np.zeros(6)) == 1


def test_margins_are_log_ratios_to_the_best_other_label_and_stay_finite():
    assert stats.margins(np.array([[0.6, 0.3, 0.1]]))[0] == approx(np.log([2, 1 / 2, 1 / 6]))
    assert stats.margins(np.array([[1.0, 0.0]]))[0] == approx([27.63, -27.63], abs=0.01)


@pytest.mark.parametrize(
    ("hits", "count", "p"), [(0, 5, 0.3), (3, 10, 0.5), (40, 60, 0.1), (1, 4, 0), (4, 4, 1)]
)
def test_binomial_tail_is_the_exact_sum(hits, count, p):
    exact = sum(math.comb(count, k) * p**k * (1 - p) ** (count - k) for k in range(hits, count + 1))
    assert stats.binomial_tail(hits, count, p) == approx(exact, rel=1e-9, abs=0)


@pytest.mark.parametrize(("count", "limit"), [(0, 2.996), (5, 10.513), (20, 29.062)])
def test_poisson_limit_is_near_the_exact_upper_limit(count, limit):
    assert stats.poisson_limit(count, 0.05) == approx(limit, rel=0.015)


def test_rows_needed():
    assert [stats.rows_needed(rate) for rate in (0.01, 0.02, 0.03, 0.05)] == [99, 49, 33, 19]


def test_conformal_threshold_holds_its_rate():
    scores = np.random.default_rng(0).normal(size=(5000, 60))
    above = [row[0] > stats.conformal_threshold(row[1:], 0.05) for row in scores]
    assert np.mean(above) == approx(0.05, abs=0.008)
    assert (
        stats.conformal_threshold(range(99), 0.02) == 97 and stats.conformal_threshold([1, 3, 2], 0.01) == 3
    )


def test_tail_scale_gives_any_exponential_tail_the_same_scale():
    scores = 7 + 3 * np.random.default_rng(0).exponential(size=100_000)
    scaled = stats.TailScale.of(scores)(scores)
    assert [np.mean(scaled > n) for n in range(3)] == approx(0.2 / np.exp(range(3)), rel=0.05)


def test_normal_quantile_is_of_the_upper_tail_and_never_negative():
    assert [stats.normal_quantile(tail) for tail in (0.025, 0.001, 0.9)] == approx(
        [1.95996, 3.09023, 0], abs=1e-5
    )


def test_centre_and_spread_ignore_outliers():
    values = np.r_[np.random.default_rng(0).normal(5, 2, 10_000), [1e9] * 20]
    assert stats.centre_and_spread(values) == approx((5, 2), abs=0.06)


@pytest.mark.parametrize(("both", "one", "other"), [(20, 20, 25), (10, 40, 50), (30, 300, 40)])
def test_overlap_evidence_is_a_close_bound_on_the_hypergeometric_tail(both, one, other):
    ways = sum(math.comb(one, k) * math.comb(1000 - one, other - k) for k in range(both, min(one, other) + 1))
    exact = math.log(math.comb(1000, other)) - math.log(ways)
    assert 0.6 * exact < stats.overlap_evidence(*np.array([[both], [one], [other]]), 1000)[0] <= exact


def test_overlap_evidence_is_zero_for_less_overlap_than_chance():
    assert stats.overlap_evidence(*np.array([[1], [300], [40]]), 1000)[0] == 0
