"""Inference-time guidance, which moves a plan toward a target return or a preference."""

from collections.abc import Callable

import torch
from torch import Tensor

CostFunction = Callable[[Tensor], Tensor]  # Maps a batch of codes to one cost each.
_MAX_STEP = 10.0


def compute_gradient(cost: CostFunction, code: Tensor) -> Tensor:
    """Return the gradient of `cost` with respect to `code`, even if gradients are disabled."""
    with torch.enable_grad():
        code = code.detach().requires_grad_()
        return torch.autograd.grad(cost(code).sum(), code)[0]


def take_gradient_step(cost: CostFunction, code: Tensor, step_size: float) -> Tensor:
    """Apply Eq. 14 of the CBD paper, clipped so that an excessive `step_size` cannot diverge."""
    return code - (step_size * compute_gradient(cost, code)).clamp(-_MAX_STEP, _MAX_STEP)


def select_best_plan(cost: CostFunction, codes: Tensor, candidate_count: int) -> Tensor:
    """Select the lowest-cost candidates (Eq. 13). `codes` is `candidate_count` stacked batches."""
    best = cost(codes).view(candidate_count, -1).argmin(0)
    return torch.unflatten(codes, 0, (candidate_count, -1))[best, torch.arange(len(best))]


def apply_preference(cost: CostFunction, code: Tensor, correlation: Tensor, norm: float) -> Tensor:
    """Take a descent step whose maximum norm is `norm`, regardless of the scale of `cost`.

    A preference depends on few channels. `correlation`, of shape [channel, channel], moves the
    other channels as in the data, so that the inverse dynamics model predicts a matching action.
    """
    direction = compute_gradient(cost, code) @ correlation
    return code - norm * direction / direction.abs().amax((1, 2), keepdim=True).clamp(min=1e-20)
