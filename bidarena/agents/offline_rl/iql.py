"""Implicit Q-learning (Kostrikov, Nair and Levine, ICLR 2022).

V is an upper expectile of Q over the logged actions, so Q is never evaluated at any other action.
With the target critic Q' and the advantage A = Q'(s, a) - V(s), the losses are:

    value:  |expectile - 1(A <= 0)| x A^2
    critic: (Q(s, a) - r - gamma x V(s'))^2
    actor:  min(exp(beta x A), max_weight) x (policy(s) - a)^2
"""

from dataclasses import dataclass

import torch

from bidarena.agents.actor_critic import CriticSettings, QLearner, make_mlp
from bidarena.learning.experience import Experience
from bidarena.learning.learner import Losses
from bidarena.learning.networks import compute_expectile_weights
from bidarena.learning.settings import Fraction, NonNegativeFloat


@dataclass(frozen=True)
class IQLSettings(CriticSettings):
    expectile: Fraction = 0.6
    """The expectile of Q that V estimates (tau in the paper). 0.5 is the mean."""
    beta: NonNegativeFloat = 50.0
    """The inverse temperature of the advantage weights. 0 is behavior cloning."""
    max_weight: NonNegativeFloat = 100.0
    """The upper bound on an advantage weight."""


class IQL(QLearner):
    settings_type = IQLSettings

    def __init__(self, settings: IQLSettings, data: Experience) -> None:
        super().__init__(settings, data)
        self.value = make_mlp(settings, self.shape.features, 1)

    def compute_losses(self, step: int) -> Losses:
        settings, batch = self.settings, self.data.sample_transitions(self.settings.batch_size)
        state_actions = torch.cat([batch.states, batch.actions], 1)
        with torch.no_grad():
            target_q = self.slow_critics(state_actions).amin(0)
            targets = self.compute_td_target(batch, self.value(batch.next_states))
        advantages = target_q - self.value(batch.states)
        with torch.no_grad():
            expectile_weights = compute_expectile_weights(advantages, settings.expectile)
            weights = (settings.beta * advantages).exp_().clamp_(max=settings.max_weight)
        return {
            "value": (expectile_weights * advantages.square()).mean(),
            "critic": (self.critics(state_actions) - targets).square().mean(),
            "actor": (weights * (self.policy(batch.states) - batch.actions).square()).mean(),
        }
