"""Replay on a tabulated bid landscape, checked against exact replay."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from bidarena import Scenario, load_scenario
from bidarena.agents import Constant
from bidarena.market.agent import BidBatch
from bidarena.market.cpu.bid_landscape import BidLandscape, LandscapeSimulator
from bidarena.market.totals import CONVERSIONS, EXPECTED_CONVERSIONS, SPEND
from tests.market.cpu.helpers import replay_day
from tests.support.markets import POSITION_MECHANISMS, RecordingAgent, record_test_day


def simulate_landscape(landscape, ratios, budget_scale=1.0, seed=0):
    """Bid `ratios[tick]` x target CPA in every campaign, and return the ledger."""
    rows = np.arange(len(landscape.budget))
    keys = rows.astype(np.uint64) + np.uint64(1000 * seed)
    simulator = LandscapeSimulator(landscape, rows, keys, budget_scale)
    for ratio in ratios:
        simulator.step([BidBatch(simulator.select_seats(rows), ratio * landscape.target_cpa)])
    return simulator.ledger


@settings(max_examples=15)
@given(
    st.integers(0, 2**32),
    st.sampled_from(POSITION_MECHANISMS),
    st.sampled_from(["replay", "threshold"]),
    st.integers(1, 5),
)
def test_landscape_matches_exact_replay_at_grid_points(seed, mechanism, protocol, slots):
    scenario = replace(load_scenario("tiny"), slots=slots)
    day = record_test_day(scenario, mechanism=mechanism, seed=seed).adapt_to_protocol(protocol)
    landscape = BidLandscape.from_recorded_day(day, 4)
    ratios = np.random.default_rng(seed).choice(landscape.ratios, (24, 8))
    exact = replay_day(day, RecordingAgent(ratios * day.target_cpa), 1e5)
    tabulated = simulate_landscape(landscape, ratios, 1e5).get_history(np.arange(8), 24)
    for name in ("wins", "spend", "expected_conversions", "least_winning_cost"):
        # A truthful bid can tie with an opponent's bid, and may then either win or lose.
        is_close = np.isclose(getattr(tabulated, name), getattr(exact, name), rtol=1e-4, atol=1e-7)
        assert is_close.mean() > 0.98


@pytest.mark.parametrize("scenario", ["sparse", "dense"])
def test_interpolation_error_is_below_half_a_percent(scenario):
    day = record_test_day(scenario)
    landscape, rng = BidLandscape.from_recorded_day(day, 4), np.random.default_rng(0)
    for median_ratio in (0.6, 1, 1.5, 3):
        ratios = (median_ratio * np.exp(rng.normal(0, 0.15, (48, 48)))).clip(0.25, 4)
        exact = replay_day(day, RecordingAgent(ratios * day.target_cpa))
        tabulated = simulate_landscape(landscape, ratios).sums[-1]
        assert (tabulated[SPEND] <= day.budget).all()
        assert tabulated[SPEND].sum() == pytest.approx(exact.spend.sum(), rel=0.005)
        exact_value = exact.expected_conversions.sum()
        assert tabulated[EXPECTED_CONVERSIONS].sum() == pytest.approx(exact_value, rel=0.005)


@pytest.mark.parametrize("impressions", [2000, 400_000])
def test_conversions_are_poisson_with_hidden_bias(impressions):
    scenario = Scenario(
        budgets=1e9, target_cpas=(3, 2, 1), ticks=2, impressions=impressions, base_value=0.02
    )
    day = record_test_day(scenario, "constant")
    landscape = BidLandscape.from_recorded_day(day, 4)
    ledgers = (simulate_landscape(landscape, [1, 1], seed=seed) for seed in range(1500))
    sums = np.array([ledger.sums[-1] for ledger in ledgers])
    mean = sums[0, EXPECTED_CONVERSIONS] * day.response.conversion_lift
    samples = sums[:, CONVERSIONS]
    assert (abs(samples.mean(axis=0) - mean) < 4 * np.sqrt(mean / 1500)).all()
    np.testing.assert_allclose(samples.var(axis=0), mean, rtol=0.15)
    exact = replay_day(day, Constant()).conversions.sum(axis=1)
    assert (stats.poisson.cdf(exact, mean) > 1e-4).all()
    assert (stats.poisson.sf(exact - 1, mean) > 1e-4).all()


def test_spend_matches_exact_replay_for_small_budgets():
    exact_spend = tabulated_spend = 0
    for seed in range(20):
        day = record_test_day("tiny", seed=seed)
        exact_spend += replay_day(day, Constant(4), 0.1).spend.sum()
        ledger = simulate_landscape(BidLandscape.from_recorded_day(day, 4), [4] * 24, 0.1)
        tabulated_spend += ledger.sums[-1, SPEND].sum()
    assert tabulated_spend == pytest.approx(exact_spend, rel=0.001)
