"""The Stable-Baselines3 adapter."""

import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from tests.envs.helpers import ENV_ID


def test_sb3_adapter_matches_dummy_vec_env():
    from stable_baselines3.common.env_util import make_vec_env

    from bidarena.envs.sb3 import BiddingVecEnv

    adapter = BiddingVecEnv(3, scenario="tiny", render_mode="rgb_array")
    baseline = make_vec_env(ENV_ID, 3, env_kwargs={"scenario": "tiny"})
    for env in (adapter, baseline):
        env.seed(8)
    np.testing.assert_array_equal(adapter.reset(), baseline.reset())
    for actions in np.random.default_rng(0).uniform(-1, 1, (50, 3, 1)):
        result, expected_result = adapter.step(actions), baseline.step(actions)
        assert data_equivalence(result[:3], expected_result[:3], exact=True)
        for info, expected in zip(result[3], expected_result[3], strict=True):
            assert info["spend"] == expected["spend"]
            if "episode" in expected:
                assert info["episode"]["r"] == pytest.approx(expected["episode"]["r"], abs=1e-5)
                np.testing.assert_array_equal(
                    info["terminal_observation"], expected["terminal_observation"]
                )
    np.testing.assert_array_equal(adapter.render(), baseline.render())


def test_sb3_trains_with_per_impression_bids():
    from stable_baselines3 import PPO

    from bidarena.envs.sb3 import BiddingVecEnv

    env = BiddingVecEnv(2, scenario="tiny", action="bids", rivals={"1": "pid"})
    model = PPO("MultiInputPolicy", env, n_steps=24, batch_size=48, n_epochs=1, device="cpu").learn(
        48
    )
    assert [info["l"] for info in model.ep_info_buffer] == [24, 24]
