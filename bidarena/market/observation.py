"""`Observation`: the state of an agent's seats at the start of a tick."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bidarena.market.arrays import Float32Array, Float64Array, Int64Array, make_readonly
from bidarena.market.features import compute_auctionnet_features, compute_scaled_features
from bidarena.market.ledger import History, Ledger, TotalsRow
from bidarena.market.random import (
    DayId,
    RandomStream,
    fold_in_range,
    generate_random_bits,
    to_normal_array,
    to_uniform_array,
)
from bidarena.market.totals import CONVERSIONS, EXPECTED_CONVERSIONS, MEAN_VALUE, SPEND, VOLUME
from bidarena.utils.validation import check_int


@dataclass(frozen=True)
class Seats:
    """A subset of a simulator's seats. Each array has one element per seat.

    Attributes:
        columns: The seat's column in the ledger.
        advertiser: The seat's advertiser number within its market.
        category: The advertiser's category.
        budget: The campaign's budget.
        target_cpa: The campaign's target CPA.
        key: The seat's private random key for the day.
        market_scale: The fields of the `MarketScale` of the seat's market, as [seat, field].
    """

    columns: Int64Array
    advertiser: Int64Array
    category: Int64Array
    budget: Float64Array
    target_cpa: Float64Array
    key: NDArray[np.uint64]
    market_scale: Float64Array

    @property
    def market_cpa(self) -> Float64Array:
        """The median target CPA of each seat's market."""
        return self.market_scale[:, 0]

    def select_rows(self, rows: Int64Array) -> Seats:
        """Return a read-only copy of the seats at the indices `rows`."""
        return Seats(*(make_readonly(array[rows]) for array in vars(self).values()))


def make_seat_keys(day: DayId, advertisers: int) -> NDArray[np.uint64]:
    """Derive the private random key of each advertiser on `day`."""
    return generate_random_bits(day.get_key(RandomStream.AGENT_KEYS), 1, advertisers)[0]


class Observation:
    """The state of an agent's seats at the start of a tick. It remains valid after that tick.

    Every array is read-only, and has one element per seat.

    Args:
        ledger: The day's totals, from which the observation is derived.
        seats: The observed seats.
        tick: The tick to observe. The default is the ledger's current tick.

    Attributes:
        tick: The index of the current tick, from 0.
        ticks: The number of ticks in a day.
        seat: The seat's advertiser number within its market.
        category: The advertiser's category.
        key: The seat's private 64-bit key for the day, suitable as a random seed.
        budget: The budget for the day.
        target_cpa: The target cost per conversion.
        volume: The number of impressions in the current tick.
        mean_value: The mean predicted conversion probability in the current tick.
        spend: The spend before the current tick.
        conversions: The realized conversions before the current tick.
        expected_conversions: The expected conversions before the current tick.
    """

    volume = TotalsRow(VOLUME, "_current")
    mean_value = TotalsRow(MEAN_VALUE, "_current")
    spend = TotalsRow(SPEND, "_cumulative")
    conversions = TotalsRow(CONVERSIONS, "_cumulative")
    expected_conversions = TotalsRow(EXPECTED_CONVERSIONS, "_cumulative")

    def __init__(self, ledger: Ledger, seats: Seats, tick: int | None = None) -> None:
        self._ledger, self._seats = ledger, seats
        self.tick, self.ticks = ledger.tick if tick is None else tick, ledger.ticks
        self.seat, self.category, self.key = seats.advertiser, seats.category, seats.key
        self.budget, self.target_cpa = seats.budget, seats.target_cpa
        self._current = make_readonly(ledger.totals[self.tick].take(seats.columns, 1))
        self._cumulative = make_readonly(ledger.sums[self.tick].take(seats.columns, 1))

    def __len__(self) -> int:
        return len(self.seat)

    def at(self, tick: int) -> Observation:
        """Return the observation of the same seats at an earlier tick.

        Args:
            tick: A tick index from 0 to the current tick.

        Returns:
            The observation at the start of `tick`.

        Raises:
            BidarenaError: If `tick` is out of range.
        """
        return Observation(self._ledger, self._seats, check_int("tick", tick, 0, self.tick))

    @property
    def time_left(self) -> float:
        """The fraction of the day's ticks that remain, including the current tick."""
        return (self.ticks - self.tick) / self.ticks

    @property
    def budget_left(self) -> Float64Array:
        """The remaining budget of each seat."""
        return make_readonly(self.budget - self.spend)

    @cached_property
    def history(self) -> History:
        """The totals of every past tick. Each array has shape [seat, tick]."""
        return self._ledger.get_lazy_history(self._seats.columns, self.tick)

    @property
    def last(self) -> History:
        """The totals of the previous tick, or zeros at tick 0. Each array has shape [seat]."""
        if self.tick == 0:
            return History(make_readonly(np.zeros_like(self._current)))
        totals = self._ledger.totals[self.tick - 1]
        return History(make_readonly(totals.take(self._seats.columns, 1)))

    @property
    def features(self) -> Float64Array:
        """AuctionNet's 16 state features, with shape [seat, 16]."""
        state = self._ledger.totals, self._ledger.sums, self.tick, self._seats.columns
        return make_readonly(compute_auctionnet_features(*state, self.budget))

    @property
    def scaled(self) -> Float32Array:
        """The 16 scaled features that the environments use by default, with shape [seat, 16]."""
        return self._compute_scaled(None)

    def _compute_scaled(self, training_cpa: float | None) -> Float32Array:
        """Return `scaled`, with money converted to a market whose median is `training_cpa`."""
        state = self._ledger.totals, self._ledger.sums, self.tick, self._seats.columns
        campaigns = self.budget, self.target_cpa, self._seats.market_cpa
        return make_readonly(compute_scaled_features(*state, *campaigns, training_cpa or 0.0))

    def uniform(self, draw: int = 0) -> Float64Array:
        """Sample a private uniform variate, determined by the day, seat, tick and `draw`.

        Args:
            draw: An index from 0 to 2^32 - 1. Different indices give independent samples.

        Returns:
            One sample from the open interval (0, 1) per seat.

        Raises:
            BidarenaError: If `draw` is out of range.
        """
        return to_uniform_array(self._generate_bits(draw))[:, 0]

    def normal(self, draw: int = 0) -> Float64Array:
        """Sample a private standard normal variate, which is independent of `uniform`.

        Args:
            draw: An index from 0 to 2^32 - 1. Different indices give independent samples.

        Returns:
            One sample per seat.

        Raises:
            BidarenaError: If `draw` is out of range.
        """
        return self.normals(1, draw)[:, 0]

    def normals(self, count: int, draw: int = 0) -> Float64Array:
        """Sample several private standard normal variates per seat.

        Args:
            count: The number of samples per seat, from 1 to 10^7.
            draw: An index from 0 to 2^32 - 1. Different indices give independent samples.

        Returns:
            The samples as [seat, count]. The first column equals `normal(draw)`.

        Raises:
            BidarenaError: If `count` or `draw` is out of range.
        """
        count = check_int("count", count, 1, 10**7)
        return to_normal_array(fold_in_range(self._generate_bits(draw)[:, 0].copy(), 0, count))

    def _generate_bits(self, draw: int) -> NDArray[np.uint64]:
        counter = (self.tick << 32) + check_int("draw", draw, 0, 2**32 - 1)
        return fold_in_range(self.key.copy(), counter, 1)
