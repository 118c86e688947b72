"""Records a live day's values and top bids, so that any one seat can be replayed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import float32, int32
from numpy.typing import NDArray

from bidarena.errors import BidarenaError
from bidarena.market.agent import BidBatch
from bidarena.market.arrays import Float32Array, Float64Array, make_readonly
from bidarena.market.cpu.live import LiveSimulator
from bidarena.market.cpu.ranking import BidTable, rank_bids
from bidarena.market.cpu.response import sample_exposed_slots
from bidarena.market.mechanism import PositionRule
from bidarena.market.mechanism_runner import MechanismRunner, ValidatedAllocation
from bidarena.market.random import DayId
from bidarena.market.recorded_day import RecordedDay, RecordedTick
from bidarena.market.scenario import Scenario
from bidarena.market.simulator import AgentBinding
from bidarena.utils.text import pluralize
from bidarena.utils.validation import check_memory_limit


def check_recording_size(scenario: Scenario, day_count: int = 1) -> None:
    """Raise `BidarenaError` if `day_count` recorded days would exceed the memory limit."""
    day_bytes = scenario.impressions * (4 * scenario.advertisers + 8 * scenario.slots + 20)
    description = f"Recording {pluralize(day_count, 'day')} of this scenario"
    check_memory_limit(day_count * day_bytes, description)


def record_day(
    scenario: Scenario, mechanism: MechanismRunner, day: DayId, bindings: Sequence[AgentBinding]
) -> RecordedDay:
    """Simulate `day` in a live market, and return its recording.

    Raises:
        BidarenaError: If `scenario` is a page market, or the recording exceeds the memory limit.
    """
    if scenario.page:
        raise BidarenaError(
            f"Scenario {scenario.name!r} is a page market, which cannot be replayed: clicks depend "
            "on every ad of a page, and constraint prices on all earlier pages. Use "
            "`protocol='live'`, or the Bidding-v0 environment."
        )
    check_recording_size(scenario)
    simulator = _RecordingSimulator(scenario, mechanism, day, bindings)
    simulator.run_to_end()
    seats, response = simulator.all_seats, simulator.day_states[0].response
    campaigns = (seats.advertiser, seats.category, seats.budget, seats.target_cpa)
    rule = mechanism.get_position_rule(scenario)
    return RecordedDay(day, *campaigns, response, rule, simulator.recorded_ticks)


class _RecordingSimulator(LiveSimulator):
    """A single live market that appends each settled tick to `recorded_ticks`."""

    def __init__(
        self,
        scenario: Scenario,
        mechanism: MechanismRunner,
        day: DayId,
        bindings: Sequence[AgentBinding],
    ) -> None:
        super().__init__(scenario, mechanism, [day], bindings)
        self._rule = mechanism.get_position_rule(scenario) or PositionRule(1, scenario.reserve)
        self.recorded_ticks: list[RecordedTick] = []
        # One large allocation gets huge pages. One per tick would fault on every small page.
        self._buffer = np.empty(scenario.advertisers * scenario.impressions, float32)

    def _settle_tick(
        self, totals: Float64Array, multipliers: Float32Array, batches: list[BidBatch]
    ) -> None:
        traffic, response, _ = self.day_states[0]
        slots, volume, size = self._rule.slots, traffic.volume, traffic.values.size
        self._bids = np.empty((slots + 2, volume), float32)
        self._bidders = np.empty((slots + 1, volume), int32)
        self._least_winning_cost = np.empty(volume, float32)
        super()._settle_tick(totals, multipliers, batches)
        if size > len(self._buffer):  # A traffic model may exceed `scenario.impressions`.
            self._buffer = np.empty(size, float32)
        values = self._buffer[:size].reshape(traffic.values.shape)
        values[:], self._buffer = traffic.values, self._buffer[size:]
        exposed_counts = sample_exposed_slots(response.keys, self.tick, response.reach, volume)
        ranking = (self._bids, self._bidders, self._least_winning_cost)
        logged_conversions = np.empty((0, volume), int32)
        arrays: Any = (values, traffic.mean_value, *ranking, exposed_counts, logged_conversions)
        self.recorded_ticks.append(RecordedTick(*map(make_readonly, arrays)))

    def _record_batch(
        self,
        market: int,
        table: BidTable,
        allocation: ValidatedAllocation,
        slot_outcomes: NDArray[np.uint8],
        start: int,
        stop: int,
    ) -> None:
        super()._record_batch(market, table, allocation, slot_outcomes, start, stop)
        bidders = np.empty((len(self._bidders), stop - start), int32)
        bids = np.empty((len(self._bids), stop - start), float32)
        tie_break_key = self.day_states[0].tie_break_key
        rank_bids(*table, start, self._rule.reserve, tie_break_key, self.tick, bidders, bids)
        self._bidders[:, start:stop], self._bids[:, start:stop] = bidders, bids
        self._least_winning_cost[start:stop] = allocation.least_winning_cost[: stop - start]
