"""The second-price auction (Vickrey 1961)."""

from bidarena.market.mechanism import PositionRule
from bidarena.market.terms import AuctionTerms
from bidarena.mechanisms.position import COMPILED_CAPABILITIES, PositionAuction


class SecondPrice(PositionAuction):
    """One slot: the highest bid wins and pays the second highest, or the reserve.

    Args:
        reserve: The reserve price. The default is the scenario's.

    Raises:
        BidarenaError: If `reserve` is not a non-negative number.
    """

    capabilities = COMPILED_CAPABILITIES

    def get_position_rule(self, terms: AuctionTerms) -> PositionRule:
        """Return the position rule for `terms`, limited to one slot.

        Args:
            terms: The public terms of the market.
        """
        return super().get_position_rule(terms)._replace(slots=1)
