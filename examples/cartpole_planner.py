"""CBD's planner outside auctions: it learns Gymnasium's CartPole from a Minari dataset.

The data come from a random policy. As in the paper's Appendix G, a plan starts from the
present state alone. The example needs the `minari` extra.
"""

import os
import tempfile
import warnings
from functools import partial

import gymnasium
import minari
import numpy as np
import torch
from minari.data_collector import EpisodeBuffer

from bidarena.learning import checkpoint
from bidarena.learning.diffusion.learners import PlannerLearner
from bidarena.learning.diffusion.planner import Planner
from bidarena.learning.diffusion.settings import PlannerSettings
from bidarena.learning.experience import Experience
from bidarena.learning.fitting import fit
from bidarena.learning.learner import Moment, Shape
from bidarena.learning.run_files import RunFiles

TASK, HORIZON, MAX_EPISODE_STEPS = "CartPole-v1", 24, 200


def run_episodes(select_actions, episodes, seed):
    """Run `episodes` episodes in parallel, and yield each up to its first termination."""
    envs = gymnasium.make_vec(TASK, episodes, "sync", max_episode_steps=MAX_EPISODE_STEPS)
    first, steps, is_done = envs.reset(seed=seed)[0], [], np.zeros(episodes, bool)
    while not is_done.all():
        actions = select_actions(steps[-1][1] if steps else first)
        steps.append((actions, *envs.step(actions)[:4]))
        is_done |= steps[-1][3] | steps[-1][4]
    for start, *arrays in zip(
        first, *(np.stack(part, 1) for part in zip(*steps, strict=True)), strict=True
    ):
        length = np.argmax(arrays[3] | arrays[4]) + 1
        actions, observations, rewards, terminations, truncations = (
            part[:length] for part in arrays
        )
        observations = np.vstack([start, observations])
        yield EpisodeBuffer(
            observations=observations,
            actions=actions,
            rewards=rewards,
            terminations=terminations,
            truncations=truncations,
        )


def collect_dataset(episodes):
    rng = np.random.default_rng(0)
    buffers = list(run_episodes(lambda _: rng.integers(2, size=episodes), episodes, 0))
    with warnings.catch_warnings(action="ignore"):  # Minari asks for an author and a link.
        return minari.create_dataset_from_buffers("cartpole/random-v0", buffers, env=TASK)


def make_windows(dataset):
    """Turn the `HORIZON` steps that follow each step into one training episode."""
    parts = []
    for episode in dataset:
        length = len(episode.rewards)
        steps = np.arange(length)[:, None] + np.arange(HORIZON + 1)
        pushes = 2.0 * episode.actions.take(steps[:, :-1], mode="clip") - 1
        parts.append((episode.observations[steps.clip(max=length)], pushes, steps[:, :-1] < length))
    states, pushes, live = (
        torch.tensor(np.concatenate(arrays)) for arrays in zip(*parts, strict=True)
    )
    rewards = live.float()  # 1 for each step that the pole stays up.
    return Experience(states, pushes[..., None].float(), rewards, live, rewards, 0 * rewards)


def compute_mean_return(planner, episodes, seed):
    def select_actions(observations):
        states, zeros = planner.standardised(torch.tensor(observations)), torch.zeros(episodes)
        moment = Moment(states, 0, HORIZON, zeros, zeros, lambda n, _: torch.randn(episodes, n))
        with torch.no_grad():
            return (planner.act(moment, {})[:, 0] > 0).long().numpy()

    return np.mean(
        [episode.rewards.sum() for episode in run_episodes(select_actions, episodes, seed)]
    )


def main(steps=1000):
    torch.set_num_threads(1)
    settings = PlannerSettings(
        steps=steps, widths=(16, 24), lookback=1, guidance=6, validations=1, target_shifts=(0,)
    )
    with tempfile.TemporaryDirectory() as directory:
        os.environ["MINARI_DATASETS_PATH"] = directory
        dataset, files = collect_dataset(300), RunFiles.at(directory)
        dataset_return = np.mean([episode.rewards.sum() for episode in dataset])
        make_learner = partial(PlannerLearner, settings, make_windows(dataset))
        validate = partial(compute_mean_return, episodes=2, seed=1000)
        fit(make_learner, validate, files, {"identity": {}}, 0, torch.device("cpu"))
        weights, header = checkpoint.load(files.weights, checkpoint.WEIGHTS)
    planner = Planner(settings, Shape(*header["shape"])).eval()
    planner.load_state_dict(weights)
    return dataset_return, compute_mean_return(planner, 30, seed=2000)


if __name__ == "__main__":
    print("Mean return: {:.0f} in the data, {:.0f} for the planner.".format(*main()))
