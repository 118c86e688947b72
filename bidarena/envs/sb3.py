"""An adapter from Gymnasium's vector environments to Stable-Baselines3's `VecEnv`."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from bidarena.envs.episode_batch import split_infos


class BiddingVecEnv(VecEnv):
    """A native vector environment as an SB3 `VecEnv`, which reports episodes like SB3's `Monitor`.

    Args:
        num_envs: The number of environments.
        env_id: "bidarena/Bidding-v0" or "bidarena/Replay-v0".
        **settings: The keywords of `BiddingEnv` or `ReplayEnv`, for `gymnasium.make_vec`.

    Raises:
        BidarenaError: If a keyword is unknown or invalid, or the memory limit would be exceeded.
    """

    def __init__(self, num_envs: int, env_id: str = "bidarena/Bidding-v0", **settings: Any) -> None:
        mode = AutoresetMode.SAME_STEP
        self.env = gymnasium.make_vec(env_id, num_envs, autoreset_mode=mode, **settings)
        super().__init__(num_envs, self.env.single_observation_space, self.env.single_action_space)

    def reset(self) -> VecEnvObs:
        """Reset all environments, and return their observations. Their options must be equal."""
        if any(options != self._options[0] for options in self._options):
            raise ValueError(f"Reset options must be equal for all envs, got {self._options}.")
        observations, infos = self.env.reset(seed=self._seeds, options=self._options[0])  # type: ignore[arg-type]
        self.reset_infos = _to_info_list(infos)
        self._reset_seeds()
        self._reset_options()
        self._returns = np.zeros(self.num_envs)
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        """Store `actions` for the next call to `step_wait`."""
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        """Simulate one tick, and return the observations, rewards, done flags and infos."""
        observations, rewards, dones, _, infos = self.env.step(self._actions)
        self._returns += rewards
        env_infos = _to_info_list(infos.get("final_info", infos))  # All episodes end together.
        if dones.any():
            self.reset_infos = _to_info_list(infos)
            returns = self._returns.tolist()
            for info, final_obs, total in zip(env_infos, infos["final_obs"], returns, strict=True):
                # SB3's Monitor would add the key `episode`, from which `ep_rew_mean` is computed.
                info.update(terminal_observation=final_obs, episode={"r": total, "l": info["tick"]})
                info["TimeLimit.truncated"] = False
            self._returns[:] = 0
        return observations, rewards.astype(np.float32), dones, env_infos

    def close(self) -> None:
        """Close the wrapped environment."""
        self.env.close()

    def get_images(self) -> Sequence[Any]:
        """Return one frame per environment, or None for each without a `render_mode`."""
        return self.env.render() or [None] * self.num_envs

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """Return the wrapped environment's attribute `attr_name`, once for each of `indices`."""
        return [getattr(self.env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Set `attr_name` on the wrapped environment. `indices` must select all environments."""
        self._check_all_selected(indices)
        setattr(self.env, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        """Call `method_name` once, and repeat its result. `indices` must select every env."""
        self._check_all_selected(indices)
        return [getattr(self.env, method_name)(*args, **kwargs)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        """Return True for `Monitor` only, so that SB3 does not warn that it is missing."""
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def _check_all_selected(self, indices: VecEnvIndices) -> None:
        if len(set(self._get_indices(indices))) != self.num_envs:
            raise ValueError(f"`indices` must select all {self.num_envs} envs, got {indices}.")


class RelativeRewards(VecEnvWrapper):
    """Divides rewards by budget / target CPA, so that all campaigns have equal weight."""

    def reset(self) -> VecEnvObs:
        """Reset the wrapped environments, and return their observations."""
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        """Step the wrapped environments, and normalize their rewards."""
        observations, rewards, dones, infos = self.venv.step_wait()
        scales = np.array([info["budget"] / info["target_cpa"] for info in infos], np.float32)
        return observations, rewards / scales, dones, infos


def _to_info_list(infos: dict[str, Any]) -> list[dict[str, Any]]:
    """Convert Gymnasium's vector `infos` to one dict per environment, without masks."""
    return split_infos({k: v for k, v in infos.items() if not k.startswith(("_", "final_"))})
