"""Regenerates the impressions of the 21 days that Alibaba published with AuctionNet.

Those days, periods 7 to 27, came from AuctionNet's rule-based generator with known NumPy seeds.
The seeds of the mean values depend only on the weekday, `period % 7`, and the seeds of the volumes
and the values on the period. NumPy does not promise stable streams, so a test pins them.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.random import default_rng

from bidarena.market.arrays import Float32Array, Float64Array, Int64Array, make_readonly
from bidarena.market.cpu.jit import kernel
from bidarena.market.cpu.traffic import NormalValueSampler
from bidarena.market.random import DayId, RandomStream
from bidarena.market.traffic import VOLUME_AMPLITUDE, TickSampler, TickTraffic, TrafficSettings
from bidarena.market.traffic_models.generator import (
    ADVERTISER_AMPLITUDE,
    CATEGORY_AMPLITUDE,
    VALUE_BLOCK_TICKS,
    VOLUME_BLOCK_TICKS,
)
from bidarena.utils.validation import check_memory_limit

WEEK_DAYS = 7
FIRST_PERIODS = {"train": 7, "benchmark": 14, "validation": 21}
CACHED_DAYS = 7  # A day takes 4 bytes for each advertiser and impression: 96 MB by default.
_DAILY_VOLUME_AMPLITUDE = 0.2  # On top of the weekday's factor.
_WEEKDAY_SEED_STRIDE = 11111
_CHUNK_IMPRESSIONS = 512  # Sampled at a time, so that the transposition stays in cache.


class _Market(NamedTuple):
    """The settings that the traffic depends on, as a cache key."""

    impressions: int
    shares: tuple[float, ...]
    category: tuple[int, ...]
    mean_value: float


class AuctionNetLogTraffic:
    """The traffic of Alibaba's published logs on days 0 to 6, and of similar weeks after that."""

    def get_max_volume(self, settings: TrafficSettings) -> int:
        """Bound a tick's impressions under both volume factors, and check the cache's size."""
        cache_bytes = 4 * CACHED_DAYS * settings.advertisers * settings.impressions
        check_memory_limit(cache_bytes, f"Caching {CACHED_DAYS} days of this `traffic`")
        weekly, daily = VOLUME_AMPLITUDE, _DAILY_VOLUME_AMPLITUDE
        return settings.compute_max_volume((weekly + daily) / (1 + weekly * daily))

    def make_sampler(self, settings: TrafficSettings, day: DayId) -> TickSampler:
        shares, category = tuple(settings.shares.tolist()), tuple(settings.category.tolist())
        market = _Market(settings.impressions, shares, category, settings.mean_value)
        if day.day < WEEK_DAYS:
            return _generate_period(market, FIRST_PERIODS[day.split] + day.day).__getitem__
        weekday = day.day % WEEK_DAYS
        volumes = _sample_volumes(market, weekday, int(day.get_key(RandomStream.VOLUME)))
        means, stds = _sample_value_parameters(market, weekday)
        key = day.get_key(RandomStream.VALUES)
        sampler = NormalValueSampler(
            key, volumes, means.astype(np.float32), stds.astype(np.float32)
        )
        return sampler.sample_tick


def _sample_factors(seed: int, amplitude: float, block_ticks: int, ticks: int) -> Float64Array:
    """Sample each tick's factor from U(1 - amplitude, 1 + amplitude), constant within a block."""
    factors = default_rng(seed).uniform(
        1 - amplitude, 1 + amplitude, math.ceil(ticks / block_ticks)
    )
    return factors.repeat(block_ticks)[:ticks]


def _sample_volumes(market: _Market, weekday: int, day_seed: int) -> Int64Array:
    """Sample each tick's impressions. Truncation leaves their sum just below the nominal count."""
    shares = np.array(market.shares)
    for seed, amplitude in ((weekday, VOLUME_AMPLITUDE), (day_seed, _DAILY_VOLUME_AMPLITUDE)):
        factors = _sample_factors(seed, amplitude, VOLUME_BLOCK_TICKS, len(shares))
        shares = factors * (shares.sum() / (factors * shares).sum()) * shares
    return (market.impressions * shares).astype(np.int64)


@lru_cache(4 * WEEK_DAYS)
def _sample_value_parameters(market: _Market, weekday: int) -> tuple[Float64Array, Float64Array]:
    """Sample the mean and standard deviation of values before clipping, as [tick, advertiser]."""
    ticks, first_seed = len(market.shares), weekday * _WEEKDAY_SEED_STRIDE

    def sample_row(offset: int, amplitude: float) -> Float64Array:
        return _sample_factors(first_seed + offset, amplitude, VALUE_BLOCK_TICKS, ticks)

    means = np.array([sample_row(index, CATEGORY_AMPLITUDE) for index in market.category])
    first_members = np.unique(market.category, return_index=True)[1]
    for advertiser in np.delete(np.arange(len(means)), first_members).tolist():
        means[advertiser] *= sample_row(advertiser, ADVERTISER_AMPLITUDE)
    means *= market.mean_value

    rng = default_rng(weekday)
    daily_ratios = _clip_ratios(rng.normal(0.5, 0.1, (len(means), 1)))
    stds = _clip_ratios(rng.normal(daily_ratios, 0.2 * daily_ratios, means.shape)) * means
    return make_readonly(means.T.copy()), make_readonly(stds.T.copy())


def _clip_ratios(ratios: Float64Array) -> Float64Array:
    return np.where(ratios < 0, 0.1, np.minimum(ratios, 1))


@lru_cache(CACHED_DAYS)
def _generate_period(market: _Market, period: int) -> list[TickTraffic]:
    """Generate every tick of a published day, from the one NumPy stream that they share."""
    volumes = _sample_volumes(market, period % WEEK_DAYS, period)
    means, stds = _sample_value_parameters(market, period % WEEK_DAYS)
    rng, advertiser_count = default_rng(period), len(market.category)
    storage = np.empty(advertiser_count * volumes.sum(), np.float32)  # One block gets huge pages.
    normals = np.empty((_CHUNK_IMPRESSIONS, advertiser_count))
    ticks = []
    for tick, block in enumerate(np.split(storage, advertiser_count * volumes.cumsum()[:-1])):
        volume, sums = volumes[tick], np.zeros(advertiser_count)
        values = block.reshape(advertiser_count, volume)
        for start in range(0, volume, _CHUNK_IMPRESSIONS):
            chunk = rng.standard_normal(out=normals[: volume - start])
            _store_values(chunk, means[tick], stds[tick], start, values, sums)
        ticks.append(TickTraffic(make_readonly(values), make_readonly(sums / max(volume, 1))))
    return ticks


@kernel
def _store_values(
    normals: Float64Array,
    means: Float64Array,
    stds: Float64Array,
    start: int,
    values: Float32Array,
    sums: Float64Array,
) -> None:
    """Scale and clip `normals` [impression, advertiser] into `values`, from column `start` on."""
    for advertiser in range(len(values)):
        row, mean, std, total = values[advertiser, start:], means[advertiser], stds[advertiser], 0.0
        for index in range(len(normals)):
            row[index] = min(max(mean + std * normals[index, advertiser], 0.0), 1.0)
            total += row[index]
        sums[advertiser] += total
