"""`LogFormat`: the interface between datasets and the files of other tools."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import pyarrow as pa

from bidarena.errors import BidarenaError
from bidarena.market.arrays import Float64Array, Int64Array
from bidarena.market.mechanism import PositionRule
from bidarena.market.recorded_day import RecordedTick
from bidarena.utils.progress import ProgressCallback


class DayMetadata(NamedTuple):
    """The parts of a recorded day other than its ticks.

    Attributes:
        day: The day's number, as in the `day` column of its trajectories.
        advertiser: The advertisers' numbers, in the order of the rows of `RecordedTick.values`.
        category: Their categories.
        budget: Their budgets.
        target_cpa: Their target CPAs.
        reach: The probability that each slot is exposed.
        rule: The auction that reproduces the logged prices from the recorded bids. With None, the
            day supports only the `threshold` protocol.
    """

    day: int
    advertiser: Int64Array
    category: Int64Array
    budget: Float64Array
    target_cpa: Float64Array
    reach: Float64Array
    rule: PositionRule | None = None


type ImportedItem = pa.Table | RecordedTick | DayMetadata


class LogFormat(Protocol):
    """A file format that datasets are imported from or exported to.

    A format defines `read_logs`, `write_trajectories` or both. Its constructor receives the
    arguments of a spec such as `name:key=value`. An optional `set_source(dataset)` receives the
    `Dataset` before an export.
    """

    def read_logs(
        self, files: Sequence[Path], temporary_directory: Path, progress: ProgressCallback
    ) -> Iterable[ImportedItem]:
        """Convert `files` to the contents of a dataset. Each item is stored as it is yielded.

        Args:
            files: The input files, in the user's order, with directories already expanded.
            temporary_directory: An empty directory for intermediate files, deleted afterwards.
            progress: The callback that reports progress.

        Yields:
            Tables of complete trajectories, as `build_trajectory_table` returns them. To support
            replay, also yield each day's `RecordedTick`s in order, directly followed by its
            `DayMetadata`. Each tick needs `sigmas`, and a row of `known` for each slot.

        Raises:
            BidarenaError: If a file is invalid. The message names the file and the row.
        """

    def write_trajectories(self, tables: Iterable[pa.Table], path: Path, destination: Path) -> None:
        """Write trajectories to a new file or directory.

        Args:
            tables: The dataset's parts, each of which holds complete trajectories.
            path: The temporary path to write to.
            destination: The path to which `path` is renamed on success. Do not write to it.

        Raises:
            BidarenaError: If the format cannot represent the data, or rejects `destination`.
        """


def check_format_supports(log_format: LogFormat, method: str, operation: str, spec: str) -> None:
    """Raise a `BidarenaError` that names `operation` unless `log_format` implements `method`."""
    if getattr(type(log_format), method, None) in (None, getattr(LogFormat, method)):
        raise BidarenaError(f"`format` must be a format that supports {operation}, got {spec!r}.")
