"""Selects the live simulator class for a scenario."""

from collections.abc import Sequence

from bidarena.market.arrays import Float64Array
from bidarena.market.cpu.live import LiveSimulator
from bidarena.market.cpu.pages.live import PageSimulator
from bidarena.market.mechanism_runner import MechanismRunner
from bidarena.market.random import DayId
from bidarena.market.scenario import Scenario
from bidarena.market.simulator import AgentBinding


def make_simulator(
    scenario: Scenario,
    mechanism: MechanismRunner,
    days: Sequence[DayId],
    bindings: Sequence[AgentBinding],
    budgets: Float64Array | None = None,
) -> LiveSimulator:
    """Create a `PageSimulator` if `scenario` has page rules, and a `LiveSimulator` otherwise."""
    simulator_class = PageSimulator if scenario.page else LiveSimulator
    return simulator_class(scenario, mechanism, days, bindings, budgets)
