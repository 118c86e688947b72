"""Hyperparameters: frozen dataclasses whose annotations msgspec validates.

Field names are checkpoint keys and CLI options, and field docstrings are the CLI's help texts.
"""

import dataclasses
import os
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

import msgspec

from bidarena.errors import BidarenaError
from bidarena.utils.validation import check_choice

PRESETS = ("smoke", "default", "paper")
_TUPLE_LENGTH = msgspec.Meta(min_length=1, max_length=16)


def Range(minimum: float, maximum: float) -> msgspec.Meta:
    """Return inclusive bounds for `Annotated`. The name is capitalized as a type's would be."""
    return msgspec.Meta(ge=minimum, le=maximum)


PositiveInt = Annotated[int, Range(1, 10**9)]
SmallInt = Annotated[int, Range(1, 256)]
LayerSize = Annotated[int, Range(1, 8192)]
NonNegativeFloat = Annotated[float, Range(0, 1e9)]
Fraction = Annotated[float, Range(0, 1)]


@dataclass(frozen=True)
class RunSettings:
    """The hyperparameters of every training run. The field defaults are the `default` preset."""

    steps: PositiveInt = 30_000
    """The number of gradient updates."""
    batch_size: Annotated[int, Range(1, 100_000)] = 256
    """The number of samples in each gradient update."""
    learning_rate: NonNegativeFloat = 1e-3
    """The peak learning rate, which decays to 0 on a cosine schedule."""
    warmup: Fraction = 0.01
    """The fraction of the steps over which the learning rate increases linearly."""
    weight_decay: NonNegativeFloat = 0.0
    """The coefficient of decoupled weight decay."""
    clip_norm: NonNegativeFloat = 0.0
    """The maximum gradient norm of each network. 0 disables clipping."""
    validations: Annotated[int, Range(1, 10_000)] = 10
    """The number of evenly spaced validations, each of which saves a checkpoint."""
    threads: SmallInt = 1
    """The number of CPU threads that torch trains with."""
    mixed_precision: bool = False
    """Whether to compute matrix products in bfloat16."""

    base_smoke_overrides: ClassVar[Mapping[str, Any]] = {"steps": 60, "validations": 2}
    """The overrides of the `smoke` preset that a family of learners shares."""
    smoke_overrides: ClassVar[Mapping[str, Any]] = {}
    """A learner's overrides for the `smoke` preset, applied after `base_smoke_overrides`."""
    paper_overrides: ClassVar[Mapping[str, Any]] = {}
    """The overrides of the `paper` preset."""
    inference_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that can change without retraining."""
    keep_best_checkpoint: ClassVar[bool] = True
    """Whether to save the weights with the best validation score rather than the latest."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = _convert_hyperparameter(field.name, field.type, getattr(self, field.name))
            object.__setattr__(self, field.name, value)

    @classmethod
    def from_preset(cls, name: str) -> Self:
        """Return the settings of the preset called `name`, which must be in `PRESETS`."""
        if check_choice("preset", name, PRESETS) == "smoke":
            return cls().replace({**cls.base_smoke_overrides, **cls.smoke_overrides})
        return cls().replace(cls.paper_overrides if name == "paper" else {})

    def get_validation_trials(self) -> list[dict[str, float]]:
        """Return the overrides of `inference_fields` among which each validation selects."""
        return [{}]

    def replace(self, overrides: Mapping[str, Any]) -> Self:
        """Return a copy with `overrides`. An invalid name or value raises a `BidarenaError`."""
        for name in overrides:
            check_choice("hyperparameter", name, vars(self))
        return dataclasses.replace(self, **overrides)


@dataclass(frozen=True)
class Settings(RunSettings):
    """The hyperparameters of every learner that trains on episodes."""

    features: Literal["scaled", "auctionnet"] = "scaled"
    """The state representation: the envs' scaled features, or AuctionNet's 16 raw features."""
    days: Annotated[int, Range(1, 20_000)] = 1000
    """The number of training days to generate if --data is not set."""
    validation_days: Annotated[int, Range(1, 1000)] = 24
    """The number of simulated days in each validation."""

    base_smoke_overrides = {**RunSettings.base_smoke_overrides, "days": 6, "validation_days": 1}


def _convert_hyperparameter(name: str, annotation: Any, value: object) -> object:
    """Return `value` as the type of `annotation`, or raise a `BidarenaError` that cites `name`."""
    if get_origin(annotation) is Literal:
        return check_choice(name, value, get_args(annotation))
    if annotation is str:
        return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    schema = Annotated[annotation, _TUPLE_LENGTH] if get_origin(annotation) is tuple else annotation
    try:
        return msgspec.convert(_to_builtin(value), schema)
    except msgspec.ValidationError:
        constraint = _describe_constraint(annotation)
        raise BidarenaError(f"`{name}` must be {constraint}, got {reprlib.repr(value)}.") from None


def _to_builtin(value: object) -> object:
    """Convert NumPy scalars and integral floats, such as 1e3, to types that msgspec accepts.

    Unsupported values become None, which msgspec rejects. It would convert an unordered set.
    """
    if isinstance(value, list | tuple):
        return [_to_builtin(element) for element in value]
    if isinstance(value, bool) or not isinstance(value, Real):
        return value if isinstance(value, bool) else None
    number = int(value) if isinstance(value, Integral) else float(value)
    return int(number) if number.is_integer() else number


def _describe_constraint(annotation: Any) -> str:
    if annotation is bool:
        return "true or false"
    if get_origin(annotation) is tuple:
        element = _describe_constraint(get_args(annotation)[0])
        return f"a list of 1 to {_TUPLE_LENGTH.max_length} values, each {element}"
    number_type, bounds = get_args(annotation)
    noun = "an integer" if number_type is int else "a number"
    return f"{noun} from {bounds.ge:,.10g} to {bounds.le:,.10g}"
