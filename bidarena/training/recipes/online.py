"""The recipes of online learners, which collect their data from the simulator."""

import copy
import importlib.util
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from bidarena.agents import Constant
from bidarena.agents.encoding import encode_actions
from bidarena.agents.policy_agent import PolicyAgent
from bidarena.errors import BidarenaError
from bidarena.learning.experience import Experience
from bidarena.learning.learner import Policy
from bidarena.market.random import DayId
from bidarena.training.recipe import TrainingRequest
from bidarena.training.recipes.bidder import BidderRecipe
from bidarena.training.recipes.oil_expert import compute_expert_multipliers
from bidarena.training.rollouts import (
    ReplayRollouts,
    RolloutSource,
    make_rollout_source,
    sample_budget_scales,
)

_INITIAL_RATIOS = (0.5, 0.7, 0.9, 1.1, 1.3, 1.6, 2.0)
_INITIAL_DAY_COUNT = 8  # For a learner that uses rollouts only to fit its scaler.
RolloutCollector = Callable[[Policy, int], Experience]  # Takes a policy and a rollout index.


def _collect_initial_rollout(request: TrainingRequest, rollouts: RolloutSource) -> Experience:
    """Run constant multipliers, to provide the states to which the learner's scaler is fitted."""
    rollout = rollouts.sample_rollout(Constant(_INITIAL_RATIOS), DayId(request.seed))
    return rollout.to_experience(request.settings.features)


class RolloutRecipe(BidderRecipe):
    """Supplies a function that collects a rollout of a policy."""

    def load_inputs(self, request: TrainingRequest) -> tuple[Experience, RolloutCollector]:
        rollouts = make_rollout_source(request.source.select_split("train", request.settings.days))

        def collect_rollout(policy: Policy, index: int) -> Experience:
            rollout = rollouts.sample_rollout(PolicyAgent(policy), DayId(request.seed, index))
            return rollout.to_experience(request.settings.features)

        return _collect_initial_rollout(request, rollouts), collect_rollout


class OracleRecipe(BidderRecipe):
    """Supplies a function that collects a rollout and relabels its actions with the expert's."""

    def load_inputs(self, request: TrainingRequest) -> tuple[Experience, RolloutCollector]:
        features, objective = request.settings.features, request.settings.objective
        rollouts = make_rollout_source(request.source.select_split("train", request.settings.days))
        if not isinstance(rollouts, ReplayRollouts):
            raise BidarenaError(
                f"This agent's expert requires replay, and {request.source.description} cannot be "
                "replayed. Pass a `scenario` without pages, and a `mechanism` such as gsp."
            )

        def collect_rollout(policy: Policy, index: int) -> Experience:
            day = DayId(request.seed, index)
            rollout = rollouts.sample_rollout(PolicyAgent(policy), day)
            ledger, campaigns = rollout.simulator.ledger, rollouts.sample_campaigns(day)
            multipliers = compute_expert_multipliers(
                rollouts.landscape, campaigns, ledger, objective
            )
            actions = encode_actions(multipliers, rollout.simulator.all_seats.target_cpa[:, None])
            return replace(rollout.to_experience(features), actions=actions)

        return _collect_initial_rollout(request, rollouts), collect_rollout


class SB3Recipe(BidderRecipe):
    """Supplies a Stable-Baselines3 `VecEnv`: `Replay-v0` if possible, or else `Bidding-v0`."""

    def load_inputs(self, request: TrainingRequest) -> tuple[Experience, object]:
        if importlib.util.find_spec("stable_baselines3") is None:
            raise BidarenaError("Training requires Stable-Baselines3: pip install 'bidarena[sb3]'.")
        from bidarena.envs.sb3 import BiddingVecEnv, RelativeRewards

        settings, source = request.settings, request.source
        days = source.select_split("train", settings.days)
        initial_days = source.select_split("train", min(settings.days, _INITIAL_DAY_COUNT))
        rollouts = make_rollout_source(initial_days)
        options: dict[str, Any] = {"observation": settings.features}
        if market := days.market:
            options.update(scenario=market.scenario, mechanism=market.mechanism)
            options.update(rivals=market.agents)
        else:
            assert request.dataset is not None
            protocol = "replay" if days.is_replayable else "threshold"
            options.update(log=request.dataset.path, protocol=protocol)
        if isinstance(rollouts, ReplayRollouts):
            options.update(days=days.day_count, pool_seed=request.seed)
            env = BiddingVecEnv(settings.envs, "bidarena/Replay-v0", **options)
            task = env.get_attr("task", 0)[0]
            task.pool = pool = copy.copy(task.pool)  # Other envs may share the original pool.
            scales = sample_budget_scales(DayId(request.seed), len(pool.day_index))
            pool.landscape = replace(pool.landscape, budget=pool.landscape.budget * scales)
        else:
            env = BiddingVecEnv(settings.envs, **options)
        return _collect_initial_rollout(request, rollouts), RelativeRewards(env)
