"""Batch-constrained Q-learning (Fujimoto, Meger and Precup, ICML 2019).

A conditional VAE samples candidate actions from the behavior policy, a perturbation network moves
each candidate by at most `max_nudge`, and a critic selects the best. The TD target does the same
in the next state s':

    y = r + gamma x max over a' of (lambda x min Q'(s', a') + (1 - lambda) x max Q'(s', a'))

Here a' ranges over the candidates, Q' over the two target critics, and lambda is `pessimism`.
"""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from bidarena.agents.actor_critic import CriticSettings, QLearner, make_mlp
from bidarena.learning.experience import Experience
from bidarena.learning.learner import Losses, Moment, Policy, Shape
from bidarena.learning.networks import MLP, make_target_network, polyak_update
from bidarena.learning.settings import Fraction, LayerSize, NonNegativeFloat, PositiveInt, SmallInt

_LATENT_BOUND = 0.5


@dataclass(frozen=True)
class BCQSettings(CriticSettings):
    steps: PositiveInt = 24_000
    """The number of gradient updates."""
    hidden: tuple[LayerSize, ...] = (64, 48, 32)
    """The sizes of the critics' hidden layers."""
    proposer_hidden: tuple[LayerSize, ...] = (64,)
    """The sizes of the hidden layers of the VAE and the perturbation network."""
    candidates: SmallInt = 3
    """The number of candidate actions that the VAE generates for each state."""
    max_nudge: Fraction = 0.05
    """The maximum perturbation of a candidate action (Phi in the paper)."""
    pessimism: Fraction = 0.75
    """The weight of the lower of the two critics in the TD target (lambda in the paper)."""
    kl_weight: NonNegativeFloat = 0.002
    """The weight of the KL divergence in the VAE's loss."""

    paper_overrides = {
        **CriticSettings.paper_overrides,
        "hidden": (400, 300),
        "proposer_hidden": (750, 750),
        "candidates": 10,
        "batch_size": 100,
        "learning_rate": 1e-3,
    }


def _make_proposal_mlp(settings: BCQSettings, input_size: int, output_size: int) -> MLP:
    return MLP(input_size, settings.proposer_hidden, output_size, settings.activation)


class BCQPolicy(Policy):
    """Selects the candidate action with the highest Q-value.

    Attributes:
        decoder: The VAE's decoder.
        nudge: The perturbation network. The name is a key in checkpoints.
        critic: A frozen copy of the learner's first critic.
        latents: Evenly spaced latent vectors, which make inference deterministic.
    """

    latents: Tensor

    def __init__(self, settings: BCQSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        state_size, action_size = shape.features, shape.actions
        self.decoder = _make_proposal_mlp(settings, state_size + 2 * action_size, action_size)
        self.nudge = _make_proposal_mlp(settings, state_size + action_size, action_size)
        self.critic = make_mlp(settings, state_size + action_size, 1).requires_grad_(False)
        grid = torch.linspace(-_LATENT_BOUND, _LATENT_BOUND, settings.candidates)
        self.register_buffer("latents", grid[:, None].repeat(1, 2 * action_size))

    def sample_candidates(self, states: Tensor) -> Tensor:
        """Decode one random latent vector into an action for each of `states`."""
        latents = states.new_empty(*states.shape[:-1], 2 * self.shape.actions).normal_()
        return self.decoder(states, latents.clamp_(-_LATENT_BOUND, _LATENT_BOUND)).tanh()

    def perturb_actions(self, network: MLP, states: Tensor, actions: Tensor) -> Tensor:
        """Add `max_nudge` x the tanh of the perturbation `network`'s output to `actions`."""
        perturbations = network(states, actions).tanh()
        return actions.add(perturbations, alpha=self.settings.max_nudge).clamp(-1, 1)

    def act(self, inputs: Moment, memory: dict[str, Any]) -> Tensor:
        episode_count = len(inputs.states)
        if not memory:  # In float32, the argmax of nearly equal values would depend on the batch.
            memory["critic"] = copy.deepcopy(self.critic).double()
            memory["latents"] = self.latents.repeat_interleave(episode_count, 0)
        states = torch.cat([inputs.states] * len(self.latents))
        candidates = self.decoder(states, memory["latents"]).tanh()
        actions = self.perturb_actions(self.nudge, states, candidates)
        q_values = memory["critic"](torch.cat([states, actions], 1).double())
        best = q_values.view(-1, episode_count, 1).max(0, keepdim=True).indices
        return actions.view(-1, episode_count, self.shape.actions).take_along_dim(best, 0)[0]


class BCQ(QLearner):
    """The BCQ learner. `slow_nudge` is the target network of the perturbation network."""

    settings_type, policy_type = BCQSettings, BCQPolicy

    def __init__(self, settings: BCQSettings, data: Experience) -> None:
        super().__init__(settings, data)
        state_size, action_size, _ = self.shape
        self.encoder = _make_proposal_mlp(settings, state_size + action_size, 4 * action_size)
        self.slow_nudge = make_target_network(self.policy.nudge)

    def compute_losses(self, step: int) -> Losses:
        settings, policy = self.settings, self.policy
        batch = self.data.sample_transitions(settings.batch_size)
        means, log_stds = self.encoder(batch.states, batch.actions).chunk(2, 1)
        stds = log_stds.clamp(-6, 4).exp()
        reconstructed = policy.decoder(batch.states, means + stds * torch.randn_like(means)).tanh()
        kl_divergence = ((means.square() + stds.square() - 1) / 2 - stds.log()).mean()
        with torch.no_grad():
            next_states = batch.next_states.expand(settings.candidates, -1, -1)
            next_actions = policy.sample_candidates(next_states)
            next_actions = policy.perturb_actions(self.slow_nudge, next_states, next_actions)
            min_q, max_q = self.slow_critics(next_states, next_actions).aminmax(dim=0)
            targets = self.compute_td_target(batch, max_q.lerp(min_q, settings.pessimism).amax(0))
            candidates = policy.sample_candidates(batch.states)
        actions = policy.perturb_actions(policy.nudge, batch.states, candidates)
        return {
            "vae": mse_loss(reconstructed, batch.actions) + settings.kl_weight * kl_divergence,
            "critic": (self.critics(batch.states, batch.actions) - targets).square().mean(),
            "actor": -policy.critic(batch.states, actions).mean(),
        }

    def after_step(self, step: int) -> None:
        """Update the target networks, and copy the first critic into the policy."""
        super().after_step(step)
        polyak_update(self.slow_nudge, self.policy.nudge, self.settings.target_rate)
        pairs = zip(self.policy.critic.parameters(), self.critics.parameters(), strict=True)
        for parameter, ensemble_parameter in pairs:
            parameter.copy_(ensemble_parameter[0])
