"""The schema and the writer of AuctionNet's raw log: one row per advertiser and impression."""

import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Meta, Struct
from numpy.typing import NDArray

from bidarena.data.recorded_days import NonNegativeFloat, RuleSchema
from bidarena.data.tabular.schema import Column, TableSchema
from bidarena.errors import BidarenaError
from bidarena.market.agent import MAX_BID
from bidarena.market.arrays import Float32Array, Float64Array
from bidarena.market.impressions import Record
from bidarena.market.mechanism import PositionRule
from bidarena.market.observation import Seats
from bidarena.market.scenario import MAX_ADVERTISERS, MAX_SLOTS, MAX_TICKS, Scenario
from bidarena.utils.formats import convert_document

CAMPAIGN_COLUMNS = (
    Column("deliveryPeriodIndex", 0, 1e12, is_integer=True),
    Column("advertiserNumber", 0, MAX_ADVERTISERS, is_integer=True),
    Column("advertiserCategoryIndex", 0, 1e9, is_integer=True),
    Column("budget", 1e-9, 1e15),
    Column("CPAConstraint", 1e-9, 1e15),
)
TICK_COLUMN = Column("timeStepIndex", 0, MAX_TICKS - 1, is_integer=True)
_RAW_LOG_COLUMNS = (
    *CAMPAIGN_COLUMNS,
    TICK_COLUMN,
    Column("remainingBudget", -1e15, 1e15),
    Column("pvIndex", 0, 2**32 - 1, is_integer=True),
    Column("pValue", 0, 1),
    Column("pValueSigma", 0, 1),
    Column("bid", 0, MAX_BID, nullable=True),
    Column("xi", 0, 1, is_integer=True),
    Column("adSlot", 0, MAX_SLOTS, is_integer=True),
    Column("cost", 0, MAX_BID),
    Column("isExposed", 0, 1, is_integer=True),
    Column("conversionAction", 0, 1, is_integer=True),
    Column("leastWinningCost", 0, MAX_BID),
    Column("isEnd", 0, 1, is_integer=True),
    # Only bidarena writes this column. `bid` is 0 once a seat is excluded from the rest of a
    # tick, but the seat's action is computed from the bids that it submitted.
    Column("offeredBid", 0, MAX_BID, nullable=True, optional=True),
)
RAW_LOG = TableSchema("an AuctionNet log", _RAW_LOG_COLUMNS)
METADATA_KEY = b"bidarena"  # The key of a `LogMetadata` in a Parquet file's metadata.


class LogMetadata(Struct):
    """The market's rules, which the columns do not state. Only bidarena's logs include them."""

    ticks: Annotated[int, Meta(ge=1, le=MAX_TICKS)]
    reach: list[NonNegativeFloat]
    rule: RuleSchema | None


def parse_log_metadata(text: bytes, file: Path) -> LogMetadata:
    """Parse and validate the JSON that `file` stores under `METADATA_KEY`."""
    source = f"The metadata of {file}"
    try:
        document = json.loads(text)
    except ValueError as error:
        raise BidarenaError(f"{source} is corrupt: {error}") from error
    metadata = convert_document(document, LogMetadata, source)
    if metadata.rule and metadata.rule["slots"] > len(metadata.reach):
        raise BidarenaError(f"{source} is corrupt: `rule.slots` exceeds the length of `reach`.")
    return metadata


class RawLogWriter:
    """Writes one simulated day as Parquet, one tick at a time."""

    def __init__(
        self, path: Path, scenario: Scenario, rule: PositionRule | None, day: int, seats: Seats
    ) -> None:
        self._path, self._day, self._seats = path, day, seats
        reach = scenario.reach[: rule.slots if rule else None].tolist()
        metadata = {"ticks": scenario.ticks, "reach": reach, "rule": rule and rule._asdict()}
        self._metadata = {METADATA_KEY: json.dumps({"format_version": 1, **metadata})}
        self._writer: pq.ParquetWriter | None = None

    def write_tick(
        self,
        tick: int,
        budget_left: Float64Array,
        done: NDArray[np.bool_],
        record: Record,
        sigmas: Float32Array,
        offered_bids: Float32Array,
    ) -> None:
        """Append a tick. `budget_left` and `done` are [seat], and the rest [seat, impression]."""
        seats, (seat_count, volume) = self._seats, record.values.shape
        per_seat = [np.full(seat_count, self._day), seats.advertiser.astype(np.int32)]
        per_seat += [seats.category.astype(np.int32), seats.budget, seats.target_cpa]
        per_seat += [np.full(seat_count, tick, np.int32), budget_left]
        per_row: list[NDArray[Any]] = [record.values, sigmas, record.bids]
        per_row += [(record.slot > 0).view(np.int8), record.slot, record.price]
        per_row += [record.exposed.view(np.int8), record.converted.view(np.int8)]
        per_row += [record.least_winning_cost, np.repeat(done.view(np.int8), volume), offered_bids]
        columns = [np.repeat(values, volume) for values in per_seat]
        columns += [np.tile(np.arange(volume, dtype=np.int32), seat_count), *map(np.ravel, per_row)]
        table = pa.table(columns, RAW_LOG.column_names, metadata=self._metadata)
        if self._writer is None:
            repeating = [field.name for field in table.schema if field.type != pa.float32()]
            options = {"compression": "zstd", "use_dictionary": repeating}
            self._writer = pq.ParquetWriter(self._path, table.schema, **options)
        self._writer.write_table(table)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
