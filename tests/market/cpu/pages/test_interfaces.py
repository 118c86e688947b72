"""Page markets through the public functions, environments, scenario files and CLI."""

import json
import tracemalloc
from dataclasses import replace

import gymnasium
import numpy as np
import pytest

import bidarena
from bidarena import Allocation, BidarenaError, MechanismError, compare, load_scenario, simulate
from bidarena.mechanisms import GSP, MECHANISMS, VCG, TruncatedVCG
from bidarena.simulation.loading import load_mechanism
from bidarena.simulation.page_run import run_pages
from tests.market.cpu.helpers import VALIDATION_DAY, make_page_scenario
from tests.support.markets import assert_same_day

COMPARE_OPTIONS = {"split": "validation", "pages": 4000, "seeds": 2, "regret_pages": 0}


def test_user_mechanism_named_vcg_does_not_replace_welfare_baseline():
    def clear_blind(auctions):
        return VCG(blind=True).clear(auctions)

    clear_blind.__name__ = "vcg"
    (row,) = compare(clear_blind, **COMPARE_OPTIONS)
    assert row["mechanism"] == "vcg" and row["welfare_share"] < 0.95
    rows = bidarena.sweep(TruncatedVCG(keep=2), pages=300, seeds=1)
    assert all(row["relative_welfare"] < 0.99 for row in rows if row["relative_welfare"])


def test_vcg_rejects_non_boolean_blind_option():
    with pytest.raises(BidarenaError, match="true or false"):
        load_mechanism("vcg:blind=no")


def test_rule_violations_are_counted_by_compare_and_raised_by_simulate():
    def allocate_highest_bid(auctions):
        winners = np.where(auctions.bids.max(axis=0) > 0, auctions.bids.argmax(axis=0), -1)[None]
        return Allocation(winners, np.zeros(winners.shape))

    assert compare(allocate_highest_bid, **COMPARE_OPTIONS)[0]["violations"] > 1000
    with pytest.raises(MechanismError, match="below the relevance floor"):
        simulate(make_page_scenario(), mechanism=allocate_highest_bid)


def test_click_rates_require_oracle_flag():
    class ClickRateReader(GSP):
        def clear(self, auctions):
            allocation = super().clear(auctions)
            assert (auctions.click_rates(allocation.winners).sum(axis=0) < 1).all()
            return allocation

    scenario = make_page_scenario()
    with pytest.raises(MechanismError, match="oracle = True"):
        simulate(scenario, mechanism=ClickRateReader)
    ClickRateReader.oracle = True
    assert_same_day(simulate(scenario, mechanism=ClickRateReader), simulate(scenario))


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_every_mechanism_supports_multiplier_and_per_page_agents(mechanism):
    def bid_per_page(obs, impressions):
        return impressions.values * obs.target_cpa[:, None]

    scenario = replace(make_page_scenario(impressions=200), ticks=4)
    bidarena.check_mechanism(mechanism, scenario)
    agents = ["house", bid_per_page]
    day = simulate(scenario, agents, mechanism, day=1)
    assert day.revenue > 0 and (day.spend <= day.budget).all()
    assert_same_day(day, list(bidarena.simulate_days(scenario, agents, mechanism, days=2))[1])
    env = gymnasium.make("bidarena/Bidding-v0", scenario=scenario, mechanism=mechanism, seat=3)
    env.reset(seed=0)
    info = [env.step([0.0]) for _ in range(4)][-1][4]
    assert info["spend"] == simulate(scenario, {3: "constant"}, mechanism).spend[3]


def test_evaluate_datasets_and_pettingzoo_support_pages(tmp_path):
    scenario = replace(make_page_scenario(impressions=1000), ticks=4)
    row = bidarena.evaluate("pid", scenario, "vcg", days=2, split="validation").rows()[0]
    assert row["oracle_share"] is None and row["spend"] > 0
    assert len(bidarena.generate_dataset(tmp_path / "dataset", scenario, days=2)) == 96
    env = bidarena.envs.parallel_env(scenario, "ugsp", action="bids")
    observations, _ = env.reset(seed=0)
    rewards = env.step({name: 90 * obs["value"] for name, obs in observations.items()})[1]
    assert sum(rewards.values()) > 0


def test_interfaces_reject_unsupported_market_type(tmp_path):
    scenario = replace(make_page_scenario(impressions=1000), ticks=4)
    with pytest.raises(BidarenaError, match="cannot be replayed"):
        bidarena.evaluate("pid", scenario, protocol="threshold")
    with pytest.raises(BidarenaError, match="cannot be replayed"):
        gymnasium.make("bidarena/Replay-v0", scenario=scenario)
    with pytest.raises(BidarenaError, match="cannot store pages"):
        bidarena.generate_dataset(tmp_path / "logs", scenario, logs=True)
    with pytest.raises(BidarenaError, match="has no pages"):
        compare(scenario="sparse")
    with pytest.raises(BidarenaError, match="for position markets"):
        simulate(scenario, mechanism=lambda auctions: auctions.rank())


@pytest.mark.slow
def test_peak_memory_is_independent_of_page_count():
    peaks = []
    for page_count in (400_000, 1_200_000):
        tracemalloc.start()
        run_pages(load_scenario("search"), load_mechanism("gsp"), VALIDATION_DAY, page_count)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


def test_page_rules_load_from_toml(tmp_path):
    path = tmp_path / "scenario.toml"
    path.write_text('base = "search"\n[Page]\nContext = 2\nexclusions = [[7, 1]]')
    scenario = load_scenario(path)
    assert (scenario.page.context, scenario.page.retrieved) == (2, (50, 100))
    assert scenario.excluded[1, 7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[page]\ncontxt = 2", "Did you mean 'context'"),
        ("slots = 4\n[page]", "limit of 3"),
        ("[page]\nretrieved = [10, 99]", "limit of 48"),
        ("[page]\nexclusions = [[1, 48]]", "limit of 47"),
        ("[page]\nexclusions = [1, 2]", "two numbers"),
    ],
)
def test_invalid_page_rules_in_toml_are_rejected(tmp_path, text, message):
    (path := tmp_path / "scenario.toml").write_text(text)
    with pytest.raises(BidarenaError, match=message):
        load_scenario(path)


def test_compare_command_outputs_json_and_sweep_plot(cli, tmp_path):
    command = ["compare", "--mechanisms", "vcg", "tvcg", "--pages", 600, "--seeds", 2]
    command += ["--split", "validation"]
    exact, truncated = json.loads(cli(*command, "--regret-pages", 5, "--json")[1])
    assert exact["welfare_share"] == 1 > truncated["welfare_share"]
    assert exact["welfare_low"] < exact["welfare"] and exact["pages_per_second"] > 0

    plot_path = tmp_path / "sweep.svg"
    rows = json.loads(cli(*command, "--sweep", "--out", plot_path, "--json")[1])
    assert plot_path.read_text().count("<path") > 20
    for kpi in ("positive_ads", "negative_ads", "show_ratio", "ad_show_ratio"):
        kpi_rows = [row for row in rows if (row["mechanism"], row["kpi"]) == ("vcg", kpi)]
        assert kpi_rows[0]["level"] > kpi_rows[-1]["level"]
        assert min(row["relative_welfare"] or 2 for row in kpi_rows) > 1
    assert "already exists" in cli(*command, "--sweep", "--out", plot_path)[2]
