"""`AuctionNetFormat`: the `LogFormat` of AuctionNet's files."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

import pyarrow as pa

from bidarena.data.formats.auctionnet import trajectories
from bidarena.data.formats.auctionnet.assemble import assemble_day
from bidarena.data.formats.auctionnet.parse import RawLogReader
from bidarena.data.formats.auctionnet.schema import RAW_LOG
from bidarena.data.log_format import ImportedItem
from bidarena.data.tabular.reader import read_batches, read_schemas
from bidarena.data.tabular.schema import TableSchema
from bidarena.errors import BidarenaError
from bidarena.utils.progress import ProgressCallback

_SCHEMAS = (RAW_LOG, trajectories.TRAJECTORY_FILE)
# AuctionNet's converter writes `X-rlData.csv` for each raw `X.csv`, and their concatenation.
_DERIVED_MARKER, _COMBINED_PREFIX = "-rlData.", "training_data_all-rlData."


class _Table(NamedTuple):
    """A table of `file`. The flags mark the outputs of AuctionNet's converter."""

    is_combined: bool
    is_derived: bool
    file: Path
    name: str | None  # None for a pipe, which can be read only once.


class AuctionNetFormat:
    """Imports AuctionNet's raw logs or trajectory files, and exports its trajectory CSV."""

    def read_logs(
        self, files: Sequence[Path], temporary_directory: Path, progress: ProgressCallback
    ) -> Iterator[ImportedItem]:
        """Check every header, group all the rows on disk, and yield the groups by period."""
        log_reader = RawLogReader(temporary_directory / "raw")
        trajectory_reader = trajectories.TrajectoryReader(temporary_directory / "trajectories")
        batches = (
            (table, batch)
            for table in _list_tables(files)
            for batch in read_batches(table.file, _SCHEMAS, table.name)
        )
        first_schema, current_table, skipped_periods = None, None, set[int]()
        converted_periods: set[int] = set()
        for table, batch in progress(batches, None, "Reading batches of rows"):
            if table is not current_table:  # Each period comes from its most detailed source.
                current_table, skipped_periods = table, set(log_reader.periods)
                if table.is_combined:
                    skipped_periods |= converted_periods
            if not table.is_derived:
                first_schema = first_schema or batch.schema
                _check_same_schema(str(table.file), batch.schema, first_schema)
            if batch.schema is RAW_LOG:
                log_reader.add_batch(batch, table.file)
            else:
                trajectory_reader.add_batch(batch, str(table.file), skipped_periods)
                if table.is_derived and not table.is_combined:
                    converted_periods.update(map(int, set(batch["deliveryPeriodIndex"])))
        periods = log_reader.periods
        for number in progress(sorted(periods), len(periods), "Building days"):
            yield from assemble_day(log_reader, periods[number])
        yield from trajectory_reader.build_tables()

    def write_trajectories(self, tables: Iterable[pa.Table], path: Path, destination: Path) -> None:
        """Write one uncompressed trajectory CSV file."""
        if destination.suffix.lower() in (".gz", ".zip", ".parquet"):
            raise BidarenaError(f"`out` must be named like a plain CSV file, got {destination}.")
        trajectories.write_trajectory_csv(tables, path)


def _list_tables(files: Sequence[Path]) -> list[_Table]:
    """Check the header of every table in `files`, and return the tables in reading order."""
    tables, first_schema = [], None
    for file in files:
        if not file.is_file():
            tables.append(_Table(False, False, file, None))
            continue
        for name, schema in read_schemas(file, _SCHEMAS).items():
            base_name = PurePath(name).name
            is_derived = schema is not RAW_LOG and _DERIVED_MARKER in base_name
            if not is_derived:
                first_schema = first_schema or schema
                _check_same_schema(name, schema, first_schema)
            is_combined = is_derived and base_name.startswith(_COMBINED_PREFIX)
            tables.append(_Table(is_combined, is_derived, file, name))
    return sorted(tables, key=lambda table: (table.is_combined, table.is_derived))


def _check_same_schema(name: str, schema: TableSchema, first_schema: TableSchema) -> None:
    if schema is not first_schema:  # The two types could describe the same days.
        raise BidarenaError(
            f"{name} is {schema.description}, but an earlier file is {first_schema.description}. "
            "Import the two types separately."
        )
