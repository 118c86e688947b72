"""USCB (He et al., KDD 2021): an online actor-critic algorithm.

If the rest of the day were known, one constant multiplier would be optimal for all of it. The
critic therefore needs no TD target. It regresses on G, the return to go when the action is held
constant until the end of the day:

    critic: (Q(s, a) - G)^2
    actor:  -Q(s, policy(s))
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from bidarena.agents.actor_critic import Actor, ActorSettings, make_mlp
from bidarena.learning.experience import Experience, reverse_cumsum
from bidarena.learning.learner import Learner, Losses, Moment, Policy
from bidarena.learning.settings import Fraction, NonNegativeFloat, PositiveInt, Range

RolloutFunction = Callable[[Policy, int], Experience]
"""Runs a policy on the training days of the rollout with the specified index."""


@dataclass(frozen=True)
class USCBSettings(ActorSettings):
    learning_rate: NonNegativeFloat = 4e-3
    """The critic's peak learning rate, which decays to 0 on a cosine schedule."""
    days: Annotated[int, Range(1, 20_000)] = 120
    """The number of recorded days from which rollouts are sampled."""
    play_every: PositiveInt = 25
    """The number of gradient updates between rollouts."""
    exploration: NonNegativeFloat = 0.15
    """The standard deviation of the Gaussian noise on the action that is held constant."""
    memory: Annotated[int, Range(1, 50_000_000)] = 200_000
    """The capacity of the replay buffer, in samples."""
    reward_scale: NonNegativeFloat = 10.0
    """The factor on the returns that the critic regresses on."""
    actor_rate: NonNegativeFloat = 0.2
    """The actor's learning rate, as a multiple of the critic's learning rate."""
    head_start: Fraction = 0.1
    """The initial fraction of the steps in which only the critic is updated."""

    smoke_overrides = {"days": 2, "memory": 10_000}
    paper_overrides = {**ActorSettings.paper_overrides, "days": 500}


class HoldActionPolicy(Policy):
    """Follows `actor` until a random step of each episode, and then repeats one noisy action."""

    def __init__(self, actor: Actor) -> None:
        super().__init__(actor.settings, actor.shape)
        self.actor = copy.deepcopy(actor).cpu()  # The simulator runs on the CPU.
        self.mean, self.scale = self.actor.mean, self.actor.scale

    def act(self, inputs: Moment, memory: dict[str, Any]) -> Tensor:
        actions = self.actor(inputs.states).float()
        if not memory:
            memory.update(hold_step=torch.randint(inputs.steps, (len(actions), 1)), held=actions)
        noisy = (actions + self.settings.exploration * torch.randn_like(actions)).clamp(-1, 1)
        actions = torch.where(inputs.step == memory["hold_step"], noisy, actions)
        memory["held"] = torch.where(inputs.step <= memory["hold_step"], actions, memory["held"])
        return memory["held"]


class USCB(Learner):
    settings_type, policy_type, is_online = USCBSettings, Actor, True
    samples: Tensor
    """The circular replay buffer, whose rows are (state, action, return)."""

    def __init__(
        self, settings: USCBSettings, data: Experience, collect_rollout: RolloutFunction
    ) -> None:
        """Create the networks. `data` only sets the state scaler and the samples per rollout."""
        super().__init__(settings, data)
        input_size = self.shape.features + self.shape.actions
        self.critic = make_mlp(settings, input_size, 1)
        self.register_buffer("samples", torch.zeros(settings.memory, input_size + 1))
        self._collect_rollout = collect_rollout
        self._samples_per_rollout = min(settings.memory, 4 * len(data))

    def get_graph_key(self, step: int) -> None:
        """Disable CUDA graphs, because `compute_losses` runs the simulator."""

    def compute_losses(self, step: int) -> Losses:
        settings, rollout_index = self.settings, step // self.settings.play_every
        if step % settings.play_every == 0:
            rollout = self._collect_rollout(HoldActionPolicy(self.policy), rollout_index)
            self._add_to_buffer(rollout, rollout_index)
        sample_count = min((rollout_index + 1) * self._samples_per_rollout, settings.memory)
        rows = torch.randint(sample_count, (settings.batch_size,), device=self.samples.device)
        states, actions, returns = self.samples[rows].tensor_split((self.shape.features, -1), 1)
        losses = {"critic": (self.critic(states, actions) - returns).square().mean()}
        if step >= settings.head_start * settings.steps:
            losses["actor"] = -self.critic(states, self.policy(states), frozen=True).mean()
        return losses

    def get_rate_factor(self, child_name: str) -> float:
        return self.settings.actor_rate if child_name == "policy" else 1.0

    def _add_to_buffer(self, rollout: Experience, rollout_index: int) -> None:
        """Sample steps after which the action is constant, with higher weights on earlier steps."""
        sample_count, device = self._samples_per_rollout, self.samples.device
        changes = (rollout.actions.diff(dim=1).abs().amax(2) > 1e-6) & rollout.live[:, 1:]
        is_held = (reverse_cumsum(pad(changes, (0, 1)).float()) == 0) & rollout.live
        weights = (is_held * 0.7 ** is_held.cumsum(1)).flatten()
        steps = torch.multinomial(weights, sample_count, replacement=True)
        returns = self.settings.reward_scale * reverse_cumsum(rollout.rewards)
        states, actions, returns = (
            tensor.flatten(0, 1)[steps].to(device)
            for tensor in (rollout.states[:, :-1], rollout.actions, returns[..., None])
        )
        samples = torch.cat([self.policy.standardised(states), actions, returns], 1)
        positions = rollout_index * sample_count + torch.arange(sample_count, device=device)
        self.samples[positions % len(self.samples)] = samples
