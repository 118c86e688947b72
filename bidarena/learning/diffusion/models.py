"""The planner's auxiliary models: two return models and the inverse dynamics model."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bidarena.learning.networks import MLP


class ReturnModel(nn.Module):
    """Predicts a trajectory's standardized return as a mean over transitions (CBD, Eq. 12)."""

    def __init__(self, features: int, hidden_sizes: Sequence[int]) -> None:
        super().__init__()
        self.network = MLP(2 * features, hidden_sizes, 1)

    def forward(self, trajectories: Tensor) -> Tensor:
        return self.network(trajectories[:, :-1], trajectories[:, 1:]).mean((1, 2))


class ReturnDistributionModel(nn.Module):
    """Predicts the mean and standard deviation of an episode's standardized return from a state."""

    def __init__(self, features: int, hidden_sizes: Sequence[int]) -> None:
        super().__init__()
        self.network = MLP(features, hidden_sizes, 2)

    def forward(self, states: Tensor) -> tuple[Tensor, Tensor]:
        mean, raw_std = self.network(states).unbind(1)
        return mean, 0.02 + nn.functional.softplus(raw_std)

    def compute_loss(self, states: Tensor, returns: Tensor) -> Tensor:
        """Return the Gaussian negative log-likelihood, weighted by the standard deviation.

        Without the weights, the low-variance final steps of an episode dominate the gradient.
        """
        mean, std = self(states)
        negative_log_likelihood = ((mean - returns) / std).square() / 2 + std.log()
        return (negative_log_likelihood * std.detach()).mean()


class InverseDynamics(nn.Module):
    """Predicts an action from the last `lookback` states and the next state (CBD, Eq. 5)."""

    def __init__(self, features: int, actions: int, lookback: int, hidden: Sequence[int]) -> None:
        super().__init__()
        self._lookback, inputs = lookback, (lookback + 1) * features
        self.network, self.shortcut = MLP(inputs, hidden, actions), nn.Linear(inputs, actions)
        nn.init.zeros_(self.shortcut.weight)

    def forward(self, trajectories: Tensor, episodes: Tensor, positions: Tensor) -> Tensor:
        """Predict the actions at `positions` of `episodes`, padding with the first state."""
        offsets = torch.arange(1 - self._lookback, 2, device=positions.device)
        indices = (positions[:, None] + offsets).clamp(min=0)
        window = trajectories[episodes[:, None], indices].flatten(1)
        return 0.1 * (self.network(window) + self.shortcut(window))
