"""Measures the commands that generate and import datasets."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv as arrow_csv

from bidarena.data.dataset import RAW_LOGS
from bidarena.data.formats.auctionnet.schema import RAW_LOG
from bidarena.data.generate import generate_dataset
from bidarena.data.importing import import_dataset
from bidarena.market.scenario import Scenario
from bidarena.perf.timing import Measurement, time_command

_PAPER_DAYS = 9987  # The CBD paper's 479,376 trajectories.
_TARGETS = {"import": (30, 2000), "generate": (240, 1000)}  # In seconds and MB, at full size.


def measure_data(repeats: int, full: bool) -> Iterator[Measurement]:
    """Measure the time and peak memory of `bidarena dataset`. Targets apply only if `full`."""

    def measure_command(action: str, size: str, *options: object) -> Iterator[Measurement]:
        seconds, peak_mb = time_command("dataset", action, *options, "--out", directory / action)
        target_seconds, target_mb = _TARGETS[action] if full else (None, None)
        yield Measurement(f"{action} {size}", seconds, "s", target_seconds)
        if peak_mb:
            yield Measurement(f"{action}, peak memory", peak_mb, "MB", target_mb)

    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        # The first import compiles the kernels.
        import_dataset(_write_csv_log(directory / "warm-up-log", 1000), directory / "warm-up")
        impression_count = 500_000 if full else 2000 * repeats
        log_path = _write_csv_log(directory / "log", impression_count)
        size = f"{48 * impression_count:,} rows, {log_path.stat().st_size / 1e9:.2f} GB of CSV"
        yield from measure_command("import", size, log_path)
        log_path.unlink()
        day_count = _PAPER_DAYS if full else 20 * repeats
        yield from measure_command("generate", f"{day_count:,} days", "--days", day_count)


def _write_csv_log(directory: Path, impression_count: int) -> Path:
    """Write one day's raw log as AuctionNet does: sorted by impression, with float64 cells."""
    dataset = generate_dataset(directory, Scenario(impressions=impression_count), days=1, logs=True)
    source, path = pq.ParquetFile(dataset.get_files(RAW_LOGS)[0]), directory / "log.csv"
    names = [column.name for column in RAW_LOG.numeric_columns if not column.optional]
    options = arrow_csv.WriteOptions(include_header=False, quoting_style="none")
    with path.open("wb") as file:
        file.write(",".join(names).encode() + b"\n")
        for group in range(source.num_row_groups):
            table = source.read_row_group(group, names).sort_by("pvIndex")
            columns = [
                pc.binary_join_element_wise(column.cast(pa.string()), ".0", "")
                if pa.types.is_integer(column.type)
                else column.cast(pa.float64())
                for column in table.columns
            ]
            arrow_csv.write_csv(pa.table(columns, names), file, options)
    return path
