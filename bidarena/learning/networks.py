"""Network components that several learners share."""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn

Activation = Literal["silu", "relu"]


class MLP(nn.Module):
    """A multilayer perceptron, or a batched ensemble whose output has a leading ensemble axis."""

    def __init__(
        self,
        input_size: int,
        hidden_sizes: Sequence[int],
        output_size: int,
        activation: Activation = "silu",
        ensemble_size: int | None = None,
    ) -> None:
        super().__init__()
        self._activation, self._ensemble_size = getattr(nn.functional, activation), ensemble_size
        ensemble_shape = [ensemble_size] if ensemble_size else []
        layer_sizes = [input_size, *hidden_sizes, output_size]
        for layer, (fan_in, fan_out) in enumerate(pairwise(layer_sizes)):
            for name, row_count in (("weight", fan_in), ("bias", 1)):
                initial = torch.empty(*ensemble_shape, row_count, fan_out).uniform_(-1, 1)
                self.register_parameter(f"{name}{layer}", nn.Parameter(initial * fan_in**-0.5))

    def forward(self, *inputs: Tensor, frozen: bool = False) -> Tensor:
        """Apply the network to `inputs`, concatenated on the last axis.

        If `frozen` is True, gradients flow to `inputs` but not to the parameters.
        """
        x = inputs[0] if len(inputs) == 1 else torch.cat(inputs, -1)
        if x.ndim > 2:
            return torch.unflatten(self.forward(x.flatten(0, -2), frozen=frozen), -2, x.shape[:-1])
        affine = torch.baddbmm if self._ensemble_size else torch.addmm
        x = x.expand(self._ensemble_size, -1, -1) if self._ensemble_size else x
        parameters: list[Any] = [*self._parameters.values()]
        *hidden, weight, bias = [p.detach() for p in parameters] if frozen else parameters
        for index in range(0, len(hidden), 2):
            x = self._activation(affine(hidden[index + 1], x, hidden[index]))
        x = affine(bias, x, weight)
        return x.float() if x.dtype == torch.bfloat16 else x


def make_target_network[Network: nn.Module](network: Network) -> Network:
    """Return a copy of `network` that takes no gradients, for use with `polyak_update`."""
    return copy.deepcopy(network).requires_grad_(False)


def polyak_update(target: nn.Module, source: nn.Module, tau: float) -> None:
    """Set each parameter of `target` to (1 - tau) * target + tau * source, in place.

    The caller must disable gradients.
    """
    for parameter, source_parameter in zip(target.parameters(), source.parameters(), strict=True):
        parameter.lerp_(source_parameter, tau)


def compute_expectile_weights(errors: Tensor, level: float) -> Tensor:
    """Return the weights that turn a squared loss into the expectile loss at `level`.

    The same weights turn an absolute loss into the quantile loss.
    """
    return torch.where(errors > 0, level, 1 - level)
