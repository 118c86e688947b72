"""A few PPO updates with RLlib: one seat, then all seats. Needs the `ecosystem` extra."""

import os

import gymnasium
import ray
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune.registry import register_env

import bidarena

# Keep Ray to this machine. It reads these as it is imported.
os.environ.update({"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"})


def train_ppo(config, iterations=3):
    config = config.env_runners(num_env_runners=0).debugging(seed=0)  # All in this process.
    config = config.training(gamma=1.0, train_batch_size_per_learner=480, num_epochs=2)
    algorithm = config.build_algo()
    for _ in range(iterations):
        yield algorithm.train()["env_runners"]["episode_return_mean"]
    algorithm.stop()


def train_one_seat():
    # The prefix makes any process of Ray's import bidarena, which registers the env.
    register_env(
        "seat", lambda settings: gymnasium.make("bidarena:bidarena/Bidding-v0", **settings)
    )
    return train_ppo(PPOConfig().environment("seat", env_config={"scenario": "tiny"}))


def train_all_seats():
    register_env(
        "market", lambda settings: ParallelPettingZooEnv(bidarena.envs.parallel_env(**settings))
    )
    config = PPOConfig().environment("market", env_config={"scenario": "tiny"})
    return train_ppo(
        config.multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
    )


if __name__ == "__main__":
    ray.init(include_dashboard=False, object_store_memory=10**8)
    for scores in (train_one_seat(), train_all_seats()):
        for score in scores:
            print(f"expected score {score:.1f}")
