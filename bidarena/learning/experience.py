"""Episodes as tensors on one device, and batch sampling."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor


class Transitions(NamedTuple):
    """A batch of one-step transitions."""

    states: Tensor  # [batch, feature]
    actions: Tensor  # [batch, action]
    rewards: Tensor  # [batch, 1]
    not_done: Tensor  # [batch, 1]: 0 where the episode ends.
    next_states: Tensor  # [batch, feature]


@dataclass(frozen=True, eq=False)
class Experience:
    """Episodes of equal length. An episode that ends early is padded with rewards of 0.

    Attributes:
        states: The states, including the final state, as [episode, step + 1, feature].
        actions: The actions, from -1 to 1, as [episode, step, action].
        rewards: The rewards, as [episode, step].
        live: A boolean mask, [episode, step], that is False for padding.
        gains: The objective of a constrained task that each step earned, as [episode, step].
        costs: The constrained resource that each step spent, as [episode, step].
    """

    states: Tensor
    actions: Tensor
    rewards: Tensor
    live: Tensor
    gains: Tensor
    costs: Tensor

    def __len__(self) -> int:
        return len(self.states)

    def to(self, device: torch.device) -> Experience:
        """Return the same episodes on `device`."""
        result = Experience(*(getattr(self, field.name).to(device) for field in fields(self)))
        vars(result)["valid_steps"] = self.valid_steps.to(device)
        return result

    @cached_property
    def valid_steps(self) -> Tensor:
        """The flat indices, episode x step count + step, of the steps that are not padding."""
        return self.live.flatten().nonzero()[:, 0]

    def sample_steps(self, batch_size: int) -> Tensor:
        """Sample `batch_size` elements of `valid_steps`, with replacement."""
        indices = torch.randint(len(self.valid_steps), (batch_size,), device=self.live.device)
        return self.valid_steps.index_select(0, indices)

    def sample_transitions(self, batch_size: int) -> Transitions:
        """Sample `batch_size` transitions that are not padding, with replacement."""
        steps = self.sample_steps(batch_size)
        rows, all_states = steps + steps // self.live.shape[1], self.states.flatten(0, 1)
        actions, rewards, not_done = self._outcomes.index_select(0, steps).tensor_split((-2, -1), 1)
        states, next_states = all_states.index_select(0, rows), all_states.index_select(0, rows + 1)
        return Transitions(states, actions, rewards, not_done, next_states)

    @cached_property
    def _outcomes(self) -> Tensor:
        """Actions, rewards and `not_done` in one table, so a random row costs one cache miss."""
        not_done = torch.nn.functional.pad(self.live[:, 1:], (0, 1)).float()
        columns = (self.actions, self.rewards[..., None], not_done[..., None])
        return torch.cat(columns, 2).flatten(0, 1)


def reverse_cumsum(values: Tensor) -> Tensor:
    """Sum `values`, of shape [episode, step], from each step to the end of the episode."""
    return values.flip(1).cumsum(1).flip(1)
