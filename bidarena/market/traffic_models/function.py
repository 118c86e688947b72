"""Adapts a user's traffic function to the `TrafficModel` protocol."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bidarena.errors import BidarenaError
from bidarena.market.random import DayId, RandomStream
from bidarena.market.traffic import TickSampler, TrafficSettings
from bidarena.market.traffic_models.generator import sample_tick_volumes
from bidarena.utils.introspection import USER_CODE_ERRORS, format_exception


@dataclass(frozen=True)
class TrafficRequest:
    """The argument of a traffic function, which returns values as [advertiser, impression].

    Attributes:
        tick: The index of the tick to generate.
        ticks: The number of ticks in a day.
        advertisers: The number of advertisers.
        volume: The number of impressions that the built-in generator has in this tick.
        max_volume: The most impressions that the function may return.
    """

    tick: int
    ticks: int
    advertisers: int
    volume: int
    max_volume: int
    _key: int

    @cached_property
    def rng(self) -> np.random.Generator:
        """A random generator that is seeded by the day and the tick."""
        return np.random.default_rng([self._key, self.tick + 1])

    @cached_property
    def day_rng(self) -> np.random.Generator:
        """A random generator that is seeded by the day, and so starts the same in every tick."""
        return np.random.default_rng([self._key, 0])


@dataclass(frozen=True)
class FunctionTraffic:
    """Calls `function` with a `TrafficRequest` for each tick."""

    function: Callable[[TrafficRequest], ArrayLike]

    def make_sampler(self, settings: TrafficSettings, day: DayId) -> TickSampler:
        volumes = sample_tick_volumes(settings, day, settings.impressions).tolist()
        max_volume, key = settings.compute_max_volume(), int(day.get_key(RandomStream.VALUES))

        def sample_tick(tick: int) -> ArrayLike:
            request = TrafficRequest(
                tick, settings.ticks, settings.advertisers, volumes[tick], max_volume, key
            )
            try:
                return self.function(request)
            except USER_CODE_ERRORS as error:  # Caught here, to report the user's line.
                raise BidarenaError(
                    f"`traffic`, at tick {tick}, raised {format_exception(error)}"
                ) from error

        return sample_tick
