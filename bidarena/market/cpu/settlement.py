"""Bills cleared auctions and samples conversions, in arrival order, until a budget is exhausted."""

import numpy as np
from numpy import float32, int32, uint8, uint64
from numpy.typing import NDArray

from bidarena.market import totals
from bidarena.market.arrays import Float32Array, Float64Array
from bidarena.market.cpu import jit, response
from bidarena.market.cpu.jit import borrow_array, stack_alloc

UNEXPOSED, EXPOSED, CONVERTED = range(3)  # The outcomes of a slot.
_WINS, _SPEND, _VALUE, _CONVERSIONS = range(4)  # The columns of a block's sums.
_BLOCK_SIZE = 512  # In impressions.


@jit.kernel
def settle_auctions(
    winners: NDArray[int32],
    prices: Float32Array,
    least_winning_cost: Float32Array,
    values: Float32Array,
    start: int,
    tick: int,
    keys: NDArray[uint64],
    reach: Float32Array,
    sigma_level: Float32Array,
    bias: Float32Array,
    budget_left: Float64Array,
    tick_totals: Float64Array,
    first_seat: int,
    slot_outcomes: NDArray[uint8],
) -> tuple[int, int]:
    """Settle the impressions from `start`, up to the first that a winner cannot afford.

    The kernel adds to the market's columns of `tick_totals`, which begin at `first_seat`, and fills
    `slot_outcomes` [slot, impression]. `budget_left` is each seat's budget at the tick's start.

    Comparing each price with a budget would double the run time. So a block is first summed without
    checks. Only if a winner then comes within the block's highest price of its budget is the block
    searched, and summed again up to the unaffordable impression.

    Returns:
        The number of settled impressions, and the advertiser that could not pay, or -1.
    """
    winners, prices = borrow_array(winners), borrow_array(prices)
    slot_outcomes = borrow_array(slot_outcomes)
    least_winning_cost = borrow_array(least_winning_cost)
    slots, impression_count = winners.shape
    advertiser_count = len(values)
    exposure_key, conversion_key, sigma_key = response.derive_tick_keys(keys, tick)
    seats = slice(first_seat, first_seat + advertiser_count)
    budget, spend = budget_left[seats], tick_totals[totals.SPEND, seats]
    sums = np.empty((advertiser_count, 4))
    exposure_uniforms = stack_alloc(_BLOCK_SIZE, float32)
    uniforms, billed = stack_alloc(_BLOCK_SIZE, float32), stack_alloc(_BLOCK_SIZE, float32)
    cost_sums = stack_alloc(_BLOCK_SIZE, np.float64)  # Partial sums of the least winning cost.
    cost_sums[:] = 0

    begin, end, exhausted_advertiser = 0, min(_BLOCK_SIZE, impression_count), -1
    is_truncated = False
    while begin < end:
        size, first = end - begin, start + begin
        sums[:] = 0
        for i in range(size):
            exposure_uniforms[i] = response.sample_exposure_uniform(exposure_key, first + i)
            jit.interleave(4)
        max_price_bits = int32(0)
        for slot in range(slots):
            winner, price = winners[slot, begin:end], prices[slot, begin:end]
            outcome, exposure_probability = slot_outcomes[slot, begin:end], reach[slot]
            for i in range(size):
                billed[i] = float32(exposure_uniforms[i] < exposure_probability)
                outcome[i] = uint8(exposure_uniforms[i] < exposure_probability)
                uniforms[i] = response.sample_conversion_uniform(
                    conversion_key, first + i, winner[i]
                )
                max_price_bits = max(max_price_bits, jit.float_to_bits(price[i]))
                jit.interleave(4)
            for i in range(size):
                if winner[i] < 0:
                    continue
                a = uint64(winner[i])  # Unsigned indices skip numba's check for negative ones.
                value = values[a, uint64(first + i)] * billed[i]
                sums[a, _WINS] += 1
                sums[a, _SPEND] += price[i] * billed[i]
                sums[a, _VALUE] += value
                if response.sample_conversion(
                    uniforms[i], value, sigma_key, first + i, winner[i], sigma_level[a], bias[a]
                ):
                    sums[a, _CONVERSIONS] += 1
                    outcome[i] = CONVERTED

        if not is_truncated:
            may_overspend, max_price = False, jit.bits_to_float(max_price_bits)
            for b in range(advertiser_count):
                max_spend = spend[b] + sums[b, _SPEND] + max_price
                may_overspend |= (sums[b, _WINS] > 0) & (max_spend > budget[b])
            if may_overspend:
                stop, exhausted_advertiser = _find_unaffordable_impression(
                    winners, prices, slot_outcomes, begin, end, spend, budget
                )
                if exhausted_advertiser >= 0:
                    end, is_truncated = stop, True
                    continue

        for b in range(advertiser_count):
            tick_totals[totals.WINS, first_seat + b] += sums[b, _WINS]
            tick_totals[totals.SPEND, first_seat + b] += sums[b, _SPEND]
            tick_totals[totals.EXPECTED_CONVERSIONS, first_seat + b] += sums[b, _VALUE]
            tick_totals[totals.CONVERSIONS, first_seat + b] += sums[b, _CONVERSIONS]
        block_costs = least_winning_cost[begin:end]
        for i in range(size):
            cost_sums[i] += block_costs[i]
        begin, end = end, end if is_truncated else min(end + _BLOCK_SIZE, impression_count)

    cost_sum = 0.0
    for i in range(min(_BLOCK_SIZE, end)):
        cost_sum += cost_sums[i]
    for b in range(advertiser_count):
        tick_totals[totals.LEAST_WINNING_COST, first_seat + b] += cost_sum / values.shape[1]
    return end, exhausted_advertiser


@jit.kernel
def _find_unaffordable_impression(
    winners: NDArray[int32],
    prices: Float32Array,
    slot_outcomes: NDArray[uint8],
    begin: int,
    end: int,
    spend: Float64Array,
    budget: Float64Array,
) -> tuple[int, int]:
    """Return the first (impression, winner) priced above the unspent budget, or (`end`, -1)."""
    spend = spend.copy()
    for i in range(begin, end):
        for slot in range(len(winners)):
            winner = winners[slot, i]
            if winner >= 0:
                if spend[winner] + prices[slot, i] > budget[winner]:
                    return i, int(winner)
                if slot_outcomes[slot, i] != UNEXPOSED:
                    spend[winner] += prices[slot, i]
    return end, -1
