"""The second pass over raw logs, which builds each period's recorded day and trajectories."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy import float32, int32, uint64
from numpy.typing import NDArray

from bidarena.data.formats.auctionnet.parse import STATE_COLUMNS, Period, RawLogReader
from bidarena.data.log_format import DayMetadata, ImportedItem
from bidarena.data.tabular.schema import DUPLICATE_HINT, TRUNCATION_HINT
from bidarena.data.trajectories import build_trajectory_table, extract_ledger_columns
from bidarena.errors import BidarenaError
from bidarena.market import totals
from bidarena.market.arrays import Float32Array, Float64Array, Int64Array, make_readonly
from bidarena.market.auctionnet_tables import AUCTIONNET_TICKS
from bidarena.market.cpu.jit import kernel
from bidarena.market.cpu.ranking import rank_bids
from bidarena.market.ledger import Ledger, compute_min_budget
from bidarena.market.mechanism import PositionRule
from bidarena.market.observation import Seats
from bidarena.market.random import DayId, RandomStream, generate_random_bits, to_uniform_array
from bidarena.market.recorded_day import RecordedTick
from bidarena.market.scenario import Scenario

_CATEGORY, _BUDGET, _TARGET_CPA, _BUDGET_LEFT, _IS_END = range(len(STATE_COLUMNS))
_SPEND_TOLERANCE = 0.05  # The relative difference between logged spend and the budgets' decrease.
_MIN_PRICE_AGREEMENT = 0.95  # The fraction of impressions whose prices the bids must reproduce.

type _States = dict[int, Float64Array]  # For each tick, `STATE_COLUMNS` as [seat, column].


def assemble_day(reader: RawLogReader, period: Period) -> Iterator[ImportedItem]:
    """Yield the recorded ticks of `period`, then its metadata, and then its trajectories."""
    seats, states = _extract_campaigns(period)
    tick_count, reach, rule = _infer_rules(period, states)
    seat_indices = np.full(seats.advertiser[-1] + 1, -1)
    seat_indices[seats.advertiser] = seats.columns
    ledger, agreement_count = Ledger(tick_count, seats.budget), 0
    for tick in range(tick_count):
        rows = reader.pop_rows(period, tick)
        recorded, match_count = _assemble_tick(rows, seat_indices, ledger, reach, rule, period)
        agreement_count += match_count
        ledger.close_tick()
        yield recorded
    # A log of only some advertisers, or of another mechanism, does not reproduce its prices.
    if agreement_count < _MIN_PRICE_AGREEMENT * ledger.sums[-1, totals.VOLUME, 0]:
        rule = None
    campaigns = (seats.advertiser, seats.category, seats.budget, seats.target_cpa)
    yield DayMetadata(period.number, *campaigns, reach, rule)

    last_tick = max(states)
    spend = ledger.sums[last_tick, totals.SPEND].sum()
    decrease = (seats.budget - states[last_tick][:, _BUDGET_LEFT]).sum()
    if abs(spend - decrease) > _SPEND_TOLERANCE * decrease + 1e-4 * seats.budget.sum():
        raise BidarenaError(
            f"{period}: the spend before tick {last_tick} is {spend:,.2f}, but `remainingBudget` "
            f"decreases by {decrease:,.2f}. Impressions may be missing."
        )
    columns = extract_ledger_columns(ledger, seats, period.number)
    budget_left, done = (columns[name].reshape(-1, tick_count) for name in ("budget_left", "done"))
    for tick, state in states.items():  # Keep the log's values, as its minimum budget may differ.
        budget_left[:, tick] = state[:, _BUDGET_LEFT] / seats.budget
        done[:, tick] = state[:, _IS_END]
    yield build_trajectory_table(columns)


def _extract_campaigns(period: Period) -> tuple[Seats, _States]:
    """Return the seats and their states, after checking that every tick includes every seat."""
    advertisers = np.unique(np.concatenate(list(period.advertisers.values())))
    states: _States = {}
    for tick, present in sorted(period.advertisers.items()):
        if len(present) < len(advertisers):
            absent = np.setdiff1d(advertisers, present)
            problem = f"has no rows for advertiser {absent[0]}"
            raise BidarenaError(f"{period}, tick {tick} {problem}. {TRUNCATION_HINT}")
        states[tick] = period.states[tick]
        constants = next(iter(states.values()))[:, :_BUDGET_LEFT]
        if len(changes := np.argwhere(states[tick][:, :_BUDGET_LEFT] != constants)):
            seat, column = changes[0]
            subject = f"`{STATE_COLUMNS[column]}` of advertiser {advertisers[seat]}"
            raise BidarenaError(f"{period}: {subject} must not change, but does at tick {tick}.")
    category, budget, target_cpa = constants.T.copy()
    columns, keys = np.arange(len(advertisers)), np.zeros(len(advertisers), uint64)
    scale = np.zeros((len(advertisers), 2))  # No agent observes these seats.
    campaigns = (category.astype(np.int64), budget, target_cpa)
    return Seats(columns, advertisers, *campaigns, keys, scale), states


def _infer_rules(period: Period, states: _States) -> tuple[int, Float64Array, PositionRule | None]:
    """Return the tick count, the slots' reach and the auction: the metadata's, or AuctionNet's."""
    last_tick = max(states)
    if metadata := period.metadata:
        if last_tick >= metadata.ticks or period.slot_count > len(metadata.reach):
            raise BidarenaError(
                f"{period} has more ticks or slots than its metadata states: tick {last_tick} and "
                f"slot {period.slot_count}, with `ticks` {metadata.ticks} and "
                f"{len(metadata.reach)} slots."
            )
        rule = PositionRule(**metadata.rule) if metadata.rule else None
        return metadata.ticks, np.array(metadata.reach), rule
    # `isEnd` is also 1 for an exhausted budget, so it proves the end only if some budget remains.
    budget, budget_left = states[last_tick][:, [STATE_COLUMNS.index("budget"), _BUDGET_LEFT]].T
    has_budget = (budget_left >= compute_min_budget(budget)).any()
    is_complete = has_budget or last_tick + 1 >= AUCTIONNET_TICKS
    if not (is_complete and states[last_tick][:, _IS_END].all()):
        raise BidarenaError(f"{period} stops early, at tick {last_tick}. {TRUNCATION_HINT}")
    if missing_ticks := set(range(last_tick)) - states.keys():
        raise BidarenaError(f"{period} has no rows for tick {min(missing_ticks)}.")
    scenario = Scenario(slots=max(period.slot_count, 3))
    # The reserve depends on the unit of money. No price is below it, and a lowest price that
    # several impressions share is the reserve itself.
    is_shared = period.min_price_rows > len(budget)
    reserve = period.min_price if is_shared else min(period.min_price, scenario.reserve)
    return last_tick + 1, scenario.reach, PositionRule(scenario.slots, reserve)


