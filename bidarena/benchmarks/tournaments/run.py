"""`tournament`: runs the missing matches of a tournament and stores their results."""

import contextlib
import os
import platform
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from itertools import batched, chain
from pathlib import Path
from typing import cast

import numpy as np

from bidarena import __version__
from bidarena.benchmarks.tournaments import match, storage
from bidarena.benchmarks.tournaments.aggregation import Schedule
from bidarena.benchmarks.tournaments.config import TournamentConfig, load_config
from bidarena.benchmarks.tournaments.entrants import Entrant, load_entrant
from bidarena.benchmarks.tournaments.formats import Format
from bidarena.benchmarks.tournaments.standings import Standings
from bidarena.benchmarks.tournaments.verification import verify_stored_matches
from bidarena.market.random import Split
from bidarena.parallel.executor import make_executor, resolve_worker_count
from bidarena.parallel.serialization import serialize
from bidarena.parallel.supervised import get_supervised_process
from bidarena.parallel.supervised_process import LOADING_TIMEOUT_SECONDS, WorkerLostError
from bidarena.simulation.loading import AgentSpec, MechanismSpec, ScenarioSpec
from bidarena.utils.files import lock_path
from bidarena.utils.formats import MANIFEST_NAME
from bidarena.utils.progress import ProgressCallback, no_progress
from bidarena.utils.seeding import use_global_seed

_MAX_MATCHES_PER_JOB = 16
_MAX_PART_ROWS, _MAX_PART_MATCHES = 200_000, 1000
_WRITE_INTERVAL_SECONDS = (1.0, 60.0)  # The minimum and the maximum.


def tournament(
    agents: Sequence[AgentSpec] | Mapping[str, AgentSpec] | str | os.PathLike[str] | None = None,
    scenario: ScenarioSpec | Sequence[ScenarioSpec] | None = None,
    mechanisms: MechanismSpec | Sequence[MechanismSpec] | None = None,
    seed: int | None = None,
    *,
    names: Sequence[str] | None = None,
    format: Format | None = None,
    days: int | None = None,
    budget_scale: float | Sequence[float] | None = None,
    invaders: int | Sequence[int] | None = None,
    split: Split | None = None,
    time_limit: float | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback = no_progress,
) -> Standings:
    """Run agents against each other in shared markets, and rank them.

    Each combination of scenario, mechanism and budget scale is an arena with its own ranking. An
    argument that is None takes its value from the TOML file, if any, or else the stated default.
    Agents run in child processes, but are not sandboxed.

    Args:
        agents: 2 to 200 agent specs, as a list or as a mapping from display names; or the path of
            a TOML file of settings. The default is the four rule-based agents.
        scenario: One or more scenario specs. The default is `"sparse"`.
        mechanisms: One or more mechanism specs. The default is `"gsp"`.
        seed: The seed of the days. The default is 0.
        names: The agents' display names, in the order of `agents`.
        format: `"head-to-head"` (the default), `"free-for-all"` or `"invasion"`.
        days: The number of days. The default is 10.
        budget_scale: One or more factors on every budget. The default is 1.
        invaders: The numbers of seats that switch agents in an invasion. The default is 1, a
            quarter, half and all of the seats.
        split: The split of the days. The default is `"benchmark"`.
        time_limit: The timeout of one call of an agent, in seconds. The default is 10.
        out: A directory for the results. The same call resumes it, and a call with more agents,
            days or arenas extends it, if a rerun of stored matches gives the same rows. The default
            is a temporary directory.
        overwrite: Whether to discard a tournament that is stored in `out`, and start afresh.
        workers: The number of local processes. The default is one for each core.
        scheduler: The address of a Dask scheduler, to use instead of `workers`.
        progress: A callback that wraps the iterator of match results.

    Returns:
        The standings. An agent that raises, bids invalidly, times out or crashes forfeits the
        match, which `Standings.forfeits` reports.

    Raises:
        BidarenaError: If a setting or spec is invalid, a mechanism fails, or `out` is locked by
            another run or holds results that these settings and agents do not reproduce.
    """
    arguments = dict(locals())
    del arguments["overwrite"], arguments["progress"]
    with use_global_seed(0):  # The files of scenarios and mechanisms run when they are loaded.
        config = load_config(arguments)
    if config.output_directory:
        return _run_tournament(config, config.output_directory, overwrite, progress)
    with tempfile.TemporaryDirectory(prefix="bidarena-") as directory:
        return _run_tournament(config, Path(directory), overwrite, progress)


