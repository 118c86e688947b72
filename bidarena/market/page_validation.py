"""The validation of page allocations, which shares no code with any mechanism."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bidarena.market.arrays import Float32Array
from bidarena.market.cpu.jit import kernel
from bidarena.market.mechanism_runner import PRICE_ROUNDING_FACTOR, MechanismRunner
from bidarena.market.page_auctions import PageAuctions

# The first three make settlement impossible. The others violate the scenario's constraints.
VIOLATION_MESSAGES = (
    "assigned a slot to a candidate that made no bid",
    "showed an ad twice",
    "charged a price that is not between 0 and the bid",
    "showed two ads that exclude each other",
    "showed a page below the relevance floor",
)
FATAL_VIOLATION_COUNT = 3
_NO_VIOLATION = len(VIOLATION_MESSAGES)


def find_violations(
    auctions: PageAuctions, winners: NDArray[np.int32], prices: Float32Array
) -> NDArray[np.int8]:
    """Return each page's lowest violation index in `VIOLATION_MESSAGES`, or -1 for a valid page."""
    pages, floor = auctions._pages, auctions.rules.relevance_floor
    candidates = auctions._bids, pages.ads, pages.relevance
    return _check_pages(winners, prices, *candidates, auctions.excluded, floor)


@kernel
def _check_pages(
    winners: NDArray[np.int32],
    prices: Float32Array,
    bids: Float32Array,
    ads: NDArray[np.int16],
    relevance: Float32Array,
    excluded: NDArray[np.bool_],
    floor: float,
) -> NDArray[np.int8]:
    out = np.empty(len(bids), np.int8)
    for page in range(len(bids)):
        code, total, ad_count = _NO_VIOLATION, 0.0, 0
        for slot in range(len(winners)):
            winner = winners[slot, page]
            if winner == -1:
                continue
            if not 0 <= winner < bids.shape[1] or bids[page, winner] <= 0:
                code = 0
                break
            if not 0 <= prices[slot, page] <= bids[page, winner]:
                code = min(code, 2)
            for above in range(slot):
                other = winners[above, page]
                if other == winner:
                    code = min(code, 1)
                elif other >= 0 and excluded[ads[page, winner], ads[page, other]]:
                    code = min(code, 3)
            total, ad_count = total + relevance[page, winner], ad_count + 1
        if ad_count and total < floor:
            code = min(code, 4)
        out[page] = code if code < _NO_VIOLATION else -1
    return out


class PageAllocation(NamedTuple):
    """The winning candidate rows and their prices per click, each with shape [slot, page]."""

    winners: NDArray[np.int32]
    prices: Float32Array


def call_mechanism(runner: MechanismRunner, auctions: PageAuctions) -> PageAllocation:
    """Clear `auctions`. The result has valid shapes, and `count_violations` checks its values."""
    winners, prices = runner.request_allocation(replace(auctions, _oracle=runner.oracle))
    if runner.capabilities.skips_validation:
        return PageAllocation(winners, prices)
    winners = winners.clip(-2, auctions._bids.shape[1]).astype(np.int32)
    bids = np.take_along_axis(auctions.bids, winners.clip(0, auctions._bids.shape[1] - 1), axis=0)
    is_rounding_error = (prices > bids) & (prices <= bids * PRICE_ROUNDING_FACTOR)
    prices = np.where(winners < 0, 0, np.where(is_rounding_error, bids, prices))
    return PageAllocation(winners, np.ascontiguousarray(prices))


def count_violations(
    runner: MechanismRunner, auctions: PageAuctions, allocation: PageAllocation, *, tolerated: bool
) -> int:
    """Count the pages of `allocation` that violate a constraint of the scenario.

    Raises:
        MechanismError: If a page cannot be settled, or if there is a violation and `tolerated` is
            false.
    """
    codes = find_violations(auctions, *allocation)
    codes = codes[codes >= 0]
    if len(codes) and (codes.min() < FATAL_VIOLATION_COUNT or not tolerated):
        raise runner.make_error(auctions, f"{VIOLATION_MESSAGES[codes.min()]}.")
    return len(codes)
