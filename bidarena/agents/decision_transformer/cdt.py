"""The Constrained Decision Transformer (Liu et al., ICML 2023).

CDT extends the Decision Transformer with a second condition, the cost to go; a Gaussian policy with
an entropy bonus; and return relabeling, which trains the policy to satisfy the cost limit when the
target return is infeasible.

The cost is spend. At inference, its limit is min(cost_limit, cpa_limit x target return).
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bidarena.agents.decision_transformer.dt import DT, DTSettings, Transformer
from bidarena.learning.experience import reverse_cumsum
from bidarena.learning.learner import Moment
from bidarena.learning.settings import Fraction, NonNegativeFloat


@dataclass(frozen=True)
class CDTSettings(DTSettings):
    cost_limit: NonNegativeFloat = 1.0
    """The maximum target spend at inference, as a fraction of the budget."""
    cpa_limit: NonNegativeFloat = 1.15
    """The maximum target spend at inference, as a multiple of target CPA x target conversions."""
    entropy_weight: Fraction = 0.1
    """The weight of the entropy bonus."""
    relabelled: Fraction = 0.2
    """The fraction of feasible, high-return episodes that are relabeled with a higher return."""
    overstatement: NonNegativeFloat = 0.2
    """The maximum amount that relabeling adds to a return."""

    paper_overrides = {
        **DTSettings.paper_overrides,
        "batch_size": 2048,
        "heads": 8,
        "context": 10,
        "warmup": 0.005,
    }
    inference_fields = (*DTSettings.inference_fields, "cost_limit", "cpa_limit")


class ConstrainedTransformer(Transformer):
    condition_count, outputs_per_action = 2, 2

    def get_conditions(self, inputs: Moment, memory: dict[str, Any]) -> Tensor:
        """Return the target return to go and cost to go, as [episode, 2]."""
        returns, settings = super().get_conditions(inputs, memory)[:, 0], self.settings
        max_cost = (settings.cpa_limit * (inputs.gained + returns)).clamp(max=settings.cost_limit)
        return torch.stack([returns, (max_cost - inputs.spent).clamp(min=0)], 1)


class CDT(DT):
    settings_type, policy_type = CDTSettings, ConstrainedTransformer

    def compute_conditions(self, gains: Tensor, costs: Tensor, first_states: Tensor) -> Tensor:
        """Return the return and cost to go, with infeasible returns near the Pareto frontier."""
        returns, costs = reverse_cumsum(gains), reverse_cumsum(costs)
        total = returns[:, :1]
        with torch.no_grad():
            is_near_frontier = (costs[:, :1] <= total) & (total >= self.policy.goal(first_states))
        is_relabeled = is_near_frontier & (torch.rand_like(total) < self.settings.relabelled)
        increments = is_relabeled * self.settings.overstatement * torch.rand_like(total)
        return torch.stack([returns + increments, costs], 2)

    def compute_action_loss(self, outputs: Tensor, actions: Tensor) -> Tensor:
        """Return the negative log likelihood minus the entropy bonus, up to a constant."""
        means, raw_log_stds = outputs.chunk(2, 2)
        log_stds = (raw_log_stds - 2).clamp(-5, 1)
        z_scores = (means.tanh() - actions) / log_stds.exp()
        return z_scores.square() / 2 + (1 - self.settings.entropy_weight) * log_stds
