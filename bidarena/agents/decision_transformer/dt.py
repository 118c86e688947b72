"""The Decision Transformer (Chen et al., NeurIPS 2021).

A causal transformer reads the tokens (return to go, state, action) of each step, and predicts each
action from the preceding tokens, with a squared error loss. At inference it is conditioned on a
high target return.

The achievable return depends on the campaign, so a small MLP estimates the target as a quantile of
the return to go, by quantile regression.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from bidarena.learning.experience import Experience, reverse_cumsum
from bidarena.learning.learner import Learner, Losses, Moment, Policy, Shape
from bidarena.learning.networks import MLP, compute_expectile_weights
from bidarena.learning.settings import (
    Fraction,
    LayerSize,
    NonNegativeFloat,
    PositiveInt,
    Settings,
    SmallInt,
)
from bidarena.learning.transformer import CausalBlock, KVCache

TIME_EMBEDDING_COUNT = 48  # The embeddings are evenly spaced over an episode of any length.


@dataclass(frozen=True)
class DTSettings(Settings):
    steps: PositiveInt = 12_000
    """The number of gradient updates."""
    batch_size: LayerSize = 32
    """The number of context windows in each gradient update."""
    learning_rate: NonNegativeFloat = 2e-3
    """The peak learning rate, which decays to 0 on a cosine schedule."""
    warmup: Fraction = 0.05
    """The fraction of the steps over which the learning rate increases to its peak."""
    weight_decay: NonNegativeFloat = 1e-4
    """AdamW's weight decay coefficient."""
    clip_norm: NonNegativeFloat = 0.25
    """The maximum norm of each network's gradient. 0 disables clipping."""
    width: LayerSize = 48
    """The embedding dimension of the transformer."""
    layers: SmallInt = 2
    """The number of transformer blocks."""
    heads: SmallInt = 2
    """The number of attention heads."""
    expansion: SmallInt = 2
    """The size of the feed-forward layers, as a multiple of `width`."""
    dropout: Fraction = 0.0
    """The dropout probability in the transformer blocks."""
    context: LayerSize = 8
    """The length of a context window, in steps. Windows do not overlap."""
    quantile: Fraction = 0.8
    """The target return, as a quantile of the logged returns to go from the same state."""
    target: Literal["each-step", "first-step"] = "each-step"
    """When to estimate the target return. first-step, as in the paper, subtracts later rewards."""
    return_scale: NonNegativeFloat = 1.0
    """The factor on the target return at inference."""

    paper_overrides = {
        "steps": 100_000,
        "batch_size": 64,
        "learning_rate": 1e-4,
        "warmup": 0.1,
        "width": 128,
        "layers": 3,
        "heads": 1,
        "expansion": 4,
        "dropout": 0.1,
        "context": 20,
        "days": 10_000,
        "validations": 50,
    }
    inference_fields: ClassVar[tuple[str, ...]] = ("target", "return_scale")


class CausalBlocks(nn.ModuleList):
    """A stack of `layer_count` causal transformer blocks with embedding dimension `width`."""

    def __init__(self, settings: DTSettings, width: int, layer_count: int) -> None:
        arguments = (width, settings.heads, settings.expansion, settings.dropout)
        super().__init__(CausalBlock(*arguments) for _ in range(layer_count))

    def forward(self, tokens: Tensor, caches: list[KVCache] | None = None) -> Tensor:
        """Transform `tokens` [batch, token, width], which follow the tokens in `caches`."""
        for layer, block in enumerate(self):
            tokens = block(tokens, caches[layer] if caches else None)
        return tokens


def embed_times(times: Tensor, embeddings: Tensor) -> Tensor:
    """Look up the row of `embeddings` for each of `times`, which are fractions of the episode."""
    return nn.functional.embedding((times * TIME_EMBEDDING_COUNT).long(), embeddings)


