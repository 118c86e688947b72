"""Conservative Q-learning (Kumar, Zhou, Tucker and Levine, NeurIPS 2020), as CQL(H) on SAC.

In addition to its TD error, each critic minimizes

    penalty x (T x log of the integral over a of exp(Q(s, a) / T) - Q(s, logged action))

where T is `softness`. The integral is estimated by importance sampling, with actions from the
uniform distribution and from the policy.
"""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from bidarena.agents.actor_critic import Actor, CriticSettings, QLearner
from bidarena.learning.experience import Experience
from bidarena.learning.learner import Losses
from bidarena.learning.settings import NonNegativeFloat, PositiveInt, Range, SmallInt


@dataclass(frozen=True)
class CQLSettings(CriticSettings):
    steps: PositiveInt = 18_000
    """The number of gradient updates."""
    penalty: NonNegativeFloat = 0.1
    """The weight of the conservative loss (alpha in the paper)."""
    softness: Annotated[float, Range(1e-6, 1e6)] = 0.1
    """The temperature of the log-sum-exp in the conservative loss."""
    samples: SmallInt = 1
    """The number of actions per state from the policy, and from the uniform distribution."""
    target_entropy: Annotated[float, Range(-20, 1)] = -1.0
    """The policy entropy per action dimension toward which SAC's temperature is tuned."""

    paper_overrides = {
        **CriticSettings.paper_overrides,
        "hidden": (256, 256, 256),
        "samples": 10,
        "actor_rate": 1 / 3,
    }


class GaussianActor(Actor):
    """A tanh-squashed Gaussian policy. Inference uses the tanh of the mean."""

    outputs_per_action = 2

    def sample_actions(self, states: Tensor, sample_count: int) -> tuple[Tensor, Tensor]:
        """Return actions [sample, batch, action] and their log densities [sample, batch, 1]."""
        means, raw_log_stds = self.network(states).chunk(2, 1)
        log_stds = (raw_log_stds - 1).clamp(-7, 1)
        noise = torch.randn(sample_count, *means.shape, device=means.device)
        pre_tanh = means + log_stds.exp() * noise
        log_jacobians = 2 * (math.log(2) - pre_tanh - softplus(-2 * pre_tanh))
        log_densities = -noise.square() / 2 - math.log(2 * math.pi) / 2 - log_stds - log_jacobians
        return pre_tanh.tanh(), log_densities.sum(2, keepdim=True)


class CQL(QLearner):
    settings_type, policy_type = CQLSettings, GaussianActor

    def __init__(self, settings: CQLSettings, data: Experience) -> None:
        super().__init__(settings, data)
        self.log_temperature = nn.Parameter(torch.tensor(-4.0))

    def compute_losses(self, step: int) -> Losses:
        settings, batch = self.settings, self.data.sample_transitions(self.settings.batch_size)
        action_size, softness = self.shape.actions, settings.softness
        policy_actions, log_densities = self.policy.sample_actions(batch.states, settings.samples)
        with torch.no_grad():
            next_actions = self.policy.sample_actions(batch.next_states, 1)[0][0]
            next_values = self.slow_critics(batch.next_states, next_actions).amin(0)
            targets = self.compute_td_target(batch, next_values)
            uniform_actions = torch.empty_like(policy_actions).uniform_(-1, 1)
            actions = torch.cat([batch.actions[None], policy_actions, uniform_actions])
            log_uniform = torch.full_like(log_densities, -action_size * math.log(2))
            corrections = torch.cat([log_densities, log_uniform]) + math.log(2 * settings.samples)
        # The shape is [critic, sample, batch, 1], and sample 0 is the logged action.
        q_values = self.critics(batch.states.expand(len(actions), -1, -1), actions)
        soft_maximum = softness * (q_values[:, 1:] / softness - corrections).logsumexp(1)
        policy_q = self.critics(batch.states, policy_actions[0], frozen=True).amin(0)
        excess_entropy = -log_densities.detach().mean() - settings.target_entropy * action_size
        return {
            "critic": (q_values[:, 0] - targets).square().mean(),
            "conservative": settings.penalty * (soft_maximum - q_values[:, 0]).mean(),
            "actor": (self.log_temperature.detach().exp() * log_densities[0] - policy_q).mean(),
            "temperature": self.log_temperature * excess_entropy,
        }
