"""PID control of spend and CPA.

There are two errors. Both are fractions of the day's spend, and positive if spend can increase:

    budget: fraction of traffic left x ln(fraction of budget left / fraction of traffic left)
    CPA:    (CPA limit x expected conversions - spend) / projected spend of the day

The controller's error e is the smaller of the two, so the tighter constraint determines the bid.
It is divided by (fraction of traffic left) ^ urgency, because a late error has less time to be
corrected. With time measured as the fraction of traffic elapsed,

    multiplier = target CPA x start x exp(kp x e + ki x integral of e + kd x derivative of e)
"""

import math

import numpy as np

from bidarena.agents.rule_based import common
from bidarena.agents.rule_based.common import MAX_BID_RATIO, PerSeat
from bidarena.market.arrays import Float64Array
from bidarena.market.cpu.jit import kernel
from bidarena.market.observation import Observation
from bidarena.utils.validation import check_float


class PID:
    """A PID controller on the pacing error or the CPA error, whichever constraint is tighter.

    Args:
        cpa_limit: The maximum CPA as a multiple of the target CPA, as one number or a list that
            repeats over the seats.
        start: The initial multiplier, as a multiple of the target CPA.
        kp: The proportional gain.
        ki: The integral gain.
        kd: The derivative gain.
        urgency: The error is divided by the fraction of traffic left, raised to this power.

    Raises:
        BidarenaError: If an argument is out of range.
    """

    independent_rows = True

    def __init__(
        self,
        cpa_limit: PerSeat = 1.13,
        start: float = 1.04,
        kp: float = 1.3,
        ki: float = 0.43,
        kd: float = 0.008,
        urgency: float = 0.43,
    ) -> None:
        self.cpa_limit = common.parse_per_seat("cpa_limit", cpa_limit, 0.01)
        self.start = check_float("start", start, 1 / MAX_BID_RATIO, MAX_BID_RATIO)
        gains = (check_float("kp", kp), check_float("ki", ki), check_float("kd", kd))
        self.gains = (*gains, check_float("urgency", urgency, 0, 2))

    def reset(self, obs: Observation) -> None:
        """Set each seat's integral and previous error to 0.

        Args:
            obs: The observation at tick 0.
        """
        self._max_cpa = common.scale_target_cpa(self.cpa_limit, obs)
        self._state = np.zeros((2, len(obs)))

    def act(self, obs: Observation) -> Float64Array:
        """Compute the bid multipliers for one tick.

        Args:
            obs: The observation of the agent's seats.

        Returns:
            One bid multiplier for each seat.

        Raises:
            BidarenaError: If `obs` has a different number of seats than at the last `reset`.
        """
        common.check_seat_count(self._max_cpa, obs)
        traffic = common.get_cumulative_traffic(obs.ticks)
        elapsed, time_step = traffic[obs.tick], traffic[obs.tick] - traffic[max(obs.tick - 1, 0)]
        campaign = (obs.budget, obs.target_cpa, self._max_cpa, obs.spend, obs.expected_conversions)
        return _step_controller(self._state, elapsed, time_step, *campaign, self.start, *self.gains)


@kernel
def _step_controller(
    state: Float64Array,
    elapsed: float,
    time_step: float,
    budget: Float64Array,
    target_cpa: Float64Array,
    max_cpa: Float64Array,
    spend: Float64Array,
    conversions: Float64Array,
    start: float,
    kp: float,
    ki: float,
    kd: float,
    urgency: float,
) -> Float64Array:
    """Update `state` [(integral, previous error), seat] in place, and return the multipliers."""
    integral, last_error = state[0], state[1]
    multipliers, weight = np.empty(len(budget)), (1 - elapsed) ** -urgency
    for seat in range(len(budget)):
        budget_left = max(1 - spend[seat] / budget[seat], 1e-6)
        budget_error = (1 - elapsed) * math.log(budget_left / (1 - elapsed))
        cpa_slack = max_cpa[seat] * conversions[seat] - spend[seat]
        cpa_error = elapsed * cpa_slack / spend[seat] if spend[seat] > 0 else elapsed
        error = min(budget_error, cpa_error) * weight
        derivative = (error - last_error[seat]) / time_step if time_step > 0 else 0.0
        new_integral = integral[seat] + error * time_step
        ratio = start * math.exp(min(kp * error + ki * new_integral + kd * derivative, 50.0))
        # No price exceeds the bid, so the CPA constraint never requires a bid below its limit.
        cpa_floor = min(max_cpa[seat] / target_cpa[seat], start)
        min_ratio = 1 / MAX_BID_RATIO if budget_error < 0 else cpa_floor
        if min_ratio <= ratio <= MAX_BID_RATIO:  # Anti-windup: a clipped output is not integrated.
            integral[seat] = new_integral
        last_error[seat] = error
        multipliers[seat] = target_cpa[seat] * min(max(ratio, min_ratio), MAX_BID_RATIO)
    return multipliers
