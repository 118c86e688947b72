"""USCB, OIL and PPO, on toy problems with known solutions and with their training recipes."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import bidarena
from bidarena import BidarenaError
from bidarena.agents import AGENTS
from bidarena.agents.online_rl.oil import OIL, OILSettings
from bidarena.agents.online_rl.ppo import PPO, PPOSettings
from bidarena.learning.devices import use_seed
from bidarena.learning.optimizer import TrainStep
from bidarena.market.metrics import compute_expected_score, compute_score
from bidarena.market.totals import CONVERSIONS, EXPECTED_CONVERSIONS, SPEND
from bidarena.training.recipe import TrainingRequest
from bidarena.training.recipes.oil_expert import compute_expert_multipliers
from bidarena.training.recipes.online import OracleRecipe, RolloutRecipe, SB3Recipe
from bidarena.training.rollouts import make_rollout_source
from bidarena.training.source import make_training_source
from tests.support.toy_problems import (
    CPU,
    generate_episodes,
    get_optimal_actions,
    run_policy,
    sample_random_actions,
    train_learner,
)

EXPECTED_ACTIONS = torch.stack(get_optimal_actions(torch.tensor([-1.0, 1.0])), 1)
PAGE_SCENARIO = replace(bidarena.load_scenario("tiny"), impressions=500, page=bidarena.PageRules())
SMOKE_OPTIONS = {"preset": "smoke", "device": "cpu", "steps": 2, "validations": 1}


def train_online_learner(learner_class, settings, environment):
    with use_seed(0, CPU):
        learner = learner_class(settings, generate_episodes(sample_random_actions), environment)
        train_step = TrainStep(learner, CPU)
        for step in range(settings.steps):
            train_step(step)
    return learner


def make_request(name, settings):
    source = make_training_source(None, "tiny", "gsp", None, 0)
    return TrainingRequest(AGENTS[name].load_target(), settings, source)


def predict_actions(learner):
    """Return the policy's actions on the toy problem, as [episode, step]."""
    return run_policy(learner.policy).actions[..., 0]


def test_uscb_learns_best_constant_action_for_remaining_steps():
    settings = {"hidden": (32, 32), "batch_size": 128, "steps": 700, "learning_rate": 1.5e-2}
    learner = train_learner("uscb", **settings, exploration=0.4, reward_scale=3, memory=20_000)
    actions = predict_actions(learner)
    torch.testing.assert_close(actions[:, 0], EXPECTED_ACTIONS.mean(1), atol=0.1, rtol=0)
    torch.testing.assert_close(actions[:, 1], EXPECTED_ACTIONS[:, 1], atol=0.1, rtol=0)


def test_oil_imitates_oracle_on_states_of_latest_rollout():
    rollouts = []

    def collect_labeled_rollout(policy, rollout_index):
        rollouts.append(rollout := run_policy(policy, 200))
        return replace(
            rollout, actions=torch.stack(get_optimal_actions(rollout.states[:, 0, 1:2]), 1)
        )

    settings = OILSettings(
        hidden=(32, 32), batch_size=64, steps=400, play_every=40, learning_rate=0.01
    )
    learner = train_online_learner(OIL, settings, collect_labeled_rollout)
    torch.testing.assert_close(predict_actions(learner), EXPECTED_ACTIONS, atol=0.05, rtol=0)
    initial_std, final_std = (rollouts[index].actions[::2, 0].std() for index in (0, -1))
    assert initial_std > 0.5 and final_std < initial_std / 2
    latest_states = learner.policy.standardised(rollouts[-1].states[:, :-1])
    assert torch.equal(learner.lessons[:, 2].unique(), latest_states[..., 2].unique())


@pytest.mark.parametrize(
    ("mechanism", "objective"), [("gsp", "expected"), ("first-price", "realised")]
)
def test_oracle_multiplier_is_optimal_from_student_state(mechanism, objective):
    source = make_training_source(None, "tiny", mechanism, None, 0)
    rollouts, switch_tick = make_rollout_source(source.select_split("train", 1)), 9
    target_cpa = rollouts.landscape.target_cpa

    def simulate_switch(multipliers):
        """Bid a suboptimal multiplier before `switch_tick`, and `multipliers` afterwards."""
        ((simulator, _),) = rollouts.run_validation(
            lambda obs: 0.6 * obs.target_cpa if obs.tick < switch_tick else multipliers
        )
        ledger, sums = simulator.ledger, simulator.ledger.sums
        conversions, spend = sums[-1, [EXPECTED_CONVERSIONS, SPEND]]
        if objective == "expected":
            return ledger, compute_expected_score(conversions, spend, target_cpa)
        residual = sums[switch_tick, CONVERSIONS] - sums[switch_tick, EXPECTED_CONVERSIONS]
        return ledger, compute_score(conversions + residual, spend, target_cpa)

    grid = np.geomspace(0.25, 4, 30)
    ledgers, scores = zip(*(simulate_switch(ratio * target_cpa) for ratio in grid), strict=True)
    campaigns = np.arange(len(target_cpa))
    expert = compute_expert_multipliers(rollouts.landscape, campaigns, ledgers[0], objective)
    expert_scores = simulate_switch(expert[:, switch_tick])[1]
    assert (expert_scores >= 0.98 * np.max(scores, 0)).all()  # This allows for the oracle's grid.
    assert (expert[:, switch_tick] / expert[:, 0]).mean() < 0.98


