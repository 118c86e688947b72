"""Finds the optimal page by branch and bound, and computes its VCG payments.

An ad's *attraction* p is its odds of getting the page's click. With bids b, a page whose constraint
prices sum to C beats the best objective so far, W, only if

    sum of p (b - T) > T,   where T = W + C.

Externalities only lower attractions, so an ad adds at most its slot's weight x its *gain*,
q max(0, b - T), where q is its click propensity. Ads are tried in order of b q, and a slot's loop
stops once no later gain could satisfy the inequality. An ad with no gain is still tried if the
other ads satisfy the inequality, since the page may need it to meet the relevance floor.
"""

import numpy as np
from numpy import float32, int32
from numpy.typing import NDArray

from bidarena.market.arrays import Float32Array, Float64Array, Int64Array
from bidarena.market.cpu.jit import borrow_array, inline, kernel, stack_alloc
from bidarena.market.cpu.pages.click_model import compute_context_effect
from bidarena.market.mechanism import Allocation
from bidarena.market.page_auctions import PageAuctions
from bidarena.market.page_rules import ADS, NEGATIVE, POSITIVE, WITH_ADS
from bidarena.market.random import fold_in

BY_BID, BY_ECPM = range(2)
# The rows of the table of a page's sorted candidates. `_MAX_GAIN` is a suffix maximum of `_GAIN`.
_BID, _PROPENSITY, _RELEVANCE, _COST, _GAIN, _MAX_GAIN = range(6)


def search_pages(
    auctions: PageAuctions, reserve: float, factors: Float64Array, max_ads: int, sort_key: int
) -> Allocation:
    """Run VCG on each page's first `max_ads` candidates by `sort_key`, with context `factors`."""
    shape = (auctions.slots, len(auctions))
    winners, prices = np.full(shape, -1, int32), np.zeros(shape, float32)
    _clear_pages(
        auctions.bids.T, auctions.candidates.T, auctions.propensity.T, auctions.relevance.T,
        auctions.tie_break_keys, auctions.category, auctions.excluded, auctions.reach, factors,
        auctions.constraint_prices, auctions.rules.relevance_floor, float32(reserve), max_ads,
        sort_key, winners, prices,
    )  # fmt: skip
    return Allocation(winners, prices)


@kernel
def _clear_pages(
    bids: Float32Array,
    ads: NDArray[np.int16],
    propensities: Float32Array,
    relevances: Float32Array,
    tie_break_keys: NDArray[np.uint64],
    category: Int64Array,
    excluded: NDArray[np.bool_],
    slot_weights: Float64Array,
    factors: Float64Array,
    duals: Float64Array,
    floor: float,
    reserve: float32,
    max_ads: int,
    sort_key: int,
    winners: NDArray[int32],
    prices: Float32Array,
) -> None:
    width, page_cost = bids.shape[1], duals[WITH_ADS]
    keys, order = np.empty(width, float32), np.empty(width, int32)
    table, ids = np.empty((6, width + 1)), np.empty((3, width), np.int64)  # Column, ad, category.
    best, rates = stack_alloc(3, np.int64), stack_alloc(3, np.float64)
    scratch_page, scratch_rates = stack_alloc(3, np.int64), stack_alloc(3, np.float64)
    for page in range(len(bids)):
        for j in range(width):
            bid, relevance = bids[page, j], relevances[page, j]
            cost = duals[ADS] + (duals[POSITIVE] if relevance > 0 else 0.0)
            cost += duals[NEGATIVE] if relevance < 0 else 0.0
            is_eligible = (bid >= reserve) & (bid > 0) & (cost + page_cost < np.inf)
            key = bid * propensities[page, j] if sort_key == BY_ECPM else bid
            keys[j] = key if is_eligible else -1
            table[_MAX_GAIN, j] = cost  # This row is free until the search starts.
        ad_count = _sort_ads(keys, order, tie_break_keys[page], borrow_array(ads)[page])
        ad_count = min(ad_count, max_ads)
        for k in range(ad_count):
            j = order[k]
            table[_BID, k], table[_PROPENSITY, k] = bids[page, j], propensities[page, j]
            table[_RELEVANCE, k], table[_COST, k] = relevances[page, j], table[_MAX_GAIN, j]
            ids[0, k], ids[1, k], ids[2, k] = j, ads[page, j], category[ads[page, j]]

        rules = (excluded, slot_weights, factors, page_cost, floor)
        best[:] = -1
        optimum = _search_page(table, ids, ad_count, 0.0, best, rates, *rules)
        for slot in range(len(winners)):
            k = best[slot]
            if k < 0:
                break
            bid, table[_BID, k] = table[_BID, k], reserve
            # The optimal page and the empty page remain feasible, which gives a lower bound.
            bound = max(optimum - (bid - reserve) * rates[slot], 0.0)
            lowered = _search_page(table, ids, ad_count, bound, scratch_page, scratch_rates, *rules)
            table[_BID, k] = bid
            price = bid - (optimum - lowered) / rates[slot] if rates[slot] > 0 else reserve
            winners[slot, page], prices[slot, page] = ids[0, k], min(max(price, reserve), bid)


