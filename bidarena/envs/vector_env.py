"""The native vector environment: it steps many markets in lockstep, in one process."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from bidarena.envs.episode_batch import EpisodeBatch, split_observations
from bidarena.envs.spaces import RENDER_MODES, EnvObservation, Info
from bidarena.envs.tasks import (
    LiveTask,
    Task,
    check_autoreset_mode,
    check_reset,
    get_next_day,
    make_task,
)
from bidarena.errors import AgentError, BidarenaError
from bidarena.market.arrays import Float64Array, Int64Array, to_numeric_array
from bidarena.market.random import DayId
from bidarena.utils.validation import check_int

MAX_ENVS = 100_000
Mask = NDArray[np.bool_]
Seeds = Sequence[int | None]


@dataclass
class _EnvGroup:
    """Environments that were reset together. Only a partial reset creates a second group.

    Attributes:
        episodes: The episodes of the group.
        envs: The environment index of each episode.
        active: False for each environment that has since been reset into another group.
    """

    episodes: EpisodeBatch
    envs: Int64Array
    active: Mask


class SeatVectorEnv(VectorEnv[Any, Any, Any]):
    """A vector environment whose results equal those of `num_envs` separate `SeatEnv`s.

    Attributes:
        task: The task that creates the episodes.
        days: The identifier of each environment's current day, or None before the first `reset`.
    """

    metadata = {"render_modes": RENDER_MODES, "render_fps": 8}

    def __init__(self, task: Task, num_envs: int, autoreset_mode: AutoresetMode | str) -> None:
        self.task, config = task, task.space_config
        self.num_envs = check_int("num_envs", num_envs, 1, MAX_ENVS)
        config.check_size(self.num_envs)
        self.autoreset_mode = check_autoreset_mode(autoreset_mode)
        self.metadata = {**self.metadata, "autoreset_mode": self.autoreset_mode}
        self.render_mode = config.render_mode
        self.single_observation_space = config.make_observation_space()
        self.single_action_space = config.make_action_space()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.days: list[DayId | None] = [None] * self.num_envs
        self._groups: list[_EnvGroup] = []

    def reset(
        self, *, seed: int | Seeds | None = None, options: dict[str, Any] | None = None
    ) -> tuple[EnvObservation, Info]:
        """Start an episode in every environment, or in those that `reset_mask` selects.

        Args:
            seed: One seed per environment, or an integer s, which gives environment i the seed
                s + i. None advances each environment to its next day.
            options: The optional keys "day" and "seat" select the episodes' day index and seat.
                "reset_mask" is a boolean array with one element per environment.

        Returns:
            The batched observations and infos.

        Raises:
            BidarenaError: If `seed` or an option is invalid.
        """
        size, options = self.num_envs, options or {}
        seeds: Any = seed
        if np.ndim(seeds) == 0:
            first_seed = None if seed is None else check_int("seed", seed, 0)
            super().reset(seed=first_seed)
            seeds = [None] * size if first_seed is None else range(first_seed, first_seed + size)
        if len(seeds) != size:
            raise BidarenaError(f"A list for `seed` must have {size} entries, got {len(seeds)}.")
        mask = np.asarray(options.get("reset_mask", np.ones(size, bool)))
        if mask.shape != (size,) or mask.dtype != bool:
            raise BidarenaError(f"`reset_mask` must have {size} boolean entries, got {mask}.")
        if not mask.all():
            check_reset(self._groups)
        self._start_episodes(mask, seeds, options)
        return self._get_observations(), self._get_infos(mask)

    def step(self, actions: ArrayLike) -> tuple[EnvObservation, Float64Array, Mask, Mask, Info]:
        """Simulate one tick in every environment, and reset as `autoreset_mode` specifies.

        Args:
            actions: One action per environment. Each is clipped to the action space.

        Returns:
            The batched observations, rewards, terminations, truncations and infos.

        Raises:
            AgentError: If `actions` is not finite or has the wrong shape. The state is unchanged.
            BidarenaError: If an environment must be reset first.
        """
        size, mode = self.num_envs, self.autoreset_mode
        rewards, dones, reset_mask = np.zeros(size), np.zeros(size, bool), np.zeros(size, bool)
        running = []
        for group in check_reset(self._groups):
            if group.episodes.done and mode is AutoresetMode.NEXT_STEP:
                reset_mask[group.envs[group.active]] = True
            else:
                running.append((group, self._validate_actions(group, actions)))
        for group, group_actions in running:
            envs = group.envs[group.active]
            rewards[envs] = group.episodes.step(group_actions)[group.active]
            dones[envs] = group.episodes.done

        final: Info = {}
        if mode is AutoresetMode.SAME_STEP and dones.any():
            final_observations = np.full(size, None, object)
            for env, observation in enumerate(split_observations(self._get_observations())):
                final_observations[env] = observation if dones[env] else None
            final = {"final_obs": final_observations, "_final_obs": dones.copy()}
            final |= {"final_info": self._get_infos(dones), "_final_info": dones.copy()}
            reset_mask = dones
        self._start_episodes(reset_mask, [None] * size, {})
        infos = self._get_infos(np.ones(size, bool)) | final
        return self._get_observations(), rewards, dones, np.zeros(size, bool), infos

    def render(self) -> tuple[Any, ...] | None:
        """Return a uint8 [480, 640, RGB] plot per environment, or None without a `render_mode`."""
        if self.render_mode is None:
            return None
        frames = {
            group.envs[row]: group.episodes.render([row])
            for group in check_reset(self._groups)
            for row in np.flatnonzero(group.active).tolist()
        }
        return tuple(frames[env] for env in range(self.num_envs))

    def _validate_actions(self, group: _EnvGroup, actions: ArrayLike) -> NDArray[Any]:
        if len(self._groups) == 1:
            return group.episodes.validate_actions(actions, (self.num_envs,))
        array = to_numeric_array(actions)
        if array is None or array.shape[:1] != (self.num_envs,):
            actual = type(actions).__name__ if array is None else f"shape {array.shape}"
            raise AgentError(f"`actions` must have shape {self.action_space.shape}, got {actual}.")
        return group.episodes.validate_actions(array[group.envs], group.envs.shape)

    def _start_episodes(self, mask: Mask, seeds: Seeds, options: dict[str, Any]) -> None:
        """Move the environments that `mask` selects to a new group, on their next days."""
        if not mask.any():
            return
        envs, split = np.flatnonzero(mask), self.task.split
        days = [get_next_day(self.days[env], seeds[env], options, split) for env in envs.tolist()]
        episodes = self.task.start_episodes(days, options.get("seat"))
        for env, day in zip(envs.tolist(), days, strict=True):
            self.days[env] = day
        for group in self._groups:
            group.active &= ~mask[group.envs]
        self._groups = [group for group in self._groups if group.active.any()]
        self._groups.append(_EnvGroup(episodes, envs, np.ones(len(envs), bool)))

    def _merge_groups(self, parts: list[Any]) -> Any:
        """Merge the groups' arrays, or dicts of arrays, into a copy with one row per env."""
        if isinstance(parts[0], dict):
            return {key: self._merge_groups([part[key] for part in parts]) for key in parts[0]}
        if len(parts) == 1:
            return parts[0].copy()
        out = np.empty((self.num_envs, *parts[0].shape[1:]), parts[0].dtype)
        for group, part in zip(self._groups, parts, strict=True):
            out[group.envs[group.active]] = part[group.active]
        return out

    def _get_observations(self) -> EnvObservation:
        return self._merge_groups([group.episodes.observations for group in self._groups])

    def _get_infos(self, mask: Mask) -> Info:
        infos = self._merge_groups([group.episodes.infos for group in self._groups])
        return infos | {f"_{key}": mask.copy() for key in infos}


