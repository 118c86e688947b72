"""An agent's optional per-impression inputs: current values, and the last tick's outcomes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from bidarena.market.arrays import Float32Array, Int64Array, make_readonly
from bidarena.market.cpu.jit import borrow_array, kernel
from bidarena.market.cpu.ranking import get_bid_row
from bidarena.market.cpu.response import SigmaSource
from bidarena.market.cpu.settlement import CONVERTED, UNEXPOSED


class Impressions:
    """The current tick's impressions, as an agent's seats observe them.

    Args:
        values: The tick's values for all advertisers, as [advertiser, impression].
        rows: Each seat's row in `values`.
        sigma_source: The function that computes `sigmas` on first use.

    Attributes:
        values: The predicted conversion probabilities, as read-only float32 [seat, impression].
    """

    def __init__(self, values: Float32Array, rows: Int64Array, sigma_source: SigmaSource) -> None:
        self.values = make_readonly(values.take(rows, 0))
        self._rows, self._sigma_source = rows, sigma_source

    @cached_property
    def sigmas(self) -> Float32Array:
        """The standard deviation of each predicted value, with the shape of `values`."""
        return make_readonly(self._sigma_source(self._rows, self.values))


@dataclass(frozen=True)
class Record:
    """The outcomes of the previous tick. Each array is read-only, with shape [seat, impression].

    Attributes:
        values: The predicted conversion probability.
        bids: The seat's bid, or 0 once its budget excludes it from the auctions.
        least_winning_cost: The impression's least winning cost.
        price: The price of the slot won, whether or not the ad was exposed, or 0 without a slot.
        slot: The slot won, where 1 is the top slot and 0 is no slot.
        exposed: Whether the ad was exposed or, in a page market, clicked.
        converted: Whether the ad led to a conversion.
    """

    values: Float32Array
    bids: Float32Array
    least_winning_cost: Float32Array
    price: Float32Array
    slot: NDArray[np.int8]
    exposed: NDArray[np.bool_]
    converted: NDArray[np.bool_]


# Indices on the first axis of `OutcomeRecorder.float_fields` and of `OutcomeRecorder.flags`.
RECORD_VALUES, RECORD_BIDS, RECORD_LEAST_WINNING_COST, RECORD_PRICE = range(4)
RECORD_SLOT, RECORD_EXPOSED, RECORD_CONVERTED = range(3)


class OutcomeRecorder:
    """Buffers the `Record` of the seats in `columns`, for all impressions or for a sample.

    In a record with `width` columns, column j holds impression j x volume // width.
    """

    def __init__(self, columns: Int64Array, sample_size: int | None) -> None:
        self.columns, self._sample_size = columns, sample_size

    def start_tick(self, volume: int) -> None:
        """Allocate zeroed buffers for a tick of `volume` impressions."""
        shape = (len(self.columns), self._sample_size or volume)
        self.float_fields, self.flags = (
            np.zeros((4, *shape), float32),
            np.zeros((3, *shape), np.int8),
        )

    def get_record(self) -> Record:
        """Return read-only views of the buffers."""
        fields, flags = make_readonly(self.float_fields), make_readonly(self.flags)
        booleans = flags.view(np.bool_)
        return Record(
            fields[RECORD_VALUES], fields[RECORD_BIDS], fields[RECORD_LEAST_WINNING_COST],
            fields[RECORD_PRICE], flags[RECORD_SLOT], booleans[RECORD_EXPOSED],
            booleans[RECORD_CONVERTED],
        )  # fmt: skip


@kernel
def record_outcomes(
    fields: Float32Array,
    flags: NDArray[np.int8],
    record_rows: Int64Array,
    start: int,
    stop: int,
    slot_outcomes: NDArray[np.uint8],
    winners: NDArray[np.int32],
    prices: Float32Array,
    least_winning_cost: Float32Array,
    values: Float32Array,
    impression_bids: Float32Array,
    bid_rows: Int64Array,
    multipliers: Float32Array,
) -> None:
    """Write impressions `start` to `stop` to a recorder's buffers, `fields` and `flags`.

    `record_rows` maps each advertiser to its row in the buffers, or to -1 if it is not recorded.
    """
    fields, values = borrow_array(fields), borrow_array(values)
    impression_bids = borrow_array(impression_bids)
    volume, width = values.shape[1], fields.shape[2]
    first, last = -(-start * width // volume), -(-stop * width // volume)
    sampled = np.empty(last - first, np.uint64)
    for j in range(last - first):
        sampled[j] = (first + j) * volume // width - start
    for advertiser in range(len(record_rows)):
        row = record_rows[advertiser]
        if row >= 0:
            value_row = values[advertiser, start:]
            bid_row = get_bid_row(values, impression_bids, bid_rows, advertiser)[start:]
            out_values = fields[RECORD_VALUES, row, first:]
            out_bids = fields[RECORD_BIDS, row, first:]
            out_costs = fields[RECORD_LEAST_WINNING_COST, row, first:]
            for j in range(len(sampled)):
                out_values[j] = value_row[sampled[j]]
                out_bids[j] = bid_row[sampled[j]] * multipliers[advertiser]
                out_costs[j] = least_winning_cost[sampled[j]]
    for slot in range(len(winners)):
        for j in range(len(sampled)):
            winner = winners[slot, sampled[j]]
            if winner >= 0 and record_rows[winner] >= 0:
                row, outcome = record_rows[winner], slot_outcomes[slot, sampled[j]]
                fields[RECORD_PRICE, row, first + j] = prices[slot, sampled[j]]
                flags[RECORD_SLOT, row, first + j] = slot + 1
                flags[RECORD_EXPOSED, row, first + j] = outcome != UNEXPOSED
                flags[RECORD_CONVERTED, row, first + j] = outcome == CONVERTED
