"""The expert that OIL imitates: the best constant multiplier for the rest of the day, in hindsight.

Chiappa et al. call this expert oracle-slot. They rank the remaining slots by value over price, and
truncate the ranking where the day's score is highest within the budget. A constant multiplier wins
exactly such a prefix, so the truncation is a search over the bid landscape's ratios.
"""

from typing import Literal

import numpy as np

from bidarena.market.arrays import Float64Array, Int64Array
from bidarena.market.cpu.bid_landscape import LANDSCAPE_SPEND, LANDSCAPE_VALUE, BidLandscape
from bidarena.market.ledger import Ledger
from bidarena.market.metrics import compute_expected_score, compute_score
from bidarena.market.totals import CONVERSIONS, EXPECTED_CONVERSIONS, SPEND

_STRIDES = (16, 8, 4, 2, 1)  # In grid points. The first stride scans, and the others refine.
Objective = Literal["expected", "realised"]


def compute_expert_multipliers(
    landscape: BidLandscape, campaigns: Int64Array, ledger: Ledger, objective: Objective
) -> Float64Array:
    """Return the expert's multipliers, as [seat, tick], for each state in `ledger`.

    `campaigns` holds the landscape index of each seat of `ledger`.
    """
    target_cpa, seats = landscape.target_cpa[campaigns], np.arange(len(campaigns))
    row = EXPECTED_CONVERSIONS if objective == "expected" else CONVERSIONS
    score_function = compute_expected_score if objective == "expected" else compute_score
    # The totals from each tick to the end at a constant ratio, as [tick, seat, ratio, total].
    to_go = np.empty((ledger.ticks, len(seats), *landscape.table.shape[2:]), np.float32)
    for tick in reversed(range(ledger.ticks)):
        next_totals = to_go[tick + 1] if tick + 1 < ledger.ticks else 0
        np.add(landscape.table[campaigns, tick], next_totals, out=to_go[tick])
    ticks, max_index = np.arange(ledger.ticks)[:, None], len(landscape.ratios) - 1
    conversions, spend = ledger.sums[:-1, row], ledger.sums[:-1, SPEND]

    def compute_final_scores(indices: Int64Array) -> Float64Array:
        value = to_go[ticks, seats, indices, LANDSCAPE_VALUE]
        cost = to_go[ticks, seats, indices, LANDSCAPE_SPEND]
        first_price_cost = landscape.ratios[indices] * target_cpa * value
        cost = np.where(landscape.first_price[campaigns], first_price_cost, cost)
        fraction = np.minimum(1, (ledger.budget - spend) / np.maximum(cost, 1e-12))  # Affordable.
        return score_function(conversions + fraction * value, spend + fraction * cost, target_cpa)

    best_indices = np.ones(spend.shape, np.int64)  # Index 0, a multiplier of 0, is not an action.
    best_scores = compute_final_scores(best_indices)
    for stride in _STRIDES:
        center = best_indices
        offsets = range(stride, max_index, stride) if stride == _STRIDES[0] else (-stride, stride)
        for offset in offsets:
            indices = (center + offset).clip(1, max_index)
            scores = compute_final_scores(indices)
            best_indices = np.where(scores > best_scores, indices, best_indices)
            best_scores = np.maximum(scores, best_scores)
    return (landscape.ratios[best_indices] * target_cpa).T
