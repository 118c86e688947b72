"""The single-seat Gymnasium environment."""

import json
import pickle

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from bidarena import AgentError, BidarenaError, simulate
from tests.envs.helpers import ENV_ID, make_env, run_episode
from tests.support.markets import RecordingAgent


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"scenario": "sparse"},
        {"observation": "auctionnet", "reward": "score", "render_mode": "rgb_array"},
    ],
)
def test_gymnasium_and_sb3_checks_pass(settings):
    from stable_baselines3.common.env_checker import check_env as sb3_check_env

    env = make_env(**settings)
    check_env(env.unwrapped)
    sb3_check_env(env.unwrapped, skip_render_check=False)
    assert json.loads(env.spec.to_json())["id"] == ENV_ID


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")  # Raw actions are unscaled.
@pytest.mark.parametrize("action", ["multiplier", "bids"])
def test_raw_actions_pass_env_checker_and_match_constant_agent(action):
    env = make_env(action=action, seat=2)
    check_env(env.unwrapped)
    obs, info = env.reset(seed=4)
    for _ in range(24):
        target = np.float32(info["target_cpa"])
        obs, _, _, _, info = env.step(obs["value"] * target if action == "bids" else [target])
        assert obs in env.observation_space
    assert info["spend"] == simulate("tiny", {2: "constant"}, seed=4).spend[2]


@pytest.mark.parametrize("reward", ["expected_score", "score", "conversions"])
def test_episode_matches_simulate(reward):
    (initial, info), *steps = run_episode(
        make_env(reward=reward, mechanism="first-price"), [-0.5], seed=3
    )
    seat = info["seat"]
    day = simulate("tiny", {seat: "constant:ratio=0.5"}, "first-price", seed=3)
    assert [step[2:4] for step in steps] == [(False, False)] * 23 + [(True, False)]
    assert steps[-1][4]["spend"] == day.spend[seat]
    assert sum(step[1] for step in steps) == pytest.approx(getattr(day, reward)[seat])
    assert {type(step[1]) for step in steps} == {float}
    assert initial[0] == 1


@pytest.mark.parametrize(
    ("observation", "attribute"), [("scaled", "scaled"), ("auctionnet", "features")]
)
def test_env_observation_matches_agent_observation(observation, attribute):
    steps = run_episode(make_env(observation=observation, seat=5), seed=1)
    simulate("tiny", {5: (spy := RecordingAgent())}, seed=1)
    for step, obs in zip(steps, spy.observations, strict=False):
        np.testing.assert_array_equal(step[0], getattr(obs, attribute)[0].astype(np.float32))


def test_unseeded_reset_advances_to_next_day():
    env = make_env()
    run_episode(env, seed=9)
    info = run_episode(env)[-1][4]
    assert info["day"] == 1
    assert (
        info["spend"]
        == simulate("tiny", {info["seat"]: "constant"}, seed=9, day=1).spend[info["seat"]]
    )
    assert {env.reset()[1]["seat"] for _ in range(80)} == set(range(8))
    assert env.reset(options={"day": 5, "seat": 1})[1].items() >= {"day": 5, "seat": 1}.items()
    unseeded_envs = [make_env().unwrapped for _ in range(2)]
    for unseeded_env in unseeded_envs:
        unseeded_env.reset()
    assert unseeded_envs[0].day != unseeded_envs[1].day


def test_budget_scale_applies_only_to_learner():
    env = make_env(seat=1, budget_scale=0.5)
    assert env.reset()[1]["budget"] == 450
    assert env.unwrapped._episodes.simulator.ledger.budget[[0, 2]].tolist() == [150, 300]


def test_actions_are_clipped_and_invalid_actions_preserve_state():
    env = make_env(seat=3)
    assert data_equivalence(
        run_episode(env, [7.0], seed=0), run_episode(env, 1, seed=0), exact=True
    )
    env.reset(seed=0)
    for invalid_action in ([np.nan], [np.inf], [0, 0], "up", None):
        with pytest.raises(AgentError, match="seat 3 at tick 0"):
            env.step(invalid_action)
    assert data_equivalence(env.step([0.0]), run_episode(env, seed=0)[1], exact=True)
    assert run_episode(make_env(action="multiplier"), [-5.0])[-1][4]["spend"] == 0


def test_step_without_active_episode_raises():
    env = make_env().unwrapped
    with pytest.raises(BidarenaError, match="reset"):
        env.step([0])
    run_episode(env)
    with pytest.raises(BidarenaError, match="day has ended"):
        env.step([0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reward": "scor"}, "'score'"),
        ({"rivals": "pids"}, "'pid'"),
        ({"seat": 8}, "limit of 7"),
        ({"scenaro": "tiny"}, "mean .scenario"),
    ],
)
def test_invalid_keywords_are_rejected(settings, message):
    with pytest.raises(BidarenaError, match=message):
        make_env(**settings)


def test_env_pickles_during_episode():
    env = make_env()
    env.reset(seed=2)
    env.step([0.2])
    clone = pickle.loads(pickle.dumps(env, protocol=5))
    for _ in range(23):
        assert data_equivalence(env.step([0.1]), clone.step([0.1]), exact=True)


def test_render_updates_every_panel():
    env = make_env(render_mode="rgb_array")
    env.reset(seed=0)
    before = env.render()
    run_episode(env, seed=0)
    after = env.render()
    assert (after.shape, after.dtype) == ((480, 640, 3), np.uint8)
    for panel in np.split(before != after, 3):
        assert panel.any(axis=(0, 2)).mean() > 0.5
