"""A campaign's realized score, expected score and CPA ratio."""

import math

import numpy as np

from bidarena.market.arrays import Float64Array
from bidarena.market.cpu.jit import kernel


def compute_score(
    conversions: Float64Array, spend: Float64Array, target_cpa: Float64Array
) -> Float64Array:
    """Compute conversions x min(1, (target CPA / realized CPA)^2), or 0 without conversions."""
    target_spend = conversions * target_cpa
    penalty = np.divide(
        target_spend, spend, out=np.ones(np.shape(target_spend)), where=spend > target_spend
    )
    return conversions * penalty**2


def compute_cpa_ratio(
    conversions: Float64Array, spend: Float64Array, target_cpa: Float64Array
) -> Float64Array:
    """Divide the realized CPA by `target_cpa`. Zero conversions count as one conversion."""
    return spend / np.maximum(conversions, 1) / target_cpa


def compute_expected_score(
    expected_conversions: Float64Array, spend: Float64Array, target_cpa: Float64Array
) -> Float64Array:
    """Compute the mean score over a Poisson number of conversions, at a fixed `spend`."""
    thresholds = np.divide(spend, target_cpa, dtype=float)
    means = np.empty(thresholds.shape)
    means[...] = expected_conversions
    return _compute_poisson_scores(means.ravel(), thresholds.ravel()).reshape(thresholds.shape)


@kernel
def _compute_poisson_scores(means: Float64Array, thresholds: Float64Array) -> Float64Array:
    """Subtract the expected penalty from each Poisson mean.

    `thresholds` is spend / target CPA, the minimum number of conversions that meets the target.
    Each number of conversions n below the threshold loses n (1 - (n / threshold)^2).
    """
    out = np.empty(len(means))
    for seat in range(len(means)):
        mean, threshold = means[seat], thresholds[seat]
        if mean <= 0 or threshold <= 1:
            out[seat] = mean
            continue
        width = 7 * math.sqrt(mean) + 10  # The probability outside mean +- width is below 1e-11.
        n = max(1.0, np.floor(mean - width))
        if threshold > mean + width:  # Every n is penalized: E[n^3] / threshold^2.
            out[seat] = mean * (1 + mean * (3 + mean)) / threshold**2
            continue
        probability = math.exp(n * math.log(mean) - mean - math.lgamma(n + 1))
        penalty, inverse = 0.0, 1 / threshold**2
        while n < threshold:
            penalty += probability * n * (1 - n * n * inverse)
            n += 1
            probability *= mean / n
        out[seat] = mean - penalty
    return out
