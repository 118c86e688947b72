"""DT-S: the Decision Transformer of the CBD paper (arXiv 2509.03348) with a CPA-aware return.

That paper does not define DT-S. In this implementation, the condition is

    return to go + penalty_weight x min(1, (return to go / cost to go)^2)

The last factor is the score's CPA penalty over the remaining steps, and is set to 1 at inference.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from bidarena.agents.decision_transformer.dt import DT, DTSettings, Transformer
from bidarena.learning.experience import reverse_cumsum
from bidarena.learning.learner import Moment, Policy
from bidarena.learning.settings import NonNegativeFloat, Settings


@dataclass(frozen=True)
class DTSSettings(DTSettings):
    penalty_weight: NonNegativeFloat = 0.2
    """The weight of the CPA penalty factor in the return condition."""


class ScoreTransformer(Transformer):
    def get_conditions(self, inputs: Moment, memory: dict[str, Any]) -> Tensor:
        return super().get_conditions(inputs, memory) + self.settings.penalty_weight


class DTS(DT):
    settings_type: ClassVar[type[Settings]] = DTSSettings
    policy_type: ClassVar[type[Policy]] = ScoreTransformer

    def compute_conditions(self, gains: Tensor, costs: Tensor, first_states: Tensor) -> Tensor:
        return_to_go, cost_to_go = reverse_cumsum(gains), reverse_cumsum(costs)
        penalty = ((return_to_go + 1e-9) / (cost_to_go + 1e-9)).square().clamp(max=1)
        return (return_to_go + self.settings.penalty_weight * penalty)[..., None]
