"""`DaySource`: a sequence of days that are either simulated or read from logs."""

import copy
import itertools
import os
import reprlib
import shutil
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

import numpy as np

from bidarena.data import training_days
from bidarena.errors import BidarenaError
from bidarena.market.random import DayId, Split
from bidarena.market.recorded_day import RecordedDay
from bidarena.market.scale import MarketScale
from bidarena.simulation.assignment import AgentsSpec, SeatAssignment
from bidarena.simulation.loading import MechanismSpec, ScenarioSpec
from bidarena.simulation.market_spec import MarketSpec
from bidarena.utils.progress import ProgressCallback, no_progress
from bidarena.utils.validation import check_choice, check_int

if TYPE_CHECKING:
    from bidarena.data.importing import Paths

MAX_SIMULATED_DAYS = 1_000_000
_LOGGED_DAYS_PER_HELD_OUT_DAY = 5
_ALL_DAYS_HINT = "Pass other days or, to include training days, split='all'."

SplitOption = Literal["train", "validation", "benchmark", "all"]  # Only logs have "all".


class SourceLabels(NamedTuple):
    """The names under which results and checkpoints show a source's market."""

    scenario: str
    mechanism: str
    agents: list[str]


class DaySource(ABC):
    """The days that an agent is trained or evaluated on."""

    day_count: int
    market: MarketSpec | None  # None for logs, whose opponents cannot react.

    @property
    @abstractmethod
    def is_replayable(self) -> bool:
        """Whether every day supports the `replay` protocol."""

    @property
    @abstractmethod
    def seat_count(self) -> int:
        """The number of advertisers on the first day."""

    @property
    @abstractmethod
    def market_scale(self) -> MarketScale:
        """The scale of the campaigns on the first day."""

    @property
    @abstractmethod
    def labels(self) -> SourceLabels:
        """The names of the scenario, the mechanism and the opponents."""

    @property
    @abstractmethod
    def description(self) -> str:
        """A phrase such as "sparse under gsp", as checkpoints store it."""

    @abstractmethod
    def get_recorded_day(self, index: int) -> RecordedDay:
        """Simulate or read day `index`."""

    @abstractmethod
    def select_split(self, split: Split, day_count: int) -> DaySource:
        """Return the days of `split` that a training run uses. Logs ignore `day_count`."""

    def get_held_out_periods(self) -> list[int]:
        """Return the values of a dataset's `day` column that training must leave out."""
        return []

    def exclude_training_days(self, agents: Iterable[object]) -> DaySource:
        """Return the days on which to evaluate `agents`. Simulated splits are already disjoint."""
        return self

    @abstractmethod
    def describe_selection(self) -> dict[str, Any]:
        """Return the result settings that identify the days: `split`, and a log's `periods`."""


@dataclass(frozen=True)
class SimulatedDays(DaySource):
    """Days 0 to `day_count - 1` of `market`."""

    market: MarketSpec
    day_count: int
    held_out_periods: tuple[int, ...] = ()  # Of the dataset that a run trains on.

    @property
    def is_replayable(self) -> bool:
        return self.market.position_rule is not None

    @property
    def seat_count(self) -> int:
        return self.market.scenario.advertisers

    @property
    def market_scale(self) -> MarketScale:
        return self.market.scenario.market_scale

    @property
    def labels(self) -> SourceLabels:
        market = self.market
        return SourceLabels(market.scenario.name, market.mechanism.name, market.agents.names)

    @property
    def description(self) -> str:
        return f"{self.labels.scenario} under {self.labels.mechanism}"

    def get_recorded_day(self, index: int) -> RecordedDay:
        return self.market.record_day(index)

    def select_split(self, split: Split, day_count: int) -> SimulatedDays:
        """Use seed 0 outside `train`, so that every run validates on the same days."""
        seed = self.market.seed if split == "train" else 0
        return SimulatedDays(replace(self.market, seed=seed, split=split), day_count)

    def get_held_out_periods(self) -> list[int]:
        return list(self.held_out_periods)

    def describe_selection(self) -> dict[str, Any]:
        return {"split": self.market.split}