@inline
def _sort_ads(
    keys: Float32Array, order: NDArray[int32], seed: np.uint64, ads: NDArray[np.int16]
) -> int:
    """Write the indices of the non-negative `keys` to `order`, highest first; return their count.

    Ties are broken by hashing `seed` with each of `ads`.
    """
    ad_count = 0
    for j in range(len(keys)):
        key, rank, tie_count = keys[j], int32(0), int32(0)
        if key < 0:
            continue
        for k in range(len(keys)):  # Counting vectorizes, whereas a sort would branch.
            rank = int32(rank + (keys[k] > key))
            tie_count = int32(tie_count + (keys[k] == key))
        for k in range(len(keys) if tie_count > 1 else 0):
            if keys[k] == key and (fold_in(seed, ads[k]), k) > (fold_in(seed, ads[j]), j):
                rank = int32(rank + 1)
        order[rank] = j
        ad_count += 1
    return ad_count


@inline
def _update_gains(table: Float64Array, ad_count: int, threshold: float) -> None:
    """Fill the rows `_GAIN` and `_MAX_GAIN` for T = `threshold`."""
    max_gain = table[_MAX_GAIN, ad_count] = 0.0
    for k in range(ad_count - 1, -1, -1):
        gain = table[_GAIN, k] = table[_PROPENSITY, k] * max(table[_BID, k] - threshold, 0.0)
        max_gain = table[_MAX_GAIN, k] = max(max_gain, gain)


@kernel
def _search_page(
    table: Float64Array,
    ids: Int64Array,
    ad_count: int,
    optimum: float,
    best: Int64Array,
    rates: Float64Array,
    excluded: NDArray[np.bool_],
    weights: Float64Array,
    factors: Float64Array,
    page_cost: float,
    floor: float,
) -> float:
    """Return the highest objective, or the initial `optimum` if no page exceeds that value.

    A better page is written to `best`, and its click rates to `rates`. The ads `a`, `b` and `c`
    fill slots 1 to 3. Their attractions are `p1` and `p2` on a page of two ads, and `r1` to `r3`
    on a page of three.
    """
    table, ids, slot_count = borrow_array(table), borrow_array(ids), len(weights)
    bid, q, relevance, cost = table[_BID], table[_PROPENSITY], table[_RELEVANCE], table[_COST]
    gain, max_gain, ad, category = table[_GAIN], table[_MAX_GAIN], ids[1], ids[2]
    w1, w2 = weights[0], weights[1] if slot_count > 1 else 0.0
    w3 = weights[2] if slot_count > 2 else 0.0
    min_cost, gains_optimum = np.inf, -1.0
    for k in range(ad_count):
        min_cost = min(min_cost, cost[k])
    for a in range(ad_count):
        if optimum > gains_optimum:  # Gains fall as `optimum` rises, so stale gains remain bounds.
            _update_gains(table, ad_count, optimum + page_cost + min_cost)
            gains_optimum = optimum
        third_bound = max(w3 * max_gain[0] - min_cost, 0.0)  # On the net gain from slot 3.
        tail_bound = max(w2 * max_gain[0] - min_cost + third_bound, 0.0)  # From slots 2 and 3.
        if w1 * max_gain[a] + tail_bound <= optimum + page_cost + min_cost:
            break
        cost_a, p0 = page_cost + cost[a], w1 * q[a]  # `p0` is the attraction of `a` alone.
        if w1 * gain[a] + tail_bound <= optimum + cost_a:
            continue
        objective = p0 * bid[a] / (1 + p0) - cost_a
        if relevance[a] >= floor and objective > optimum:
            optimum, best[0], best[1], best[2], rates[0] = objective, a, -1, -1, p0 / (1 + p0)

        for b in range(ad_count if slot_count > 1 else 0):
            limit = optimum + cost_a + min_cost
            if p0 * max(bid[a] - limit, 0.0) + w2 * max_gain[b] + third_bound <= limit:
                break
            if b == a or excluded[ad[a], ad[b]]:
                continue
            same_ab, cost_ab = category[a] == category[b], cost_a + cost[b]
            relevance_ab = relevance[a] + relevance[b]
            p1 = p0 * compute_context_effect(factors, 1, same_ab, relevance[b])
            p2 = w2 * q[b] * compute_context_effect(factors, 0, same_ab, relevance[a])
            value, total = p1 * bid[a] + p2 * bid[b], 1 + p1 + p2
            if relevance_ab >= floor and value > (optimum + cost_ab) * total:
                optimum, best[0], best[1], best[2] = value / total - cost_ab, a, b, -1
                rates[0], rates[1] = p1 / total, p2 / total

            limit = optimum + cost_ab + min_cost
            min_gain = limit - p1 * max(bid[a] - limit, 0.0) - p2 * max(bid[b] - limit, 0.0)
            for c in range(ad_count if slot_count > 2 and relevance_ab + 1 >= floor else 0):
                if w3 * max_gain[c] <= min_gain:
                    break
                if w3 * gain[c] <= min_gain or c in (a, b) or relevance_ab + relevance[c] < floor:
                    continue
                same_ac, same_bc = category[c] == category[a], category[c] == category[b]
                r1 = p1 * compute_context_effect(factors, 1, same_ac, relevance[c])
                r2 = p2 * compute_context_effect(factors, 1, same_bc, relevance[c])
                r3 = w3 * q[c] * compute_context_effect(factors, 0, same_ac, relevance[a])
                r3 *= compute_context_effect(factors, 0, same_bc, relevance[b])
                value, total = r1 * bid[a] + r2 * bid[b] + r3 * bid[c], 1 + r1 + r2 + r3
                cost_abc = cost_ab + cost[c]
                is_better = value > (optimum + cost_abc) * total
                if is_better and not (excluded[ad[a], ad[c]] or excluded[ad[b], ad[c]]):
                    optimum, best[0], best[1], best[2] = value / total - cost_abc, a, b, c
                    rates[0], rates[1], rates[2] = r1 / total, r2 / total, r3 / total
    return optimum
