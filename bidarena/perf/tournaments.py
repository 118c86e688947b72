"""Measures the commands that run a tournament and render its leaderboard."""

import contextlib
import importlib.util
import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq

from bidarena.benchmarks.tournaments import storage
from bidarena.errors import BidarenaError
from bidarena.perf.timing import Measurement, time_command
from bidarena.utils.files import compute_checksum
from bidarena.utils.formats import save_manifest

_AGENTS = (
    "constant", "constant:ratio=0.8", "constant:ratio=1.2", "house", "online-lp", "pacer", "pid",
    "pid:kp=0.5",
)  # fmt: skip
_MATCHES_PER_DAY = len(_AGENTS) * (len(_AGENTS) - 1)
_SEAT_COUNT = 48


def measure_tournaments(repeats: int, full: bool) -> Iterator[Measurement]:
    """Measure a tournament on local and Dask workers, and a leaderboard of a million rows.

    The tournament's targets apply only if `full`, because process startup dominates a short run.
    """
    day_count = 20 if full else max(repeats // 8, 1)
    match_count = _MATCHES_PER_DAY * day_count
    time_target, local_target, dask_target = (40, 0.555, 1.2) if full else (None, None, None)

    def time_tournament(*options: object, days: int = day_count) -> float:
        command = ("tournament", "--agents", *_AGENTS, "--split", "train", "--json")
        return time_command(*command, "--days", days, *options)[0]

    with tempfile.TemporaryDirectory(prefix="bidarena-") as directory:
        results_directory, page_path = Path(directory, "results"), Path(directory, "page.html")
        time_tournament("--scenario", "tiny", "--workers", 1, days=1)  # Compiles the kernels.
        seconds = time_tournament("--workers", 2, "--out", results_directory)
        yield Measurement(f"tournament of {match_count:,} market days", seconds, "s", time_target)
        name, ratio = "tournament, two workers", seconds / time_tournament("--workers", 1)
        yield Measurement(name, ratio, "x one worker's time", local_target, seconds)
        if importlib.util.find_spec("distributed"):
            with start_local_cluster(Path(directory)) as (address, _):
                dask_seconds = time_tournament("--scheduler", address)
            name, ratio = "tournament, Dask", dask_seconds / seconds
            yield Measurement(name, ratio, "x local workers' time", dask_target, dask_seconds)

        copy_count = math.ceil(1_000_000 / (match_count * _SEAT_COUNT))
        row_count = _replicate_results(results_directory, copy_count)
        seconds, _ = time_command("leaderboard", results_directory, "--out", page_path)
        yield Measurement(f"leaderboard of {row_count:,} rows", seconds, "s", 5)
        yield Measurement("leaderboard, its page", page_path.stat().st_size / 1e6, "MB", 6)


def _replicate_results(directory: Path, copy_count: int) -> int:
    """Extend a stored tournament to `copy_count` copies of its days, and return its row count."""
    manifest = storage.read_manifest(directory)
    tables = [pq.read_table(path) for path in storage.list_parts(directory)]
    for index in range(len(tables), copy_count * len(tables)):
        copy_index, table = index // len(tables), tables[index % len(tables)]
        days = pc.add(table["day"], copy_index * manifest["days"]).cast("int32")
        table = table.set_column(table.column_names.index("day"), "day", days)
        pq.write_table(table, storage.get_part_path(directory, index + 1), compression="zstd")
    manifest["checksums"] = {p.name: compute_checksum(p) for p in storage.list_parts(directory)}
    day_count = copy_count * manifest["days"]
    save_manifest(directory, storage.TOURNAMENT_FORMAT, {**manifest, "days": day_count})
    return copy_count * sum(map(len, tables))


@contextlib.contextmanager
def start_local_cluster(directory: Path) -> Iterator[tuple[str, list[subprocess.Popen[bytes]]]]:
    """Start a Dask scheduler and two workers on 127.0.0.1, with `directory` as working directory.

    Yields:
        The scheduler's address, and the worker processes. All processes are killed on exit.
    """
    import distributed

    (scheduler_file := directory / "scheduler.json").unlink(missing_ok=True)
    shared_options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    shared_options += ["--scheduler-file", str(scheduler_file)]
    with contextlib.ExitStack() as stack:

        def start_process(role: str, *options: str) -> subprocess.Popen[bytes]:
            args = [sys.executable, "-m", f"distributed.cli.dask_{role}", *shared_options, *options]
            process = subprocess.Popen(args, cwd=directory, stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        scheduler, address = start_process("scheduler", "--port", "0"), None
        workers = [start_process("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)]
        while address is None:
            if (status := scheduler.poll()) is not None:
                raise BidarenaError(f"The Dask scheduler on 127.0.0.1 exited with status {status}.")
            time.sleep(0.05)
            with contextlib.suppress(OSError, ValueError):
                address = json.loads(scheduler_file.read_bytes())["address"]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, 60)
        yield address, workers