class LoggedDays(DaySource):
    """Days of imported datasets, or of raw log files, which are imported on the fly.

    The last fifth of the days is `validation`, the fifth before it is `benchmark`, and the rest is
    `train`.

    Args:
        log: The paths of the datasets or files.
        seed: The seed of the conversions that the logs do not show.
        split: The split to use, which also keys those conversions. The default is every day.
        day_count: The number of selected days to use. The default is all of them.
        progress: The callback that reports the progress of an import.
        periods: The period numbers of the days to use. The default is every period of `split`.
        default_split: The split that keys the conversions if `split` is None or "all".

    Raises:
        BidarenaError: If a path holds no raw log, a day occurs twice, or there are too few days.
    """

    market = None

    def __init__(
        self,
        log: Paths,
        seed: int = 0,
        split: SplitOption | None = None,
        day_count: int | None = None,
        progress: ProgressCallback = no_progress,
        periods: Iterable[int] | None = None,
        default_split: Split = "train",
    ) -> None:
        check_choice("split", "all" if split is None else split, get_args(SplitOption))
        self._first_day = DayId(seed, 0, default_split if not split or split == "all" else split)
        self._split, self._has_periods = split, periods is not None
        self._day_limit = None if day_count is None else check_int("days", day_count, 1)
        self._files = self._find_day_files(log, progress)
        days = list(map(self._read_day, range(len(self._files))))
        _check_distinct_days(days)
        self._periods = [day.id.day for day in days]
        indices = list(range(len(days)))
        if split and split != "all" and not (indices := _split_days(indices)[split]):
            raise BidarenaError(
                f"The logs contain {len(days)} days, too few for a {split} split. Omit `split`, or "
                "choose days with `periods`."
            )
        if periods is not None:
            periods = check_periods(periods, [self._periods[index] for index in indices])
            indices = [index for index in indices if self._periods[index] in periods]
        self._select_days(indices)

    @property
    def is_replayable(self) -> bool:
        return all(self.get_recorded_day(index).rule for index in range(self.day_count))

    @property
    def seat_count(self) -> int:
        return len(self.get_recorded_day(0).budget)

    @property
    def market_scale(self) -> MarketScale:
        return self.get_recorded_day(0).market_scale

    @property
    def labels(self) -> SourceLabels:
        return SourceLabels("log", "log", ["log"])

    @property
    def description(self) -> str:
        return training_days.LOG_DESCRIPTION

    @property
    def periods(self) -> list[int]:
        """The period number of each day."""
        return [self._periods[index] for index in self._indices[: self.day_count]]

    def get_recorded_day(self, index: int) -> RecordedDay:
        return self._read_day(self._indices[index])

    def select_split(self, split: Split, day_count: int) -> LoggedDays:
        """Split the selected days. If `periods` chose them, none is reserved for `benchmark`."""
        indices = self._indices[: self.day_count]
        return self._copy_with_days(_split_days(indices, not self._has_periods)[split], None)

    def get_held_out_periods(self) -> list[int]:
        return sorted(set(self._periods) - set(self.select_split("train", 0).periods))

    def exclude_training_days(self, agents: Iterable[object]) -> LoggedDays:
        """Exclude training days, or raise a `BidarenaError` if `split` or `periods` has one."""
        if self._split in ("train", "all"):
            return self
        trained: set[int] = set()
        hint = _ALL_DAYS_HINT
        for header in training_days.get_checkpoint_headers(agents):
            trained |= self._find_training_days(header)
            if training_days.has_unknown_training_days(header):
                hint = f"This is assumed, as 0.2.0 checkpoints list no days. {_ALL_DAYS_HINT}"
        is_explicit = self._split or self._has_periods
        requested = self._indices[: self.day_count] if is_explicit else []
        if overlap := [self._periods[index] for index in requested if index in trained]:
            raise BidarenaError(f"A checkpoint in `agents` trained on periods {overlap}. {hint}")
        if not (indices := [index for index in self._indices if index not in trained]):
            raise BidarenaError(
                f"No day is left: the checkpoints in `agents` trained on every day of `log`. {hint}"
            )
        return self._copy_with_days(indices, self._day_limit)

    def describe_selection(self) -> dict[str, Any]:
        if self.day_count == len(self._files):
            label = "all"
        else:
            is_narrowed = self._has_periods or self.day_count < len(self._indices)
            label = "selected" if is_narrowed else "held-out"
        return {"split": self._split or label, "periods": self.periods}

    def _find_training_days(self, header: Mapping[str, Any]) -> set[int]:
        """Return the indices in `_files` of the days that a checkpoint may have trained on."""
        if training_days.has_unknown_training_days(header):
            indices = list(range(len(self._files)))
            has_held_out_days = header.get("validated_on") == self.description
            return set(_split_days(indices, False)["train"] if has_held_out_days else indices)
        if not (campaigns := header.get(training_days.HEADER_KEY)):
            return set()
        fingerprints = np.array(campaigns, float)
        return {
            index
            for index in self._indices
            if training_days.contains_campaign(self._read_day(index), fingerprints)
        }

    def _read_day(self, index: int) -> RecordedDay:
        from bidarena.data.recorded_days import read_recorded_day  # Arrow is slow to import.

        return read_recorded_day(self._files[index], self._first_day.seed, self._first_day.split)

    def _select_days(self, indices: list[int]) -> None:
        self._indices, self.day_count = indices, self._day_limit or len(indices)
        if self.day_count > len(indices):
            raise BidarenaError(
                f"`days` is {self.day_count}, but the logs contain {len(indices)} eligible days."
            )

    def _copy_with_days(self, indices: list[int], day_limit: int | None) -> LoggedDays:
        subset = copy.copy(self)
        vars(subset)["_owner"] = self  # Temporary files are deleted with the original.
        subset._day_limit = day_limit
        subset._select_days(indices)
        return subset

    def _find_day_files(self, log: Paths, progress: ProgressCallback) -> list[Path]:
        from bidarena.data.dataset import RECORDED_DAYS, is_dataset, load_dataset
        from bidarena.data.importing import import_dataset, to_paths

        day_files = []
        # Consecutive raw files are imported together, as one day may be spread over several.
        groups = itertools.groupby(to_paths(log), lambda path: is_dataset(path) and path)
        for dataset_path, paths in groups:
            files = load_dataset(dataset_path).get_files(RECORDED_DAYS) if dataset_path else []
            if not files:
                directory, raw_files = Path(tempfile.mkdtemp(prefix="bidarena-")), list(paths)
                weakref.finalize(self, _remove_directory, directory, os.getpid())
                files = import_dataset(raw_files, directory, progress=progress).get_files(
                    RECORDED_DAYS
                )
            if not files:
                raise BidarenaError(
                    f"{raw_files[0]} contains trajectories. Replay requires a raw log."
                )
            day_files += [file.resolve() for file in files]
        return day_files


