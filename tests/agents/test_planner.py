"""The pretrained diffusion planners as agents: their plans, aligners and preferences."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch

import bidarena
from bidarena import BidarenaError, load_agent, simulate
from bidarena.agents.diffusion.preferences import Plan
from bidarena.agents.entry import WEIGHTS_DIRECTORY
from bidarena.benchmarks.reproductions.cbd.plan_metrics import PlanTrial
from bidarena.data.day_source import SimulatedDays
from bidarena.simulation.market_spec import MarketSpec
from tests.support.markets import RecordingAgent

PLANNERS = ["cbd", "diffbid", "dit", "dit-causal", "cbd-transformer", "cbd-cvae", "cbd-a"]
PLANNERS += ["cbd-mtm", "cbd-distilled", "cbd-cg", "cbd-best-of-n"]


@pytest.fixture(scope="module", name="observations")
def record_observations():
    """Record one day of observations of three seats, whose agent is not a planner."""
    recorder = RecordingAgent()
    simulate("dense", {3: recorder, 11: recorder, 20: recorder})
    return recorder.observations


@pytest.mark.parametrize("name", PLANNERS)
def test_plan_preserves_history_and_is_independent_of_batch(name, observations):
    agent = load_agent(name, "dense")
    plan = agent.plan(observations[17], 2, temperature=1)
    states = [obs._compute_scaled(agent.training_cpa) for obs in observations[:18]]
    history = torch.tensor(np.stack(states, 1))
    # Compare standardized states, because the scaler clips extreme values.
    expected, actual = map(agent.policy.standardised, (history, plan.states[1, :, :18]))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    recorder = RecordingAgent()
    simulate("dense", {3: RecordingAgent(), 11: recorder, 20: RecordingAgent()})
    seat_plan = agent.plan(recorder.observations[17], 2, temperature=1)
    torch.testing.assert_close(seat_plan.states[:, 0], plan.states[:, 1], atol=2e-4, rtol=1e-4)
    assert name == "cbd-transformer" or not torch.equal(plan.states[0], plan.states[1])


@pytest.mark.parametrize("name", ["cbd", "cbd-a"])
def test_first_sampled_plan_matches_last_plan(name):
    agent = load_agent(name, "tiny")

    def act_and_compare_plans(obs):
        multipliers = agent.act(obs)
        if obs.tick in (0, 9):
            sampled_states = agent.plan(obs).states[0]
            torch.testing.assert_close(sampled_states, agent.last_plan.states, atol=1e-4, rtol=0)
        return multipliers

    assert simulate("tiny", act_and_compare_plans).revenue > 0


def compute_return_errors(spec, obs):
    """Return each seat's predicted return minus its target return, for the agent `spec`."""
    agent = load_agent(f"{spec},stock_from=level", "dense")
    plans = agent.policy.standardised(agent.plan(obs).states[0])
    mean, std = agent.policy.outlook(plans[:, obs.tick])
    return agent.policy.returns(plans) - (mean + agent.policy.settings.target * std)


@pytest.mark.parametrize("target", [-4, 4])
def test_gradient_aligner_reduces_return_error(target, observations):
    unaligned = compute_return_errors(f"cbd-completer:target={target},guidance=0", observations[10])
    aligned = compute_return_errors(f"cbd:target={target},guidance=0", observations[10])
    assert (unaligned * target < 0).all() and (aligned.abs() < unaligned.abs()).all()


def test_best_of_n_has_lower_return_error_than_first_candidate(observations):
    first = compute_return_errors("cbd-best-of-n:best_of=1", observations[10]).abs()
    best = compute_return_errors("cbd-best-of-n:best_of=10", observations[10]).abs()
    assert (best <= first + 1e-5).all() and best.sum() < first.sum()


def test_preference_accepts_torch_module(observations):
    class EarlySpending(torch.nn.Module):
        def forward(self, plan):
            return plan.budget_left.mean(-1)

    cbd = load_agent("cbd", "dense")
    agents = (cbd.preferring(EarlySpending()), cbd.preferring("early"), cbd)
    module_plan, named_plan, default_plan = (agent.plan(observations[9]).states for agent in agents)
    assert torch.equal(module_plan, named_plan) and not torch.equal(module_plan, default_plan)


def test_validity_rejects_cumulative_increase_and_negative_budget():
    budget_left = [[0, 1, 0.5, 0.505, 0], [1, 0.5, 0.506, 0.512, 0], [1, 0.5, 0.2, 0, -0.02]]
    plan = Plan(torch.tensor(budget_left)[..., None].expand(-1, -1, 16), 1, "scaled")
    assert plan.valid().tolist() == [True, False, False]


@pytest.mark.slow
def test_preferences_change_realized_spending():
    scenario, cbd = bidarena.load_scenario("sparse"), load_agent("cbd")
    agents = {name: (cbd.preferring(name), 1) for name in ("early", "late", "smooth")}
    agents["none"] = (cbd, 1)
    agents["custom"] = (cbd.preferring(lambda plan: plan["last_pace"].sum(-1)), 1)
    source = SimulatedDays(MarketSpec.load(scenario, seed=5, split="validation"), 1)
    results = PlanTrial(source, agents)(0)
    for name, metric, sign in (
        ("early", "mean_budget_left", -1),
        ("late", "mean_budget_left", 1),
        ("custom", "mean_budget_left", 1),
        ("smooth", "unevenness", -1),
    ):
        differences = sign * (results[name][metric] - results["none"][metric])
        assert differences.mean() > 2 * differences.std() / math.sqrt(len(differences)), name
    assert results["none"]["validity"].mean() > 0.95


@pytest.mark.parametrize(
    ("make_agent", "message"),
    [
        (lambda: "cbd:preference=soon", "Unknown preference"),
        (lambda: "iql:preference=early", "Unknown parameter"),
        (lambda: load_agent("cbd").preferring(lambda plan: 1.0), "one cost for each seat"),
        (lambda: f"diffbid:weights={WEIGHTS_DIRECTORY / 'cbd-dense.safetensors'}", "not diffbid"),
    ],
)
def test_invalid_planner_options_raise_descriptive_error(make_agent, message):
    with pytest.raises(BidarenaError, match=message):
        simulate("tiny", make_agent())


def test_plan_command_reports_history_and_rejects_non_planners(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (row,) = json.loads(cli("plan", "--scenario", "tiny", "--tick", 6, "--samples", 2, "--json")[1])
    assert row["planned"][:13:2] == pytest.approx(row["happened"][:7], abs=1e-5)
    assert "makes no plans" in cli("plan", "--agents", "pid")[2]


def test_ablate_command_writes_figures_and_refuses_to_overwrite(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = ["ablate", "--scenario", "tiny", "--preset", "smoke", "--steps", 2, "--days", 2]
    arguments += ["--workers", 1, "--parts", "table-8", "figure-2", "figure-3"]
    status, stdout, stderr = cli(*arguments, "--json")
    assert status == 0, stderr
    assert [row["agent"] for row in json.loads(stdout)][:2] == ["cbd", "cbd-cg"]
    assert len(list(Path("runs/ablations").glob("figure-*.svg"))) == 2
    assert cli(*arguments, "--json")[1] == stdout
    assert "exists" in cli(*arguments, "--split", "validation")[2]
