"""Selects the executor for the `workers` and `scheduler` options."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from bidarena.errors import BidarenaError
from bidarena.parallel.base import Executor, InProcessExecutor, Work
from bidarena.parallel.dask import DaskExecutor
from bidarena.parallel.process_pool import ProcessPoolExecutor
from bidarena.parallel.supervised import SupervisedExecutor
from bidarena.utils.validation import check_int

MAX_WORKERS = 1024


def make_executor(
    workers: int | None, scheduler: str | None, supervised: bool = False, cwd: Path | None = None
) -> Executor:
    """Create an executor. The caller must close it if it is `supervised`.

    Args:
        workers: The number of local processes. None uses all cores; unless `supervised`, it does
            so only once the work turns out to be long.
        scheduler: The address of a Dask scheduler, to use instead of local processes.
        supervised: Whether each job gets a child process, through `get_supervised_process`.
        cwd: The working directory of the local supervised processes.

    Raises:
        BidarenaError: If `workers` is invalid, or is passed together with `scheduler`.
    """
    check_worker_options(workers, scheduler)
    cluster = DaskExecutor(scheduler) if scheduler else None
    if supervised:
        return SupervisedExecutor(1 if cluster else resolve_worker_count(workers), cwd, cluster)
    workers = None if workers is None else resolve_worker_count(workers)
    return cluster or (InProcessExecutor() if workers == 1 else ProcessPoolExecutor(workers))


def map_ordered[J, R](
    work: Work[J, R], jobs: Sequence[J], workers: int | None, scheduler: str | None = None
) -> Iterator[R]:
    """Yield `work(job)` for each of `jobs` in order, using `make_executor(workers, scheduler)`."""
    return make_executor(workers, scheduler).map_jobs(work, jobs)


def check_worker_options(workers: int | None, scheduler: str | None) -> None:
    """Raise a `BidarenaError` if both `workers` and `scheduler` are set."""
    if scheduler and workers is not None:
        raise BidarenaError("Pass either `workers` or `scheduler`, not both.")


def resolve_worker_count(workers: int | None) -> int:
    """Validate `workers`. If it is None, return the number of cores available to this process."""
    if workers is not None:
        return check_int("workers", workers, 1, MAX_WORKERS)
    import joblib

    return joblib.cpu_count()
