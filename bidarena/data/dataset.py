"""A dataset directory: its manifest, its trajectories, and any raw logs or recorded days."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Meta, Struct

from bidarena.data.trajectories import (
    SCHEMA,
    Trajectories,
    count_trajectories,
    validate_trajectories,
)
from bidarena.errors import BidarenaError
from bidarena.utils.files import PathLike, compute_checksum, expand_path
from bidarena.utils.formats import (
    MANIFEST_NAME,
    FileFormat,
    convert_document,
    load_manifest,
    save_manifest,
)

DATASET_FORMAT = FileFormat("bidarena-dataset", 1, "dataset")
# The subdirectories, whose names are also the keys of the manifest's `files`.
TRAJECTORIES, RECORDED_DAYS, RAW_LOGS = "trajectories", "tapes", "logs"
GENERATED_PART_NAME = re.compile(r"days-(\d+)-(\d+)\.parquet")  # The first and the last day.
_DATA_FILE_NAME = re.compile(r"[a-z]+[-\d]+\.(parquet|arrow)")  # Excludes `part-0 (1).parquet`.


class _ScenarioSchema(Struct):
    name: str
    traffic: str | None
    advertisers: int
    ticks: int


class _SettingsSchema(Struct):
    scenario: _ScenarioSchema
    mechanism: str
    split: str


class _OriginSchema(Struct):
    origin: str
    checksums: dict[str, int] = {}  # By `get_file_key`. Releases 0.1.0 and 0.2.0 omit them.


class _GeneratedSchema(Struct):
    settings: _SettingsSchema


class _FilesSchema(Struct):
    trajectories: list[str]
    tapes: list[str]
    logs: list[str]


class _ContentsSchema(Struct):
    trajectories: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    files: _FilesSchema


@dataclass(frozen=True)
class Dataset:
    """A directory of trajectories, one for each seat and day. It can be passed as a path.

    Attributes:
        path: The directory.
        manifest: The contents of `manifest.json`: the origin, settings and list of files.
    """

    path: Path
    manifest: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.path)

    def __len__(self) -> int:
        """Return the number of trajectories."""
        return self.manifest["trajectories"]

    def get_files(self, subdirectory: str) -> list[Path]:
        """List the files of one subdirectory, and verify their checksums.

        Args:
            subdirectory: `"trajectories"`, `"logs"` for raw logs, or `"tapes"` for recorded days.

        Returns:
            The paths, in the manifest's order.

        Raises:
            BidarenaError: If a listed file is missing or was changed, or the list is invalid.
        """
        names = self.manifest["files"].get(subdirectory, [])
        files = [self.path / subdirectory / Path(name).name for name in names]
        if missing := [file for file in files if not file.is_file()]:
            raise BidarenaError(f"{missing[0]} is listed in {MANIFEST_NAME}, but does not exist.")
        if subdirectory == TRAJECTORIES and not files:
            raise BidarenaError(f"{self.path / MANIFEST_NAME} is corrupt: no trajectory files.")
        if len(set(files)) < len(files):
            raise BidarenaError(f"{self.path / MANIFEST_NAME} is corrupt: it lists a file twice.")
        for file in files:
            verify_checksum(file, self.manifest)
        return files

    def tables(self) -> Iterator[pa.Table]:
        """Read the trajectories one part at a time, for datasets that do not fit in memory.

        Yields:
            Tables of complete trajectories, with a row for each trajectory and tick.

        Raises:
            BidarenaError: If a part is missing or corrupt, or was changed.
        """
        trajectory_count = 0
        for file in self.get_files(TRAJECTORIES):
            trajectory_count += count_trajectories(table := read_part(file, self.manifest))
            yield table
        if trajectory_count != len(self):
            counts = f"{trajectory_count:,} trajectories, but {MANIFEST_NAME} lists {len(self):,}"
            raise BidarenaError(f"{self.path} is corrupt: its parts have {counts}.")

    def table(self) -> pa.Table:
        """Read all the trajectories as one Arrow table.

        Returns:
            A table with a row for each trajectory and tick.

        Raises:
            BidarenaError: If a part is missing or corrupt.
        """
        return pa.concat_tables(self.tables())

    def trajectories(self) -> Trajectories:
        """Read all the trajectories as NumPy arrays.

        Returns:
            Arrays of shape [trajectory] or [trajectory, tick], and the features as `state`.

        Raises:
            BidarenaError: If a part is missing or corrupt.
        """
        return Trajectories.from_table(self.table())


def get_file_key(file: Path) -> str:
    """Return the key of a data file in the manifest's `checksums`."""
    return f"{file.parent.name}/{file.name}"


