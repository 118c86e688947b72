"""`Recipe`: the interface through which a learner gets its data and its validation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from bidarena.data.dataset import Dataset
from bidarena.data.day_source import DaySource
from bidarena.learning.entry import LearnedEntry
from bidarena.learning.settings import RunSettings
from bidarena.simulation.loading import AgentSpec
from bidarena.utils.progress import ProgressCallback, no_progress

if TYPE_CHECKING:
    from bidarena.learning.learner import Trainable

MARKET_OPTIONS = ("scenario", "agents", "mechanism", "data")


@dataclass(frozen=True)
class TrainingRequest:
    """The resolved arguments of one call of `train`.

    Attributes:
        learner_class: The `Trainable` subclass to train. Its constructor depends on the recipe.
        settings: The hyperparameters, as an instance of the class's `settings_type`.
        source: The market's days. `select_split` returns the training or validation days.
        dataset: The dataset passed as `data`, or None.
        seed: The training seed.
        agents: The unresolved `agents` argument, or None.
        explicit_options: The subset of `MARKET_OPTIONS` that the caller set.
        progress: The callback that reports progress.
        entry: The registry entry of the method, which locates its pretrained weights.
    """

    learner_class: Any
    settings: Any
    source: DaySource
    dataset: Dataset | None = None
    seed: int = 0
    agents: AgentSpec | Sequence[AgentSpec] | None = None
    explicit_options: frozenset[str] = frozenset()
    progress: ProgressCallback = no_progress
    entry: LearnedEntry | None = None

    def get_market_identity(self) -> dict[str, Any]:
        """Describe the market as JSON values, for a checkpoint's `identity`."""
        identity, market = self.source.labels._asdict(), self.source.market
        return identity | {"scenario": market.scenario.to_dict()} if market else identity


@dataclass(frozen=True)
class TrainingPlan:
    """The inputs that a recipe prepares for the training loop.

    Attributes:
        make_learner: Constructs the learner. It is called with torch's generator seeded.
        validate: Scores a policy. Higher is better.
        identity: JSON values that must be unchanged for a run to resume.
        trained_for: The description of the training data's market, as results show it.
        validated_on: The description of the validation market.
        training_cpa: The median target CPA of the training data, for an agent that observes it.
    """

    make_learner: Callable[[], Trainable]
    validate: Callable[[Any], float]
    identity: dict[str, Any]
    trained_for: str
    validated_on: str
    training_cpa: float | None = None


class Recipe(ABC):
    """The training procedure of a family of learners, which a `LearnedEntry` selects by name.

    Attributes:
        default_scenario: The scenario to use if the caller sets neither `scenario` nor `data`.
        validation_metric: The name of the quantity that `TrainingPlan.validate` returns.
    """

    default_scenario: ClassVar[str] = "sparse"
    validation_metric: ClassVar[str] = "expected score"

    @abstractmethod
    def make_plan(self, request: TrainingRequest) -> TrainingPlan:
        """Generate or read the data for `request`, which may take minutes, and return the plan."""

    def check_request(self, request: TrainingRequest) -> None:  # noqa: B027
        """Raise a `BidarenaError` for an unsupported `request`, before any file is created."""

    def adjust_defaults(self, settings: RunSettings, options: Mapping[str, Any]) -> RunSettings:
        """Return a preset's `settings`, adapted to the `options` that the caller set."""
        return settings

    def get_run_label(self, request: TrainingRequest) -> str:
        """Return LABEL in the default output directory, `runs/NAME-LABEL`."""
        return request.source.labels.scenario if request.source.market else "logs"
