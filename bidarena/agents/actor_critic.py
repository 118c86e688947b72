"""The settings, the actor and the double critic that the MLP learners share."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from bidarena.learning.experience import Experience, Transitions
from bidarena.learning.learner import Learner, Moment, Policy, Shape
from bidarena.learning.networks import MLP, Activation, make_target_network, polyak_update
from bidarena.learning.settings import Fraction, LayerSize, NonNegativeFloat, Settings


@dataclass(frozen=True)
class ActorSettings(Settings):
    """The hyperparameters of a learner whose networks are MLPs."""

    learning_rate: NonNegativeFloat = 6e-3
    """The peak learning rate, which decays to 0 on a cosine schedule."""
    hidden: tuple[LayerSize, ...] = (64, 64, 64)
    """The sizes of each network's hidden layers."""
    activation: Activation = "silu"
    """The activation function of the hidden layers."""

    paper_overrides = {
        "steps": 1_000_000,
        "hidden": (256, 256),
        "activation": "relu",
        "learning_rate": 3e-4,
        "days": 10_000,
        "validations": 50,
    }


@dataclass(frozen=True)
class CriticSettings(ActorSettings):
    """The hyperparameters of a `QLearner`."""

    discount: Fraction = 1.0
    """The discount factor gamma of the TD target."""
    target_rate: Fraction = 0.02
    """The coefficient tau of the target networks' Polyak update."""
    reward_scale: NonNegativeFloat = 10.0
    """The factor on the rewards in the TD target."""
    actor_rate: NonNegativeFloat = 1.0
    """The actor's learning rate, as a multiple of the critics' learning rate."""

    paper_overrides = {**ActorSettings.paper_overrides, "target_rate": 0.005}


def make_mlp(
    settings: ActorSettings, input_size: int, output_size: int, ensemble_size: int | None = None
) -> MLP:
    """Create an MLP, or an ensemble of MLPs, with the hidden layers that `settings` specifies."""
    return MLP(input_size, settings.hidden, output_size, settings.activation, ensemble_size)


class Actor(Policy):
    """A deterministic MLP policy whose action is the tanh of the network's first outputs.

    A subclass sets `outputs_per_action` to get more outputs, such as log standard deviations.
    """

    outputs_per_action: ClassVar[int] = 1

    def __init__(self, settings: ActorSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.network = make_mlp(settings, shape.features, shape.actions * self.outputs_per_action)

    def forward(self, states: Tensor) -> Tensor:
        outputs = self.network(states)
        means = outputs[..., : self.shape.actions] if self.outputs_per_action > 1 else outputs
        return means.tanh()

    def act(self, inputs: Moment, memory: dict[str, Any]) -> Tensor:
        return self(inputs.states)


class QLearner(Learner):
    """A learner with two critics Q(state, action).

    Attributes:
        critics: The ensemble of both critics. Its output has shape [2, batch, 1].
        slow_critics: The target network of `critics`. The name is a key in checkpoints.
    """

    policy_type: ClassVar[type[Policy]] = Actor

    def __init__(self, settings: CriticSettings, data: Experience) -> None:
        super().__init__(settings, data)
        input_size = self.shape.features + self.shape.actions
        self.critics = make_mlp(settings, input_size, 1, ensemble_size=2)
        self.slow_critics = make_target_network(self.critics)

    def compute_td_target(self, batch: Transitions, next_values: Tensor) -> Tensor:
        """Return reward_scale x reward + discount x not_done x `next_values`, as [batch, 1]."""
        settings, bootstrap = self.settings, batch.not_done * next_values.detach()
        return (settings.reward_scale * batch.rewards).add_(bootstrap, alpha=settings.discount)

    def after_step(self, step: int) -> None:
        polyak_update(self.slow_critics, self.critics, self.settings.target_rate)

    def get_rate_factor(self, child_name: str) -> float:
        return self.settings.actor_rate if child_name == "policy" else 1.0
