"""Per-seat parameters and the traffic prior, which the rule-based agents share."""

from collections.abc import Sequence, Sized
from functools import cache

import numpy as np

from bidarena.errors import BidarenaError
from bidarena.market.arrays import Float64Array, make_readonly
from bidarena.market.auctionnet_tables import get_daily_curve
from bidarena.market.observation import Observation
from bidarena.utils.validation import check_float

PerSeat = float | Sequence[float]  # Seat s uses element s modulo the length of a sequence.
MAX_BID_RATIO = 16.0  # Multipliers stay within this factor of the target CPA.


def parse_per_seat(name: str, value: PerSeat, minimum: float = 0.0) -> Float64Array:
    """Validate the `value` of parameter `name`, and return it as a non-empty 1-D array."""
    elements = list(value) if isinstance(value, list | tuple | np.ndarray) else [value]
    if not elements:
        raise BidarenaError(f"`{name}` must be a number or a non-empty list, got {value!r}.")
    return np.array([check_float(name, element, minimum, 1e6) for element in elements])


def scale_target_cpa(ratios: Float64Array, obs: Observation) -> Float64Array:
    """Multiply each seat's target CPA by that seat's element of `ratios`."""
    return make_readonly(obs.target_cpa * ratios.take(obs.seat, mode="wrap"))


def check_seat_count(state: Sized, obs: Observation) -> None:
    """Raise unless `state` has one row per seat of `obs`, because kernels do not check bounds."""
    if len(state) != len(obs):
        raise BidarenaError(
            f"`obs` must have the {len(state)} seats of the last `reset`, got {len(obs)}. Agents "
            "cannot share an instance, so create the instance in your agent's `reset`."
        )


@cache
def get_cumulative_traffic(tick_count: int) -> Float64Array:
    """Return the fraction of a typical day's traffic before each tick, followed by 1.

    This curve is the agents' prior. They do not observe the scenario's actual curve.
    """
    return make_readonly(np.append(0, get_daily_curve(tick_count).cumsum()))
