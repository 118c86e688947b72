"""Replay on a tabulated bid landscape, where a step is a table lookup.

Against recorded opponents, a tick's totals depend only on the bid multiplier. They are tabulated
once, exactly, on a grid of multipliers, and interpolated linearly. Conversions are resampled.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import float32, int32, uint64
from numpy.typing import NDArray

from bidarena.market import totals
from bidarena.market.agent import BidBatch
from bidarena.market.arrays import Float32Array, Float64Array, Int64Array, make_readonly
from bidarena.market.cpu.jit import borrow_array, float_to_bits, inline, kernel, stack_alloc
from bidarena.market.impressions import Impressions
from bidarena.market.observation import Seats
from bidarena.market.random import bits_to_uniform, fold_in
from bidarena.market.recorded_day import RecordedDay, RecordedTick
from bidarena.market.simulator import AgentBinding, Simulator

_GRID_SHIFT = 18  # Grid points are the float32s with this many low zero bits: 32 per doubling.
# The last axis of `BidLandscape.table`. `_COST` is the mean least winning cost, and its slope is
# needed only during tabulation. Under first price, spend is per unit of multiplier.
_WINS, LANDSCAPE_SPEND, LANDSCAPE_VALUE, _COST, _COST_SLOPE = range(5)
_BLOCK_SIZE = 512  # In impressions.


def make_ratio_grid(max_ratio: float) -> Float64Array:
    """Return the ratios 0, and 1 / `max_ratio` to `max_ratio`, which must be a power of 2."""
    low, high = np.array([1 / max_ratio, max_ratio], float32).view(int32) >> _GRID_SHIFT
    return np.append(0.0, (np.arange(low, high + 1, dtype=int32) << _GRID_SHIFT).view(float32))


@dataclass(frozen=True, eq=False)
class BidLandscape:
    """Each tick's totals as a function of the bid multiplier, for campaigns of recorded days.

    A campaign is one seat on one day. It is the first axis of every array except `ratios`.

    Attributes:
        ratios: The grid of ratios of bid multiplier to target CPA.
        table: The totals, with shape [campaign, tick, ratio, (wins, spend, value, cost)].
        tick_traffic: The traffic, with shape [campaign, tick, (volume, mean value)].
        advertiser: Each campaign's advertiser number.
        category: Each campaign's category.
        budget: Each campaign's budget.
        target_cpa: Each campaign's target CPA.
        conversion_lift: Each campaign's mean ratio of true to expected conversions.
        first_price: Whether each campaign pays its bid.
        market_scale: The `MarketScale` of each campaign's day, with shape [campaign, field].
    """

    ratios: Float64Array
    table: Float32Array
    tick_traffic: Float64Array
    advertiser: Int64Array
    category: Int64Array
    budget: Float64Array
    target_cpa: Float64Array
    conversion_lift: Float64Array
    first_price: NDArray[np.bool_]
    market_scale: Float64Array

    @staticmethod
    def estimate_bytes(campaign_count: int, ticks: int, max_ratio: float) -> int:
        """Return the size of `table` in bytes."""
        return 16 * campaign_count * ticks * len(make_ratio_grid(max_ratio))

    @classmethod
    def from_recorded_day(
        cls,
        day: RecordedDay,
        max_ratio: float,
        get_base_bids: Callable[[RecordedTick], Float32Array] | None = None,
    ) -> BidLandscape:
        """Tabulate every seat of `day`, for multipliers up to `max_ratio` x target CPA.

        A bid is the multiplier times the value, or times `get_base_bids(tick)` if that is passed.
        """
        assert day.rule is not None
        ratios, seat_count = make_ratio_grid(max_ratio), len(day.budget)
        table = np.empty((seat_count, len(day.ticks), len(ratios), 4), float32)
        traffic = np.empty((seat_count, len(day.ticks), 2))
        for index, tick in enumerate(day.ticks):
            traffic[:, index, 0], traffic[:, index, 1] = len(tick.seen), tick.mean_value
            base_bids = make_readonly(get_base_bids(tick)) if get_base_bids else tick.values
            auctions = (tick.bids, tick.bidders, tick.seen, tick.leave_one_out_costs)
            table[:, index] = _tabulate_tick(
                tick.values, base_bids, *auctions, day.target_cpa, ratios, day.rule.first_price
            )
        campaigns = (day.advertiser, day.category, day.budget, day.target_cpa)
        first_price = np.full(seat_count, day.rule.first_price)
        lift, scale = day.response.conversion_lift, np.full((seat_count, 2), day.market_scale)
        return cls(ratios, table, traffic, *campaigns, lift, first_price, scale)

    @classmethod
    def concatenate(cls, parts: Iterable[BidLandscape], campaign_count: int) -> BidLandscape:
        """Join `parts`, which have `campaign_count` campaigns in total, holding one at a time."""
        arrays: dict[str, NDArray[Any]] = {}
        start = 0
        for part in parts:
            for name, array in vars(part).items():
                if name != "ratios":
                    if name not in arrays:
                        arrays[name] = np.empty((campaign_count, *array.shape[1:]), array.dtype)
                    arrays[name][start : start + len(array)] = array
            start += len(part.budget)
        return cls(part.ratios, **arrays)


class LandscapeSimulator(Simulator):
    """Simulates campaigns of a `BidLandscape`. Agents can bid only with multipliers.

    Column c is campaign `campaigns[c]`, and samples its conversions with the key `keys[c]`.
    """

    def __init__(
        self,
        landscape: BidLandscape,
        campaigns: Int64Array,
        keys: NDArray[uint64],
        budget_scale: float | Float64Array,
        bindings: Sequence[AgentBinding] = (),
    ) -> None:
        self._landscape, self._campaigns, self._keys = landscape, campaigns, keys
        columns, budget = np.arange(len(campaigns)), landscape.budget[campaigns] * budget_scale
        advertiser, category = landscape.advertiser[campaigns], landscape.category[campaigns]
        target_cpa, scale = landscape.target_cpa[campaigns], landscape.market_scale[campaigns]
        seats = Seats(columns, advertiser, category, budget, target_cpa, ~keys, scale)
        super().__init__(landscape.table.shape[1], seats, columns, bindings)

    def get_impressions(self, seats: Seats) -> Impressions:
        raise TypeError("`LandscapeSimulator` stores no impressions. Use `ReplaySimulator`.")

    def _open_tick(self, tick_totals: Float64Array) -> None:
        traffic = self._landscape.tick_traffic[self._campaigns, self.tick]
        tick_totals[totals.VOLUME], tick_totals[totals.MEAN_VALUE] = traffic.T

    def _settle_tick(
        self, tick_totals: Float64Array, multipliers: Float32Array, batches: list[BidBatch]
    ) -> None:
        landscape = self._landscape
        _interpolate_totals(
            landscape.table, landscape.ratios, landscape.target_cpa, landscape.conversion_lift,
            landscape.first_price, self._campaigns, self._keys, self.tick, multipliers,
            self.ledger.budget_left, tick_totals,
        )  # fmt: skip


@inline
def _find_grid_index(ratio: float32, grid_offset: int32, max_index: int) -> int32:
    """Return the index of the first grid point at or above `ratio`, clipped to [1, `max_index`]."""
    position = int32(int32(float_to_bits(ratio) + ((1 << _GRID_SHIFT) - 1)) >> _GRID_SHIFT)
    return min(max(int32(position - grid_offset + 1), int32(1)), int32(max_index))


@kernel
def _tabulate_tick(
    values: Float32Array,
    base_bids: Float32Array,
    bids: Float32Array,
    bidders: NDArray[int32],
    exposed_counts: NDArray[np.int8],
    cost_without_seat: Float64Array,
    target_cpa: Float64Array,
    ratios: Float64Array,
    first_price: bool,
) -> Float32Array:
    """Tabulate one tick's totals, with shape [advertiser, ratio, total].

    Outbidding the k-th opponent moves the seat up into slot k. The increments in spend and value
    are binned by the ratio at which that happens, and the totals are the bins' cumulative sums.
    The least winning cost equals the seat's bid while that bid lies between the highest losing
    opponent's bid and the lowest winning opponent's bid.
    """
    values, base_bids = borrow_array(values), borrow_array(base_bids)
    exposed_counts = borrow_array(exposed_counts)
    bids, bidders = borrow_array(bids), borrow_array(bidders)
    slots, volume, grid_size = len(bidders) - 1, values.shape[1], len(ratios)
    grid_offset = int32(float_to_bits(float32(ratios[1])) >> _GRID_SHIFT)
    out = np.empty((len(values), grid_size, 4), float32)
    bins = np.empty((grid_size + 1, 5))  # The last bin collects the increments beyond the grid.
    rank, bin_index = stack_alloc(_BLOCK_SIZE, int32), stack_alloc(_BLOCK_SIZE, int32)
    price, last_payment = stack_alloc(_BLOCK_SIZE, float32), stack_alloc(_BLOCK_SIZE, float32)
    spend_delta, value_delta = stack_alloc(_BLOCK_SIZE, float32), stack_alloc(_BLOCK_SIZE, float32)
    for a in range(len(values)):
        bins[:] = 0
        target = float32(target_cpa[a])
        for start in range(0, volume, _BLOCK_SIZE):
            size, exposed_count = min(_BLOCK_SIZE, volume - start), exposed_counts[start:]
            value, base_bid = values[a, start:], base_bids[a, start:]
            rank[:] = slots + 1
            last_payment[:] = 0
            for k in range(slots + 1):
                bidder = bidders[k, start:]
                for i in range(size):
                    rank[i] = min(rank[i], int32(k if bidder[i] == a else slots + 1))
            for k in range(slots, -1, -1):
                rank_bids, next_bids = bids[k, start:], bids[k + 1, start:]
                for i in range(size):
                    rank_bid, next_bid = rank_bids[i], next_bids[i]
                    price[i] = next_bid if k >= rank[i] else rank_bid  # Skips the seat's bid.
                    ratio = price[i] / (base_bid[i] * target)
                    grid_index = _find_grid_index(ratio, grid_offset, grid_size)
                    bin_index[i] = grid_index if value[i] > 0 else int32(grid_size)
                if k == slots:
                    for i in range(size):
                        bins[uint64(bin_index[i]), _COST] -= price[i]
                        bins[uint64(bin_index[i]), _COST_SLOPE] += base_bid[i]
                    continue
                for i in range(size):
                    last_slot = min(exposed_count[i], slots) - 1  # The lowest exposed slot.
                    payment = (base_bid[i] if first_price else price[i]) * float32(k <= last_slot)
                    spend_delta[i] = payment - last_payment[i]
                    value_delta[i] = value[i] * float32(k == last_slot)
                    last_payment[i] = payment
                for i in range(size):
                    index = uint64(bin_index[i])
                    if k == slots - 1:
                        bins[index, _WINS] += 1
                        bins[index, _COST] += price[i]
                        bins[index, _COST_SLOPE] -= base_bid[i]
                    bins[index, LANDSCAPE_SPEND] += spend_delta[i]
                    bins[index, LANDSCAPE_VALUE] += value_delta[i]
        for g in range(grid_size):
            for total in range(5):
                bins[g, total] += bins[g - 1, total] if g else 0.0
            for total in range(3):
                out[a, g, total] = bins[g, total]
            cost = cost_without_seat[a] + bins[g, _COST] + bins[g, _COST_SLOPE] * ratios[g] * target
            out[a, g, _COST] = cost / max(volume, 1)
    return out


@inline
def _sample_poisson(mean: float, key: uint64) -> int:
    """Sample a Poisson variate, as a sum of variates whose means are small enough for inversion."""
    part_count, total = int(mean / 30) + 1, 0
    for part in range(part_count):
        uniform = np.float64(bits_to_uniform(fold_in(key, part)))
        probability, n = math.exp(-mean / part_count), 0
        while uniform >= probability > 0:
            uniform -= probability
            n += 1
            probability *= mean / part_count / n
        total += n
    return total


@kernel
def _interpolate_totals(
    table: Float32Array,
    ratios: Float64Array,
    target_cpa: Float64Array,
    conversion_lift: Float64Array,
    first_price: NDArray[np.bool_],
    campaigns: Int64Array,
    keys: NDArray[uint64],
    tick: int,
    multipliers: Float32Array,
    budget_left: Float64Array,
    tick_totals: Float64Array,
) -> None:
    """Fill each column of `tick_totals` from its campaign's `table`, at the column's multiplier."""
    grid_offset, last = int32(float_to_bits(float32(ratios[1])) >> _GRID_SHIFT), len(ratios) - 1
    point = stack_alloc(4, np.float64)
    for column in range(len(campaigns)):
        c = campaigns[column]
        ratio = min(multipliers[column] / target_cpa[c], ratios[last])
        high = _find_grid_index(float32(ratio), grid_offset, last)
        weight = min((ratio - ratios[high - 1]) / (ratios[high] - ratios[high - 1]), 1.0)
        for k in range(4):
            point[k] = table[c, tick, high - 1, k] * (1 - weight) + table[c, tick, high, k] * weight
        spend = point[LANDSCAPE_SPEND] * (multipliers[column] if first_price[c] else 1.0)
        # A budget that is exhausted in mid-tick buys a share of the tick, less about half a price.
        share = 1.0
        if spend > budget_left[column]:
            typical_price = max(point[_COST], spend / point[_WINS])
            share = max(budget_left[column] - typical_price / 2, 0) / spend
        value, key = share * point[LANDSCAPE_VALUE], fold_in(keys[column], tick)
        tick_totals[totals.WINS, column] = share * point[_WINS]
        tick_totals[totals.SPEND, column] = share * spend
        tick_totals[totals.EXPECTED_CONVERSIONS, column] = value
        tick_totals[totals.CONVERSIONS, column] = _sample_poisson(value * conversion_lift[c], key)
        min_cost = table[c, tick, 0, _COST]  # At a multiplier of 0.
        cost = min_cost + share * (point[_COST] - min_cost)
        tick_totals[totals.LEAST_WINNING_COST, column] = cost
