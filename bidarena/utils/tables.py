"""Compares stored rows with the rows of a rerun."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

_RELATIVE_TOLERANCE = 1e-6  # Library versions may round float32 results differently.


def find_rerun_problem(stored: pa.Table, rerun: Callable[[], pa.Table]) -> str | None:
    """Return why the table from `rerun` does not confirm `stored`, or None if it does."""
    if _has_same_rows(stored, actual := rerun()):
        return None
    if _has_same_rows(actual, rerun()):
        return "gives different rows, so an agent, the mechanism or the scenario changed"
    return (
        "gives different rows each time, so the stored rows cannot be verified. Code must draw "
        "random numbers from the global generators of Python, NumPy or torch, which are seeded"
    )


def _has_same_rows(expected: pa.Table, actual: pa.Table) -> bool:
    def is_same_column(name: str) -> bool:
        if not pa.types.is_floating(expected[name].type):
            return bool(expected[name].to_pylist() == actual[name].to_pylist())
        columns = expected[name].to_numpy(), actual[name].to_numpy()
        return np.allclose(*columns, rtol=_RELATIVE_TOLERANCE, atol=0, equal_nan=True)

    return len(expected) == len(actual) and all(map(is_same_column, expected.column_names))
