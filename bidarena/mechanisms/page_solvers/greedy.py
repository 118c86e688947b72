"""Fills a page from the top, one slot at a time. Position auctions use this kernel on pages.

An ad's score in a slot is its eCPM (bid x click propensity) x the slot's weight, plus a weight x
its relevance, minus the constraint prices that it incurs. A slot goes to the highest positive score
among the ads that no ad above excludes, and the page ends at the first slot without such an ad.
Externalities between ads are ignored.

An ad may put the page below the relevance floor only if the most relevant eligible ad could restore
the floor in the next slot. That slot then goes to the highest score, positive or not, that restores
the floor. If there is no such ad, the previous ad is removed.
"""

import numpy as np
from numpy import float32, int32
from numpy.typing import NDArray

from bidarena.market.arrays import Float32Array, Float64Array
from bidarena.market.cpu.jit import bits_to_float, borrow_array, float_to_bits, kernel
from bidarena.market.mechanism import Allocation, PositionRule
from bidarena.market.page_auctions import PageAuctions
from bidarena.market.page_rules import ADS, NEGATIVE, POSITIVE, WITH_ADS
from bidarena.market.random import fold_in


def fill_pages(auctions: PageAuctions, rule: PositionRule, weight: float = 0.0) -> Allocation:
    """Allocate and price each page of `auctions` greedily. `weight` multiplies the relevance."""
    shape = (rule.slots, len(auctions))
    winners, prices = np.full(shape, -1, int32), np.zeros(shape, float32)
    _fill_pages(
        auctions.bids.T, auctions.candidates.T, auctions.propensity.T, auctions.relevance.T,
        auctions.tie_break_keys, auctions.excluded, auctions.reach, auctions.constraint_prices,
        auctions.rules.relevance_floor, float32(rule.reserve), weight, rule.first_price,
        winners, prices,
    )  # fmt: skip
    return Allocation(winners, prices)


@kernel
def _fill_pages(
    bids: Float32Array,
    ads: NDArray[np.int16],
    propensities: Float32Array,
    relevances: Float32Array,
    tie_break_keys: NDArray[np.uint64],
    excluded: NDArray[np.bool_],
    slot_weights: Float64Array,
    duals: Float64Array,
    floor: float,
    reserve: float32,
    relevance_weight: float,
    first_price: bool,
    winners: NDArray[int32],
    prices: Float32Array,
) -> None:
    bids, propensities = borrow_array(bids), borrow_array(propensities)
    relevances, ad_count = borrow_array(relevances), bids.shape[1]
    ecpms, offsets, scores = np.empty(ad_count), np.empty(ad_count), np.empty(ad_count)
    ad_cost, positive_cost, negative_cost = duals[ADS], duals[POSITIVE], duals[NEGATIVE]
    for page in range(len(bids)):
        bid, propensity, relevance = bids[page], propensities[page], relevances[page]
        for j in range(ad_count):
            ecpms[j] = np.float64(bid[j]) * propensity[j]
            cost = ad_cost + (positive_cost if relevance[j] > 0 else 0.0)
            cost += negative_cost if relevance[j] < 0 else 0.0
            is_eligible = (bid[j] >= reserve) & (bid[j] > 0)
            offsets[j] = relevance_weight * relevance[j] - cost if is_eligible else -np.inf
        max_bits = int32(0)  # The bits of the highest eligible relevance, if that is positive.
        for j in range(ad_count):
            bits = float_to_bits(relevance[j]) if offsets[j] > -np.inf else int32(0)
            max_bits = max(max_bits, bits)
        total_relevance, is_below_floor = 0.0, False
        for slot in range(len(winners)):
            weight, page_cost = slot_weights[slot], 0.0 if slot else duals[WITH_ADS]
            is_last = slot == len(winners) - 1 or slot_weights[slot + 1] == 0
            slack = 0.0 if is_below_floor or is_last else np.float64(bits_to_float(max_bits))
            for j in range(ad_count):
                score = ecpms[j] * weight + offsets[j] - page_cost
                scores[j] = score if total_relevance + relevance[j] + slack >= floor else -np.inf
            min_score = -np.inf if is_below_floor else 0.0
            best, top_score, next_score = -1, min_score, min_score
            for j in range(ad_count if weight > 0 else 0):
                score = scores[j]
                if score < next_score or score <= min_score:
                    continue
                is_allowed = True
                for above in range(slot):
                    is_allowed &= not excluded[ads[page, winners[above, page]], ads[page, j]]
                if not is_allowed:
                    continue
                key, is_tie = tie_break_keys[page], score == top_score
                wins_tie = is_tie and fold_in(key, ads[page, j]) > fold_in(key, ads[page, best])
                if score > top_score or wins_tie:
                    best, top_score, next_score = j, score, top_score
                else:
                    next_score = score
            if best < 0:
                if is_below_floor:
                    winners[slot - 1, page], prices[slot - 1, page] = -1, 0
                break
            # The critical bid is the one at which the winner's score equals the runner-up's.
            price = float32((next_score - offsets[best] + page_cost) / (propensity[best] * weight))
            winners[slot, page] = best
            prices[slot, page] = bid[best] if first_price else min(max(price, reserve), bid[best])
            total_relevance, offsets[best] = total_relevance + relevance[best], -np.inf
            is_below_floor = total_relevance < floor
