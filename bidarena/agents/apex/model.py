"""The Apex network: a recurrent policy that outputs a bid multiplier and a bid shaping weight.

Prices and spend are divided by the budget. Values and conversions are multiplied by target CPA /
budget. A day has 48 decision intervals, regardless of its number of ticks.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from bidarena.agents.encoding import ACTION_BASE
from bidarena.agents.rule_based.common import get_cumulative_traffic
from bidarena.learning.settings import (
    Fraction,
    LayerSize,
    NonNegativeFloat,
    PositiveInt,
    Range,
    RunSettings,
)

DECISION_INTERVALS = 48


@dataclass(frozen=True)
class ApexSettings(RunSettings):
    steps: PositiveInt = 3000
    """The number of gradient updates."""
    batch_size: LayerSize = 256
    """The number of campaigns in each gradient update. Each is simulated for a complete day."""
    learning_rate: NonNegativeFloat = 4e-3
    """The peak learning rate, which decays to 0 on a cosine schedule."""
    muon: NonNegativeFloat = 2.5
    """Muon's learning rate for hidden matrices, as a multiple of `learning_rate`. 0 uses AdamW."""
    warmup: Fraction = 0.03
    """The fraction of the steps over which the learning rate increases to its peak."""
    weight_decay: NonNegativeFloat = 0.15
    """The weight decay coefficient. At 0, the network memorizes the training days."""
    clip_norm: NonNegativeFloat = 1.0
    """The maximum norm of the gradient. 0 disables clipping."""
    validations: Annotated[int, Range(1, 10_000)] = 4
    """The number of times that the run validates and saves a checkpoint."""
    width: LayerSize = 64
    """The size of the hidden layers and of the recurrent state."""
    memory: bool = True
    """Whether the network is recurrent. If not, its only input is the current features."""
    bends: bool = True
    """Whether to enable concave bid shaping. If not, bids are proportional to values."""
    spreads: bool = True
    """Whether the inputs include the coefficient of variation of a tick's values."""
    days: Annotated[int, Range(1, 20_000)] = 1500
    """The number of training days to record."""
    varied: Fraction = 0.5
    """The fraction of the days that have a random scenario, mechanism or set of opponents."""
    validation_days: Annotated[int, Range(1, 1000)] = 48
    """The number of validation days to record."""
    keep_best: bool = False
    """Whether to keep the best-validating weights. Randomized days are too noisy for this."""
    start: str = "apex"
    """The initial weights when --data or a market option is set: apex, a checkpoint, or none."""

    smoke_overrides = {"steps": 4, "days": 2, "validation_days": 1, "batch_size": 16}
    paper_overrides = {"steps": 20_000, "batch_size": 4096, "width": 128, "start": "none"}
    fine_tuning_overrides: ClassVar[Mapping[str, Any]] = {
        "steps": 300, "learning_rate": 5e-4, "keep_best": True, "days": 100, "validations": 10,
        "validation_days": 12,
    }  # fmt: skip
    """The defaults for fine-tuning from initial weights."""

    @property
    def keep_best_checkpoint(self) -> bool:  # type: ignore[override]
        return self.keep_best


class ApexInput(NamedTuple):
    """The observation at the start of a decision interval. Each field has shape [seat]."""

    volume: Tensor  # The number of impressions in this interval.
    value: Tensor  # Their mean value.
    value_cv: Tensor  # The coefficient of variation of their values.
    spend: Tensor  # `spend`, `gain` and `wins` are cumulative over the day.
    gain: Tensor  # The expected conversions.
    wins: Tensor
    price: Tensor  # The previous interval's mean least winning cost.


class ApexOutput(NamedTuple):
    log_ratio: Tensor  # log(multiplier / target CPA)
    shaping_weight: Tensor  # The weight of the concave term in `shape_bids`, from 0 to 1.
    pivot: Tensor  # The bid that shaping leaves unchanged.


# The order of the quantities is the order of a floating-point sum, so it affects rounding.
_QUANTITIES = (
    "day_volume", "gain", "last_gain", "last_ratio", "last_share", "last_spend", "last_volume",
    "last_wins", "last_value", "budget_left", "mean_price", "mean_tail", "mean_value", "price",
    "traffic_left", "share", "size", "spend", "tail", "target_cpa", "volume", "value",
)  # fmt: skip
# Each feature is log(product of quantities / product of quantities), so one matrix computes all.
_LOG_FEATURES = (
    "budget_left / traffic_left",
    "gain / spend",
    "value / price",
    "value / last_value",
    "value / mean_value",
    "price / mean_price",
    "tail",
    "mean_tail",
    "mean_value / mean_price",
    "volume / share day_volume",
    "volume last_share / share last_volume",
    "budget_left / traffic_left day_volume mean_price",
    "day_volume mean_value",
    "size",
    "target_cpa",
    "value size",
    "day_volume",
    "traffic_left",
    "last_ratio",
    "last_ratio last_value / price",
    "last_wins / last_volume",
    "last_spend / last_volume price",
    "last_spend / last_gain last_ratio",
    "last_spend / last_wins price",
    "last_spend traffic_left / budget_left last_share",
)


def _get_exponent(quantity: str, feature: str) -> int:
    """Return 1 if `quantity` is in the numerator of `feature`, -1 if in the denominator, or 0."""
    numerator, _, denominator = feature.partition("/")
    return (quantity in numerator.split()) - (quantity in denominator.split())


