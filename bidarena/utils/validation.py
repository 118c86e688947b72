"""Checks on user input. Each raises a `BidarenaError` that names the parameter and its value."""

import difflib
import math
import numbers
import reprlib
from collections.abc import Iterable
from typing import Any

from bidarena.errors import BidarenaError

MAX_MEMORY_BYTES = 4 * 2**30  # The limit for all markets that are stepped together.


def check_choice(noun: str, value: object, choices: Iterable[str]) -> str:
    """Return `value` if it is in `choices`. Otherwise raise, and suggest the closest match."""
    choices = list(choices)
    if isinstance(value, str) and value in choices:
        return value
    matches = difflib.get_close_matches(str(value).lower(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean {matches[0]!r}?" if matches else ""
    raise BidarenaError(f"Unknown {noun} {value!r}.{hint} Choices: {', '.join(choices) or 'none'}.")


def check_int(name: str, value: Any, minimum: int, maximum: float = math.inf) -> int:
    """Return `value` as an int in [`minimum`, `maximum`]. A float such as `5e5` is accepted."""
    if not _is_number(value) or value % 1 or value < minimum:
        message = f"{name} must be an integer, {minimum} or more, got {reprlib.repr(value)}."
        raise BidarenaError(message)
    if value > maximum:
        raise BidarenaError(f"{name} is {reprlib.repr(value)}, above the limit of {maximum:,}.")
    return int(value)


def check_float(name: str, value: Any, minimum: float = 0, maximum: float = 1e15) -> float:
    """Return `value` as a float in [`minimum`, `maximum`]."""
    if not _is_number(value) or not minimum <= value <= maximum:
        bounds = f"from {minimum:g} to {maximum:g}"
        raise BidarenaError(f"{name} must be a number {bounds}, got {reprlib.repr(value)}.")
    return float(value)


def check_bool(name: str, value: object) -> bool:
    """Return `value`, which must be a bool."""
    if not isinstance(value, bool):
        raise BidarenaError(f"{name} must be true or false, got {reprlib.repr(value)}.")
    return value


def _is_number(value: object) -> bool:
    """Return whether `value` is a real number other than a bool or NaN."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and value == value


def check_memory_limit(byte_count: float, description: str) -> None:
    """Raise if `byte_count` exceeds `MAX_MEMORY_BYTES`. `description` starts the message."""
    if byte_count > MAX_MEMORY_BYTES:
        size, limit = f"{byte_count / 2**30:,.1f} GiB", f"{MAX_MEMORY_BYTES // 2**30} GiB"
        raise BidarenaError(f"{description} would take {size}, above the limit of {limit}.")


def to_nonempty_list(noun: str, value: object) -> list[Any]:
    """Convert a non-empty list, tuple or range to a list, and wrap any other `value` in a list."""
    items = list(value) if isinstance(value, list | tuple | range) else [value]
    if not items:
        raise BidarenaError(f"Pass at least one {noun}.")
    return items
