"""The kernel that samples pages."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from bidarena.market.cpu.pages.traffic import PageTraffic
from bidarena.market.random import DayId
from bidarena.market.traffic_models.generator import sample_value_parameters
from tests.market.cpu.helpers import make_page_scenario
from tests.reference import market as reference


@settings(max_examples=20)
@given(st.sampled_from(["page", "search"]), st.integers(0, 2**32))
def test_page_range_matches_full_tick_and_reference(name, seed):
    scenario, day = make_page_scenario(name), DayId(seed)
    traffic = PageTraffic(scenario, day)
    traffic.load_tick(20)
    pages = traffic.sample_pages(20, 7, 9)
    for tick_array, range_array in zip(traffic.pages, pages, strict=True):
        np.testing.assert_array_equal(tick_array[7:9], range_array)
    np.testing.assert_allclose(traffic.mean_value, traffic.values.mean(axis=1), rtol=1e-5)

    means, stds = sample_value_parameters(scenario.traffic_settings, day)
    tick_key = reference.fold_in(day.get_key("pages"), 20)
    bits, noise_word = reference.fold_in(tick_key, 7, 6), reference.fold_in(tick_key, 7, 7) >> 32
    category_positions = scenario.category / (scenario.category.max() + 1)
    ads = pages.ads[0][pages.ads[0] >= 0].tolist()
    assert len(set(ads)) == len(ads) and len(ads) in (range(50, 101) if name == "search" else [48])
    for j, ad in enumerate(ads):
        key = reference.fold_in(tick_key ^ reference.UINT64_MASK, ad)
        z_value, z_click = reference.compute_normal_pair(
            reference.scramble_word(bits >> 32, key), reference.scramble_word(bits % 2**32, key)
        )
        noise = 0.3 * ((reference.scramble_word(noise_word, key) + 2**31) % 2**32 / 2**31 - 1)
        relevance = 0.7 * np.cos(2 * np.pi * (pages.topic[0] - category_positions[ad])) + noise
        propensity = min(0.1 * np.exp(0.2 * pages.user[0] + 0.4 * relevance + 0.3 * z_click), 1)
        value = max(means[20, ad] + stds[20, ad] * z_value, 0)
        actual = (pages.relevance[0, j], pages.propensity[0, j], pages.values[0, j])
        np.testing.assert_allclose(actual, (relevance, propensity, value), rtol=2e-5, atol=2e-6)
