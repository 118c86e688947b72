"""The default traffic model: AuctionNet's rule-based generator, with counter-based randomness."""

import math

import numpy as np

from bidarena.market.arrays import Float32Array, Float64Array, Int64Array
from bidarena.market.cpu.traffic import NormalValueSampler
from bidarena.market.random import (
    DayId,
    RandomStream,
    generate_random_bits,
    to_normal_array,
    to_uniform_array,
)
from bidarena.market.traffic import VOLUME_AMPLITUDE, TickSampler, TickTraffic, TrafficSettings

VOLUME_BLOCK_TICKS, VALUE_BLOCK_TICKS = 4, 8  # Consecutive ticks that share one random factor.
CATEGORY_AMPLITUDE, ADVERTISER_AMPLITUDE = 0.7, 0.5  # Of the factors on mean values.


class GeneratedTraffic:
    """Independent clipped normal values, whose means vary by category, advertiser and hour."""

    def make_sampler(self, settings: TrafficSettings, day: DayId) -> TickSampler:
        volumes = sample_tick_volumes(settings, day, settings.impressions)
        means, stds = sample_value_parameters(settings, day)
        sampler = NormalValueSampler(day.get_key(RandomStream.VALUES), volumes, means, stds)
        if not (sigma := settings.shared_value_spread):
            return sampler.sample_tick
        shared_key = day.get_key(RandomStream.SHARED_VALUE_FACTOR)

        def sample_tick(tick: int) -> TickTraffic:
            normals = to_normal_array(generate_random_bits(shared_key, 1, volumes[tick], tick))[0]
            return sampler.sample_tick(tick, np.exp(sigma * normals - sigma**2 / 2))

        return sample_tick


def sample_block_factors(
    key: np.uint64, row_count: int, ticks: int, block_ticks: int, amplitude: float
) -> Float64Array:
    """Sample [row, tick] factors from U(1 - amplitude, 1 + amplitude), constant within a block."""
    bits = generate_random_bits(key, row_count, math.ceil(ticks / block_ticks))
    factors = 1 - amplitude + 2 * amplitude * to_uniform_array(bits)
    return np.repeat(factors, block_ticks, axis=1)[:, :ticks]


def sample_tick_volumes(settings: TrafficSettings, day: DayId, impressions: int) -> Int64Array:
    """Sample each tick's number of impressions. They add up to `impressions`."""
    key = day.get_key(RandomStream.VOLUME)
    factors = sample_block_factors(key, 1, settings.ticks, VOLUME_BLOCK_TICKS, VOLUME_AMPLITUDE)[0]
    cumulative_shares = np.cumsum(settings.shares * factors)
    cumulative_volumes = np.rint(cumulative_shares / cumulative_shares[-1] * impressions)
    return np.diff(cumulative_volumes.astype(np.int64), prepend=0)


def sample_value_parameters(
    settings: TrafficSettings, day: DayId
) -> tuple[Float32Array, Float32Array]:
    """Sample the mean and standard deviation of values before clipping, as [tick, advertiser]."""
    ticks, advertiser_count = settings.ticks, settings.advertisers
    _, first_members, category = np.unique(
        settings.category, return_index=True, return_inverse=True
    )
    advertiser_key = day.get_key(RandomStream.ADVERTISER_FACTOR)
    factors = sample_block_factors(
        advertiser_key, advertiser_count, ticks, VALUE_BLOCK_TICKS, ADVERTISER_AMPLITUDE
    )
    factors[first_members] = 1
    category_key = day.get_key(RandomStream.CATEGORY_FACTOR)
    factors *= sample_block_factors(
        category_key, len(first_members), ticks, VALUE_BLOCK_TICKS, CATEGORY_AMPLITUDE
    )[category]
    factors[::3, ticks // 2 :] *= settings.midday_shock
    means = settings.mean_value * factors

    std_key = day.get_key(RandomStream.VALUE_STD)
    normals = to_normal_array(generate_random_bits(std_key, advertiser_count, 1 + ticks))
    daily_ratios = (0.5 + 0.1 * normals[:, :1]).clip(0.001, 1)
    stds = (daily_ratios * (1 + 0.2 * normals[:, 1:])).clip(0.001, 1) * means
    return means.T.astype(np.float32, order="C"), stds.T.astype(np.float32, order="C")