def test_oracle_recipe_relabels_actions_and_requires_replayable_days(tmp_path):
    policy = bidarena.load_agent("bc", "dense").policy
    labeled, unlabeled = (
        recipe.load_inputs(make_request("oil", OILSettings(days=1)))[1](policy, 0)
        for recipe in (OracleRecipe(), RolloutRecipe())
    )
    assert torch.equal(labeled.states, unlabeled.states)
    assert (labeled.actions != unlabeled.actions).any(1).all()
    with pytest.raises(BidarenaError, match="tiny under vcg cannot be replayed"):
        bidarena.train("oil", PAGE_SCENARIO, mechanism="vcg", out=tmp_path, **SMOKE_OPTIONS)


def make_toy_env(env_count):
    from gymnasium.spaces import Box
    from stable_baselines3.common.vec_env import VecEnv

    class ToyVecEnv(VecEnv):
        close = set_attr = env_method = env_is_wrapped = None

        def get_attr(self, name, indices=None):
            return [None] * env_count

        def reset(self):
            self.actions = []
            return generate_episodes(sample_random_actions, env_count).states[:, 0].numpy()

        def step_async(self, actions):
            self.actions.append(torch.from_numpy(actions))

        def step_wait(self):
            step_count = len(self.actions)
            data = generate_episodes(
                lambda states, step: self.actions[min(step, step_count - 1)], env_count
            )
            states = self.reset() if step_count == 2 else data.states[:, step_count].numpy()
            rewards = data.rewards[:, step_count - 1].numpy()
            return states, rewards, np.full(env_count, step_count == 2), [{}] * env_count

    return ToyVecEnv(env_count, Box(-9, 9, (3,)), Box(-1, 1, (1,)))


def test_ppo_learns_optimal_actions_and_matches_sb3_predictions():
    settings = PPOSettings(hidden=(32, 32), steps=30, batch_size=128, learning_rate=0.01, epochs=3)
    numpy_state = np.random.get_state()[1].copy()  # noqa: NPY002
    learner = train_online_learner(PPO, settings, make_toy_env(128))
    assert (np.random.get_state()[1] == numpy_state).all()  # noqa: NPY002
    torch.testing.assert_close(predict_actions(learner), EXPECTED_ACTIONS, atol=0.15, rtol=0)
    states = 3 * generate_episodes(sample_random_actions, 50).states.flatten(0, 1)
    observations = learner._env.normalize_obs(states.numpy())
    expected, _ = learner._model.predict(observations, deterministic=True)
    actual = learner.policy(learner.policy.standardised(states))
    torch.testing.assert_close(actual, torch.from_numpy(expected))
    losses = TrainStep(learner, torch.device("meta"))(0)  # PPO stays on the CPU.
    assert all(loss.isfinite() for loss in losses.values())


def test_ppo_env_uses_same_budget_scales_and_rewards_as_other_learners():
    _, env = SB3Recipe().load_inputs(make_request("ppo", PPOSettings(days=1, envs=64)))
    scenario = bidarena.load_scenario("tiny")
    env.seed(0)
    env.reset()
    steps = [env.step(np.zeros((64, 1), np.float32)) for _ in range(scenario.ticks)]
    _, rewards, _, infos = zip(*steps, strict=True)
    info = {key: np.array([row[key] for row in infos[-1]]) for key in env.unwrapped.reset_infos[0]}
    reward_unit = info["budget"] / info["target_cpa"]
    np.testing.assert_allclose(sum(rewards) * reward_unit, info["expected_score"], 1e-4)
    budget_scales = info["budget"] / scenario.budget[info["seat"]]
    assert 0.5 <= budget_scales.min() < 0.9 and 1.1 < budget_scales.max() <= 1.5


def test_ppo_requires_sb3_only_for_training(tmp_path, monkeypatch):
    for name in [*sys.modules, "stable_baselines3"]:
        if name.startswith("stable_baselines3"):
            monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, "bidarena.agents.online_rl.ppo")
    assert bidarena.simulate("tiny", "ppo").revenue > 0
    with pytest.raises(BidarenaError, match=r"bidarena\[sb3\]"):
        bidarena.train("ppo", "tiny", out=tmp_path, **SMOKE_OPTIONS)


def test_ppo_trains_in_live_page_market(tmp_path):
    options = {"mechanism": "vcg", "out": tmp_path, "envs": 1, **SMOKE_OPTIONS}
    assert bidarena.train("ppo", PAGE_SCENARIO, **options).agent.trained_for == "tiny under vcg"
