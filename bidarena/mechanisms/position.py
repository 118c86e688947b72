"""The base classes of the position auctions."""

from dataclasses import dataclass

from bidarena.market.mechanism import Allocation, Auctions, Capabilities, PositionRule
from bidarena.market.page_auctions import PageAuctions
from bidarena.market.terms import AuctionTerms
from bidarena.mechanisms.page_solvers.greedy import fill_pages
from bidarena.utils.validation import check_float

COMPILED_CAPABILITIES = Capabilities(skips_validation=True, is_thread_safe=True)


@dataclass(frozen=True)
class ReserveMixin:
    """Adds a `reserve` parameter, which overrides the scenario's reserve price unless None."""

    reserve: float | None = None

    def __post_init__(self) -> None:
        if self.reserve is not None:
            check_float("reserve", self.reserve)


class PositionAuction(ReserveMixin):
    """Fills slots in order of bid or, on pages, of eCPM (bid x click propensity)."""

    def clear(self, auctions: Auctions | PageAuctions) -> Allocation:
        """Allocate and price the slots of a batch.

        Args:
            auctions: The impressions or pages to clear.

        Returns:
            The winners and prices, each as [slot, impression].
        """
        if isinstance(auctions, PageAuctions):
            return self.clear_pages(auctions)
        rule = self.get_position_rule(auctions.terms)
        bidders, bids = auctions.rank(rule.slots, self.reserve)
        return Allocation(bidders, bids[:-1] if rule.first_price else bids[1:], bids[-1])

    def clear_pages(self, auctions: PageAuctions) -> Allocation:
        """Fill each page of `auctions` greedily by eCPM, and return the allocation.

        Args:
            auctions: The batch of pages.
        """
        return fill_pages(auctions, self.get_position_rule(auctions.terms))

    def get_position_rule(self, terms: AuctionTerms) -> PositionRule:
        """Describe this auction completely, so that recorded days can be replayed under it.

        Args:
            terms: The public terms of the market.

        Returns:
            The number of slots, the reserve price and the payment rule.
        """
        reserve = terms.reserve if self.reserve is None else float(self.reserve)
        return PositionRule(terms.slots, reserve)