def _run_tournament(
    config: TournamentConfig, out: Path, overwrite: bool, progress: ProgressCallback
) -> Standings:
    storage.check_output_directory(out)
    matchups = config.pairing.list_matchups(list(config.agents))
    match_count = len(config.arenas) * len(matchups) * config.day_count
    workers = None if config.scheduler else min(resolve_worker_count(config.workers), match_count)
    executor = make_executor(workers, config.scheduler, supervised=True, cwd=config.base_directory)
    with contextlib.closing(executor), contextlib.ExitStack() as stack:
        scales = {name: value.market_scale for name, (_, value) in config.scenarios.items()}
        entrants = {
            name: executor.run_locally(partial(load_entrant, scales, name), spec)
            for name, (_, spec) in config.agents.items()
        }
        markets = {arena: config.make_market(arena) for arena in config.arenas}
        context = match.MatchContext(markets, entrants, config.pairing)
        payload = serialize(context, "A scenario or mechanism", embed_modules=True).data
        manifest = _make_manifest(config, entrants.values())
        stack.enter_context(lock_path(out / storage.LOCK_FILE, out))
        if (out / MANIFEST_NAME).exists() and overwrite:
            storage.remove_parts(out)
        elif (out / MANIFEST_NAME).exists():
            executor.run_locally(partial(_check_extension, out, manifest), payload)
        storage.initialize_directory(out, manifest)

        schedule = Schedule(manifest).mark_stored_matches(out)
        missing_count = int((~schedule.is_complete).sum())
        job_size = min(missing_count // (16 * max(workers or 1, 4)) + 1, _MAX_MATCHES_PER_JOB)
        jobs = batched(schedule.generate_missing_matches(), job_size, strict=False)
        work = partial(match.run_matches, payload, config.time_limit)
        job_results = stack.enter_context(contextlib.closing(executor.map_jobs(work, jobs)))
        results = chain.from_iterable(job_results if missing_count else ())
        is_invasion = config.pairing.format == "invasion"
        _write_results(out, progress(results, missing_count, "Running matches"), is_invasion)
        return Standings(out)


def _check_extension(directory: Path, manifest: storage.Manifest, context: bytes) -> None:
    """Check that `manifest` extends the stored results, and that any new arenas can run.

    An arena cannot be removed once it has rows, so a failing mechanism must be rejected first.
    """
    stored = Schedule(storage.read_manifest(directory)).mark_stored_matches(directory)
    if stored.is_complete.any():
        storage.check_resumable(directory, stored.trim_manifest(), manifest)
        verify_stored_matches(directory, manifest, context)
        if Schedule(manifest).arenas != stored.arenas:
            process = get_supervised_process()
            with contextlib.suppress(WorkerLostError):  # The matches will report the cause.
                process.call_function(match.check_markets, context, None, LOADING_TIMEOUT_SECONDS)


def _make_manifest(config: TournamentConfig, entrants: Iterable[Entrant]) -> storage.Manifest:
    # Releases 0.1.0 and 0.2.0 require the `hash` keys in order to open the results.
    manifest = {
        "bidarena": __version__,
        "python": platform.python_version(),
        **{library: version(library) for library in ("numpy", "numba", "torch")},
        "format_name": config.pairing.format,
        "invaders": config.pairing.invader_counts,
        "days": config.day_count,
        "seed": config.first_day.seed,
        "split": config.first_day.split,
        "time_limit": config.time_limit,
        "budget_scales": config.budget_scales,
        "scenarios": {
            name: {"spec": text, "hash": "", "settings": value.to_dict()}
            for name, (text, value) in config.scenarios.items()
        },
        "mechanisms": {
            name: {"spec": text, "hash": ""} for name, (text, _) in config.mechanisms.items()
        },
        "agents": {
            name: {"spec": text, "hash": {}, "weights": entrant.trained_for}
            for (name, (text, _)), entrant in zip(config.agents.items(), entrants, strict=True)
        },
    }
    return cast(storage.Manifest, manifest)


def _write_results(out: Path, results: Iterable[match.MatchResult], is_invasion: bool) -> None:
    """Write a part every second at first, and at longer intervals as the run goes on."""
    buffer: list[match.MatchResult] = []
    start_time = write_time = time.monotonic()
    row_count = 0
    try:
        for result in results:
            buffer.append(result)
            row_count, now = row_count + result.seating.size, time.monotonic()
            interval = np.clip((now - start_time) / 10, *_WRITE_INTERVAL_SECONDS)
            is_full = row_count >= _MAX_PART_ROWS or len(buffer) >= _MAX_PART_MATCHES
            if is_full or now - write_time > interval:
                part, buffer, row_count, write_time = buffer, [], 0, now
                storage.write_part(out, part, is_invasion)
    finally:
        if buffer:
            storage.write_part(out, buffer, is_invasion)
