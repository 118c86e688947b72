"""One PPO policy in all seats, through SuperSuit's wrappers. Needs the `ecosystem` extra."""

import supersuit
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecMonitor

import bidarena


def train_ppo(iterations=3):
    torch.set_num_threads(1)
    env = bidarena.envs.parallel_env(scenario="tiny")
    env = supersuit.frame_stack_v2(supersuit.clip_actions_v0(env), 3)
    env = supersuit.pettingzoo_env_to_vec_env_v1(env)  # Each seat becomes an env.
    env = supersuit.concat_vec_envs_v1(env, 4, base_class="stable_baselines3")
    model = PPO("MlpPolicy", VecMonitor(env), n_steps=48, gamma=1.0, device="cpu")
    for _ in range(iterations):
        model.learn(48 * env.num_envs, reset_num_timesteps=False)
        yield sum(day["r"] for day in model.ep_info_buffer) / len(model.ep_info_buffer)


if __name__ == "__main__":
    for score in train_ppo():
        print(f"expected score {score:.1f}")
