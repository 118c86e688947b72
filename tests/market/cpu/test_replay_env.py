"""The two replay simulators, through the `Replay-v0` environment."""

import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from bidarena import BidarenaError, evaluate

ENV_ID = "bidarena/Replay-v0"


@pytest.mark.parametrize(
    "options", [{}, {"exact": True}, {"protocol": "threshold", "render_mode": "rgb_array"}]
)
def test_replay_env_passes_gymnasium_and_sb3_checks(options):
    from stable_baselines3.common.env_checker import check_env as check_sb3_env

    env = gymnasium.make(ENV_ID, scenario="tiny", days=3, **options).unwrapped
    check_env(env)
    check_sb3_env(env)
    clone = pickle.loads(pickle.dumps(env, protocol=5))
    assert data_equivalence(env.reset(), clone.reset(), exact=True)


@pytest.mark.parametrize("action", ["scaled", "multiplier", "bids"])
def test_native_vector_env_matches_sync_vector_env(action):
    options = {"scenario": "tiny", "days": 4, "action": action}
    native = gymnasium.make_vec(ENV_ID, 5, **options)
    sync = gymnasium.make_vec(ENV_ID, 5, "sync", **options)
    assert data_equivalence(native.reset(seed=3)[0], sync.reset(seed=3)[0], exact=True)
    native.action_space.seed(0)
    divisor = {"scaled": 1, "multiplier": 80, "bids": 8000}[action]
    for _ in range(55):
        actions = native.action_space.sample() / divisor
        assert data_equivalence(native.step(actions)[:4], sync.step(actions)[:4], exact=True)


@pytest.mark.parametrize(("exact", "tolerance"), [(True, 1e-12), (False, 0.02)])
def test_episode_spend_matches_evaluate(exact, tolerance):
    options = {"scenario": "tiny", "days": 4, "split": "validation", "budget_scale": 2}
    result = evaluate("constant", protocol="replay", oracle=False, **options)
    envs = gymnasium.make_vec(ENV_ID, 300, exact=exact, **options)
    envs.reset(seed=0)
    info = [envs.step(np.zeros(300))[4] for _ in range(24)][-1]
    campaigns = 8 * info["pool_day"] + info["seat"]
    assert set(campaigns) == set(range(32))
    np.testing.assert_allclose(info["spend"], result.spend[0, campaigns], rtol=tolerance)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"days": 10_000}, "GiB"),
        ({"days": 100, "exact": True}, "GiB"),
        ({"scenario": "tiny", "seat": 8}, "advertiser of a day in the pool"),
        ({"scenario": "tiny", "protocol": "live"}, "Unknown protocol"),
        ({"scenario": "tiny", "log": "x.csv"}, "`scenario` cannot be set with `log`"),
    ],
)
def test_replay_env_rejects_invalid_options(options, message):
    with pytest.raises(BidarenaError, match=message):
        gymnasium.make(ENV_ID, **options)
