"""The top-k kernel that ranks each impression's bids for every position auction."""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int32, uint64
from numpy.typing import NDArray

from bidarena.market.arrays import Float32Array, Int64Array
from bidarena.market.cpu import jit
from bidarena.market.cpu.jit import borrow_array
from bidarena.market.random import fold_in

_BLOCK_SIZE = 512  # The number of impressions whose running top four bids fit in the L1 cache.
_TOP_SIZE = 8 * _BLOCK_SIZE  # The rows of `top`: four bids, three bidders and one upper bound.
_TIED = -2  # Stands for the bidder at a rank whose bid equals the next bid.
_BidArrays = tuple[Float32Array, Float32Array, Int64Array, Float32Array]  # Those of a `BidTable`.


class BidTable(NamedTuple):
    """One market's bids in one tick, stored as a multiplier and a row for each advertiser.

    Attributes:
        values: The values, with shape [advertiser, impression].
        impression_bids: The bids of the advertisers that bid per impression, as [row, impression].
        bid_rows: Each advertiser's row of `impression_bids`, or -1 for its row of `values`.
        multipliers: The factor on each advertiser's row. It is 0 for an inactive advertiser.
    """

    values: Float32Array
    impression_bids: Float32Array
    bid_rows: Int64Array
    multipliers: Float32Array


@jit.inline
def get_bid_row(
    values: Float32Array, impression_bids: Float32Array, bid_rows: Int64Array, advertiser: int
) -> Float32Array:
    """Return the row of a `BidTable` to which the multiplier of `advertiser` applies."""
    return values[advertiser] if bid_rows[advertiser] < 0 else impression_bids[bid_rows[advertiser]]


@jit.inline
def _insert_bid(bid: Any, bidder: Any, is_bounded: bool, upper_bound: int32, top: Any) -> Any:
    """Insert a bid into `top`, a tuple of the four highest bids and the first three bidders.

    The compiled code has no branch. Bids are held as their bits, because non-negative floats sort
    like their bits, which compare faster.
    """
    bid, bidder = jit.float_to_bits(bid), int32(bidder)
    bid = int32(0) if is_bounded & (bid >= upper_bound) else bid
    bid0, bid1, bid2, bid3, bidder0, bidder1, bidder2 = top
    return (
        max(bid0, bid),
        max(bid1, min(bid0, bid)),
        max(bid2, min(bid1, bid)),
        max(bid3, min(bid2, bid)),
        bidder if bid > bid0 else bidder0,
        (bidder0 if bid > bid0 else bidder) if bid > bid1 else bidder1,
        (bidder1 if bid > bid1 else bidder) if bid > bid2 else bidder2,
    )


@jit.inline
def _insert_block(
    table: _BidArrays, start: int, size: int, is_bounded: bool, top: NDArray[int32]
) -> None:
    """Insert the bids on `size` impressions from `start` into `top`, four advertisers at a time.

    If `is_bounded`, only bids below the ranks that are already filled are inserted.
    """
    values, impression_bids, bid_rows, multipliers = table
    n, last = _BLOCK_SIZE, len(multipliers) - 1
    for a in range(0, last + 1, 4):
        # An index past the last advertiser repeats that advertiser with a multiplier of 0.
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        row_a = get_bid_row(values, impression_bids, bid_rows, a)[start:]
        row_b = get_bid_row(values, impression_bids, bid_rows, b)[start:]
        row_c = get_bid_row(values, impression_bids, bid_rows, c)[start:]
        row_d = get_bid_row(values, impression_bids, bid_rows, d)[start:]
        multiplier_a, multiplier_b = multipliers[a], multipliers[b] * (b > a)
        multiplier_c, multiplier_d = multipliers[c] * (c > b), multipliers[d] * (d > c)
        for i in range(size):
            # fmt: off
            state = (top[i], top[n + i], top[2 * n + i], top[3 * n + i],
                     top[4 * n + i], top[5 * n + i], top[6 * n + i])
            upper_bound = top[7 * n + i] if is_bounded else int32(0)
            state = _insert_bid(row_a[i] * multiplier_a, a, is_bounded, upper_bound, state)
            state = _insert_bid(row_b[i] * multiplier_b, b, is_bounded, upper_bound, state)
            state = _insert_bid(row_c[i] * multiplier_c, c, is_bounded, upper_bound, state)
            state = _insert_bid(row_d[i] * multiplier_d, d, is_bounded, upper_bound, state)
            (top[i], top[n + i], top[2 * n + i], top[3 * n + i],
             top[4 * n + i], top[5 * n + i], top[6 * n + i]) = state
            # fmt: on


