"""The planner as a policy: it completes the episode, aligns the plan, and infers an action."""

from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from bidarena.learning.diffusion.conditioning import Conditioning, DeltaNormalizer, gather_positions
from bidarena.learning.diffusion.guidance import select_best_plan, take_gradient_step
from bidarena.learning.diffusion.models import InverseDynamics, ReturnDistributionModel, ReturnModel
from bidarena.learning.diffusion.monotone import decode_decay_rates, encode_decay_rates
from bidarena.learning.diffusion.samplers import GENERATORS
from bidarena.learning.diffusion.settings import PlannerSettings
from bidarena.learning.learner import Moment, Policy, Shape

_ACTION_SCALE = 4.0  # Scales planned actions to about the magnitude of a standardized state.
_DRAWS_PER_CANDIDATE = 2**14  # The draw indices reserved for each best-of-N candidate.


class Planner(Policy):
    """A policy that generates the rest of the episode at each step.

    A trajectory's channels are the state features, then the decay rate of `monotone_feature` if
    that is set, then the actions if `settings.plans_actions` is True.

    Args:
        settings: The hyperparameters.
        shape: The dimensions of the task.

    Attributes:
        monotone_feature: The index of a feature that only decreases toward 0, or None.
        generator: The generative model of codes. Submodule names are checkpoint keys.
        frame: The normalizer that defines the codes.
        returns: The model of a trajectory's return.
        outlook: The model of the return distribution at a state.
        inverse: The inverse dynamics model, which is absent if actions are planned.
    """

    needs_gradients = True
    monotone_feature: ClassVar[int | None] = None

    def __init__(self, settings: PlannerSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        features, length, hidden = shape.features, shape.steps + 1, settings.hidden
        action_channels = shape.actions * settings.plans_actions
        self.channels = features + (self.monotone_feature is not None) + action_channels
        self.generator = GENERATORS[settings.objective](settings, length, self.channels)
        anchored = settings.anchored and settings.known == "history"
        self.frame = DeltaNormalizer(length, self.channels, anchored)
        self.returns = ReturnModel(features, hidden)
        self.outlook = ReturnDistributionModel(features, hidden)
        if not settings.plans_actions:
            self.inverse = InverseDynamics(features, shape.actions, settings.lookback, hidden)

    def to_trajectories(self, states: Tensor, actions: Tensor) -> Tensor:
        """Concatenate the channels. A position's action channels hold the preceding action."""
        channels = [states]
        if self.monotone_feature is not None:
            channels.append(encode_decay_rates(self._get_levels(states))[..., None])
        if self.settings.plans_actions:
            channels.append(torch.nn.functional.pad(_ACTION_SCALE * actions, (0, 0, 1, 0)))
        return torch.cat(channels, 2)

    def decode_plan(self, code: Tensor, context: Conditioning, position: int) -> Tensor:
        """Convert `code` to trajectories, deriving the monotone feature from its decay rates."""
        plans, index = context.to_trajectories(code), self.monotone_feature
        if index is None or self.settings.stock_from == "level":
            return plans
        encoded_rates = plans[..., self.shape.features]
        levels = decode_decay_rates(self._get_levels(plans), encoded_rates, position)
        mask = (torch.arange(self.channels) == index) & ~context.known
        return torch.where(mask, (levels[..., None] - self.mean[index]) / self.scale[index], plans)

    def _get_levels(self, states: Tensor) -> Tensor:
        """Return the monotone feature of `states` in its original units."""
        index = self.monotone_feature
        return states[..., index] * self.scale[index] + self.mean[index]

    @torch.no_grad()
    def predict_return(self, trajectories: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Predict the mean and standard deviation of each trajectory's return.

        A completer uses the states at `positions`, and other planners use the initial states.
        """
        has_history = self.settings.known == "history"
        states = gather_positions(trajectories, positions) if has_history else trajectories[:, 0]
        return self.outlook(states[:, : self.shape.features])

    def make_conditioning(
        self, trajectories: Tensor, positions: Tensor, z_scores: Tensor, known: Tensor | None = None
    ) -> Conditioning:
        """Condition on the history up to `positions`, and on a return for each trajectory.

        `z_scores` are the returns, standardized by `predict_return`. In training, planners other
        than the completer use the mask `known` instead of `positions`.
        """
        returns = torch.stack([z_scores.clamp(-5, 5), torch.ones_like(z_scores)], 1)
        if self.settings.known == "history":
            return self.frame.make_conditioning(trajectories, positions, returns)
        if known is None:
            known = (torch.arange(trajectories.shape[1]) <= positions[:, None])[..., None]
        return Conditioning.from_mask(trajectories, known, returns, self.settings.known == "random")

    def update_history(self, moment: Moment, memory: dict[str, Any]) -> int:
        """Add the current states to `memory`, and return their position.

        Steps are rescaled to the training episode length, and skipped positions are interpolated.
        """
        states, length = moment.states, self.shape.steps
        position = moment.step * length // moment.steps
        if "history" not in memory:
            memory["history"] = states[:, None].repeat(1, length + 1, 1)
            memory["actions"] = states.new_zeros(len(states), length, self.shape.actions)
        history, previous = memory["history"], memory.get("position", position)
        history[:, position] = states
        if "action" in memory:
            memory["actions"][:, previous:position] = memory["action"][:, None]
        for skipped in range(previous + 1, position):
            weight = (skipped - previous) / (position - previous)
            history[:, skipped] = history[:, previous].lerp(history[:, position], weight)
        memory["position"] = position
        return position

    def generate_plan(self, moment: Moment, memory: dict[str, Any], first_draw: int = 0) -> Tensor:
        """Return the standardized history and generated future, as [episode, position, channel].

        `first_draw` offsets the draw indices of the noise, which gives an independent sample.
        """
        position, settings = self.update_history(moment, memory), self.settings
        history = self.to_trajectories(memory["history"], memory["actions"])
        positions = torch.full((len(history),), position)
        mean, std = self.predict_return(history, positions)
        target_return = mean + settings.target * std
        context = self.make_conditioning(history, positions, torch.full_like(mean, settings.target))
        candidate_count = settings.best_of if settings.aligner == "best-of-n" else 1
        candidates = context.repeat_batch(candidate_count) if candidate_count > 1 else context

        def compute_return_error(code: Tensor) -> Tensor:
            returns = self.returns(candidates.to_trajectories(code)[..., : self.shape.features])
            return (returns.view(candidate_count, -1) - target_return).square().flatten()

        def sample_noise(draw: int) -> Tensor:
            if not settings.temperature:
                return torch.zeros_like(candidates.values)
            draws = (first_draw + draw + _DRAWS_PER_CANDIDATE * i for i in range(candidate_count))
            noise = torch.cat([moment.normals(history[0].numel(), index) for index in draws])
            return noise.view_as(candidates.values)

        align = partial(take_gradient_step, compute_return_error, step_size=settings.step_size)
        guide = align if settings.aligner == "classifier" else None
        code = self.generator.sample_code(candidates, sample_noise, settings, guide)
        if settings.aligner == "gradient":
            code = align(code)
        elif settings.aligner == "best-of-n":
            code = select_best_plan(compute_return_error, code, candidate_count)
        return self.decode_plan(self.adjust_plan(code, context, position), context, position)

    def adjust_plan(self, code: Tensor, context: Conditioning, position: int) -> Tensor:
        """Return `code` unchanged. A subclass can override this hook with task-specific changes."""
        return code

    def act(self, moment: Moment, memory: dict[str, Any]) -> Tensor:
        """Generate a plan, and return the actions that lead to its next state.

        Args:
            moment: The inputs at this step.
            memory: The episode's history, which is empty at the first step and updated in place.

        Returns:
            Actions from -1 to 1, as [episode, action].
        """
        plans = memory["plan"] = self.generate_plan(moment, memory)
        position, episodes = memory["position"], torch.arange(len(plans))
        if self.settings.plans_actions:
            actions = plans[:, position + 1, -self.shape.actions :] / _ACTION_SCALE
        else:
            positions = torch.full_like(episodes, position)
            actions = self.inverse(plans[..., : self.shape.features], episodes, positions)
        memory["action"] = actions.clamp(-1, 1)
        return memory["action"]
