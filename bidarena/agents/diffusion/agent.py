"""The agent that runs a planner, exposes its plans, and accepts a preference."""

from collections.abc import Mapping
from typing import Any, Self

import torch

from bidarena.agents.diffusion.cbd import BiddingPlanner
from bidarena.agents.diffusion.preferences import PREFERENCES, Plan, Preference
from bidarena.agents.encoding import encode_actions, encode_observation
from bidarena.agents.policy_agent import PolicyAgent
from bidarena.errors import BidarenaError
from bidarena.learning.devices import use_threads
from bidarena.market.observation import Observation
from bidarena.utils.validation import check_choice, check_int

_DRAWS_PER_SAMPLE = 2**22  # The draw indices reserved for each sampled plan.


class PlannerAgent(PolicyAgent):
    """A `PolicyAgent` whose policy is a diffusion planner, as `load_agent("cbd")` returns."""

    policy: BiddingPlanner

    def preferring(self, preference: str | Preference) -> Self:
        """Create a copy of this agent that moves each plan toward a lower cost.

        Args:
            preference: `"smooth"`, `"early"`, `"late"`, or a function that computes one cost for
                each seat from a `Plan`, using differentiable torch operations.

        Returns:
            A new agent that shares this agent's weights.

        Raises:
            BidarenaError: If `preference` is neither callable nor a known name.
        """
        if not callable(preference):
            preference = PREFERENCES[check_choice("preference", preference, PREFERENCES)]
        agent = self.replace({})
        # `setattr` would add a torch module to the submodules that all copies of the policy share.
        vars(agent.policy)["preference"] = preference
        return agent

    def replace(self, overrides: Mapping[str, Any]) -> Self:
        """Create a copy of this agent with different inference settings.

        Args:
            overrides: New values for settings that need no retraining, or for `"preference"`.

        Returns:
            A new agent that shares this agent's weights.

        Raises:
            BidarenaError: If a name or a value is invalid.
        """
        overrides = dict(overrides)
        preference = overrides.pop("preference", None)
        agent = super().replace(overrides)
        return agent if preference is None else agent.preferring(preference)

    @property
    def last_plan(self) -> Plan:
        """The plan from which the latest bids were derived, as [seat, position, feature]."""
        if "plan" not in self._memory:
            raise BidarenaError("`last_plan` is not available before the first call of `act`.")
        return self.policy.to_plan(self._memory["plan"], self._memory["position"])

    def plan(self, obs: Observation, samples: int = 1, **overrides: Any) -> Plan:
        """Sample plans for the rest of the day, without changing this agent's state.

        Args:
            obs: An observation, whose history may come from any agent.
            samples: The number of plans for each seat, from 1 to 1,000.
            **overrides: Inference settings for this call, as for `replace`.

        Returns:
            Plans whose states have shape [sample, seat, position, feature]. Without `overrides`,
            the first sample is the plan that `act` would use.

        Raises:
            BidarenaError: If `samples` or an override is invalid.
        """
        policy, samples = self.replace(overrides).policy, check_int("samples", samples, 1, 1000)
        memory: dict[str, Any] = {}
        with use_threads(1), torch.no_grad():
            for tick in range(obs.tick):
                moment = encode_observation(obs.at(tick), policy, self.training_cpa)
                policy.update_history(moment, memory)
                memory["action"] = encode_actions(obs.history.multiplier[:, tick], obs.target_cpa)
            moment = encode_observation(obs, policy, self.training_cpa)
            draws = range(0, _DRAWS_PER_SAMPLE * samples, _DRAWS_PER_SAMPLE)
            plans = [policy.generate_plan(moment, memory, draw) for draw in draws]
            return policy.to_plan(torch.stack(plans), memory["position"])
