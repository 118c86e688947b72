"""Measures the simulation of a day through each interface, and the startup of the CLI."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial

import gymnasium
import numpy as np

from bidarena.market.arrays import Float32Array
from bidarena.market.impressions import Impressions
from bidarena.market.observation import Observation
from bidarena.market.scenario import Scenario
from bidarena.perf import timing
from bidarena.perf.timing import Measurement, Workload, make_gymnasium_workload
from bidarena.simulation.assignment import AgentsSpec
from bidarena.simulation.run import simulate, simulate_days

_ENV_ID = "bidarena/Bidding-v0"


def measure_market(repeats: int, full: bool) -> Iterator[Measurement]:
    """Measure `simulate` against the baseline, and the other interfaces against `simulate`."""

    def measure_speedup(name: str, target: float, days: int, workers: int) -> Measurement:
        workload, pair_count = partial(_run_days, days, workers), max(1, repeats // 5)
        seconds, ratio = timing.time_against_baseline(workload, timing.run_baseline, pair_count)
        speedup = days / ratio
        return Measurement(name, speedup, "x faster than the yardstick", target, seconds / days)

    def measure_ratio(name: str, run: Workload, target: float | None, days: int = 1) -> Measurement:
        baseline = _make_workload("sparse")
        seconds, ratio = timing.time_against_baseline(run, baseline, max(1, repeats // days))
        return Measurement(name, ratio / days, "x simulate", target, seconds / days)

    yield measure_speedup("simulate, one core", 10, days=10, workers=1)
    yield measure_speedup("many days, two cores", 18, days=4 * repeats, workers=2)
    workload = make_gymnasium_workload(gymnasium.make(_ENV_ID))
    yield measure_ratio("a Gymnasium episode", workload, 1.2)
    workload = make_gymnasium_workload(gymnasium.make_vec(_ENV_ID, 4))
    yield measure_ratio("an episode in a vector env of 4", workload, None, days=4)
    yield measure_ratio("a PettingZoo episode", timing.make_pettingzoo_workload(), 1.5)
    for seats, agents in (("one seat", {0: _bid_impressions}), ("all seats", _bid_impressions)):
        workload = _make_workload("sparse", agents)
        yield measure_ratio(f"NumPy bids per impression, {seats}", workload, 2)
    yield measure_ratio("10 x the impressions", _make_workload(Scenario(impressions=5_000_000)), 11)
    yield measure_ratio("10 x the advertisers", _make_workload(Scenario(advertisers=480)), 11)
    seconds = timing.time_median(_make_workload("tiny"), 4 * repeats)
    yield Measurement("a tiny day", 1000 * seconds, "ms", 2)
    yield from _measure_startup(repeats)


def _make_workload(scenario: str | Scenario, agents: AgentsSpec = "house") -> Workload:
    return lambda seed: simulate(scenario, agents, seed=seed)


def _run_days(day_count: int, workers: int, seed: int) -> object:
    if workers == 1:
        return [simulate(seed=seed, day=day) for day in range(day_count)]
    return list(simulate_days(seed=seed, days=day_count, workers=workers))


def _bid_impressions(obs: Observation, impressions: Impressions) -> Float32Array:
    return impressions.values * obs.target_cpa[:, None].astype(np.float32)


def _run_help(seed: int) -> None:
    subprocess.run([sys.executable, "-m", "bidarena", "--help"], capture_output=True, check=True)


def _measure_startup(repeats: int) -> Iterator[Measurement]:
    """Measure `bidarena run` with a cold and a warm kernel cache, and `bidarena --help`."""
    with tempfile.TemporaryDirectory() as cache_directory:
        time_run = partial(timing.time_command, "run", NUMBA_CACHE_DIR=cache_directory)
        cold_seconds, _ = time_run()
        durations, peaks_mb = zip(*(time_run() for _ in range(max(1, repeats // 8))), strict=True)
    yield Measurement("bidarena run, whole process", statistics.median(durations), "s", 2)
    help_seconds = timing.time_median(_run_help, max(1, repeats // 3))
    yield Measurement("bidarena --help", help_seconds, "s", 0.3)
    yield Measurement("bidarena run, first time", cold_seconds, "s", 20)
    if peaks_mb[0]:
        yield Measurement("bidarena run, peak memory", max(peaks_mb), "MB", 300)
