"""VCG: the welfare-maximizing allocation, with payments that make truthful bidding optimal.

Let F be the maximum, over feasible pages, of the sum of bid x click rate minus the page's
constraint prices. Winner i pays, per click, bid_i - (F - F with i's bid at the reserve) / its click
rate. F must include the constraint prices, or bidders could gain by shading their bids.
"""

from dataclasses import dataclass

import numpy as np

from bidarena.market.arrays import Float32Array, Float64Array
from bidarena.market.cpu.jit import kernel
from bidarena.market.cpu.pages.click_model import get_context_factors
from bidarena.market.mechanism import Allocation, Auctions
from bidarena.market.page_auctions import PageAuctions
from bidarena.mechanisms.page_solvers.branch_and_bound import BY_BID, BY_ECPM, search_pages
from bidarena.mechanisms.position import COMPILED_CAPABILITIES, ReserveMixin
from bidarena.utils.validation import check_bool, check_int


@dataclass(frozen=True)
class VCG(ReserveMixin):
    """The optimal page and exact VCG payments, given the true click rates.

    Args:
        reserve: The reserve price. The default is the scenario's.
        blind: Whether to ignore the externalities between ads, to measure the cost of doing so.

    Raises:
        BidarenaError: If `reserve` is not a non-negative number, or `blind` is not a boolean.
    """

    blind: bool = False
    oracle = True
    capabilities = COMPILED_CAPABILITIES

    def __post_init__(self) -> None:
        super().__post_init__()
        check_bool("blind", self.blind)

    def clear(self, auctions: Auctions | PageAuctions) -> Allocation:
        """Allocate and price the slots of a batch.

        Args:
            auctions: The impressions or pages to clear.

        Returns:
            The winners and prices, each as [slot, impression].
        """
        if isinstance(auctions, PageAuctions):
            reserve = auctions.reserve if self.reserve is None else self.reserve
            factors = get_context_factors(0 if self.blind else auctions.rules.context)
            return search_pages(auctions, reserve, factors, *self._get_shortlist_rule())
        bidders, bids = auctions.rank(reserve=self.reserve)
        return Allocation(bidders, _compute_slot_prices(bids, auctions.reach), bids[-1])

    def _get_shortlist_rule(self) -> tuple[int, int]:
        """Return the number of candidates to keep, and the key by which they are sorted."""
        return 2**31, BY_ECPM


@dataclass(frozen=True)
class TruncatedVCG(VCG):
    """VCG among the highest bids. Eight of them make 401 candidate pages.

    Args:
        reserve: The reserve price. The default is the scenario's.
        blind: Whether to ignore the externalities between ads.
        keep: The number of candidates that each page keeps.

    Raises:
        BidarenaError: If an argument has the wrong type or is out of range.
    """

    keep: int = 8
    capabilities = COMPILED_CAPABILITIES

    def __post_init__(self) -> None:
        super().__post_init__()
        check_int("keep", self.keep, 1, 2**31)

    def _get_shortlist_rule(self) -> tuple[int, int]:
        return int(self.keep), BY_BID


class TruncatedVCGByECPM(TruncatedVCG):
    """VCG among the highest eCPMs (bid x click propensity).

    Args:
        reserve: The reserve price. The default is the scenario's.
        blind: Whether to ignore the externalities between ads.
        keep: The number of candidates that each page keeps.

    Raises:
        BidarenaError: If an argument has the wrong type or is out of range.
    """

    capabilities = COMPILED_CAPABILITIES

    def _get_shortlist_rule(self) -> tuple[int, int]:
        return int(self.keep), BY_ECPM


@kernel
def _compute_slot_prices(bids: Float32Array, exposure_rates: Float64Array) -> Float32Array:
    """Charge each winner for the exposure that the lower bidders lose because of it."""
    slot_count, impression_count = len(exposure_rates), bids.shape[1]
    prices = np.empty((slot_count, impression_count), np.float32)
    externalities, min_prices = np.zeros(impression_count), bids[slot_count]
    for slot in range(slot_count - 1, -1, -1):
        rate, next_bids, slot_prices = exposure_rates[slot], bids[slot + 1], prices[slot]
        lost_exposure = rate - (exposure_rates[slot + 1] if slot + 1 < slot_count else 0.0)
        for i in range(impression_count):
            externalities[i] += lost_exposure * next_bids[i]
            price = np.float32(externalities[i] / rate) if rate > 0 else next_bids[i]
            slot_prices[i] = min(max(price, min_prices[i]), next_bids[i])
    return prices
