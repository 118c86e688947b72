"""The tick loop against the reference implementation, and known results of auction theory."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bidarena
from bidarena import Scenario, simulate, simulate_days
from bidarena.market.cpu import live
from bidarena.market.cpu.response import ResponseModel
from bidarena.market.random import DayId
from bidarena.market.scale import MarketScale
from bidarena.simulation.assignment import SeatAssignment
from bidarena.simulation.loading import load_mechanism
from tests.reference.market import sample_sigma_ratio, simulate_day
from tests.support.markets import (
    POSITION_MECHANISMS,
    RecordingAgent,
    assert_same_day,
    draw_small_market,
)


@settings(max_examples=250)
@given(draw_small_market(), st.sampled_from(POSITION_MECHANISMS), st.integers(0, 1000))
def test_day_matches_reference(case, mechanism, seed):
    scenario, values, bids, multipliers, per_impression = case
    spies = (RecordingAgent(multipliers), RecordingAgent(bids), RecordingAgent(bids))
    agents = [spies[d * (1 + seat % 2)] for seat, d in enumerate(per_impression.tolist())]
    day = simulate(scenario, agents, mechanism, seed)
    expected = simulate_day(scenario, mechanism, DayId(seed), values, bids)

    for field in ("wins", "spend", "conversions", "expected_conversions", "least_winning_cost"):
        np.testing.assert_allclose(getattr(day.history, field), getattr(expected, field), rtol=1e-9)
    assert (day.spend <= day.budget).all()
    assert day.revenue == pytest.approx(expected.revenue)
    for spy in set(agents):
        seats = spy.observations[0].seat
        for tick, record in enumerate(spy.records[1:]):
            np.testing.assert_array_equal(record.values, values[tick][seats])
            for field, array in expected.records[tick].items():
                np.testing.assert_array_equal(getattr(record, field), array[seats])
            assert (record.price <= record.bids).all()
            assert (record.price[record.slot > 0] >= np.float32(scenario.reserve)).all()


def test_generated_traffic_day_matches_reference_across_batches(monkeypatch):
    monkeypatch.setattr(live, "_BATCH_BIDS", 0)
    scenario = Scenario(advertisers=13, ticks=3, impressions=4000, campaigns="dense")
    day = simulate(scenario, spy := RecordingAgent())
    values = [impressions.values for impressions in spy.impressions]
    bids = [v * scenario.target_cpa[:, None].astype(np.float32) for v in values]
    expected = simulate_day(scenario, "gsp", DayId(), values, bids)
    assert expected.exhausted_count > 2
    np.testing.assert_allclose(day.history.spend, expected.spend, rtol=1e-9)
    np.testing.assert_array_equal(day.history.conversions, expected.conversions)
    levels = ResponseModel(13, scenario.reach, DayId()).sigma_level.tolist()
    ratios = [
        [sample_sigma_ratio(DayId(), levels[a], 1, i, a) for i in range(50)] for a in range(13)
    ]
    np.testing.assert_allclose(
        spy.impressions[1].sigmas[:, :50], values[1][:, :50] * ratios, atol=1e-8
    )


def test_insufficient_budget_excludes_seat_until_next_tick():
    values = np.array([[0.9, 0.9, 0.9], [0.5, 0.75, 0.125]])
    scenario = Scenario(
        budgets=(1, 100), target_cpas=1, slots=1, ticks=2, reserve=0, traffic=lambda _: values
    )
    history = simulate(scenario, "constant").history
    # Seat 0 could pay for the third impression of tick 0, but is excluded after the second.
    assert history.spend[0].tolist() == [0.5, 0.5]
    assert history.wins.tolist() == [[1, 1], [2, 2]]


def test_tie_breaks_are_uniform_over_seats():
    scenario = Scenario(advertisers=6, budgets=1e9, target_cpas=1, slots=2, impressions=120_000)
    day = simulate(scenario, lambda obs, impressions: np.ones_like(impressions.values))
    assert stats.chisquare(day.history.wins.sum(axis=1)).pvalue > 0.001
    assert stats.chisquare(day.spend).pvalue > 0.001


@given(st.integers(0, 2**32), st.integers(0, 7), st.floats(0, 4))
def test_truthful_bidding_is_optimal_under_second_price(seed, seat, ratio):
    def compute_utility(agent):
        day = simulate(
            scenario, [agent if s == seat else "constant" for s in range(8)], "second-price", seed
        )
        return day.target_cpa[seat] * day.expected_conversions[seat] - day.spend[seat]

    scenario = replace(bidarena.load_scenario("tiny"), budgets=1e9)
    assert compute_utility("constant") >= compute_utility(bidarena.agents.Constant(ratio)) - 1e-4


def test_bid_shading_increases_utility_under_first_price():
    scenario = replace(bidarena.load_scenario("tiny"), budgets=1e9)
    day = simulate(scenario, ["constant:ratio=0.8", "constant"], "first-price")
    utility = day.target_cpa * day.expected_conversions - day.spend
    assert (utility[::2] > 1).all()
    np.testing.assert_allclose(utility[1::2], 0, atol=1e-3)


def test_mechanism_reserve_overrides_scenario_reserve():
    tiny = bidarena.load_scenario("tiny")
    assert_same_day(
        simulate(tiny, mechanism="gsp:reserve=0.05"), simulate(replace(tiny, reserve=0.05))
    )
    assert simulate(tiny, mechanism="gsp:reserve=1000").revenue == 0


# Means over 24 days of AuctionNet's simulator with 48 truthful bidders: spend, expected
# conversions and least winning cost.
AUCTIONNET_TOTALS = {"sparse": (102956, 1332.3, 0.0785), "dense": (91957, 13828.7, 0.0702)}


@pytest.mark.parametrize("scenario", AUCTIONNET_TOTALS)
def test_constant_bidders_match_auctionnet(scenario):
    days = simulate_days(scenario, "constant", days=100, split="validation", workers=1)
    totals = [(d.revenue, d.expected_conversions.sum(), d.least_winning_cost) for d in days]
    np.testing.assert_allclose(np.mean(totals, axis=0), AUCTIONNET_TOTALS[scenario], rtol=0.03)


def test_auctionnet_constants_match_reference_files(reference):
    rows = [line.split(",") for line in (reference / "auctionnet_days.csv").read_text().split()[1:]]
    assert {row[0]: tuple(map(float, row[3:])) for row in rows} == AUCTIONNET_TOTALS
    for name in AUCTIONNET_TOTALS:
        table = np.loadtxt(reference / f"advertisers_{name}.csv", delimiter=",", skiprows=1)
        scenario = bidarena.load_scenario(name)
        assert np.array_equal(
            table[:, 1:].T, [scenario.category, scenario.budget, scenario.target_cpa]
        )


def bid_with_noise(obs, impressions):
    return impressions.values * (obs.target_cpa * np.exp(obs.normal() / 4))[:, None]


@pytest.mark.parametrize("agents", ["house", ["online-lp", bid_with_noise, "pid"]])
def test_results_are_independent_of_batch_size_and_worker_count(agents):
    single_days = [simulate("tiny", agents, seed=7, day=day) for day in range(40)]
    for workers in (1, 2):
        batched = simulate_days("tiny", agents, seed=7, days=40, workers=workers)
        for expected, actual in zip(single_days, batched, strict=True):
            assert expected.id == actual.id
            assert_same_day(expected, actual)
    order = [3, 0, 3, 1]  # Markets that share a day share its traffic.
    bindings = SeatAssignment(agents, MarketScale(1, 1), 8).bind_agents(np.arange(32))
    simulator = live.LiveSimulator(
        bidarena.load_scenario("tiny"),
        load_mechanism("gsp"),
        [DayId(7, d) for d in order],
        bindings,
    )
    for day, result in zip(order, simulator.run_day(), strict=True):
        assert_same_day(single_days[day], result)


def test_automatic_switch_to_workers_preserves_results(monkeypatch):
    monkeypatch.setattr("bidarena.parallel.process_pool.MIN_REMAINING_SECONDS", 0)
    parallel, serial = (list(simulate_days("tiny", days=130, workers=w)) for w in (None, 1))
    assert [day.spend.tolist() for day in parallel] == [day.spend.tolist() for day in serial]


def test_traffic_is_independent_of_agents_and_mechanism():
    day, other = simulate("tiny", "pid", "gsp"), simulate("tiny", "constant", "first-price")
    np.testing.assert_array_equal(day.history.mean_value, other.history.mean_value)
    assert not np.array_equal(
        day.history.volume, simulate("tiny", split="benchmark").history.volume
    )
