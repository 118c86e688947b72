"""The registry entry of a learned agent, and the selection of its pretrained weights."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bidarena.learning.entry import LearnedEntry
from bidarena.market.scale import PRETRAINED_SCENARIOS, MarketScale

WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")


@dataclass(frozen=True, kw_only=True)
class LearnedAgentEntry(LearnedEntry):
    """A `LearnedEntry` whose defaults describe an offline learner that outputs bid multipliers.

    Args:
        recipe: The name of the training recipe. The default trains on logged trajectories.
        wrapper: The agent class that runs the trained policy, or a `"module:attribute"` string.
        pretrained_scenarios: The scenarios that have a file `NAME-SCENARIO.safetensors`.
        weights_directory: The directory of those files. The default is the package's.
    """

    recipe: str = "offline"
    wrapper: Callable[..., Any] | str = "bidarena.agents.policy_agent:PolicyAgent"
    pretrained_scenarios: tuple[str, ...] = PRETRAINED_SCENARIOS
    weights_directory: Path = WEIGHTS_DIRECTORY

    def select_weights(self, scale: MarketScale) -> Path:
        """Return the pretrained weights for a market of the given `scale`.

        Args:
            scale: The market's scale, such as `Scenario.market_scale`.

        Returns:
            The path of the universal weights, or of those for the nearest pretrained scenario.

        Raises:
            BidarenaError: If the agent has no pretrained weights.
        """
        if self.has_universal_weights or not self.pretrained_scenarios:
            return self.get_weights_path(None)
        return self.get_weights_path(scale.find_nearest_scenario(self.pretrained_scenarios))
