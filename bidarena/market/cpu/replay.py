"""Exact replay: each seat bids alone against the recorded bids of its opponents."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import float32, int32, uint64
from numpy.typing import NDArray

from bidarena.market import impressions, totals
from bidarena.market.agent import BidBatch
from bidarena.market.arrays import Float32Array, Float64Array, Int64Array
from bidarena.market.cpu import response
from bidarena.market.cpu.jit import borrow_array, inline, kernel
from bidarena.market.impressions import Impressions
from bidarena.market.observation import Seats, make_seat_keys
from bidarena.market.random import RandomStream, fold_in
from bidarena.market.recorded_day import RecordedDay, find_rank, get_competing_bid, select_contested
from bidarena.market.simulator import AgentBinding, Simulator

# The recorder arrays and row that the kernel gets for a seat without a recorder.
_NO_RECORD = (np.empty((4, 1, 0), float32), np.empty((3, 1, 0), np.int8), 0)


class ReplaySimulator(Simulator):
    """Replays seats of recorded days, each independently of the others.

    Column c replaces the recorded bids of row `rows[c]` of `days[day_index[c]]`, and has that row's
    budget times `budget_scale`. All `days` must have the same number of ticks.
    """

    def __init__(
        self,
        days: Sequence[RecordedDay],
        day_index: Int64Array,
        rows: Int64Array,
        bindings: Sequence[AgentBinding],
        budget_scale: float = 1.0,
    ) -> None:
        self._days, self._rows = days, rows
        seat_days = [days[index] for index in day_index.tolist()]
        self._campaigns = list(zip(seat_days, rows.tolist(), strict=True))
        self._tie_break_keys = [day.id.get_key(RandomStream.TIE_BREAKS) for day in seat_days]
        advertiser, category, budget, target_cpa = (
            np.array([getattr(day, field)[row] for day, row in self._campaigns])
            for field in ("advertiser", "category", "budget", "target_cpa")
        )
        keys = np.array([make_seat_keys(day.id, row + 1)[row] for day, row in self._campaigns])
        columns, scale = np.arange(len(rows)), np.array([day.market_scale for day in seat_days])
        seats = Seats(columns, advertiser, category, budget * budget_scale, target_cpa, keys, scale)
        super().__init__(len(days[0].ticks), seats, day_index, bindings)

    def get_impressions(self, seats: Seats) -> Impressions:
        day, rows = self._days[self.day_index[seats.columns[0]]], self._rows[seats.columns]
        tick = day.ticks[self.tick]
        if (logged_sigmas := tick.sigmas) is not None:
            return Impressions(tick.values, rows, lambda indices, _: logged_sigmas[indices])
        return Impressions(tick.values, rows, day.response.get_sigma_source(self.tick))

    def _open_tick(self, tick_totals: Float64Array) -> None:
        ticks = [(day.ticks[self.tick], row) for day, row in self._campaigns]
        tick_totals[totals.VOLUME] = [len(tick.seen) for tick, _ in ticks]
        tick_totals[totals.MEAN_VALUE] = [tick.mean_value[row] for tick, row in ticks]

    def _settle_tick(
        self, tick_totals: Float64Array, multipliers: Float32Array, batches: list[BidBatch]
    ) -> None:
        impression_bids: dict[int, Float32Array] = {}
        for seats, _, bids in batches:
            assert bids is not None
            impression_bids.update(zip(seats.columns.tolist(), bids, strict=True))
        records = {
            column: (recorder.float_fields, recorder.flags, row)
            for recorder in self.recorders
            for row, column in enumerate(recorder.columns.tolist())
        }
        tick_index, budget_left = self.tick, self.ledger.budget_left
        for column, (day, row) in enumerate(self._campaigns):
            assert day.rule is not None
            tick, model = day.ticks[tick_index], day.response
            values = tick.values[row]
            _replay_tick(
                row, values, impression_bids.get(column, values), multipliers[column],
                budget_left[column], tick.bids, tick.bidders, tick.seen, tick.known,
                tick.leave_one_out_costs[row], day.rule.first_price, tick_index,
                self._tie_break_keys[column], model.keys, model.sigma_level, model.bias,
                tick_totals, column, *records.get(column, _NO_RECORD),
            )  # fmt: skip


@inline
def _replay_auction(
    seat: int,
    bid: float32,
    i: int,
    bids: Float32Array,
    bidders: NDArray[int32],
    first_price: bool,
    tie_break_key: uint64,
) -> tuple[int, Any, Any, Any]:
    """Rerun the auction of impression `i`, with `bid` in place of the recorded bid of `seat`.

    Returns:
        The slot won, or the slot count for a loss; the slot's price; the least winning cost; and
        the least winning cost without the seat's bid.
    """
    slots, recorded_rank = len(bidders) - 1, find_rank(bidders, seat, i)
    slot, is_tied = 0, False
    for k in range(slots):
        slot += get_competing_bid(bids, recorded_rank, k, i) > bid
        is_tied |= get_competing_bid(bids, recorded_rank, k, i) == bid
    while is_tied and slot < slots and get_competing_bid(bids, recorded_rank, slot, i) == bid:
        opponent_rank = slot + (slot >= recorded_rank)
        opponent, key = bidders[opponent_rank, i], fold_in(tie_break_key, i)
        # A recorded tie keeps its order, because a log's ties were not broken by `tie_break_key`.
        if recorded_rank <= slots and bids[recorded_rank, i] == bid:
            wins_tie = recorded_rank < opponent_rank
        else:
            wins_tie = bool(fold_in(key, seat) > fold_in(key, opponent))
        if opponent < 0 or wins_tie:
            break
        slot += 1
    slot = slot if bid > 0 else slots
    cost_without_seat = get_competing_bid(bids, recorded_rank, slots, i)
    cost = max(min(bid, get_competing_bid(bids, recorded_rank, slots - 1, i)), cost_without_seat)
    price = bid if first_price else get_competing_bid(bids, recorded_rank, slot, i)
    return slot, price, cost, cost_without_seat


@kernel
def _replay_tick(
    seat: int,
    values: Float32Array,
    base_bids: Float32Array,
    multiplier: float32,
    budget_left: float,
    bids: Float32Array,
    bidders: NDArray[int32],
    exposed_counts: NDArray[np.int8],
    logged_conversions: NDArray[int32],
    cost_sum: float,
    first_price: bool,
    tick: int,
    tie_break_key: uint64,
    keys: NDArray[uint64],
    sigma_level: Float32Array,
    bias: Float32Array,
    tick_totals: Float64Array,
    column: int,
    numbers: Float32Array,
    flags: NDArray[np.int8],
    row: int,
) -> None:
    """Replay one tick in which `seat` bids `multiplier` x `base_bids`.

    `cost_sum` is the sum of the tick's least winning costs without the seat. The results go into
    `column` of `tick_totals`, and into `row` of a recorder's `numbers` and `flags`.
    """
    bids, bidders = borrow_array(bids), borrow_array(bidders)
    slots, volume = len(bidders) - 1, len(values)
    if volume == 0:
        return
    tie_break_key = fold_in(tie_break_key, tick)
    _, conversion_key, sigma_key = response.derive_tick_keys(keys, tick)
    contested, converted = np.empty(volume, np.uint32), np.zeros(volume, np.bool_)
    contested_count = 0
    if multiplier > 0:
        contested_count = select_contested(base_bids, multiplier, bids[slots + 1], contested)
    stop, wins, spend, expected_conversions, conversions = volume, 0, 0.0, 0.0, 0
    for index in range(contested_count):
        i = contested[index]
        slot, price, cost, cost_without_seat = _replay_auction(
            seat, base_bids[i] * multiplier, i, bids, bidders, first_price, tie_break_key
        )
        is_won, is_billed = slot < slots, slot < min(exposed_counts[i], slots)
        if is_won & (spend + price > budget_left):
            stop = int(i)
            break
        cost_sum += np.float64(cost) - cost_without_seat
        wins += is_won
        spend += price * is_billed
        value = values[i] * is_billed
        expected_conversions += value
        uniform = response.sample_conversion_uniform(conversion_key, int(i), seat)
        outcome: Any = response.sample_conversion(
            uniform, value, sigma_key, int(i), seat, sigma_level[seat], bias[seat]
        )
        for k in range(len(logged_conversions)):
            logged = logged_conversions[k, i]  # 2 x advertiser + converted, or -1.
            outcome = is_billed & (logged & 1 == 1) if logged >> 1 == seat else outcome
        converted[i] = outcome
        conversions += outcome
    tick_totals[totals.WINS, column], tick_totals[totals.SPEND, column] = wins, spend
    tick_totals[totals.EXPECTED_CONVERSIONS, column] = expected_conversions
    tick_totals[totals.CONVERSIONS, column] = conversions
    tick_totals[totals.LEAST_WINNING_COST, column] = cost_sum / volume

    record_width = numbers.shape[2]
    for j in range(record_width):
        impression = j * volume // record_width
        bid = base_bids[impression] * multiplier if impression < stop else float32(0)
        slot, price, cost, _cost_without_seat = _replay_auction(
            seat, bid, impression, bids, bidders, first_price, tie_break_key
        )
        numbers[impressions.RECORD_VALUES, row, j] = values[impression]
        numbers[impressions.RECORD_BIDS, row, j] = bid
        numbers[impressions.RECORD_LEAST_WINNING_COST, row, j] = cost
        if slot < slots:
            numbers[impressions.RECORD_PRICE, row, j] = price
            flags[impressions.RECORD_SLOT, row, j] = slot + 1
            flags[impressions.RECORD_EXPOSED, row, j] = slot < exposed_counts[impression]
            flags[impressions.RECORD_CONVERTED, row, j] = converted[impression]