@jit.kernel
def rank_bids(
    values: Float32Array,
    impression_bids: Float32Array,
    bid_rows: Int64Array,
    multipliers: Float32Array,
    start: int,
    reserve: float,
    tie_break_key: uint64,
    tick: int,
    bidders: NDArray[int32],
    bids: Float32Array,
) -> None:
    """Rank the bids of a `BidTable` on the impressions from `start`, in descending order.

    The results go into `bidders` [slots, impression] and `bids` [slots + 1, impression]. A bid of
    0 or below `reserve` is ignored. An unfilled rank has bidder -1, and `reserve` as its bid. Each
    pass over the advertisers fills three ranks.
    """
    slots, impression_count = bidders.shape
    reserve_bits = jit.float_to_bits(float32(reserve))
    max_ignored_bits = max(int32(reserve_bits - 1), int32(0))
    values, impression_bids = borrow_array(values), borrow_array(impression_bids)
    table = (values, impression_bids, borrow_array(bid_rows), borrow_array(multipliers))
    bidders, bids = borrow_array(bidders), borrow_array(bids)
    top, n = jit.stack_alloc(_TOP_SIZE, int32), _BLOCK_SIZE
    for begin in range(0, impression_count, _BLOCK_SIZE):
        end = min(begin + _BLOCK_SIZE, impression_count)
        first, size = start + begin, end - begin
        for rank in range(0, slots, 3):
            top[: 4 * n] = max_ignored_bits
            top[4 * n : 7 * n] = -1
            if rank == 0:  # Inlined twice, because the upper bound costs a fifth of a pass.
                _insert_block(table, first, size, False, top)
            else:
                _insert_block(table, first, size, True, top)
            for k in range(min(4, slots + 1 - rank)):
                bid_bits, out_bids = top[k * n :], bids[rank + k, begin:end]
                for i in range(size):
                    out_bids[i] = jit.bits_to_float(max(bid_bits[i], reserve_bits))
            for k in range(min(3, slots - rank)):
                bidder, bid_bits, next_bits = top[(4 + k) * n :], top[k * n :], top[(k + 1) * n :]
                out_bidders = bidders[rank + k, begin:end]
                for i in range(size):
                    is_tied = (bid_bits[i] == next_bits[i]) & (bidder[i] >= 0)
                    out_bidders[i] = int32(_TIED) if is_tied else bidder[i]
            for i in range(size):
                top[7 * n + i] = top[2 * n + i]
    for rank in range(slots):
        rank_bidders, min_bidder = bidders[rank], int32(0)
        for i in range(impression_count):
            min_bidder = min(min_bidder, rank_bidders[i])
        if min_bidder == _TIED:
            _break_ties(
                table, start, reserve, fold_in(tie_break_key, tick), rank_bidders, bidders, bids
            )


@jit.kernel
def _break_ties(
    table: _BidArrays,
    start: int,
    reserve: float,
    tick_key: uint64,
    rank_bidders: NDArray[int32],
    bidders: NDArray[int32],
    bids: Float32Array,
) -> None:
    """Re-rank the impressions that are `_TIED` in `rank_bidders`, by (bid, random priority)."""
    values, impression_bids, bid_rows, multipliers = table
    slots, min_bid = len(bidders), float32(reserve)
    priorities, order = np.empty(slots + 2, uint64), np.empty(slots + 2, int32)
    top = np.empty(slots + 2, float32)
    for i in range(len(rank_bidders)):
        if rank_bidders[i] != _TIED:
            continue
        impression_key, ranked_count = fold_in(tick_key, start + i), 0
        for a in range(len(multipliers)):
            row, column = bid_rows[a], start + i
            bid = multipliers[a] * (values[a, column] if row < 0 else impression_bids[row, column])
            if bid < min_bid or bid == 0:
                continue
            priority, k = fold_in(impression_key, a), ranked_count
            while k and (bid > top[k - 1] or (bid == top[k - 1] and priority > priorities[k - 1])):
                top[k], priorities[k], order[k] = top[k - 1], priorities[k - 1], order[k - 1]
                k -= 1
            top[k], priorities[k], order[k] = bid, priority, a
            ranked_count = min(ranked_count + 1, slots + 1)
        for k in range(slots + 1):
            bids[k, i] = top[k] if k < ranked_count else min_bid
        for k in range(slots):
            bidders[k, i] = order[k] if k < ranked_count else -1
