"""TD3+BC (Fujimoto and Gu, NeurIPS 2021).

The algorithm is TD3, with two critics, target policy smoothing and delayed actor updates. For a
logged state s and action a, the actor maximizes

    alpha x Q(s, policy(s)) / mean |Q| - (policy(s) - a)^2
"""

from dataclasses import dataclass

import torch
from torch.nn.functional import mse_loss

from bidarena.agents.actor_critic import CriticSettings, QLearner
from bidarena.learning.experience import Experience
from bidarena.learning.learner import Losses
from bidarena.learning.networks import make_target_network, polyak_update
from bidarena.learning.settings import NonNegativeFloat, SmallInt


@dataclass(frozen=True)
class TD3BCSettings(CriticSettings):
    alpha: NonNegativeFloat = 5.0
    """The weight of the Q-value relative to the behavior cloning loss."""
    target_noise: NonNegativeFloat = 0.02
    """The standard deviation of the target action noise, which is clipped at 2.5 deviations."""
    actor_every: SmallInt = 2
    """The number of critic updates per update of the actor and the target networks."""


class TD3BC(QLearner):
    settings_type = TD3BCSettings

    def __init__(self, settings: TD3BCSettings, data: Experience) -> None:
        super().__init__(settings, data)
        self.slow_actor = make_target_network(self.policy)  # The name is a key in checkpoints.

    def get_graph_key(self, step: int) -> bool:
        """Return whether `step` updates the actor."""
        return step % self.settings.actor_every == 0

    def compute_losses(self, step: int) -> Losses:
        settings, batch = self.settings, self.data.sample_transitions(self.settings.batch_size)
        with torch.no_grad():
            noise = settings.target_noise * torch.randn_like(batch.actions).clamp_(-2.5, 2.5)
            next_actions = (self.slow_actor(batch.next_states) + noise).clamp_(-1, 1)
            next_values = self.slow_critics(batch.next_states, next_actions).amin(0)
            targets = self.compute_td_target(batch, next_values)
        losses = {"critic": (self.critics(batch.states, batch.actions) - targets).square().mean()}
        if self.get_graph_key(step):
            actions = self.policy(batch.states)
            q_values = self.critics(batch.states, actions, frozen=True)[0]
            weight = settings.alpha / q_values.detach().abs().mean().clamp(min=1e-6)
            losses["actor"] = mse_loss(actions, batch.actions) - weight * q_values.mean()
        return losses

    def after_step(self, step: int) -> None:
        if self.get_graph_key(step):
            super().after_step(step)
            polyak_update(self.slow_actor, self.policy, self.settings.target_rate)