def _assemble_tick(
    rows: NDArray[Any],
    seat_indices: Int64Array,
    ledger: Ledger,
    reach: Float64Array,
    rule: PositionRule | None,
    period: Period,
) -> tuple[RecordedTick, int]:
    """Write the totals of `rows` to the ledger's current tick.

    Returns:
        The recorded tick, and the number of impressions whose bids reproduce the logged prices.
    """
    seat_count, slot_count, tick, sums = (
        len(ledger.budget),
        len(reach),
        ledger.tick,
        ledger.current_totals,
    )
    volume, impression_indices = _index_impressions(rows["impression"])
    if len(rows) != seat_count * volume:
        is_short = len(rows) < seat_count * volume
        raise BidarenaError(
            f"{period}, tick {tick} has {len(rows):,} rows for {seat_count} advertisers and "
            f"{volume:,} impressions. {TRUNCATION_HINT if is_short else DUPLICATE_HINT}"
        )
    values, sigmas, bids = seat_arrays = np.full((3, seat_count, volume), -1, float32)
    winners, outcomes = slot_arrays = np.full((2, slot_count, volume), -1, int32)
    least_costs, costs = np.zeros(volume, float32), np.zeros((slot_count, volume), float32)
    duplicate = _scatter_rows(
        rows, seat_indices, impression_indices, seat_arrays, slot_arrays, costs, least_costs, sums
    )
    if duplicate >= 0:
        cell = "advertiser {0[advertiser]} at `pvIndex` {0[impression]}".format(rows[duplicate])
        raise BidarenaError(f"{period}, tick {tick} has two rows for {cell}.")
    value_sum = sums[totals.MEAN_VALUE]
    np.divide(sums[totals.MEAN_BID], value_sum, out=sums[totals.MULTIPLIER], where=value_sum > 0)
    sums[[totals.MEAN_BID, totals.MEAN_VALUE, totals.LEAST_WINNING_COST]] /= max(volume, 1)
    sums[totals.VOLUME] = volume

    key = DayId(0, period.number).get_key(RandomStream.LOG_IMPORT)
    top_bids, bidders = _rank_logged_bids(make_readonly(bids), winners, rule, key, tick)
    prices = top_bids[:slot_count] if rule and rule.first_price else top_bids[1:-1]
    tolerance = min(1e-6, 1e-4 * sums[totals.LEAST_WINNING_COST].max())
    agrees = ((winners < 0) | np.isclose(prices, costs, rtol=1e-3, atol=tolerance)).all(axis=0)
    agrees &= np.isclose(top_bids[slot_count], least_costs, rtol=1e-3, atol=tolerance)

    # The user's scan depth includes the last exposed ad, and excludes the first unexposed ad after
    # it. An unsold slot is sampled at its conditional exposure probability.
    depth = np.zeros(volume, np.int8)
    uniforms = to_uniform_array(generate_random_bits(key, slot_count, volume, tick * slot_count))
    for slot, previous_reach in enumerate([1, *reach[:-1]]):
        is_sampled = uniforms[slot] * previous_reach < reach[slot]
        is_reached = np.where(winners[slot] >= 0, outcomes[slot] >= 0, is_sampled)
        depth += (depth == slot) & (is_reached | (outcomes[slot:] >= 0).any(axis=0))
    means = sums[totals.MEAN_VALUE].copy()
    recorded = RecordedTick(values, means, top_bids, bidders, least_costs, depth, outcomes, sigmas)
    return recorded, int(agrees.sum())


