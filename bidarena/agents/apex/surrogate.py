"""A surrogate of recorded days, on which a campaign's score is differentiable in its bids."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bidarena.agents.apex.bid_shaping import SHAPING_EXPONENT, compute_value_cv, shape_bids
from bidarena.agents.apex.model import DECISION_INTERVALS, Apex, ApexInput, ApexOutput
from bidarena.agents.encoding import ACTION_BASE
from bidarena.market.arrays import Float32Array
from bidarena.market.cpu.bid_landscape import BidLandscape
from bidarena.market.metrics import compute_expected_score
from bidarena.market.recorded_day import RecordedDay, RecordedTick

_GRID_SIZE = 49
_RATIOS = np.geomspace(1 / ACTION_BASE, ACTION_BASE, _GRID_SIZE)  # multiplier / target CPA
CAMPAIGN_BYTES = DECISION_INTERVALS * 2 * _GRID_SIZE * 4 * 2  # One campaign's float16 `table`.


class SurrogateMarket(NamedTuple):
    """Tabulated bid landscapes, with one row per campaign, in the units of `ApexInput`.

    Attributes:
        table: The outcomes as [campaign, interval, (linear bids, concave bids), ratio, outcome].
            The outcomes are the win rate, the spend, the gain, and the least winning cost
            relative to the recorded one.
        interval_statistics: The volume, mean value, recorded least winning cost and coefficient
            of variation of the values, as [campaign, interval, 4].
        budget: The budget of each campaign.
        target_cpa: The target CPA of each campaign.
        baseline_score: The mean, over the campaigns of the same day, of the score of the best
            constant multiplier.
    """

    table: Tensor
    interval_statistics: Tensor
    budget: Tensor
    target_cpa: Tensor
    baseline_score: Tensor

    @classmethod
    def from_recorded_day(cls, day: RecordedDay, volume_scale: float = 1.0) -> SurrogateMarket:
        """Tabulate `day`, with its volumes and budgets multiplied by `volume_scale`."""
        budget, target_cpa = day.budget[:, None], day.target_cpa[:, None]
        linear = BidLandscape.from_recorded_day(day, ACTION_BASE)
        concave = BidLandscape.from_recorded_day(day, ACTION_BASE, partial(_shape_values, day))
        volume, value = linear.tick_traffic.transpose(2, 0, 1)
        price = np.array([_compute_mean_price(tick) for tick in day.ticks])
        basis = np.eye(len(linear.ratios))
        interpolation = np.array([np.interp(_RATIOS, linear.ratios, vector) for vector in basis])
        table = interpolation.T.astype(np.float32) @ np.stack([linear.table, concave.table], 2)
        if linear.first_price[0]:
            table[..., 1] *= (target_cpa * _RATIOS)[:, None, None]
        units = np.broadcast_arrays(1, 1 / budget, target_cpa / budget, volume)
        table *= np.stack(units, 2)[:, :, None, None].astype(np.float32)

        overlaps = _compute_overlaps(len(day.ticks))  # This resamples ticks to intervals.
        resampled_shape = (-1, DECISION_INTERVALS, *table.shape[2:])
        table = (overlaps @ table.reshape(*volume.shape, -1)).reshape(resampled_shape)
        value_cv = np.array([compute_value_cv(tick.values) for tick in day.ticks]).T
        tick_means = (1, value, price, value_cv)
        volume, value, price, value_cv = ((volume * mean) @ overlaps.T for mean in tick_means)
        nonzero_volume = np.maximum(volume, 1e-9)
        table[..., 0] /= nonzero_volume[..., None, None]
        table[..., 3] /= np.maximum(price, 1e-20)[..., None, None]
        budget = budget * volume_scale
        means = np.array([value * target_cpa / budget, price / budget, value_cv]) / nonzero_volume
        statistics = np.stack([volume * volume_scale, *means], 2)
        for index in np.flatnonzero(volume[0] == 0):  # As in `ApexAgent`, the last inputs persist.
            statistics[:, index, 1:] = statistics[:, index - 1 if index else volume[0].argmax(), 1:]
            table[:, index, ..., 3] = 1

        spend, gain = table[:, :, 0, :, 1:3].sum(1, dtype=float).transpose(2, 0, 1) * budget
        fraction = budget / np.maximum(spend, budget)
        scores = compute_expected_score(fraction * gain / target_cpa, fraction * spend, target_cpa)
        baseline_score = np.full(len(scores), max(scores.max(1).mean(), 1e-9))
        arrays = (statistics, budget[:, 0], day.target_cpa, baseline_score)
        tensors = [torch.tensor(array).float() for array in arrays]
        return cls._make([torch.from_numpy(table.clip(0, 6e4)).half(), *tensors])

    @classmethod
    def concatenate(cls, markets: Iterable[SurrogateMarket]) -> SurrogateMarket:
        """Concatenate `markets` along the campaign axis."""
        return cls(*map(torch.cat, zip(*markets, strict=True)))

    def simulate_campaigns(
        self,
        policy: Apex,
        rows: Tensor,
        budget_scales: Tensor,
        callback: Callable[[dict[str, Any]], None] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Simulate one day of some campaigns, differentiably.

        Args:
            policy: The network that bids.
            rows: The indices of the campaigns.
            budget_scales: The factor on each campaign's budget.
            callback: A function that receives the network's memory after each decision.

        Returns:
            Each campaign's expected conversions, and its spend divided by its target CPA.
        """
        budget, target_cpa = self.budget[rows] * budget_scales, self.target_cpa[rows]
        volumes, values, prices, value_cvs = (
            self.interval_statistics[rows].permute(2, 1, 0).contiguous()
        )
        values, prices = values / budget_scales, prices.clamp(min=1e-20) / budget_scales
        units = torch.stack([volumes, *[(1 / budget_scales).expand_as(volumes)] * 2, prices], 2)
        intervals = torch.arange(DECISION_INTERVALS, device=rows.device)[:, None]
        offsets = torch.arange(2, device=rows.device)
        starts = (2 * (rows * DECISION_INTERVALS + intervals)[..., None] + offsets) * _GRID_SIZE
        flat_table, totals = self.table.flatten(0, 3), budget.new_zeros(len(rows), 3)
        price = totals[:, 0]
        memory: dict[str, Any] = {}
        for interval, traffic in enumerate(zip(volumes, values, value_cvs, strict=True)):
            wins, spend, gain = totals.unbind(1)
            inputs = ApexInput(*traffic, spend, gain, wins, price)
            memory = memory or policy.make_memory(inputs, budget, target_cpa)
            output = policy(interval, inputs, memory)
            if callback:
                callback(memory)
            positions = _compute_grid_positions(output, prices[interval])
            # A NaN must not become an invalid index, so that a diverged run can be reported.
            indices = positions.detach().nan_to_num().long()
            neighbors = flat_table[(starts[interval] + indices)[..., None] + offsets]
            lower, upper = neighbors.float().unbind(2)
            linear, concave = lower.lerp(upper, (positions - indices)[..., None]).unbind(1)
            outcomes = linear.lerp(concave, output.shaping_weight[:, None]) * units[interval]
            # If the budget is exhausted during the interval, the outcomes are prorated.
            fraction = ((1 - spend) / outcomes[:, 1].clamp(min=1e-9)).clamp(0, 1)
            totals = totals.addcmul(outcomes[:, :3], fraction[:, None])
            price = outcomes[:, 3].detach()
        _, spend, gain = (totals * (budget / target_cpa)[:, None]).unbind(1)
        return gain, spend