class BiddingVectorEnv(SeatVectorEnv):
    """`bidarena/Bidding-v0` as `gymnasium.make_vec` creates it.

    Args:
        num_envs: The number of environments, from 1 to 100,000.
        autoreset_mode: A Gymnasium `AutoresetMode`, or its value. The default is next-step.

    Keyword Args:
        scenario: A scenario's name, a TOML file or a `Scenario`. The default is "sparse".
        mechanism: A mechanism's name, or a mechanism. The default is "gsp".
        rivals: The agents in the other seats. The default is "house".
        seat: The learner's seat. By default, each episode samples a seat.
        observation: The state vector: "scaled" (default) or "auctionnet".
        action: The action type. With "scaled" (default), an action a in [-1, 1] sets the bid
            multiplier to target CPA x 4^a. "multiplier" is the multiplier itself, and "bids" is
            one bid per impression.
        reward: The metric whose change in a step is the reward: "expected_score" (default),
            "score" or "conversions".
        split: The split of the days: "train" (default), "validation" or "benchmark".
        budget_scale: The factor on the learner's budget. The default is 1.
        render_mode: None (default) or "rgb_array".

    Raises:
        BidarenaError: If a keyword is unknown or invalid, or the memory limit would be exceeded.
    """

    def __init__(
        self,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **settings: Any,
    ) -> None:
        task = make_task(LiveTask, settings)
        num_envs = check_int("num_envs", num_envs, 1, MAX_ENVS)
        task.scenario.check_size(num_envs, num_envs)
        super().__init__(task, num_envs, autoreset_mode)
