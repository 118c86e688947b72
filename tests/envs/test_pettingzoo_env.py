"""The PettingZoo parallel environment."""

import pickle

import numpy as np
import pytest

import bidarena
from bidarena import AgentError, BidarenaError, simulate


@pytest.mark.parametrize("settings", [{}, {"observation": "auctionnet"}, {"action": "bids"}])
def test_pettingzoo_api_tests_pass(settings):
    from pettingzoo.test import parallel_api_test, parallel_seed_test
    from pettingzoo.test.state_test import test_parallel_env as state_test

    def make_parallel_env():
        return bidarena.envs.parallel_env(scenario="tiny", **settings)

    parallel_api_test(make_parallel_env(), num_cycles=100)
    parallel_seed_test(make_parallel_env)
    state_test(env := make_parallel_env())
    assert env.state() in env.state_space


def test_pettingzoo_episode_matches_simulate():
    env = bidarena.envs.parallel_env(scenario="tiny", budget_scale=0.1)
    _, initial = env.reset(seed=6, options={"unknown": 1})
    env, total = pickle.loads(pickle.dumps(env, protocol=5)), np.zeros(8)
    for _ in range(24):
        assert env.agents == [f"advertiser_{seat}" for seat in range(8)]
        actions = {name: [0.5] if name < "advertiser_4" else 0.5 for name in reversed(env.agents)}
        _, rewards, terminated, _, infos = env.step(actions)
        total += list(rewards.values())
    day = simulate("tiny", "constant:ratio=2", seed=6, budget_scale=0.1)
    assert [info["spend"] for info in infos.values()] == day.spend.tolist()
    np.testing.assert_allclose(total, day.expected_score)
    assert all(terminated.values()) and not env.agents
    assert initial["advertiser_0"].keys() == infos["advertiser_0"].keys()
    with pytest.raises(BidarenaError, match="day has ended"):
        env.step({})


def test_pettingzoo_action_error_names_agent():
    env = bidarena.envs.parallel_env(scenario="tiny")
    env.reset()
    valid_actions = {name: [0.0] for name in env.agents}
    for invalid_action in ([np.nan], [0, 1]):
        with pytest.raises(AgentError, match="'advertiser_6' in seat 6 at tick 0"):
            env.step(valid_actions | {"advertiser_6": invalid_action})
    with pytest.raises(AgentError, match="no entry for agent 'advertiser_1'"):
        env.step({"advertiser_0": [0.0]})
    with pytest.raises(BidarenaError, match="Did you mean 'advertiser_3'"):
        env.step(valid_actions | {"advertizer_3": [0.0]})
