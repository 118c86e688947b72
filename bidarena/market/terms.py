"""The part of a scenario that a mechanism may read."""

from dataclasses import dataclass

from bidarena.market.arrays import Float64Array
from bidarena.market.page_rules import PageRules


@dataclass(frozen=True, eq=False)
class AuctionTerms:
    """The public terms of a market's auctions. They exclude the budgets.

    Attributes:
        slots: The number of ad slots of one impression.
        reserve: The reserve price, before it is rounded to float32.
        target_cpa: Each advertiser's target CPA.
        mean_value: The conversion probability around which advertisers' values are drawn.
        page: The rules of a page market, or None for position auctions.
    """

    slots: int
    reserve: float
    target_cpa: Float64Array
    mean_value: float
    page: PageRules | None
