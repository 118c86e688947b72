"""The trajectory table: one row per seat and tick, with each trajectory's rows in tick order."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import ArrayLike, NDArray

from bidarena.market import totals
from bidarena.market.arrays import Float32Array, Float64Array, Int64Array
from bidarena.market.features import AUCTIONNET_FEATURES, compute_auctionnet_features
from bidarena.market.ledger import Ledger
from bidarena.market.observation import Seats

SCHEMA = pa.schema(
    {
        "day": pa.int64(),
        "advertiser": pa.int32(),
        "category": pa.int32(),
        "budget": pa.float64(),
        "target_cpa": pa.float64(),
        "policy": pa.dictionary(pa.int32(), pa.string()),
        "noise": pa.float32(),
        "tick": pa.int32(),
        **dict.fromkeys(AUCTIONNET_FEATURES, pa.float32()),
        **dict.fromkeys(("action", "reward", "expected_reward"), pa.float32()),
        "spend": pa.float64(),
        "done": pa.bool_(),
    }
)
SEAT_COLUMNS = ("advertiser", "category", "budget", "target_cpa")  # Also attributes of `Seats`.
_CAMPAIGN_COLUMNS = ("day", *SEAT_COLUMNS, "policy", "noise")
# A table whose trajectories may start after tick 0 has its row count under this metadata key,
# which distinguishes it from a table whose first ticks were filtered out.
_LATE_START_KEY = b"bidarena.late_start_row_count"

# The ledger row behind each per-tick column, and behind each feature that is a running mean.
_STEP_ROWS = {
    "action": totals.MULTIPLIER,
    "reward": totals.CONVERSIONS,
    "expected_reward": totals.EXPECTED_CONVERSIONS,
    "spend": totals.SPEND,
}
_RUNNING_MEAN_ROWS = {
    "mean_bid": totals.MEAN_BID,
    "mean_least_winning_cost": totals.LEAST_WINNING_COST,
    "mean_win_rate": totals.WIN_RATE,
    "mean_conversion_rate": totals.CONVERSION_RATE,
}


def build_trajectory_table(columns: Mapping[str, ArrayLike]) -> pa.Table:
    """Build a table with the column order and types of a dataset.

    Args:
        columns: The values of each column, with one for each trajectory and tick. `policy`
            defaults to `"logged"`, and `noise` to 0. Keys that are not columns are ignored.
            A trajectory may start after tick 0.

    Returns:
        The table.

    Raises:
        KeyError: If a required column is missing.
    """
    zeros = np.zeros_like(columns["tick"], np.int32)
    columns = {
        "policy": pa.DictionaryArray.from_arrays(zeros, ["logged"]),
        "noise": zeros,
        **columns,
    }
    arrays = [pa.array(columns[field.name]).cast(field.type, safe=False) for field in SCHEMA]
    table = pa.table(arrays, schema=SCHEMA)
    if table["tick"].to_numpy()[find_starts(table)].any():
        return table.replace_schema_metadata({_LATE_START_KEY: str(len(table))})
    return table


def extract_ledger_columns(ledger: Ledger, seats: Seats, day: Int64Array | int) -> dict[str, Any]:
    """Return the trajectory columns of a finished ledger, except `policy` and `noise`."""
    tick_count, seat_count = ledger.ticks, len(seats.columns)
    states = np.empty((len(AUCTIONNET_FEATURES), seat_count, tick_count), np.float32)
    seats = seats.select_rows(np.arange(seat_count))  # The kernel is compiled for read-only arrays.
    for tick in range(tick_count):
        states[:, :, tick] = compute_auctionnet_features(
            ledger.totals, ledger.sums, tick, seats.columns, seats.budget
        ).T
    done = ledger.budget - ledger.sums[:tick_count, totals.SPEND] < ledger.min_budget
    done[-1] = True
    return {
        "day": np.repeat(np.full(seat_count, day), tick_count),
        **{name: np.repeat(getattr(seats, name), tick_count) for name in SEAT_COLUMNS},
        "tick": np.tile(np.arange(tick_count), seat_count),
        **dict(zip(AUCTIONNET_FEATURES, map(np.ravel, states), strict=True)),
        **{name: ledger.totals[:tick_count, row].T.ravel() for name, row in _STEP_ROWS.items()},
        "done": done.T.ravel(),
    }


def find_starts(table: pa.Table) -> Int64Array:
    """Return the index of each trajectory's first row."""
    day, advertiser, tick, done = (
        table[name].to_numpy() for name in ("day", "advertiser", "tick", "done")
    )
    is_start = tick == 0
    is_start[1:] |= done[:-1] & (
        (np.diff(tick) != 1) | (np.diff(advertiser) != 0) | (np.diff(day) != 0)
    )
    is_start[:1] = True
    return np.flatnonzero(is_start)


