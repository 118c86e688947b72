"""GAS: generative auto-bidding with post-training search (Li et al., WWW 2025).

DT-S proposes an action, and random factors on its multiplier generate more candidates (Eq. 5).
Transformer critics, trained by IQL (Eq. 7 and 8), evaluate each candidate given the history. Each
critic's Q-values are min-max normalized, and the candidate with the highest sum is executed
(Eq. 13 and 14). The critics never update the Decision Transformer.
"""

import copy
import math
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from bidarena.agents.decision_transformer import dt
from bidarena.agents.decision_transformer.dt_s import DTS, DTSSettings, ScoreTransformer
from bidarena.agents.encoding import ACTION_BASE
from bidarena.learning.experience import Experience
from bidarena.learning.learner import Losses, Moment, Shape
from bidarena.learning.networks import compute_expectile_weights, polyak_update
from bidarena.learning.settings import Fraction, LayerSize, NonNegativeFloat, Range, SmallInt
from bidarena.learning.transformer import KVCache


@dataclass(frozen=True)
class GASSettings(DTSSettings):
    critics: SmallInt = 3
    """The number of critics that vote on the candidate actions."""
    critic_width: LayerSize = 32
    """The embedding dimension of each critic."""
    critic_layers: SmallInt = 1
    """The number of transformer blocks in each critic."""
    critic_rate: NonNegativeFloat = 2.0
    """The critics' learning rate, as a multiple of the Decision Transformer's learning rate."""
    expectile: Fraction = 0.6
    """The expectile of Q that V estimates. 0.5 is the mean."""
    discount: Fraction = 1.0
    """The discount factor gamma of the TD target."""
    target_rate: Fraction = 0.05
    """The coefficient tau of the target networks' Polyak update."""
    reward_scale: NonNegativeFloat = 10.0
    """The factor on the rewards in the TD target."""
    candidates: SmallInt = 5
    """The number of candidate actions, including the Decision Transformer's action."""
    search: Annotated[float, Range(0, 0.9)] = 0.1
    """The maximum relative difference between a candidate multiplier and the predicted one."""

    paper_overrides = {
        **DTSSettings.paper_overrides,
        "steps": 400_000,
        "batch_size": 128,
        "heads": 8,
        "critic_width": 512,
        "critic_layers": 6,
        "critic_rate": 1.0,
        "target_rate": 0.005,
    }
    inference_fields = (*DTSSettings.inference_fields, "candidates", "search")


class Critic(nn.Module):
    """The paper's QT network, which outputs V at each state token and Q at each action token."""

    def __init__(self, settings: GASSettings, shape: Shape) -> None:
        super().__init__()
        width = settings.critic_width
        self.embed = nn.ModuleList(nn.Linear(size, width) for size in shape[:2])
        self.times = nn.Parameter(0.02 * torch.randn(dt.TIME_EMBEDDING_COUNT, width))
        self.blocks = dt.CausalBlocks(settings, width, settings.critic_layers)
        self.head = nn.Linear(width, 1)

    def embed_inputs(self, states: Tensor, actions: Tensor, times: Tensor) -> Tensor:
        """Return tokens [batch, 2 x step, width]. Each action token includes its state token."""
        time_embeddings = dt.embed_times(times, self.times)
        state_tokens = self.embed[0](states) + time_embeddings
        action_tokens = state_tokens + self.embed[1](4 * actions)
        return torch.stack([state_tokens, action_tokens], 2).flatten(1, 2)

    def forward(self, states: Tensor, actions: Tensor, times: Tensor) -> tuple[Tensor, Tensor]:
        """Return V and Q, each as [batch, step, 1]."""
        outputs = self.head(self.blocks(self.embed_inputs(states, actions, times))).float()
        return outputs[:, ::2], outputs[:, 1::2]


def compute_votes(q_values: Tensor) -> Tensor:
    """Normalize `q_values` [critic, episode, candidate], and sum over critics (Eq. 13 and 14)."""
    minimum, maximum = q_values.aminmax(dim=2, keepdim=True)
    return ((q_values - minimum) / (maximum - minimum).clamp(min=1e-12)).sum(0)


