"""Runs jobs that each control a `SupervisedProcess`, on this machine or on a cluster."""

import queue
import secrets
import threading
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from pathlib import Path

from bidarena.parallel.base import Executor, Work, collect_results
from bidarena.parallel.supervised_process import SupervisedProcess

_IDLE_TIMEOUT_SECONDS = 5.0  # How long a process on a cluster worker waits for its run's next job.
_JOBS_PER_PROCESS = 8  # The limit on pending jobs.

_current_process: ContextVar[SupervisedProcess] = ContextVar("supervised_process")
_idle_processes: dict[tuple[str, object], SupervisedProcess] = {}  # By run ID and a unique token.


def get_supervised_process() -> SupervisedProcess:
    """Return the child process that a `SupervisedExecutor` has reserved for the calling job."""
    return _current_process.get()


class SupervisedExecutor(Executor):
    """Runs each job in a thread, with exclusive use of a child process for its unreliable calls.

    Args:
        process_count: The number of local child processes, which start immediately.
        cwd: Their working directory.
        cluster: An executor to which `map_jobs` delegates. Its workers start their own children.
    """

    def __init__(self, process_count: int, cwd: Path | None, cluster: Executor | None) -> None:
        self._cluster = cluster
        self._processes = [SupervisedProcess(cwd) for _ in range(process_count)]
        self._available: queue.LifoQueue[SupervisedProcess] = queue.LifoQueue()
        for process in self._processes:
            self._available.put(process)

    def map_jobs[J, R](self, work: Work[J, R], jobs: Iterable[J]) -> Generator[R]:
        """Yield `work(job)` for each of `jobs`, in order. A local run then closes the executor."""
        if self._cluster:
            remote_work = partial(_run_cluster_job, secrets.token_hex(), work)
            yield from self._cluster.map_jobs(remote_work, jobs)
            return
        with ThreadPoolExecutor(process_count := len(self._processes)) as threads:
            futures = (threads.submit(self.run_locally, work, job) for job in jobs)
            try:
                yield from collect_results(futures, lambda: _JOBS_PER_PROCESS * process_count)
            finally:
                self.close()  # Otherwise the thread pool would wait for the pending jobs.

    def run_locally[J, R](self, work: Work[J, R], job: J) -> R:
        process = self._available.get()
        try:
            with _current_process.set(process):
                return work(job)
        finally:
            self._available.put(process)

    def close(self) -> None:
        for process in self._processes:
            process.close()


def _run_cluster_job[J, R](run_id: str, work: Work[J, R], job: J) -> R:
    """Run `job` on a cluster worker, in a child process that only run `run_id` uses.

    The worker is not notified when the run ends, so the process closes after an idle timeout.
    """
    candidates = (_idle_processes.pop(key, None) for key in [*_idle_processes] if key[0] == run_id)
    process = next(filter(None, candidates), None) or SupervisedProcess()
    idle_key = run_id, object()

    def close_if_idle() -> None:
        if _idle_processes.pop(idle_key, None):
            process.close()

    try:
        with _current_process.set(process):
            return work(job)
    finally:
        _idle_processes[idle_key] = process
        timer = threading.Timer(_IDLE_TIMEOUT_SECONDS, close_if_idle)
        timer.daemon = True
        timer.start()
