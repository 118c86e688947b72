"""`bidarena/Replay-v0`: one seat against recorded opponents, on a pool of days."""

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.vector import AutoresetMode

from bidarena.data.day_pool import DayPool
from bidarena.data.day_source import SplitOption, make_day_source
from bidarena.envs.episode_batch import EpisodeBatch
from bidarena.envs.gymnasium_env import SeatEnv
from bidarena.envs.spaces import ACTION_BASE, SpaceConfig
from bidarena.envs.tasks import make_task
from bidarena.envs.vector_env import SeatVectorEnv
from bidarena.errors import BidarenaError
from bidarena.market.arrays import Int64Array
from bidarena.market.cpu.bid_landscape import LandscapeSimulator
from bidarena.market.cpu.replay import ReplaySimulator
from bidarena.market.random import DayId, RandomStream, Split
from bidarena.market.scenario import LEDGER_BYTES
from bidarena.market.simulator import Simulator
from bidarena.simulation.assignment import AgentsSpec
from bidarena.simulation.loading import MechanismSpec, ScenarioSpec
from bidarena.utils.validation import check_choice, check_float, check_int, check_memory_limit

if TYPE_CHECKING:
    from bidarena.data.importing import Paths

DEFAULT_DAYS = 32
_MAX_RAW_RATIO = 32.0  # A bid landscape clips a raw multiplier at this multiple of the target CPA.
_POOL_CACHE: weakref.WeakValueDictionary[object, DayPool] = weakref.WeakValueDictionary()


class ReplayTask:
    """Samples a campaign from a `DayPool` per episode. `ReplayEnv` documents the parameters."""

    def __init__(
        self,
        scenario: ScenarioSpec | None = None,
        mechanism: MechanismSpec | None = None,
        rivals: AgentsSpec | None = None,
        log: Paths | None = None,
        days: int | None = None,
        pool_seed: int = 0,
        protocol: str = "replay",
        exact: bool = False,
        seat: int | None = None,
        observation: str = "scaled",
        action: str = "scaled",
        reward: str = "expected_score",
        split: SplitOption | None = None,
        budget_scale: float = 1.0,
        render_mode: str | None = None,
        periods: Sequence[int] | None = None,
    ) -> None:
        SpaceConfig(1, 1, observation, action, reward, render_mode)  # Validates before recording.
        check_choice("protocol", protocol, ("replay", "threshold"))
        self.split: Split = "train" if split is None or split == "all" else split
        first_day = DayId(pool_seed, 0, self.split)
        self._budget_scale, self._seat = check_float("budget_scale", budget_scale, 1e-6, 1e6), seat
        max_ratio = ACTION_BASE if action == "scaled" else _MAX_RAW_RATIO
        landscape_ratio = None if exact or action == "bids" else max_ratio
        source = make_day_source(
            log, scenario, rivals, mechanism, pool_seed, split, days, DEFAULT_DAYS, periods=periods
        )
        # Environments share a pool only if names define it, since user code and objects can change.
        specs = mechanism or "gsp", rivals or "house"
        is_named = all(isinstance(spec, str) and ".py" not in spec for spec in specs)
        key: object = object()
        if is_named and source.market and isinstance(source.market.scenario.traffic, str | None):
            days_key = source.market.scenario, specs, first_day, source.day_count
            key = days_key, protocol, landscape_ratio
        pool = _POOL_CACHE[key] = _POOL_CACHE.get(key) or DayPool(source, protocol, landscape_ratio)
        self.pool, limits = pool, (pool.max_volume, pool.max_target_cpa)
        self.space_config = SpaceConfig(*limits, observation, action, reward, render_mode)
        self._find_campaigns(seat)  # Validates `seat`.

    def start_episodes(self, days: Sequence[DayId], seat: int | None) -> EpisodeBatch:
        """Start one episode for each of `days`, whose key selects a campaign of the pool."""
        pool, candidates = self.pool, self._find_campaigns(self._seat if seat is None else seat)
        indices = [int(day.get_key(RandomStream.CAMPAIGN)) % len(candidates) for day in days]
        campaigns, scale = candidates[indices], self._budget_scale
        pool_days = pool.day_index[campaigns]
        simulator: Simulator
        if pool.landscape is None:
            simulator = ReplaySimulator(
                pool.recorded_days, pool_days, pool.advertiser_index[campaigns], [], scale
            )
        else:
            keys = np.array([day.get_key(RandomStream.LANDSCAPE_CONVERSIONS) for day in days])
            simulator = LandscapeSimulator(pool.landscape, campaigns, keys, scale)
        labels = {"day": np.array([day.day for day in days]), "pool_day": pool_days}
        return EpisodeBatch(simulator, np.arange(len(days)), self.space_config, **labels)

    def _find_campaigns(self, seat: int | None) -> Int64Array:
        """Return the indices of the pool's campaigns in `seat`, or of all campaigns for None."""
        if seat is None:
            return np.arange(len(self.pool.day_index))
        campaigns = np.flatnonzero(self.pool.advertiser == check_int("seat", seat, 0))
        if not len(campaigns):
            raise BidarenaError(f"`seat` must be an advertiser of a day in the pool, got {seat}.")
        return campaigns


