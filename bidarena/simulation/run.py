"""Simulates complete days of a live market."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bidarena.market.day import Day
from bidarena.market.random import Split
from bidarena.market.scenario import Scenario
from bidarena.parallel.executor import map_ordered
from bidarena.simulation.assignment import AgentsSpec, SeatAssignment
from bidarena.simulation.loading import MechanismSpec, ScenarioSpec
from bidarena.simulation.market_spec import MarketSpec
from bidarena.utils.validation import check_int

MAX_DAYS = 10_000_000
_MAX_BATCH_VALUES = 1_000_000  # The values of one tick of a batch of days must fit the CPU cache.
_MAX_BATCH_DAYS = 32


def simulate(
    scenario: ScenarioSpec = "sparse",
    agents: AgentsSpec = "house",
    mechanism: MechanismSpec = "gsp",
    seed: int = 0,
    *,
    day: int = 0,
    split: Split = "train",
    budget_scale: float = 1.0,
) -> Day:
    """Simulate one day.

    Agent objects are not copied, so you can inspect their state afterwards.

    Args:
        scenario: A built-in name, the path of a TOML file, or a `Scenario`.
        agents: One agent for every seat; a list, which is assigned round-robin; or a mapping from
            seats to agents, with `house` in the other seats. Each agent is a spec such as
            `"pid:kp=2"`, a class, an instance or a function.
        mechanism: The auction mechanism, as a spec, class, instance or function.
        seed: The random seed, which together with `split` selects the sequence of days.
        day: The index of the day in that sequence.
        split: `"train"`, `"validation"` or `"benchmark"`.
        budget_scale: The factor on every budget.

    Returns:
        The outcomes and the per-tick history of every seat.

    Raises:
        BidarenaError: If an argument is invalid.
        AgentError: If an agent raises an exception or returns an invalid bid.
        MechanismError: If the mechanism raises an exception or returns an invalid allocation.
    """
    market = MarketSpec.load(scenario, agents, mechanism, seed, split, budget_scale)
    bindings = market.agents.bind_agents(np.arange(market.scenario.advertisers), copy_agents=False)
    return market.make_simulator([market.get_day_id(day)], bindings).run_day()[0]


def simulate_days(
    scenario: ScenarioSpec = "sparse",
    agents: AgentsSpec = "house",
    mechanism: MechanismSpec = "gsp",
    seed: int = 0,
    *,
    days: int,
    split: Split = "train",
    budget_scale: float = 1.0,
    workers: int | None = None,
) -> Iterator[Day]:
    """Simulate days 0 to `days - 1` with copies of the agents.

    Args:
        scenario: A built-in name, the path of a TOML file, or a `Scenario`.
        agents: One agent for every seat; a list, which is assigned round-robin; or a mapping from
            seats to agents, with `house` in the other seats. Each agent is a spec such as
            `"pid:kp=2"`, a class, an instance or a function.
        mechanism: The auction mechanism, as a spec, class, instance or function.
        seed: The random seed, which together with `split` selects the sequence of days.
        days: The number of days.
        split: `"train"`, `"validation"` or `"benchmark"`.
        budget_scale: The factor on every budget.
        workers: The number of worker processes. By default, long runs use every core. The results
            do not depend on `workers`.

    Returns:
        An iterator over the days, in order.

    Raises:
        BidarenaError: If an argument is invalid.
        AgentError: If an agent raises an exception or returns an invalid bid.
        MechanismError: If the mechanism raises an exception or returns an invalid allocation.
    """
    market = MarketSpec.load(scenario, agents, mechanism, seed, split, budget_scale).copy_agents()
    return simulate_market_days(market, check_int("days", days, 1, MAX_DAYS), workers)


def simulate_market_days(
    market: MarketSpec, day_count: int, workers: int | None = None
) -> Iterator[Day]:
    """Simulate the first `day_count` days of `market`, and yield them in order."""
    jobs = split_into_batches(range(day_count), market.scenario, market.agents)
    batches = map_ordered(partial(_simulate_batch, market), jobs, workers)
    return (day for batch in batches for day in batch)


def split_into_batches(days: range, scenario: Scenario, agents: SeatAssignment) -> list[range]:
    """Split the indices `days` into batches, each of which one simulator runs in lockstep."""
    values_per_day = scenario.advertisers * max(scenario.max_volume, 25 * scenario.ticks)
    # Copies of a function share its state, so a function can bid in only one day at a time.
    max_size = 1 if agents.has_functions else _MAX_BATCH_DAYS
    size = min(max(_MAX_BATCH_VALUES // values_per_day, 1), max_size)
    return [days[start : start + size] for start in range(0, len(days), size)]


def _simulate_batch(market: MarketSpec, day_indices: range) -> list[Day]:
    return market.make_simulator([market.get_day_id(index) for index in day_indices]).run_day()
