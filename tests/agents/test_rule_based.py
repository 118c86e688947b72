"""The rule-based agents and the house, against reference implementations and known results."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

from bidarena import Scenario, load_scenario, simulate, simulate_days
from bidarena.agents import PID, House, OnlineLP, Pacer
from bidarena.market.auctionnet_tables import get_daily_curve

ADAPTIVE_AGENTS = ("pid", "pacer", "online-lp")


def generate_reference_pid_ratios(day, seat):
    """Yield multiplier / target CPA for each tick, from the history of `seat`."""
    agent, history = PID(), day.history
    kp, ki, kd, urgency = agent.gains
    shares, cpa_limit = get_daily_curve(history.spend.shape[1]), agent.cpa_limit[0]
    integral = last_error = 0
    for tick in range(len(shares)):
        elapsed, time_step = shares[:tick].sum(), shares[tick - 1] if tick else 0
        spend = history.spend[seat, :tick].sum()
        conversions = history.expected_conversions[seat, :tick].sum()
        max_spend = cpa_limit * day.target_cpa[seat] * conversions
        budget_left = max(1 - spend / day.budget[seat], 1e-6)
        budget_error = (1 - elapsed) * np.log(budget_left / (1 - elapsed))
        cpa_error = elapsed * (max_spend / spend - 1) if spend else elapsed
        error = min(budget_error, cpa_error) / (1 - elapsed) ** urgency
        derivative = (error - last_error) / time_step if tick else 0
        control = kp * error + ki * (integral + error * time_step) + kd * derivative
        ratio = agent.start * np.exp(control)
        clipped = np.clip(ratio, 1 / 16 if budget_error < 0 else min(cpa_limit, agent.start), 16)
        integral, last_error = integral + error * time_step * (clipped == ratio), error
        yield clipped


def generate_reference_pacer_ratios(day, seat):
    """Yield multiplier / target CPA for each tick, from the history of `seat`."""
    agent, history, budget = Pacer(), day.history, day.budget[seat]
    duals, shares = np.array(agent.prices), get_daily_curve(history.spend.shape[1])
    max_cpa = agent.cpa_limit[0] * day.target_cpa[seat]
    for tick in range(len(shares)):
        if tick:
            cost, spend = history.spend[seat, tick - 1], history.spend[seat, :tick].sum()
            excess_cost = cost - max_cpa * history.expected_conversions[seat, tick - 1]
            last_share = shares[tick - 1]
            planned_cost = (budget - spend + cost) * last_share / shares[tick - 1 :].sum()
            cpa_gradient = excess_cost * shares[:tick].sum() / spend if spend else -last_share / 4
            rates = np.array(agent.rates) / shares[tick:].sum() ** agent.urgency
            factors = np.exp(rates * [(cost - planned_cost) / budget, cpa_gradient])
            duals = np.clip(duals * factors, np.exp(-8), np.exp(8))
        yield agent.cpa_limit[0] * np.clip((1 + duals[1]) / duals.sum(), 1 / 16, 16)


REFERENCES = {"pid": generate_reference_pid_ratios, "pacer": generate_reference_pacer_ratios}


@settings(max_examples=30)
@given(st.sampled_from(list(REFERENCES)), st.integers(0, 2**32), st.floats(0.1, 10))
def test_controllers_match_reference(name, seed, budget_scale):
    day = simulate("tiny", name, seed=seed, budget_scale=budget_scale)
    for seat, actual in enumerate(day.history.multiplier):
        expected = np.array(list(REFERENCES[name](day, seat))) * day.target_cpa[seat]
        np.testing.assert_allclose(actual[actual > 0], expected[actual > 0], rtol=1e-7)


@pytest.mark.parametrize("budget", [300, 1000, 1e6])
def test_online_lp_reaches_linear_program_optimum(budget):
    """The market is stationary, with one slot. The CPA binds at 1e6, and otherwise the budget."""
    rng = np.random.default_rng(0)
    values = np.array([rng.uniform(0.002, 0.02, 64), rng.uniform(0.03, 0.25, 64)])
    scenario = Scenario(
        budgets=(budget, 1e9, 1e9),  # Two identical opponents set the least winning cost.
        target_cpas=(8, 1, 1),
        slots=1,
        impressions=64_000,
        traffic=lambda request: values[[0, 1, 1]].repeat(request.volume // 64, axis=1),
    )
    day = simulate(scenario, [OnlineLP(cpa_limit=1, drift=0), "constant", "constant"])
    gain, cost = values * day.history.volume[0].sum() / 64
    solution = optimize.linprog(-gain, [cost, cost - 8 * gain], [budget, 0], bounds=(0, 1))
    assert day.expected_conversions[0] == pytest.approx(-solution.fun, rel=0.03)


def compute_mean_score(agent, scenario, mechanism="gsp"):
    scores = []
    for index in range(12):
        seats = np.arange(index % 6, 48, 6)
        agents = dict.fromkeys(seats, agent)
        day = simulate(scenario, agents, mechanism, day=index, split="validation")
        scores.append(day.expected_score[seats])
    return np.mean(scores)


@pytest.mark.parametrize(
    ("scenario", "mechanism"),
    [
        ("sparse", "gsp"),
        ("dense", "gsp"),
        ("sparse", "first-price"),
        (Scenario(tick_shares=[1] * 48), "gsp"),
    ],
)
@pytest.mark.slow
def test_adaptive_agents_outperform_constant_multipliers(scenario, mechanism):
    best_constant_score = max(
        compute_mean_score(f"constant:ratio={ratio}", scenario, mechanism)
        for ratio in (0.9, 1, 1.1, 1.2, 1.3)
    )
    for agent in ADAPTIVE_AGENTS:
        assert compute_mean_score(agent, scenario, mechanism) > best_constant_score


@pytest.mark.parametrize("agent", ADAPTIVE_AGENTS)
def test_adaptive_agents_pace_and_spend_small_budget(agent):
    tiny = load_scenario("tiny")
    days = simulate_days(replace(tiny, budgets=(150, *tiny.budgets[1:])), {0: agent}, days=40)
    spend_fractions = np.mean([day.history.spend[0] for day in days], axis=0) / 150
    assert spend_fractions.sum() > 0.9
    assert spend_fractions[:12].sum() < 0.85  # A truthful bidder spends 96% in these ticks.


@pytest.mark.parametrize(
    ("scenario", "price_range", "conversion_range", "expected_spend_fraction"),
    [
        ("sparse", (0.083, 0.097), (1174, 1364), 0.80),
        ("dense", (0.089, 0.098), (12_300, 13_300), 0.86),
    ],
)
@pytest.mark.slow
def test_house_market_matches_published_log_statistics(
    scenario, price_range, conversion_range, expected_spend_fraction
):
    days = list(simulate_days(scenario, seed=2, days=150, split="validation", workers=1))
    assert price_range[0] < np.mean([day.least_winning_cost for day in days]) < price_range[1]
    conversions = np.mean([day.conversions.sum() for day in days])
    assert conversion_range[0] < conversions < conversion_range[1]
    spend_fraction = np.mean([day.revenue / day.budget.sum() for day in days])
    assert spend_fraction == pytest.approx(expected_spend_fraction, abs=0.04)
    if scenario == "sparse":
        assert np.mean([day.over_target for day in days]) == pytest.approx(0.5, abs=0.06)


def test_house_revenue_is_pinned_for_each_version():
    expected_revenues = {"house-v1": (121555.2326, 127988.9567, 3526.3903)}
    revenues = [simulate(scenario).revenue for scenario in ("sparse", "dense", "tiny")]
    np.testing.assert_allclose(revenues, expected_revenues[House.version], rtol=1e-6)


def test_house_rule_depends_only_on_seat_number():
    house_only, mixed = simulate(), simulate(agents=["constant:ratio=0", "house"])
    np.testing.assert_array_equal(
        house_only.history.multiplier[1::2, 0], mixed.history.multiplier[1::2, 0]
    )
    assert sum(mask.any() for _, mask in House().assign_seats(np.arange(1, 48, 2))) == 4


def test_house_subclass_can_override_seat_assignment():
    class PIDHouse(House):
        def assign_seats(self, seats):
            return [(PID(), np.full(len(seats), True))]

    assert simulate("tiny", PIDHouse).revenue == simulate("tiny", "pid").revenue


def generate_reference_online_lp_multipliers(observations, records, row):
    """Yield the multipliers of seat `row` from tick 1 on, keeping every sample in a list."""

    def to_bin_position(ratio):
        """Return a position with 8 bins per octave, which is linear within each octave."""
        mantissa, exponent = np.frexp(ratio)
        return np.clip((exponent + 2 * mantissa - 2) * 8 + 32, 0, 63.999) * (ratio > 0)

    def compute_mean_outcome(samples, ratio):
        """Return the mean (cost, value) per impression, relative to a tick's means."""
        price, value = np.concatenate(samples, axis=1)
        bins = np.floor(to_bin_position(price / (value + 1e-12)))
        fractions = np.clip(to_bin_position(ratio) - bins, 0, 1)
        return np.array([(fractions * price).mean(), (fractions * value).mean()])

    agent, shares = OnlineLP(), get_daily_curve(24)
    near_samples, far_samples, predicted, actual = [], [], np.zeros(2), np.zeros(2)
    for obs, record in zip(observations[1:], records[1:], strict=True):
        history, tick, decay = obs.history, obs.tick, np.exp(-1 / (agent.memory * 24))
        levels = np.array([history.least_winning_cost[row], history.mean_value[row]])
        last, mean, last_multiplier = levels[:, -1], levels.mean(1), history.multiplier[row, -1]
        sample = np.array([record.least_winning_cost[row], record.values[row]]) / last[:, None]
        near_samples.append(sample)
        far_samples.append(sample * [np.ones(64), agent._drift_factors])
        outcome = compute_mean_outcome(near_samples, last_multiplier * last[1] / last[0])
        predicted = decay * predicted + outcome * last * history.volume[row, -1]
        actual = decay * actual + [history.spend[row, -1], history.expected_conversions[row, -1]]

        max_cpa, current = 1.1 * obs.target_cpa[row], np.array([last[0], obs.mean_value[row]])
        prior = 10 * mean[0] / np.array([1, max_cpa])
        calibration = (actual + prior) / (predicted + prior)
        day_volume = (history.volume[row].sum() + obs.volume[row]) / shares[: tick + 1].sum()
        near_fraction = min(agent.near, traffic_left := shares[tick + 1 :].sum())
        near_volume = obs.volume[row] + day_volume * near_fraction
        far_volume = day_volume * (traffic_left - near_fraction)
        totals = [obs.spend[row], obs.expected_conversions[row]]
        low, high = max_cpa / 16, max_cpa * 16
        for _ in range(11):
            middle = (low * high) ** 0.5
            near = compute_mean_outcome(near_samples, middle * current[1] / current[0]) * current
            far = compute_mean_outcome(far_samples, middle * mean[1] / mean[0]) * mean
            cost, gain = totals + (near * near_volume + far * far_volume) * calibration
            is_feasible = cost <= obs.budget[row] and (middle <= max_cpa or cost <= max_cpa * gain)
            low, high = (middle, high) if is_feasible else (low, middle)
        yield min(low, 1.1 * max(last_multiplier, obs.target_cpa[row]))


@settings(max_examples=8)
@given(st.integers(0, 2**32), st.floats(0.3, 5))
def test_online_lp_matches_reference(seed, budget_scale):
    observations, records, multipliers = [], [], []

    class RecordingOnlineLP(OnlineLP):
        def act(self, obs, record):
            observations.append(obs)
            records.append(record)
            multipliers.append(super().act(obs, record))
            return multipliers[-1]

    simulate("tiny", [RecordingOnlineLP(), "house"], seed=seed, budget_scale=budget_scale)
    for row in range(4):  # The tolerance is the resolution of the bisection.
        expected = list(generate_reference_online_lp_multipliers(observations, records, row))
        np.testing.assert_allclose(np.array(multipliers)[1:, row], expected, rtol=0.003)
