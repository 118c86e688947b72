"""Results do not depend on the unit of money."""

from dataclasses import replace

import gymnasium
import numpy as np
import pyarrow.parquet as pq
import pytest

import bidarena
from bidarena.data.dataset import RAW_LOGS
from bidarena.market.ledger import compute_min_budget

FACTORS = (1e-4, 37.0, 1e6)
TOLERANCE = 0.005  # Half a point of the oracle's score.
TINY = bidarena.load_scenario("tiny")
SMALL_PAGE = replace(bidarena.load_scenario("page"), impressions=1500, ticks=6)


def scale_money(scenario, factor):
    return replace(
        scenario,
        budgets=tuple(scenario.budget * factor),
        target_cpas=tuple(scenario.target_cpa * factor),
        reserve=scenario.reserve * factor,
    )


def compute_shares(agents, scenario=None, **options):
    result = bidarena.evaluate(agents, scenario, protocol="replay", workers=1, **options)
    return [row["oracle_share"] for row in result.rows()]


@pytest.mark.parametrize(
    "agent", ["constant", "pid", "pacer", "online-lp", "iql", "dt-s", "cbd", "apex"]
)
def test_agent_share_is_scale_invariant(agent):
    expected = compute_shares(agent, TINY, days=2)
    for factor in FACTORS:
        actual = compute_shares(agent, scale_money(TINY, factor), days=2)
        assert actual == pytest.approx(expected, abs=TOLERANCE)


@pytest.mark.parametrize(
    "mechanism", ["gsp", "ugsp", "vcg", "genauction", "edgenet", "vcg-learned"]
)
def test_page_mechanism_revenue_is_proportional_to_unit(mechanism):
    def compute_revenue(factor):
        scenario = scale_money(SMALL_PAGE.scale_budgets(1000), factor)
        return bidarena.simulate(scenario, "constant", mechanism).spend.sum() / factor

    expected = compute_revenue(1)
    assert [compute_revenue(factor) for factor in FACTORS] == pytest.approx(
        [expected] * 3, rel=TOLERANCE
    )


@pytest.mark.parametrize("method", ["bc", "oil", "apex"])
def test_training_is_scale_invariant(method, tmp_path):
    # An exhausted budget ends an episode a tick earlier or later depending on the minimum budget.
    # That reorders the batches, as another seed would, so these budgets are never exhausted.
    shares, base = [], TINY.scale_budgets(50)
    for factor in (1, 1e-4, 1e6):
        scenario = scale_money(base, factor)
        run = bidarena.train(method, scenario, preset="smoke", out=tmp_path / str(factor))
        shares += compute_shares(run, scenario, days=2) + compute_shares(run, base, days=2)
    assert shares == pytest.approx([shares[0]] * 6, abs=TOLERANCE)


@pytest.mark.parametrize("has_metadata", [True, False])
def test_imported_logs_are_scale_invariant(has_metadata, tmp_path):
    shares = []
    for factor in (1, 1e-4, 1e6):
        scenario, directory = (
            scale_money(replace(TINY, impressions=4000), factor),
            tmp_path / str(factor),
        )
        bidarena.generate_dataset(
            directory / "generated", scenario, "house", days=1, logs=True, workers=1
        )
        (log_path,) = bidarena.load_dataset(directory / "generated").get_files(RAW_LOGS)
        if not has_metadata:  # The importer must then infer the reserve price.
            table = pq.read_table(log_path).replace_schema_metadata()
            pq.write_table(table, log_path := directory / "log.parquet")
        bidarena.import_dataset(log_path, directory / "logs")
        shares.append(compute_shares(["pacer", "iql", "apex"], log=directory / "logs"))
    assert np.array(shares) == pytest.approx(np.tile(shares[0], (3, 1)), abs=TOLERANCE)


@pytest.mark.parametrize("env_id", ["bidarena/Bidding-v0", "bidarena/Replay-v0"])
@pytest.mark.parametrize("factor", [1e-4, 1e6])
def test_environment_is_scale_invariant_and_does_not_saturate(env_id, factor):
    def run_episode(scenario):
        env = gymnasium.make(env_id, scenario=scenario)
        env.reset(seed=0)
        steps = [env.step(np.full(1, -0.2, np.float32)) for _ in range(5)]
        return np.array([step[0] for step in steps]), [step[1] for step in steps]

    expected_states, expected_rewards = run_episode(TINY)
    states, rewards = run_episode(scale_money(TINY, factor))
    assert rewards == pytest.approx(expected_rewards, abs=1e-3)
    assert np.delete(states, 2, 1) == pytest.approx(np.delete(expected_states, 2, 1), abs=0.01)
    assert np.abs(states[:, 2]).max() < 1


def test_min_budget_is_a_tenth_in_every_builtin_scenario():
    for name in ("sparse", "dense", "page", "search", "crowded", "tiny"):
        assert (compute_min_budget(0.5 * bidarena.load_scenario(name).budget) == 0.1).all()
    assert compute_min_budget(np.array([1.0])) == 0.002


@pytest.mark.parametrize(
    ("name", "expected"),
    [("sparse", "sparse"), ("dense", "dense"), ("page", "sparse"), ("tiny", "dense")],
)
def test_pretrained_weights_depend_on_neither_unit_nor_budgets(name, expected):
    scenario = bidarena.load_scenario(name)
    for variant in (scenario, scale_money(scenario, 100), scenario.scale_budgets(10)):
        assert bidarena.load_agent("iql", variant).trained_for == f"{expected} under gsp"
