"""CBD (arXiv 2509.03348), its baselines and its ablations, as configurations of one planner."""

from dataclasses import dataclass, make_dataclass
from typing import Any, ClassVar

from torch import Tensor

from bidarena.agents.diffusion.preferences import Plan, Preference, evaluate_cost
from bidarena.learning.diffusion.conditioning import Conditioning
from bidarena.learning.diffusion.guidance import apply_preference
from bidarena.learning.diffusion.learners import Distiller, PlannerLearner
from bidarena.learning.diffusion.planner import Planner
from bidarena.learning.diffusion.settings import PlannerSettings
from bidarena.learning.settings import NonNegativeFloat


@dataclass(frozen=True)
class CBDSettings(PlannerSettings):
    """The hyperparameters of a planner that bids."""

    preference_step: NonNegativeFloat = 1.0
    """The largest change that a preference makes to a plan, in standard deviations."""

    inference_fields = (*PlannerSettings.inference_fields, "preference_step")


@dataclass(frozen=True)
class DistillationSettings(CBDSettings):
    """The hyperparameters of a planner that is distilled from a teacher."""

    teacher: str = "cbd"
    """The teacher's name or checkpoint. Its architecture and features override the student's."""

    teacher_fields: ClassVar[tuple[str, ...]] = (
        "features", "denoiser", "widths", "known", "anchored", "prediction", "diffusion_steps",
        "plans_actions", "lookback", "hidden",
    )  # fmt: skip


class BiddingPlanner(Planner):
    """A planner over bidding features, which can apply an advertiser's preference."""

    monotone_feature = 1  # The index of `budget_left` in both feature sets.
    preference: Preference | None = None

    def to_plan(self, trajectories: Tensor, position: int) -> Plan:
        """Convert standardized `trajectories`, observed up to `position`, to original units."""
        states = trajectories[..., : self.shape.features] * self.scale + self.mean
        return Plan(states, position, self.settings.features)

    def adjust_plan(self, code: Tensor, context: Conditioning, position: int) -> Tensor:
        if (preference := self.preference) is None:
            return code

        def compute_cost(code: Tensor) -> Tensor:
            plan = self.to_plan(self.decode_plan(code, context, position), position)
            return evaluate_cost(preference, plan)

        step_norm = self.settings.preference_step
        return apply_preference(compute_cost, code, self.frame.coupling, step_norm)


def _make_variant(
    name: str, learner_class: type = PlannerLearner, base: Any = CBDSettings, **defaults: Any
) -> type:
    """Create a subclass of `learner_class` whose settings are `base` with different `defaults`."""
    fields = [(key, base.__dataclass_fields__[key].type, value) for key, value in defaults.items()]
    settings_type = make_dataclass(f"{name}Settings", fields, bases=(base,), frozen=True)
    globals()[settings_type.__name__] = settings_type  # Pickle looks the class up by name.
    attributes = {"settings_type": settings_type, "policy_type": BiddingPlanner}
    return type(name, (learner_class,), attributes)


# Without a known history in training, a plan becomes consistent with the history only at low noise
# levels, so these variants need sampling noise and late steps. They condition on the return from
# the start of the day, where a high value mostly reflects random variation.
_INPAINTING_DEFAULTS: dict[str, Any] = {
    "known": "nothing", "aligner": "none", "noisy_share": 0.0, "spacing": 0.5, "temperature": 0.7,
    "guidance": 1.0, "target": -0.5,
}  # fmt: skip
_STUDENT_DEFAULTS: dict[str, Any] = {"objective": "one-step", "steps": 1000, "learning_rate": 1e-3}

CBD = _make_variant("CBD")
Completer = _make_variant("Completer", aligner="none")
BestOfN = _make_variant("BestOfN", aligner="best-of-n", spacing=3.0)
ClassifierGuided = _make_variant("ClassifierGuided", aligner="classifier", guidance=0.0)
DiffBid = _make_variant("DiffBid", **_INPAINTING_DEFAULTS)
DiT = _make_variant("DiT", **_INPAINTING_DEFAULTS, denoiser="dit")
CausalDiT = _make_variant("CausalDiT", **_INPAINTING_DEFAULTS, denoiser="dit-causal")
MTM = _make_variant("MTM", known="random", aligner="none", guidance=1.0, target=0.0)
Transformer = _make_variant("Transformer", objective="regression", denoiser="dit")
CVAE = _make_variant("CVAE", objective="cvae", temperature=0.0)
WithActions = _make_variant("WithActions", plans_actions=True)
Distilled = _make_variant("Distilled", Distiller, DistillationSettings, **_STUDENT_DEFAULTS)
