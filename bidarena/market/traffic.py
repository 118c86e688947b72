"""The `TrafficModel` protocol, and the validation of the impressions that a model returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from bidarena.errors import BidarenaError
from bidarena.market.arrays import (
    Float32Array,
    Float64Array,
    Int64Array,
    make_readonly,
    to_float32,
    to_numeric_array,
)
from bidarena.market.random import DayId
from bidarena.utils.introspection import USER_CODE_ERRORS, format_exception

VOLUME_AMPLITUDE = 0.4  # The generator scales a tick's base share by a factor from U(0.6, 1.4).


@dataclass(frozen=True, eq=False)
class TrafficSettings:
    """The part of a scenario that a traffic model may read.

    Attributes:
        advertisers: The number of advertisers.
        ticks: The number of ticks in a day.
        impressions: The nominal number of impressions in a day.
        shares: Each tick's base share of the day's impressions.
        category: Each advertiser's category.
        mean_value: The conversion probability around which advertisers' values are drawn.
        shared_value_spread: The sigma of a log-normal factor on all values of an impression.
        midday_shock: The factor on every third advertiser's values from midday on.
    """

    advertisers: int
    ticks: int
    impressions: int
    shares: Float64Array
    category: Int64Array
    mean_value: float
    shared_value_spread: float
    midday_shock: float

    def compute_max_volume(self, amplitude: float = VOLUME_AMPLITUDE) -> int:
        """Bound a tick's impressions when each share is scaled by 1 +- `amplitude`.

        Args:
            amplitude: The largest relative change of a tick's share of the day's impressions.
        """
        share = self.shares.max()
        max_share = share * (1 + amplitude)
        max_share /= max_share + (1 - share) * (1 - amplitude)
        return min(self.impressions, int(np.ceil(max_share * self.impressions)) + 1)


class TickTraffic(NamedTuple):
    """One tick's impressions, in the form that the kernels read.

    Attributes:
        values: Conversion probabilities from 0 to 1, as C-contiguous float32 of shape
            [advertiser, impression]. A model may reuse the buffer for the same day's next tick.
        mean_value: Each advertiser's mean of `values`.
    """

    values: Float32Array
    mean_value: Float64Array


TickSampler = Callable[[int], ArrayLike | TickTraffic]


@runtime_checkable
class TrafficModel(Protocol):
    """A generator of impressions for position auctions.

    A model may also define `get_max_volume(settings)`, the most impressions that it returns for
    one tick. The default is `settings.compute_max_volume()`.
    """

    def make_sampler(self, settings: TrafficSettings, day: DayId) -> TickSampler:
        """Return a function from a tick's index to that tick's values.

        The values have shape [advertiser, impression], and lie from 0 to 1. They must depend only
        on `settings`, `day` and the tick. An array is validated and copied. A `TickTraffic` is
        used as it is, which is faster.

        Args:
            settings: The scenario's traffic settings.
            day: The day to generate. `day.get_key(name)` gives a seed for a random generator.
        """


class DayTraffic:
    """One day of a traffic model. It holds only the current tick, which then stays in cache."""

    values: Float32Array  # [advertiser, impression]
    mean_value: Float64Array

    def __init__(
        self, model: TrafficModel, settings: TrafficSettings, max_volume: int, day: DayId
    ) -> None:
        self._advertiser_count, self._max_volume = settings.advertisers, max_volume
        try:
            self._sampler = model.make_sampler(settings, day)
        except USER_CODE_ERRORS as error:
            raise BidarenaError(
                f"`traffic`, at the start of day {day.day}, raised {format_exception(error)}"
            ) from error

    @property
    def volume(self) -> int:
        """The number of impressions in the current tick."""
        return self.values.shape[1]

    def load_tick(self, tick: int) -> None:
        """Set `values` and `mean_value` to those of `tick`.

        Raises:
            BidarenaError: If the model raises, or returns invalid values.
        """
        try:
            result = self._sampler(tick)
        except BidarenaError:
            raise
        except USER_CODE_ERRORS as error:
            raise _make_error(tick, f"raised {format_exception(error)}") from error
        if isinstance(result, TickTraffic):
            values = self._validate_shape(result.values, tick)
            self.values = make_readonly(np.ascontiguousarray(values, np.float32))
            self.mean_value = result.mean_value
            return
        # A copy, since the model may fill the same array again for another market's day.
        values = self._validate_shape(result, tick).copy()
        self.values, self.mean_value, invalid_row = to_float32(values, 1)
        if invalid_row >= 0:
            raise _make_error(
                tick, f"returned a value for advertiser {invalid_row} that is not from 0 to 1."
            )

    def _validate_shape(self, result: ArrayLike, tick: int) -> np.ndarray:
        values = to_numeric_array(result)
        if values is None or values.ndim != 2 or len(values) != self._advertiser_count:
            actual = type(result).__name__ if values is None else f"shape {values.shape}"
            expected = f"({self._advertiser_count}, impressions)"
            raise _make_error(tick, f"must return values of shape {expected}, got {actual}.")
        if values.shape[1] > self._max_volume:
            raise _make_error(
                tick,
                f"returned {values.shape[1]:,} impressions, above this scenario's limit of "
                f"{self._max_volume:,} a tick. Increase the scenario's `impressions`.",
            )
        return values


def _make_error(tick: int, problem: str) -> BidarenaError:
    return BidarenaError(f"`traffic`, at tick {tick}, {problem}")
