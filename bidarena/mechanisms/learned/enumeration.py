"""Enumerates pages under a click model, and returns only those that determine VCG's outcome."""

from typing import Any

import numpy as np
import torch
from numpy import uint64
from numpy.typing import NDArray
from torch import Tensor

from bidarena.market.arrays import Float32Array, Float64Array, Int64Array
from bidarena.market.cpu.jit import borrow_array, inline, kernel
from bidarena.mechanisms.learned.click_model import MAX_LOG_ODDS
from bidarena.mechanisms.learned.shortlist import Rules, Shortlist

_MAX_ODDS = float(np.exp(MAX_LOG_ODDS))


def find_vcg_pages(shortlist: Shortlist, rules: Rules, effects: Tensor) -> Tensor:
    """Search all feasible pages of up to three ads.

    Returns:
        Pages as [query, slot, 1 + slots]: the optimal page, and then the optimal page with each of
        its winners bidding the reserve.
    """
    tensors = [effects.double().clamp_(-200, 200).exp_(), shortlist.bids, shortlist.costs]
    tensors += [shortlist.page_cost, shortlist.fixed_point_relevance]
    tensors += [shortlist.eligible, shortlist.conflicts]
    arguments: list[Any] = [tensor.detach().contiguous().numpy() for tensor in tensors]
    capacity = shortlist.bids.shape[1] ** 3 + 1  # The buffers hold the pages of one query.
    arguments += [np.empty((capacity, 3), np.int64), np.empty((capacity, 3)), np.empty(capacity)]
    arguments += [rules.slots, rules.fixed_point_floor, rules.reserve]
    pages = _enumerate_pages(*arguments)
    return torch.from_numpy(pages[:, : 1 + rules.slots, : rules.slots]).mT


@inline
def _append_page(
    pages: Any, rates: Any, objectives: Any, n: Any, page: Any, odds: Any, bids: Any, cost: Any
) -> Any:
    """Write `page`, its click rates and its objective to row `n`, and return `n + 1`."""
    x, y, z = min(odds[0], _MAX_ODDS), min(odds[1], _MAX_ODDS), min(odds[2], _MAX_ODDS)
    normalizer = 1 / (1 + x + y + z)
    pages[n, 0], pages[n, 1], pages[n, 2] = page
    rates[n, 0], rates[n, 1], rates[n, 2] = x * normalizer, y * normalizer, z * normalizer
    objectives[n] = (x * bids[0] + y * bids[1] + z * bids[2]) * normalizer - cost
    return n + uint64(1)


@kernel
def _enumerate_pages(
    factors: Float64Array,
    bids: Float32Array,
    costs: Float32Array,
    page_costs: Float32Array,
    relevances: Int64Array,
    eligible: NDArray[np.bool_],
    conflicts: NDArray[np.bool_],
    pages: Int64Array,
    rates: Float64Array,
    objectives: Float64Array,
    slot_count: int,
    floor: int,
    reserve: float,
) -> Int64Array:
    """Return [query, 4, slot]. Ads `a`, `b` and `c` fill the slots with odds `x`, `y` and `z`."""
    size, best_pages = bids.shape[1], np.full((len(bids), 4, 3), -1)
    pages, rates, objectives = borrow_array(pages), borrow_array(rates), borrow_array(objectives)
    for query in range(len(bids)):
        factor, bid, cost, relevance = factors[query], bids[query], costs[query], relevances[query]
        is_eligible, conflict, n = eligible[query], conflicts[query], uint64(0)
        for a in range(size):
            if not is_eligible[a]:
                continue
            x_a, cost_a = factor[a, a, 0, 0], page_costs[query, 0] + cost[a]
            if relevance[a] >= floor:
                odds, ad_bids = (x_a, 0.0, 0.0), (bid[a], bid[a], bid[a])
                n = _append_page(pages, rates, objectives, n, (a, -1, -1), odds, ad_bids, cost_a)
            for b in range(size * (slot_count > 1)):
                if conflict[a, b] or not is_eligible[b]:
                    continue
                x, y = x_a * factor[a, b, 0, 1], factor[b, b, 1, 1] * factor[b, a, 1, 0]
                cost_b, deficit = cost_a + cost[b], floor - relevance[a] - relevance[b]
                if deficit <= 0:
                    odds, ad_bids = (x, y, 0.0), (bid[a], bid[b], bid[b])
                    n = _append_page(pages, rates, objectives, n, (a, b, -1), odds, ad_bids, cost_b)
                for c in range(size * (slot_count > 2)):
                    z = factor[c, c, 2, 2] * factor[c, a, 2, 0] * factor[c, b, 2, 1]
                    odds = (x * factor[a, c, 0, 2], y * factor[b, c, 1, 2], z)
                    ad_bids, cost_c = (bid[a], bid[b], bid[c]), cost_b + cost[c]
                    _append_page(pages, rates, objectives, n, (a, b, c), odds, ad_bids, cost_c)
                    has_conflict = conflict[a, c] | conflict[b, c]
                    n += uint64(is_eligible[c] & (relevance[c] >= deficit) & ~has_conflict)

        for output in range(1 + slot_count):  # After output 0, one winner bids the reserve.
            lowered_ad, optimum = best_pages[query, 0, output - 1] if output else -1, 0.0
            bid_decrease = bid[lowered_ad] - reserve if lowered_ad >= 0 else 0.0
            for row in range(np.int64(n)):
                objective = objectives[row]
                if objective > optimum:
                    for k in range(3):
                        objective -= rates[row, k] * bid_decrease * (pages[row, k] == lowered_ad)
                    if objective > optimum:
                        best_pages[query, output], optimum = pages[row], objective
    return best_pages
