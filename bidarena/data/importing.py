"""`import_dataset`: stores what a log format reads from files as a new dataset."""

import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from bidarena.data import dataset, trajectories
from bidarena.data.formats import LOG_FORMATS
from bidarena.data.log_format import ImportedItem, check_format_supports
from bidarena.data.recorded_days import read_recorded_day, write_recorded_day
from bidarena.data.tabular.reader import is_table
from bidarena.errors import BidarenaError
from bidarena.specs import instantiate_registered
from bidarena.utils.files import PathLike, atomic_path, check_path_unused, expand_path
from bidarena.utils.progress import ProgressCallback, no_progress

Paths = PathLike | Iterable[PathLike]


def import_dataset(
    files: Paths,
    out: PathLike,
    format: str = "auctionnet",
    *,
    overwrite: bool = False,
    progress: ProgressCallback = no_progress,
) -> dataset.Dataset:
    """Import logs into a new dataset. The files are streamed, and a failure leaves no output.

    Args:
        files: One or more files, directories of files, or datasets generated with `logs=True`.
        out: The output directory, which must be new or empty unless `overwrite` is set.
        format: The name of a registered log format, optionally followed by `:key=value,...`.
            `auctionnet` reads raw logs or trajectory files, as CSV, gzip, zip or Parquet.
        overwrite: Whether to replace a dataset at `out`. It must contain none of `files`.
        progress: The callback that reports progress.

    Returns:
        The imported dataset.

    Raises:
        BidarenaError: If `format` is unknown or cannot import, `out` is in use, or a file is
            missing or invalid. The message names the file and the line, or the period and tick.
    """
    log_format = instantiate_registered(format, LOG_FORMATS)
    check_format_supports(log_format, "read_logs", "import", format)
    sources, directory = list(_find_files(files)), expand_path(out)
    check_replaceable(directory, sources, overwrite, _holds_dataset(directory))
    with atomic_path(directory, overwrite=overwrite) as partial:
        (partial / dataset.TRAJECTORIES).mkdir(parents=True)
        with tempfile.TemporaryDirectory(dir=partial) as temporary_directory:
            items = log_format.read_logs(sources, Path(temporary_directory), progress)
            trajectory_count = _store_items(iter(items), partial)
        if not trajectory_count:
            raise BidarenaError(f"The format {format!r} read no trajectories from {sources[0]}.")
        origin = {"origin": "imported", "sources": [file.name for file in sources]}
        dataset.write_manifest(partial, origin, trajectory_count)
    return dataset.load_dataset(directory)


def check_replaceable(path: Path, inputs: Iterable[Path], overwrite: bool, is_output: bool) -> None:
    """Raise a `BidarenaError` unless `path` is unused, or is an earlier output to overwrite."""
    if not overwrite:
        return check_path_unused(path)
    for file in inputs:
        if any(p.is_relative_to(path.resolve()) for p in (file.resolve(), file.parent.resolve())):
            raise BidarenaError(f"`out` must not be or contain the input {file}, got {path}.")
    if not is_output and (path.is_file() or (path.is_dir() and any(path.iterdir()))):
        raise BidarenaError(f"`overwrite` replaces only an output of the same type, got {path}.")


def _holds_dataset(path: Path) -> bool:
    """Return whether `path` has a dataset's manifest. Tournaments also have a manifest."""
    try:
        return bool(dataset.read_manifest(path))
    except BidarenaError:
        return False


def to_paths(files: Paths) -> list[Path]:
    """Convert one or more paths to a nonempty list, with `~` expanded."""
    paths = [files] if isinstance(files, str | os.PathLike) else list(files)
    if not paths:
        raise BidarenaError("Pass at least one file, got an empty list.")
    return [expand_path(path) for path in paths]


def _find_files(paths: Paths) -> Iterator[Path]:
    """Expand each dataset to its raw logs, and each other directory to the tables below it."""
    for path in to_paths(paths):
        if dataset.is_dataset(path):
            files = dataset.load_dataset(path).get_files(dataset.RAW_LOGS)
        elif path.is_dir():
            candidates = filter(Path.is_file, sorted(path.rglob("*")))
            files = [file for file in candidates if is_table(file.relative_to(path))]
        elif path.exists():
            files = [path]
        else:
            raise BidarenaError(f"Cannot read {path}: No such file or directory.")
        if not files:
            raise BidarenaError(f"{path} contains no log files.")
        yield from files


def _store_items(items: Iterator[ImportedItem], directory: Path) -> int:
    """Validate and write a format's output, and return the number of trajectories."""
    counts: list[int] = []
    for item in items:
        if not isinstance(item, pa.Table):
            _store_day(itertools.chain([item], items), directory / dataset.RECORDED_DAYS)
            continue
        try:
            table = trajectories.validate_trajectories(item)
        except (pa.ArrowException, KeyError, ValueError) as error:
            raise BidarenaError(f"Imported table {len(counts)} is invalid: {error}") from error
        path = directory / dataset.TRAJECTORIES / f"part-{len(counts):08d}.parquet"
        trajectories.write_trajectory_table(table, path)
        counts.append(trajectories.count_trajectories(table))
    return sum(counts)


def _store_day(items: Iterator[ImportedItem], directory: Path) -> None:
    """Consume one day from `items`. Its file is named last, when its number is known."""
    directory.mkdir(exist_ok=True)
    day = write_recorded_day(partial := directory / "day.arrow", items).day
    read_recorded_day(partial, 0, "train")  # Invalid shapes fail now, and not in a later replay.
    if (path := directory / f"day-{day:013d}.arrow").exists():
        raise BidarenaError(f"`DayMetadata.day` must be unique, got {day} twice.")
    partial.rename(path)
