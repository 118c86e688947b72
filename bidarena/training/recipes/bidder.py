"""The base recipe of agents that learn from episodes."""

from abc import abstractmethod
from dataclasses import fields, replace
from functools import partial

from bidarena.agents.diffusion.agent import PlannerAgent
from bidarena.errors import BidarenaError
from bidarena.learning.checkpoint import compute_checksum
from bidarena.learning.experience import Experience
from bidarena.simulation.loading import resolve_agent
from bidarena.training.recipe import Recipe, TrainingPlan, TrainingRequest
from bidarena.training.rollouts import make_rollout_source, validate_policy
from bidarena.training.source import compute_dataset_scale, describe_dataset_market


class BidderRecipe(Recipe):
    """Trains an agent, and validates the agent by its mean expected score."""

    def check_request(self, request: TrainingRequest) -> None:
        check_imported_data(request)

    @abstractmethod
    def load_inputs(self, request: TrainingRequest) -> tuple[Experience, *tuple[object, ...]]:
        """Return the arguments of the learner's constructor that follow its settings."""

    def make_plan(self, request: TrainingRequest) -> TrainingPlan:
        source, learner_class, settings = request.source, request.learner_class, request.settings
        teachers, identity = [], request.get_market_identity()
        if learner_class.needs_teacher:
            teacher = _load_teacher(request)
            teachers, identity["teacher"] = [teacher.policy], teacher.about["validation"]
            teacher_settings = vars(teacher.policy.settings)
            settings = settings.replace({k: teacher_settings[k] for k in settings.teacher_fields})
        data, *other_inputs = self.load_inputs(replace(request, settings=settings))
        checksum = compute_checksum({}, {f.name: getattr(data, f.name) for f in fields(data)})
        identity["data"] = f"{len(data):,} trajectories, checksum {checksum}"
        trained_for = source.description
        if request.dataset and not learner_class.is_online:
            trained_for = describe_dataset_market(request.dataset)
        rollouts = make_rollout_source(source.select_split("validation", settings.validation_days))
        make_learner = partial(learner_class, settings, data, *other_inputs, *teachers)
        training_cpa = get_training_cpa(request)
        validate = partial(validate_policy, rollouts, training_cpa)
        return TrainingPlan(
            make_learner, validate, identity, trained_for, source.description, training_cpa
        )


def get_training_cpa(request: TrainingRequest) -> float:
    """Return the median target CPA of the market that the training episodes come from."""
    if request.dataset and not request.learner_class.is_online:
        return compute_dataset_scale(request.dataset).target_cpa
    return request.source.market_scale.target_cpa


def check_imported_data(request: TrainingRequest) -> None:
    """Reject imported data that an online learner would silently ignore."""
    is_imported = request.dataset is not None and request.dataset.manifest["origin"] != "generated"
    if is_imported and request.source.market and request.learner_class.is_online:
        raise BidarenaError(
            "For an online learner, imported `data` must be raw logs of at least two days, and "
            "`scenario`, `mechanism` and `agents` must not be set."
        )


def _load_teacher(request: TrainingRequest) -> PlannerAgent:
    spec = request.settings.teacher
    teacher, _ = resolve_agent(spec, request.source.select_split("validation", 1).market_scale)
    if not isinstance(teacher, PlannerAgent):
        raise BidarenaError(f"`teacher` must be a diffusion planner, such as cbd, got {spec!r}.")
    return teacher
