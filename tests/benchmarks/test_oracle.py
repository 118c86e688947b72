"""The hindsight oracle, against an LP solver and against simulated agents."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse

import bidarena
from bidarena import agents
from bidarena.benchmarks import oracle
from bidarena.market.cpu.replay import ReplaySimulator
from bidarena.market.metrics import compute_expected_score
from bidarena.market.simulator import AgentBinding
from tests.support.markets import (
    POSITION_MECHANISMS,
    RecordingAgent,
    draw_small_market,
    record_test_day,
)


def get_prices_and_values(day, seat):
    """Return the prices, as [slot, impression], and the values of `seat`, in plain Python."""
    prices, slot_count = [], len(day.reach)
    for tick in day.ticks:
        for bids, bidders in zip(tick.bids.T.tolist(), tick.bidders.T.tolist(), strict=True):
            ranking = zip(bids, [*bidders, -1], strict=True)
            prices.append([bid for bid, bidder in ranking if bidder != seat][:slot_count])
    values = np.concatenate([tick.values[seat] for tick in day.ticks]).astype(float)
    return np.reshape(prices, (-1, slot_count)).T, values


def solve_reference_lp(day, seat, spend):
    """Return the maximum expected conversions of `seat` for `spend`, solved with HiGHS."""
    prices, values = get_prices_and_values(day, seat)
    if not len(values):
        return 0.0
    costs, gains = (day.reach[:, None] * prices).ravel(), np.outer(day.reach, values).ravel()
    slot_constraints = sparse.hstack([sparse.eye(len(values))] * len(prices))
    limits = np.append(spend, np.ones(len(values)))
    return -optimize.linprog(
        -gains, sparse.vstack([costs[None], slot_constraints]), limits, method="highs"
    ).fun


@settings(max_examples=40)
@given(
    draw_small_market(),
    st.sampled_from(POSITION_MECHANISMS),
    st.sampled_from(["replay", "threshold"]),
    st.floats(0.2, 3),
)
def test_oracle_maximizes_score_on_reference_lp_frontier(market, mechanism, protocol, target_cpa):
    scenario, _, bids, _, _ = market
    day = record_test_day(
        replace(scenario, target_cpas=target_cpa), RecordingAgent(bids), mechanism
    ).adapt_to_protocol(protocol)
    optimum, seat = oracle.solve_oracle(day), 0
    budget, target_cpa = day.budget[seat], np.array(target_cpa)
    assert optimum.spend[seat] <= budget
    assert optimum.expected_conversions[seat] == pytest.approx(
        solve_reference_lp(day, seat, optimum.spend[seat]), rel=1e-6, abs=1e-7
    )
    assert optimum.score[seat] == compute_expected_score(
        optimum.expected_conversions[:1], optimum.spend[:1], target_cpa
    )
    for spend in np.linspace(0, min(budget, 1.5 * optimum.spend[seat] + 1), 6)[:, None]:
        reference_score = compute_expected_score(
            np.array([solve_reference_lp(day, seat, spend[0])]), spend, target_cpa
        )
        assert reference_score <= optimum.score[seat] * (1 + 1e-6) + 1e-7
    assert (optimum.constant_score <= optimum.score * (1 + 1e-6) + 1e-9).all()


def test_sampling_and_binning_have_relative_error_below_1e_6(monkeypatch):
    day = record_test_day(bidarena.Scenario(advertisers=12, impressions=200_000, campaigns="dense"))
    approximate = oracle.solve_oracle(day)
    monkeypatch.setattr(oracle, "_SAMPLE_SIZE", 10**9)
    monkeypatch.setattr(oracle, "_MAX_SORTED_SEGMENTS", 10**9)
    exact = oracle.solve_oracle(day)
    np.testing.assert_allclose(approximate.score, exact.score, rtol=1e-6)
    np.testing.assert_allclose(approximate.constant_score, exact.constant_score, rtol=1e-4)


def test_oracle_exceeds_target_cpa_when_that_raises_expected_score():
    day = record_test_day("dense")
    optimum = oracle.solve_oracle(day)
    assert (optimum.spend > 1.02 * day.target_cpa * optimum.expected_conversions).any()
    assert np.isclose(optimum.spend, day.budget).any()


def compute_expected_totals(day, agent, budget_scale=1.0):
    """Return each seat's spend and value, with each slot weighted by its exposure probability."""

    class RecordRequestingAgent:
        record_sample = None

        def act(self, obs, record):
            return agent.act(obs, record) if hasattr(agent, "record_sample") else agent.act(obs)

        reset = staticmethod(getattr(agent, "reset", lambda obs: None))

    rows, spend, value = np.arange(len(day.budget)), 0, 0
    replay = ReplaySimulator(
        [day], 0 * rows, rows, [AgentBinding(RecordRequestingAgent(), "agent", rows)], budget_scale
    )
    while not replay.done:
        replay.step(replay.collect_bids())
        record = replay.recorders[0].get_record()
        exposure_rates = np.append(0, day.reach)[record.slot]
        spend, value = (
            spend + (exposure_rates * record.price).sum(axis=1),
            value + (exposure_rates * record.values).sum(axis=1),
        )
    return spend, value


@pytest.mark.parametrize("protocol", ["replay", "threshold"])
@pytest.mark.parametrize("mechanism", POSITION_MECHANISMS)
def test_oracle_score_is_upper_bound_on_agent_scores(protocol, mechanism):
    for seed in range(3):
        day = record_test_day("tiny", mechanism=mechanism, seed=seed).adapt_to_protocol(protocol)
        optimum = oracle.solve_oracle(day)
        best_constant = agents.Constant(optimum.constant_multiplier / day.target_cpa)
        for agent in (
            agents.Constant(),
            agents.PID(),
            agents.Pacer(),
            agents.OnlineLP(),
            best_constant,
        ):
            spend, value = compute_expected_totals(day, agent)
            # With fewer exposures than expected, the expected spend can exceed the budget.
            bound = oracle.solve_oracle(replace(day, budget=np.maximum(day.budget, spend)))
            assert protocol == "replay" or (spend <= day.budget).all()
            assert (
                compute_expected_score(value, spend, day.target_cpa) <= bound.score * (1 + 1e-9)
            ).all()


@pytest.mark.parametrize("mechanism", POSITION_MECHANISMS)
def test_best_constant_multiplier_attains_maximum_constant_score(mechanism):
    day = record_test_day("tiny", mechanism=mechanism)
    optimum = oracle.solve_oracle(day)

    def compute_scores(ratios):
        spend, value = compute_expected_totals(day, agents.Constant(ratios), 1e5)
        return compute_expected_score(value, spend, day.target_cpa), spend

    np.testing.assert_allclose(
        compute_scores(optimum.constant_multiplier / day.target_cpa)[0],
        optimum.constant_score,
        rtol=0.005,
    )
    for ratio in np.geomspace(0.3, 3, 25):
        score, spend = compute_scores(ratio)
        assert (score <= optimum.constant_score * 1.001)[spend <= day.budget].all()
