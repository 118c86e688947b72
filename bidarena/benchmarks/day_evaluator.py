"""`DayEvaluator`: the one pipeline that runs an agent in every seat of a day."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np

from bidarena.benchmarks.oracle import OracleResult, solve_oracle
from bidarena.data.day_source import DaySource
from bidarena.market.arrays import Int64Array
from bidarena.market.cpu.replay import ReplaySimulator
from bidarena.market.outcomes import CampaignOutcomes
from bidarena.market.recorded_day import RecordedDay
from bidarena.market.simulator import AgentBinding
from bidarena.simulation.assignment import SeatAssignment

EvaluationProtocol = Literal["live", "replay", "threshold"]
_MAX_LIVE_SEAT_TICKS = 1_000_000  # The limit on seats x ticks in one batch of live markets.


class DayEvaluator:
    """Evaluates agents and the oracle on one day, which is recorded lazily and at most once.

    Args:
        source: The source of the day.
        day: The day's index in `source`. Except under `live`, it may be the recorded day itself.
    """

    def __init__(self, source: DaySource, day: int | RecordedDay) -> None:
        self._source, self._day = source, day
        self._days_by_protocol: dict[str, RecordedDay] = {}

    @cached_property
    def _recorded_day(self) -> RecordedDay:
        day = self._day
        return day if isinstance(day, RecordedDay) else self._source.get_recorded_day(day)

    def get_recorded_day(self, protocol: str) -> RecordedDay:
        """Return the recorded day, converted to the rules of `protocol`."""
        if protocol not in self._days_by_protocol:
            self._days_by_protocol[protocol] = self._recorded_day.adapt_to_protocol(protocol)
        return self._days_by_protocol[protocol]

    def get_seats(self, protocol: str) -> Int64Array:
        """Return the advertiser number of each campaign, in the order of the outcomes."""
        if protocol == "live":
            return np.arange(self._source.seat_count)
        return self.get_recorded_day(protocol).advertiser

    def run_oracle(self, protocol: str, budget_scale: float) -> OracleResult:
        """Solve each seat's hindsight optimum. Under `live`, it is that of `replay`."""
        return solve_oracle(self.get_recorded_day(protocol), budget_scale)

    def run_agent(
        self, agent: SeatAssignment, protocol: str, budget_scale: float
    ) -> CampaignOutcomes:
        """Run a copy of `agent` in each seat independently, with that seat's budget scaled.

        Unless the agent declares `independent_rows`, the seats run one after another, because
        the other rows of a batch would reveal its opponents' values.
        """
        row_count = len(self.get_seats(protocol))
        batch_size = row_count if agent.has_independent_rows else 1
        if protocol == "live":
            assert self._source.market is not None
            seat_ticks = row_count * self._source.market.scenario.ticks
            batch_size = min(batch_size, max(1, _MAX_LIVE_SEAT_TICKS // seat_ticks))
        batches = np.split(np.arange(row_count), range(batch_size, row_count, batch_size))
        return CampaignOutcomes.concatenate(
            [self._run_batch(agent, protocol, budget_scale, rows) for rows in batches]
        )

    def replay_day(
        self,
        bindings: Sequence[AgentBinding],
        protocol: str,
        budget_scale: float = 1.0,
        rows: Int64Array | None = None,
    ) -> ReplaySimulator:
        """Replay the seats in `rows`, by default all, and return the finished simulator."""
        day = self.get_recorded_day(protocol)
        rows = np.arange(len(day.budget)) if rows is None else rows
        simulator = ReplaySimulator([day], np.zeros_like(rows), rows, bindings, budget_scale)
        simulator.run_to_end()
        return simulator

    def _run_batch(
        self, agent: SeatAssignment, protocol: str, budget_scale: float, rows: Int64Array
    ) -> CampaignOutcomes:
        """Run one copy of `agent` in `rows`. Under `live`, each row has a market of its own."""
        columns, seats = np.arange(len(rows)), self.get_seats(protocol)[rows]
        if protocol != "live":
            bindings = agent.bind_agents(columns, seats)
            return self.replay_day(bindings, protocol, budget_scale, rows).get_outcomes(columns)
        market = self._source.market
        assert market is not None and isinstance(self._day, int)
        columns = columns * market.scenario.advertisers + seats
        days, bindings = (
            [market.get_day_id(self._day)] * len(rows),
            agent.bind_agents(columns, seats),
        )
        simulator = market.make_seat_simulator(days, columns, bindings, budget_scale)
        simulator.run_to_end()
        return simulator.get_outcomes(columns)