class Apex(nn.Module):
    """A gated recurrent network. The names of its parameters and buffers are checkpoint keys.

    Attributes:
        exponents: The exponent of each quantity in each log feature, as [quantity, feature].
        mean: The mean of each feature, for standardization.
        scale: The standard deviation of each feature.
        times: The embedding of each decision interval.
        mix: The layer that outputs the update gate and the candidate recurrent state.
    """

    exponents: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, settings: ApexSettings) -> None:
        super().__init__()
        self.settings, width, feature_count = settings, settings.width, len(_LOG_FEATURES) + 4
        rows = [[_get_exponent(name, feature) for feature in _LOG_FEATURES] for name in _QUANTITIES]
        self.register_buffer("exponents", torch.tensor(rows).float(), persistent=False)
        self.register_buffer("mean", torch.zeros(feature_count))
        self.register_buffer("scale", torch.ones(feature_count))
        self.embed = nn.Linear(feature_count, width, bias=False)
        self.times = nn.Parameter(torch.zeros(DECISION_INTERVALS, width))
        self.mix = nn.Linear(2 * width, 2 * width)
        self.hidden, self.out = nn.Linear(2 * width, width), nn.Linear(width, 2)
        nn.init.normal_(self.out.weight, std=0.05 / width**0.5)  # Initial bids are nearly truthful.
        nn.init.zeros_(self.out.bias)

    def compute_features(self, interval: int, inputs: ApexInput, memory: dict[str, Any]) -> Tensor:
        """Return the features [seat, feature], and update the running sums in `memory`."""
        traffic = get_cumulative_traffic(DECISION_INTERVALS)
        last_inputs, last_output = memory["inputs"], memory["output"]
        value = inputs.value.clamp(min=1e-20)
        price = inputs.price.maximum(value / 1000) if interval else 2 * value
        tail = 1 + 2 * self.settings.spreads * inputs.value_cv
        for name, term in (("volume_sum", inputs.volume), ("value_sum", value), ("tail_sum", tail)):
            memory[name] = memory.get(name, 0) + term
        memory["price_sum"] = memory.get("price_sum", 0) + price if interval > 1 else price
        memory["price"], ones = price, memory["ones"]
        quantities = {
            "budget_left": 1.003 - inputs.spend,
            "spend": inputs.spend + 0.01,
            "gain": inputs.gain + 0.01,
            "value": value,
            "last_value": last_inputs.value.clamp(min=1e-20),
            "mean_value": memory["value_sum"] / (interval + 1),
            "tail": tail**2,
            "mean_tail": (memory["tail_sum"] / (interval + 1)) ** 2,
            "price": price,
            "mean_price": memory["price_sum"] / max(interval, 1),
            "volume": inputs.volume + 1,
            "last_volume": last_inputs.volume + 1,
            "day_volume": (memory["volume_sum"] + 1) / traffic[interval + 1],
            "share": ones * (traffic[interval + 1] - traffic[interval]),
            "last_share": ones * (traffic[max(interval, 1)] - traffic[max(interval, 1) - 1]),
            "traffic_left": ones * (1.003 - traffic[interval]),
            "size": memory["size"],
            "target_cpa": memory["target_cpa"],
            "last_ratio": last_output.log_ratio.exp(),
            "last_wins": inputs.wins - last_inputs.wins + 1,
            "last_spend": inputs.spend - last_inputs.spend + price,
            "last_gain": inputs.gain - last_inputs.gain + price,
        }
        with torch.autocast("cuda" if ones.is_cuda else "cpu", enabled=False):  # For precision.
            logs = torch.stack([quantities[name] for name in _QUANTITIES], 1).log() @ self.exponents
        cpa_slack = 3 * (inputs.gain - inputs.spend).clamp(-0.3, 0.3)
        pacing_error = inputs.spend - traffic[interval]
        linear_features = [inputs.spend, cpa_slack, pacing_error, last_output.shaping_weight]
        return torch.cat([logs, torch.stack(linear_features, 1)], 1)

    def make_memory(self, inputs: ApexInput, budget: Tensor, target_cpa: Tensor) -> dict[str, Any]:
        """Return the initial `memory` of `forward`, given the first interval's `inputs`."""
        zeros = torch.zeros_like(budget)
        return {
            "inputs": inputs, "output": ApexOutput(zeros, zeros, zeros), "ones": zeros + 1,
            "size": budget / target_cpa, "target_cpa": target_cpa,
            "state": zeros[:, None].expand(-1, self.settings.width),
        }  # fmt: skip

    def forward(self, interval: int, inputs: ApexInput, memory: dict[str, Any]) -> ApexOutput:
        """Return the bid parameters for `interval`, and update `memory` in place."""
        memory["features"] = features = self.compute_features(interval, inputs, memory)
        features, dtype = ((features - self.mean) / self.scale).clamp(-6, 6), features.dtype
        embedding = silu(torch.addmm(self.times[interval], features, self.embed.weight.T))
        gate, candidate = self.mix(torch.cat([embedding, memory["state"]], 1)).to(dtype).chunk(2, 1)
        state = memory["state"].lerp(candidate.tanh(), gate.sigmoid())
        if self.settings.memory:
            memory["state"] = state
        hidden = silu(self.hidden(torch.cat([embedding, state], 1)))
        action, weight = self.out(hidden).to(dtype).tanh().unbind(1)
        weight = (weight + 1) * (0.5 * (self.settings.bends and interval > 0))
        output = ApexOutput(math.log(ACTION_BASE) * action, weight, memory["price"])
        memory["inputs"], memory["output"] = inputs, output
        return output
