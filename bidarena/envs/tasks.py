"""Tasks, which select the days, seats and opponents of a learner's episodes."""

import difflib
import secrets
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np
from gymnasium.vector import AutoresetMode

from bidarena.envs.episode_batch import EpisodeBatch
from bidarena.envs.spaces import SpaceConfig
from bidarena.errors import BidarenaError
from bidarena.market.random import DayId, RandomStream, Split
from bidarena.simulation.assignment import AgentsSpec
from bidarena.simulation.loading import MechanismSpec, ScenarioSpec
from bidarena.simulation.market_spec import MarketSpec
from bidarena.utils.introspection import get_signature
from bidarena.utils.validation import check_choice, check_float, check_int


class Task(Protocol):
    """Creates the episodes of an environment with one learner seat in each market."""

    space_config: SpaceConfig
    split: Split

    def start_episodes(self, days: Sequence[DayId], seat: int | None) -> EpisodeBatch:
        """Start one episode for each of `days`. `seat`, if not None, overrides the task's seat."""


class LiveTask:
    """One seat against live opponents. `BiddingEnv` documents the parameters."""

    def __init__(
        self,
        scenario: ScenarioSpec = "sparse",
        mechanism: MechanismSpec = "gsp",
        rivals: AgentsSpec = "house",
        seat: int | None = None,
        observation: str = "scaled",
        action: str = "scaled",
        reward: str = "expected_score",
        split: Split = "train",
        budget_scale: float = 1.0,
        render_mode: str | None = None,
    ) -> None:
        self._market = MarketSpec.load(scenario, rivals, mechanism, split=split).copy_agents()
        self.scenario = scenario = self._market.scenario
        limits = scenario.max_volume, scenario.target_cpa.max()
        self.space_config = SpaceConfig(*limits, observation, action, reward, render_mode)
        self.split = split
        self._seat = None if seat is None else check_int("seat", seat, 0, scenario.advertisers - 1)
        self._budget_scale = check_float("budget_scale", budget_scale, 1e-6, 1e6)

    def start_episodes(self, days: Sequence[DayId], seat: int | None) -> EpisodeBatch:
        """Start one live market for each of `days`. If no `seat` is set, one is sampled."""
        seat_count = self.scenario.advertisers
        seat = self._seat if seat is None else check_int("seat", seat, 0, seat_count - 1)
        sampled = (int(day.get_key(RandomStream.LEARNER_SEAT)) % seat_count for day in days)
        columns = np.arange(len(days)) * seat_count + (list(sampled) if seat is None else seat)
        simulator = self._market.make_seat_simulator(days, columns, budget_scale=self._budget_scale)
        day_indices = np.array([day.day for day in days])
        return EpisodeBatch(simulator, columns, self.space_config, day=day_indices)


class UnknownKeywordError(BidarenaError, TypeError):
    """An environment got an unknown keyword. TorchRL recognizes the type and Python's wording."""


def check_keywords(keywords: Iterable[str], function: Callable[..., object]) -> None:
    """Raise an `UnknownKeywordError` unless `function` names all of `keywords` as parameters."""
    parameters = get_signature(function).parameters.values()
    names = [p.name for p in parameters if p.kind is not p.VAR_KEYWORD]
    for keyword in keywords:
        if keyword not in names:
            matches = difflib.get_close_matches(keyword.lower(), names, n=1, cutoff=0.5)
            hint = f" Did you mean {matches[0]!r}?" if matches else ""
            raise UnknownKeywordError(
                f"The environment got an unexpected keyword argument {keyword!r}.{hint} "
                f"Choices: {', '.join(names)}."
            )


def check_autoreset_mode(mode: AutoresetMode | str) -> AutoresetMode:
    """Return `mode`, which is an `AutoresetMode` or the value of one, as an `AutoresetMode`."""
    if isinstance(mode, AutoresetMode):
        return mode
    return AutoresetMode(check_choice("autoreset_mode", mode, [m.value for m in AutoresetMode]))


def make_task[T](task_class: Callable[..., T], settings: dict[str, Any]) -> T:
    """Call `task_class(**settings)`, after `check_keywords`."""
    check_keywords(settings, task_class)
    return task_class(**settings)


def get_next_day(
    previous: DayId | None, seed: int | None, options: dict[str, Any] | None, split: Split
) -> DayId:
    """Return day 0 of `seed` or, if `seed` is None, the day after `previous`.

    If both are None, the seed is random. `options["day"]` overrides the index of the day.
    """
    if seed is not None:
        day = 0
    elif previous is None:
        seed, day = secrets.randbits(63), 0
    else:
        seed, day = previous.seed, previous.day + 1
    return DayId(seed, (options or {}).get("day", day), split)


def check_reset[State](episodes: State | None) -> State:
    """Return `episodes`, or raise a `BidarenaError` if the environment was never reset."""
    if not episodes:
        raise BidarenaError("The environment has no episode yet. Call `reset()` first.")
    return episodes
