"""Apex: the surrogate market, bid shaping, training and the pretrained weights."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import bidarena
from bidarena import BidarenaError, simulate, train
from bidarena.agents.apex.bid_shaping import SHAPING_EXPONENT, compute_value_cv, shape_bids
from bidarena.agents.apex.learner import ApexLearner
from bidarena.agents.apex.model import ApexSettings
from bidarena.agents.apex.surrogate import SurrogateMarket, compute_surrogate_score
from bidarena.agents.entry import WEIGHTS_DIRECTORY
from bidarena.learning import checkpoint
from bidarena.learning.devices import use_seed
from bidarena.learning.optimizer import TrainStep
from bidarena.learning.run_files import RunFiles
from bidarena.market.cpu.replay import ReplaySimulator
from bidarena.market.metrics import compute_expected_score
from bidarena.market.simulator import AgentBinding
from bidarena.market.totals import EXPECTED_CONVERSIONS, SPEND
from bidarena.simulation.market_spec import MarketSpec
from tests.support.markets import assert_same_day
from tests.support.toy_problems import assert_cuda_graphs_match_eager

CPU = torch.device("cpu")
TINY = bidarena.load_scenario("tiny")
SMOKE_OPTIONS = {"preset": "smoke", "device": "cpu"}
EVALUATION_OPTIONS = {"days": 4, "protocol": "replay", "split": "validation", "oracle": False}


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(RunFiles, "plot_metrics", lambda *_, **__: None)


def record_validation_day(scenario=TINY, mechanism="gsp"):
    return MarketSpec.load(scenario, "house", mechanism, split="validation").record_day(0)


def make_apex_learner(**overrides):
    with use_seed(0, CPU):
        market = SurrogateMarket.from_recorded_day(record_validation_day())
        return ApexLearner(ApexSettings(batch_size=16, **overrides), market)


@settings(max_examples=60)
@given(st.floats(0.01, 3000), st.floats(0, 3))
def test_surrogate_score_matches_expected_score(conversions, cpa_ratio):
    spend = conversions * cpa_ratio
    actual = compute_surrogate_score(*torch.tensor([[conversions], [spend]], dtype=torch.float64))
    expected = compute_expected_score(np.array([conversions]), np.array([spend]), np.ones(1))
    assert actual.item() == pytest.approx(expected[0], rel=1e-6)


@settings(max_examples=30)
@given(st.integers(0, 999), st.integers(0, 3000))
def test_bid_shaping_kernels_match_reference(seed, volume):
    rng = np.random.default_rng(seed)
    values, (multipliers, weights, pivots) = rng.random((3, volume), np.float32), rng.random((3, 3))
    linear, weight, pivot = multipliers[:, None] * values, weights[:, None], pivots[:, None]
    expected_bids = (1 - weight) * linear + weight * pivot * (linear / pivot) ** SHAPING_EXPONENT
    bids = shape_bids(values, multipliers, weights, pivots)
    np.testing.assert_allclose(bids, expected_bids, rtol=1e-5)
    sample = values[:, :: volume // 1024 + 1].astype(float)
    expected_cv = sample.std(1) / sample.mean(1) if volume else 0
    np.testing.assert_allclose(compute_value_cv(values), expected_cv, atol=1e-6)


@pytest.mark.parametrize(
    ("mechanism", "protocol"), [("gsp", "replay"), ("first-price", "replay"), ("gsp", "threshold")]
)
def test_surrogate_market_approximates_exact_replay(mechanism, protocol):
    scenario = bidarena.Scenario(advertisers=16, impressions=200_000)
    day = record_validation_day(scenario, mechanism).adapt_to_protocol(protocol)
    agent, rows = bidarena.load_agent("apex"), np.arange(16)
    simulator = ReplaySimulator([day], 0 * rows, rows, [AgentBinding(agent, "apex", rows)], 0.7)
    sums = simulator.run_to_end().sums[-1]
    market = SurrogateMarket.from_recorded_day(day)
    with torch.no_grad():
        actual_totals = market.simulate_campaigns(
            agent.policy, torch.arange(16), torch.full((16,), 0.7)
        )
    expected_totals = (sums[EXPECTED_CONVERSIONS], sums[SPEND] / day.target_cpa)
    for actual, expected in zip(actual_totals, expected_totals, strict=True):
        assert np.abs(actual.numpy() - expected).sum() < 0.02 * expected.sum()


def test_training_from_random_weights_improves_score():
    learner = make_apex_learner(steps=40)
    train_step = TrainStep(learner, CPU)

    def compute_relative_score():
        totals = learner.market.simulate_campaigns(learner.policy, torch.arange(8), torch.ones(8))
        return (compute_surrogate_score(*totals) / learner.market.baseline_score).mean().item()

    initial_score = compute_relative_score()
    with use_seed(0, CPU):
        for step in range(40):
            train_step(step)
    assert compute_relative_score() > max(initial_score + 0.1, 0.8)


def test_train_step_runs_on_meta_device():
    assert TrainStep(make_apex_learner(), torch.device("meta"))(0)["score"].is_meta


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_cuda_graph_training_matches_eager_training():
    assert_cuda_graphs_match_eager(make_apex_learner(steps=6, learning_rate=1e-4))


def test_resumed_run_matches_uninterrupted_run():
    def interrupt_training(items, total, description):
        for item in items:
            if description == "Training" and item == 3:
                raise KeyboardInterrupt
            yield item

    options = {"start": "none", **SMOKE_OPTIONS}
    uninterrupted_run = train("apex", "tiny", **options)
    with pytest.raises(KeyboardInterrupt):
        train("apex", "tiny", out="resumed", progress=interrupt_training, **options)
    train("apex", "tiny", out="resumed", resume=True, **options)
    expected, actual = (
        checkpoint.load(RunFiles.at(directory).progress, checkpoint.PROGRESS)[0]
        for directory in ("runs/apex-tiny", "resumed")
    )
    assert all(torch.equal(expected[name], actual[name]) for name in expected)
    assert_same_day(simulate("tiny", uninterrupted_run), simulate("tiny", "resumed"))


def test_trains_from_scratch_on_varied_markets_and_fine_tunes_on_logs():
    assert train("apex", **SMOKE_OPTIONS, varied=1).about["trained_for"] == "varied markets"
    generated = bidarena.generate_dataset("generated", "tiny", days=3, logs=True)
    logs = bidarena.import_dataset(generated.get_files("logs"), "logs")
    fine_tuned = train("apex", data=logs, start="apex", out="apex", **SMOKE_OPTIONS)
    from_scratch = train("apex", data=logs, start="none", out="none", **SMOKE_OPTIONS)
    assert fine_tuned.about["trained_for"] == "imported logs"
    assert fine_tuned.about["validation"] > 1.05 * from_scratch.about["validation"]
    trajectories = bidarena.import_dataset(bidarena.export_dataset(generated, "rows.csv"), "rows")
    for options, message in [
        ({"data": trajectories}, "raw logs"),
        ({"scenario": "page"}, "no pages"),
        ({"scenario": "tiny", "width": 8}, "width of"),
        ({"scenario": "tiny", "start": WEIGHTS_DIRECTORY / "iql-dense.safetensors"}, "not apex"),
    ]:
        with pytest.raises(BidarenaError, match=message):
            train("apex", out="rejected", **SMOKE_OPTIONS, **options)


def test_cli_options_override_fine_tuning_defaults_and_divergence_is_reported(cli):
    command = ["train", "apex", "--scenario", "tiny", "--preset", "smoke"]
    assert cli(*command, "--learning-rate", 0.004, "--mixed-precision", True)[0] == 0
    header = bidarena.load_agent("runs/apex-tiny").about
    assert (header["settings"]["learning_rate"], header["settings"]["keep_best"]) == (0.004, True)
    assert "--learning-rate 0.004" in header["command"] and "keep-best" not in header["command"]
    assert "diverged" in cli(*command, "--learning-rate", 1e9, "--out", "unstable")[2]
    assert "pass `data` or `scenario`" in cli("train", "apex", "--start", "runs/apex-tiny")[2]


def test_training_supports_empty_ticks():
    scenario = replace(TINY, tick_shares=[0, 0, 1, 1, 0, 2] * 4)
    assert train("apex", scenario, **SMOKE_OPTIONS).about["validation"] > 10


def test_pretrained_weights_are_universal_and_use_default_settings():
    sparse, dense = (bidarena.load_agent("apex", name) for name in ("sparse", "dense"))
    assert sparse.about == dense.about and sparse.about["command"] == "bidarena train apex"
    assert sparse.policy.settings == ApexSettings()
    assert (WEIGHTS_DIRECTORY / "apex.safetensors").stat().st_size <= 500_000
    bidarena.check_agent("apex")


def test_pretrained_agent_outperforms_published_learners():
    baselines = ["cql", "oil"]
    result = bidarena.evaluate(["apex", *baselines], seed=9, **EVALUATION_OPTIONS)
    assert all(result.difference("apex", name, "expected_score").value > 0 for name in baselines)


@pytest.mark.parametrize(
    "overrides",
    [
        {"ticks": 7},
        {"ticks": 480},
        {"tick_shares": [0, 1, 1, 0, 0, 2] * 4},
        {"ticks": 96, "tick_shares": [0, 1] * 48},
    ],
    ids=str,
)
def test_pretrained_agent_outperforms_constant_with_other_tick_layouts(overrides):
    scenario = replace(TINY, **overrides)
    result = bidarena.evaluate(["apex", "constant"], scenario, **EVALUATION_OPTIONS)
    assert result.difference("apex", "constant", "expected_score").value > 0
