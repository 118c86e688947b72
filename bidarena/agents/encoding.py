"""Converts observations, ledgers and multipliers to tensors, for both training and inference.

An action is log4(multiplier / target CPA). A gain is expected conversions x target CPA / budget,
and a cost is spend / budget.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike

from bidarena.learning.experience import Experience
from bidarena.learning.learner import Moment, Policy
from bidarena.market.arrays import Float64Array, Int64Array
from bidarena.market.features import compute_auctionnet_features, compute_scaled_features
from bidarena.market.ledger import Ledger
from bidarena.market.metrics import compute_expected_score
from bidarena.market.observation import Observation
from bidarena.market.totals import EXPECTED_CONVERSIONS, MULTIPLIER, SPEND, VOLUME

ACTION_BASE = 4.0  # Multipliers stay within this factor of the target CPA.


def decode_actions(actions: Float64Array, target_cpa: Float64Array) -> Float64Array:
    """Clip `actions` to [-1, 1], and convert them to bid multipliers."""
    return target_cpa * ACTION_BASE ** np.minimum(np.maximum(actions, -1), 1)


def encode_actions(multipliers: Float64Array, target_cpa: Float64Array) -> torch.Tensor:
    """Convert `multipliers` to actions in [-1, 1], and append an action axis of size 1."""
    ratios = (multipliers / target_cpa).clip(1 / ACTION_BASE, ACTION_BASE)
    return _to_tensor(np.log(ratios)[..., None] / math.log(ACTION_BASE))


def encode_observation(obs: Observation, policy: Policy, training_cpa: float | None) -> Moment:
    """Convert `obs` to the input of `policy.act`, with standardized states.

    `training_cpa` is the median target CPA of the market on which `policy` was trained, if known.
    """
    is_scaled = policy.settings.features == "scaled"
    states = obs._compute_scaled(training_cpa) if is_scaled else obs.features
    return Moment(
        policy.standardised(_to_tensor(states)),
        obs.tick,
        obs.ticks,
        gained=_to_tensor(obs.expected_conversions * obs.target_cpa / obs.budget),
        spent=_to_tensor(obs.spend / obs.budget),
        normals=lambda sample_count, draw: _to_tensor(obs.normals(sample_count, draw)),
    )


def build_experience(
    ledger: Ledger,
    columns: Int64Array,
    target_cpa: Float64Array,
    market_cpa: Float64Array,
    features: str,
) -> Experience:
    """Convert the `columns` of a finished `ledger` to one episode each.

    The reward is the change in expected score x `target_cpa` / budget. `features` selects the
    state vector, and is `"scaled"` or `"auctionnet"`. `market_cpa` is the median target CPA of each
    episode's market.
    """
    tick_count, budget = ledger.ticks, ledger.budget[columns]
    totals, sums = ledger.totals, ledger.sums
    states = np.empty((len(columns), tick_count + 1, 16), np.float32)
    for tick in range(tick_count + 1):
        states[:, tick] = (
            compute_scaled_features(
                totals, sums, tick, columns, budget, target_cpa, market_cpa, 0.0
            )
            if features == "scaled"
            else compute_auctionnet_features(totals, sums, tick, columns, budget)
        )
    spend, conversions = sums[:, SPEND, columns], sums[:, EXPECTED_CONVERSIONS, columns]
    scores = compute_expected_score(conversions, spend, target_cpa)
    # A stored trajectory may be truncated, in which case its later ticks have no traffic.
    has_traffic_left = sums[-1:, VOLUME, columns] > sums[:-1, VOLUME, columns]
    has_budget_left = budget - spend[:-1] >= ledger.min_budget[columns]
    mask = torch.tensor((has_budget_left & has_traffic_left).T.copy())
    rewards, gains, costs = (
        _to_tensor((np.diff(cumulative, axis=0) / budget).T)
        for cumulative in (scores * target_cpa, conversions * target_cpa, spend)
    )
    actions = encode_actions(totals[:tick_count, MULTIPLIER, columns].T, target_cpa[:, None])
    return Experience(_to_tensor(states), actions, rewards, mask, gains, costs)


def concatenate_experience(parts: Sequence[Experience]) -> Experience:
    """Concatenate `parts` along the episode axis."""
    fields = Experience.__dataclass_fields__
    return Experience(*(torch.cat([getattr(part, name) for part in parts]) for name in fields))


def _to_tensor(array: ArrayLike) -> torch.Tensor:
    return torch.from_numpy(np.array(array, np.float32, order="C"))
