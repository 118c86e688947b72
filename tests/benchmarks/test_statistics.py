"""Confidence intervals over days."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bidarena
from bidarena.benchmarks.evaluation_result import MEASURES
from bidarena.benchmarks.statistics import compute_rank_columns, estimate_measure, estimate_ratio


@given(st.lists(st.floats(-100, 100), min_size=2, max_size=30))
def test_interval_of_mean_matches_student_t_interval(daily_means):
    day_count, mean = len(daily_means), np.mean(daily_means)
    _, low, high = estimate_ratio(np.array(daily_means) * 48, np.full(day_count, 48.0))
    margin = stats.t.ppf(0.975, day_count - 1) * np.std(daily_means, ddof=1) / day_count**0.5
    assert (low, high) == pytest.approx((mean - margin, mean + margin), abs=1e-6)


@pytest.mark.parametrize("day_count", [2, 5, 20])
def test_eight_equal_agents_tie_in_95_percent_of_runs(day_count):
    samples = np.random.default_rng(0).normal(size=(1000, 8, day_count))
    is_tie = [all(len(row["tied_ranks"]) == 7 for row in compute_rank_columns(s)) for s in samples]
    assert np.mean(is_tie) >= 0.94


def test_ranks_are_consecutive_and_only_significant_gaps_separate():
    scores = np.random.default_rng(0).normal([[10], [10], [0]], size=(3, 10))
    ties = [(row["rank"], row["tied_ranks"]) for row in compute_rank_columns(scores)]
    assert ties == [(1, [2]), (2, [1]), (3, [])]


@pytest.mark.parametrize("scores", [[[100.0], [0.0]], [[2.0, 3.0], [1.0, 2.0]]])
def test_one_day_or_two_equal_differences_separate_nobody(scores):
    assert [row["tied_ranks"] for row in compute_rank_columns(np.array(scores))] == [[2], [1]]


@pytest.mark.parametrize("day_count", [5, 10, 20])
@pytest.mark.parametrize(
    ("distribution", "options"),
    [
        (stats.bernoulli(0.98), {"is_share": True}),
        (stats.bernoulli(0.7), {"is_share": True}),
        (stats.beta(5, 0.2), {"is_share": True}),
        (stats.poisson(0.1), {"is_count": True}),
        (stats.poisson(1.5), {"is_count": True}),
        (stats.expon(), {}),
    ],
)
def test_interval_covers_mean_of_skewed_distribution(distribution, options, day_count):
    samples = distribution.rvs((1000, day_count), random_state=0).astype(float)
    ones = np.ones(day_count)
    _, low, high = np.array([estimate_measure(s, ones, day_count, **options) for s in samples]).T
    assert np.mean((low <= distribution.mean()) & (distribution.mean() <= high)) >= 0.93
    assert low.min() >= 0 and (high.max() <= 1 or "is_share" not in options)


def test_constant_share_has_clopper_pearson_interval():
    expected = stats.binomtest(5, 5).proportion_ci()
    assert estimate_measure(np.ones(5), np.ones(5), 5, is_share=True)[1:] == pytest.approx(expected)


def test_evaluation_intervals_contain_estimate_and_stay_in_range():
    result = bidarena.evaluate(["pid", "constant"], "tiny", days=2, split="validation", workers=1)
    for row in [*result.rows(), *result.rows(per_seat=True)]:
        for name in MEASURES:
            maximum = 1 if name in ("budget_used", "within_target") else np.inf
            assert 0 <= row[f"{name}_low"] <= row[name] <= row[f"{name}_high"] <= maximum
