"""The native vector environment."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode

from bidarena import AgentError, BidarenaError
from tests.envs.helpers import ENV_ID, make_env, run_episode


def assert_same_infos(actual, expected):
    assert actual.keys() == expected.keys()
    for key in (key for key in expected if key[0] != "_" and key != "final_info"):
        mask = expected[f"_{key}"]
        assert (actual[f"_{key}"] == mask).all()
        assert data_equivalence(list(actual[key][mask]), list(expected[key][mask]), exact=True)


@pytest.mark.parametrize("action", ["scaled", "bids"])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_native_vector_env_matches_sync_vector_env(mode, action):
    settings = {"scenario": "tiny", "action": action}
    native = gymnasium.make_vec(ENV_ID, 3, autoreset_mode=mode, **settings)
    separate = gymnasium.make_vec(
        ENV_ID, 3, "sync", vector_kwargs={"autoreset_mode": mode}, **settings
    )
    assert native.autoreset_mode is native.metadata["autoreset_mode"] is mode

    def compare_call(call):
        actual, expected = call(native), call(separate)
        assert data_equivalence(actual[:-1], expected[:-1], exact=True)
        assert_same_infos(actual[-1], expected[-1])
        assert_same_infos(actual[-1].get("final_info", {}), expected[-1].get("final_info", {}))
        return actual

    compare_call(lambda env: env.reset(seed=11))
    native.action_space.seed(0)
    for step in range(60):
        actions = native.action_space.sample() / (1 if action == "scaled" else 8000)
        terminated = compare_call(lambda env, a=actions: env.step(a))[2]
        reset_mask = terminated if mode is AutoresetMode.DISABLED else np.zeros(3, bool)
        reset_mask = reset_mask | (np.arange(3) == 1) & (step == 30)  # Desynchronizes env 1.
        if reset_mask.any():
            compare_call(
                lambda env, mask=reset_mask: env.reset(options={"reset_mask": mask.copy()})
            )


def test_vector_env_supports_gymnasium_wrappers():
    wrappers = gymnasium.wrappers.vector
    envs = wrappers.NormalizeObservation(
        gymnasium.make_vec(ENV_ID, 4, scenario="tiny", render_mode="rgb_array")
    )
    envs = wrappers.RecordEpisodeStatistics(envs)
    envs.reset(seed=0)
    infos = [envs.step(np.zeros(4))[4] for _ in range(24)][-1]
    np.testing.assert_allclose(infos["episode"]["r"], infos["expected_score"])
    assert len(envs.render()) == 4


def test_num_envs_above_memory_limit_is_rejected():
    with pytest.raises(BidarenaError, match="GiB"):
        gymnasium.make_vec(ENV_ID, 10_000)


@pytest.mark.filterwarnings("ignore:.*fork.*may lead to deadlocks")
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_async_vector_env_matches_single_envs(context):
    expected = [run_episode(make_env(), seed=seed)[-1][4]["spend"] for seed in (5, 6)]
    envs = gymnasium.make_vec(
        ENV_ID, 2, "async", vector_kwargs={"context": context}, scenario="tiny"
    )
    envs.reset(seed=5)
    infos = [envs.step(np.zeros((2, 1), np.float32))[4] for _ in range(24)][-1]
    envs.close()
    assert infos["spend"].tolist() == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seed": [1, 2]}, "`seed` must have 3 entries, got 2"),
        ({"options": {"reset_mask": [True]}}, "`reset_mask` must have 3 boolean entries"),
        ({"options": {"reset_mask": [1, 0, 1]}}, "`reset_mask` must have 3 boolean entries"),
    ],
)
def test_invalid_reset_arguments_are_rejected(arguments, message):
    with pytest.raises(BidarenaError, match=message):
        gymnasium.make_vec(ENV_ID, 3, scenario="tiny").reset(**arguments)


def test_action_error_names_seat_of_invalid_row():
    envs = gymnasium.make_vec(ENV_ID, 3, scenario="tiny")
    seats = envs.reset(seed=0)[1]["seat"]
    assert seats[2] != seats[0]
    with pytest.raises(AgentError, match=f"in seat {seats[2]} at tick 0 .* got nan"):
        envs.step([0, 0, np.nan])
