"""`RecordedDay`: the data needed to replay any one seat of a day."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy import int32
from numpy.typing import NDArray

from bidarena.errors import BidarenaError
from bidarena.market.arrays import Float32Array, Float64Array, Int64Array, make_readonly
from bidarena.market.cpu.jit import inline, kernel
from bidarena.market.cpu.response import ResponseModel
from bidarena.market.mechanism import PositionRule
from bidarena.market.random import DayId
from bidarena.market.scale import MarketScale


@dataclass(frozen=True)
class RecordedTick:
    """The read-only arrays of one tick. The field names are stored as column names.

    The ranking has one more row than an auction needs, so that it is still complete after the
    replayed seat's bid is removed.

    Attributes:
        values: The predicted conversion probabilities, as [advertiser, impression].
        mean_value: Each advertiser's mean of `values`.
        bids: The highest bids, padded with the reserve price, as [slots + 2, impression].
        bidders: The advertisers that made those bids, or -1, as [slots + 1, impression].
        least_winning_cost: Each impression's least winning cost.
        seen: Each impression's exposure depth: the number of top slots that the user is exposed to.
        known: The logged conversions as [slot, impression], each encoded as 2 x advertiser +
            converted, or -1 if none was logged. A simulated day has no rows.
        sigmas: The logged standard deviations of `values`, or None for a simulated day.
    """

    values: Float32Array
    mean_value: Float64Array
    bids: Float32Array
    bidders: NDArray[int32]
    least_winning_cost: Float32Array
    seen: NDArray[np.int8]
    known: NDArray[int32]
    sigmas: Float32Array | None = None

    @cached_property
    def leave_one_out_costs(self) -> Float64Array:
        """For each advertiser, the sum of least winning costs without that advertiser's bids."""
        return _sum_costs_without(self.bids, self.bidders, len(self.values))


@dataclass(frozen=True, eq=False)
class RecordedDay:
    """The campaigns, user responses and top bids of one simulated or logged day.

    Attributes:
        id: The identifier that keys the day's random outcomes.
        advertiser: The advertiser number of each row. A log may use arbitrary numbers.
        category: The category of each row.
        budget: The budget of each row.
        target_cpa: The target CPA of each row.
        response: The model of exposures and conversions.
        rule: The auction rule, or None if the auctions cannot be replayed from the top bids.
        ticks: The recorded ticks, in order.
    """

    id: DayId
    advertiser: Int64Array
    category: Int64Array
    budget: Float64Array
    target_cpa: Float64Array
    response: ResponseModel
    rule: PositionRule | None
    ticks: Sequence[RecordedTick]

    @cached_property
    def market_scale(self) -> MarketScale:
        """The day's median target CPA and conversions per advertiser."""
        conversions = sum(len(tick.seen) * tick.mean_value.sum() for tick in self.ticks)
        target_cpa = float(np.median(self.target_cpa))
        return MarketScale(target_cpa, float(conversions) / len(self.budget) ** 2)

    @property
    def reach(self) -> Float64Array:
        """The exposure probability of each slot that `rule` sells."""
        assert self.rule is not None
        return self.response.reach[: self.rule.slots].astype(float)

    def adapt_to_protocol(self, protocol: str) -> RecordedDay:
        """Return the day in the form that `protocol`, "replay" or "threshold", simulates.

        "threshold" replays a single slot, which is always exposed, against the least winning cost.

        Raises:
            BidarenaError: If `protocol` is "replay" and the day has no `rule`.
        """
        if protocol != "threshold":
            if self.rule is None:
                raise BidarenaError(
                    "`protocol='replay'` requires a built-in position auction and, for a log, "
                    "every advertiser's bids. Use 'threshold' or, on simulated days, 'live'."
                )
            return self
        ticks = [
            replace(
                tick,
                bids=make_readonly(np.tile(tick.least_winning_cost, (3, 1))),
                bidders=make_readonly(np.full((2, len(tick.seen)), -1, int32)),
                seen=make_readonly(np.ones_like(tick.seen)),
            )
            for tick in self.ticks
        ]
        response = self.response.copy_with_full_exposure()
        return replace(self, response=response, rule=PositionRule(1, 0.0), ticks=ticks)


@inline
def find_rank(bidders: NDArray[int32], advertiser: Any, i: Any) -> int:
    """Return the rank of `advertiser` in impression `i`, or `len(bidders)` if it is unranked."""
    rank = len(bidders)
    for k in range(len(bidders)):
        rank = k if bidders[k, i] == advertiser else rank
    return rank


@inline
def get_competing_bid(bids: Float32Array, excluded_rank: int, k: int, i: Any) -> Any:
    """Return the `k`-th highest bid (from 0) of impression `i`, skipping `excluded_rank`."""
    return bids[np.uint64(k + (k >= excluded_rank)), i]


@inline
def select_contested(
    amounts: Float32Array, multiplier: Any, floor: Float32Array, out: NDArray[np.uint32]
) -> int:
    """Write to `out` each index where `amounts` x `multiplier` >= `floor`. Return their number."""
    index_count = np.uint64(0)
    for i in range(len(amounts)):
        out[index_count] = i
        index_count += np.uint64(amounts[i] * multiplier >= floor[i])
    return np.int64(index_count)  # type: ignore[return-value]


@kernel
def _sum_costs_without(bids: Float32Array, bidders: NDArray[int32], row_count: int) -> Float64Array:
    slots, change, total = len(bidders) - 1, np.zeros(row_count), 0.0
    for i in range(bids.shape[1]):
        total += bids[slots, i]
        difference = np.float64(bids[slots + 1, i]) - bids[slots, i]
        for k in range(slots + 1):
            if bidders[k, i] >= 0:
                change[np.uint64(bidders[k, i])] += difference
    return change + total
