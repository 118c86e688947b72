"""Training of a planner (Algorithm 1 of the CBD paper), and its distillation."""

import copy
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from bidarena.errors import BidarenaError
from bidarena.learning.diffusion.conditioning import Conditioning
from bidarena.learning.diffusion.planner import Planner
from bidarena.learning.diffusion.samplers import Diffusion
from bidarena.learning.diffusion.settings import PlannerSettings
from bidarena.learning.experience import Experience
from bidarena.learning.learner import Learner, Losses, Policy
from bidarena.learning.settings import Settings

_STATISTICS_EPISODES = 4000  # The sample size for the normalizer and the channel weights.
_STEP_BATCH_FACTOR = 6  # The single-step models are cheap, so their batch is this much larger.


class PlannerLearner(Learner):
    """Trains a `Planner`: its generator, its return models and its inverse dynamics model.

    Args:
        settings: The hyperparameters.
        data: The training episodes.

    Attributes:
        returns: The standardized return of each episode, as [episode].
        channel_weights: The loss weight of each channel, as [channel]. The weights sum to 1.
    """

    settings_type: ClassVar[type[Settings]] = PlannerSettings
    policy_type: ClassVar[type[Policy]] = Planner
    returns: Tensor
    channel_weights: Tensor

    def __init__(self, settings: PlannerSettings, data: Experience) -> None:
        super().__init__(settings, data)
        returns = data.rewards.sum(1)
        returns = (returns - returns.mean()) / (returns.std() + 1e-9)
        self.register_buffer("returns", returns, persistent=False)
        episodes = torch.randperm(len(data))[:_STATISTICS_EPISODES]
        self.policy.frame.fit_statistics(self._make_trajectories(episodes))
        weights = self._compute_channel_weights(episodes)
        self.register_buffer("channel_weights", weights, persistent=False)

    def _make_trajectories(self, episodes: Tensor) -> Tensor:
        return self.policy.to_trajectories(self.data.states[episodes], self.data.actions[episodes])

    def _compute_channel_weights(self, episodes: Tensor) -> Tensor:
        """Weight channels by their coefficients in a ridge regression of actions on state pairs."""
        actions, mask = self.data.actions[episodes], self.data.live[episodes]
        trajectories = self._make_trajectories(episodes)
        pairs = torch.cat([trajectories[:, 1:], trajectories[:, :-1]], 2)[mask].double()
        pairs -= pairs.mean(0)
        gram = pairs.T @ pairs + 1e-3 * len(pairs) * torch.eye(pairs.shape[1])
        coefficients = torch.linalg.solve(gram, pairs.T @ actions[mask].double())
        importance = coefficients[: self.policy.channels].square().sum(1)
        weights = 1 + self.settings.emphasis * importance / importance.max().clamp(min=1e-12)
        return (weights / weights.sum()).float()

    def _sample_steps(self, batch_size: int) -> tuple[Tensor, Tensor]:
        """Sample steps, and return their episode indices and their positions."""
        steps = self.data.sample_steps(batch_size)
        return steps // self.shape.steps, steps % self.shape.steps

    def _sample_batch(self) -> tuple[Tensor, Conditioning, Tensor]:
        """Sample trajectories, conditioning of a random history length (Eq. 11), and returns."""
        episodes, positions = self._sample_steps(self.settings.batch_size)
        trajectories, returns = self._make_trajectories(episodes), self.returns[episodes]
        known_probability = 0.5 if self.settings.known == "random" else 0
        known = torch.rand_like(trajectories[..., :1]) < known_probability
        mean, std = self.policy.predict_return(trajectories, positions)
        z_scores = (returns - mean) / std
        context = self.policy.make_conditioning(trajectories, positions, z_scores, known)
        return trajectories, context, returns

    def _compute_loss_weights(self, context: Conditioning) -> Tensor:
        """Return weights of shape [batch, position, channel], which are 0 at known positions."""
        weights = (~context.known).float()
        if self.settings.known == "history":
            weights = weights * context.markers[..., 1:] ** self.settings.focus
        return weights / weights.sum().clamp(min=1) * self.channel_weights

    def compute_losses(self, step: int) -> Losses:
        policy, states, settings = self.policy, self.data.states, self.settings
        trajectories, context, returns = self._sample_batch()
        keep_condition = torch.rand_like(returns)[:, None] >= settings.condition_dropout
        context = context._replace(returns=context.returns * keep_condition)
        errors = policy.generator.compute_errors(context.to_code(trajectories), context)
        episodes, positions = self._sample_steps(_STEP_BATCH_FACTOR * settings.batch_size)
        step_states = states[episodes, positions]
        losses = {
            "plan": (self._compute_loss_weights(context) * errors).sum(),
            "return": mse_loss(policy.returns(trajectories[..., : self.shape.features]), returns),
            "outlook": policy.outlook.compute_loss(step_states, self.returns[episodes]),
        }
        if not settings.plans_actions:
            predicted_actions = policy.inverse(states, episodes, positions)
            losses["inverse"] = mse_loss(predicted_actions, self.data.actions[episodes, positions])
        return losses


