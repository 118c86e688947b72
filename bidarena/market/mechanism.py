"""The `Mechanism` protocol, its input for position auctions, and its output."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bidarena.market.arrays import Float32Array, Float64Array, make_readonly
from bidarena.market.cpu.ranking import BidTable, rank_bids
from bidarena.market.random import fold_in_range, generate_random_bits
from bidarena.market.scenario import MAX_SLOTS, Scenario
from bidarena.market.terms import AuctionTerms
from bidarena.utils.validation import check_float, check_int


class Ranking(NamedTuple):
    """Each impression's highest bids, in descending order.

    Attributes:
        bidders: The advertisers as [slots, impression], or -1 where too few bids reach the reserve.
        bids: The bids as [slots + 1, impression], or the reserve where too few bids reach it.
    """

    bidders: NDArray[np.int32]
    bids: Float32Array


class Allocation(NamedTuple):
    """The winner and the price of each slot. The lowest slots may be omitted.

    Attributes:
        winners: Integers of shape [slot, impression]: the winning advertiser or, on pages, the
            winning candidate's row. -1 marks an empty slot.
        prices: The price per exposure or, on pages, per click, with the shape of `winners`.
        least_winning_cost: The least winning cost of each impression, which agents observe. The
            default is the highest bid below the top `len(winners)`, and at least the reserve.
    """

    winners: ArrayLike
    prices: ArrayLike
    least_winning_cost: ArrayLike | None = None


class PositionRule(NamedTuple):
    """An auction that fills slots in order of bid, and so can be replayed from its top bids.

    Attributes:
        slots: The number of slots sold.
        reserve: The reserve price.
        first_price: Whether a winner pays its bid, instead of the next highest bid or the reserve.
    """

    slots: int
    reserve: float
    first_price: bool = False


@dataclass(frozen=True)
class Capabilities:
    """The properties that a mechanism declares in its `capabilities` attribute.

    The last two fields are guarantees about one class's code, so a subclass does not inherit them.

    Attributes:
        supports_positions: Whether `clear` accepts `Auctions`.
        supports_pages: Whether `clear` accepts `PageAuctions`.
        skips_validation: Whether the simulator may skip validating the allocations. `clear` must
            then return valid, C-contiguous int32 winners and float32 prices and, for position
            auctions, the float32 `least_winning_cost`.
        is_thread_safe: Whether several threads may call `clear` at once.
    """

    supports_positions: bool = True
    supports_pages: bool = True
    skips_validation: bool = False
    is_thread_safe: bool = False


class AuctionBatch:
    """The scenario properties that `Auctions` and `PageAuctions` both expose to a mechanism."""

    _scenario: Scenario

    @property
    def terms(self) -> AuctionTerms:
        """The public terms of the market."""
        return self._scenario.terms

    @property
    def slots(self) -> int:
        """The number of ad slots of one impression."""
        return self._scenario.slots

    @property
    def reserve(self) -> float:
        """The scenario's reserve price, rounded to float32 like the bids."""
        return float(np.float32(self._scenario.reserve))

    @property
    def reach(self) -> Float64Array:
        """Each slot's exposure probability or, on pages, its position weight."""
        return self._scenario.reach

    @property
    def target_cpa(self) -> Float64Array:
        """Each advertiser's target CPA."""
        return self._scenario.target_cpa


