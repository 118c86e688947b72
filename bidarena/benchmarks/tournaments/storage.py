"""A tournament's directory: a manifest, and Parquet parts with a row for each seat of each game."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NotRequired, TypedDict, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Meta
from numpy.typing import NDArray

from bidarena.benchmarks.tournaments.config import MAX_PAIR_DAYS
from bidarena.benchmarks.tournaments.formats import Arena, Format
from bidarena.benchmarks.tournaments.match import KPIS, SEAT_METRICS, MatchResult
from bidarena.errors import BidarenaError
from bidarena.utils import formats
from bidarena.utils.files import PARTIAL_SUFFIX, RESTART_HINT, atomic_path, compute_checksum

TOURNAMENT_FORMAT = formats.FileFormat("bidarena-tournament", 1, "tournament")
SEATS_DIRECTORY, LOCK_FILE = "seats", ".lock"
SEAT_SCHEMA: pa.Schema = pa.schema(
    [(name, pa.string()) for name in ("scenario", "mechanism")]
    + [("budget_scale", pa.float64()), ("match", pa.string())]
    + [(name, pa.int32()) for name in ("day", "game", "invaders", "seat")]
    + [("agent", pa.string())]
    + [(name, pa.float64()) for name in (*SEAT_METRICS, *KPIS)]
    + [("forfeit", pa.string())]
)
Curves = dict[str, Any]  # Object arrays of Python integers, by `make_curve_key`.
CURVE_SCALE = 2**20  # Curves are fixed-point numbers, so their sum is the same in any order.
_STRING_COLUMNS = ("scenario", "mechanism", "match", "agent", "forfeit")
_PART_NAME = re.compile(r"part-(\d+)\.parquet")
_round_to_python_int = np.frompyfunc(round, 1, 1)  # Python's integers cannot overflow.


class ComponentRecord(TypedDict):
    spec: str | None  # None for a Python object.
    settings: NotRequired[dict[str, Any]]  # A scenario's fields. Release 0.2.0 omits them.


class AgentRecord(TypedDict):
    spec: str | None
    weights: dict[str, str | None]  # By scenario: the scenario on which they were trained.


class Manifest(TypedDict):
    """The required keys of `manifest.json`. It also has the versions of Python and libraries."""

    bidarena: str
    format_name: Format
    invaders: list[int] | None
    days: Annotated[int, Meta(ge=1, lt=MAX_PAIR_DAYS)]
    seed: int
    split: str
    time_limit: Annotated[float, Meta(gt=0)]
    budget_scales: list[Annotated[float, Meta(gt=0)]]
    scenarios: dict[str, ComponentRecord]
    mechanisms: dict[str, ComponentRecord]
    agents: dict[str, AgentRecord]
    checksums: NotRequired[dict[str, int]]  # By the name of a part. Release 0.2.0 omits them.


def check_output_directory(directory: Path) -> None:
    """Raise a `BidarenaError` unless `directory` is missing, empty or holds a tournament."""
    names = {path.name for path in directory.glob("*") if path.suffix != PARTIAL_SUFFIX}
    has_other_files = names - {LOCK_FILE} and formats.MANIFEST_NAME not in names
    if has_other_files or os.path.isfile(directory):  # noqa: PTH113
        raise BidarenaError(f"{directory} exists and is not a tournament. Pass a different `out`.")


def read_manifest(directory: Path) -> Manifest:
    """Read and validate the manifest in `directory`, keeping any keys that `Manifest` omits."""
    document = formats.load_manifest(directory, TOURNAMENT_FORMAT)
    formats.convert_document(document, Manifest, directory / formats.MANIFEST_NAME)
    return cast(Manifest, document)


def check_resumable(directory: Path, stored: Mapping[str, Any], new: Manifest) -> None:
    """Raise a `BidarenaError` unless the manifest `new` only adds to the manifest `stored`."""
    if conflict := _find_conflict(stored, new):
        raise BidarenaError(f"Cannot resume {directory}, which {conflict}. {RESTART_HINT}")


def initialize_directory(directory: Path, manifest: Manifest) -> None:
    """Delete partial files and write `manifest`. The caller locks, and verifies the parts."""
    for partial_path in directory.rglob(f".*{PARTIAL_SUFFIX}"):
        partial_path.unlink(missing_ok=True)
    checksums = {path.name: compute_checksum(path) for path in list_parts(directory)}
    formats.save_manifest(directory, TOURNAMENT_FORMAT, {**manifest, "checksums": checksums})


def remove_parts(directory: Path) -> None:
    """Delete the parts in `directory`, after checking that its manifest is a tournament's."""
    formats.load_manifest(directory, TOURNAMENT_FORMAT)
    for path in list_parts(directory):
        path.unlink()


