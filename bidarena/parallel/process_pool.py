"""Runs jobs in a pool of local worker processes."""

import gc
import os
import pickle
import sys
import threading
import time
from collections.abc import Generator, Iterable, Sequence
from functools import cache
from itertools import batched
from pathlib import Path
from typing import Any

from bidarena.errors import BidarenaError
from bidarena.parallel.base import Executor, Work, run_job
from bidarena.parallel.serialization import Payload, serialize, try_serialize
from bidarena.utils.introspection import format_exception

MIN_REMAINING_SECONDS = 3.0  # Less remaining work than this does not justify starting workers.
_PENDING_JOBS_PER_WORKER = 16  # The limit on results that wait for an idle consumer.


class ProcessPoolExecutor(Executor):
    """Runs jobs in worker processes, after any jobs that must first run in this process.

    Workers import users' modules anew, and so lack any state that this process set in them. Work
    with user code therefore moves to the pool only after a worker reproduces one job's result.

    Args:
        workers: The number of processes. With None, jobs run in this process until the remaining
            work is estimated to exceed `MIN_REMAINING_SECONDS`, and then move to all cores if they
            can. With a number, work that cannot move raises a `BidarenaError`.
    """

    def __init__(self, workers: int | None) -> None:
        self._workers = workers

    def map_jobs[J, R](self, work: Work[J, R], jobs: Iterable[J]) -> Generator[R]:
        job_sequence = jobs if isinstance(jobs, Sequence) else list(jobs)
        return self._run_jobs(work, try_serialize(work), job_sequence)

    def _run_jobs(self, work: Any, payload: Payload, jobs: Sequence[Any]) -> Generator[Any]:
        if self._workers and len(jobs) > 1 and not payload.has_user_code:
            yield from self._run_in_pool(payload, jobs)
            return
        error_message = None
        for done_count, job in enumerate(jobs, 1):
            start_time, remaining_count = time.perf_counter(), len(jobs) - done_count
            result = run_job(work, job, payload.has_user_code)
            remaining_seconds = (time.perf_counter() - start_time) * remaining_count
            # The first job also loads the kernels, so its duration is not representative.
            is_long = done_count > 1 and remaining_seconds > MIN_REMAINING_SECONDS
            should_move = remaining_count > 0 if self._workers else remaining_count > 1 and is_long
            if should_move and payload.has_user_code and not error_message:
                error_message = payload.error or self._run_trial_job(payload, job, result)
            if error_message and self._workers:
                raise BidarenaError(f"{error_message} Pass `workers=1` to run in this process.")
            yield result
            if should_move and not error_message:
                yield from self._run_in_pool(payload, jobs[done_count:])
                return

    def _run_trial_job(self, payload: Payload, job: object, expected: object) -> str | None:
        """Repeat `job` in a worker, and return an error message unless its result is `expected`."""
        import joblib

        try:
            (actual,) = self._run_in_pool(payload, [job])
        except Exception as error:
            return f"A trial job in a worker process raised {format_exception(error)}."
        if joblib.hash(actual) == joblib.hash(pickle.loads(serialize(expected, "A result").data)):
            return None
        return (
            "A worker process returned a different result for the same job. Keep state in your "
            "objects, not in module globals, and do not use global random number generators."
        )

    def _run_in_pool(self, payload: Payload, jobs: Iterable[object]) -> Generator[Any]:
        import joblib  # The import is slow, and short runs do not need it.
        from joblib.externals.loky.process_executor import BrokenProcessPool

        options = {"initializer": _start_parent_watchdog, "initargs": (os.getpid(),)}
        options |= {"return_as": "generator", "max_nbytes": None}
        pool = joblib.Parallel(self._workers or -1, **options)
        window_size = _PENDING_JOBS_PER_WORKER * joblib.effective_n_jobs(self._workers or -1)
        make_task, cwd = joblib.delayed(_run_worker_job), Path.cwd()
        try:
            # joblib starts a job when another ends, whether or not its result was consumed.
            for window in batched(jobs, window_size, strict=False):
                yield from pool(make_task(cwd, sys.path, payload, job) for job in window)
        except BrokenProcessPool as error:
            raise BidarenaError("A worker process crashed or ran out of memory.") from error


def _start_parent_watchdog(parent_pid: int) -> None:
    """Exit this worker when its parent exits. An orphan could otherwise keep writing files."""

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.3)
        os._exit(1)

    if os.name == "posix":  # On Windows, the direct parent may be a launcher process.
        threading.Thread(target=poll_parent, daemon=True).start()


def _run_worker_job(cwd: Path, import_paths: list[str], payload: Payload, job: object) -> object:
    os.chdir(cwd)  # A worker may be reused from an earlier run.
    sys.path += [path for path in import_paths if path not in sys.path]
    result = run_job(pickle.loads(payload.data), job, payload.has_user_code)
    _freeze_heap_once()
    return result


@cache
def _freeze_heap_once() -> None:
    """Exclude numba's objects from the garbage collection that a worker runs every second.

    Traversing them takes about 0.1 s each time.
    """
    gc.collect()
    gc.freeze()
