"""The behavior policy of generated datasets: each seat's agent, bid noise and budget scale."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bidarena.market import random
from bidarena.market.agent import MAX_BID, BidBatch
from bidarena.market.arrays import Float64Array, Int64Array, make_readonly
from bidarena.market.scenario import Scenario

DEFAULT_AGENTS = ("house", "house", "house", "online-lp", "pacer", "pid", "constant")
BUDGET_SCALES = (0.5, 1.5)
_NOISELESS_FRACTION = 0.25  # The fraction of trajectories that get no noise.
# The log of a bid's noise factor is a per-day bias plus a per-tick AR(1) process. These are their
# standard deviations at a noise level of 1, and the correlation between consecutive ticks.
_BIAS_STD, _TICK_STD, _CORRELATION = 0.25, 0.2, 0.7


@dataclass(frozen=True)
class BehaviorPolicy:
    """The random choices for the seats of several days, which are concatenated on the last axis.

    Attributes:
        agent_indices: Each seat's index into the list of agents.
        budget_scale: The factor on each seat's budget.
        noise: Each seat's noise level.
        bid_factors: The factors on the bids, with shape [tick, seat].
    """

    agent_indices: Int64Array
    budget_scale: Float64Array
    noise: Float64Array
    bid_factors: Float64Array

    @classmethod
    def from_days(
        cls,
        days: Sequence[random.DayId],
        scenario: Scenario,
        agent_count: int,
        noise: float,
        budget_scales: tuple[float, float],
    ) -> BehaviorPolicy:
        """Sample the choices for `days`. Each day's choices depend only on its id."""
        keys = (day.get_key(random.RandomStream.BEHAVIOR_POLICY) for day in days)
        shape = (scenario.advertisers, 4 + scenario.ticks)
        bits = np.array([random.generate_random_bits(key, *shape) for key in keys])
        # Each day assigns the agents to equal numbers of seats, in a new random order.
        agent_indices = bits[:, :, 0].argsort(axis=1) + np.array([[day.day] for day in days])
        bits = bits.reshape(-1, shape[1])
        budget_quantile, noise_quantile = random.to_uniform_array(bits[:, 1:3]).T
        excess = np.maximum(noise_quantile - _NOISELESS_FRACTION, 0)
        level = noise * 2 * excess / (1 - _NOISELESS_FRACTION)
        bias, *series = random.to_normal_array(bits[:, 3:].copy()).T
        innovation_std = (1 - _CORRELATION**2) ** 0.5
        for tick in range(1, scenario.ticks):
            series[tick] = _CORRELATION * series[tick - 1] + innovation_std * series[tick]
        bid_factors = np.exp(level * (_BIAS_STD * bias + _TICK_STD * np.array(series)))
        low, high = budget_scales
        budget_scale = low + (high - low) * budget_quantile
        return cls(agent_indices.ravel() % agent_count, budget_scale, level, bid_factors)

    def add_noise(self, batch: BidBatch, tick: int) -> BidBatch:
        """Return `batch` with its bids multiplied by the factors of `tick`, up to `MAX_BID`."""
        seats, amounts, bids = batch
        factor = self.bid_factors[tick, seats.columns]
        if bids is not None:
            bids = make_readonly((bids * factor[:, None]).clip(0, MAX_BID).astype(np.float32))
        return BidBatch(seats, np.minimum(amounts * factor, MAX_BID), bids)