class GASPolicy(ScoreTransformer):
    def __init__(self, settings: GASSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.critics = nn.ModuleList(Critic(settings, shape) for _ in range(settings.critics))

    def refine_actions(self, actions: Tensor, inputs: Moment, memory: dict[str, Any]) -> Tensor:
        """Sample candidates near `actions`, and return each episode's highest-voted candidate."""
        if self.settings.candidates == 1:
            return actions
        normals = inputs.normals(self.settings.candidates - 1, 0)
        uniform = torch.erf(normals / math.sqrt(2))  # Uniform on [-1, 1].
        offsets = nn.functional.pad(torch.log1p(self.settings.search * uniform), (1, 0))  # Eq. 5.
        candidates = (actions[:, None] + offsets[..., None] / math.log(ACTION_BASE)).clamp(-1, 1)
        best = compute_votes(self._compute_q_values(candidates, inputs, memory)).argmax(1)
        memory["selected"] = best
        return candidates[torch.arange(len(best)), best]

    def _compute_q_values(
        self, candidates: Tensor, inputs: Moment, memory: dict[str, Any]
    ) -> Tensor:
        """Return Q [critic, episode, candidate] for `candidates` [episode, candidate, action].

        `memory["selected"]` is the index of the candidate that the previous step executed.
        """
        shape, context = candidates.shape[:2], self.settings.context
        episode_count, candidate_count = shape
        if "critics" not in memory:  # In float32, batch-dependent rounding would change votes.
            memory["critics"] = copy.deepcopy(self.critics).double()
        critics = memory["critics"]
        if inputs.step % context == 0 or "contexts" not in memory:
            memory["contexts"] = [([KVCache(2 * context) for _ in c.blocks], None) for c in critics]
        states = inputs.states.double().repeat_interleave(candidate_count, 0)[:, None]
        actions = candidates.double().flatten(0, 1)[:, None]
        times, q_values = torch.full((1, 1), (inputs.step + 0.5) / inputs.steps), []
        for index, critic in enumerate(critics):
            caches, previous_tokens = memory["contexts"][index]
            tokens = critic.embed_inputs(states, actions, times)
            memory["contexts"][index] = caches, tokens[:, 1:].unflatten(0, shape)
            if previous_tokens is not None:
                selected = previous_tokens[torch.arange(episode_count), memory["selected"]]
                tokens = torch.cat([selected.repeat_interleave(candidate_count, 0), tokens], 1)
            q_values.append(critic.head(critic.blocks(tokens, caches))[:, -1].view(shape))
            for cache in caches:
                cache.length -= 1  # The next step overwrites this token with the selected one.
        return torch.stack(q_values)


class GAS(DTS):
    settings_type, policy_type = GASSettings, GASPolicy

    def __init__(self, settings: GASSettings, data: Experience) -> None:
        super().__init__(settings, data)
        # These critics are trained, and the policy's critics are their target networks.
        self.critics = copy.deepcopy(self.policy.critics)
        self.policy.critics.requires_grad_(False)

    def compute_losses(self, step: int) -> Losses:
        pairs = map(self._compute_critic_losses, self.critics, self.policy.critics, strict=True)
        value_loss, critic_loss = (torch.stack(group).mean() for group in zip(*pairs, strict=True))
        return super().compute_losses(step) | {"value": value_loss, "critic": critic_loss}

    def _compute_critic_losses(self, critic: Critic, target: Critic) -> tuple[Tensor, Tensor]:
        """Return the V and Q losses (Eq. 7 and 8) of `critic` on a newly sampled batch.

        Each window has one extra step, for V(s').
        """
        data, settings, length = self.data, self.settings, self.shape.steps
        samples, context = data.sample_steps(settings.batch_size), min(settings.context, length)
        starts = (samples % length - context // 2).clamp(min=0)
        index, mask = dt.get_window_index(data, samples // length, starts, context + 1)
        inputs = data.states[index], data.actions[index], (index[1] + 0.5) / length
        values, q_values = critic(*inputs)
        with torch.no_grad():
            target_q, next_values = target(*inputs)[1], (mask * values)[:, 1:]
            rewards = settings.reward_scale * data.rewards[index][:, :-1, None]
        advantages = target_q - values
        td_errors = rewards + settings.discount * next_values - q_values[:, :-1]
        weights = compute_expectile_weights(advantages, settings.expectile)
        value_loss = dt.compute_masked_mean(weights * advantages.square(), mask)
        return value_loss, dt.compute_masked_mean(td_errors.square(), mask[:, :-1])

    def after_step(self, step: int) -> None:
        polyak_update(self.policy.critics, self.critics, self.settings.target_rate)

    def get_rate_factor(self, child_name: str) -> float:
        return self.settings.critic_rate if child_name == "critics" else 1.0