class ReplayEnv(SeatEnv):
    """`bidarena/Replay-v0`: one seat against recorded opponents. A step is one tick.

    Each episode samples a day from a pool, and reports its index as `info["pool_day"]`.

    Keyword Args:
        scenario: A scenario's name, a TOML file or a `Scenario`. The default is "sparse".
        mechanism: A mechanism's name, or a mechanism. The default is "gsp".
        rivals: The agents in the other seats. The default is "house".
        seat: The learner's seat. By default, each episode samples a seat.
        log: Imported datasets or raw log files, which replace `scenario`, `mechanism` and `rivals`.
        days: The number of days in the pool. The default is 32, or all days of `log`.
        pool_seed: The seed of the days in the pool. The default is 0.
        protocol: "replay" (default), or "threshold" for one slot at the least winning cost.
        exact: Whether to replay every impression instead of interpolating a bid landscape. The
            default is False, but `action="bids"` always replays exactly.
        observation: The state vector: "scaled" (default) or "auctionnet".
        action: The action type. With "scaled" (default), an action a in [-1, 1] sets the bid
            multiplier to target CPA x 4^a. "multiplier" is the multiplier itself, and "bids" is
            one bid per impression.
        reward: The metric whose change in a step is the reward: "expected_score" (default),
            "score" or "conversions".
        split: The split of the days: "train" (default), "validation" or "benchmark". With `log`,
            the default is "all".
        periods: The period numbers of the days of `log` to use.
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
        super().__init__(make_task(ReplayTask, settings), autoreset_mode)


class ReplayVectorEnv(SeatVectorEnv):
    """`bidarena/Replay-v0` as `gymnasium.make_vec` creates it.

    Args:
        num_envs: The number of environments, from 1 to 100,000.
        autoreset_mode: A Gymnasium `AutoresetMode`, or its value. The default is next-step.

    Keyword Args:
        scenario: A scenario's name, a TOML file or a `Scenario`. The default is "sparse".
        mechanism: A mechanism's name, or a mechanism. The default is "gsp".
        rivals: The agents in the other seats. The default is "house".
        seat: The learner's seat. By default, each episode samples a seat.
        log: Imported datasets or raw log files, which replace `scenario`, `mechanism` and `rivals`.
        days: The number of days in the pool. The default is 32, or all days of `log`.
        pool_seed: The seed of the days in the pool. The default is 0.
        protocol: "replay" (default), or "threshold" for one slot at the least winning cost.
        exact: Whether to replay every impression instead of interpolating a bid landscape. The
            default is False, but `action="bids"` always replays exactly.
        observation: The state vector: "scaled" (default) or "auctionnet".
        action: The action type. With "scaled" (default), an action a in [-1, 1] sets the bid
            multiplier to target CPA x 4^a. "multiplier" is the multiplier itself, and "bids" is
            one bid per impression.
        reward: The metric whose change in a step is the reward: "expected_score" (default),
            "score" or "conversions".
        split: The split of the days: "train" (default), "validation" or "benchmark". With `log`,
            the default is "all".
        periods: The period numbers of the days of `log` to use.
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
        task = make_task(ReplayTask, settings)
        super().__init__(task, num_envs, autoreset_mode)
        byte_count = LEDGER_BYTES * task.pool.ticks * self.num_envs
        check_memory_limit(byte_count, f"`num_envs={self.num_envs}`")
