"""Live page markets: settlement, clicks, and the calibration of the built-in scenarios."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bidarena import PageAuctions, compare, simulate, simulate_days
from bidarena.market.arrays import make_readonly
from bidarena.market.cpu.pages.dual_controller import DualController
from bidarena.market.cpu.pages.traffic import PageTraffic
from bidarena.market.cpu.response import ResponseModel
from bidarena.market.page_auctions import compute_true_click_rates
from bidarena.market.page_validation import call_mechanism
from bidarena.market.random import DayId
from bidarena.simulation.loading import load_mechanism
from bidarena.simulation.page_run import generate_truthful_batches, run_pages
from tests.market.cpu.helpers import VALIDATION_DAY, make_page_scenario
from tests.reference import market as reference
from tests.support.markets import RecordingAgent

VCG = load_mechanism("vcg")


@settings(max_examples=6)
@given(st.integers(0, 1000), st.sampled_from(["gsp", "vcg"]), st.sampled_from(["page", "search"]))
def test_page_day_matches_sequential_reference(seed, mechanism_name, scenario_name):
    scenario = replace(make_page_scenario(scenario_name, 900), ticks=3, budgets=2.5)
    result = simulate(scenario, agent := RecordingAgent(), mechanism_name, seed)
    day, mechanism = DayId(seed), load_mechanism(mechanism_name)
    traffic = PageTraffic(scenario, day)
    response = ResponseModel(scenario.advertisers, scenario.reach, day)
    controller = DualController(scenario.page.get_bounds(3), 900)
    (spend, conversions), exhausted_count = np.zeros((2, scenario.advertisers)), 0
    for tick, volume in enumerate(traffic.volumes):
        multipliers = np.float32(scenario.target_cpa * (2.5 - spend >= 0.002 * 2.5))
        record = agent.records[tick + 1] if tick < 2 else None
        for i in range(volume):
            page = traffic.sample_pages(tick, i, i + 1)
            while True:
                bids = make_readonly(page.values * multipliers[page.ads])
                auctions = PageAuctions(scenario, page, bids, controller.prices, tick)
                winners, prices = call_mechanism(mechanism, auctions)
                controller.enforce_caps(auctions, winners)
                allocation = [
                    (int(page.ads[0, winner]), winner, float(price))
                    for winner, price in zip(winners[:, 0], prices[:, 0], strict=True)
                    if winner >= 0
                ]
                exhausted = [ad for ad, _, price in allocation if spend[ad] + price > 2.5]
                if not exhausted:
                    break
                multipliers[exhausted[0]], exhausted_count = 0, exhausted_count + 1
            controller.record_pages(auctions, winners, 1)
            click_cdf = compute_true_click_rates(auctions, winners)[:, 0].cumsum()
            uniform = reference.sample_exposure_uniform(day, tick, i)
            clicked_slot = np.searchsorted(click_cdf, uniform, "right")
            for slot, (ad, winner, price) in enumerate(allocation):
                if slot == clicked_slot:
                    value = float(page.values[0, winner])
                    spend[ad] += price
                    conversions[ad] += reference.sample_conversion(
                        day, response, tick, i, ad, value
                    )
                if record:
                    assert record.slot[ad, i] == slot + 1
                    assert record.exposed[ad, i] == (slot == clicked_slot)
                    assert record.price[ad, i] == price
            if record:
                assert record.least_winning_cost[0, i] == np.sort(bids * page.propensity)[0, -4]
    assert exhausted_count > 0
    np.testing.assert_allclose(result.spend, spend)
    np.testing.assert_array_equal(result.conversions, conversions)
    np.testing.assert_array_equal(agent.records[1].values, agent.impressions[0].values)


def test_clicks_match_click_rates_with_at_most_one_per_page():
    # The last tick is empty, because an agent never receives that tick's record.
    scenario = make_page_scenario(impressions=60_000)
    scenario = replace(scenario, budgets=1e9, tick_shares=[1] * 47 + [0])
    simulate(scenario, agent := RecordingAgent(), "vcg", split="validation")
    controller, expected = DualController(scenario.page.get_bounds(3), 60_000), np.zeros(3)
    for auctions in generate_truthful_batches(scenario, VALIDATION_DAY, 60_000, controller):
        winners = call_mechanism(VCG, auctions).winners
        controller.record_pages(auctions, winners, len(auctions))
        expected += compute_true_click_rates(auctions, winners).sum(axis=1)
    records = agent.records[1:]
    clicks = sum(np.bincount(record.slot[record.exposed], minlength=4)[1:] for record in records)
    assert (abs(clicks - expected) < 3.5 * expected**0.5).all()
    assert max(record.exposed.sum(axis=0).max() for record in records) == 1


@pytest.mark.parametrize("name", ["page", "search"])
def test_builtin_page_scenarios_separate_mechanisms(name):
    mechanisms = ["vcg", "vcg:blind=true", "ugsp", "first-price"]
    rows = compare(mechanisms, name, split="validation", pages=4000, seeds=2, regret_pages=40)
    exact, blind, ugsp, first_price = rows
    assert blind["welfare_share"] < 0.95
    assert exact["regret"] < 1e-6 and ugsp["regret"] > 0.002 and first_price["regret"] > 0.1
    assert [row["violations"] for row in rows] == [0] * 4
    assert 0.66 < exact["show_ratio"] <= 2 / 3


@pytest.mark.parametrize("name", ["page", "search"])
def test_constraints_bind_in_builtin_page_scenarios(name):
    scenario = make_page_scenario(name)
    pages = PageTraffic(scenario, VALIDATION_DAY).sample_pages(0, 0, 3000)
    bids = make_readonly(pages.values * np.float32(scenario.target_cpa)[pages.ads])
    constraint_prices = make_readonly(np.array([0.1, 0, 0, 0]))

    def compute_winners(**rules):
        auctions = PageAuctions(
            make_page_scenario(name, **rules), pages, bids, constraint_prices, 0
        )
        return call_mechanism(VCG, auctions).winners

    default_winners = compute_winners()
    for rules, min_share in (({"relevance_floor": -3}, 0.1), ({"exclusion_rate": 0}, 0.02)):
        assert (compute_winners(**rules) != default_winners).any(axis=0).mean() > min_share
    uncapped_run = run_pages(make_page_scenario(name, max_ads=3), VCG, VALIDATION_DAY, 2000)
    assert uncapped_run.kpis[0] > 2.5 * 2000


def test_house_agents_spend_80_percent_of_page_budgets():
    days = list(simulate_days("page", days=6, split="validation", workers=1))
    utilization = np.array([day.spend / day.budget for day in days])
    assert np.mean([day.revenue / day.budget.sum() for day in days]) == pytest.approx(0.8, abs=0.06)
    assert (utilization > 0.98).mean() > 0.25 and (utilization < 0.9).mean() > 0.2
