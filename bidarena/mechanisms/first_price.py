"""The generalized first-price auction."""

from bidarena.market.mechanism import PositionRule
from bidarena.market.terms import AuctionTerms
from bidarena.mechanisms.position import COMPILED_CAPABILITIES, PositionAuction


class FirstPrice(PositionAuction):
    """Slots go in order of bid, and each winner pays its own bid.

    Args:
        reserve: The reserve price. The default is the scenario's.

    Raises:
        BidarenaError: If `reserve` is not a non-negative number.
    """

    capabilities = COMPILED_CAPABILITIES

    def get_position_rule(self, terms: AuctionTerms) -> PositionRule:
        """Return the position rule for `terms`, with first-price payments.

        Args:
            terms: The public terms of the market.
        """
        return super().get_position_rule(terms)._replace(first_price=True)
