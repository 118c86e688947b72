"""GAVE: generative auto-bidding with value-guided explorations (Gao et al., SIGIR 2025).

GAVE is a Decision Transformer that is conditioned on the score to go. During training it also
outputs an exploration factor on each logged multiplier, and predicts the return R after the logged
action and R' after the explored action. The action loss is

    (1 - w) x (prediction - logged action)^2 + w x (prediction - explored action)^2

with w = sigmoid(sharpness x (R' - R)). The factor is trained to move R' toward the value, which is
a high expectile of the return.

The paper's R is the next step's return to go. Given the current return to go, that is highest after
the action with the lowest reward, so it lowers nearly every bid. By default, R in this
implementation also includes the current step's reward.
"""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import torch
from torch import Tensor

from bidarena.agents.decision_transformer import dt
from bidarena.agents.encoding import ACTION_BASE
from bidarena.learning.experience import Experience
from bidarena.learning.learner import Losses, Moment
from bidarena.learning.networks import compute_expectile_weights
from bidarena.learning.settings import Fraction, NonNegativeFloat, Range

_RESIDUAL_SCALE = 0.1  # A predicted return is the condition plus this factor x the head's output.


@dataclass(frozen=True)
class GAVESettings(dt.DTSettings):
    judge: Literal["whole", "next"] = "whole"
    """Evaluate an action by the return from its step (whole) or, as in the paper, the next step."""
    exploration: Annotated[float, Range(0, 0.9)] = 0.1
    """The maximum relative difference between an explored multiplier and the logged one."""
    sharpness: NonNegativeFloat = 100.0
    """The inverse temperature of the sigmoid that weights the explored action by its advantage."""
    expectile: Fraction = 0.99
    """The expectile of the return that the value head estimates."""
    return_weight: NonNegativeFloat = 2.0
    """The weight of the return prediction loss, relative to the action loss."""
    value_weight: NonNegativeFloat = 1.0
    """The weight of the value head's expectile loss, relative to the action loss."""
    guide_weight: NonNegativeFloat = 0.01
    """The weight of the loss that moves the explored action's return toward the value."""


class GuidedTransformer(dt.Transformer):
    """Outputs an action, a factor and a value at state tokens, and a return at action tokens."""

    outputs_per_action = 4

    def get_conditions(self, inputs: Moment, memory: dict[str, Any]) -> Tensor:
        penalty = ((inputs.gained + 1e-9) / (inputs.spent + 1e-9)).square().clamp(max=1)
        return super().get_conditions(inputs._replace(gained=inputs.gained * penalty), memory)

    def compute_heads(self, batch: dt.WindowBatch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the predicted action, explored action, value, and return of `batch.actions`."""
        outputs = self.compute_token_outputs(*batch[:4])
        actions, factors, values, _ = outputs[:, :, -2].chunk(4, 2)
        log_factors = torch.log1p(self.settings.exploration * (factors / 2).tanh())
        offsets = log_factors / math.log(ACTION_BASE)
        return (
            actions.tanh(),
            (batch.actions + offsets).clamp(-1, 1),
            batch.conditions + _RESIDUAL_SCALE * values[..., :1],
            batch.conditions + _RESIDUAL_SCALE * outputs[:, :, -1, -1:],
        )


class GAVE(dt.DT):
    settings_type, policy_type = GAVESettings, GuidedTransformer

    def __init__(self, settings: GAVESettings, data: Experience) -> None:
        super().__init__(settings, replace(data, gains=data.rewards))  # Returns are sums of score.

    def compute_policy_losses(self, batch: dt.WindowBatch) -> Losses:
        settings, policy = self.settings, self.policy
        if settings.judge == "next":
            targets = batch.conditions - batch.gains[..., None]
            actions, explored, values, logged_return = policy.compute_heads(batch)
        else:  # The logged return is the label, so the input is the target return of inference.
            targets, actions = batch.conditions, policy.compute_heads(batch)[0]
            batch = batch._replace(conditions=policy.goal(batch.states).detach())
            _, explored, values, logged_return = policy.compute_heads(batch)
        explored_return = policy.compute_heads(batch._replace(actions=explored))[3]
        weight = (settings.sharpness * (explored_return - logged_return)).sigmoid().detach()
        cloning_loss, errors = (actions - batch.actions).square(), targets - values
        expectile_weights = compute_expectile_weights(errors, settings.expectile)
        losses = {
            "actor": (1 - weight) * cloning_loss + weight * (actions - explored.detach()).square(),
            "return": settings.return_weight * (logged_return - targets).square(),
            "value": settings.value_weight * expectile_weights * errors.square(),
            "guide": settings.guide_weight * (explored_return - values.detach()).square(),
        }
        return {name: dt.compute_masked_mean(loss, batch.mask) for name, loss in losses.items()}