def check_periods(periods: Iterable[int], available: Iterable[int]) -> set[int]:
    """Return `periods` as a set, or raise a `BidarenaError` unless all are in `available`."""
    values = periods if isinstance(periods, Iterable) else [periods]
    selected, choices = {check_int("periods", value, 0) for value in values}, set(available)
    if not selected or not selected <= choices:
        raise BidarenaError(
            f"`periods` must be one or more of {reprlib.repr(sorted(choices))}, got "
            f"{sorted(selected - choices)}."
        )
    return selected


def _split_days(indices: list[int], has_benchmark: bool = True) -> dict[Split, list[int]]:
    """Partition `indices`. `validation` is last, where checkpoints from 0.2.0 held it out."""
    held_out_count = len(indices) // _LOGGED_DAYS_PER_HELD_OUT_DAY
    stop = len(indices) - max(1, held_out_count)
    start = stop - held_out_count * has_benchmark
    return {
        "train": indices[:start],
        "benchmark": indices[start:stop],
        "validation": indices[stop:],
    }


def _check_distinct_days(days: Sequence[RecordedDay]) -> None:
    """Raise a `BidarenaError` if two days have identical values and bids."""
    days_by_means: dict[bytes, list[RecordedDay]] = {}
    for day in days:
        means = b"".join(tick.mean_value.tobytes() for tick in day.ticks)
        for other in days_by_means.setdefault(means, []):
            if all(
                np.array_equal(getattr(tick, name), getattr(other_tick, name))
                for tick, other_tick in zip(day.ticks, other.ticks, strict=False)
                for name in ("values", "bids", "least_winning_cost")
            ):
                raise BidarenaError(f"The logs contain the traffic of period {day.id.day} twice.")
        days_by_means[means].append(day)


def _remove_directory(directory: Path, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # A forked child must not delete its parent's directory.
        shutil.rmtree(directory, ignore_errors=True)


def make_day_source(
    log: Paths | None,
    scenario: ScenarioSpec | None,
    rivals: AgentsSpec | SeatAssignment | None,
    mechanism: MechanismSpec | None,
    seed: int,
    split: SplitOption | None,
    days: int | None,
    default_days: int,
    progress: ProgressCallback = no_progress,
    periods: Iterable[int] | None = None,
    default_split: Split = "train",
) -> DaySource:
    """Create the source that a user's options select. None stands for an omitted option.

    Returns:
        The days of `log` or, without one, simulated days: by default, `default_days` days of
        `sparse` under `gsp` against `house`, from `default_split`.

    Raises:
        BidarenaError: If an option is invalid, or a market option is combined with `log`.
    """
    if log is None:
        if periods is not None or split == "all":
            raise BidarenaError("`periods` and split='all' select logged days, so pass `log`.")
        split = default_split if split is None else split
        scenario, rivals, mechanism = scenario or "sparse", rivals or "house", mechanism or "gsp"
        market = MarketSpec.load(scenario, rivals, mechanism, seed, split)
        day_count = default_days if days is None else days
        return SimulatedDays(market, check_int("days", day_count, 1, MAX_SIMULATED_DAYS))
    for name, value in {"scenario": scenario, "mechanism": mechanism, "rivals": rivals}.items():
        if value is not None:
            raise BidarenaError(f"`{name}` cannot be set with `log`, which defines the market.")
    return LoggedDays(log, seed, split, days, progress, periods, default_split)
