"""95% confidence intervals over days. The seats of a day share traffic, so a day is one sample."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from bidarena.market.arrays import Float64Array

_ALPHA = 0.05
_MIN_SKEWNESS_DAYS = 5  # With fewer days, a difference is not corrected for skewness.
_MARGIN_FACTOR = 1.1  # Restores the 2 to 3 points of coverage that mild skew costs a t interval.
_TIE_TOLERANCE = 1e-9  # A bound on the relative error from summing in a different order.


class Estimate(NamedTuple):
    """A point estimate and its 95% confidence interval.

    Attributes:
        value: The point estimate.
        low: The lower bound, or None if the days are too few or too uniform to give one.
        high: The upper bound, or None if the days are too few or too uniform to give one.
    """

    value: float
    low: float | None
    high: float | None


def estimate_ratio(
    numerators: Float64Array, denominators: Float64Array, minimum: float = -np.inf
) -> Estimate:
    """Estimate sum(`numerators`) / sum(`denominators`), from arrays of shape [day].

    The variance is the jackknife's, and the interval is Student's t, clipped below at `minimum`.
    With the usual small number of days, a percentile bootstrap interval would be too narrow.
    """
    day_count, value = len(numerators), float(numerators.sum() / denominators.sum())
    if np.count_nonzero(denominators) < 2:
        return Estimate(value, None, None)
    leave_one_out = (numerators.sum() - numerators) / (denominators.sum() - denominators)
    margin = float(stdtrit(day_count - 1, 0.975) * np.sqrt((day_count - 1) * leave_one_out.var()))
    return Estimate(value, max(value - margin, minimum), value + margin)


def estimate_measure(
    numerators: Float64Array,
    denominators: Float64Array,
    sample_count: float = np.inf,
    is_share: bool = False,
    is_count: bool = False,
) -> Estimate:
    """Estimate a non-negative ratio of sums, with an interval that allows for skewness.

    A small sample from a skewed distribution often lacks its rare values, so that the t interval
    is too narrow on their side. Each margin is widened by the shift that such values could cause.

    Args:
        numerators: The numerators, as [day].
        denominators: The denominators, as [day].
        sample_count: The number of campaigns or pages that the days contain in total.
        is_share: Whether the maximum is 1. It is ignored if the ratio exceeds 1 on any day.
        is_count: Whether the unit is one event, such as a conversion, which may be rare.
    """
    value, _, high = estimate_ratio(numerators, denominators)
    is_share = is_share and bool((numerators <= denominators * (1 + 1e-6)).all())
    value = min(value, 1.0) if is_share else value
    if high is None or not (value > 0 or ((is_share or is_count) and sample_count < np.inf)):
        return Estimate(value, None, None)
    margin, unseen_share = (
        _MARGIN_FACTOR * max(high - value, 0),
        _compute_unseen_share(sample_count),
    )
    low = max(value - np.hypot(margin, unseen_share * value), 0)
    if is_share:
        high = min(value + np.hypot(margin, unseen_share * (1 - value)), 1)
    else:  # The addend is the second-order term of a t interval on the log scale.
        high = value + np.hypot(margin, unseen_share * (value + is_count))
        high += margin**2 / (2 * value) if value else 0
    return Estimate(value, float(low), float(high))


def estimate_difference(
    numerators: Float64Array, denominators: Float64Array, sample_count: float, scale: float
) -> Estimate:
    """Estimate a paired difference, of which a rare campaign may contribute up to `scale`.

    The other arguments are those of `estimate_measure`. There is no interval if `scale` is 0.
    """
    value, _, high = estimate_ratio(numerators, denominators)
    if high is None or not scale:
        return Estimate(value, None, None)
    # Pairing leaves little skew in a mean over many seats, so divide by the seats of a day.
    shift = _compute_unseen_share(sample_count) * scale * len(numerators) / sample_count
    # A large difference grows with each day's level, which is skewed.
    level_shift = _compute_unseen_share(len(numerators)) * value / 2
    margin = math.hypot(high - value, shift, level_shift)
    residuals, skew_shift = numerators - value * denominators, 0.0
    if len(residuals) >= _MIN_SKEWNESS_DAYS and (std := residuals.std()) > 0:
        margin *= _MARGIN_FACTOR
        skew_shift = float(np.mean((residuals / std) ** 3)) * (high - value) / 3
    low, high = value - margin + min(skew_shift, 0), value + margin + max(skew_shift, 0)
    return Estimate(value, low, high)


def _compute_unseen_share(sample_count: float) -> float:
    """Return the Clopper-Pearson upper bound on the probability of an event that never occurred."""
    return float(1 - (_ALPHA / 2) ** (1 / sample_count))


def estimate_mean(daily_values: Float64Array, minimum: float = -np.inf) -> Estimate:
    """Estimate the mean of `daily_values`, with the lower bound clipped at `minimum`."""
    return estimate_ratio(daily_values, np.ones(len(daily_values)), minimum)


def to_interval_columns(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    """Convert `estimate` to the columns `NAME`, `NAME_low` and `NAME_high`."""
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate or (None,) * 3, strict=True))


def compute_rank_columns(daily_scores: Sequence[Float64Array]) -> list[dict[str, Any]]:
    """Compute `rank` and `tied_ranks` from `daily_scores`, which is [entry, day], best first.

    `tied_ranks` lists the other entries that are not significantly different, by t-tests that are
    paired by day. Holm's correction limits the probability of any false separation to 5%.
    """
    scores = np.array(daily_scores)
    is_tied = ~np.eye(len(scores), dtype=bool)
    if len(scores) > 1 and scores.shape[1] > 1:
        first, second = np.triu_indices(len(scores), 1)
        p_values = _compute_p_values(subtract_with_tolerance(scores[first], scores[second]))
        order = np.argsort(p_values)
        is_below_threshold = p_values[order] * np.arange(len(order), 0, -1) <= _ALPHA
        rejected = order[np.logical_and.accumulate(is_below_threshold)]
        is_tied[first[rejected], second[rejected]] = False
    return [
        {"rank": rank, "tied_ranks": (np.flatnonzero(row) + 1).tolist()}
        for rank, row in enumerate(is_tied & is_tied.T, 1)
    ]


def _compute_p_values(differences: Float64Array) -> Float64Array:
    """Return the two-sided p-value that each row of `differences`, [pair, day], has mean 0."""
    day_count, means = differences.shape[1], abs(differences.mean(1))
    errors = differences.std(1, ddof=1) / np.sqrt(day_count)
    has_variance = errors > _TIE_TOLERANCE * means
    t_p_values = 2 * stdtr(day_count - 1, -means / np.where(has_variance, errors, 1))
    # Whole conversions can differ by the same amount every day by chance, so use a sign test.
    return np.where(has_variance, t_p_values, np.where(means > 0, 0.5 ** (day_count - 1), 1))


def subtract_with_tolerance(minuend: Float64Array, subtrahend: Float64Array) -> Float64Array:
    """Subtract elementwise, and set differences that are within rounding error to 0."""
    differences = minuend - subtrahend
    return np.where(abs(differences) <= _TIE_TOLERANCE * abs(minuend), 0.0, differences)
