"""Third-party RL libraries train on the environments. `make test-ecosystem` installs them."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import bidarena

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "library", "iteration_count"),
    [("torchrl_ppo", "torchrl", 5), ("rllib_ppo", "ray", 6), ("supersuit_ppo", "supersuit", 3)],
)
def test_third_party_library_trains_on_env(name, library, iteration_count, tmp_path):
    if not importlib.util.find_spec(library):
        pytest.skip(f"{library} is not installed")
    command = [sys.executable, EXAMPLES / f"{name}.py"]
    process = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"HOME": str(tmp_path)}
    )
    assert process.returncode == 0, process.stderr[-3000:]
    scores = [float(score) for score in re.findall(r"expected score (\S+)", process.stdout)]
    assert len(set(scores)) == iteration_count and min(scores) > 10


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_torchrl_gym_env_matches_gymnasium():
    envs = pytest.importorskip("torchrl.envs")
    env = envs.GymEnv("bidarena/Bidding-v0", scenario="tiny", seat=0)
    envs.check_env_specs(env)
    env.set_seed(0)
    rollout = env.rollout(1000)
    reference = gymnasium.make("bidarena/Bidding-v0", scenario="tiny", seat=0)
    reference.reset(seed=env.unwrapped.day.seed, options={"day": env.unwrapped.day.day})
    steps = [reference.step(action) for action in rollout["action"].numpy()]
    assert steps[-1][2]
    np.testing.assert_array_equal(rollout["next", "observation"], [step[0] for step in steps])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_d3rlpy_pairs_observations_with_their_actions(tmp_path, monkeypatch):
    d3rlpy = pytest.importorskip("d3rlpy")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    dataset = bidarena.generate_dataset(tmp_path / "data", "tiny", days=2)
    bidarena.export_dataset(dataset, tmp_path / "bidding-v0", "minari")
    replay_buffer, env = d3rlpy.datasets.get_minari("bidding-v0")
    data = dataset.trajectories()
    assert len(replay_buffer.episodes) == len(data)
    for index, episode in enumerate(replay_buffer.episodes):
        np.testing.assert_array_equal(episode.observations, data.state[index, : len(episode)])
        np.testing.assert_array_equal(episode.actions[:, 0], data.action[index, : len(episode)])
        np.testing.assert_array_equal(episode.rewards[:, 0], data.reward[index, : len(episode)])
    learner = d3rlpy.algos.BCConfig().create()
    learner.build_with_dataset(replay_buffer)
    learner.update(replay_buffer.sample_transition_batch(8))
    assert d3rlpy.metrics.evaluate_qlearning_with_environment(learner, env, n_trials=1) >= 0
