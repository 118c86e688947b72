"""Solves a linear program for the rest of the day in each tick, from the prices observed so far.

The program buys fractions of the future impressions to maximize their value, subject to the budget
left and the day's CPA limit. Its solution buys every impression whose price / value is below a
threshold, and that threshold is the multiplier.

Future impressions are forecast from past ones. Each sampled impression is binned by its price /
value relative to its tick's means, so the cumulative cost and value curves can be rescaled to any
price and value level. The near horizon uses the current levels. The far horizon uses the day's mean
levels, with log-normal noise of sigma `drift` on the values. Least winning costs ignore slots and
exposure, so the curves are calibrated to the actual spend and conversions.
"""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy import float32, float64, uint32

from bidarena.agents.rule_based import common
from bidarena.agents.rule_based.common import MAX_BID_RATIO, PerSeat
from bidarena.market.arrays import Float32Array, Float64Array
from bidarena.market.cpu.jit import borrow_array, float_to_bits, inline, kernel, stack_alloc
from bidarena.market.impressions import Record
from bidarena.market.observation import Observation
from bidarena.utils.validation import check_float

_SAMPLE_SIZE = 64  # The number of impressions that are sampled from each tick.
# A losing bid can itself be the least winning cost, so prices far above past bids are
# underestimated. The multiplier therefore increases by at most this factor in one tick.
_MAX_INCREASE = 1.1
_BIN_COUNT, _BINS_PER_OCTAVE = 64, 8
_PROBABILITIES = (np.arange(_SAMPLE_SIZE) * 39 % _SAMPLE_SIZE + 0.5) / _SAMPLE_SIZE  # Permuted.
_NORMAL_QUANTILES = np.array(list(map(NormalDist().inv_cdf, _PROBABILITIES.tolist())))
_NEAR, _FAR, _COST, _VALUE = 0, 2, 0, 1  # A curve's index is its horizon plus its quantity.
# The columns of a seat's statistics. The first four are sums over past ticks. The last two are
# exponentially decayed sums, each with a `_COST` column and a `_VALUE` column.
_TICKS, _VOLUMES, _PRICES, _VALUES, _PREDICTED, _ACTUAL, _STATISTIC_COUNT = 0, 1, 2, 3, 4, 6, 8


class OnlineLP:
    """Solves a linear program for the rest of the day in each tick, on past prices.

    Args:
        cpa_limit: The maximum CPA as a multiple of the target CPA, as one number or a list that
            repeats over the seats.
        start: The initial multiplier, as a multiple of the target CPA.
        drift: The sigma of the log-normal noise on the forecast values of the far horizon.
        near: The length of the near horizon, in which the current price and value levels are
            assumed to persist, as a fraction of the day's traffic.
        memory: The time constant with which the calibration statistics decay, as a fraction of
            the day.

    Raises:
        BidarenaError: If an argument is out of range.
    """

    independent_rows = True
    record_sample = _SAMPLE_SIZE

    def __init__(
        self,
        cpa_limit: PerSeat = 1.1,
        start: float = 0.87,
        drift: float = 0.34,
        near: float = 0.12,
        memory: float = 0.2,
    ) -> None:
        self.cpa_limit = common.parse_per_seat("cpa_limit", cpa_limit, 0.01)
        self.start = check_float("start", start, 1 / MAX_BID_RATIO, MAX_BID_RATIO)
        self.near = check_float("near", near, 0, 1)
        self.memory = check_float("memory", memory, 1e-3)
        drift = check_float("drift", drift, 0, 3)
        self._drift_factors = np.exp(drift * _NORMAL_QUANTILES - drift**2 / 2).astype(float32)

    def reset(self, obs: Observation) -> None:
        """Clear each seat's curves and statistics.

        Args:
            obs: The observation at tick 0.
        """
        self._max_cpa = common.scale_target_cpa(self.cpa_limit, obs)
        self._curves = np.zeros((len(obs), _BIN_COUNT + 1, 4), float32)
        self._statistics = np.zeros((len(obs), _STATISTIC_COUNT))

    def act(self, obs: Observation, record: Record | None) -> Float64Array:
        """Compute the bid multipliers for one tick.

        Args:
            obs: The observation of the agent's seats.
            record: The previous tick's outcomes, or None at tick 0.

        Returns:
            One bid multiplier for each seat.

        Raises:
            BidarenaError: If `obs` has a different number of seats than `record`, or than at the
                last `reset`.
        """
        if record is None:
            return self.start * obs.target_cpa
        common.check_seat_count(self._max_cpa, obs)
        common.check_seat_count(record.values, obs)
        last, state = obs.last, (self._curves, self._statistics)
        decay, price = math.exp(-1 / (self.memory * obs.ticks)), last.least_winning_cost
        samples = (_sample_columns(record.values), _sample_columns(record.least_winning_cost))
        last_traffic = (last.volume, last.mean_value, price)
        outcomes = (last.multiplier, last.spend, last.expected_conversions)
        _update_curves(*state, self._drift_factors, decay, *samples, *last_traffic, *outcomes)
        elapsed = common.get_cumulative_traffic(obs.ticks)[obs.tick + 1]
        traffic = (obs.volume, obs.mean_value, price)
        campaign = (obs.budget, self._max_cpa, obs.spend, obs.expected_conversions)
        multipliers = _solve_multipliers(*state, elapsed, self.near, *traffic, *campaign)
        return np.minimum(multipliers, _MAX_INCREASE * np.maximum(last.multiplier, obs.target_cpa))


