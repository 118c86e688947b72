"""The PettingZoo parallel environment, in which every seat is an agent."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray
from pettingzoo import ParallelEnv

from bidarena.envs.episode_batch import EpisodeBatch, split_infos, split_observations
from bidarena.envs.spaces import RENDER_MODES, EnvObservation, Info, SpaceConfig
from bidarena.envs.tasks import check_reset, get_next_day
from bidarena.errors import AgentError
from bidarena.market.random import DayId, Split
from bidarena.simulation.loading import MechanismSpec, ScenarioSpec
from bidarena.simulation.market_spec import MarketSpec
from bidarena.utils.validation import check_choice


class BiddingParallelEnv(ParallelEnv):  # type: ignore[misc]
    """A market in which the caller controls every seat. A step is one tick.

    The agents are named `advertiser_0`, `advertiser_1` and so on. All of them remain active until
    the last tick, even with an exhausted budget.

    Args:
        scenario: A scenario's name, a TOML file or a `Scenario`. The default is "sparse".
        mechanism: A mechanism's name, or a mechanism. The default is "gsp".
        observation: The state vector: "scaled" (default) or "auctionnet".
        action: The action type. With "scaled" (default), an action a in [-1, 1] sets the bid
            multiplier to target CPA x 4^a. "multiplier" is the multiplier itself, and "bids" is
            one bid per impression.
        reward: The metric whose change in a step is the reward: "expected_score" (default),
            "score" or "conversions".
        split: The split of the days: "train" (default), "validation" or "benchmark".
        budget_scale: The factor on every budget.
        render_mode: None (default) or "rgb_array".

    Raises:
        BidarenaError: If a keyword is invalid, or the memory limit would be exceeded.
    """

    metadata = {"name": "bidarena_v0", "render_modes": RENDER_MODES, "render_fps": 8}

    def __init__(
        self,
        scenario: ScenarioSpec = "sparse",
        mechanism: MechanismSpec = "gsp",
        observation: str = "scaled",
        action: str = "scaled",
        reward: str = "expected_score",
        split: Split = "train",
        budget_scale: float = 1.0,
        render_mode: str | None = None,
    ) -> None:
        self._market = MarketSpec.load(scenario, "house", mechanism, 0, split, budget_scale)
        scenario = self._market.scenario
        limits = scenario.max_volume, scenario.target_cpa.max()
        self._config = config = SpaceConfig(*limits, observation, action, reward, render_mode)
        config.check_size(scenario.advertisers)
        self._episodes: EpisodeBatch | None = None
        self.day: DayId | None = None
        self.render_mode = render_mode
        self.possible_agents = names = [f"advertiser_{i}" for i in range(scenario.advertisers)]
        self.agents: list[str] = []
        self.observation_spaces = {name: config.make_observation_space() for name in names}
        self.action_spaces = {name: config.make_action_space() for name in names}
        self.state_space = spaces.flatten_space(batch_space(config.make_state_space(), len(names)))

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        """Return the observation space of the agent named `agent`."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Box:
        """Return the action space of the agent named `agent`."""
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, EnvObservation], dict[str, Info]]:
        """Start an episode.

        Args:
            seed: The seed whose day 0 is simulated. None advances to the next day.
            options: The optional key "day" selects this episode's day index.

        Returns:
            The first observations and their infos, each by agent name.

        Raises:
            BidarenaError: If `seed` or the day index is invalid.
        """
        self.day = get_next_day(self.day, seed, options, self._market.split)
        simulator = self._market.make_simulator([self.day], bindings=[])
        columns = np.arange(len(self.possible_agents))
        day_indices = np.full(len(columns), self.day.day)
        self._episodes = episodes = EpisodeBatch(simulator, columns, self._config, day=day_indices)
        self.agents = list(self.possible_agents)
        observations = self._key_by_agent(split_observations(episodes.observations))
        return observations, self._key_by_agent(split_infos(episodes.infos))

    def step(self, actions: Mapping[str, ArrayLike]) -> tuple[dict[str, Any], ...]:
        """Simulate one tick.

        Args:
            actions: The action of every agent, by name. Each is clipped to the action space.

        Returns:
            The observations, rewards, terminations, truncations and infos, each by agent name.

        Raises:
            AgentError: If an action is missing, is not finite or has the wrong shape.
            BidarenaError: If a name is unknown, or no episode is in progress.
        """
        episodes = check_reset(self._episodes)
        rewards = episodes.step(self._validate_actions(episodes, actions))
        if episodes.done:
            self.agents = []
        return (
            self._key_by_agent(split_observations(episodes.observations)),
            self._key_by_agent(rewards.tolist()),
            dict.fromkeys(self.possible_agents, episodes.done),
            dict.fromkeys(self.possible_agents, False),
            self._key_by_agent(split_infos(episodes.infos)),
        )

    def state(self) -> NDArray[np.float32]:
        """Return the concatenated state vectors of all agents, for a centralized critic."""
        observations = check_reset(self._episodes).observations
        return (observations["state"] if isinstance(observations, dict) else observations).flatten()

    def render(self) -> NDArray[np.uint8] | None:
        """Return a [480, 640, RGB] plot of all seats' totals, or None without a `render_mode`."""
        return check_reset(self._episodes).render() if self.render_mode else None

    def _key_by_agent[Value](self, values: Iterable[Value]) -> dict[str, Value]:
        return dict(zip(self.possible_agents, values, strict=True))

    def _validate_actions(self, episodes: EpisodeBatch, actions: object) -> NDArray[Any]:
        episodes.simulator.check_not_done()
        names, validate = self.possible_agents, episodes.validate_actions
        if not isinstance(actions, Mapping):
            raise AgentError(f"`actions` must be a dict by agent, got {type(actions).__name__}.")
        if actions.keys() != self.action_spaces.keys():
            for name in actions:
                check_choice("agent", name, names)
            name, tick = next(key for key in names if key not in actions), episodes.simulator.tick
            raise AgentError(f"`actions` has no entry for agent {name!r} at tick {tick}.")
        try:
            return validate([actions[name] for name in names], (len(names),))
        except AgentError:  # Separate checks name the agent, and allow a mix of 0.5 and [0.5].
            rows = [validate(actions[name], (), seat, name) for seat, name in enumerate(names)]
            return np.concatenate(rows)
