"""Atomic writes, file locks, and checks on output paths."""

import contextlib
import os
import secrets
import shutil
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from bidarena.errors import BidarenaError
from bidarena.utils.validation import check_choice

PathLike = str | os.PathLike[str]

PARTIAL_SUFFIX = ".partial"
RESTART_HINT = "Pass a different `out`, or `overwrite` to start afresh."
_CHUNK_BYTES = 2**20


def expand_path(path: PathLike) -> Path:
    """Expand a leading `~` or `~user`. As in a shell, an unknown user's name is left as text."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (`Path.expanduser` would raise)


def is_file(path: Path) -> bool:
    """Return whether `path` is a file. Unlike `Path.is_file`, never raise on an overlong name."""
    return os.path.isfile(path)  # noqa: PTH113


def compute_checksum(path: Path) -> int:
    """Return the CRC-32 of a file, which is fast enough for recorded days of several GB."""
    checksum = 0
    try:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                checksum = zlib.crc32(chunk, checksum)
    except OSError as error:
        raise BidarenaError(f"Cannot read {path}: {error.strerror}.") from error
    return checksum


def check_path_unused(path: Path) -> None:
    """Raise a `BidarenaError` if `path` is a file or a non-empty directory."""
    if path.is_dir() and any(child.suffix != PARTIAL_SUFFIX for child in path.iterdir()):
        raise BidarenaError(f"{path} already exists and is not empty. Pass a different path.")
    if path.is_file():
        raise BidarenaError(f"{path} already exists. Pass a different path.")


def check_output_path(
    out: PathLike | None, noun: str, suffixes: Iterable[str], overwrite: bool = False
) -> Path | None:
    """Validate the output file `out` before the computation that produces its content.

    Args:
        out: The path of the file, or None for no output.
        noun: The type of the file, for error messages.
        suffixes: The accepted file extensions, in lowercase.
        overwrite: Whether the file may already exist.

    Returns:
        `out` with `~` expanded, or None if `out` is None.

    Raises:
        BidarenaError: If the extension is unknown, the file exists, or it cannot be created.
    """
    if out is None:
        return None
    path = expand_path(out)
    check_choice(f"{noun} format", path.suffix.lower(), suffixes)
    if not overwrite:
        check_path_unused(path)
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        raise BidarenaError(f"Cannot write {path}: {directory} is not a writable directory.")
    return path


@contextlib.contextmanager
def lock_path(lock_file: Path, target: Path) -> Iterator[None]:
    """Lock `target` against other runs through `lock_file`, creating its directory if needed."""
    import filelock

    try:
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(lock_file, timeout=0).acquire()
    except filelock.Timeout as error:
        raise BidarenaError(
            f"Another run is writing to {target}. Wait until it finishes."
        ) from error
    except OSError as error:
        raise BidarenaError(f"Cannot write {target}: {error.strerror}.") from error
    with lock:
        yield


@contextlib.contextmanager
def atomic_path(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and move it to `path` on success.

    Args:
        path: The destination.
        overwrite: Whether the output replaces a file, or the whole content of a directory, that is
            at `path` on exit. A file never replaces a directory.

    Raises:
        BidarenaError: If writing fails, or if `path` is in use on exit. In that case, the message
            names the path at which the output was kept.
    """
    path, token = path.resolve(), secrets.token_hex(4)
    # An existing directory is filled, not replaced: it may be a process's working directory.
    directory = path if path.is_dir() else path.parent
    temporary = directory / f".{path.name}.{token}{PARTIAL_SUFFIX}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        for file in (
            [temporary] if temporary.is_file() else filter(Path.is_file, temporary.rglob("*"))
        ):
            with file.open("r+b") as stream:
                os.fsync(stream.fileno())
        try:
            (_move_directory if temporary.is_dir() else _move_file)(temporary, path, overwrite)
        except (FileExistsError, IsADirectoryError) as error:
            recovered = temporary.rename(directory / f"{path.stem}.recovered-{token}{path.suffix}")
            message = f"{path} already exists, and was not replaced. The output is in {recovered}."
            raise BidarenaError(message) from error
    except OSError as error:
        raise BidarenaError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
        with contextlib.suppress(OSError):
            temporary.unlink()


def _move_file(source: Path, target: Path, overwrite: bool) -> None:
    """Move a file atomically. Without `overwrite`, raise `FileExistsError` if `target` exists."""
    if not overwrite:
        try:
            return target.hardlink_to(source)  # Unlike a rename, a link never replaces a file.
        except OSError:  # `target` exists, or the file system has no hard links.
            target.touch(exist_ok=False)
    source.replace(target)


def _move_directory(source: Path, target: Path, overwrite: bool) -> None:
    """Move a directory. Without `overwrite`, raise `FileExistsError` if `target` has content."""
    if overwrite and target.is_file():
        target.unlink()
    if not target.is_dir():
        try:
            source.rename(target)  # This replaces nothing but an empty directory.
        except OSError as error:
            raise FileExistsError if target.exists() else error from None
        return
    old_children = [child for child in target.iterdir() if child.suffix != PARTIAL_SUFFIX]
    if old_children and not overwrite:
        raise FileExistsError
    # A manifest marks completion, so files are the first to be removed and the last to be added.
    children, discarded = sorted(source.iterdir(), key=Path.is_file), source / PARTIAL_SUFFIX
    discarded.mkdir()
    for child in sorted(old_children, key=Path.is_dir):
        child.rename(discarded / child.name)
    for child in children:
        (_move_directory if child.is_dir() else _move_file)(child, target / child.name, False)
