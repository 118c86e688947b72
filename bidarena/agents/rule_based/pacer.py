"""Dual descent on the budget constraint and the CPA constraint.

Maximizing conversions subject to spend <= budget and spend <= CPA limit x conversions gives, with
dual variables mu and lambda for the two constraints,

    multiplier = CPA limit x (1 + lambda) / (mu + lambda)

After each tick, each dual variable takes an exponentiated gradient step on its constraint's slack.
"""

import math

import numpy as np

from bidarena.agents.rule_based import common
from bidarena.agents.rule_based.common import MAX_BID_RATIO, PerSeat
from bidarena.market.arrays import Float64Array
from bidarena.market.cpu.jit import kernel
from bidarena.market.observation import Observation
from bidarena.utils.validation import check_float

_MAX_LOG_DUAL = 8.0


class Pacer:
    """Paces by dual descent, with one dual variable for the budget and one for the CPA limit.

    Args:
        cpa_limit: The maximum CPA as a multiple of the target CPA, as one number or a list that
            repeats over the seats.
        budget_price: The initial dual variable mu of the budget constraint.
        cpa_price: The initial dual variable lambda of the CPA constraint.
        budget_rate: The learning rate of log mu.
        cpa_rate: The learning rate of log lambda.
        urgency: Each step is divided by the fraction of traffic left, raised to this power.

    Raises:
        BidarenaError: If an argument is out of range.
    """

    independent_rows = True

    def __init__(
        self,
        cpa_limit: PerSeat = 0.98,
        budget_price: float = 1.04,
        cpa_price: float = 2.0,
        budget_rate: float = 3.0,
        cpa_rate: float = 0.93,
        urgency: float = 0.88,
    ) -> None:
        self.cpa_limit = common.parse_per_seat("cpa_limit", cpa_limit, 0.01)
        budget_price = check_float("budget_price", budget_price, 1e-3)
        self.prices = (budget_price, check_float("cpa_price", cpa_price, 1e-3))
        self.rates = (check_float("budget_rate", budget_rate), check_float("cpa_rate", cpa_rate))
        self.urgency = check_float("urgency", urgency, 0, 2)

    def reset(self, obs: Observation) -> None:
        """Set each seat's dual variables to their initial values.

        Args:
            obs: The observation at tick 0.
        """
        self._max_cpa = common.scale_target_cpa(self.cpa_limit, obs)
        self._state = np.zeros((4, len(obs)))
        self._state[0], self._state[1] = np.log(self.prices)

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
        times = (traffic[obs.tick], traffic[max(obs.tick - 1, 0)])
        campaign = (obs.budget, self._max_cpa, obs.spend, obs.expected_conversions)
        return _update_duals(self._state, *times, *campaign, *self.rates, self.urgency)


@kernel
def _update_duals(
    state: Float64Array,
    elapsed: float,
    last_elapsed: float,
    budget: Float64Array,
    max_cpa: Float64Array,
    spend: Float64Array,
    conversions: Float64Array,
    budget_rate: float,
    cpa_rate: float,
    urgency: float,
) -> Float64Array:
    """Update `state` [4, seat] in place, and return the multipliers.

    `elapsed` and `last_elapsed` are the fractions of traffic before this tick and the last.
    """
    log_mu, log_lambda, last_spend, last_conversions = state[0], state[1], state[2], state[3]
    multipliers = np.empty(len(budget))
    weight, time_step = (1 - elapsed) ** -urgency, elapsed - last_elapsed
    for seat in range(len(budget)):
        cost = spend[seat] - last_spend[seat]
        max_cost = max_cpa[seat] * (conversions[seat] - last_conversions[seat])
        planned_cost = (budget[seat] - last_spend[seat]) * time_step / (1 - last_elapsed)
        log_mu[seat] += budget_rate * weight * (cost - planned_cost) / budget[seat]
        # The CPA slack is relative to the day's projected spend, because the budget may not bind.
        if spend[seat] > 0:
            log_lambda[seat] += cpa_rate * weight * (cost - max_cost) * elapsed / spend[seat]
        else:
            log_lambda[seat] -= cpa_rate * weight * time_step / 4
        for row in range(2):
            state[row, seat] = min(max(state[row, seat], -_MAX_LOG_DUAL), _MAX_LOG_DUAL)
        last_spend[seat], last_conversions[seat] = spend[seat], conversions[seat]
        budget_dual, cpa_dual = math.exp(log_mu[seat]), math.exp(log_lambda[seat])
        ratio = (1 + cpa_dual) / (budget_dual + cpa_dual)
        multipliers[seat] = max_cpa[seat] * min(max(ratio, 1 / MAX_BID_RATIO), MAX_BID_RATIO)
    return multipliers
