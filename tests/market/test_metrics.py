"""The score and welfare metrics."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bidarena import simulate
from bidarena.market.metrics import compute_expected_score, compute_score


@given(st.floats(0, 3000), st.floats(0, 3), st.floats(0.5, 130))
def test_expected_score_is_the_poisson_mean(mean, cpa_ratio, target):
    spend, counts = np.array([cpa_ratio * target * max(mean, 2)]), np.arange(5000.0)
    expected = stats.poisson.pmf(counts, mean) @ compute_score(counts, spend, np.array([target]))
    actual = compute_expected_score(np.array([mean]), spend, np.array([target]))
    assert actual[0] == pytest.approx(expected, rel=1e-8, abs=1e-12)


def test_score_and_welfare_match_definitions():
    scores = compute_score(
        np.array([0.0, 0, 10, 10]), np.array([0.0, 5, 50, 200]), np.full(4, 10.0)
    )
    assert scores.tolist() == [0, 0, 10, 2.5]
    day = simulate("tiny")
    welfare = day.target_cpa * day.expected_conversions
    assert day.welfare == pytest.approx(welfare.sum())
    assert day.liquid_welfare == pytest.approx(np.minimum(welfare, day.budget).sum())
