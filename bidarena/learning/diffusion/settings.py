"""The hyperparameters of a planner."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from bidarena.learning.settings import (
    Fraction,
    LayerSize,
    NonNegativeFloat,
    PositiveInt,
    Range,
    Settings,
    SmallInt,
)


@dataclass(frozen=True)
class PlannerSettings(Settings):
    """The hyperparameters of a planner. An invalid value raises a `BidarenaError`."""

    steps: PositiveInt = 4000
    """The number of gradient updates."""
    batch_size: LayerSize = 48
    """The number of trajectories in each gradient update."""
    learning_rate: NonNegativeFloat = 6e-3
    """The peak learning rate, which decays to 0 on a cosine schedule."""
    warmup: Fraction = 0.03
    """The fraction of the steps over which the learning rate increases linearly."""
    clip_norm: NonNegativeFloat = 1.0
    """The maximum gradient norm of each network. 0 disables clipping."""
    validation_days: Annotated[int, Range(1, 1000)] = 6
    """The number of simulated days in each validation."""
    validations: Annotated[int, Range(1, 10_000)] = 2
    """The number of evenly spaced validations, each of which saves a checkpoint."""
    denoiser: Literal["unet", "dit", "dit-causal"] = "unet"
    """The backbone: a temporal U-Net, or a transformer with full or causal attention."""
    widths: tuple[LayerSize, ...] = (32, 32, 48)
    """The width of each U-Net level. A DiT has one block per value, all of the last width."""
    objective: Literal["diffusion", "regression", "cvae", "one-step"] = "diffusion"
    """The generative model. one-step is the student of distillation."""
    known: Literal["history", "nothing", "random"] = "history"
    """The states that get no noise in training: history (CBD), nothing (DiffBid), random (MTM)."""
    anchored: bool = True
    """With known=history, generate changes from the last known state, normalized per distance."""
    focus: Fraction = 1.0
    """With known=history, a state's loss weight is its distance from the history ** -focus."""
    emphasis: NonNegativeFloat = 150.0
    """The additional loss weight of the channels that predict the action."""
    noisy_share: Fraction = 0.7
    """The fraction of samples reserved for the noisiest tenth of steps, which determine a plan."""
    prediction: Literal["velocity", "clean", "noise"] = "velocity"
    """The denoiser's training target: the velocity, the clean sample or the noise."""
    diffusion_steps: Annotated[int, Range(1, 10_000)] = 100
    """The number of steps in the noise schedule."""
    distilled_share: Annotated[float, Range(0.01, 1)] = 0.1
    """The fraction of diffusion steps, noisiest first, at which a student matches its teacher.

    At 1 the student learns the full variance of the plans, and near 0 it learns their mean.
    """
    condition_dropout: Fraction = 0.2
    """The probability of dropping the return condition in training."""
    plans_actions: bool = False
    """Whether to generate actions with the states, instead of using an inverse dynamics model."""
    lookback: SmallInt = 3
    """The number of observed states that the inverse dynamics model reads."""
    hidden: tuple[LayerSize, ...] = (64, 64)
    """The hidden layer sizes of the inverse dynamics model and the two return models."""

    sampler: Literal["ddim", "ddpm"] = "ddim"
    """The diffusion sampler: deterministic (ddim) or ancestral (ddpm)."""
    sampling_steps: PositiveInt = 2
    """The number of ddim steps. ddpm always takes diffusion_steps steps."""
    spacing: Annotated[float, Range(0.1, 10)] = 5.0
    """The exponent of the ddim schedule. Above 1, steps are concentrated at high noise levels."""
    temperature: NonNegativeFloat = 1.0
    """The factor on the sampler's noise."""
    target: Annotated[float, Range(-10, 10)] = 1.0
    """The target return, in standard deviations above the predicted mean return."""
    target_shifts: tuple[Annotated[float, Range(-10, 10)], ...] = (-1.0, -0.5, 0.0, 0.5, 1.0)
    """The offsets from target that validation evaluates. The checkpoint stores the best target."""
    guidance: NonNegativeFloat = 3.0
    """The classifier-free guidance weight: 0 is unconditional, and 1 is plain conditioning."""
    stock_from: Literal["drain", "level"] = "drain"
    """Decode a monotone feature, such as budget left, from its decay rate (drain) or directly."""
    guidance_decay: Fraction = 1.0
    """With known=history, the guidance weight decays to 1 as distance ** -guidance_decay."""
    aligner: Literal["gradient", "none", "best-of-n", "classifier"] = "gradient"
    """The method that moves a plan toward the target return, using the return model."""
    step_size: NonNegativeFloat = 1.0
    """The step size of the gradient and classifier aligners."""
    best_of: SmallInt = 10
    """The number of candidate plans for the best-of-n aligner."""

    smoke_overrides = {"steps": 20, "batch_size": 8, "target_shifts": (0,)}
    paper_overrides = {
        "steps": 470_000,  # 500 epochs.
        "days": 10_000,
        "batch_size": 512,
        "learning_rate": 1e-4,
        "widths": (128, 256, 512),
        "hidden": (1024, 1024, 512),
        "sampler": "ddpm",
        "validations": 20,
        "mixed_precision": True,
    }
    inference_fields: ClassVar[tuple[str, ...]] = (
        "sampler", "sampling_steps", "spacing", "temperature", "target", "guidance", "aligner",
        "step_size", "best_of", "stock_from",
    )  # fmt: skip

    def get_validation_trials(self) -> list[dict[str, float]]:
        return [{"target": min(max(self.target + shift, -10), 10)} for shift in self.target_shifts]
