"""Runs a trained policy as an agent."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch

from bidarena.agents.encoding import decode_actions, encode_observation
from bidarena.learning.devices import use_threads
from bidarena.learning.learner import Policy
from bidarena.learning.restoring import override_settings
from bidarena.market.arrays import Float64Array
from bidarena.market.observation import Observation
from bidarena.market.scenario import compute_stored_cpa


class PolicyAgent:
    """An agent that bids with a trained policy.

    Args:
        policy: The trained policy.
        header: The header of the checkpoint that `policy` was loaded from, if any.

    Attributes:
        policy: The policy, which copies of the agent share.
        about: The checkpoint's header, which describes the training run.
        trained_for: The market on which the policy was trained, or None if that is unknown.
        training_cpa: The median target CPA of that market, or None if it is unknown. The agent
            converts money to that market's unit, so that its bids do not depend on the currency.
    """

    independent_rows = True

    def __init__(self, policy: Policy, header: Mapping[str, Any] | None = None) -> None:
        self.policy, self.about = policy, dict(header or {})
        self.trained_for = self.about.get("trained_for")
        self.training_cpa = _get_training_cpa(self.about)
        self._memory: dict[str, Any] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copy the episode state, and share the policy, which inference never modifies."""
        clone = copy.copy(self)
        clone._memory = copy.deepcopy(self._memory, memo)
        return clone

    def replace(self, changes: Mapping[str, Any]) -> Self:
        """Create an agent with the same weights and different inference settings.

        Args:
            changes: New values, by name, for settings that can change without retraining.

        Returns:
            A new agent with no episode state.

        Raises:
            BidarenaError: If a name is not an inference setting, or a value is invalid.
        """
        return type(self)(override_settings(self.policy, changes), self.about)

    def reset(self, obs: Observation) -> None:
        """Clear the episode state.

        Args:
            obs: The observation at tick 0.
        """
        self._memory = {}

    def act(self, obs: Observation) -> Float64Array:
        """Run the policy for one tick. At tick 0, this method first calls `reset`.

        Args:
            obs: The observation of the agent's seats.

        Returns:
            One bid multiplier for each seat.
        """
        if obs.tick == 0:
            self.reset(obs)
        gradient_mode = torch.no_grad if self.policy.needs_gradients else torch.inference_mode
        with use_threads(1), gradient_mode():
            moment = encode_observation(obs, self.policy, self.training_cpa)
            actions = self.policy.act(moment, self._memory)
        return decode_actions(actions.numpy()[:, 0].astype(np.float64), obs.target_cpa)


def _get_training_cpa(header: Mapping[str, Any]) -> float | None:
    """Read `training_cpa` from a checkpoint's `header`, or derive it from the stored scenario."""
    scenario = header.get("identity", {}).get("scenario")
    if "training_cpa" in header or not isinstance(scenario, dict):
        return header.get("training_cpa")
    return compute_stored_cpa(scenario)
