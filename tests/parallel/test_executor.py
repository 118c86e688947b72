"""The contract that all local executors share, and the behavior specific to each."""

import contextlib
import operator
import os
import pickle
import time
from pathlib import Path

import pytest

from bidarena import BidarenaError
from bidarena.parallel.executor import make_executor, map_ordered
from bidarena.parallel.supervised import get_supervised_process
from bidarena.parallel.supervised_process import WorkerLostError, set_active_owner


def get_pid(_):
    return os.getpid()


def run_command(context, command):
    set_active_owner(5)
    if command == "exit":
        os._exit(3)
    time.sleep(60 * (command == "hang"))
    return context


@pytest.mark.parametrize("supervised", [False, True])
@pytest.mark.parametrize("workers", [None, 1, 2])
def test_results_are_in_job_order(workers, supervised):
    with contextlib.closing(make_executor(workers, None, supervised)) as executor:
        assert executor.run_locally(abs, -1) == 1
        assert list(executor.map_jobs(abs, iter(range(0, -40, -1)))) == list(range(40))


def test_long_work_moves_to_workers_automatically(monkeypatch):
    monkeypatch.setattr("joblib._parallel_backends.cpu_count", lambda: 2)
    jobs = [os.getpid] * 5
    assert set(map_ordered(operator.call, jobs, None)) == {os.getpid()}
    monkeypatch.setattr("bidarena.parallel.process_pool.MIN_REMAINING_SECONDS", 0)
    is_local = [pid == os.getpid() for pid in map_ordered(operator.call, jobs, None)]
    assert is_local == [True, True, False, False, False]


def test_trial_job_detects_process_dependent_result(monkeypatch):
    with pytest.raises(BidarenaError, match="different result for the same job"):
        list(map_ordered(get_pid, range(3), 2))
    monkeypatch.setattr("bidarena.parallel.process_pool.MIN_REMAINING_SECONDS", 0)
    assert set(map_ordered(get_pid, range(6), None)) == {os.getpid()}


@pytest.mark.parametrize(("command", "is_timeout"), [("exit", False), ("hang", True)])
def test_supervised_process_reports_owner_and_restarts(command, is_timeout):
    def call_in_child(command):
        return get_supervised_process().call_function(run_command, pickle.dumps(7), command, 1)

    with contextlib.closing(make_executor(1, None, supervised=True)) as executor:
        with pytest.raises(WorkerLostError) as error_info:
            executor.run_locally(call_in_child, command)
        assert (error_info.value.owner, error_info.value.is_timeout) == (5, is_timeout)
        assert executor.run_locally(call_in_child, "return") == 7


def test_pool_does_not_run_far_ahead_of_idle_consumer(tmp_path):
    results = map_ordered(Path.touch, [tmp_path / str(index) for index in range(200)], 2)
    next(results)
    time.sleep(1)
    assert len(list(tmp_path.iterdir())) <= 32
    assert len(list(results)) == 199


def test_supervised_process_limits_accelerate_threads():
    def read_variable(_):
        name = pickle.dumps("VECLIB_MAXIMUM_THREADS")
        return get_supervised_process().call_function(os.getenv, name, None, 1)

    with contextlib.closing(make_executor(1, None, supervised=True)) as executor:
        assert executor.run_locally(read_variable, None) == "1"
