"""`export_dataset`: passes a dataset's trajectories to a log format."""

from pathlib import Path

from bidarena.data.dataset import TRAJECTORIES, load_dataset
from bidarena.data.formats import LOG_FORMATS
from bidarena.data.importing import check_replaceable
from bidarena.data.log_format import check_format_supports
from bidarena.errors import BidarenaError
from bidarena.specs import instantiate_registered
from bidarena.utils.files import PathLike, atomic_path, expand_path
from bidarena.utils.progress import ProgressCallback, no_progress


def export_dataset(
    dataset: PathLike,
    out: PathLike,
    format: str = "auctionnet",
    *,
    overwrite: bool = False,
    progress: ProgressCallback = no_progress,
) -> Path:
    """Write a dataset's trajectories in another tool's format. A failure leaves no output.

    Args:
        dataset: A `Dataset`, or its directory.
        out: The file or directory, which must be new unless `overwrite` is set.
        format: The name of a registered log format, optionally followed by `:key=value,...`.
            `auctionnet` writes one trajectory CSV file, and `minari` writes a directory.
        overwrite: Whether to replace a file or a Minari dataset at `out`, outside `dataset`.
        progress: The callback that reports progress.

    Returns:
        The path that was written.

    Raises:
        BidarenaError: If `format` is unknown or cannot export, `dataset` is invalid, or `out` is
            in use or cannot be written.
    """
    log_format = instantiate_registered(format, LOG_FORMATS)
    check_format_supports(log_format, "write_trajectories", "export", format)
    source, path = load_dataset(dataset), expand_path(out)
    if path.exists() and overwrite and path.resolve().is_relative_to(source.path.resolve()):
        raise BidarenaError(f"`out` must be outside the dataset {source.path}, got {path}.")
    is_export = path.is_file() or (path / "data" / "main_data.hdf5").is_file()
    check_replaceable(path, [source.path], overwrite, is_export)
    if hasattr(log_format, "set_source"):
        log_format.set_source(source)
    tables = progress(source.tables(), len(source.get_files(TRAJECTORIES)), "Exporting parts")
    with atomic_path(path, overwrite=overwrite) as partial:
        log_format.write_trajectories(tables, partial, path)
    return path
