"""The ledger: every seat's totals for each tick, and their cumulative sums."""

from typing import Any

import numpy as np

from bidarena.market import totals as rows
from bidarena.market.arrays import Float64Array, Int64Array, make_readonly
from bidarena.market.cpu.jit import kernel

_MAX_MIN_BUDGET = 0.1  # AuctionNet's minimum budget.
_MIN_BUDGET_SHARE = 0.002  # It bounds the unspent share of a budget in a large unit of money.


def compute_min_budget(budget: Float64Array) -> Float64Array:
    """Return the remaining budget below which a seat stops bidding for the day."""
    return np.minimum(_MAX_MIN_BUDGET, _MIN_BUDGET_SHARE * budget)


class Ledger:
    """The totals of all seats of a simulator. A closed tick never changes, so views stay valid.

    Attributes:
        ticks: The number of ticks in a day.
        tick: The index of the current tick.
        budget: Each seat's budget.
        budget_left: Each seat's remaining budget at the start of the current tick.
        min_budget: The remaining budget below which each seat stops bidding.
        totals: The totals as [tick, row, seat]. The extra entry `totals[ticks]` stays 0.
        sums: The cumulative totals, where `sums[t]` is the sum over the ticks before t.
    """

    def __init__(self, ticks: int, budget: Float64Array) -> None:
        self.ticks, self.tick = ticks, 0
        self.budget, self.budget_left = budget, budget.copy()
        self.min_budget = compute_min_budget(budget)
        self.totals = np.zeros((ticks + 1, rows.TOTALS_ROW_COUNT, len(budget)))
        self.sums = np.zeros_like(self.totals)

    @property
    def current_totals(self) -> Float64Array:
        """The writable totals of the current tick, as [row, seat]."""
        return self.totals[self.tick]

    def close_tick(self) -> None:
        """Add the current tick to `sums`, update `budget_left`, and advance `tick`."""
        _accumulate_tick(self.totals, self.sums, self.tick, self.budget, self.budget_left)
        self.tick += 1

    def get_history(self, seats: Int64Array, ticks: int) -> History:
        """Copy the first `ticks` ticks of the columns `seats`."""
        return History(make_readonly(self.totals[:ticks].take(seats, axis=2)).transpose(1, 2, 0))

    def get_lazy_history(self, seats: Int64Array, ticks: int) -> History:
        """Return the result of `get_history`, but copy each row only when it is first read."""
        return History(_LazyRows(self.totals[:ticks], seats))


class _LazyRows(dict[int, Float64Array]):
    """Maps a row index to its [seat, tick] array, which is copied on first access."""

    def __init__(self, totals: Float64Array, seats: Int64Array) -> None:
        self._totals, self._seats = totals, seats

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the selected seats, so that a copy holds no opponent's totals."""
        return _LazyRows, (self._totals.take(self._seats, 2), np.arange(len(self._seats)))

    def __missing__(self, row: int) -> Float64Array:
        self[row] = make_readonly(self._totals[:, row].take(self._seats, 1)).T
        return self[row]


@kernel
def _accumulate_tick(
    totals: Float64Array,
    sums: Float64Array,
    tick: int,
    budget: Float64Array,
    budget_left: Float64Array,
) -> None:
    current, before, after = totals[tick], sums[tick], sums[tick + 1]
    for seat in range(len(budget)):
        volume = max(current[rows.VOLUME, seat], 1.0)
        current[rows.WIN_RATE, seat] = current[rows.WINS, seat] / volume
        current[rows.CONVERSION_RATE, seat] = current[rows.CONVERSIONS, seat] / volume
        for row in range(len(current)):
            after[row, seat] = before[row, seat] + current[row, seat]
        after[rows.SPEND, seat] = min(
            after[rows.SPEND, seat], budget[seat]
        )  # Removes rounding error.
        budget_left[seat] = budget[seat] - after[rows.SPEND, seat]


class TotalsRow:
    """A descriptor that reads `row` of the totals in its instance's attribute `table`."""

    def __init__(self, row: int, table: str = "_table") -> None:
        self._row, self._table = row, table

    def __get__(self, instance: object, owner: type | None = None) -> Float64Array:
        if instance is None:
            return self  # type: ignore[return-value]
        return getattr(instance, self._table)[self._row]


class History:
    """Per-tick totals. Each attribute is read-only, with shape [seat, tick].

    Attributes:
        volume: The number of impressions.
        mean_value: The mean predicted conversion probability of the impressions.
        multiplier: The bid multiplier or, with per-impression bids, mean bid / mean value.
        mean_bid: The mean bid over the impressions.
        wins: The number of slots won, whether or not the ads were exposed.
        spend: The sum of the payments.
        expected_conversions: The sum of the conversion probabilities of the exposed ads.
        conversions: The number of realized conversions.
        least_winning_cost: The mean least winning cost over the impressions.
    """

    volume = TotalsRow(rows.VOLUME)
    mean_value = TotalsRow(rows.MEAN_VALUE)
    multiplier = TotalsRow(rows.MULTIPLIER)
    mean_bid = TotalsRow(rows.MEAN_BID)
    wins = TotalsRow(rows.WINS)
    spend = TotalsRow(rows.SPEND)
    expected_conversions = TotalsRow(rows.EXPECTED_CONVERSIONS)
    conversions = TotalsRow(rows.CONVERSIONS)
    least_winning_cost = TotalsRow(rows.LEAST_WINNING_COST)

    def __init__(self, table: Float64Array | _LazyRows) -> None:
        self._table = table