class Transformer(Policy):
    """The Decision Transformer's policy. A subclass may add conditions and outputs.

    Attributes:
        times: The time embeddings. The name is a key in checkpoints.
        goal: The MLP that estimates the target return. The name is a key in checkpoints.
    """

    condition_count: ClassVar[int] = 1
    outputs_per_action: ClassVar[int] = 1

    def __init__(self, settings: DTSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        width, sizes = settings.width, (*[1] * self.condition_count, shape.features, shape.actions)
        self.embed = nn.ModuleList(nn.Linear(size, width) for size in sizes)
        self.times = nn.Parameter(0.02 * torch.randn(TIME_EMBEDDING_COUNT, width))
        self.blocks = CausalBlocks(settings, width, settings.layers)
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, shape.actions * self.outputs_per_action)
        self.goal = MLP(shape.features, (64, 64), 1)

    def forward(self, conditions: Tensor, states: Tensor, actions: Tensor, times: Tensor) -> Tensor:
        """Return the outputs at the state tokens, as [batch, step, output]."""
        return self.compute_token_outputs(conditions, states, actions, times)[:, :, -2]

    def compute_token_outputs(self, *inputs: Tensor) -> Tensor:
        """Return [batch, step, token, output] for the `inputs` of `forward`.

        The last two tokens of each step are its state and its action.
        """
        tokens = self._embed_inputs(*inputs)
        return torch.unflatten(self._decode_tokens(tokens.flatten(1, 2)), 1, tokens.shape[1:3])

    def get_conditions(self, inputs: Moment, memory: dict[str, Any]) -> Tensor:
        """Return the conditions for inference, as [episode, condition]."""
        if self.settings.target == "each-step" or "target_return" not in memory:
            return_to_go = self.settings.return_scale * self.goal(inputs.states)
            memory["target_return"] = return_to_go + inputs.gained[:, None]
        return (memory["target_return"] - inputs.gained[:, None]).clamp(min=0)

    def act(self, inputs: Moment, memory: dict[str, Any]) -> Tensor:
        states, context = inputs.states[:, None], self.settings.context
        times = torch.full((1, 1), (inputs.step + 0.5) / inputs.steps)
        conditions = self.get_conditions(inputs, memory)[:, None]
        placeholder_actions = states.new_zeros(len(states), 1, self.shape.actions)
        tokens = self._embed_inputs(conditions, states, placeholder_actions, times)[:, 0, :-1]
        if inputs.step % context == 0 or "caches" not in memory:
            memory["caches"] = [KVCache(len(self.embed) * context) for _ in self.blocks]
        else:
            tokens = torch.cat([memory["action"], tokens], 1)
        actions = self._decode_tokens(tokens, memory["caches"])[:, -1, : self.shape.actions].tanh()
        actions = self.refine_actions(actions, inputs, memory)
        memory["action"] = self.embed[-1](4 * actions[:, None]) + embed_times(times, self.times)
        return actions

    def refine_actions(self, actions: Tensor, inputs: Moment, memory: dict[str, Any]) -> Tensor:
        """Return the actions to execute and add to the context, given the predicted `actions`."""
        return actions

    def _embed_inputs(
        self, conditions: Tensor, states: Tensor, actions: Tensor, times: Tensor
    ) -> Tensor:
        """Return the tokens, as [batch, step, token, width].

        Conditions and actions are multiplied by 4 to match the scale of the standardized states.
        """
        parts = (*torch.split(4 * conditions, 1, 2), states, 4 * actions)
        tokens = [embed(part) for embed, part in zip(self.embed, parts, strict=True)]
        return torch.stack(tokens, 2) + embed_times(times, self.times)[:, :, None]

    def _decode_tokens(self, tokens: Tensor, caches: list[KVCache] | None = None) -> Tensor:
        return self.head(self.norm(self.blocks(tokens, caches))).float()


class WindowBatch(NamedTuple):
    """A batch of context windows, whose first four fields are the inputs of `Transformer`."""

    conditions: Tensor  # [batch, step, condition]
    states: Tensor  # [batch, step, feature]
    actions: Tensor  # [batch, step, action]
    times: Tensor  # [batch, step], as fractions of the episode.
    gains: Tensor  # [batch, step]
    mask: Tensor  # [batch, step, 1], and False for padding.


def get_window_index(
    data: Experience, episodes: Tensor, starts: Tensor, size: int
) -> tuple[tuple[Tensor, Tensor], Tensor]:
    """Return the (episode, step) index of `size` steps from each of `starts`, and their mask."""
    steps, length = starts[:, None] + torch.arange(size, device=starts.device), data.live.shape[1]
    index = (episodes[:, None], steps.clamp(max=length - 1))
    return index, (data.live[index] & (steps < length))[..., None]


def compute_masked_mean(losses: Tensor, mask: Tensor) -> Tensor:
    return (mask * losses).sum() / mask.sum()


class DT(Learner):
    settings_type: ClassVar[type[Settings]] = DTSettings
    policy_type: ClassVar[type[Policy]] = Transformer

    def compute_conditions(self, gains: Tensor, costs: Tensor, first_states: Tensor) -> Tensor:
        """Return the training conditions [batch, step, condition] of complete episodes."""
        return reverse_cumsum(gains)[..., None]

    def compute_action_loss(self, outputs: Tensor, actions: Tensor) -> Tensor:
        """Return the unreduced loss of the policy's `outputs`, as [batch, step, action]."""
        return (outputs.tanh() - actions).square()

    def compute_policy_losses(self, batch: WindowBatch) -> Losses:
        """Return the transformer's losses on `batch`, by name."""
        loss = self.compute_action_loss(self.policy(*batch[:4]), batch.actions)
        return {"actor": compute_masked_mean(loss, batch.mask)}

    def compute_losses(self, step: int) -> Losses:
        data, settings, length = self.data, self.settings, self.shape.steps
        samples, context = data.sample_steps(settings.batch_size), min(settings.context, length)
        episodes, starts = samples // length, samples % length // context * context
        index, mask = get_window_index(data, episodes, starts, context)
        gains, states, times = data.gains[episodes], data.states[index], (index[1] + 0.5) / length
        conditions = self.compute_conditions(gains, data.costs[episodes], data.states[episodes, 0])
        conditions = conditions.take_along_dim(index[1][..., None], 1)
        batch = WindowBatch(conditions, states, data.actions[index], times, data.gains[index], mask)
        losses = self.compute_policy_losses(batch)
        errors = reverse_cumsum(gains).gather(1, index[1])[..., None] - self.policy.goal(states)
        quantile_loss = compute_expectile_weights(errors, settings.quantile) * errors.abs()
        return losses | {"goal": compute_masked_mean(quantile_loss, mask)}