def _sample_columns(table: Float32Array) -> Float32Array:
    """Return `_SAMPLE_SIZE` evenly spaced columns, since a wrapper may pass any record width."""
    width = table.shape[1]
    if width == _SAMPLE_SIZE:
        return table
    if width == 0:
        return np.zeros((len(table), _SAMPLE_SIZE), float32)
    return table.take(np.arange(_SAMPLE_SIZE) * width // _SAMPLE_SIZE, 1)


@inline
def _to_bin_position(ratio: Any) -> Any:
    """Return the fractional bin index of `ratio`, using its float bits as an approximate log2."""
    octaves = float32(float_to_bits(float32(ratio)) - float_to_bits(float32(1))) * float32(2.0**-23)
    return min(max(octaves * _BINS_PER_OCTAVE + _BIN_COUNT / 2, 0.0), _BIN_COUNT - 1e-3)


@inline
def _sum_below(curves: Float32Array, seat: int, horizon: int, ratio: float) -> tuple[float, float]:
    """Return the total cost and value of the samples with relative price / value below `ratio`."""
    position = _to_bin_position(ratio)
    index, fraction = int(position), position - int(position)
    cost, value = horizon + _COST, horizon + _VALUE
    return (
        curves[seat, index, cost] * (1 - fraction) + curves[seat, index + 1, cost] * fraction,
        curves[seat, index, value] * (1 - fraction) + curves[seat, index + 1, value] * fraction,
    )


@kernel
def _update_curves(
    curves: Float32Array,
    statistics: Float64Array,
    drift_factors: Float32Array,
    decay: float,
    values: Float32Array,
    prices: Float32Array,
    volume: Float64Array,
    mean_value: Float64Array,
    mean_price: Float64Array,
    multiplier: Float64Array,
    spend: Float64Array,
    conversions: Float64Array,
) -> None:
    """Add one tick's sampled `values` and `prices` [seat, sample] to `curves` and `statistics`."""
    values, prices = borrow_array(values), borrow_array(prices)
    statistics, histogram = borrow_array(statistics), np.empty((_BIN_COUNT, 4), float32)
    cumulative, price = stack_alloc(4, float32), stack_alloc(_SAMPLE_SIZE, float64)
    near_value, far_value = stack_alloc(_SAMPLE_SIZE, float64), stack_alloc(_SAMPLE_SIZE, float64)
    near_bin, far_bin = stack_alloc(_SAMPLE_SIZE, uint32), stack_alloc(_SAMPLE_SIZE, uint32)
    for seat in range(len(curves)):
        sums = statistics[seat]
        sums[_VOLUMES] += volume[seat]
        if mean_value[seat] <= 0:
            continue
        price_level, value_level = max(mean_price[seat], 1e-12), mean_value[seat]
        histogram[:] = 0
        seat_prices, seat_values = prices[seat], values[seat]
        for j in range(_SAMPLE_SIZE):  # This loop is separate from the next so that it vectorizes.
            price[j], near_value[j] = seat_prices[j] / price_level, seat_values[j] / value_level
            far_value[j] = near_value[j] * drift_factors[j]
            near_bin[j] = int(_to_bin_position(price[j] / (near_value[j] + 1e-12)))
            far_bin[j] = int(_to_bin_position(price[j] / (far_value[j] + 1e-12)))
        for j in range(_SAMPLE_SIZE):
            histogram[near_bin[j], _NEAR + _COST] += price[j]
            histogram[near_bin[j], _NEAR + _VALUE] += near_value[j]
            histogram[far_bin[j], _FAR + _COST] += price[j]
            histogram[far_bin[j], _FAR + _VALUE] += far_value[j]
        cumulative[:] = 0
        for bin_index in range(_BIN_COUNT):
            for curve in range(4):
                cumulative[curve] += histogram[bin_index, curve]
                curves[seat, bin_index + 1, curve] += cumulative[curve]
        sums[_TICKS] += 1
        sums[_PRICES] += price_level
        sums[_VALUES] += value_level
        cost, value = _sum_below(curves, seat, _NEAR, multiplier[seat] * value_level / price_level)
        weight = volume[seat] / (_SAMPLE_SIZE * sums[_TICKS])
        sums[_PREDICTED + _COST] = decay * sums[_PREDICTED + _COST] + cost * price_level * weight
        sums[_PREDICTED + _VALUE] = decay * sums[_PREDICTED + _VALUE] + value * value_level * weight
        sums[_ACTUAL + _COST] = decay * sums[_ACTUAL + _COST] + spend[seat]
        sums[_ACTUAL + _VALUE] = decay * sums[_ACTUAL + _VALUE] + conversions[seat]


@kernel
def _solve_multipliers(
    curves: Float32Array,
    statistics: Float64Array,
    elapsed: float,
    near_horizon: float,
    volume: Float64Array,
    mean_value: Float64Array,
    last_price: Float64Array,
    budget: Float64Array,
    max_cpa: Float64Array,
    spend: Float64Array,
    conversions: Float64Array,
) -> Float64Array:
    """Find each seat's highest feasible multiplier by bisection.

    `elapsed` is the fraction of the day's traffic up to the end of the current tick.
    """
    multipliers, curves, statistics = max_cpa.copy(), borrow_array(curves), borrow_array(statistics)
    for seat in range(len(curves)):
        sums, limit = statistics[seat], max_cpa[seat]
        if sums[_TICKS] == 0:
            continue
        far_price, far_value = sums[_PRICES] / sums[_TICKS], sums[_VALUES] / sums[_TICKS]
        price, value = last_price[seat] if last_price[seat] > 0 else far_price, mean_value[seat]
        day_volume = (sums[_VOLUMES] + volume[seat]) / elapsed
        near_fraction, sample_count = min(near_horizon, 1 - elapsed), _SAMPLE_SIZE * sums[_TICKS]
        # Each weight is the number of future impressions per sample.
        near_weight = (volume[seat] + day_volume * near_fraction) / sample_count
        far_weight = day_volume * (1 - elapsed - near_fraction) / sample_count
        # A prior of ten wins regularizes the calibration of a seat that has won very little.
        prior = 10 * far_price
        cost_scale = (sums[_ACTUAL + _COST] + prior) / (sums[_PREDICTED + _COST] + prior)
        prior /= limit
        gain_scale = (sums[_ACTUAL + _VALUE] + prior) / (sums[_PREDICTED + _VALUE] + prior)

        low, high = limit / MAX_BID_RATIO, limit * MAX_BID_RATIO
        for _ in range(11):
            middle = math.sqrt(low * high)
            near_cost, near_gain = _sum_below(curves, seat, _NEAR, middle * value / price)
            far_cost, far_gain = _sum_below(curves, seat, _FAR, middle * far_value / far_price)
            cost = near_weight * price * near_cost + far_weight * far_price * far_cost
            gain = near_weight * value * near_gain + far_weight * far_value * far_gain
            day_spend = spend[seat] + cost_scale * cost
            day_conversions = conversions[seat] + gain_scale * gain
            # No price exceeds the bid, so a multiplier up to the limit never reduces CPA slack.
            meets_cpa = middle <= limit or day_spend <= limit * day_conversions
            low, high = (middle, high) if day_spend <= budget[seat] and meets_cpa else (low, middle)
        multipliers[seat] = low
    return multipliers
