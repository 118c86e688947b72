"""The scenarios that regenerate the traffic of Alibaba's published logs."""

import json
import zlib
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import default_rng

import bidarena
from bidarena.market.random import DayId
from bidarena.market.traffic_models import auctionnet_logs

SPARSE = bidarena.load_scenario("auctionnet-sparse")
SMALL = replace(SPARSE, impressions=3000)


def sample_day(scenario, day):
    sampler = scenario.traffic_model.make_sampler(scenario.traffic_settings, day)
    return [sampler(tick).values.copy() for tick in range(scenario.ticks)]


def generate_reference_period(period, impressions, base_value):
    """Follow AuctionNet's recipe in plain NumPy. Returns [advertiser, impression] for each tick."""

    def sample_factors(seed, amplitude, width):
        return default_rng(seed).uniform(1 - amplitude, 1 + amplitude, 48 // width).repeat(width)

    def rescale(shares, factors):
        return factors * (shares.sum() / (factors * shares).sum()) * shares

    def clip_ratios(ratios):
        return np.where(ratios < 0, 0.1, np.where(ratios > 1, 1, ratios))

    weekday = period % 7
    shares = rescale(np.array(SPARSE.tick_shares), sample_factors(weekday, 0.4, 4))
    volumes = (impressions * rescale(shares, sample_factors(period, 0.2, 4))).astype(int)
    means = base_value * np.array(
        [
            sample_factors(weekday * 11111 + index // 8, 0.7, 8)
            * (sample_factors(weekday * 11111 + index, 0.5, 8) if index % 8 else 1)
            for index in range(48)
        ]
    )
    rng = default_rng(weekday)
    levels = clip_ratios(rng.normal(0.5, 0.1, 48))[:, None]
    stds = clip_ratios(rng.normal(levels, 0.2 * levels, (48, 48))) * means
    rng = default_rng(period)
    return [
        rng.normal(means[:, tick], stds[:, tick], (volume, 48)).clip(0, 1).T
        for tick, volume in enumerate(volumes)
    ]


@settings(max_examples=20)
@given(st.integers(7, 27), st.integers(1, 30_000), st.sampled_from([0.0005, 0.6]), st.integers(0))
def test_published_day_matches_reference(period, impressions, base_value, seed):
    scenario = replace(SPARSE, impressions=impressions, base_value=base_value)
    split = ("train", "benchmark", "validation")[period // 7 - 1]
    actual = sample_day(scenario, DayId(seed, period % 7, split))
    expected = generate_reference_period(period, impressions, base_value)
    for actual_values, expected_values in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_values, expected_values.astype(np.float32))


def test_numpy_streams_are_unchanged():
    history = bidarena.simulate(SPARSE, "constant").history
    assert history.volume[0, :4].tolist() == [12516, 5853, 4798, 2619]
    mean_value = np.average(history.mean_value.mean(axis=0), weights=history.volume[0])
    assert mean_value == pytest.approx(0.00047868244172155383, rel=1e-8)
    values = np.hstack(sample_day(SMALL, DayId(0, 6, "validation")))
    assert zlib.crc32(values.tobytes()) == 3737614992


@pytest.mark.parametrize(("split", "first_period"), [("train", 7), ("benchmark", 14)])
def test_volumes_and_mean_values_equal_published_logs(split, first_period, reference):
    table = np.loadtxt(reference / "periods/sparse_periods.csv", delimiter=",", skiprows=1)
    rows = {int(row[0]): row for row in table}
    for day in bidarena.simulate_days(SPARSE, seed=5, days=7, split=split, workers=1):
        _, mean_value, _, spend, _, *volumes = rows[first_period + day.id.day]
        assert day.history.volume[0].tolist() == volumes
        actual = np.average(day.history.mean_value.mean(axis=0), weights=volumes)
        assert actual == pytest.approx(mean_value, rel=2**-24)
        assert day.revenue == pytest.approx(spend, rel=0.08)


def test_dense_values_are_ten_times_sparse_values():
    dense = replace(bidarena.load_scenario("auctionnet-dense"), impressions=3000)
    sparse_values, dense_values = (np.hstack(sample_day(s, DayId())) for s in (SMALL, dense))
    np.testing.assert_allclose(dense_values, 10 * sparse_values, rtol=1e-6, atol=1e-12)
    assert dense.target_cpa.tolist() == bidarena.load_scenario("dense").target_cpa.tolist()


def test_seed_changes_outcomes_but_not_published_values():
    first, second = (bidarena.simulate(SMALL, "constant", seed=seed, day=3) for seed in (0, 1))
    np.testing.assert_array_equal(first.history.mean_value, second.history.mean_value)
    assert not np.array_equal(first.spend, second.spend)


def test_later_days_repeat_weekly_means_with_fresh_values():
    def get_history(seed, day):
        return bidarena.simulate(SPARSE, "constant", seed=seed, day=day).history

    published, next_day = get_history(0, 0), get_history(0, 8)
    repeated, reseeded = get_history(0, 7), get_history(1, 7)
    for history in (repeated, reseeded):
        np.testing.assert_allclose(history.mean_value, published.mean_value, rtol=0.12)
    assert not np.array_equal(repeated.volume, reseeded.volume)
    assert not np.array_equal(repeated.mean_value, reseeded.mean_value)
    assert not np.allclose(next_day.mean_value, published.mean_value, rtol=0.5)


def test_published_days_are_cached_within_limit():
    generate_period = auctionnet_logs._generate_period
    bidarena.simulate(SMALL)
    miss_count = generate_period.cache_info().misses
    bidarena.simulate(SMALL, seed=1, budget_scale=2)
    assert generate_period.cache_info().misses == miss_count
    assert generate_period.cache_info().maxsize == 7
    with pytest.raises(bidarena.BidarenaError, match="Caching 7 days"):
        replace(SPARSE, impressions=10_000_000)


def test_commands_accept_scenario(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "small.toml").write_text('base = "auctionnet-dense"\nimpressions = 3000\n')
    for command in (
        "evaluate --scenario small.toml --agents pacer --protocol threshold --days 8 --workers 1",
        "tournament --scenario small.toml --agents pid pacer --days 1 --workers 1",
        "dataset generate --scenario small.toml --days 8 --workers 1 --out data",
        "train bc --data data --preset smoke --out run",
    ):
        status, output, errors = cli(*command.split(), "--json")
        assert status == 0, errors
    assert json.loads(output)[0]["validated_on"] == "small under gsp"
    bidarena.check_agent("pacer", "small.toml")


@pytest.mark.parametrize(
    ("env_id", "options"),
    [("Bidding-v0", {"action": "bids"}), ("Replay-v0", {"days": 2, "action": "bids"})],
)
def test_envs_observe_published_volumes(env_id, options):
    env = gymnasium.make(f"bidarena/{env_id}", scenario=SMALL, **options)
    observation, info = env.reset(seed=0)
    expected = generate_reference_period(7 + info.get("pool_day", 0), 3000, 0.0005)
    for values in expected:
        assert observation["volume"] == values.shape[1]
        observation, *_ = env.step(observation["value"])
