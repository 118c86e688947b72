"""The click model of a page, which gets at most one click.

attraction_k = propensity_k x position weight_k x one context factor for each other ad
click rate_k = attraction_k / (1 + the sum of attractions)
"""

import numpy as np
from numpy.typing import NDArray

from bidarena.market.arrays import Float32Array, Float64Array, Int64Array, make_readonly
from bidarena.market.cpu.jit import inline, kernel, stack_alloc

# The factors at context 1 from an ad in a higher slot: of the same category, and of relevance -1.
_SAME_CATEGORY_FACTOR, _IRRELEVANT_FACTOR = 0.5, 0.6
_LOWER_SLOT_EXPONENT = 0.5  # The factor from an ad in a lower slot is raised to this power.


def get_context_factors(context: float) -> Float64Array:
    """Return the (same category, irrelevant) factors from a higher slot, then from a lower slot."""
    factors = np.array([_SAME_CATEGORY_FACTOR, _IRRELEVANT_FACTOR]) ** context
    return make_readonly(np.append(factors, factors**_LOWER_SLOT_EXPONENT))


@inline
def compute_context_effect(
    factors: Float64Array, is_below: int, is_same_category: bool, relevance: float
) -> float:
    """Compute the factor on an ad's attraction from another ad, which has `relevance`."""
    same_category, irrelevant = factors[2 * is_below], factors[2 * is_below + 1]
    relevance_factor = 1 + (1 - irrelevant) * min(relevance, 0.0)
    return (same_category if is_same_category else 1.0) * relevance_factor


@kernel
def compute_click_rates(
    winners: NDArray[np.int32],
    ads: NDArray[np.int16],
    propensity: Float32Array,
    relevance: Float32Array,
    category: Int64Array,
    position_weights: Float64Array,
    factors: Float64Array,
) -> Float64Array:
    """Compute the true click rates, with shape [slot, page].

    `winners` [slot, page] holds column indices into the [page, candidate] arrays `ads`,
    `propensity` and `relevance`, or -1 for an empty slot.
    """
    rates, attractions = np.zeros(winners.shape), stack_alloc(3, np.float64)
    for page in range(winners.shape[1]):
        total = 1.0
        for slot in range(len(winners)):
            winner, attraction = winners[slot, page], 0.0
            if winner >= 0:
                attraction = propensity[page, winner] * position_weights[slot]
                for other_slot in range(len(winners)):
                    other = winners[other_slot, page]
                    if other_slot != slot and other >= 0:
                        is_same = category[ads[page, other]] == category[ads[page, winner]]
                        attraction *= compute_context_effect(
                            factors, other_slot > slot, is_same, np.float64(relevance[page, other])
                        )
            attractions[slot] = attraction
            total += attraction
        for slot in range(len(winners)):
            rates[slot, page] = attractions[slot] / total
    return rates
