"""The command line's output when its Dask scheduler dies during a run."""

import subprocess
import sys

import psutil
import pytest

from bidarena.perf.tournaments import start_local_cluster
from tests.support.tournaments import wait_until


@pytest.mark.slow
def test_lost_scheduler_prints_one_message(tmp_path):
    (tmp_path / "agent.py").write_text(
        "def bid(obs):\n    open('started', 'w').close()\n    return obs.target_cpa"
    )
    old_children = set(psutil.Process().children())
    with start_local_cluster(tmp_path) as (address, workers):
        child_pids = {child.pid for child in set(psutil.Process().children()) - old_children}
        child_processes = map(psutil.Process, child_pids - {worker.pid for worker in workers})
        (scheduler,) = (
            p for p in child_processes if "distributed.cli.dask_scheduler" in p.cmdline()
        )
        command = (
            f"evaluate --scenario tiny --agents agent.py:bid --days 5000 --scheduler {address}"
        )
        args = [sys.executable, "-m", "bidarena", *command.split()]
        with subprocess.Popen(args, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
            try:
                wait_until((tmp_path / "started").exists)
                scheduler.kill()
                _, stderr = process.communicate(timeout=90)
            finally:
                process.kill()
    assert process.returncode == 2
    assert " ".join(stderr.split()).endswith(f"{address} failed: its scheduler is unreachable.")
    assert len(stderr.splitlines()) <= 2, stderr
