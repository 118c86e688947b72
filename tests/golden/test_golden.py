"""A refactoring must not change any recorded output."""

import json

import pytest

from tests.golden.cases import SIMULATOR_CASES, TORCH_CASES
from tests.golden.record import OUTPUTS_PATH, get_platform, run_case

RECORDED = json.loads(OUTPUTS_PATH.read_text())
IS_RECORDING_PLATFORM = RECORDED["platform"] == get_platform()


@pytest.mark.parametrize("name", SIMULATOR_CASES)
def test_simulator_output_matches_golden(name):
    """NumPy's `exp` and `log` differ in the last bit between processors."""
    actual, expected = run_case(name), RECORDED["cases"][name]
    assert actual["magnitude"] == pytest.approx(expected["magnitude"], rel=1e-5)
    if IS_RECORDING_PLATFORM:
        assert actual["sha256"] == expected["sha256"]


@pytest.mark.slow
@pytest.mark.skipif(not IS_RECORDING_PLATFORM, reason="torch's rounding depends on the platform")
@pytest.mark.parametrize("name", TORCH_CASES)
def test_torch_output_matches_golden(name):
    assert run_case(name) == RECORDED["cases"][name]
