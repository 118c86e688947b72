"""Oracle imitation learning (Chiappa, Gangopadhyay, Wang and Takamatsu, KDD 2025).

A Gaussian student policy collects a rollout. An oracle that knows the rest of each day labels each
visited state s with its action a*. The student trains on these labels for a few epochs, and the
rollout is then discarded. With the student's standard deviation sigma, the loss is

    (policy(s) - a*)^2 + sigma^2 - entropy_weight x log sigma
"""

import copy
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from torch import Tensor, nn

from bidarena.agents.actor_critic import Actor, ActorSettings
from bidarena.agents.online_rl.uscb import RolloutFunction
from bidarena.learning.experience import Experience
from bidarena.learning.learner import Learner, Losses, Moment, Policy
from bidarena.learning.settings import LayerSize, NonNegativeFloat, PositiveInt, Range


@dataclass(frozen=True)
class OILSettings(ActorSettings):
    batch_size: LayerSize = 512
    """The number of labeled states in each gradient update."""
    learning_rate: NonNegativeFloat = 4e-3
    """The peak learning rate, which decays to 0 on a cosine schedule."""
    clip_norm: NonNegativeFloat = 0.7
    """The maximum norm of each network's gradient. 0 disables clipping."""
    days: Annotated[int, Range(1, 20_000)] = 300
    """The number of recorded days from which rollouts are sampled."""
    play_every: PositiveInt = 100
    """The number of gradient updates between rollouts."""
    exploration: Annotated[float, Range(1e-6, 10)] = 0.7
    """The initial standard deviation of the student's action noise, which is then learned."""
    entropy_weight: NonNegativeFloat = 3e-6
    """The weight of the entropy bonus."""
    objective: Literal["expected", "realised"] = "expected"
    """The oracle's objective: expected score or, as in the paper, score on realized conversions."""

    smoke_overrides = {"days": 2, "play_every": 5}
    paper_overrides = {
        "steps": 200_000,
        "play_every": 480,  # 10 epochs per rollout, and 10 million ticks in total.
        "hidden": (256, 256, 256),
        "activation": "relu",
        "learning_rate": 1e-3,
        "objective": "realised",
        "days": 500,
        "validations": 50,
    }


class GaussianNoisePolicy(Policy):
    """Adds Gaussian noise with standard deviation `std` to the actions of a CPU copy of `actor`."""

    def __init__(self, actor: Actor, std: Tensor) -> None:
        super().__init__(actor.settings, actor.shape)
        self.actor, self._std = copy.deepcopy(actor).cpu(), std.detach().cpu()
        self.mean, self.scale = self.actor.mean, self.actor.scale

    def act(self, inputs: Moment, memory: dict[str, Any]) -> Tensor:
        actions = self.actor(inputs.states)
        return (actions + self._std * torch.randn_like(actions)).clamp(-1, 1)


class OIL(Learner):
    settings_type, policy_type, is_online = OILSettings, Actor, True
    lessons: Tensor
    """The latest rollout, as rows of (state, oracle action). The name is a key in checkpoints."""

    def __init__(
        self, settings: OILSettings, data: Experience, collect_rollout: RolloutFunction
    ) -> None:
        """Create the student.

        Args:
            settings: The hyperparameters.
            data: Episodes that only set the state scaler and the size of the buffer.
            collect_rollout: Returns the student's states, labeled with the oracle's actions.
        """
        super().__init__(settings, data)
        self._collect_rollout, (state_size, action_size, _) = collect_rollout, self.shape
        # This parameter is log sigma. Its name is a key in checkpoints.
        self.log_spread = nn.Parameter(torch.full((action_size,), settings.exploration).log())
        self.register_buffer("lessons", torch.zeros(data.live.numel(), state_size + action_size))

    def before_step(self, step: int) -> None:
        """Replace the buffer with a new labeled rollout every `play_every` steps."""
        if step % self.settings.play_every == 0:
            student = GaussianNoisePolicy(self.policy, self.log_spread.exp())
            rollout = self._collect_rollout(student, step // self.settings.play_every)
            # Each valid step appears once, and some are repeated to fill the buffer.
            shuffled_steps = rollout.valid_steps[torch.randperm(len(rollout.valid_steps))]
            steps = shuffled_steps[torch.arange(len(self.lessons)) % len(shuffled_steps)]
            states = rollout.states[:, :-1].flatten(0, 1)[steps].to(self.lessons.device)
            actions = rollout.actions.flatten(0, 1)[steps].to(self.lessons.device)
            self.lessons.copy_(torch.cat([self.policy.standardised(states), actions], 1))

    def compute_losses(self, step: int) -> Losses:
        settings = self.settings
        rows = torch.randint(len(self.lessons), (settings.batch_size,), device=self.lessons.device)
        states, labels = self.lessons[rows].tensor_split((self.shape.features,), 1)
        # A sampled action's expected squared error is the mean's squared error plus the variance.
        noise_loss = (2 * self.log_spread).exp() - settings.entropy_weight * self.log_spread
        return {"actor": (self.policy(states) - labels).square().mean(), "noise": noise_loss.mean()}
