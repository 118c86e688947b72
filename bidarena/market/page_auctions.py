"""`PageAuctions`: a mechanism's input in a page market."""

from dataclasses import dataclass, replace
from typing import Never

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bidarena.errors import BidarenaError
from bidarena.market.arrays import Float32Array, Float64Array, Int64Array, make_readonly
from bidarena.market.cpu.pages.click_model import compute_click_rates, get_context_factors
from bidarena.market.cpu.pages.traffic import PageBatch
from bidarena.market.mechanism import AuctionBatch
from bidarena.market.page_rules import PageRules
from bidarena.market.random import fold_in_range
from bidarena.market.scenario import Scenario


@dataclass(frozen=True)
class PageAuctions(AuctionBatch):
    """A batch of page auctions.

    Tables have shape [candidate, page], and a winner is identified by its candidate row.

    Attributes:
        constraint_prices: The dual variables of the page constraints: the price per ad, per page
            with ads, per positively relevant ad and per negatively relevant ad.
    """

    _scenario: Scenario
    _pages: PageBatch
    _bids: Float32Array  # [page, candidate], per click.
    constraint_prices: Float64Array
    _tick: int
    _oracle: bool = False

    def __len__(self) -> int:
        return len(self._bids)

    def get_slice(self, start: int, stop: int) -> PageAuctions:
        """Return the batch of the pages from index `start` up to `stop`, exclusive.

        Args:
            start: The index of the first page.
            stop: The index after the last page.
        """
        return self.select_pages(slice(start, stop))

    def select_pages(self, pages: slice | Int64Array) -> PageAuctions:
        """Return the batch of the pages that the slice or index array `pages` selects.

        Args:
            pages: The indices of the pages within this batch.
        """
        return replace(self, _pages=self._pages.take(pages), _bids=make_readonly(self._bids[pages]))

    @property
    def rules(self) -> PageRules:
        """The scenario's page rules."""
        assert self._scenario.page is not None
        return self._scenario.page

    @property
    def category(self) -> Int64Array:
        """The category of each advertiser, indexed by advertiser and not by candidate row."""
        return self._scenario.category

    @property
    def excluded(self) -> NDArray[np.bool_]:
        """Whether two advertisers may not share a page, with shape [advertiser, advertiser]."""
        return self._scenario.excluded

    @property
    def candidates(self) -> NDArray[np.int16]:
        """The advertiser of each candidate row, or -1 for an unused row."""
        return self._pages.ads.T

    @property
    def bids(self) -> Float32Array:
        """The bid per click of each candidate. 0 means no bid."""
        return self._bids.T

    @property
    def values(self) -> Float32Array:
        """The conversion probability per click of each candidate."""
        return self._pages.values.T

    @property
    def propensity(self) -> Float32Array:
        """The click propensity q of each candidate, before position and context effects."""
        return self._pages.propensity.T

    @property
    def relevance(self) -> Float32Array:
        """The relevance of each candidate to the query, from -1 to 1."""
        return self._pages.relevance.T

    @property
    def features(self) -> Float32Array:
        """The cosine and sine of the query's topic and the user's click tendency, as [3, page]."""
        angle = np.float32(2 * np.pi) * self._pages.topic
        return make_readonly(np.array([np.cos(angle), np.sin(angle), self._pages.user]))

    @property
    def tie_break_keys(self) -> NDArray[np.uint64]:
        """Each page's random key. `lots` holds these keys folded with each advertiser's number."""
        return self._pages.tie_break_keys

    @property
    def lots(self) -> NDArray[np.uint64]:
        """The random tie-break key of each candidate. The higher key wins a tie."""
        table = fold_in_range(self._pages.tie_break_keys.copy(), 0, self._scenario.advertisers)
        return make_readonly(np.take_along_axis(table, self._pages.ads, axis=1).T)

    def click_rates(self, winners: ArrayLike) -> Float64Array:
        """Compute the true click rates of any allocation of these pages.

        Args:
            winners: Candidate rows as [slot, page], with -1 for an empty slot.

        Returns:
            The click probabilities, with shape [slot, page].

        Raises:
            BidarenaError: If the mechanism does not set `oracle = True`, or `winners` is invalid.
        """
        if not self._oracle:
            raise BidarenaError("`click_rates` requires a mechanism with `oracle = True`.")
        rows, row_count = np.asarray(winners), self._bids.shape[1]
        is_valid = rows.shape[1:] == (len(self),) and len(rows) <= self.slots
        if not (is_valid and rows.dtype.kind == "i" and ((rows >= -1) & (rows < row_count)).all()):
            raise BidarenaError(
                f"`winners` must be integers from -1 to {row_count - 1} of shape (at most "
                f"{self.slots}, {len(self)}), got {rows.dtype} values of shape {rows.shape}."
            )
        return compute_true_click_rates(self, rows.astype(np.int32, order="C"))

    def rank(self, *_: object, **__: object) -> Never:
        """Raise a `BidarenaError`, since a ranking by bid alone does not give a valid page."""
        raise BidarenaError(
            "`rank()` is only for position markets: it ignores the relevance floor, exclusions and "
            "constraint prices, which apply to every page."
        )


def compute_true_click_rates(auctions: PageAuctions, winners: NDArray[np.int32]) -> Float64Array:
    """Compute the click rates of valid `winners` as [slot, page], without the oracle check."""
    pages, factors = auctions._pages, get_context_factors(auctions.rules.context)
    candidates = pages.ads, pages.propensity, pages.relevance
    return compute_click_rates(winners, *candidates, auctions.category, auctions.reach, factors)