def count_trajectories(table: pa.Table) -> int:
    return len(find_starts(table))


def validate_trajectories(table: pa.Table) -> pa.Table:
    """Return `table` cast to `SCHEMA`, after checking that its trajectories are complete.

    Raises:
        KeyError: If a column is missing.
        ValueError: If a cell is empty or invalid, or a sort or a filter has broken a trajectory.
    """
    allows_late_start = (table.schema.metadata or {}).get(_LATE_START_KEY) == b"%d" % len(table)
    metadata = {_LATE_START_KEY: str(len(table))} if allows_late_start else None
    table = table.select(SCHEMA.names).cast(SCHEMA).replace_schema_metadata(metadata)
    if incomplete_names := [name for name in SCHEMA.names if table[name].null_count]:
        raise ValueError(f"column `{incomplete_names[0]}` must have no empty cells.")
    tick, done = table["tick"].to_numpy(), table["done"].to_numpy()
    is_start = tick == 0
    if allows_late_start:
        is_start[find_starts(table)] = True
    is_consecutive = is_start[1:] | (np.diff(tick) == 1)
    is_last = np.append(is_start[1:], True)
    if not (len(tick) and is_start[0] and is_consecutive.all() and done[is_last].all()):
        raise ValueError("in each trajectory, `tick` must count up from 0 until `done` is true.")
    return table


def write_trajectory_table(table: pa.Table, sink: Path | pa.NativeFile) -> None:
    """Write `table` as Parquet, with dictionary encoding for the columns whose values repeat."""
    float_names = (field.name for field in SCHEMA if pa.types.is_floating(field.type))
    varying = [name for name in float_names if name not in _CAMPAIGN_COLUMNS]
    repeating = [name for name in SCHEMA.names if name not in varying]
    pq.write_table(
        table, sink, compression="zstd", use_dictionary=repeating, use_byte_stream_split=varying
    )


