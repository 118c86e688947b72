"""The observation, action and reward types that every environment supports."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from bidarena.market.features import AUCTIONNET_FEATURES, SCALED_BOUND, SCALED_FEATURES
from bidarena.utils.validation import check_choice, check_memory_limit

EnvObservation = NDArray[Any] | dict[str, NDArray[Any]]  # It is a dict with `action="bids"`.
Info = dict[str, Any]

OBSERVATIONS = ("scaled", "auctionnet")
ACTIONS = ("scaled", "multiplier", "bids")
REWARDS = ("expected_score", "score", "conversions")
RENDER_MODES = ["rgb_array"]
ACTION_BASE = 4.0  # multiplier = target CPA x ACTION_BASE ^ action.
_MAX_RAW_ACTION = 100.0  # The upper bound of raw actions, in units of `max_target_cpa`.


@dataclass(frozen=True)
class SpaceConfig:
    """The validated options that define an environment's spaces and reward.

    Attributes:
        max_volume: The maximum number of impressions in a tick.
        max_target_cpa: The highest target CPA of any seat.
        observation: An element of `OBSERVATIONS`.
        action: An element of `ACTIONS`.
        reward: An element of `REWARDS`.
        render_mode: An element of `RENDER_MODES`, or None.
    """

    max_volume: int
    max_target_cpa: float
    observation: str
    action: str
    reward: str
    render_mode: str | None

    def __post_init__(self) -> None:
        check_choice("observation", self.observation, OBSERVATIONS)
        check_choice("action", self.action, ACTIONS)
        check_choice("reward", self.reward, REWARDS)
        if self.render_mode is not None:
            check_choice("render_mode", self.render_mode, RENDER_MODES)

    def check_size(self, seat_count: int) -> None:
        """Check the memory limit for `action="bids"`, whose arrays have `max_volume` columns."""
        if self.action == "bids":
            description = f"`action='bids'` for {seat_count:,} seats"
            check_memory_limit(50 * seat_count * self.max_volume, description)

    @property
    def action_shape(self) -> tuple[int]:
        """The shape of one seat's action."""
        return (self.max_volume if self.action == "bids" else 1,)

    @property
    def action_bounds(self) -> tuple[float, float]:
        """The minimum and maximum of each element of an action."""
        if self.action == "scaled":
            return -1.0, 1.0
        return 0.0, float(np.float32(_MAX_RAW_ACTION * self.max_target_cpa))

    def make_action_space(self) -> spaces.Box:
        """Create the space of one seat's action."""
        return spaces.Box(*self.action_bounds, self.action_shape, np.float32)

    def make_state_space(self) -> spaces.Box:
        """Create the space of one seat's state vector."""
        if self.observation == "scaled":
            return spaces.Box(-SCALED_BOUND, SCALED_BOUND, (len(SCALED_FEATURES),), np.float32)
        # Opponents' bids, and therefore prices, are bounded only by the range of float32.
        return spaces.Box(0, np.finfo(np.float32).max, (len(AUCTIONNET_FEATURES),), np.float32)

    def make_observation_space(self) -> spaces.Space[Any]:
        """Create the space of one seat's observation, which is a dict with `action="bids"`."""
        state = self.make_state_space()
        if self.action != "bids":
            return state
        value, sigma = (spaces.Box(0, 1, self.action_shape, np.float32) for _ in range(2))
        volume = spaces.Box(0, self.max_volume, (1,), np.int64)
        return spaces.Dict({"state": state, "volume": volume, "value": value, "sigma": sigma})
