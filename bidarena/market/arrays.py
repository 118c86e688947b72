"""Array type aliases, and the conversion of arrays that user code returns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bidarena.market.cpu.jit import borrow_array, kernel, stack_alloc

Float64Array = NDArray[np.float64]  # Budgets, spend and other per-seat values.
Float32Array = NDArray[np.float32]  # Per-impression values, as [advertiser, impression].
Int64Array = NDArray[np.int64]

_LANE_COUNT = 256


def make_readonly[Array: NDArray[Any]](array: Array) -> Array:
    """Clear the writeable flag of `array` in place, and return `array`."""
    array.setflags(False)  # type: ignore[call-arg]  # Three times as fast as write=False.
    return array


def to_numeric_array(value: Any) -> NDArray[Any] | None:
    """Convert `value` to an integer or floating-point array. Return None if it is not numeric."""
    if hasattr(value, "detach"):  # A torch tensor, on any device and in any precision.
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
    try:
        array = np.asarray(value)
    except ValueError, TypeError, RuntimeError:
        return None
    return array if array.dtype.kind in "fiu" else None


def to_float32(table: NDArray[Any], maximum: float) -> tuple[Float32Array, Float64Array, int]:
    """Convert a 2-D `table` to read-only float32. A C-contiguous float32 table is not copied.

    Returns:
        The converted table, the mean of each row, and the index of the first row with a value
        outside [0, `maximum`], or -1 if there is no such row.
    """
    if table.dtype == np.float32 and table.flags.c_contiguous:
        converted = table.view()
    else:
        with np.errstate(over="ignore"):
            converted = table.astype(np.float32, order="C")
    means = np.empty(len(converted))
    return converted, means, _fill_row_means(make_readonly(converted), np.float32(maximum), means)


@kernel
def _fill_row_means(table: Float32Array, maximum: np.float32, means: Float64Array) -> int:
    """Fill `means` up to the first row with a value outside [0, maximum]. Return that row or -1."""
    table, column_count = borrow_array(table), table.shape[1]
    lanes = stack_alloc(_LANE_COUNT, np.float32)  # Fixes the order of summation, yet vectorizes.
    for row in range(len(table)):
        lanes[:] = 0
        is_invalid = np.int32(0)
        for start in range(0, column_count, _LANE_COUNT):
            chunk = table[row, start : start + _LANE_COUNT]
            for i in range(len(chunk)):
                lanes[i] += chunk[i]
                is_invalid = np.int32(is_invalid | (not ((chunk[i] >= 0) & (chunk[i] <= maximum))))
        if is_invalid:
            return row
        total = 0.0
        for lane in lanes:
            total += lane
        means[row] = total / max(column_count, 1)
    return -1
