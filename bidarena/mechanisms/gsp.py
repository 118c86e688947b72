"""The generalized second-price auction (Edelman, Ostrovsky and Schwarz 2007)."""

from bidarena.mechanisms.position import COMPILED_CAPABILITIES, PositionAuction


class GSP(PositionAuction):
    """Generalized second price: each slot pays the next highest bid, or the reserve.

    Args:
        reserve: The reserve price. The default is the scenario's.

    Raises:
        BidarenaError: If `reserve` is not a non-negative number.
    """

    capabilities = COMPILED_CAPABILITIES
