"""The checks on scalar user input."""

import math

import numpy as np
import pytest

from bidarena import BidarenaError
from bidarena.utils import validation


@pytest.mark.parametrize("value", [5, 5.0, np.int8(5)])
def test_check_int_converts_integral_numbers(value):
    result = validation.check_int("days", value, 5, 5)
    assert (type(result), result) == (int, 5)


@pytest.mark.parametrize("value", [0, 2.5, True, "3", None, math.nan, math.inf])
def test_check_int_error_names_parameter_and_value(value):
    with pytest.raises(BidarenaError, match=f"days must be an integer, 1 or more, got {value!r}"):
        validation.check_int("days", value, 1)


def test_check_int_rejects_value_above_maximum():
    with pytest.raises(BidarenaError, match="days is 1001, above the limit of 1,000"):
        validation.check_int("days", 1001, 1, 1000)


@pytest.mark.parametrize("value", [-0.1, 1.1, True, "1", math.nan])
def test_check_float_rejects_invalid_values(value):
    with pytest.raises(BidarenaError, match=f"rate must be a number from 0 to 1, got {value!r}"):
        validation.check_float("rate", value, 0, 1)


def test_check_bool_rejects_integers():
    assert validation.check_bool("exact", False) is False
    with pytest.raises(BidarenaError, match="exact must be true or false, got 1"):
        validation.check_bool("exact", 1)


def test_check_choice_suggests_closest_match():
    assert validation.check_choice("agent", "pid", iter(["pid", "pacer"])) == "pid"
    with pytest.raises(BidarenaError, match=r"Did you mean 'pid'\? Choices: pid, pacer"):
        validation.check_choice("agent", "PIDs", iter(["pid", "pacer"]))


def test_memory_limit_is_inclusive():
    validation.check_memory_limit(validation.MAX_MEMORY_BYTES, "A pool")
    with pytest.raises(BidarenaError, match=r"A pool would take 4\.0 GiB"):
        validation.check_memory_limit(validation.MAX_MEMORY_BYTES + 1, "A pool")


def test_to_nonempty_list_wraps_scalars_and_rejects_empty_lists():
    assert validation.to_nonempty_list("agent", "pid") == ["pid"]
    assert validation.to_nonempty_list("seed", range(2)) == [0, 1]
    with pytest.raises(BidarenaError, match="at least one agent"):
        validation.to_nonempty_list("agent", ())
