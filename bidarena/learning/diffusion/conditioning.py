"""A planner's conditioning inputs, and the normalization of the states that it generates.

A trajectory is a standardized tensor of shape [batch, position, channel]. Its *code*, which the
generator models, is (trajectory - offset) / scale.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

_MIN_SCALE = 0.01


class Conditioning(NamedTuple):
    """The inputs on which a generator conditions.

    Attributes:
        values: The trajectory at known positions, and 0 elsewhere.
        known: The boolean mask of known positions, as [batch, position, 1].
        markers: The denoiser's per-position inputs, as [batch, position, 2]: a flag for known
            positions, and the inverse distance from the last known position.
        last_state: The last known state, or 0 if the denoiser has none, as [batch, channel].
        offset: The offset of the code, broadcastable to the trajectory.
        scale: The scale of the code, broadcastable to the trajectory.
        returns: The return condition y and a flag, as [batch, 2]. Both are 0 if unconditional.
    """

    values: Tensor
    known: Tensor
    markers: Tensor
    last_state: Tensor
    offset: Tensor
    scale: Tensor
    returns: Tensor

    @classmethod
    def from_mask(
        cls, trajectories: Tensor, known: Tensor, returns: Tensor, mark_known: bool = True
    ) -> Conditioning:
        """Condition on the positions in `known`, with codes that equal the trajectories.

        `mark_known` must be False for a denoiser that was trained with no known states.
        """
        markers = nn.functional.pad((known & mark_known).float(), (0, 1))
        zeros = torch.zeros_like(trajectories[:, :1])
        return cls(trajectories * known, known, markers, zeros[:, 0], zeros, zeros + 1, returns)

    def to_code(self, trajectories: Tensor) -> Tensor:
        return (trajectories - self.offset) / self.scale

    def to_trajectories(self, code: Tensor) -> Tensor:
        """Decode `code` at the unknown positions, and use `values` at the known positions."""
        return torch.where(self.known, self.values, torch.addcmul(self.offset, code, self.scale))

    def repeat_batch(self, repeat_count: int) -> Conditioning:
        return Conditioning(*(torch.cat([tensor] * repeat_count) for tensor in self))


class DeltaNormalizer(nn.Module):
    """Statistics of state changes by distance. A one-step change can be tiny relative to a state.

    Attributes:
        drift: The mean change, as [distance, channel].
        spread: The standard deviation of the change, as [distance, channel].
        coupling: The correlation matrix of one-step changes, as [channel, channel].
        anchored: Whether codes are normalized changes from the last known state.
    """

    drift: Tensor
    spread: Tensor
    coupling: Tensor

    def __init__(self, length: int, channels: int, anchored: bool) -> None:
        super().__init__()
        self.anchored = anchored
        self.register_buffer("drift", torch.zeros(length, channels))
        self.register_buffer("spread", torch.ones(length, channels))
        self.register_buffer("coupling", torch.eye(channels))

    def fit_statistics(self, trajectories: Tensor) -> None:
        for distance in range(len(self.drift) - 1, 0, -1):
            deltas = (trajectories[:, distance:] - trajectories[:, :-distance]).flatten(0, 1)
            self.drift[distance] = deltas.mean(0)
            self.spread[distance] = deltas.std(0, correction=0).clamp(min=_MIN_SCALE)
        normalized = (deltas - self.drift[1]) / self.spread[1]
        self.coupling.copy_(normalized.T @ normalized / len(normalized))

    def make_conditioning(
        self, trajectories: Tensor, positions: Tensor, returns: Tensor
    ) -> Conditioning:
        """Condition on each trajectory's history up to and including its entry in `positions`."""
        indices = torch.arange(len(self.drift), device=positions.device)
        distance = (indices - positions[:, None]).clamp(min=0)
        known = (distance == 0)[..., None]
        markers = torch.cat([known, (1 / distance.clamp(min=1))[..., None] * ~known], 2)
        last_state = gather_positions(trajectories, positions)
        context = Conditioning.from_mask(trajectories, known, returns)
        if self.anchored:
            offset = last_state[:, None] + self.drift[distance]
            context = context._replace(offset=offset, scale=self.spread[distance])
        return context._replace(markers=markers, last_state=last_state)


def gather_positions(trajectories: Tensor, positions: Tensor) -> Tensor:
    """Return each trajectory's state at its entry in `positions`, as [batch, channel]."""
    return trajectories[torch.arange(len(positions), device=positions.device), positions]
