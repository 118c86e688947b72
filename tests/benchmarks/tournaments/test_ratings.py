"""Bradley-Terry ratings and the Nash mix, against known answers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from bidarena.benchmarks.tournaments.ratings import (
    fit_bradley_terry,
    has_finite_ratings,
    solve_nash_mix,
)

TRUE_RATINGS = np.array([1200, 1050, 950, 800])


def sample_wins(ratings, day_count, rng):
    probabilities = 1 / (1 + 10 ** ((ratings - ratings[:, None]) / 400))
    is_win = np.triu(rng.random((day_count, *probabilities.shape)) < probabilities, 1)
    return is_win + np.tril(1 - is_win.swapaxes(1, 2), -1).astype(float)


def test_estimates_converge_to_true_ratings():
    estimates = fit_bradley_terry(sample_wins(TRUE_RATINGS, 4000, np.random.default_rng(0)))
    assert [estimate.value for estimate in estimates] == pytest.approx(TRUE_RATINGS, abs=10)


def test_intervals_cover_true_ratings():
    rng = np.random.default_rng(1)
    samples = (sample_wins(TRUE_RATINGS, 20, rng) for _ in range(100))
    estimates = np.array([fit_bradley_terry(wins) for wins in samples])
    is_covered = (estimates[..., 1] < TRUE_RATINGS) & (estimates[..., 2] > TRUE_RATINGS)
    assert 0.93 < is_covered.mean() < 0.995


def test_ratings_equal_posterior_mode():
    wins = sample_wins(TRUE_RATINGS, 6, np.random.default_rng(2))

    def compute_negative_log_posterior(ratings):
        odds_against = 10 ** ((ratings - ratings[:, None]) / 400)
        return (wins * np.log1p(odds_against)).sum() + (((ratings - 1000) / 400) ** 2).sum() / 2

    mode = minimize(compute_negative_log_posterior, TRUE_RATINGS, tol=1e-10).x
    assert [estimate.value for estimate in fit_bradley_terry(wins)] == pytest.approx(mode, abs=0.5)


@pytest.mark.parametrize("day_count", [2, 10_000])
def test_unbeaten_agent_has_finite_rating_and_nonzero_interval(day_count):
    best, worst = fit_bradley_terry(np.tile([[0.0, 1], [0, 0]], (day_count, 1, 1)))
    assert best.low + 100 < best.value < 2000
    assert best.value + worst.value == pytest.approx(2000)


@pytest.mark.parametrize(("upset_count", "expected"), [(0, False), (1, False), (2, True)])
def test_ratings_are_bounded_only_by_repeated_wins_on_both_sides(upset_count, expected):
    wins = np.zeros((2, 2, 10))
    wins[0, 1, upset_count:] = wins[1, 0, :upset_count] = 1
    assert has_finite_ratings(wins) == expected


def test_nash_mix_solves_cyclic_game_and_splits_duplicates_equally():
    payoffs = np.array([[0, 1, -2, 5], [-1, 0, 3, 5], [2, -3, 0, 5], [-5, -5, -5, 0.0]])
    assert solve_nash_mix(payoffs) == pytest.approx([3 / 6, 2 / 6, 1 / 6, 0])
    indices = [0, 0, 1, 2, 3]
    assert solve_nash_mix(payoffs[indices][:, indices]) == pytest.approx(
        [1 / 4, 1 / 4, 2 / 6, 1 / 6, 0]
    )
    assert solve_nash_mix(np.zeros((2, 2))) == pytest.approx([0.5, 0.5])


@given(st.integers(2, 12), st.integers(0, 2**32), st.sampled_from([1e-9, 1, 1e9]))
def test_no_agent_beats_the_nash_mix(agent_count, seed, scale):
    upper = np.triu(np.random.default_rng(seed).integers(-3, 4, (agent_count, agent_count)), 1)
    mix = solve_nash_mix(scale * (upper - upper.T).astype(float))
    assert mix.sum() == pytest.approx(1) and mix.min() >= 0
    assert ((upper - upper.T) @ mix).max() < 1e-6
