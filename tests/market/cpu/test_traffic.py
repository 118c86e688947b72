"""The value kernel, and the distributions of the default traffic model."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bidarena import Scenario
from bidarena.market.cpu.traffic import NormalValueSampler
from bidarena.market.random import DayId, generate_random_bits, to_uniform_array
from bidarena.market.traffic import DayTraffic
from bidarena.market.traffic_models.generator import sample_tick_volumes, sample_value_parameters
from tests.reference import market as reference


def load_traffic(scenario, day, tick):
    settings = scenario.traffic_settings
    traffic = DayTraffic(scenario.traffic_model, settings, scenario.max_volume, day)
    traffic.load_tick(tick)
    return traffic


def sample_z_scores(day, tick=0, advertiser_count=48, impression_count=200_000):
    """Recover a tick's standard normals, with a mean and std at which no value is clipped."""
    means, stds = (np.full((2, advertiser_count), x, np.float32) for x in (0.5, 0.0625))
    sampler = NormalValueSampler(day.get_key("values"), np.full(2, impression_count), means, stds)
    return (sampler.sample_tick(tick).values.astype(float) - 0.5) * 16


def assert_uncorrelated(rows):
    """Assert that the correlation of every pair of `rows` is within 5.5 standard errors of 0."""
    correlations = np.corrcoef(rows) - np.eye(len(rows))
    assert np.abs(correlations).max() < 5.5 / np.sqrt(rows.shape[1])


@given(st.integers(0, 2**70), st.integers(1, 7), st.integers(1, 600), st.sampled_from([1e-3, 0.7]))
def test_values_match_reference(seed, advertisers, impressions, base):
    scenario = Scenario(advertisers=advertisers, ticks=2, impressions=impressions, base_value=base)
    day = DayId(seed)
    traffic = load_traffic(scenario, day, tick=1)
    means, stds = (
        table[1].tolist() for table in sample_value_parameters(scenario.traffic_settings, day)
    )
    expected = np.zeros(traffic.values.shape)
    for a, i in np.ndindex(expected.shape):
        expected[a, i] = reference.sample_value(day.get_key("values"), 1, i, a, means[a], stds[a])
    np.testing.assert_allclose(traffic.values, expected, atol=base * 2e-5)
    expected_means = expected.sum(1) / max(expected.shape[1], 1)
    np.testing.assert_allclose(traffic.mean_value, expected_means, atol=base * 2e-5)


def test_values_are_normally_distributed_including_tails():
    z = sample_z_scores(DayId())
    assert stats.kstest(z.ravel()[::5], "norm").pvalue > 0.001
    for threshold in (2, 3, 4):
        expected = 2 * stats.norm.sf(threshold) * z.size
        assert abs((np.abs(z) > threshold).sum() - expected) < 4 * expected**0.5
    # Auctions depend on the maximum of all 48 values, which any joint dependence would shift.
    assert stats.kstest(stats.norm.cdf(z.max(axis=0)) ** 48, "uniform").pvalue > 0.001


def test_values_are_independent_across_advertisers():
    z = sample_z_scores(DayId(3))
    assert_uncorrelated(np.vstack([z, z**2, z[:8, ::-1], np.roll(z[:8], 1, axis=1)]))
    bins = (stats.norm.cdf(z[:12]) * 32).astype(int)
    pairs = itertools.combinations(bins, 2)
    assert min(stats.chisquare(np.bincount(32 * a + b)).pvalue for a, b in pairs) > 1e-5


def test_samples_are_uncorrelated_across_days_seeds_splits_ticks_and_streams():
    days = [DayId(), DayId(1), DayId(0, 1), DayId(2**32), DayId(2**64), DayId(split="validation")]
    rows = [sample_z_scores(day, tick, 2) for day in days for tick in (0, 1)]
    for stream in ("values", "exposure", "conversion", "sigma", "lots", "agents", "shared"):
        rows.append(to_uniform_array(generate_random_bits(days[0].get_key(stream), 2, 200_000)))
    assert_uncorrelated(np.vstack(rows))


@pytest.mark.slow
def test_value_streams_do_not_overlap():
    # With one 32-bit offset per stream, some of these 2,000 rows would share subsequences.
    z = np.vstack([sample_z_scores(DayId(day=day), 0, 200, 2000) for day in range(10)])
    consecutive_pairs = (z[:, :-1] + 1j * z[:, 1:]).ravel()
    assert len(consecutive_pairs) - len(np.unique(consecutive_pairs)) < 5


def test_tick_volumes_follow_documented_distribution():
    scenario = Scenario()
    settings, days = scenario.traffic_settings, [DayId(day=day) for day in range(300)]
    volumes = np.array([sample_tick_volumes(settings, day, scenario.impressions) for day in days])
    assert (volumes.sum(axis=1) == 500_000).all()
    assert volumes.max() <= scenario.max_volume
    factors = (volumes / scenario.shares / 500_000).reshape(300, 12, 4)
    assert np.ptp(factors, axis=2).max() < 0.002
    assert 2.2 < (factors.max(axis=(1, 2)) / factors.min(axis=(1, 2))).max() < 1.4 / 0.6 + 0.01


def test_value_parameters_follow_documented_distribution():
    settings = Scenario().traffic_settings
    parameters = [sample_value_parameters(settings, DayId(day=day)) for day in range(300)]
    means, stds = np.stack(parameters, axis=1)
    factors = means.reshape(300, 6, 8, 6, 8) / 0.0005  # [day, block, tick, category, member]
    assert np.ptp(factors, axis=2).max() == 0
    first_members, others = factors[:, :, 0, :, :1], factors[:, :, 0, :, 1:]
    assert stats.kstest(first_members.ravel(), "uniform", (0.3, 1.4)).pvalue > 0.001
    assert stats.kstest((others / first_members).ravel(), "uniform", (0.5, 1)).pvalue > 0.001
    ratios = stds / means
    assert ratios.mean() == pytest.approx(0.5, abs=0.004)
    assert ratios.mean(axis=1).std() == pytest.approx(0.1, abs=0.004)
    assert (ratios.std(axis=1) / ratios.mean(axis=1)).mean() == pytest.approx(0.2, abs=0.005)


def test_shared_factor_correlates_advertisers_and_preserves_means():
    independent = load_traffic(Scenario(ticks=1, shared_value_spread=0), DayId(), tick=0)
    correlated = load_traffic(Scenario(ticks=1, shared_value_spread=0.5), DayId(), tick=0)
    assert np.corrcoef(correlated.values[:2])[0, 1] > 0.2
    np.testing.assert_allclose(correlated.mean_value, independent.mean_value, rtol=0.005)
