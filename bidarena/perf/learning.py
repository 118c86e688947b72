"""Measures the inference and training of learned agents."""

import statistics
import time
from collections.abc import Iterator
from functools import partial

from bidarena.market.arrays import Float64Array
from bidarena.market.observation import Observation
from bidarena.perf.timing import Measurement, time_against_baseline, time_median
from bidarena.simulation.loading import load_agent
from bidarena.simulation.run import simulate

_UPDATE_COUNT = 20


def measure_learning(repeats: int, full: bool) -> Iterator[Measurement]:
    """Measure pretrained agents' days and decisions, and IQL's gradient updates."""
    baseline = partial(simulate, "sparse", "house", "gsp")
    for name, target in (("iql", 1.5), ("bcq", 1.5), ("apex", 3)):
        workload = partial(simulate, "sparse", name, "gsp")
        seconds, ratio = time_against_baseline(workload, baseline, repeats)
        yield Measurement(f"a day with {name} in all seats", ratio, "x simulate", target, seconds)
    decision_targets = {"cbd": 6, "cbd-distilled": 2}
    for name, target in (("dt-s", 0.25), ("cdt", 0.25), ("cbd", 5), ("cbd-distilled", 0.6)):
        seconds = time_median(partial(simulate, "sparse", name, "gsp"), repeats // 5 + 1)
        yield Measurement(f"a day with {name} in all seats", seconds, "s", target)
        if target_ms := decision_targets.get(name):
            latency_ms = 1000 * _time_decision(name)
            yield Measurement(f"a decision of {name} for one seat", latency_ms, "ms", target_ms)
    for preset in ("default", "paper"):
        rate = _UPDATE_COUNT / _time_iql_updates(preset, repeats)
        yield Measurement(f"iql at its {preset} size, one core", rate, "updates a second")


def _time_decision(agent_name: str) -> float:
    """Return the median seconds of `act` for one seat, over the ticks of a day."""
    agent, durations = load_agent(agent_name), []

    def time_action(obs: Observation) -> Float64Array:
        start_time = time.perf_counter()
        multipliers = agent.act(obs)
        durations.append(time.perf_counter() - start_time)
        return multipliers

    simulate("sparse", {0: time_action})
    return statistics.median(durations)


def _time_iql_updates(preset: str, repeats: int) -> float:
    """Return the median seconds of `_UPDATE_COUNT` updates on random data, on one thread."""
    import torch  # Slow to import, and no other part needs it.

    from bidarena.agents.offline_rl.iql import IQL, IQLSettings
    from bidarena.learning.devices import use_threads
    from bidarena.learning.experience import Experience
    from bidarena.learning.optimizer import TrainStep

    states, actions = torch.randn(4000, 49, 16), torch.rand(4000, 48, 1)
    rewards = torch.rand(4000, 48) / 48
    data = Experience(states, actions, rewards, rewards >= 0, rewards, rewards)
    train_step = TrainStep(IQL(IQLSettings.from_preset(preset), data), torch.device("cpu"))
    with use_threads(1):
        return time_median(lambda _: [train_step(step) for step in range(_UPDATE_COUNT)], repeats)
