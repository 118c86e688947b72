"""Live markets, in which every seat bids and a mechanism clears every impression."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bidarena.market.agent import BidBatch
from bidarena.market.arrays import Float32Array, Float64Array, Int64Array, make_readonly
from bidarena.market.cpu.ranking import BidTable
from bidarena.market.cpu.response import ResponseModel
from bidarena.market.cpu.settlement import settle_auctions
from bidarena.market.day import Day
from bidarena.market.impressions import Impressions, OutcomeRecorder, record_outcomes
from bidarena.market.mechanism import Auctions
from bidarena.market.mechanism_runner import MechanismRunner, ValidatedAllocation
from bidarena.market.observation import Seats, make_seat_keys
from bidarena.market.random import DayId, RandomStream
from bidarena.market.scenario import Scenario
from bidarena.market.simulator import AgentBinding, Simulator
from bidarena.market.totals import CONVERSIONS, EXPECTED_CONVERSIONS, MEAN_VALUE, SPEND, VOLUME
from bidarena.market.traffic import DayTraffic

# The number of bids in one call to the mechanism. Larger batches need fewer calls. Smaller batches
# waste less work when a budget is exhausted and the rest of the batch is cleared again.
_BATCH_BIDS = 300_000
_MIN_BATCH_SIZE = 512  # In impressions. The batch size is a multiple of this.

# Pairs of advertiser indices and their bids, with shape [advertiser, impression].
_ImpressionBids = list[tuple[Int64Array, Float32Array]]


class DayState(NamedTuple):
    """The state that all markets on the same day share."""

    traffic: Any  # A `DayTraffic`, or a `PageTraffic` in a page market.
    response: ResponseModel
    tie_break_key: np.uint64


class LiveSimulator(Simulator):
    """Simulates one market for each of `days`. Markets on the same day share its traffic.

    A seat's column is market index x advertiser count + advertiser index. `budgets` has shape
    [market, advertiser], and defaults to the scenario's budgets.
    """

    def __init__(
        self,
        scenario: Scenario,
        mechanism: MechanismRunner,
        days: Sequence[DayId],
        bindings: Sequence[AgentBinding],
        budgets: Float64Array | None = None,
    ) -> None:
        self.scenario, self.days, self._mechanism = scenario, days, mechanism
        mechanism.check_scenario(scenario)
        seat_count = scenario.advertisers
        day_indices = {day: index for index, day in enumerate(dict.fromkeys(days))}
        scenario.check_size(len(days), len(day_indices))
        self._unique_states = [self._make_day_state(day) for day in day_indices]
        self.day_states = [self._unique_states[day_indices[day]] for day in days]
        self._no_bid_rows = np.full(seat_count, -1)
        self._batch_size = _MIN_BATCH_SIZE * max(1, _BATCH_BIDS // seat_count // _MIN_BATCH_SIZE)
        # For each market: the recorders of its seats, with each advertiser's record row or -1.
        self._market_recorders: list[list[tuple[OutcomeRecorder, Int64Array]]] = [[] for _ in days]

        columns = np.arange(len(days) * seat_count)
        market, advertiser = np.divmod(columns, seat_count)
        day_index = np.array([day_indices[day] for day in days])[market]
        seat_keys = np.array([make_seat_keys(day, seat_count) for day in day_indices])
        budget = scenario.budget[advertiser] if budgets is None else budgets.flatten()
        campaigns = (scenario.category[advertiser], budget, scenario.target_cpa[advertiser])
        scale = np.full((len(columns), 2), scenario.market_scale)
        seats = Seats(columns, advertiser, *campaigns, seat_keys[day_index, advertiser], scale)
        super().__init__(scenario.ticks, seats, day_index, bindings)
        for recorder in self.recorders:
            self._register_recorder(recorder)

    def add_recorder(self, columns: Int64Array) -> OutcomeRecorder:
        """Record every impression of each tick for the seats in `columns`, which share a day."""
        self.recorders.append(recorder := OutcomeRecorder(columns, None))
        self._register_recorder(recorder)
        return recorder

    def get_impressions(self, seats: Seats) -> Impressions:
        traffic, response, _ = self._unique_states[self.day_index[seats.columns[0]]]
        return Impressions(traffic.values, seats.advertiser, response.get_sigma_source(self.tick))

    def run_day(self) -> list[Day]:
        """Run the remaining ticks with the bound agents only, and return each market's result."""
        ledger, scenario = self.run_to_end(), self.scenario
        names = np.full(len(ledger.budget), "", object)
        weights = np.full(len(names), None)
        for runner in self.agent_runners:
            names[runner.seats.columns] = runner.name
            weights[runner.seats.columns] = runner.weights
        sums, market_columns = ledger.sums[-1], self.all_seats.columns.reshape(len(self.days), -1)
        return [
            Day(
                ledger.budget[columns],
                scenario.target_cpa.copy(),
                sums[SPEND, columns],
                sums[CONVERSIONS, columns].astype(np.int64),
                sums[EXPECTED_CONVERSIONS, columns],
                day,
                scenario.name,
                self._mechanism.name,
                tuple(names[columns]),
                tuple(weights[columns]),
                ledger.get_history(columns, ledger.tick),
            )
            for day, columns in zip(self.days, market_columns, strict=True)
        ]

    def _make_day_state(self, day: DayId) -> DayState:
        response = ResponseModel(self.scenario.advertisers, self.scenario.reach, day)
        return DayState(self._make_traffic(day), response, day.get_key(RandomStream.TIE_BREAKS))

    def _make_traffic(self, day: DayId) -> Any:
        model, settings = self.scenario.traffic_model, self.scenario.traffic_settings
        return DayTraffic(model, settings, self.scenario.max_volume, day)

    def _register_recorder(self, recorder: OutcomeRecorder) -> None:
        seat_count = self.scenario.advertisers
        rows = np.full((len(self.days), seat_count), -1)
        rows.flat[recorder.columns] = np.arange(len(recorder.columns))
        for market in set((recorder.columns // seat_count).tolist()):
            self._market_recorders[market].append((recorder, rows[market].copy()))

    def _open_tick(self, totals: Float64Array) -> None:
        tick, seat_count = self.tick, self.scenario.advertisers
        for state in self._unique_states:
            state.traffic.load_tick(tick)
        for market, state in enumerate(self.day_states):
            columns = slice(market * seat_count, (market + 1) * seat_count)
            totals[VOLUME, columns] = state.traffic.volume
            totals[MEAN_VALUE, columns] = state.traffic.mean_value

    def _settle_tick(
        self, totals: Float64Array, multipliers: Float32Array, batches: list[BidBatch]
    ) -> None:
        seat_count = self.scenario.advertisers
        market_bids: dict[int, _ImpressionBids] = {}
        for seats, _, bids in batches:
            assert bids is not None
            for market, rows in _find_segments(seats.columns // seat_count):
                market_bids.setdefault(market, []).append((seats.advertiser[rows], bids[rows]))
        for market, state in enumerate(self.day_states):
            columns = slice(market * seat_count, (market + 1) * seat_count)
            table = self._make_bid_table(state, market_bids.get(market), multipliers[columns])
            self._clear_tick(market, state, table, totals)

    def _get_values(self, state: DayState) -> Float32Array:
        return state.traffic.values

    def _make_bid_table(
        self, state: DayState, impression_bids: _ImpressionBids | None, multipliers: Float32Array
    ) -> BidTable:
        values = self._get_values(state)
        if impression_bids is None:
            return BidTable(values, values, self._no_bid_rows, multipliers)
        advertisers, tables = zip(*impression_bids, strict=True)
        bids = tables[0] if len(tables) == 1 else make_readonly(np.concatenate(tables))
        bid_rows = self._no_bid_rows.copy()
        bid_rows[np.concatenate(advertisers)] = np.arange(len(bids))
        return BidTable(values, bids, bid_rows, multipliers)

    def _clear_tick(
        self, market: int, state: DayState, table: BidTable, totals: Float64Array
    ) -> None:
        """Clear and settle one market's tick in batches, restarting where a budget is exhausted."""
        scenario, ledger, response = self.scenario, self.ledger, state.response
        tick, volume, start = ledger.tick, table.values.shape[1], 0
        while start < volume:
            stop = min(start + self._batch_size, volume)
            auctions = Auctions(scenario, table, state.tie_break_key, tick, start, stop)
            allocation = self._mechanism.clear(auctions)
            slot_outcomes = np.empty(allocation.winners.shape, np.uint8)
            settled_count, exhausted_advertiser = settle_auctions(
                *allocation, table.values, start, tick,
                response.keys, response.reach, response.sigma_level, response.bias,
                ledger.budget_left, totals, market * scenario.advertisers, slot_outcomes,
            )  # fmt: skip
            stop = start + settled_count
            self._record_batch(market, table, allocation, slot_outcomes, start, stop)
            start = stop
            if exhausted_advertiser >= 0:
                table.multipliers[exhausted_advertiser] = 0

    def _record_batch(
        self,
        market: int,
        table: BidTable,
        allocation: ValidatedAllocation,
        slot_outcomes: NDArray[np.uint8],
        start: int,
        stop: int,
    ) -> None:
        """Record the settled impressions `start` to `stop`, the first columns of `allocation`."""
        for recorder, rows in self._market_recorders[market]:
            arrays: Any = (slot_outcomes, *allocation, *table)
            record_outcomes(recorder.float_fields, recorder.flags, rows, start, stop, *arrays)


def _find_segments(sorted_values: Int64Array) -> list[tuple[int, slice]]:
    """Return each distinct value of a sorted array, with the slice that the value occupies."""
    if sorted_values[0] == sorted_values[-1]:
        return [(int(sorted_values[0]), slice(None))]
    values, starts = np.unique(sorted_values, return_index=True)
    slices = map(slice, starts, [*starts[1:], None], strict=True)
    return list(zip(values.tolist(), slices, strict=True))
