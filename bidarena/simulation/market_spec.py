"""`MarketSpec`: everything that determines a live market's days."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bidarena.market.arrays import Float64Array, Int64Array
from bidarena.market.cpu.factory import make_simulator
from bidarena.market.cpu.live import LiveSimulator
from bidarena.market.cpu.recording import record_day
from bidarena.market.mechanism import PositionRule
from bidarena.market.mechanism_runner import MechanismRunner
from bidarena.market.random import DayId, Split
from bidarena.market.recorded_day import RecordedDay
from bidarena.market.scenario import Scenario
from bidarena.market.simulator import AgentBinding
from bidarena.simulation.assignment import AgentsSpec, SeatAssignment
from bidarena.simulation.loading import MechanismSpec, ScenarioSpec, load_mechanism, load_scenario


@dataclass(frozen=True)
class MarketSpec:
    """A loaded scenario, mechanism and agents, with the seed and split that select their days."""

    scenario: Scenario
    mechanism: MechanismRunner
    agents: SeatAssignment
    seed: int = 0
    split: Split = "train"

    @classmethod
    def load(
        cls,
        scenario: ScenarioSpec = "sparse",
        agents: AgentsSpec | SeatAssignment = "house",
        mechanism: MechanismSpec = "gsp",
        seed: int = 0,
        split: Split = "train",
        budget_scale: float = 1.0,
    ) -> MarketSpec:
        """Resolve and validate users' specs. `budget_scale` multiplies every budget.

        Raises:
            BidarenaError: If any argument is invalid.
        """
        first_day = DayId(seed, 0, split)
        scenario = load_scenario(scenario).scale_budgets(budget_scale)
        if not isinstance(agents, SeatAssignment):
            agents = SeatAssignment(agents, scenario.market_scale, scenario.advertisers)
        return cls(scenario, load_mechanism(mechanism), agents, first_day.seed, split)

    @property
    def position_rule(self) -> PositionRule | None:
        """The rule by which this market's days can be replayed, or None if they cannot."""
        return self.mechanism.get_position_rule(self.scenario)

    def copy_agents(self) -> MarketSpec:
        """Return the same market, unaffected by later changes to the user's agent objects."""
        return replace(self, agents=self.agents.copy())

    def get_day_id(self, index: int) -> DayId:
        """Return the id of day `index` of this seed and split."""
        return DayId(self.seed, index, self.split)

    def make_simulator(
        self,
        days: Sequence[DayId],
        bindings: Sequence[AgentBinding] | None = None,
        budgets: Float64Array | None = None,
    ) -> LiveSimulator:
        """Create one live market for each of `days`.

        Args:
            days: The days, which may repeat.
            bindings: The agents and their columns. The default is a copy of `agents` in every seat.
            budgets: The budgets, as [market, advertiser]. The default is the scenario's.
        """
        if bindings is None:
            bindings = self.agents.bind_agents(np.arange(len(days) * self.scenario.advertisers))
        return make_simulator(self.scenario, self.mechanism, days, bindings, budgets)

    def make_seat_simulator(
        self,
        days: Sequence[DayId],
        columns: Int64Array,
        bindings: Sequence[AgentBinding] = (),
        budget_scale: float | Float64Array = 1.0,
    ) -> LiveSimulator:
        """Create live markets in which `agents` are the opponents of the seats in `columns`.

        Args:
            days: The days, one for each market.
            columns: The seats to leave free, each as market index x advertisers + advertiser.
            bindings: The agents for those seats. Without any, the caller supplies their bids.
            budget_scale: The factor on those seats' budgets, as one number or one for each.
        """
        budgets = np.tile(self.scenario.budget, (len(days), 1))
        budgets.flat[columns] *= budget_scale
        opponents = self.agents.bind_agents(np.delete(np.arange(budgets.size), columns))
        return self.make_simulator(days, [*bindings, *opponents], budgets)

    def record_day(self, index: int) -> RecordedDay:
        """Simulate day `index`, and keep what a replay of any one seat needs."""
        bindings = self.agents.bind_agents(np.arange(self.scenario.advertisers))
        return record_day(self.scenario, self.mechanism, self.get_day_id(index), bindings)
