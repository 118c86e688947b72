"""Proximal policy optimization (Schulman et al. 2017), as Stable-Baselines3 (SB3) implements it.

With the probability ratio p of the new policy to the old, and the GAE advantage A, it maximizes

    min(p x A, clip(p, 1 - clip_range, 1 + clip_range) x A) + entropy_weight x entropy

SB3 collects rollouts and updates its networks on the CPU, and one training step is one SB3
iteration. The policy's mean network is then copied into an `MLP`, so inference does not need SB3.
"""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import torch
from torch import Tensor, nn

from bidarena.agents.actor_critic import Actor, ActorSettings
from bidarena.learning.experience import Experience
from bidarena.learning.learner import Learner, Losses
from bidarena.learning.settings import (
    Fraction,
    LayerSize,
    NonNegativeFloat,
    PositiveInt,
    Range,
    SmallInt,
)

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv


@dataclass(frozen=True)
class PPOSettings(ActorSettings):
    steps: PositiveInt = 600
    """The number of iterations. Each simulates one day in every environment, and trains on it."""
    batch_size: Annotated[int, Range(2, 100_000)] = 2048
    """The approximate number of transitions in each minibatch."""
    learning_rate: NonNegativeFloat = 1.5e-3
    """The peak learning rate, which decays linearly to 0."""
    clip_norm: NonNegativeFloat = 0.7
    """The maximum norm of the gradient. 0 disables clipping."""
    days: Annotated[int, Range(1, 20_000)] = 120
    """The number of recorded days from which episodes are sampled."""
    envs: LayerSize = 256
    """The number of parallel environments."""
    epochs: SmallInt = 2
    """The number of passes over each iteration's rollout."""
    discount: Fraction = 1.0
    """The discount factor gamma."""
    gae_lambda: Fraction = 0.9
    """The lambda of generalized advantage estimation."""
    clip_range: Fraction = 0.3
    """The probability ratio is clipped to 1 plus or minus this value (epsilon in the paper)."""
    exploration: Annotated[float, Range(1e-6, 10)] = 0.3
    """The initial standard deviation of the policy's action noise, which is then learned."""
    entropy_weight: NonNegativeFloat = 0.02
    """The weight of the entropy bonus. At 0, the noise vanishes early and the score decreases."""
    reward_scale: Annotated[float, Range(1e-6, 1e6)] = 3.0
    """The factor on the rewards."""

    smoke_overrides = {"days": 2, "envs": 4, "epochs": 1, "steps": 20}
    paper_overrides = {  # The PPO baseline in the reference implementation of OIL.
        "steps": 4000,
        "envs": 53,  # About 2,560 ticks per iteration.
        "epochs": 10,
        "batch_size": 256,
        "hidden": (256, 256, 256),
        "activation": "relu",
        "learning_rate": 2e-5,
        "discount": 0.99,
        "entropy_weight": 3e-6,
        "exploration": 0.7,
        "days": 500,
        "validations": 50,
    }


class ClippedActor(Actor):
    def forward(self, states: Tensor) -> Tensor:
        """Clip the network's output to [-1, 1], as SB3 does, instead of applying tanh."""
        return self.network(states).clamp(-1, 1)


class PPO(Learner):
    settings_type, policy_type, is_online = PPOSettings, ClippedActor, True

    def __init__(self, settings: PPOSettings, data: Experience, env: VecEnv) -> None:
        """Create SB3's model. `data` sets the state scaler. `env`'s episodes must end together."""
        import stable_baselines3
        from stable_baselines3.common.logger import Logger
        from stable_baselines3.common.vec_env import VecNormalize

        super().__init__(settings, data)
        self._env = VecNormalize(env, training=False, clip_reward=np.inf, epsilon=0)
        scaler: Any = self._env.obs_rms
        scaler.mean, scaler.var = self.policy.mean.numpy(), self.policy.scale.numpy() ** 2
        self._env.ret_rms.var = np.array(settings.reward_scale**-2)
        self._rollout_size = env.num_envs * self.shape.steps
        self._model: Any = stable_baselines3.PPO(
            "MlpPolicy",
            self._env,
            n_steps=self.shape.steps,
            batch_size=self._rollout_size,
            n_epochs=settings.epochs,
            gamma=settings.discount,
            gae_lambda=settings.gae_lambda,
            clip_range=settings.clip_range,
            ent_coef=settings.entropy_weight,
            max_grad_norm=settings.clip_norm or np.inf,
            policy_kwargs={
                "net_arch": list(settings.hidden),
                "activation_fn": {"silu": nn.SiLU, "relu": nn.ReLU}[settings.activation],
                "log_std_init": float(np.log(settings.exploration)),
                "optimizer_class": torch.optim.AdamW,
                "optimizer_kwargs": {"weight_decay": settings.weight_decay, "eps": 1e-5},
            },
            device="cpu",
        )
        # Minibatches have nearly equal sizes, because a small final one would be a noisy update.
        batch_count = max(1, round(self._rollout_size / settings.batch_size))
        self._model.batch_size = math.ceil(self._rollout_size / batch_count)
        self._model.set_logger(Logger(None, []))
        self.networks: Any = self._model.policy
        # Adam's state is created in advance, as buffers, so that checkpoints include it.
        for index, parameter in enumerate(self.networks.parameters()):
            state = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
            self.networks.optimizer.state[parameter] = state = state | {"step": torch.zeros(())}
            for name, tensor in state.items():
                self.register_buffer(f"{name}{index}", tensor)

    def to_device(self, device: torch.device) -> None:
        """Stay on the CPU, where the environments run and which SB3 recommends for MLPs."""

    def get_graph_key(self, step: int) -> None:
        """Disable CUDA graphs, because each step runs the simulator."""

    def before_step(self, step: int) -> None:
        """Run one SB3 iteration, and copy its mean network into `policy`."""
        settings, seed = self.settings, int(torch.randint(2**31, ()))
        warmup_factor = min(1, (step + 1) / (settings.warmup * settings.steps + 1))
        learning_rate = settings.learning_rate * warmup_factor * (1 - step / settings.steps)
        self._model.lr_schedule = lambda _: learning_rate
        self._env.seed(seed)
        with _use_numpy_seed(seed):
            self._model.learn(self._rollout_size, log_interval=None)
        layers = [*self.networks.mlp_extractor.policy_net[::2], self.networks.action_net]
        sb3_parameters = [tensor for layer in layers for tensor in (layer.weight.T, layer.bias)]
        for parameter, source in zip(self.policy.parameters(), sb3_parameters, strict=True):
            parameter.detach().copy_(source.detach())

    def compute_losses(self, step: int) -> Losses:
        """Return SB3's losses for logging. They depend on no parameter, so they cause no update."""
        metrics = self._model.logger.name_to_value
        return {
            name: torch.tensor(float(metrics[f"train/{key}_loss"]), requires_grad=True)
            for name, key in (("actor", "policy_gradient"), ("value", "value"))
        }


@contextlib.contextmanager
def _use_numpy_seed(seed: int) -> Iterator[None]:
    """Seed NumPy's global generator, with which SB3 shuffles, and restore its state on exit."""
    previous_state = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(previous_state)  # noqa: NPY002
