"""A real Dask scheduler, with two worker processes that cannot access the test's files."""

import shutil
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest

import bidarena
from bidarena import BidarenaError
from bidarena.agents.entry import WEIGHTS_DIRECTORY
from bidarena.perf.tournaments import start_local_cluster
from tests.support.tournaments import has_exited, read_sorted_rows, wait_until

AGENT_SOURCE = """
from functools import cache
from shading_rule import shade_bid

@cache
def compute_decay(tick):
    return 0.99 * compute_decay(tick - 1) if tick else 1

def agent(obs):
    return shade_bid(obs.target_cpa) * compute_decay(obs.tick)

def raise_error(obs):
    raise RuntimeError("test failure")
"""


@pytest.fixture(name="cluster", scope="module")
def start_cluster(tmp_path_factory):
    with start_local_cluster(tmp_path_factory.mktemp("cluster")) as address_and_workers:
        yield address_and_workers


@pytest.fixture(name="user_directory")
def create_user_directory(tmp_path, monkeypatch):
    """Create a directory with an agent file that imports a sibling module."""
    (user_directory := tmp_path / "user").mkdir()
    (user_directory / "agents.py").write_text(AGENT_SOURCE)
    (user_directory / "shading_rule.py").write_text(
        "def shade_bid(target):\n    return 0.9 * target"
    )
    monkeypatch.chdir(tmp_path)
    return user_directory


def make_deleting_callback(user_directory):
    """Return a progress callback that deletes the user's files before any job is sent."""

    def delete_files(items, total, description):
        shutil.rmtree(user_directory, ignore_errors=True)
        return items

    return delete_files


@pytest.mark.parametrize("use_checkpoint", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_cluster_evaluation_matches_local(cluster, user_directory, use_checkpoint):
    checkpoint_path = shutil.copy(WEIGHTS_DIRECTORY / "bc-dense.safetensors", user_directory)
    settings = {
        "agents": ["user/agents.py:agent", checkpoint_path if use_checkpoint else "pid"],
        "days": 3,
    }
    local = bidarena.evaluate(scenario="tiny", **settings)
    remote = bidarena.evaluate(
        scenario="tiny",
        **settings,
        scheduler=cluster[0],
        progress=make_deleting_callback(user_directory),
    )
    assert remote.rows() == local.rows()


def test_cluster_dataset_and_log_evaluation_match_local(cluster, user_directory):
    settings = {"scenario": "tiny", "agents": ["user/agents.py:agent", "pid"], "days": 2}
    bidarena.generate_dataset("local", **settings, logs=True)
    bidarena.generate_dataset(
        "remote",
        **settings,
        logs=True,
        scheduler=cluster[0],
        progress=make_deleting_callback(user_directory),
    )
    for part in ("trajectories", "logs"):
        assert pq.read_table(f"remote/{part}") == pq.read_table(f"local/{part}")
    remote = bidarena.evaluate("pid", log="remote", scheduler=cluster[0])
    assert remote.rows() == bidarena.evaluate("pid", log="local").rows()


def test_agent_error_propagates_from_cluster(cluster, user_directory):
    with pytest.raises(bidarena.AgentError, match="RuntimeError: test failure"):
        bidarena.evaluate("user/agents.py:raise_error", "tiny", days=2, scheduler=cluster[0])


def test_invalid_scheduler_address_raises():
    with pytest.raises(BidarenaError, match="Cannot reach a Dask scheduler"):
        bidarena.evaluate("pid", "tiny", scheduler="127.0.0.1:port")


def test_cluster_tournament_matches_local_after_worker_is_killed(cluster, user_directory):
    """This test must be last, because it leaves the cluster with one worker."""
    address, workers = cluster
    worker, children = psutil.Process(workers[0].pid), []

    def kill_worker(items, total, description):
        for index, item in enumerate(
            make_deleting_callback(user_directory)(items, total, description)
        ):
            if index == 6:
                children.extend(worker.children())
                worker.kill()
            yield item

    settings = {
        "agents": ["user/agents.py:agent", "user/agents.py:raise_error", "pacer"],
        "days": 12,
    }
    local = bidarena.tournament(scenario="tiny", **settings, workers=1, out="local")
    remote = bidarena.tournament(
        scenario="tiny", **settings, scheduler=address, out="remote", progress=kill_worker
    )
    assert read_sorted_rows(Path("remote")) == read_sorted_rows(Path("local"))
    assert (remote.rows(), remote.forfeits) == (local.rows(), local.forfeits)
    assert children
    wait_until(lambda: all(map(has_exited, children)))