@dataclass
class Auctions(AuctionBatch):
    """A batch of position auctions, one per impression.

    Its arrays are read-only, and are valid only during the call to `Mechanism.clear`.
    """

    _scenario: Scenario
    _table: BidTable
    _key: np.uint64
    _tick: int
    _start: int
    _stop: int
    _last_reserve: float | None = None  # The reserve of the last call to `rank`.

    def __len__(self) -> int:
        return self._stop - self._start

    def get_slice(self, start: int, stop: int) -> Auctions:
        """Return the batch of the impressions from index `start` up to `stop`, exclusive.

        Args:
            start: The index of the first impression.
            stop: The index after the last impression.
        """
        offset = self._start
        return replace(self, _start=offset + start, _stop=offset + stop, _last_reserve=None)

    @property
    def eligible(self) -> NDArray[np.bool_]:
        """Whether each advertiser bids: False for an exhausted budget or a multiplier of 0."""
        return make_readonly(self._table.multipliers > 0)

    @property
    def values(self) -> Float32Array:
        """The predicted conversion probabilities, with shape [advertiser, impression]."""
        return self._table.values[:, self._start : self._stop]

    @cached_property
    def bids(self) -> Float32Array:
        """The bids, with shape [advertiser, impression]. 0 means no bid, as when not `eligible`."""
        _, impression_bids, rows, multipliers = self._table
        bids = self.values * multipliers[:, None]
        for advertiser in np.flatnonzero((rows >= 0) & (multipliers > 0)):
            bids[advertiser] = impression_bids[rows[advertiser], self._start : self._stop]
        return make_readonly(bids)

    @cached_property
    def lots(self) -> NDArray[np.uint64]:
        """Random tie-break keys, with shape [advertiser, impression]. The higher key wins a tie."""
        tick_key = fold_in_range(np.array([self._key]), self._tick, 1)[0, 0]
        keys = generate_random_bits(tick_key, len(self), len(self._table.multipliers), self._start)
        return make_readonly(keys.T)

    def rank(self, slots: int | None = None, reserve: float | None = None) -> Ranking:
        """Find the highest bids of each impression, breaking ties by `lots`.

        Args:
            slots: The number of bidders to rank. The default is the scenario's number of slots.
            reserve: The minimum bid that is ranked. The default is the scenario's reserve price.

        Returns:
            The top `slots` bidders and the top `slots + 1` bids.

        Raises:
            BidarenaError: If `slots` is not an integer from 1 to 100, or `reserve` is negative.
        """
        slots = self._scenario.slots if slots is None else slots
        if type(slots) is not int or not 0 < slots <= MAX_SLOTS:
            slots = check_int("slots", slots, 1, MAX_SLOTS)
        reserve = self._scenario.reserve if reserve is None else check_float("reserve", reserve)
        self._last_reserve, size = reserve, self._stop - self._start
        bidders, bids = np.empty((slots, size), np.int32), np.empty((slots + 1, size), np.float32)
        rank_bids(*self._table, self._start, reserve, self._key, self._tick, bidders, bids)
        return Ranking(bidders, bids)


class Mechanism(Protocol):
    """A pure function from a batch of bids to winners and prices.

    A plain function with the signature of `clear` is also accepted as a mechanism.

    The result for an impression must not depend on the rest of the batch or on earlier calls. The
    simulator splits a tick into batches of any size, and clears impressions again when a budget
    is exhausted.

    Four members are optional:

    - `capabilities`, a `Capabilities`, declares the supported auction types and the guarantees
      that allow faster execution. By default both types are accepted, every allocation is
      validated, and `clear` is called from one thread at a time.
    - `oracle`, if true, permits calls to `PageAuctions.click_rates`, the true click rates.
    - `get_position_rule(terms)` returns the `PositionRule` that `clear` implements under the given
      `AuctionTerms`. It enables the `replay` protocol and the hindsight oracle. A subclass inherits
      the rule unless it overrides `clear`, in which case it must define the method again.
    - `get_trained_for(terms)` returns the name of the scenario on which the weights used under the
      given `AuctionTerms` were trained. Results show that name.
    """

    def clear(self, auctions: Any) -> Allocation:
        """Allocate and price the slots of a batch.

        Args:
            auctions: `Auctions` or, in a page market, `PageAuctions`. An implementation may
                annotate only the type that it supports.

        Returns:
            The allocation. Each winner must have made a bid, may win at most one slot of an
            impression, and must pay from 0 to its bid.
        """


MechanismLike = Mechanism | Callable[[Any], Allocation]
