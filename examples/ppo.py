"""Stable-Baselines3's PPO learns to beat `constant` on `tiny`. Needs the `sb3` extra."""

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

import bidarena
from bidarena.envs.sb3 import BiddingVecEnv


def train_ppo(steps=150_000, seed=0):
    torch.set_num_threads(1)  # Small networks are slower on more.
    env = VecNormalize(BiddingVecEnv(64, scenario="tiny"), norm_obs=False, gamma=1.0)
    model = PPO(
        "MlpPolicy",
        env,
        n_steps=48,
        batch_size=256,
        gamma=1.0,  # The rewards add up to the day's expected score.
        learning_rate=1e-3,
        policy_kwargs={"log_std_init": -1.5},
        seed=seed,
        device="cpu",
    )
    return model.learn(steps)


def make_agent(model):
    """Wrap a trained policy as an agent. `obs.scaled` equals the environment's observation."""

    def bid_with_ppo(obs):
        actions, _ = model.predict(obs.scaled, deterministic=True)
        return obs.target_cpa * 4.0 ** actions[:, 0]

    return bid_with_ppo


def compute_scores(agent, days=200):
    """Compute expected scores on validation days, in each seat in turn, against `house`."""
    results = (
        bidarena.simulate("tiny", {index % 8: agent}, day=index, split="validation")
        for index in range(days)
    )
    return np.array([day.expected_score[index % 8] for index, day in enumerate(results)])


if __name__ == "__main__":
    ppo_scores, constant_scores = (
        compute_scores(make_agent(train_ppo())),
        compute_scores("constant"),
    )
    differences = ppo_scores - constant_scores
    margin = 1.96 * differences.std(ddof=1) / len(differences) ** 0.5
    print(f"PPO {ppo_scores.mean():.1f}, constant {constant_scores.mean():.1f}")
    print(f"difference {differences.mean():+.1f} +- {margin:.1f} (95%, paired by day)")
