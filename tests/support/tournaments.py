"""Fixtures and helpers for the tests that run tournaments."""

import contextlib
import subprocess
import sys
import time

import psutil
import pyarrow.parquet as pq
import pytest

from bidarena.parallel import supervised
from bidarena.parallel.supervised_process import SupervisedProcess

SPECIAL_CHARACTER_NAMES = (
    "<script>alert(1)</script>",
    "=1+1",
    "a_b|c",
)  # Agent names that reports must escape.


class PersistentProcess(SupervisedProcess):
    def close(self):
        pass


@pytest.fixture(scope="module")
def shared_supervised_process():
    """Yield a context manager in which tournaments with `workers=1` reuse one child process.

    Starting a child takes about a second.
    """
    process = PersistentProcess()

    @contextlib.contextmanager
    def use_process():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(supervised, "SupervisedProcess", lambda cwd: process)
            yield

    yield use_process
    SupervisedProcess.close(process)


def read_sorted_rows(directory):
    keys = ("scenario", "mechanism", "budget_scale", "match", "day", "game", "seat")
    return pq.read_table(directory / "seats").sort_by([(key, "ascending") for key in keys])


def get_rows_by_agent(standings):
    return {row["agent"]: row for row in standings.rows()}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextlib.contextmanager
def start_command(*arguments):
    """Run `bidarena` with `arguments` in a subprocess, which is killed on exit."""
    command = [sys.executable, "-m", "bidarena", *map(str, arguments)]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
