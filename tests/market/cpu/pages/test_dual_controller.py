"""The constraint prices and the enforcement of the caps across pages."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize

from bidarena import simulate
from bidarena.market.arrays import make_readonly
from bidarena.mechanisms import GSP
from bidarena.simulation.loading import load_mechanism
from bidarena.simulation.page_run import run_pages
from tests.market.cpu.helpers import VALIDATION_DAY, make_page_scenario


def test_online_prices_reach_99_5_percent_of_best_fixed_price_welfare():
    arguments = (make_page_scenario(), load_mechanism("vcg"), VALIDATION_DAY, 20_000)

    def run_at_price(price):
        return run_pages(*arguments, fixed_duals=np.array([price, np.nan, np.nan, np.nan]))

    price = optimize.brentq(lambda x: run_at_price(x).kpis[0] - 40_000, 0.01, 0.5, xtol=1e-5)
    assert run_pages(*arguments).welfare > 0.995 * run_at_price(price).welfare


@pytest.mark.parametrize("mechanism", ["vcg", "gsp"])
@pytest.mark.parametrize(
    ("rules", "kpi", "bound"),
    [
        ({}, 0, 2),
        ({"max_show_ratio": 0.3}, 0, 0.9),
        ({"max_ad_show_ratio": 0.6}, 1, 0.6),
        ({"max_positive_ads": 1.2}, 2, 1.2),
        ({"max_negative_ads": 0.05}, 3, 0.05),
        ({"max_negative_ads": 0}, 3, 0),
    ],
)
def test_kpi_is_between_97_and_100_percent_of_bound(mechanism, rules, kpi, bound):
    run = run_pages(make_page_scenario(**rules), load_mechanism(mechanism), VALIDATION_DAY, 20_000)
    assert run.violations == 0
    assert 0.97 * bound * 20_000 <= run.kpis[kpi] <= bound * 20_000


@pytest.mark.parametrize("agents", ["house", "constant"])
def test_default_cap_is_not_exhausted_before_last_tick(agents):
    scenario = make_page_scenario(impressions=50_000)
    scenario = replace(scenario, tick_shares=[1] * 47 + [0.1], budgets=1e5)
    for seed in range(3):
        history = simulate(scenario, agents, seed=seed).history
        assert history.wins.sum() <= 100_000
        assert history.wins[:, -1].sum() / history.volume[0, -1] > 1.2


@pytest.mark.parametrize("rules", [{"max_ads": 0.5}, {"max_ads": 0.05}, {"max_ad_show_ratio": 0.5}])
@pytest.mark.parametrize("agents", ["house", "pacer"])
def test_tight_cap_is_not_exhausted_before_last_tick(agents, rules):
    history = simulate(make_page_scenario(impressions=60_000, **rules), agents).history
    ad_load = history.wins.sum(axis=0) / history.volume[0]
    assert ad_load[-1] > 0.4 * ad_load.mean()


def test_cap_holds_when_mechanism_ignores_constraint_prices():
    def clear_without_prices(auctions):
        return GSP().clear(replace(auctions, constraint_prices=make_readonly(np.zeros(4))))

    day = simulate(make_page_scenario(), mechanism=clear_without_prices)
    assert day.history.wins.sum() <= 10_000
