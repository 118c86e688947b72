"""Gymnasium and PettingZoo environments. `bidarena.envs.sb3` has the SB3 adapter."""

from bidarena.envs.gymnasium_env import BiddingEnv
from bidarena.envs.pettingzoo_env import BiddingParallelEnv
from bidarena.envs.vector_env import BiddingVectorEnv

parallel_env = BiddingParallelEnv

__all__ = ["BiddingEnv", "BiddingParallelEnv", "BiddingVectorEnv", "parallel_env"]
