"""Conventions of Gymnasium on which third-party libraries rely."""

import contextlib

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from bidarena import BidarenaError


@pytest.mark.parametrize("make_env", [gymnasium.make, gymnasium.make_vec])
@pytest.mark.parametrize("env_id", ["bidarena/Bidding-v0", "bidarena/Replay-v0"])
def test_unknown_keyword_raises_type_error_with_suggestion(make_env, env_id):
    message = "got an unexpected keyword argument 'rival'. Did you mean 'rivals'"
    with pytest.raises(TypeError, match=message) as error:
        make_env(env_id, rival="pid")
    assert isinstance(error.value, BidarenaError)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("vectorization_mode", ["sync", "async"])
def test_autoreset_mode_applies_in_every_vectorization_mode(vectorization_mode, mode):
    settings = {"scenario": "tiny", "autoreset_mode": mode}
    native = gymnasium.make_vec("bidarena/Bidding-v0", 2, **settings)
    env = gymnasium.make_vec("bidarena/Bidding-v0", 2, vectorization_mode, **settings)
    with contextlib.closing(env):
        assert env.metadata["autoreset_mode"] is mode
        np.testing.assert_array_equal(env.reset(seed=0)[0], native.reset(seed=0)[0])
        for _ in range(native.task.scenario.ticks + 3):
            actual, expected = (e.step(np.zeros((2, 1), np.float32)) for e in (env, native))
            np.testing.assert_equal(actual[:4], expected[:4])
            assert actual[4].keys() == expected[4].keys()
            if mode is AutoresetMode.DISABLED and actual[2].any():
                for vector_env in (env, native):
                    vector_env.reset(options={"reset_mask": actual[2]})
