"""The kernel that samples clipped normal values."""

import numpy as np
from numpy import float32, int32, uint32, uint64
from numpy.typing import NDArray

from bidarena.market import random
from bidarena.market.arrays import Float32Array, Float64Array, Int64Array
from bidarena.market.cpu import jit
from bidarena.market.random import fold_in, scramble_word
from bidarena.market.traffic import TickTraffic

_LANE_COUNT = 256  # The number of partial sums. They vectorize, and keep the order of additions.


class NormalValueSampler:
    """Samples one day's values, tick by tick, into one reused buffer.

    Args:
        key: The day's random key.
        volumes: Each tick's number of impressions.
        means: The means before clipping to [0, 1], with shape [tick, advertiser].
        stds: The standard deviations, with the same shape.
    """

    def __init__(
        self, key: uint64, volumes: Int64Array, means: Float32Array, stds: Float32Array
    ) -> None:
        self._key, self._volumes, self._advertiser_count = key, volumes, means.shape[1]
        # The kernel samples advertisers in pairs, so an odd count is padded with one row.
        self._row_count = self._advertiser_count + self._advertiser_count % 2
        self._means, self._stds = np.zeros((2, len(means), self._row_count), float32)
        self._means[:, : self._advertiser_count] = means
        self._stds[:, : self._advertiser_count] = stds
        max_volume = volumes.max()
        self._buffer = np.empty(self._row_count * max_volume, float32)
        self._words = np.empty((2, max_volume), uint32)
        self._factors = np.ones(max_volume, float32)

    def sample_tick(self, tick: int, factors: Float64Array | None = None) -> TickTraffic:
        """Sample the values of `tick`, overwriting those of the previous call.

        `factors` has one multiplier per impression, which applies to every advertiser's value
        before clipping. Pass `factors` for all ticks or for none.
        """
        volume = int(self._volumes[tick])
        if factors is not None:
            self._factors[:volume] = factors
        values = self._buffer[: self._row_count * volume].reshape(self._row_count, volume)
        row_means = _sample_values(
            self._key, tick, self._means[tick], self._stds[tick], self._factors, self._words, values
        )
        return TickTraffic(values[: self._advertiser_count], row_means[: self._advertiser_count])


@jit.inline
def _clip_probability(x: float32) -> float32:
    """Clip `x` to [0, 1]. Non-negative floats sort like their bits, which compare faster."""
    bits = max(jit.float_to_bits(x), int32(0))
    return jit.bits_to_float(min(bits, jit.float_to_bits(float32(1))))


@jit.kernel
def _sample_values(
    key: uint64,
    tick: int,
    means: Float32Array,
    stds: Float32Array,
    factors: Float32Array,
    words: NDArray[uint32],
    out: Float32Array,
) -> Float64Array:
    """Fill `out` [advertiser, impression] with clipped normal values, and return the row means.

    One Box-Muller transform gives the values of two advertisers, `a` and `b`. `words` is a work
    buffer of shape [2, impression].
    """
    row_count, volume = out.shape
    impression_key, advertiser_key = fold_in(key, 2 * tick), fold_in(key, 2 * tick + 1)
    factors, out, words = jit.borrow_array(factors), jit.borrow_array(out), jit.borrow_array(words)
    radius_words, angle_words = words[0], words[1]
    for i in range(volume):
        bits = fold_in(impression_key, i)
        radius_words[i], angle_words[i] = random.get_high_word(bits), uint32(bits)

    row_means = np.empty(row_count)
    squared_radii = jit.stack_alloc(_LANE_COUNT, float32)
    sums_a, sums_b = jit.stack_alloc(_LANE_COUNT, float32), jit.stack_alloc(_LANE_COUNT, float32)
    for a in range(0, row_count, 2):
        b = a + 1
        radius_key, angle_key = fold_in(advertiser_key, a), fold_in(advertiser_key, b)
        mean_a, mean_b, std_a, std_b = means[a], means[b], stds[a], stds[b]
        sums_a[:] = 0
        sums_b[:] = 0
        for start in range(0, volume, _LANE_COUNT):
            stop = min(start + _LANE_COUNT, volume)
            radii, angles = radius_words[start:stop], angle_words[start:stop]
            out_a, out_b, factor = out[a, start:stop], out[b, start:stop], factors[start:stop]
            for i in range(stop - start):  # Two short loops pipeline better than one long loop.
                radius_word = scramble_word(radii[i], radius_key)
                squared_radii[i] = random.compute_squared_radius(radius_word)
                jit.interleave(8)
            for i in range(stop - start):
                angle_word = scramble_word(angles[i], angle_key)
                z_a, z_b = random.compute_normal_pair(squared_radii[i], angle_word)
                value_a = _clip_probability(jit.fma(z_a, std_a, mean_a) * factor[i])
                value_b = _clip_probability(jit.fma(z_b, std_b, mean_b) * factor[i])
                out_a[i], out_b[i] = value_a, value_b
                sums_a[i] += value_a
                sums_b[i] += value_b
                jit.interleave(4)
        total_a = total_b = 0.0
        for i in range(_LANE_COUNT):
            total_a += sums_a[i]
            total_b += sums_b[i]
        row_means[a], row_means[b] = total_a / max(volume, 1), total_b / max(volume, 1)
    return row_means
