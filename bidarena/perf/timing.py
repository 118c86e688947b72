"""The `Measurement` record, and the timing helpers that all parts of the suite share."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bidarena.envs import parallel_env
from bidarena.simulation.loading import ScenarioSpec

Workload = Callable[[int], object]  # Takes a seed, so that each repeat simulates a different day.
Unit = Literal[
    "x faster than the yardstick",
    "x simulate",
    "x as usual",
    "x one worker's time",
    "x local workers' time",
    "ms",
    "s",
    "MB",
    "million steps a second",
    "pages a second",
    "updates a second",
]
_HIGHER_IS_BETTER: set[Unit] = {
    "x faster than the yardstick",
    "million steps a second",
    "pages a second",
    "updates a second",
}


@dataclass(frozen=True)
class Measurement:
    """One row of `bidarena speed`. The field names, `name` and `unit` are released JSON output.

    Attributes:
        name: What was measured.
        value: The result, in `unit`.
        unit: The unit of `value` and `target`.
        target: The value to reach, or None.
        seconds: The absolute time, if `value` is a ratio.
        yardsticks: `value` divided by the time of `run_baseline`, if `unit` is seconds.
    """

    name: str
    value: float
    unit: Unit
    target: float | None = None
    seconds: float | None = None
    yardsticks: float | None = None

    @property
    def met(self) -> bool | None:
        """Whether `value` reaches `target`, or None if there is no target."""
        if self.target is None:
            return None
        if self.unit in _HIGHER_IS_BETTER:
            return self.value >= self.target
        return self.value <= self.target


def run_baseline(seed: int = 0) -> None:
    """Sample one day's values with NumPy. The output calls this baseline the "yardstick"."""
    for _ in range(48):
        np.random.default_rng().standard_normal(500_000, dtype=np.float32)


def time_call[Argument](function: Callable[[Argument], object], argument: Argument) -> float:
    """Return the seconds that `function(argument)` takes."""
    start_time = time.perf_counter()
    function(argument)
    return time.perf_counter() - start_time


def time_median(workload: Workload, repeats: int) -> float:
    """Return the median seconds of `repeats` calls of `workload`, after one warm-up call."""
    return statistics.median([time_call(workload, seed) for seed in range(repeats + 1)][1:])


def time_against_baseline(
    workload: Workload, baseline: Workload, repeats: int
) -> tuple[float, float]:
    """Time `workload` and `baseline` alternately, after one warm-up call of each.

    Returns:
        The median seconds of `workload`, and the median ratio of its time to that of `baseline`.
    """
    seeds = range(repeats + 1)
    pairs = [(time_call(workload, seed), time_call(baseline, seed)) for seed in seeds][1:]
    return statistics.median(a for a, _ in pairs), statistics.median(a / b for a, b in pairs)


def make_gymnasium_workload(env: Any, ticks: int = 48) -> Workload:
    """Return a workload that runs one episode of truthful bids in a single or vector env."""
    actions = np.zeros(env.action_space.shape, np.float32)

    def run_episode(seed: int) -> None:
        env.reset(seed=seed)
        for _ in range(ticks):
            env.step(actions)

    return run_episode


def make_pettingzoo_workload(scenario: ScenarioSpec = "sparse") -> Workload:
    """Return a workload that runs one episode of truthful bids in the PettingZoo env."""
    env, action = parallel_env(scenario), np.zeros(1, np.float32)

    def run_episode(seed: int) -> None:
        env.reset(seed=seed)
        while env.agents:
            env.step(dict.fromkeys(env.agents, action))

    return run_episode


# Runs the CLI, then prints the summed peak memory in KiB of the process and its live workers.
# `getrusage` is unsuitable, because on Linux a child process inherits its parent's peak.
_CHILD_SCRIPT = """
import pathlib, re
from bidarena.cli import main
main()
process = pathlib.Path("/proc/self")
workers = [pid for file in process.glob("task/*/children") for pid in file.read_text().split()]
statuses = [pathlib.Path("/proc", pid, "status") for pid in ["self", *workers] if process.exists()]
peaks = re.findall(r"VmHWM:\\s*(\\d+)", "".join(file.read_text() for file in statuses))
print(sum(map(int, peaks)))
"""


def time_command(*arguments: object, **environment: str) -> tuple[float, float]:
    """Run `bidarena` in a subprocess. Return its seconds and its peak MB, which is 0 off Linux."""
    command = [sys.executable, "-c", _CHILD_SCRIPT, *map(str, arguments)]
    start_time = time.perf_counter()
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, check=True)
    return time.perf_counter() - start_time, int(result.stdout.split()[-1]) * 1024 / 1e6
