"""`generate_dataset`: simulates trajectories for offline learning, and writes them part by part."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bidarena.data import dataset
from bidarena.data.behavior_policy import BUDGET_SCALES, DEFAULT_AGENTS
from bidarena.data.part_generator import PartGenerator, get_log_path
from bidarena.errors import BidarenaError
from bidarena.market.random import Split
from bidarena.parallel.base import InProcessExecutor
from bidarena.parallel.executor import map_ordered
from bidarena.simulation.assignment import SeatAssignment
from bidarena.simulation.loading import AgentSpec, MechanismSpec, ScenarioSpec, load_scenario
from bidarena.simulation.market_spec import MarketSpec
from bidarena.simulation.run import MAX_DAYS
from bidarena.utils.files import (
    PARTIAL_SUFFIX,
    RESTART_HINT,
    PathLike,
    atomic_path,
    compute_checksum,
    expand_path,
    lock_path,
)
from bidarena.utils.formats import load_manifest
from bidarena.utils.progress import ProgressCallback, no_progress
from bidarena.utils.seeding import use_global_seed
from bidarena.utils.tables import find_rerun_problem
from bidarena.utils.validation import check_float, check_int

# These limits keep a part to a few MB, and to about one second of simulation.
_MAX_PART_ROWS, _MAX_PART_VALUES = 100_000, 1_000_000_000
_LOCK_NAME = ".lock"


def generate_dataset(
    out: PathLike,
    scenario: ScenarioSpec = "sparse",
    agents: AgentSpec | Sequence[AgentSpec] | None = None,
    mechanism: MechanismSpec = "gsp",
    seed: int = 0,
    *,
    days: int = 100,
    split: Split = "train",
    noise: float = 1.0,
    budget_scales: tuple[float, float] = BUDGET_SCALES,
    logs: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback = no_progress,
) -> dataset.Dataset:
    """Simulate days, and store one trajectory for each seat and day.

    Repeating a call resumes an unfinished dataset, and a larger `days` extends a finished one,
    if a rerun of stored days gives the same rows. The global generators of Python, NumPy and torch
    are seeded for each part, and restored afterwards.

    Args:
        out: The output directory.
        scenario: A built-in name, the path of a TOML file, or a `Scenario`.
        agents: The behavior policies, which get equal numbers of seats in a new order each day.
            The default is `house` three times, `online-lp`, `pacer`, `pid` and `constant`.
        mechanism: The auction mechanism, as a spec or an object.
        seed: The nonnegative seed that selects the days.
        days: The number of days, starting from day 0.
        split: `"train"`, `"validation"` or `"benchmark"`. The splits share no days.
        noise: The level of the multiplicative noise on bids, from 0 (none) to 10.
        budget_scales: The bounds of the uniform factor on each trajectory's budget.
        logs: Whether to store each day's impressions too, as an AuctionNet raw log in Parquet.
        overwrite: Whether to discard a dataset that is stored in `out`, and start afresh.
        workers: The number of worker processes. By default, long runs use every core.
        scheduler: The address of a Dask scheduler to use instead of local workers.
        progress: The callback that reports progress.

    Returns:
        The finished dataset.

    Raises:
        BidarenaError: If an argument is invalid, another process is writing to `out`, or `out`
            contains other files, more days, or a dataset that these arguments do not reproduce.
    """
    with use_global_seed(0):  # A user's file runs when it is loaded.
        scenario, directory = load_scenario(scenario), expand_path(out)
    days, noise = check_int("days", days, 1, MAX_DAYS), check_float("noise", noise, 0, 10)
    if logs and scenario.page:
        raise BidarenaError("`logs` must be False, because raw logs cannot store pages.")
    if np.shape(budget_scales) != (2,):
        raise BidarenaError(f"`budget_scales` must be (lowest, highest), got {budget_scales!r}.")
    low = check_float("budget_scales[0]", budget_scales[0], 1e-6, 1e6)
    scales = (low, check_float("budget_scales[1]", budget_scales[1], low, 1e6))
    agents = DEFAULT_AGENTS if agents is None else agents
    specs: list[Any] = list(agents) if isinstance(agents, list | tuple) else [agents]
    seat_count = max(len(specs), scenario.advertisers)
    with use_global_seed(0):
        assignment = SeatAssignment(specs, scenario.market_scale, seat_count)
    with use_global_seed(0):  # A file that is already loaded makes no draws, so seed again.
        market = MarketSpec.load(scenario, assignment, mechanism, seed, split).copy_agents()
    local_directory = None if scheduler else directory.resolve()
    generator = PartGenerator(market, len(specs), noise, scales, bool(logs), local_directory)
    origin: dict[str, Any] = {"origin": "generated", "days": days}
    origin["settings"] = generator.compute_settings()
    part_size = min(_MAX_PART_ROWS // scenario.ticks, _MAX_PART_VALUES // scenario.impressions)
    days_per_part = 1 if logs else max(part_size // scenario.advertisers, 1)

    names = {path.name for path in directory.glob("*") if path.suffix != PARTIAL_SUFFIX}
    if names - {_LOCK_NAME} and not dataset.is_dataset(directory):
        raise BidarenaError(f"{directory} exists and is not a dataset. Pass a different `out`.")
    with lock_path(directory / _LOCK_NAME, directory):
        stored_ranges: list[range] = []
        manifest: dict[str, Any] = origin | {"checksums": {}}
        if dataset.is_dataset(directory) and overwrite:
            load_manifest(directory, dataset.DATASET_FORMAT)  # This rejects another tool's files.
            for file in dataset.list_data_files(directory):
                file.unlink()
        elif dataset.is_dataset(directory):
            stored_ranges, stored_manifest = _resume_dataset(directory, origin, generator)
            # A finished dataset stays readable while it is being extended.
            manifest = stored_manifest if stored_ranges else manifest
        for partial in directory.rglob(f".*{PARTIAL_SUFFIX}"):
            partial.unlink(missing_ok=True)
        dataset.write_manifest(directory, manifest, None)
        jobs = list(_find_missing_ranges(stored_ranges, days, days_per_part))
        results = zip(jobs, map_ordered(generator, jobs, workers, scheduler), strict=True)
        for day_range, (part, log) in progress(results, len(jobs), "Generating parts"):
            _write_part(directory, manifest, day_range, part, log)
        origin["checksums"] = manifest["checksums"]
        dataset.write_manifest(directory, origin, days * scenario.advertisers)
    return dataset.load_dataset(directory)


def _get_part_path(directory: Path, days: range) -> Path:
    return directory / dataset.TRAJECTORIES / f"days-{days[0]:08d}-{days[-1]:08d}.parquet"


def _write_part(
    directory: Path, manifest: dict[str, Any], days: range, part: bytes, log: bytes | None
) -> None:
    """Write a part and any raw log. Their checksums are stored before the part becomes visible."""
    path, log_path = _get_part_path(directory, days), get_log_path(directory, days[0])
    if log is not None:
        with atomic_path(log_path) as partial:
            partial.write_bytes(log)
    if manifest["settings"]["logs"]:
        manifest["checksums"][dataset.get_file_key(log_path)] = compute_checksum(log_path)
    with atomic_path(path) as partial:
        partial.write_bytes(part)
        manifest["checksums"][dataset.get_file_key(path)] = compute_checksum(partial)
        dataset.write_manifest(directory, manifest, None)


def _resume_dataset(
    directory: Path, origin: dict[str, Any], generator: PartGenerator
) -> tuple[list[range], dict[str, Any]]:
    """Verify a stored dataset, and return its days and its manifest, with checksums added."""
    manifest = dataset.read_manifest(directory)
    _check_settings(directory, manifest, origin["settings"])
    ranges: list[range] = []
    checksums, unverified_agents = {}, set(origin["settings"]["agents"])
    for file in sorted((directory / dataset.TRAJECTORIES).glob("*")):
        if not (match := dataset.GENERATED_PART_NAME.fullmatch(file.name)):
            continue
        days = range(int(match[1]), int(match[2]) + 1)
        files = [file, get_log_path(directory, days.start)] if generator.writes_logs else [file]
        if not files[-1].exists():
            continue
        for path in files:
            dataset.verify_checksum(path, manifest)
            key = dataset.get_file_key(path)
            checksums[key] = manifest.get("checksums", {}).get(key) or compute_checksum(path)
        if ranges and days.start < ranges[-1].stop:
            raise BidarenaError(f"{file} repeats days of an earlier part. Delete it, and resume.")
        ranges.append(days)
        if unverified_agents or "checksums" not in manifest:
            table = dataset.read_part(file, manifest)
            if unverified_agents & (agents := set(table["policy"].unique().to_pylist())):
                _verify_part(directory, generator, days, table)
                unverified_agents -= agents
    if ranges and ranges[-1].stop > origin["days"]:
        constraint = f"at least the {ranges[-1].stop:,} already in {directory}"
        raise BidarenaError(f"`days` must be {constraint}, got {origin['days']}.")
    return ranges, manifest | {"checksums": checksums}


def _verify_part(directory: Path, generator: PartGenerator, days: range, stored: pa.Table) -> None:
    """Raise a `BidarenaError` unless a rerun of `days` gives the rows in `stored`."""
    # The executor applies the thread limits of a job, on which rounding depends.
    reruns = InProcessExecutor().map_jobs(generator.simulate_part, itertools.repeat(days))
    if problem := find_rerun_problem(stored, lambda: next(reruns)):
        rerun = f"a rerun of days {days[0]} to {days[-1]}"
        raise BidarenaError(f"Cannot resume {directory}: {rerun} {problem}. {RESTART_HINT}")


def _check_settings(directory: Path, manifest: dict[str, Any], settings: dict[str, Any]) -> None:
    """Raise a `BidarenaError` unless the dataset of `manifest` was generated with `settings`."""
    if manifest["origin"] != "generated":
        raise BidarenaError(f"{directory} contains an imported dataset. {RESTART_HINT}")
    for key, value in settings.items():
        stored = manifest["settings"].get(key)
        if key == "scenario":  # An earlier release has fewer fields, and the rerun covers the rest.
            if not stored.items() <= value.items():
                raise BidarenaError(f"{directory} has a different `scenario`. {RESTART_HINT}")
        elif key != "first_day_revenue" and stored != value:
            values = f"({stored!r}, not {value!r})"
            raise BidarenaError(f"{directory} has a different `{key}` {values}. {RESTART_HINT}")


def _find_missing_ranges(stored_ranges: list[range], day_count: int, size: int) -> Iterator[range]:
    """Yield the days below `day_count` that are not stored, in ranges of at most `size` days."""
    gap_start = 0
    for stored_range in [*stored_ranges, range(day_count, day_count)]:
        gap = range(gap_start, stored_range.start)
        yield from (gap[offset : offset + size] for offset in range(0, len(gap), size))
        gap_start = stored_range.stop