def verify_checksum(file: Path, manifest: dict[str, Any]) -> None:
    """Raise a `BidarenaError` if `manifest` has checksums, and `file` does not match its entry."""
    checksums = manifest.get("checksums")
    if checksums is not None and checksums.get(get_file_key(file)) != compute_checksum(file):
        raise BidarenaError(
            f"{file} is corrupt: it was edited, or is not a part of this dataset. Delete it, and "
            "generate or import the dataset again."
        )


def read_part(file: Path, manifest: dict[str, Any]) -> pa.Table:
    """Read a part's trajectories. A generated part must have every seat of the days in its name."""
    try:
        table = validate_trajectories(pq.ParquetFile(file).read(SCHEMA.names))
        if manifest["origin"] == "generated" and (days := GENERATED_PART_NAME.fullmatch(file.name)):
            scenario, first_day = manifest["settings"]["scenario"], int(days[1])
            shape = int(days[2]) + 1 - first_day, scenario["advertisers"], scenario["ticks"]
            day, seat, tick = (table[name].to_numpy() for name in ("day", "advertiser", "tick"))
            indices = ((day - first_day) * shape[1] + seat) * shape[2] + tick
            if len(table) != np.prod(shape) or (indices != np.arange(len(table))).any():
                raise ValueError(f"it must have each tick of each seat of {shape[0]} days once.")
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise BidarenaError(f"{file} is corrupt: {error}") from error
    return table


def is_dataset(path: Path) -> bool:
    """Return whether `path` is a directory with a manifest."""
    return (path / MANIFEST_NAME).is_file()


def load_dataset(path: PathLike) -> Dataset:
    """Open a dataset. Only its manifest is read.

    Args:
        path: A directory that `generate_dataset` or `import_dataset` wrote.

    Returns:
        The dataset.

    Raises:
        BidarenaError: If `path` is not a dataset, or is unfinished, corrupt or of a newer format.
    """
    directory = expand_path(path)
    manifest = read_manifest(directory)
    if "files" not in manifest:
        hint = f"Generate it again with `days` = {manifest.get('days')} to resume."
        raise BidarenaError(f"{directory} is an unfinished dataset. {hint}")
    convert_document(manifest, _ContentsSchema, directory / MANIFEST_NAME)
    return Dataset(directory, manifest)


def read_manifest(directory: Path) -> dict[str, Any]:
    """Read the manifest of a finished or unfinished dataset, and validate its origin."""
    manifest, path = load_manifest(directory, DATASET_FORMAT), directory / MANIFEST_NAME
    if convert_document(manifest, _OriginSchema, path).origin == "generated":
        convert_document(manifest, _GeneratedSchema, path)
    return manifest


def write_manifest(directory: Path, origin: dict[str, Any], trajectory_count: int | None) -> None:
    """Write a manifest with the keys of `origin`. A count of None marks the dataset unfinished."""
    contents: dict[str, Any] = {}
    if trajectory_count is not None:
        files, known = list_data_files(directory), origin.get("checksums", {})
        checksums = {
            (key := get_file_key(file)): known.get(key) or compute_checksum(file) for file in files
        }
        names = {
            name: [file.name for file in files if file.parent.name == name]
            for name in (TRAJECTORIES, RECORDED_DAYS, RAW_LOGS)
        }
        contents = {"trajectories": trajectory_count, "files": names, "checksums": checksums}
    save_manifest(directory, DATASET_FORMAT, origin | contents)


def list_data_files(directory: Path) -> list[Path]:
    """List the trajectories, recorded days and raw logs that are in a dataset's directory."""
    names = (TRAJECTORIES, RECORDED_DAYS, RAW_LOGS)
    files = (file for name in names for file in (directory / name).glob("*"))
    return sorted(file for file in files if _DATA_FILE_NAME.fullmatch(file.name))
