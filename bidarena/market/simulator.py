"""The tick loop: it steps many seats in lockstep, for any source of outcomes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bidarena.errors import BidarenaError
from bidarena.market import totals as rows
from bidarena.market.agent import AgentInputs, AgentLike, AgentRunner, BidBatch, copy_agent
from bidarena.market.arrays import Float32Array, Float64Array, Int64Array
from bidarena.market.cpu.jit import kernel
from bidarena.market.impressions import Impressions
from bidarena.market.ledger import Ledger
from bidarena.market.observation import Observation, Seats
from bidarena.market.outcomes import CampaignOutcomes


class AgentBinding(NamedTuple):
    """An agent, its display name, and the ledger columns of its seats in ascending order."""

    agent: AgentLike
    name: str
    columns: Int64Array


class Simulator(ABC):
    """The base class of all simulators. `step(collect_bids())` simulates one tick.

    Args:
        ticks: The number of ticks in a day.
        seats: All seats, in the order of the ledger's columns.
        day_index: Each seat's day. Seats with the same index receive the same impressions.
        bindings: The agents and their seats. The caller passes any other seat's bids to `step`.
    """

    def __init__(
        self, ticks: int, seats: Seats, day_index: Int64Array, bindings: Sequence[AgentBinding]
    ) -> None:
        self.all_seats, self.day_index = seats, day_index
        self.ledger = Ledger(ticks, seats.budget.copy())
        self.agent_runners = [runner for item in bindings for runner in self._make_runners(item)]
        self.recorders = [runner.recorder for runner in self.agent_runners if runner.recorder]
        self._open_tick(self.ledger.current_totals)

    @abstractmethod
    def _open_tick(self, totals: Float64Array) -> None:
        """Write the tick's volume and mean values to `totals`."""

    @abstractmethod
    def _settle_tick(
        self, totals: Float64Array, factors: Float32Array, bids: list[BidBatch], /
    ) -> None:
        """Write the tick's outcomes to `totals` and to the recorders.

        A seat bids its element of `factors` times its values or, if it is in a batch of `bids`,
        times its per-impression bids in that batch.
        """

    @abstractmethod
    def get_impressions(self, seats: Seats) -> Impressions:
        """Return the current tick's impressions for `seats`, which must all be on one day."""

    @property
    def tick(self) -> int:
        """The index of the current tick."""
        return self.ledger.tick

    @property
    def done(self) -> bool:
        """Whether every tick of the day is settled."""
        return self.ledger.tick == self.ledger.ticks

    def select_seats(self, columns: Int64Array) -> Seats:
        """Return the seats in the ledger's `columns`."""
        return self.all_seats.select_rows(columns)

    def get_observation(self, seats: Seats) -> Observation:
        """Return the observation of `seats` at the current tick."""
        return Observation(self.ledger, seats)

    def collect_bids(self) -> list[BidBatch]:
        """Request the current tick's bids from each of `agent_runners`."""
        self.check_not_done()
        return [self.request_bids(runner) for runner in self.agent_runners]

    def request_bids(self, runner: AgentRunner) -> BidBatch:
        """Call the agent of `runner` with the inputs that it declares."""
        impressions = self.get_impressions(runner.seats) if runner.inputs.impressions else None
        return runner.request_bids(Observation(self.ledger, runner.seats), impressions)

    def step(self, batches: Sequence[BidBatch]) -> None:
        """Settle the current tick with the bids in `batches`, and open the next tick."""
        self.check_not_done()
        ledger = self.ledger
        totals, factors = ledger.current_totals, np.zeros(len(ledger.budget), np.float32)
        budgets = ledger.budget_left, ledger.min_budget
        for seats, amounts, bids in batches:
            _enter_bids(seats.columns, amounts, bids is not None, *budgets, totals, factors)
        for recorder in self.recorders:
            recorder.start_tick(int(totals[rows.VOLUME, recorder.columns[0]]))
        self._settle_tick(totals, factors, [batch for batch in batches if batch.bids is not None])
        ledger.close_tick()
        if not self.done:
            self._open_tick(ledger.current_totals)

    def run_to_end(self) -> Ledger:
        """Simulate the remaining ticks with the bids of `agent_runners` only."""
        while not self.done:
            self.step(self.collect_bids())
        return self.ledger

    def get_outcomes(self, columns: Int64Array | slice = slice(None)) -> CampaignOutcomes:
        """Return the cumulative totals of the seats in `columns`."""
        sums = self.ledger.sums[self.tick]
        totals = (
            sums[row, columns] for row in (rows.SPEND, rows.CONVERSIONS, rows.EXPECTED_CONVERSIONS)
        )
        target_cpa = self.all_seats.target_cpa[columns]
        return CampaignOutcomes(self.ledger.budget[columns], target_cpa, *totals)

    def check_not_done(self) -> None:
        """Raise a `BidarenaError` if no tick remains."""
        if self.done:
            raise BidarenaError("The day has ended. Call `reset()` before the next `step()`.")

    def _make_runners(self, binding: AgentBinding) -> list[AgentRunner]:
        """Create one runner, or one per day if the agent's input shapes depend on the day."""
        agent, name, columns = binding
        inputs, days = AgentInputs.from_agent(agent, name), self.day_index[columns]
        if not inputs.requires_single_day or (days == days[0]).all():
            return [AgentRunner(agent, name, inputs, self.select_seats(columns))]
        return [
            AgentRunner(copy_agent(agent, name, copy_closures=True), name, inputs, seats)
            for seats in (self.select_seats(columns[days == day]) for day in np.unique(days))
        ]


@kernel
def _enter_bids(
    columns: Int64Array,
    amounts: Float64Array,
    is_per_impression: bool,
    budget_left: Float64Array,
    min_budget: Float64Array,
    totals: Float64Array,
    factors: Float32Array,
) -> None:
    """Write a `BidBatch` to `totals` and `factors`, except for seats below `min_budget`."""
    for index in range(len(columns)):
        seat, amount = columns[index], amounts[index]
        if budget_left[seat] < min_budget[seat]:
            continue
        value = totals[rows.MEAN_VALUE, seat]
        if is_per_impression:
            factors[seat] = 1
            totals[rows.MULTIPLIER, seat] = amount / value if value > 0 else 0.0
            totals[rows.MEAN_BID, seat] = amount
        else:
            factors[seat] = amount
            totals[rows.MULTIPLIER, seat] = amount
            totals[rows.MEAN_BID, seat] = amount * value
