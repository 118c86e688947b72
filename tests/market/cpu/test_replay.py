"""Exact replay of recorded days."""

from dataclasses import fields, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bidarena import load_scenario
from bidarena.market.random import DayId
from tests.market.cpu.helpers import replay_day
from tests.reference import market as reference
from tests.support.markets import (
    POSITION_MECHANISMS,
    RecordingAgent,
    draw_small_market,
    record_test_day,
)


def assert_totals_close(history, expected, seats=slice(None)):
    for name in reference.TOTAL_NAMES:
        actual_totals, expected_totals = getattr(history, name), getattr(expected, name)
        np.testing.assert_allclose(
            actual_totals[seats], expected_totals[seats], rtol=1e-9, atol=1e-12
        )


@settings(max_examples=120)
@given(draw_small_market(), st.sampled_from(POSITION_MECHANISMS), st.integers(0, 1000))
def test_replay_matches_reference_with_fixed_opponent_bids(case, mechanism, seed):
    scenario, values, bids, _, _ = case
    recorded_day = record_test_day(scenario, RecordingAgent(bids), mechanism, seed)
    expected = reference.simulate_day(scenario, mechanism, DayId(seed), values, bids)
    recorded_bids = [record["bids"].astype(np.float32) for record in expected.records]
    assert_totals_close(replay_day(recorded_day, RecordingAgent(recorded_bids)), expected)

    # Each seat now submits the previous seat's bids, which also exercises tie-breaking.
    new_bids = [np.roll(table, 1, axis=0) for table in bids]
    agent, seat = RecordingAgent(new_bids), seed % scenario.advertisers
    history = replay_day(recorded_day, agent)
    is_seat = np.arange(scenario.advertisers) == seat
    pairs = zip(new_bids, recorded_bids, strict=True)
    mixed_bids = [np.where(is_seat[:, None], *pair) for pair in pairs]
    scenario = replace(scenario, budgets=np.where(is_seat, scenario.budget, 1e9))
    expected = reference.simulate_day(scenario, mechanism, DayId(seed), values, mixed_bids)
    assert_totals_close(history, expected, seat)
    for record, expected_record in zip(agent.records[1:], expected.records, strict=False):
        for name, table in expected_record.items():
            np.testing.assert_array_equal(getattr(record, name)[seat], table[seat])


def test_replay_observations_match_live_observations():
    scenario = replace(load_scenario("tiny"), budgets=1e6)
    live, replayed = RecordingAgent(), RecordingAgent()
    replay_day(record_test_day(scenario, live), replayed)
    for tick in (1, 23):
        actual, expected = replayed.observations[tick], live.observations[tick]
        np.testing.assert_allclose(actual.features, expected.features, rtol=1e-12)
        np.testing.assert_array_equal(actual.key, expected.key)
        actual, expected = replayed.impressions[tick], live.impressions[tick]
        np.testing.assert_array_equal(actual.sigmas, expected.sigmas)
        actual, expected = replayed.records[tick], live.records[tick]
        for name in (field.name for field in fields(expected)):
            np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))


@settings(max_examples=40)
@given(draw_small_market(), st.sampled_from(POSITION_MECHANISMS))
def test_threshold_protocol_matches_reference(case, mechanism):
    scenario, values, bids, _, _ = case
    recorded_day = record_test_day(scenario, RecordingAgent(bids), mechanism)
    history = replay_day(recorded_day.adapt_to_protocol("threshold"), RecordingAgent(bids))
    for seat, budget_left in enumerate(scenario.budget):
        min_budget = min(0.1, 0.002 * budget_left)
        for tick, recorded_tick in enumerate(recorded_day.ticks):
            spend = total_value = 0.0
            columns = (bids[tick][seat], recorded_tick.least_winning_cost, values[tick][seat])
            auctions = np.transpose(columns).tolist() if budget_left >= min_budget else []
            for bid, cost, value in auctions:
                if bid >= cost and bid > 0:
                    if spend + cost > budget_left:
                        break
                    spend, total_value = spend + cost, total_value + value
            assert history.spend[seat, tick] == pytest.approx(spend)
            assert history.expected_conversions[seat, tick] == pytest.approx(total_value)
            budget_left -= spend
