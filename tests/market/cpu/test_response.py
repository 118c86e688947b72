"""The exposure and conversion model."""

import numpy as np
import pytest
from scipy import stats

from bidarena import Scenario, simulate
from bidarena.market.cpu.response import ResponseModel
from bidarena.market.random import DayId, generate_random_bits, to_uniform_array


def test_hidden_bias_equals_truncated_normal_mean():
    response = ResponseModel(2000, np.ones(1), day := DayId())
    lower, upper = 2 * to_uniform_array(generate_random_bits(day.get_key("bias"), 2, 2000))
    np.testing.assert_allclose(response.bias, stats.truncnorm.mean(-lower, upper), atol=1e-6)
    assert response.sigma_level.max() <= 0.3
    assert response.sigma_level.mean() == pytest.approx(0.15, abs=0.005)


def test_exposure_and_conversion_rates_match_model():
    def make_constant_values(request):
        return np.full((3, request.volume), 0.25)

    scenario = Scenario(
        budgets=1e9, target_cpas=(3, 2, 1), impressions=400_000, traffic=make_constant_values
    )
    day, response = simulate(scenario, "constant"), ResponseModel(3, scenario.reach, DayId())
    np.testing.assert_allclose(day.expected_conversions / 100_000, [1, 0.8, 0.48], atol=0.003)
    z = stats.norm.ppf(np.arange(0.5, 999) / 999)
    sigma_ratios = np.minimum(np.abs(np.outer(response.sigma_level, 1 + z / 2)), 0.3)
    lift = 1 + sigma_ratios.mean(axis=1) * response.bias
    np.testing.assert_allclose(day.conversions / day.expected_conversions, lift, atol=0.012)
