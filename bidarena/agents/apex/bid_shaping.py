"""Bid shaping: bids that are a concave function of the impression's value.

A higher slot costs more per conversion, so a high-value impression needs only a bid that is high
enough to win.
"""

import numpy as np
from numpy import float32

from bidarena.market.arrays import Float32Array, Float64Array
from bidarena.market.cpu.jit import borrow_array, kernel

SHAPING_EXPONENT = 0.75  # It is computed with two square roots, which vectorize.
_MAX_SAMPLE_SIZE = 1024  # The number of impressions from which `compute_value_cv` estimates.


@kernel
def shape_bids(
    values: Float32Array, multipliers: Float64Array, weights: Float64Array, pivots: Float64Array
) -> Float32Array:
    """Return bids [seat, impression] for `values` of that shape. The other arrays are [seat].

    With b = multiplier x value, a bid is (1 - weight) x b + weight x pivot x (b / pivot) ^ 0.75.
    """
    result = np.empty(values.shape, float32)
    values, bids = borrow_array(values), borrow_array(result)
    for seat in range(len(values)):
        multiplier, weight, pivot = multipliers[seat], weights[seat], pivots[seat]
        linear = float32((1 - weight) * multiplier)
        concave = float32(weight * multiplier**SHAPING_EXPONENT * pivot ** (1 - SHAPING_EXPONENT))
        value, bid = values[seat], bids[seat]
        for i in range(len(value)):
            bid[i] = linear * value[i] + concave * np.sqrt(value[i] * np.sqrt(value[i]))
    return result


@kernel
def compute_value_cv(values: Float32Array) -> Float64Array:
    """Estimate the coefficient of variation of each row of `values` [seat, impression].

    The result is 0 for a row whose sampled values are all 0.
    """
    result = np.zeros(len(values))
    indices = range(0, values.shape[1], values.shape[1] // _MAX_SAMPLE_SIZE + 1)
    for seat in range(len(values)):
        total = sum_of_squares = 0.0
        for i in indices:
            value = np.float64(values[seat, np.uint64(i)])
            total, sum_of_squares = total + value, sum_of_squares + value * value
        if total > 0:
            result[seat] = np.sqrt(max(sum_of_squares * len(indices) / total**2 - 1, 0))
    return result