class Distiller(PlannerLearner):
    """Score identity distillation (Zhou et al., ICML 2024), at alpha = 1.

    The fake score network, `imitator`, starts as a copy of `teacher` and learns to denoise the
    student's samples. The student learns to generate samples on which the two networks agree.
    The teacher's output includes guidance, so the student needs no guidance at inference.
    """

    needs_teacher = True

    def __init__(self, settings: PlannerSettings, data: Experience, teacher: Policy) -> None:
        if not isinstance(teacher, Planner) or type(teacher.generator) is not Diffusion:
            raise BidarenaError(
                f"`teacher` must have `objective` 'diffusion', got {teacher.settings.objective!r}."
            )
        if settings.objective != "one-step":
            raise BidarenaError(f"`objective` must be 'one-step', got {settings.objective!r}.")
        super().__init__(settings, data)
        if teacher.shape != self.shape:
            raise BidarenaError(
                f"`teacher` must be trained on episodes of {self.shape.steps} steps, got "
                f"{teacher.shape.steps}. Train a teacher on this data first."
            )
        self.policy.load_state_dict(teacher.state_dict())
        self.policy.requires_grad_(False).generator.requires_grad_(True)
        self.data = replace(data, states=self.policy.standardised(data.states))
        self.teacher = copy.deepcopy(teacher.generator).requires_grad_(False)
        self.imitator = copy.deepcopy(teacher.generator).requires_grad_(True)

    def get_rate_factor(self, child_name: str) -> float:
        """Reduce the student's learning rate, so that `imitator` can track its distribution."""
        return 0.1 if child_name == "policy" else 1.0

    def get_graph_key(self, step: int) -> int:
        """Return 0 on even steps, which train `imitator`, and 1 on steps that train the student."""
        return step % 2

    def compute_losses(self, step: int) -> Losses:
        trajectories, context, _ = self._sample_batch()
        weights, student = self._compute_loss_weights(context), self.policy.generator
        with torch.set_grad_enabled(step % 2 == 1):
            code = student.generate_code(torch.randn_like(trajectories), context)
        if step % 2 == 0:
            return {"imitator": (weights * self.imitator.compute_errors(code, context)).sum()}
        angles = student.to_matching_angles(torch.rand_like(code[:, 0, 0]))
        noisy = angles.cos() * code + angles.sin() * torch.randn_like(code)
        real = self.teacher(noisy, angles, context, self.settings.guidance)
        detached = {name: weight.detach() for name, weight in self.imitator.named_parameters()}
        fake = torch.func.functional_call(self.imitator, detached, (noisy, angles, context))
        error = ((real - code).abs() * weights).sum((1, 2), keepdim=True).detach()
        mean_error = error / weights.sum((1, 2), keepdim=True).clamp(min=1e-12)
        return {"generator": (weights * (real - fake) * (fake - code) / (mean_error + 1e-3)).sum()}
