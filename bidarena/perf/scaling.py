"""Measures how each interface's time scales with the dimensions of the scenario."""

import itertools
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium

from bidarena.benchmarks.comparison import compare
from bidarena.benchmarks.evaluation import evaluate
from bidarena.benchmarks.tournaments.run import tournament
from bidarena.data.exporting import export_dataset
from bidarena.data.generate import generate_dataset
from bidarena.data.importing import import_dataset
from bidarena.market.observation import Observation
from bidarena.market.page_rules import MAX_PAGE_SLOTS, PageRules
from bidarena.market.scenario import Scenario
from bidarena.perf import timing
from bidarena.simulation.assignment import AgentsSpec
from bidarena.simulation.run import simulate

_Job = Callable[[Scenario, Path], object]  # The path is an output directory that does not exist.


def _make_scenarios(impressions: int) -> dict[str, Scenario]:
    """Return the default scenario, followed by variants that each change one setting."""
    make_scenario = partial(Scenario, impressions=impressions)
    return {
        "as usual": make_scenario(),
        "a tenth of the impressions": make_scenario(impressions=impressions // 10),
        "10 x the impressions": make_scenario(impressions=10 * impressions),
        "7 advertisers": make_scenario(advertisers=7),
        "500 advertisers": make_scenario(advertisers=500),
        "1 slot": make_scenario(slots=1),
        "10 slots": make_scenario(slots=10),
        "1,440 ticks": make_scenario(ticks=1440),
        "budgets that end in one tick": make_scenario(budgets=impressions * 4e-6),
    }


def _compute_multipliers(obs: Observation) -> list[float]:
    """Bid as a typical user-written agent does, with a Python loop that reads the history."""
    recent_spend = obs.history.spend[:, -3:].tolist()
    campaigns = zip(obs.target_cpa.tolist(), obs.budget.tolist(), recent_spend, strict=True)
    return [cpa * (1.2 - min(sum(spend) / budget * 4, 1)) for cpa, budget, spend in campaigns]


def _make_simulate_job(agents: AgentsSpec, mechanism: str = "gsp") -> _Job:
    return lambda scenario, _: simulate(scenario, agents, mechanism)


def _run_evaluation(scenario: Scenario, _: Path, protocol: Any, oracle: bool = False) -> None:
    if protocol == "live":  # This protocol simulates one market for each seat.
        scenario = replace(scenario, impressions=max(scenario.impressions // 20, 1))
    evaluate("pacer", scenario, days=1, protocol=protocol, split="train", oracle=oracle)


def _run_episode(scenario: Scenario, _: Path, make_env: Callable[..., Any], **options: Any) -> None:
    timing.make_gymnasium_workload(make_env(scenario=scenario, **options), scenario.ticks)(0)


def _to_page_scenario(scenario: Scenario) -> Scenario:
    slots, page_count = min(scenario.slots, MAX_PAGE_SLOTS), max(scenario.impressions // 10, 1)
    return replace(scenario, page=PageRules(), slots=slots, impressions=page_count)


def _run_comparison(scenario: Scenario, _: Path) -> None:
    scenario = _to_page_scenario(scenario)
    compare("ugsp", scenario, pages=scenario.impressions, seeds=1, split="train", regret_pages=1)


def _run_log_round_trip(scenario: Scenario, directory: Path) -> None:
    scenario = replace(scenario, impressions=max(scenario.impressions // 100, 1))
    dataset = generate_dataset(directory / "generated", scenario, days=1, logs=True)
    export_dataset(import_dataset(dataset, directory / "imported"), directory / "exported.csv")


_JOBS: dict[str, _Job] = {
    "simulate": _make_simulate_job("house"),
    "vcg": _make_simulate_job("house", "vcg"),
    "a plain-Python agent": _make_simulate_job(_compute_multipliers),
    **{name: _make_simulate_job(name) for name in ("iql", "dt-s", "apex")},
    "Bidding-v0": partial(_run_episode, make_env=gymnasium.make, id="bidarena/Bidding-v0"),
    "PettingZoo": lambda scenario, _: timing.make_pettingzoo_workload(scenario)(0),
    "Replay-v0, 64 envs": partial(
        _run_episode, make_env=gymnasium.make_vec, id="bidarena/Replay-v0", num_envs=64, days=1
    ),
    "evaluate live, on a twentieth": partial(_run_evaluation, protocol="live"),
    "evaluate replay": partial(_run_evaluation, protocol="replay"),
    "evaluate replay, with the oracle": partial(_run_evaluation, protocol="replay", oracle=True),
    "generate": lambda scenario, directory: generate_dataset(directory, scenario, days=1),
    "log, import and export, on a hundredth": _run_log_round_trip,
    "tournament": lambda scenario, _: tournament(["pid", "pacer"], scenario, days=1, split="train"),
    "pages under vcg, on a tenth": lambda scenario, _: simulate(
        _to_page_scenario(scenario), mechanism="vcg"
    ),
    "compare, on a tenth": _run_comparison,
}


def measure_scaling(repeats: int, full: bool) -> Iterator[timing.Measurement]:
    """Time each job once on each scenario, relative to its time on the default scenario."""
    scenarios = _make_scenarios(500_000 if full else 1000 * repeats)
    with tempfile.TemporaryDirectory(prefix="bidarena-") as base_directory:
        directories = (Path(base_directory, str(index)) for index in itertools.count())
        for name, job in _JOBS.items():
            job(Scenario(impressions=20_000, advertisers=9, ticks=4), next(directories))  # Warm-up.
            default_seconds = None
            for variant, scenario in scenarios.items():
                seconds = timing.time_call(partial(job, scenario), next(directories))
                default_seconds = default_seconds or seconds
                ratio = seconds / default_seconds
                yield timing.Measurement(f"{name}: {variant}", ratio, "x as usual", None, seconds)
