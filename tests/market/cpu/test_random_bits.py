"""The counter-based random bits, and their conversion to uniforms and normals."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidarena.market.random import (
    DayId,
    bits_to_uniform,
    generate_random_bits,
    to_normal_array,
    to_uniform_array,
)
from tests.reference import market as reference


@given(st.integers(0, 2**64 - 1), st.integers(0, 2**40))
def test_random_bits_and_normals_match_reference(key, first_row):
    bits = generate_random_bits(np.uint64(key), 2, 3, first_row)
    rows = range(first_row, first_row + 2)
    assert bits.tolist() == [[reference.fold_in(key, row, c) for c in range(3)] for row in rows]
    expected = [[reference.to_normal(cell) for cell in row] for row in bits.tolist()]
    np.testing.assert_allclose(to_normal_array(bits), expected, atol=5e-6)


def test_extreme_bits_map_to_values_in_range():
    bits = np.array([[0, 2**64 - 1, 2**63, 2**32 - 1]], np.uint64)
    assert np.abs(to_normal_array(bits)).max() == pytest.approx(6.555, abs=0.001)
    assert 0 < to_uniform_array(bits).min() < to_uniform_array(bits).max() < 1
    assert bits_to_uniform(np.uint64(2**64 - 1)) < 1


@pytest.mark.slow
def test_random_bits_are_unique_across_days():
    keys = [DayId(day=day).get_key("values") for day in range(40)]
    bits = np.concatenate([generate_random_bits(key, 48, 2000) for key in keys])
    assert len(np.unique(bits)) == bits.size
