"""Utility-based GSP (Bachrach et al. 2014), with the GenAuction paper's rank score."""

from dataclasses import dataclass

from bidarena.market.cpu.pages.traffic import TYPICAL_PROPENSITY
from bidarena.market.mechanism import Allocation
from bidarena.market.page_auctions import PageAuctions
from bidarena.mechanisms.gsp import GSP
from bidarena.mechanisms.page_solvers.greedy import fill_pages
from bidarena.mechanisms.position import COMPILED_CAPABILITIES
from bidarena.utils.validation import check_float


@dataclass(frozen=True)
class UGSP(GSP):
    """GSP on bid x click rate + a weight x relevance. Without relevance, it is GSP.

    Args:
        reserve: The reserve price. The default is the scenario's.
        relevance_weight: The weight of relevance in the rank score, from -100 to 100, in units of
            a typical truthful eCPM (bid x click propensity).

    Raises:
        BidarenaError: If an argument is out of range.
    """

    relevance_weight: float = -0.3
    capabilities = COMPILED_CAPABILITIES

    def __post_init__(self) -> None:
        super().__post_init__()
        check_float("relevance_weight", self.relevance_weight, -100, 100)

    def clear_pages(self, auctions: PageAuctions) -> Allocation:
        """Fill each page of `auctions` greedily by rank score, and return the allocation.

        Args:
            auctions: The batch of pages.
        """
        terms = auctions.terms
        mean_ecpm = terms.target_cpa.mean() * terms.mean_value * TYPICAL_PROPENSITY
        weight = self.relevance_weight * mean_ecpm
        return fill_pages(auctions, self.get_position_rule(terms), weight)
