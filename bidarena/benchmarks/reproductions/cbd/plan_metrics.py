"""Metrics of planners' plans and pacing, under the `threshold` protocol."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from bidarena.agents.diffusion.agent import PlannerAgent
from bidarena.agents.diffusion.preferences import compute_unevenness
from bidarena.benchmarks.day_evaluator import DayEvaluator
from bidarena.data.day_source import DaySource
from bidarena.market.arrays import Float64Array
from bidarena.market.ledger import compute_min_budget
from bidarena.market.observation import Observation
from bidarena.market.simulator import AgentBinding
from bidarena.market.totals import SPEND

PlanMetrics = dict[str, Float64Array]  # The last axis of each array is the seat.
_OUTCOME_METRICS = ("conversions", "cpa_ratio", "score", "expected_score")


@dataclass(frozen=True)
class PlanTrial[Key]:
    """Maps the index of a day to each planner's metrics on that day.

    Attributes:
        source: The source of the days.
        agents: Each planner, with the number of days on which it is evaluated.
    """

    source: DaySource
    agents: Mapping[Key, tuple[PlannerAgent, int]]

    def __call__(self, day: int) -> dict[Key, PlanMetrics]:
        evaluator = DayEvaluator(self.source, day)
        agents = {key: agent for key, (agent, day_count) in self.agents.items() if day < day_count}
        return {key: _compute_metrics(evaluator, agent) for key, agent in agents.items()}


class _PlanCounter:
    """Wraps a planner, and counts each seat's plans and valid plans while it has budget left."""

    def __init__(self, agent: PlannerAgent, seat_count: int) -> None:
        self._agent = agent
        self.plan_counts, self.valid_counts = np.zeros((2, seat_count))

    def act(self, obs: Observation) -> Float64Array:
        multipliers = self._agent.act(obs)
        is_active = obs.budget_left >= compute_min_budget(obs.budget)
        self.plan_counts += is_active
        self.valid_counts += is_active * self._agent.last_plan.valid().numpy().reshape(-1)
        return multipliers


def _compute_metrics(evaluator: DayEvaluator, agent: PlannerAgent) -> PlanMetrics:
    rows = np.arange(len(evaluator.get_seats("threshold")))
    counter = _PlanCounter(agent.replace({}), len(rows))
    simulator = evaluator.replay_day([AgentBinding(counter, "planner", rows)], "threshold")
    outcomes = simulator.get_outcomes(rows)
    budget_left = 1 - simulator.ledger.sums[:, SPEND].T / outcomes.budget[:, None]
    unevenness = compute_unevenness(torch.tensor(budget_left, dtype=torch.float32))
    return {name: getattr(outcomes, name) for name in _OUTCOME_METRICS} | {
        "mean_budget_left": budget_left.mean(axis=1),
        "unevenness": unevenness.sqrt().double().numpy(),
        "validity": counter.valid_counts / np.maximum(counter.plan_counts, 1),
    }
