"""The first pass over raw logs, which packs rows in any order into groups by period and tick."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bidarena.data.formats.auctionnet import schema
from bidarena.data.tabular.external_sort import ExternalSorter, group_indices
from bidarena.data.tabular.schema import RowBatch
from bidarena.errors import BidarenaError
from bidarena.market.arrays import Float64Array, Int64Array
from bidarena.market.cpu.jit import kernel
from bidarena.market.scenario import MAX_ADVERTISERS, MAX_TICKS

_ROW_FIELDS = {
    "u4": ("impression",),
    "f4": ("value", "sigma", "bid", "offered_bid", "cost", "least_winning_cost"),
    "u2": ("advertiser",),
    "u1": ("slot", "won", "exposed", "converted"),
}
_ROW_DTYPE = np.dtype([(name, t) for t, names in _ROW_FIELDS.items() for name in names], align=True)

# A campaign's state: the columns that are equal in all of an advertiser's rows of one tick. The
# first three are constant over the day.
STATE_COLUMNS = ("advertiserCategoryIndex", "budget", "CPAConstraint", "remainingBudget", "isEnd")

# Indices into `RowBatch.values`, as constants that the kernel can compile in.
_get_index = schema.RAW_LOG.column_names.index
_STATE_INDICES = tuple(map(_get_index, STATE_COLUMNS))
_ADVERTISER, _IMPRESSION, _VALUE = map(_get_index, ("advertiserNumber", "pvIndex", "pValue"))
_SIGMA, _BID, _OFFERED_BID, _WON = map(_get_index, ("pValueSigma", "bid", "offeredBid", "xi"))
_SLOT, _COST, _EXPOSED = map(_get_index, ("adSlot", "cost", "isExposed"))
_CONVERTED, _LEAST_WINNING_COST = map(_get_index, ("conversionAction", "leastWinningCost"))


@dataclass
class Period:
    """The summary of one logged day that stays in memory while its rows are on disk.

    Attributes:
        number: The value of `deliveryPeriodIndex`.
        files: The files that contain its rows, as an ordered set.
        advertisers: For each tick, the numbers of the advertisers that have rows, in order.
        states: For each tick, `STATE_COLUMNS` of those advertisers, as [advertiser, column].
        slot_count: The highest value of `adSlot`.
        min_price: The lowest value of `leastWinningCost`.
        min_price_rows: The number of rows that have that value.
        metadata: The market's rules, if a file states them.
    """

    number: int
    files: dict[str, None] = field(default_factory=dict)
    advertisers: dict[int, Int64Array] = field(default_factory=dict)
    states: dict[int, Float64Array] = field(default_factory=dict)
    slot_count: int = 0
    min_price: float = np.inf
    min_price_rows: int = 0
    metadata: schema.LogMetadata | None = None

    def __str__(self) -> str:
        return f"{' and '.join(list(self.files)[:3])}, period {self.number}"

    def add_prices(self, prices: Float64Array) -> None:
        """Update `min_price` and `min_price_rows` with more values of `leastWinningCost`."""
        if (lowest := float(prices.min())) < self.min_price:
            self.min_price, self.min_price_rows = lowest, 0
        if lowest == self.min_price:
            self.min_price_rows += int(np.count_nonzero(prices == lowest))


class RawLogReader:
    """Collects the rows of raw logs in `directory`, and summarizes each day in `periods`."""

    def __init__(self, directory: Path) -> None:
        self._sorter = ExternalSorter(directory, _ROW_DTYPE)
        self.periods: dict[int, Period] = {}

    def add_batch(self, batch: RowBatch, file: Path) -> None:
        """Store the rows of `batch`, and check that they agree with earlier rows on the states."""
        keys = batch["deliveryPeriodIndex"].astype(np.int64) * MAX_TICKS
        keys += batch["timeStepIndex"].astype(np.int64)
        # One tick's states by advertiser number. An absent advertiser is NaN.
        states = np.full((MAX_ADVERTISERS + 1, len(STATE_COLUMNS)), np.nan)
        slot_count = int(batch["adSlot"].max())
        for key, indices in group_indices(keys):
            number, tick = divmod(key, MAX_TICKS)
            period = self.periods.setdefault(number, Period(number))
            period.files[str(file)], period.slot_count = None, max(period.slot_count, slot_count)
            if (text := batch.metadata.get(schema.METADATA_KEY)) is not None:
                period.metadata = schema.parse_log_metadata(text, file)
            if tick in period.states:
                states[period.advertisers[tick]] = period.states[tick]
            rows = np.empty(len(indices), _ROW_DTYPE)
            index, column = _pack_rows(batch.values, indices, states, rows)
            if index >= 0:
                advertiser, name = int(batch["advertiserNumber"][index]), STATE_COLUMNS[column]
                raise BidarenaError(
                    f"{batch.locate_row(index)}: `{name}` is {batch[name][index]:g}, but an "
                    f"earlier row of advertiser {advertiser} in period {number}, tick {tick} has "
                    f"{states[advertiser, column]:g}."
                )
            period.advertisers[tick] = advertisers = np.flatnonzero(~np.isnan(states[:, 0]))
            period.states[tick], states[advertisers] = states[advertisers], np.nan
            period.add_prices(batch["leastWinningCost"][indices])
            self._sorter.append_rows(key, rows)

    def pop_rows(self, period: Period, tick: int) -> NDArray[Any]:
        """Return the packed rows of one tick, and delete them from disk."""
        key = period.number * MAX_TICKS + tick
        return self._sorter.pop_rows(key) if tick in period.states else np.empty(0, _ROW_DTYPE)


@kernel
def _pack_rows(
    values: Float64Array, indices: Int64Array, states: Float64Array, rows: NDArray[Any]
) -> tuple[int, int]:
    """Copy the rows at `indices` of `values`, which is [column, row], to `rows` and `states`.

    Returns:
        The index of the first row that contradicts `states`, and the column of `states`. The
        index is -1 if no row does.
    """
    for output_index in range(len(indices)):
        i, row = indices[output_index], rows[output_index]
        advertiser = int(values[_ADVERTISER, i])
        for column in range(len(_STATE_INDICES)):
            previous, current = states[advertiser, column], values[_STATE_INDICES[column], i]
            if previous != current:
                if not np.isnan(previous):
                    return i, column
                states[advertiser, column] = current
        bid, offered_bid = values[_BID, i], values[_OFFERED_BID, i]
        bid = 0.0 if np.isnan(bid) else bid  # An empty cell means no bid.
        row["advertiser"], row["impression"] = advertiser, values[_IMPRESSION, i]
        row["value"], row["sigma"] = values[_VALUE, i], values[_SIGMA, i]
        row["bid"], row["offered_bid"] = bid, bid if np.isnan(offered_bid) else offered_bid
        row["won"], row["slot"], row["cost"] = values[_WON, i], values[_SLOT, i], values[_COST, i]
        row["exposed"], row["converted"] = values[_EXPOSED, i], values[_CONVERTED, i]
        row["least_winning_cost"] = values[_LEAST_WINNING_COST, i]
    return -1, 0