def _rank_logged_bids(
    bids: Float32Array, winners: NDArray[int32], rule: PositionRule | None, key: uint64, tick: int
) -> tuple[Float32Array, NDArray[int32]]:
    """Return a `RecordedTick`'s `bids` and `bidders`, with ties broken as in `winners`."""
    slot_count, volume = winners.shape
    top_bids = np.empty((slot_count + 2, volume), float32)
    bidders = np.empty((slot_count + 1, volume), int32)
    # Pass the bids as values with a multiplier of 1, so no seat has a row of direct bids.
    bid_rows, multipliers = np.full(len(bids), -1), np.ones(len(bids), float32)
    reserve = float(rule.reserve) if rule else 0.0
    rank_bids(bids, bids, bid_rows, multipliers, 0, reserve, key, tick, bidders, top_bids)
    for slot, winner in enumerate(winners):
        for rank in range(slot + 1, slot_count + 1):
            swap = (bidders[rank] == winner) & (winner >= 0) & (top_bids[rank] == top_bids[slot])
            bidders[slot, swap], bidders[rank, swap] = bidders[rank, swap], bidders[slot, swap]
    return top_bids, bidders


def _index_impressions(numbers: NDArray[np.uint32]) -> tuple[int, Int64Array]:
    """Return the count of distinct `numbers`, and the rank of each among those."""
    if len(numbers) and np.ptp(numbers) < len(numbers):  # The usual dense case needs no sort.
        offsets = (numbers - numbers.min()).astype(np.int64)
        is_used = np.bincount(offsets) > 0
        return int(is_used.sum()), (is_used.cumsum() - 1)[offsets]
    distinct_numbers, indices = np.unique(numbers, return_inverse=True)
    return len(distinct_numbers), indices


@kernel
def _scatter_rows(
    rows: NDArray[Any],
    seat_indices: Int64Array,
    impression_indices: Int64Array,
    seat_arrays: Float32Array,
    slot_arrays: NDArray[int32],
    costs: Float32Array,
    least_costs: Float32Array,
    sums: Float64Array,
) -> int:
    """Copy the packed `rows` of one tick to dense arrays, and add them to `sums`.

    Args:
        rows: The rows, in any order.
        seat_indices: The seat of each advertiser number.
        impression_indices: The impression of each row.
        seat_arrays: Receives the values, sigmas and bids, as [3, seat, impression].
        slot_arrays: Receives the winners and `RecordedTick.known`, as [2, slot, impression].
        costs: Receives the prices, as [slot, impression].
        least_costs: Receives each impression's least winning cost.
        sums: The tick's ledger totals. The rows that are means receive sums.

    Returns:
        The index of a row that repeats an advertiser and impression, or -1.
    """
    values, sigmas, bids = seat_arrays[0], seat_arrays[1], seat_arrays[2]
    winners, outcomes, order = slot_arrays[0], slot_arrays[1], np.full(values.size, -1, int32)
    for index in range(len(rows)):
        cell = impression_indices[index] * len(values) + seat_indices[rows[index]["advertiser"]]
        if order[cell] >= 0:
            return index
        order[cell] = index
    for row_index in order:  # A fixed order makes the sums independent of the file's row order.
        row, i = rows[row_index], impression_indices[row_index]
        seat, least_costs[i] = seat_indices[row["advertiser"]], row["least_winning_cost"]
        values[seat, i], sigmas[seat, i], bids[seat, i] = row["value"], row["sigma"], row["bid"]
        sums[totals.MEAN_VALUE, seat] += row["value"]
        sums[totals.MEAN_BID, seat] += row["offered_bid"]
        sums[totals.LEAST_WINNING_COST, seat] += row["least_winning_cost"]
        sums[totals.WINS, seat] += row["won"]
        if row["exposed"]:
            sums[totals.SPEND, seat] += row["cost"]
            sums[totals.EXPECTED_CONVERSIONS, seat] += row["value"]
            sums[totals.CONVERSIONS, seat] += row["converted"]
        if row["slot"]:
            slot = np.int64(row["slot"]) - 1
            winners[slot, i], costs[slot, i] = seat, row["cost"]
            outcomes[slot, i] = 2 * seat + row["converted"] if row["exposed"] else -1
    return -1
