"""A decay-rate encoding for a feature that decreases monotonically toward 0.

The feature's one-step change is small relative to its range, so the planner generates an extra
channel: the square root of the step's decay rate times the number of remaining steps. Decoded
levels stay positive, but they increase where the generated channel is negative.
"""

import torch
from torch import Tensor

_MIN_LEVEL = 0.002  # Below this level, the relative decrease is noise.
_MAX_DECREASE = 0.98  # The relative decrease that represents exhaustion.
_MAX_LOG_GROWTH = 10.0  # Keeps the decoded levels finite for any generated channel.


def encode_decay_rates(levels: Tensor) -> Tensor:
    """Encode `levels`, of shape [batch, position]. The result is 0 at the first position."""
    previous, current = levels[:, :-1], levels[:, 1:]
    decrease = ((previous - current) / previous.clamp(min=_MIN_LEVEL)).clamp(0, _MAX_DECREASE)
    encoded = (-torch.log1p(-decrease) * _count_remaining_steps(levels)[1:]).sqrt()
    return torch.nn.functional.pad(encoded, (1, 0))


def decode_decay_rates(levels: Tensor, encoded: Tensor, position: int) -> Tensor:
    """Return `levels` up to `position`, followed by the levels that `encoded` implies."""
    rates = (encoded * encoded.abs() / _count_remaining_steps(levels))[:, position + 1 :]
    future = levels[:, position, None] * (-rates.cumsum(1)).clamp(max=_MAX_LOG_GROWTH).exp()
    return torch.cat([levels[:, : position + 1], future], 1)


def _count_remaining_steps(levels: Tensor) -> Tensor:
    return torch.arange(levels.shape[1], 0, -1, device=levels.device)
