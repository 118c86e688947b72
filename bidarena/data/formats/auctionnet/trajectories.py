"""The reader and the writer of AuctionNet's trajectory files."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from bidarena.data.formats.auctionnet.schema import CAMPAIGN_COLUMNS, TICK_COLUMN
from bidarena.data.tabular import schema
from bidarena.data.tabular.external_sort import ExternalSorter, group_indices
from bidarena.data.tabular.reader import to_float64
from bidarena.data.tabular.schema import Column, RowBatch, TableSchema
from bidarena.data.trajectories import SEAT_COLUMNS, build_trajectory_table, find_starts
from bidarena.errors import BidarenaError
from bidarena.market.arrays import Float64Array, Int64Array
from bidarena.market.auctionnet_tables import AUCTIONNET_TICKS
from bidarena.market.features import AUCTIONNET_FEATURES
from bidarena.market.scenario import MAX_TICKS

# The file's numeric columns, by the names that they have after import.
_COLUMNS = {
    **dict(zip(("day", *SEAT_COLUMNS), CAMPAIGN_COLUMNS, strict=True)),
    "total_spend": Column("realAllCost", 0, 1e15),
    "total_reward": Column("realAllConversion", 0, 1e15),
    "tick": TICK_COLUMN,
    "action": Column("action"),
    "reward": Column("reward", 0, 1e15),
    "expected_reward": Column("reward_continuous", 0, 1e15),
    "done": Column("done", 0, 1, is_integer=True),
}
# `next_state` is not read, because it repeats the next row's `state`.
TRAJECTORY_FILE = TableSchema("an AuctionNet trajectory file", (*_COLUMNS.values(),), "state")
_ROW_NAMES = (*_COLUMNS, *AUCTIONNET_FEATURES)
# Period numbers can repeat, so all the columns before `tick` together identify a trajectory.
_KEY_LENGTH = _ROW_NAMES.index("tick")
_DAYS_PER_PART = 100
_SPEND_TOLERANCE = 1e-5  # The rounding error of `budget_left`.


class TrajectoryReader:
    """Collects the rows of trajectory files in `directory`, grouped by ranges of periods."""

    def __init__(self, directory: Path) -> None:
        self._sorter = ExternalSorter(directory, (float, len(_ROW_NAMES)))
        self._part_files: dict[int, dict[str, None]] = {}

    def add_batch(self, batch: RowBatch, file: str, skipped_periods: Collection[int]) -> None:
        """Store the rows of `batch`, except those of `skipped_periods`."""
        periods = batch["deliveryPeriodIndex"].astype(np.int64)
        if not (is_kept := ~np.isin(periods, list(skipped_periods))).any():
            return
        rows = np.hstack([batch.values.T, _parse_states(batch.text, batch.locate_row)])[is_kept]
        parts = periods[is_kept] // _DAYS_PER_PART
        for part, indices in group_indices(parts):
            self._sorter.append_rows(part, rows[indices])
            self._part_files.setdefault(part, {})[file] = None

    def build_tables(self) -> Iterator[pa.Table]:
        """Yield one trajectory table for each range of periods, in ascending order."""
        for part, files in sorted(self._part_files.items()):
            yield _build_table(self._sorter.pop_rows(part), " and ".join(list(files)[:3]))


def _parse_states(column: pa.ChunkedArray, locate_row: schema.RowLocator) -> Float64Array:
    """Parse the `state` column to [row, feature]. Text is split at commas, and never evaluated."""
    cells, size = column.combine_chunks(), len(AUCTIONNET_FEATURES)
    is_text = not hasattr(cells.type, "value_type") or pa.types.is_dictionary(cells.type)
    if is_text:
        cells = pc.split_pattern(pc.utf8_trim(cells.cast(pa.string()), "()[], "), ",")
    lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
    if len(invalid := np.flatnonzero(lengths != size)):
        problem = f"must be a tuple of {size} numbers, got {lengths[invalid[0]]}"
        raise BidarenaError(f"{locate_row(invalid[0])}: `state` {problem}.")
    elements = cells.flatten()
    if is_text:
        for prefix in ("np.float64(", "np.float32(", "np.int64("):
            elements = pc.replace_substring(elements, prefix, "")
        elements = pc.ascii_trim(elements, " )")
    elements = to_float64(elements, "state", lambda index: locate_row(index // size))
    states = elements.to_numpy(zero_copy_only=False)
    if len(invalid := np.flatnonzero(~(np.abs(states) <= 1e30))):
        problem = f"must contain numbers from -1e30 to 1e30, got {states[invalid[0]]}"
        raise BidarenaError(f"{locate_row(invalid[0] // size)}: `state` {problem}.")
    return states.reshape(-1, size)


def _build_table(rows: Float64Array, file_names: str) -> pa.Table:
    """Sort `rows`, which has the columns `_ROW_NAMES`, and check that no trajectory has a gap."""
    rows = rows[np.lexsort(rows[:, _KEY_LENGTH::-1].T)]
    columns = dict(zip(_ROW_NAMES, rows.T, strict=True))
    is_first = np.append(True, (rows[1:, :_KEY_LENGTH] != rows[:-1, :_KEY_LENGTH]).any(axis=1))
    is_last, trajectory = np.roll(is_first, -1), np.cumsum(is_first) - 1
    first, last = np.flatnonzero(is_first), np.flatnonzero(is_last)
    columns["tick"] = columns["tick"] + _find_tick_offsets(columns, first, last)[trajectory]
    tick, done = columns["tick"], columns["done"] > 0
    expected_tick = np.where(is_first, tick, np.roll(tick, 1) + 1)
    # A trajectory must end either at the day's last tick or at its first `done`.
    is_day_end = columns["time_left"] * (tick + 1) < 1.001
    is_valid_end = done & (is_day_end | is_first | ~np.roll(done, 1))
    for is_invalid, ticks, template in (
        (tick < expected_tick, tick, "has tick {} twice. " + schema.DUPLICATE_HINT),
        (tick > expected_tick, expected_tick, "has no row for tick {}."),
        (is_last & ~is_valid_end, tick, "stops at tick {}. " + schema.TRUNCATION_HINT),
    ):
        for i in np.flatnonzero(is_invalid)[:1]:
            campaign = f"period {columns['day'][i]:.0f}, advertiser {columns['advertiser'][i]:.0f}"
            raise BidarenaError(f"{file_names}: {campaign} {template.format(int(ticks[i]))}")
    # The file has no spend per tick, so it is derived from the decrease in `budget_left`.
    spend_before = columns["budget"] * (1 - columns["budget_left"])
    spend_after, total = np.roll(spend_before, -1), columns["total_spend"][last]
    # The total of a late trajectory covers the whole day only if its states have a history.
    covers_last_tick = total >= spend_before[last] - _SPEND_TOLERANCE * columns["budget"][last]
    is_whole_day = (tick[first] == 0) | ((columns["past_volume"][first] > 0) & covers_last_tick)
    spend_after[last] = total + np.where(is_whole_day, 0, spend_before[first])
    spend = np.maximum(spend_after - spend_before, 0)
    return build_trajectory_table({**columns, "spend": spend, "done": done})


def _find_tick_offsets(
    columns: dict[str, Float64Array], first: Int64Array, last: Int64Array
) -> Float64Array:
    """Return the true first tick of each late trajectory that was renumbered from 0, or else 0."""
    tick, time_left = columns["tick"], columns["time_left"]
    elapsed, step_count = time_left[first] - time_left[last], tick[last] - tick[first]
    has_rate = (elapsed * MAX_TICKS > step_count / 2) & (step_count > 0)
    tick_counts = np.rint(step_count[has_rate] / elapsed[has_rate])
    tick_count = np.full(len(first), np.median(tick_counts) if has_rate.any() else AUCTIONNET_TICKS)
    tick_count[has_rate] = tick_counts
    return np.rint((1 - time_left[first]).clip(0, 1) * tick_count) * (tick[first] == 0)


def write_trajectory_csv(tables: Iterable[pa.Table], path: Path) -> None:
    """Write `tables` as one CSV file, with AuctionNet's column names and order."""
    names = [column.name for column in _COLUMNS.values()]
    names = [*names[: _KEY_LENGTH + 1], "state", *names[_KEY_LENGTH + 1 :], "next_state"]
    options = arrow_csv.WriteOptions(include_header=False)  # Arrow would quote the header.
    with path.open("wb") as file:
        file.write(",".join(names).encode() + b"\n")
        for table in tables:
            arrow_csv.write_csv(pa.table(_to_file_columns(table), names), file, options)


def _to_file_columns(table: pa.Table) -> list[pa.Array]:
    starts = find_starts(table)
    trajectory = np.searchsorted(starts, np.arange(len(table)), side="right") - 1
    totals = [np.bincount(trajectory, table[name].to_numpy()) for name in ("spend", "reward")]
    tick, past_volume, budget, budget_left = (
        table[name].to_numpy()[starts] for name in ("tick", "past_volume", "budget", "budget_left")
    )
    totals[0] += np.where((tick > 0) & (past_volume > 0), budget * (1 - budget_left), 0)
    features = (table[name].combine_chunks().cast(pa.string()) for name in AUCTIONNET_FEATURES)
    state = pc.binary_join_element_wise("(", pc.binary_join_element_wise(*features, ", "), ")", "")
    next_state = state.take(pa.array(np.arange(1, len(table) + 1), mask=table["done"].to_numpy()))
    columns = [table[name] for name in ("day", *SEAT_COLUMNS)]
    columns += [*(total[trajectory] for total in totals), table["tick"], state, table["action"]]
    columns += [table["reward"], table["expected_reward"], table["done"].cast(pa.int8())]
    return [*columns, next_state]
