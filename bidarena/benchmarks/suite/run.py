"""`benchmark`: ranks users' agents among the published results."""

from collections.abc import Mapping, Sequence

from bidarena.benchmarks.provenance import record_provenance
from bidarena.benchmarks.suite.definition import POPULATIONS
from bidarena.benchmarks.suite.leaderboard import Leaderboard
from bidarena.benchmarks.suite.results import ORACLE, Run, SuiteResults
from bidarena.benchmarks.suite.seeds import check_spec, expand_seed_specs
from bidarena.benchmarks.suite.trials import run_missing_trials
from bidarena.parallel.executor import resolve_worker_count
from bidarena.simulation.loading import AgentSpec
from bidarena.simulation.naming import name_agent_specs
from bidarena.utils.files import PathLike, expand_path
from bidarena.utils.progress import ProgressCallback, no_progress
from bidarena.utils.validation import check_int

MAX_AGENTS = MAX_SEEDS = 100
DEFAULT_RUNS = "runs/benchmark"


def benchmark(
    agents: AgentSpec | Sequence[AgentSpec] | Mapping[str, AgentSpec] = (),
    *,
    names: Sequence[str] | None = None,
    seeds: int = 1,
    runs: PathLike = DEFAULT_RUNS,
    workers: int | None = None,
    progress: ProgressCallback = no_progress,
) -> Leaderboard:
    """Evaluate `agents` on the benchmark suite, and rank them with the published results.

    Args:
        agents: One agent, a list, or a mapping from display names. In a spec, `{seed}` and
            `{scenario}` are placeholders. A published agent's name replaces that agent's row.
        names: The display names, in the order of `agents`.
        seeds: The number of training seeds. A built-in learner is trained for each.
        runs: The directory for those training runs. Finished runs are reused.
        workers: The number of processes. By default, long runs use every core.
        progress: The callback that reports progress.

    Returns:
        The leaderboard, which without `agents` is the published one.

    Raises:
        BidarenaError: If an argument is invalid, or `seeds` exceeds 1 for an agent without seeds.
        AgentError: If an agent raises an exception or returns invalid bids.
    """
    results, seeds = SuiteResults.from_file(), check_int("seeds", seeds, 1, MAX_SEEDS)
    if isinstance(agents, list | tuple | Mapping) and not agents and not names and seeds == 1:
        return Leaderboard(results)
    specs, scenarios = name_agent_specs(agents, names, 1, MAX_AGENTS), results.suite.scenarios
    resolve_worker_count(workers)  # An invalid value must fail before any training.
    for spec in specs.values():
        check_spec(spec, scenarios, seeds)
    entered: list[str] = []
    run_specs: dict[Run, Mapping[str, AgentSpec]] = {}
    for name, spec in specs.items():
        while name in (ORACLE, *entered) or (name in results.agents and name != spec):
            name += " (yours)"
        entered.append(name)
        seed_specs = expand_seed_specs(spec, scenarios, seeds, expand_path(runs), progress)
        run_specs |= {Run(name, seed): by_scenario for seed, by_scenario in enumerate(seed_specs)}
        results.agents.pop(name, None)
    for run, trial, day in list(results.daily_means):
        if run.agent in entered and trial.protocol not in POPULATIONS:
            del results.daily_means[run, trial, day]
    spec_list = list(specs.values())
    options = {"agents": spec_list, "names": spec_list != entered and entered}
    provenance = record_provenance(
        "benchmark", options | {"seeds": seeds > 1 and seeds, "runs": runs != DEFAULT_RUNS and runs}
    )
    list(run_missing_trials(results, run_specs, workers=workers, progress=progress))
    return Leaderboard(results, entered, provenance)
