"""The Gymnasium environment: the learner controls one seat, and an episode is one day."""

import inspect
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from numpy.typing import ArrayLike

from bidarena.envs.episode_batch import EpisodeBatch, split_infos, split_observations
from bidarena.envs.spaces import RENDER_MODES, EnvObservation, Info
from bidarena.envs.tasks import (
    LiveTask,
    Task,
    check_autoreset_mode,
    check_reset,
    get_next_day,
    make_task,
)
from bidarena.market.random import DayId


class SeatEnv(gymnasium.Env[EnvObservation, ArrayLike]):
    """The environment of one seat of `task`.

    Attributes:
        task: The task that creates the episodes.
        day: The identifier of the current day, or None before the first `reset`.
    """

    metadata = {"render_modes": RENDER_MODES, "render_fps": 8}

    def __init__(self, task: Task, autoreset_mode: AutoresetMode | str | None = None) -> None:
        if autoreset_mode is not None:
            _configure_vector_env(check_autoreset_mode(autoreset_mode))
        self.task, self.render_mode = task, task.space_config.render_mode
        self._episodes: EpisodeBatch | None = None
        self.day: DayId | None = None
        self.observation_space = task.space_config.make_observation_space()
        self.action_space = task.space_config.make_action_space()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[EnvObservation, Info]:
        """Start an episode.

        Args:
            seed: The seed whose day 0 is simulated. None advances to the next day.
            options: The optional keys "day" and "seat" select this episode's day index and seat.

        Returns:
            The first observation and its info.

        Raises:
            BidarenaError: If `seed` or an option is invalid.
        """
        day = get_next_day(self.day, seed, options, self.task.split)
        super().reset(seed=None if seed is None else day.seed)
        self._episodes = episodes = self.task.start_episodes([day], (options or {}).get("seat"))
        self.day = day
        return split_observations(episodes.observations)[0], split_infos(episodes.infos)[0]

    def step(self, action: ArrayLike) -> tuple[EnvObservation, float, bool, bool, Info]:
        """Simulate one tick.

        Args:
            action: The learner's action, which is clipped to the action space.

        Returns:
            The observation, the reward, `terminated`, `truncated` (always False) and the info.

        Raises:
            AgentError: If `action` is not finite or has the wrong shape. The state is unchanged.
            BidarenaError: If no episode is in progress.
        """
        episodes = check_reset(self._episodes)
        reward = float(episodes.step(episodes.validate_actions(action, ()))[0])
        observation = split_observations(episodes.observations)[0]
        return observation, reward, episodes.done, False, split_infos(episodes.infos)[0]

    def render(self) -> Any:
        """Return a uint8 [480, 640, RGB] plot of the day, or None without a `render_mode`."""
        return check_reset(self._episodes).render() if self.render_mode else None


class BiddingEnv(SeatEnv):
    """`bidarena/Bidding-v0`: one seat against live opponents. A step is one tick.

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
        autoreset_mode: The `AutoresetMode` of the sync or async vector environment that
            `gymnasium.make_vec` creates around this one. Without one, it has no effect.

    Raises:
        BidarenaError: If a keyword is unknown or invalid, or the memory limit would be exceeded.
            For an unknown keyword, it is also a `TypeError`.
    """

    def __init__(
        self, *, autoreset_mode: AutoresetMode | str | None = None, **settings: Any
    ) -> None:
        super().__init__(make_task(LiveTask, settings), autoreset_mode)


def _configure_vector_env(autoreset_mode: AutoresetMode) -> None:
    """Set the mode of the Gymnasium vector environment whose constructor is the caller, if any.

    With `vectorization_mode` "sync" or "async", `make_vec` passes `autoreset_mode` to the single
    environments, although only the vector environment can apply it. That one creates an environment
    before it reads its own mode, and is reachable only through the call stack.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        caller = frame.f_locals.get("self")
        if isinstance(caller, SyncVectorEnv | AsyncVectorEnv):
            caller.autoreset_mode = autoreset_mode
            return
