"""Rollouts for online training and validation: replayed if possible, and otherwise live."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bidarena.agents.encoding import ACTION_BASE, build_experience
from bidarena.agents.policy_agent import PolicyAgent
from bidarena.data.behavior_policy import BUDGET_SCALES
from bidarena.data.day_pool import DayPool
from bidarena.data.day_source import DaySource, SimulatedDays
from bidarena.learning.experience import Experience
from bidarena.learning.learner import Policy
from bidarena.market.agent import AgentLike
from bidarena.market.arrays import Float64Array, Int64Array
from bidarena.market.cpu.bid_landscape import LandscapeSimulator
from bidarena.market.metrics import compute_expected_score
from bidarena.market.random import DayId, RandomStream, generate_random_bits, to_uniform_array
from bidarena.market.simulator import AgentBinding, Simulator
from bidarena.market.totals import EXPECTED_CONVERSIONS, SPEND

_CAMPAIGNS_PER_ROLLOUT = 512
_LIVE_STRIDE = 4  # Live rollouts use 1 in 4 seats, and live validation uses 1 in 4 days.


class Rollout(NamedTuple):
    """A simulator that has run to the end of its day, and the agent's columns in its ledger."""

    simulator: Simulator
    columns: Int64Array

    def to_experience(self, features: str) -> Experience:
        """Convert the agent's episodes, with states from the feature set called `features`."""
        ledger, seats = self.simulator.ledger, self.simulator.select_seats(self.columns)
        return build_experience(ledger, self.columns, seats.target_cpa, seats.market_cpa, features)


class ReplayRollouts:
    """Rollouts against recorded opponents, on the bid landscape of the days of `source`."""

    def __init__(self, source: DaySource) -> None:
        pool = DayPool(source, "replay" if source.is_replayable else "threshold", ACTION_BASE)
        assert pool.landscape is not None
        self.landscape = pool.landscape

    def run_validation(self, agent: AgentLike) -> list[Rollout]:
        """Run `agent` on every recorded campaign, with unscaled budgets."""
        return [self._run_campaigns(agent, np.arange(len(self.landscape.budget)), DayId(), 1.0)]

    def sample_campaigns(self, day: DayId) -> Int64Array:
        """Sample the landscape indices of the campaigns in the rollout that `day` keys."""
        bits = generate_random_bits(day.get_key(RandomStream.CAMPAIGN), 1, _CAMPAIGNS_PER_ROLLOUT)
        return (bits[0] % np.uint64(len(self.landscape.budget))).astype(np.int64)

    def sample_rollout(self, agent: AgentLike, day: DayId) -> Rollout:
        """Run `agent` on random campaigns with random budget scales, both keyed by `day`."""
        budget_scales = sample_budget_scales(day, _CAMPAIGNS_PER_ROLLOUT)
        return self._run_campaigns(agent, self.sample_campaigns(day), day, budget_scales)

    def _run_campaigns(
        self, agent: AgentLike, campaigns: Int64Array, day: DayId, scales: Float64Array | float
    ) -> Rollout:
        columns, key = np.arange(len(campaigns)), day.get_key(RandomStream.LANDSCAPE_CONVERSIONS)
        conversion_keys = generate_random_bits(key, 1, len(columns))[0]
        bindings = [AgentBinding(agent, "learner", columns)]
        simulator = LandscapeSimulator(self.landscape, campaigns, conversion_keys, scales, bindings)
        simulator.run_to_end()
        return Rollout(simulator, columns)


@dataclass(frozen=True)
class LiveRollouts:
    """Rollouts against reacting opponents, for a market that cannot be replayed."""

    source: SimulatedDays

    def run_validation(self, agent: AgentLike) -> list[Rollout]:
        """Run `agent` on the first quarter of the days of `source`, with unscaled budgets."""
        days = map(self.source.market.get_day_id, range(-(-self.source.day_count // _LIVE_STRIDE)))
        return [self.sample_rollout(agent, day, scale_budgets=False) for day in days]

    def sample_rollout(self, agent: AgentLike, day: DayId, scale_budgets: bool = True) -> Rollout:
        """Run `agent` on `day`, in seats that rotate with the day's index."""
        market = self.source.market
        seats = np.sort(np.roll(np.arange(market.scenario.advertisers), day.day)[::_LIVE_STRIDE])
        scales = sample_budget_scales(day, len(seats)) if scale_budgets else 1.0
        bindings = [AgentBinding(agent, "learner", seats)]
        simulator = market.make_seat_simulator([day], seats, bindings, scales)
        simulator.run_to_end()
        return Rollout(simulator, seats)


RolloutSource = ReplayRollouts | LiveRollouts


def make_rollout_source(source: DaySource) -> RolloutSource:
    """Return replayed rollouts on the days of `source` or, failing that, live rollouts."""
    if isinstance(source, SimulatedDays) and not source.is_replayable:
        return LiveRollouts(source)
    return ReplayRollouts(source)


def validate_policy(rollouts: RolloutSource, training_cpa: float, policy: Policy) -> float:
    """Return the mean expected score of `policy` over the campaigns of `rollouts`."""
    scores, agent = [], PolicyAgent(policy, {"training_cpa": training_cpa})
    for simulator, columns in rollouts.run_validation(agent):
        conversions, spend = simulator.ledger.sums[-1, [EXPECTED_CONVERSIONS, SPEND]][:, columns]
        target_cpa = simulator.all_seats.target_cpa[columns]
        scores.append(compute_expected_score(conversions, spend, target_cpa))
    return float(np.concatenate(scores).mean())


def sample_budget_scales(day: DayId, seat_count: int) -> Float64Array:
    """Sample `seat_count` budget factors uniformly within `BUDGET_SCALES`, keyed by `day`."""
    low, high = BUDGET_SCALES
    bits = generate_random_bits(day.get_key(RandomStream.BUDGET_SCALES), 1, seat_count)
    return low + (high - low) * to_uniform_array(bits)[0]
