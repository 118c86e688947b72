"""The data and the market that recipes select for a learner."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import bidarena
from bidarena import BidarenaError, simulate, train
from bidarena.agents import AGENTS
from bidarena.agents.encoding import decode_actions
from bidarena.market.metrics import compute_expected_score
from bidarena.training.recipes.offline import read_experience
from tests.support.markets import RecordingAgent
from tests.training.options import SMOKE_OPTIONS


@pytest.mark.parametrize(
    ("features", "attribute"), [("scaled", "scaled"), ("auctionnet", "features")]
)
def test_dataset_experience_matches_live_observations(features, attribute, monkeypatch):
    scenario = replace(bidarena.load_scenario("tiny"), tick_shares=[1, 1, 0, 2] * 6)
    options = {"noise": 0, "budget_scales": (0.3, 0.3), "days": 1}
    dataset = bidarena.generate_dataset("generated", scenario, "constant", **options)
    day = simulate(scenario, recorder := RecordingAgent(), budget_scale=0.3)
    expected_states = np.stack([getattr(obs, attribute) for obs in recorder.observations], 1)
    monkeypatch.setattr("bidarena.training.recipes.offline.MIN_STEPS", 1)
    experience = read_experience(dataset, features, 30.0)
    np.testing.assert_allclose(experience.states[:, :-1], expected_states, rtol=1e-3, atol=2e-3)
    mask = experience.live.numpy()
    assert 0 < mask.mean() < 1 and experience.actions[mask].abs().max() < 1e-6
    reward_scale = day.budget / day.target_cpa
    returns = experience.rewards.sum(1).numpy() * reward_scale
    np.testing.assert_allclose(returns, day.expected_score, 1e-4)
    conversions = experience.gains.sum(1).numpy() * reward_scale
    spend = experience.costs.sum(1).numpy() * day.budget
    scores = compute_expected_score(conversions, spend, day.target_cpa)
    np.testing.assert_allclose(scores, day.expected_score, 1e-4)
    assert decode_actions(np.array([-9, 0.5]), np.array([8.0, 8.0])).tolist() == [2, 16]


@pytest.mark.parametrize("name", ["iql", "uscb"])
def test_training_supports_non_replayable_market(name):
    scenario = replace(bidarena.load_scenario("tiny"), impressions=2000, page=bidarena.PageRules())
    run = train(name, scenario, mechanism="vcg", **SMOKE_OPTIONS)
    assert run.agent.trained_for == "tiny under vcg"


def test_training_on_imported_logs_holds_out_validation_days(dataset):
    logs = bidarena.import_dataset(dataset.get_files("logs"), "logs")
    header = train("iql", data=logs, **SMOKE_OPTIONS).agent.about
    assert header["validated_on"] == "imported logs"
    assert header["identity"]["data"].startswith("24 ")
    for name in ("uscb", "oil", "ppo"):
        assert train(name, data=logs, **SMOKE_OPTIONS).agent.trained_for == "imported logs"


def test_imported_trajectories_support_only_offline_learners(dataset):
    imported = bidarena.import_dataset(bidarena.export_dataset(dataset, "rows.csv"), "rows")
    run = train("dt", data=imported, **SMOKE_OPTIONS)
    assert run.agent.about["validated_on"] == "dense under gsp"
    with pytest.raises(BidarenaError, match=r"online learner.*raw logs"):
        train("uscb", data=imported, **SMOKE_OPTIONS)
    experiences = (read_experience(source, "scaled", 30.0) for source in (dataset, imported))
    expected, actual = (data.states[data.live.nonzero().T.unbind()] for data in experiences)
    torch.testing.assert_close(actual, expected, atol=5e-3, rtol=0)


def test_market_defaults_to_dataset_market(dataset):
    mechanism = bidarena.mechanisms.GSP(reserve=0.08)
    reserve_dataset = bidarena.generate_dataset("reserve", "tiny", mechanism=mechanism, days=5)
    run = train("bc", data=reserve_dataset, out="pid", **SMOKE_OPTIONS)
    assert run.agent.about["validated_on"].endswith("=0.08")
    with pytest.raises(BidarenaError, match="`data` must match"):
        train("bc", mechanism=mechanism, data=dataset, out="pid", **SMOKE_OPTIONS, resume=True)
    with pytest.raises(BidarenaError, match="both a registered agent and a run"):
        simulate("tiny", "pid")
    run = train("bc", mechanism="first-price", data=dataset, **SMOKE_OPTIONS)
    assert run.agent.trained_for == "tiny under gsp"


def test_training_rejects_benchmark_split():
    dataset = bidarena.generate_dataset("held-out", "tiny", "pacer", days=2, split="benchmark")
    with pytest.raises(BidarenaError, match="benchmark days"):
        train("bc", data=dataset, **SMOKE_OPTIONS)


def test_training_supports_auctionnet_trajectory_files(reference):
    imported = bidarena.import_dataset(reference / "auctionnet_trajectories.csv.gz", "rows")
    assert train("iql", data=imported, **SMOKE_OPTIONS).metrics[-1]["validation"] > 0


def test_surrogate_recipe_loads_initial_weights_of_requested_entry(tmp_path):
    AGENTS.register(replace(AGENTS["apex"], name="custom", weights_directory=tmp_path))
    try:
        with pytest.raises(BidarenaError, match=r"no checkpoint at .*custom\.safetensors"):
            train("custom", "tiny", **SMOKE_OPTIONS)
    finally:
        AGENTS.unregister("custom")