def _find_conflict(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    for key in ("format_name", "invaders", "seed", "split", "time_limit"):
        if old[key] != new[key]:
            return f"was run with {key.removesuffix('_name')} {old[key]}, not {new[key]}"
    if old["days"] > new["days"]:
        return f"has {old['days']} days, not {new['days']}"
    if missing_scales := set(old["budget_scales"]) - set(new["budget_scales"]):
        return f"also has the budget scale {min(missing_scales):g}"
    for noun in ("scenario", "mechanism", "agent"):
        for name, old_record in old[f"{noun}s"].items():
            if name not in new[f"{noun}s"]:
                return f"also has the {noun} {name!r}"
            settings = new[f"{noun}s"][name].get("settings", {})
            for key, value in old_record.get("settings", {}).items():
                if settings.get(key) != value:
                    return f"was run before the {noun} {name!r} changed its `{key}`"
    if new["format_name"] == "free-for-all" and len(old["agents"]) < len(new["agents"]):
        return f"is a free-for-all of {len(old['agents'])} agents, not {len(new['agents'])}"
    return None


def list_parts(directory: Path) -> list[Path]:
    """Return the paths of the tournament's Parquet parts, in the order of writing."""
    paths = (directory / SEATS_DIRECTORY).glob("*")
    return sorted(path for path in paths if _PART_NAME.fullmatch(path.name))


def get_part_path(directory: Path, number: int) -> Path:
    """Return the path of part `number`."""
    return directory / SEATS_DIRECTORY / f"part-{number:06d}.parquet"


def make_curve_key(arena: Arena, agent: str) -> str:
    """Return the key of an agent's curves in a part's metadata."""
    return json.dumps([*arena, agent])


def write_part(directory: Path, results: Sequence[MatchResult], is_invasion: bool) -> None:
    """Write `results` atomically as the next part, with their summed curves as its metadata."""
    curves: Curves = defaultdict(int)
    for result in results:
        arena, agents, _ = result.spec
        for agent, curve in zip(agents, result.curves, strict=True):
            curves[make_curve_key(arena, agent)] += _round_to_python_int(curve * CURVE_SCALE)
    metadata = {"curves": json.dumps({key: curve.tolist() for key, curve in curves.items()})}
    numbers = (int(path.stem.removeprefix("part-")) for path in list_parts(directory))
    table = make_seat_table(results, is_invasion).replace_schema_metadata(metadata)
    path = get_part_path(directory, max(numbers, default=0) + 1)
    with atomic_path(path) as partial_path:
        pq.write_table(table, partial_path, compression="zstd", write_page_checksum=True)
        manifest = read_manifest(directory)
        manifest["checksums"][path.name] = compute_checksum(partial_path)
        formats.save_manifest(directory, TOURNAMENT_FORMAT, dict(manifest))


def make_seat_table(results: Sequence[MatchResult], is_invasion: bool) -> pa.Table:
    """Return a row for each seat of each game in `results`."""
    specs, seatings, metrics, _, _ = zip(*results, strict=True)
    arenas, matchups, days = zip(*specs, strict=True)
    row_results = np.repeat(np.arange(len(results)), [seating.size for seating in seatings])
    match_columns = dict(zip(Arena._fields, zip(*arenas, strict=True), strict=True), day=days)
    match_columns["match"] = tuple(json.dumps(agents, ensure_ascii=False) for agents in matchups)
    columns = {
        name: pa.array(values, SEAT_SCHEMA.field(name).type).take(row_results)
        for name, values in match_columns.items()
    }
    for axis, name in enumerate(("game", "seat")):
        columns[name] = _concat_flat(np.indices(sides.shape, np.int32)[axis] for sides in seatings)
    invaders = _concat_flat(seating.sum(1).repeat(seating.shape[1]) for seating in seatings)
    columns["invaders"] = invaders if is_invasion else pa.nulls(len(invaders), pa.int32())
    row_sides = _concat_flat(seatings) + np.cumsum([0, *map(len, matchups)])[row_results]
    columns["agent"] = pa.array([name for agents in matchups for name in agents]).take(row_sides)
    causes = [result.forfeits.get(side) for result in results for side in range(len(matchups[0]))]
    columns["forfeit"] = pa.array(causes, pa.string()).take(row_sides)
    for index, name in enumerate((*SEAT_METRICS, *KPIS)):
        columns[name] = pa.array(_concat_flat(table[index] for table in metrics), from_pandas=True)
    return pa.table(columns, SEAT_SCHEMA)


def _concat_flat(arrays: Iterable[NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate([array.ravel() for array in arrays])


def read_part(path: Path, columns: Sequence[str] = SEAT_SCHEMA.names) -> tuple[pa.Table, Curves]:
    """Return the `columns` of a part, with its strings dictionary-encoded, and its curves."""
    options = {"read_dictionary": _STRING_COLUMNS, "page_checksum_verification": True}
    try:
        with pq.ParquetFile(path, **options) as file:
            table = file.read(columns, use_threads=False).select(columns).combine_chunks()
            document = json.loads(file.schema_arrow.metadata[b"curves"])
        curves = formats.convert_document(document, dict[str, list[list[int]]], "`curves` metadata")
        for name in SEAT_METRICS:
            if name in columns and not np.isfinite(table[name].to_numpy()).all():
                raise ValueError(f"column `{name}` has a non-finite value")
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        message = f"{path} is corrupt. Delete it, and resume the tournament: {error}"
        raise BidarenaError(message) from error
    return table, {key: np.array(curve, object) for key, curve in curves.items()}