def _compute_grid_positions(output: ApexOutput, recorded_price: Tensor) -> Tensor:
    """Return the fractional indices into `_RATIOS` of the linear and concave bids, as [seat, 2]."""
    concave = output.log_ratio.lerp((output.pivot / recorded_price).log(), 1 - SHAPING_EXPONENT)
    actions = torch.stack([output.log_ratio, concave], 1) / math.log(ACTION_BASE)
    return ((actions + 1) * ((_GRID_SIZE - 1) / 2)).clamp(0, _GRID_SIZE - 1.001)


def _compute_mean_price(tick: RecordedTick) -> float:
    return float(tick.least_winning_cost.sum(dtype=float)) / max(len(tick.seen), 1)


def _shape_values(day: RecordedDay, tick: RecordedTick) -> Float32Array:
    """Return the fully concave bids per unit multiplier, with the tick's mean price as pivot."""
    ones = np.ones(len(day.budget))
    return shape_bids(tick.values, ones, ones, _compute_mean_price(tick) / day.target_cpa)


def _compute_overlaps(tick_count: int) -> Float32Array:
    """Return the fraction of each tick that lies in each decision interval, as [interval, tick]."""
    edges = np.linspace(0, tick_count, DECISION_INTERVALS + 1)[:, None]
    return np.diff((edges - np.arange(tick_count)).clip(0, 1), axis=0).astype(np.float32)


def compute_surrogate_score(conversions: Tensor, required_conversions: Tensor) -> Tensor:
    """Evaluate `compute_expected_score` in closed form, from Poisson factorial moments.

    Args:
        conversions: The expected conversions.
        required_conversions: The conversions that meet the CPA target: spend / target CPA.
    """
    mean, required = conversions.clamp(min=1e-6), required_conversions.clamp(min=1)
    limits = required.detach().ceil() - torch.arange(1, 4, device=mean.device)[:, None]
    first, second, third = torch.special.gammaincc(limits.clamp(min=1), mean) * (limits > 0)
    return mean * (1 - first + (first + 3 * mean * second + mean**2 * third) / required**2)
