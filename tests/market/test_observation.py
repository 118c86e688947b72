"""The observations, impressions and records that an agent receives."""

from dataclasses import fields, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bidarena import load_scenario, simulate
from tests.support.markets import RecordingAgent


def compute_reference_features(day, seat, tick):
    history = day.history
    volume = history.volume[seat]
    rates = (
        history.conversions[seat] / np.maximum(volume, 1),
        history.wins[seat] / np.maximum(volume, 1),
    )
    series = (history.least_winning_cost[seat], history.mean_value[seat], *rates)
    past, recent = slice(0, tick), slice(max(0, tick - 3), tick)

    def compute_mean(x, span):
        return x[span].mean() if tick else 0

    return [
        1 - tick / len(volume),
        1 - history.spend[seat, past].sum() / day.budget[seat],
        compute_mean(history.mean_bid[seat], past),
        compute_mean(history.mean_bid[seat], recent),
        *(compute_mean(x, past) for x in series),
        *(compute_mean(x, recent) for x in series),
        history.mean_value[seat, tick],
        volume[tick],
        volume[recent].sum(),
        volume[past].sum(),
    ]


def compute_reference_scaled(day, seat, tick):
    def compute_log_ratio(numerator, denominator):
        return np.log(numerator / denominator) if numerator > 0 and denominator > 0 else 0

    def get_last(table):
        return table[seat, tick - 1] if tick else 0

    history, features = day.history, compute_reference_features(day, seat, tick)
    target, budget, ticks = day.target_cpa[seat], day.budget[seat], history.spend.shape[1]
    spend, price = history.spend[seat, :tick], get_last(history.least_winning_cost)
    return np.clip(
        [
            *features[:2],
            compute_log_ratio(target, 30) / 2,
            compute_log_ratio(budget / target, 100) / 2,
            2
            * compute_log_ratio(
                spend.sum(), target * history.expected_conversions[seat, :tick].sum()
            ),
            compute_log_ratio(
                spend.sum() + target, target * (history.conversions[seat, :tick].sum() + 1)
            ),
            compute_log_ratio(get_last(history.multiplier), target) / np.log(4),
            np.log1p(get_last(history.spend) * ticks / budget),
            np.log1p(spend[-3:].mean() * ticks / budget) if tick else 0,
            np.sqrt(get_last(history.wins) / max(get_last(history.volume), 1)),
            np.sqrt(features[11]),
            compute_log_ratio(target * features[12], price),
            compute_log_ratio(target * features[5], features[4]),
            compute_log_ratio(features[12], get_last(history.mean_value)),
            compute_log_ratio(price, features[4]),
            compute_log_ratio(features[13], features[15] / max(tick, 1)),
        ],
        -5,
        5,
    )


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.sampled_from([10, 20_000]), st.sampled_from([0.01, 1]))
def test_features_match_reference_when_read_after_their_tick(seed, impressions, scale):
    scenario = replace(load_scenario("tiny"), impressions=impressions)
    day = simulate(scenario, {1: (spy := RecordingAgent()), 6: spy}, seed=seed, budget_scale=scale)
    for tick, obs in enumerate(spy.observations):
        features = [compute_reference_features(day, seat, tick) for seat in (1, 6)]
        scaled = [compute_reference_scaled(day, seat, tick) for seat in (1, 6)]
        np.testing.assert_allclose(obs.features, features, atol=1e-6)
        np.testing.assert_allclose(obs.scaled, scaled, atol=1e-6)
        np.testing.assert_array_equal(obs.history.spend, day.history.spend[[1, 6], :tick])
        np.testing.assert_allclose(
            obs.budget_left, day.budget[[1, 6]] - obs.history.spend.sum(1), atol=1e-9
        )
        assert obs.last.wins.tolist() == (day.history.wins[[1, 6], tick - 1] * bool(tick)).tolist()
        values = spy.impressions[tick].values
        np.testing.assert_allclose(values.sum(axis=1), obs.mean_value * obs.volume, rtol=1e-5)


def test_agent_inputs_are_readonly_and_limited_to_its_seats():
    simulate("tiny", {2: (spy := RecordingAgent()), 5: spy})
    obs, impressions, record = spy.observations[3], spy.impressions[3], spy.records[3]
    arrays = [getattr(record, field.name) for field in fields(record)]
    for container in (obs, obs.history, obs.last, impressions):
        public = (getattr(container, name) for name in dir(container) if not name.startswith("_"))
        arrays += [value for value in public if isinstance(value, np.ndarray)]
    assert len(arrays) > 35
    for array in arrays:
        assert len(array) == 2
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


def test_record_sample_is_evenly_spaced():
    unsampled, sampled = RecordingAgent(), RecordingAgent()
    sampled.record_sample = 150
    for spy in (unsampled, sampled):
        simulate("tiny", spy)
    for full, sample in zip(unsampled.records[1:], sampled.records[1:], strict=True):
        indices = np.arange(150) * full.values.shape[1] // 150
        for field in fields(full):
            np.testing.assert_array_equal(
                getattr(sample, field.name), getattr(full, field.name)[:, indices]
            )


def test_private_samples_differ_by_seat_tick_and_draw_index():
    simulate("tiny", spy := RecordingAgent())
    samples = np.array([[obs.uniform(draw) for draw in range(5)] for obs in spy.observations])
    assert len(np.unique(samples)) == samples.size
    assert samples.mean() == pytest.approx(0.5, abs=0.04)
    assert np.std([obs.normal() for obs in spy.observations]) == pytest.approx(1, abs=0.2)
