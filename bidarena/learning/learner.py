"""The base classes of a learned method: a policy, which is saved, and a learner, which fits it."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from bidarena.learning.experience import Experience
from bidarena.learning.settings import RunSettings, Settings

Losses = dict[str, Tensor]


class Shape(NamedTuple):
    """The dimensions of a task.

    Attributes:
        features: The number of state features.
        actions: The number of action dimensions.
        steps: The number of steps in a training episode.
    """

    features: int
    actions: int
    steps: int


class Moment(NamedTuple):
    """A policy's input at one step of a batch of episodes.

    Attributes:
        states: The standardized states, as [episode, feature].
        step: The index of the current step.
        steps: The number of steps in these episodes.
        gained: The cumulative gains, as [episode].
        spent: The cumulative costs, as [episode].
        normals: Maps a size and a draw index to standard normal samples, as [episode, size].
            The samples are keyed by the step.
    """

    states: Tensor
    step: int
    steps: int
    gained: Tensor
    spent: Tensor
    normals: Callable[[int, int], Tensor]


class Policy(nn.Module):
    """A network that maps states to actions. Its parameters are saved as float16.

    Args:
        settings: The learner's hyperparameters.
        shape: The dimensions of the task.

    Attributes:
        mean: The mean of each state feature. Buffers are saved at full precision.
        scale: The standard deviation of each state feature.
        needs_gradients: Whether `act` computes gradients, which rules out inference mode.
    """

    mean: Tensor
    scale: Tensor
    needs_gradients: ClassVar[bool] = False

    def __init__(self, settings: Any, shape: Shape) -> None:
        super().__init__()
        self.settings, self.shape = settings, shape
        self.register_buffer("mean", torch.zeros(shape.features))
        self.register_buffer("scale", torch.ones(shape.features))

    def fit_scaler(self, states: Tensor) -> None:
        """Fit `mean` and `scale` to `states`, of shape [row, feature].

        A constant feature is scaled by its magnitude, or by 1 if its magnitude is below 1.
        """
        std, mean = torch.std_mean(states.double(), 0, correction=0)
        self.mean.copy_(mean)
        self.scale.copy_(torch.where(std > 1e-6 * mean.abs(), std, mean.abs().clamp(min=1)))

    def standardised(self, states: Tensor) -> Tensor:
        """Standardize states with the fitted scaler.

        Args:
            states: Raw states, as [..., feature].

        Returns:
            The z-scores, clipped to [-10, 10] so that out-of-distribution inputs stay bounded.
        """
        return (states - self.mean).div_(self.scale).clamp_(-10, 10)

    def act(self, moment: Moment, memory: dict[str, Any]) -> Tensor:
        """Compute the actions for one step.

        Args:
            moment: The inputs at this step.
            memory: The policy's recurrent state, which is empty at an episode's first step and
                is updated in place.

        Returns:
            Actions from -1 to 1, as [episode, action].
        """
        raise NotImplementedError


class Trainable(nn.Module):
    """The interface between a learning algorithm and the training loop.

    All losses share one backward pass, so each loss must depend on trainable parameters only in
    the networks that it trains.

    Attributes:
        settings_type: The dataclass of the hyperparameters.
        is_online: Whether the algorithm learns from the simulator rather than from logs.
    """

    settings_type: ClassVar[type[RunSettings]]
    is_online: ClassVar[bool] = True

    def __init__(self, settings: Any, shape: Any = ()) -> None:
        super().__init__()
        self.settings, self.shape = settings, shape
        self.policy: Any = self.make_policy(settings, shape)

    @classmethod
    def make_policy(cls, settings: Any, shape: Any) -> nn.Module:
        """Create the untrained module that is saved for inference, with a `settings` attribute."""
        raise NotImplementedError

    def get_graph_key(self, step: int) -> Hashable | None:
        """Return a key shared by steps that run the same kernels, or None to skip CUDA graphs."""
        return 0

    def before_step(self, step: int) -> None:
        """Prepare for `step`, for example by filling tensors. This runs outside any CUDA graph."""

    def compute_losses(self, step: int) -> Losses:
        """Sample a batch and return its losses by name, without copying values to the host."""
        raise NotImplementedError

    def after_step(self, step: int) -> None:
        """Run updates that follow the optimizer's, such as Polyak updates, without gradients."""

    def get_rate_factor(self, child_name: str) -> float:
        """Return the factor on the learning rate for the child module called `child_name`."""
        return 1.0

    def get_muon_factor(self, parameter_name: str) -> float:
        """Return the factor on the learning rate for a matrix that Muon updates, or 0 for AdamW."""
        return 0.0

    def to_device(self, device: torch.device) -> None:
        """Move the networks and the training data to `device`."""
        self.to(device)


class Learner(Trainable):
    """An algorithm that learns a `Policy` from episodes.

    Args:
        settings: An instance of `settings_type`.
        data: The episodes. The policy's scaler is fitted to their states.

    Attributes:
        policy_type: The class of the policy.
        needs_teacher: Whether the constructor also takes a trained policy to distill.
        data: The episodes, with standardized states.
    """

    settings_type: ClassVar[type[Settings]]
    policy_type: ClassVar[type[Policy]]
    is_online: ClassVar[bool] = False
    needs_teacher: ClassVar[bool] = False

    def __init__(self, settings: Any, data: Experience) -> None:
        _, step_count, action_count = data.actions.shape
        super().__init__(settings, Shape(data.states.shape[2], action_count, step_count))
        self.policy.fit_scaler(data.states[:, :-1].flatten(0, 1)[data.sample_steps(100_000)])
        self.data = replace(data, states=self.policy.standardised(data.states))

    @classmethod
    def make_policy(cls, settings: Any, shape: Any) -> Policy:
        return cls.policy_type(settings, Shape(*shape))

    def to_device(self, device: torch.device) -> None:
        super().to_device(device)
        self.data = self.data.to(device)
