"""Scenarios, agents and assertions that the market tests share."""

import numpy as np
from hypothesis import strategies as st

from bidarena import Scenario
from bidarena.market.cpu.recording import record_day
from bidarena.market.random import DayId
from bidarena.simulation.assignment import SeatAssignment
from bidarena.simulation.loading import load_mechanism, load_scenario

POSITION_MECHANISMS = ("gsp", "second-price", "first-price")
FIELDS = ("spend", "conversions", "expected_conversions", "least_winning_cost", "wins", "mean_bid")


def assert_same_day(day, other):
    """Assert that two `Day` results have identical per-tick totals."""
    for field in FIELDS:
        np.testing.assert_array_equal(getattr(day.history, field), getattr(other.history, field))


class RecordingAgent:
    """Bids `bids[tick]`, or truthfully, and records every input of `act`."""

    def __init__(self, bids=None):
        self.bids = bids

    def reset(self, obs):
        self.observations, self.impressions, self.records = [], [], []

    def act(self, obs, impressions, record):
        self.observations.append(obs)
        self.impressions.append(impressions)
        self.records.append(record)
        return obs.target_cpa if self.bids is None else self.bids[obs.tick][obs.seat]


@st.composite
def draw_small_market(draw):
    """Draw a scenario with ties, few bidders, empty ticks and budgets exhausted within a tick.

    Returns:
        The scenario, the values and bids of each tick, the multipliers as [tick, advertiser], and
        a mask of the advertisers that bid per impression.
    """
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    seat_count, slots = draw(st.integers(1, 10)), draw(st.integers(1, 8))
    volumes = draw(st.lists(st.sampled_from([0, 1, 7, 40, 40, 600]), min_size=1, max_size=3))
    values = [rng.random((seat_count, n), np.float32) for n in volumes]
    if draw(st.booleans()):
        values = [np.round(v * 4) / 4 for v in values]
    multipliers = rng.choice([0, 0.5, 1, 1, 2, 1.37], (len(volumes), seat_count)).astype(np.float32)
    bids = [v * m[:, None] for v, m in zip(values, multipliers, strict=True)]
    per_impression = rng.random(seat_count) < draw(st.sampled_from([0, 0.5, 1]))
    for table in bids:
        table[per_impression] = rng.permuted(table[per_impression], axis=1)
    scenario = Scenario(
        budgets=rng.choice([0.05, 0.6, 3, 20, 250, 1e6], seat_count),
        ticks=len(volumes),
        exposure=rng.choice([1, 0.8, 0.5], slots),
        reserve=draw(st.sampled_from([0, 0.0001, 0.5])),
        traffic=lambda request: values[request.tick],
    )
    return scenario, values, bids, multipliers, per_impression


def record_test_day(scenario, agents="house", mechanism="gsp", seed=0):
    """Record day 0 of `seed`. The agents are not copied, so a test can inspect them afterwards."""
    scenario = load_scenario(scenario)
    assignment = SeatAssignment(agents, scenario.market_scale, scenario.advertisers)
    bindings = assignment.bind_agents(np.arange(scenario.advertisers), copy_agents=False)
    return record_day(scenario, load_mechanism(mechanism), DayId(seed), bindings)
