"""`remake_leaderboard`: evaluates every built-in agent and mechanism on the suite."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bidarena.agents import AGENTS, House, LearnedAgentEntry
from bidarena.benchmarks.comparison import compare
from bidarena.benchmarks.suite.definition import POPULATIONS, RETRAINED_AGENT, SUITE, Suite
from bidarena.benchmarks.suite.results import DailyMeans, Run, SuiteResults, compute_campaign_means
from bidarena.benchmarks.suite.seeds import expand_seed_specs, train_if_missing
from bidarena.benchmarks.suite.trials import run_missing_trials
from bidarena.benchmarks.tournaments.run import tournament
from bidarena.benchmarks.tournaments.storage import list_parts, read_part, remove_parts
from bidarena.errors import BidarenaError
from bidarena.learning.run_files import RunFiles
from bidarena.market.outcomes import OUTCOME_FIELDS, CampaignOutcomes
from bidarena.mechanisms import MECHANISMS
from bidarena.parallel.executor import map_ordered
from bidarena.simulation.loading import AgentSpec, load_scenario
from bidarena.simulation.run import simulate
from bidarena.utils.files import PathLike, expand_path, lock_path
from bidarena.utils.progress import ProgressCallback, no_progress

TRAINING_SEED_COUNTS = {"iql": 3, "dt-s": 3, "apex": 3}  # Other agents have one seed.
BUILT_IN_AGENTS = tuple(name for name, entry in AGENTS.items() if entry.target is not House)
# Ablations skip the `threshold` trials, because they are slow and `ablate` covers that protocol.
ABLATIONS = [e.name for e in AGENTS.filter_entries(LearnedAgentEntry).values() if e.is_ablation]


def remake_leaderboard(
    file: PathLike,
    runs: PathLike,
    workers: int | None = None,
    progress: ProgressCallback = no_progress,
    *,
    overwrite: bool = False,
    suite: Suite = SUITE,
    agents: Sequence[str] = BUILT_IN_AGENTS,
    mechanisms: Sequence[str] = tuple(MECHANISMS),
) -> SuiteResults:
    """Compute the results that are missing from `file`, and save the file after each job.

    Args:
        file: The Parquet file to create or complete.
        runs: The directory for training runs. Finished runs are reused.
        workers: The number of processes. By default, long runs use every core.
        progress: The callback that reports progress.
        overwrite: Whether to discard `file` and the training runs behind it, and start afresh.
        suite: The suite's definition.
        agents: The registered names of the agents to evaluate.
        mechanisms: The registered names of the mechanisms to evaluate.

    Returns:
        The complete results.

    Raises:
        BidarenaError: If `file` is invalid or has a different suite, or `runs` is in use.
    """
    path, runs = expand_path(file), expand_path(runs)
    if path.suffix != ".parquet":
        raise BidarenaError(f"The leaderboard file must end in .parquet, got {path}.")
    with lock_path(runs / ".lock", runs):
        is_resumed = path.exists() and not overwrite
        results = SuiteResults.from_file(path) if is_resumed else SuiteResults(suite)
        if results.suite != suite:
            raise BidarenaError(f"{path} has results of a different suite. Pass a different file.")
        if overwrite:
            _remove_runs(suite, runs, agents, mechanisms)
        results.write_file(path, overwrite or is_resumed)
        specs = _prepare_agent_specs(results, agents, runs, progress)
        for _ in run_missing_trials(results, specs, ABLATIONS, workers, progress):
            results.write_file(path)
        for _ in _compare_mechanisms(results, mechanisms, progress):
            results.write_file(path)
        # The slowest mechanisms are registered last, and start first.
        trials = [suite.get_page_trial(name, POPULATIONS[-1]) for name in reversed(mechanisms)]
        missing = [t.mechanism for t in trials if not results.has_trial(Run(RETRAINED_AGENT), t)]
        job_results = map_ordered(partial(_run_page_trials, suite, runs), missing, workers)
        for daily_means in progress(job_results, len(missing), "Evaluating mechanisms"):
            results.daily_means |= daily_means
            results.write_file(path)
    return results


def _remove_runs(
    suite: Suite, runs: Path, agents: Sequence[str], mechanisms: Sequence[str]
) -> None:
    """Delete the training runs and tournaments in `runs` that the leaderboard would reuse."""
    for name in TRAINING_SEED_COUNTS.keys() & agents:
        for prefix in (name, *(f"{name}-{scenario}" for scenario in suite.scenarios)):
            for seed in range(TRAINING_SEED_COUNTS[name]):
                RunFiles.at(runs / f"{prefix}-seed-{seed}").remove_run()
    for mechanism in mechanisms:
        directory = runs / f"{load_scenario(suite.page_scenarios[0]).name}-{mechanism}"
        RunFiles.at(directory / "iql").remove_run()
        if list_parts(directory / "tournament"):
            remove_parts(directory / "tournament")


def _prepare_agent_specs(
    results: SuiteResults, agents: Sequence[str], runs: Path, progress: ProgressCallback
) -> dict[Run, Any]:
    """Return the specs of the agents with missing trials, training their seeds in `runs`."""
    suite = results.suite
    specs: dict[Run, Any] = {}
    trials = [trial for scenario in suite.scenarios for trial in suite.get_agent_trials(scenario)]
    for name in agents:
        seed_count = TRAINING_SEED_COUNTS.get(name, 1)
        if not all(results.has_trial(Run(name, seed_count - 1), trial) for trial in trials):
            seed_specs = expand_seed_specs(name, suite.scenarios, seed_count, runs, progress)
            specs |= {Run(name, seed): by_scenario for seed, by_scenario in enumerate(seed_specs)}
    return specs


def _compare_mechanisms(
    results: SuiteResults, mechanisms: Sequence[str], progress: ProgressCallback
) -> Iterator[None]:
    """Add the missing rows of `compare` to `results`, and yield after each scenario."""
    suite = results.suite
    for scenario in suite.page_scenarios:
        completed = [row["mechanism"] for row in results.mechanisms if row["scenario"] == scenario]
        if missing := [name for name in mechanisms if name not in completed]:
            rows = compare(
                missing, scenario, suite.seed, pages=suite.compare_pages, seeds=suite.compare_seeds,
                regret_pages=suite.regret_pages, progress=progress,
            )  # fmt: skip
            for row in rows:
                del row["pages_per_second"]  # Throughput depends on the hardware.
            results.mechanisms += rows
            yield


def _run_page_trials(suite: Suite, runs: Path, mechanism: str) -> DailyMeans:
    """Retrain `iql` for `mechanism`, and simulate the page market with each bidder population."""
    scenario = replace(load_scenario(suite.page_scenarios[0]), impressions=suite.pages)
    directory, daily_means = runs / f"{scenario.name}-{mechanism}", {}
    learner = train_if_missing(
        directory / "iql", "iql", scenario, mechanism=mechanism, days=suite.retraining_days,
        steps=suite.retraining_steps, validations=1, validation_days=1,
    )  # fmt: skip
    truthful, adaptive, free_for_all = (suite.get_page_trial(mechanism, p) for p in POPULATIONS)
    for day in range(suite.page_days):
        adaptive_agents: Any = [learner, "pacer"] if day % 2 else ["pacer", learner]
        for trial, agents in ((truthful, "constant:ratio=1"), (adaptive, adaptive_agents)):
            outcomes = simulate(scenario, agents, mechanism, suite.seed, day=day, split="benchmark")
            daily_means[Run("all"), trial, day] = compute_campaign_means(outcomes)

    entrants: dict[str, AgentSpec] = {name: name for name in suite.page_agents}
    entrants[RETRAINED_AGENT] = learner
    standings = tournament(
        entrants, scenario, mechanism, suite.seed, format="free-for-all",
        days=suite.page_days, out=directory / "tournament", time_limit=600, workers=1,
    )  # fmt: skip
    if standings.forfeits:
        raise BidarenaError("Agent {agent!r} forfeited: {cause}".format_map(standings.forfeits[0]))
    tables = [read_part(path)[0] for path in list_parts(directory / "tournament")]
    names, days, *columns = (
        np.concatenate([table[column].to_numpy() for table in tables])
        for column in ("agent", "day", *OUTCOME_FIELDS)
    )
    for day in range(suite.page_days):
        for name in entrants:
            campaigns = CampaignOutcomes(*columns).select_campaigns((names == name) & (days == day))
            daily_means[Run(name), free_for_all, day] = compute_campaign_means(campaigns)
    return daily_means