@dataclass(frozen=True)
class Trajectories:
    """Trajectories as arrays. Shorter trajectories are padded with 0, and with True in `done`.

    Attributes:
        day: The day's number, with shape [trajectory], like every attribute down to `first_tick`.
        advertiser: The advertiser's number.
        category: The advertiser's category.
        budget: The campaign's budget.
        target_cpa: The campaign's target cost per conversion.
        policy: The name of the behavior policy, or `"logged"` for an imported trajectory.
        noise: The level of the noise on the behavior policy's bids.
        length: The number of ticks before any padding.
        first_tick: The tick of the first row, which has index 0 in the arrays below.
        state: AuctionNet's features at the start of each tick, with shape [trajectory, tick, 16].
        action: The bid multiplier, with shape [trajectory, tick], like the remaining attributes.
        reward: The tick's conversions.
        expected_reward: The tick's expected conversions.
        spend: The tick's spend.
        done: True in the last tick, and in every tick that starts with the budget exhausted.
    """

    day: Int64Array
    advertiser: NDArray[np.int32]
    category: NDArray[np.int32]
    budget: Float64Array
    target_cpa: Float64Array
    policy: NDArray[np.object_]
    noise: Float32Array
    length: Int64Array
    first_tick: NDArray[np.int32]
    state: Float32Array
    action: Float32Array
    reward: Float32Array
    expected_reward: Float32Array
    spend: Float64Array
    done: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.day)

    def to_ledger(self, rows: slice, tick_count: int) -> Ledger:
        """Recover per-tick totals by differencing the running means in `state`.

        No state follows a trajectory's last tick, so that tick repeats the preceding means.
        The ticks before `first_tick` are extrapolated, and must not be used as transitions.

        Args:
            rows: The trajectories to convert.
            tick_count: The number of ticks in the ledger.

        Returns:
            A ledger with one column for each selected trajectory.
        """
        ledger = Ledger(tick_count, self.budget[rows])
        length = min(tick_count, self.action.shape[1])
        tick_totals, features = ledger.totals[:length], self.state[rows, :length].T.astype(float)
        states = dict(zip(AUCTIONNET_FEATURES, features, strict=True))
        tick_totals[:, totals.VOLUME] = states["volume"]
        tick_totals[:, totals.MEAN_VALUE] = states["value"]
        for name, row in _STEP_ROWS.items():
            tick_totals[:, row] = getattr(self, name)[rows, :length].T
        index = np.arange(length)[:, None]
        # The means of a late trajectory may or may not include the ticks before its first.
        tick = index + self.first_tick[rows] * (states["past_volume"][0] > 0)
        for name, row in _RUNNING_MEAN_ROWS.items():
            sums = states[name] * tick
            values = np.diff(sums, axis=0, append=sums[-1:] + states[name][-1:])
            values = np.where(index + 1 == self.length[rows], states[name], values)
            tick_totals[:, row] = np.where(values > 1e-6 * sums, values, 0)  # Drop rounding error.
        for column in np.flatnonzero(first_tick := self.first_tick[rows]):
            earlier_spend = ledger.budget[column] * (1 - states["budget_left"][0, column])
            _prepend_ticks(ledger.totals[:-1, :, column], first_tick[column], earlier_spend)
        np.cumsum(ledger.totals[:-1], axis=0, out=ledger.sums[1:])
        return ledger

    @classmethod
    def from_table(cls, table: pa.Table) -> Trajectories:
        """Convert a trajectory table to padded arrays.

        Args:
            table: Complete trajectories, such as a part from `Dataset.tables`.

        Returns:
            The trajectories, in the table's order.
        """
        starts = find_starts(table)
        length = np.diff(starts, append=len(table))
        mask = np.arange(length.max()) < length[:, None]

        def pad_column(name: str) -> NDArray[Any]:
            values = table[name].to_numpy()
            padded = np.full(mask.shape, name == "done", values.dtype)
            padded[mask] = values
            return padded

        state = np.empty((*mask.shape, len(AUCTIONNET_FEATURES)), np.float32)
        for index, name in enumerate(AUCTIONNET_FEATURES):
            state[:, :, index] = pad_column(name)
        campaigns = {name: table[name].take(starts).to_numpy() for name in _CAMPAIGN_COLUMNS}
        steps = {name: pad_column(name) for name in (*_STEP_ROWS, "done")}
        first_tick = table["tick"].to_numpy()[starts]
        return cls(**campaigns, length=length, first_tick=first_tick, state=state, **steps)


def _prepend_ticks(tick_totals: Float64Array, tick_count: int, spend: float) -> None:
    """Shift `tick_totals`, which is [tick, row], by `tick_count` copies of its first tick.

    The copies share `spend` equally, and convert at the cost per conversion of the logged ticks.
    """
    sums, first_tick = tick_totals.sum(axis=0), tick_totals[0].copy()
    rows = [totals.CONVERSIONS, totals.EXPECTED_CONVERSIONS]
    first_tick[totals.SPEND] = spend / tick_count
    first_tick[rows] = sums[rows] * first_tick[totals.SPEND] / (sums[totals.SPEND] or np.inf)
    tick_totals[tick_count:] = tick_totals[:-tick_count].copy()
    tick_totals[:tick_count] = first_tick
