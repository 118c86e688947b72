"""Measures evaluation, the oracle, and the replay environment."""

import time
from collections.abc import Iterator
from typing import Any

import gymnasium

from bidarena.benchmarks.evaluation import evaluate
from bidarena.benchmarks.oracle import solve_oracle
from bidarena.perf.timing import Measurement, make_gymnasium_workload, time_command, time_median
from bidarena.simulation.market_spec import MarketSpec

_ENV_ID, _ENV_COUNT = "bidarena/Replay-v0", 1024


def measure_evaluation(repeats: int, full: bool) -> Iterator[Measurement]:
    """Measure each protocol, the oracle and `Replay-v0`, and `bidarena benchmark` if `full`."""
    repeats = max(1, repeats // 5)
    for protocol, target in (("live", 0.5), ("replay", 0.1), ("threshold", None)):

        def evaluate_day(seed: int, protocol: Any = protocol) -> None:
            evaluate("online-lp", seed=seed, days=1, protocol=protocol, split="train", oracle=False)

        seconds = time_median(evaluate_day, repeats)
        yield Measurement(f"evaluate 48 seats, {protocol}", seconds, "s", target)
    market = MarketSpec.load("sparse")
    seconds = time_median(lambda day: solve_oracle(market.record_day(day)), repeats)
    yield Measurement("record a day and find its oracle", seconds, "s", 0.5)

    if full:
        seconds, _ = time_command("benchmark", "--agents", "constant:ratio=0.9", "--json")
        yield Measurement("benchmark of a light agent, whole process", seconds, "s", 120)

    gymnasium.make(_ENV_ID, scenario="tiny", days=1)  # Loads the kernels.
    start_time = time.perf_counter()
    envs: Any = gymnasium.make_vec(_ENV_ID, _ENV_COUNT)
    yield Measurement("Replay-v0, building 32 days", time.perf_counter() - start_time, "s")
    yield Measurement("Replay-v0, their memory", envs.task.pool.landscape.table.nbytes / 1e6, "MB")
    for name, env, env_count, target in (
        (f"{_ENV_COUNT:,} envs", envs, _ENV_COUNT, 1),
        ("one env", gymnasium.make(_ENV_ID), 1, None),
    ):
        rate = 48 * env_count / time_median(make_gymnasium_workload(env), 5 * repeats) / 1e6
        yield Measurement(f"Replay-v0, {name}", rate, "million steps a second", target)
