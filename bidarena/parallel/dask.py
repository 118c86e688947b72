"""Runs jobs on a Dask cluster, whose workers need bidarena but none of this machine's files."""

import contextlib
import logging
import pickle
import time
from collections.abc import Generator, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any

from bidarena import __version__
from bidarena.errors import BidarenaError
from bidarena.parallel.base import Executor, Work, collect_results, run_job
from bidarena.parallel.serialization import serialize
from bidarena.utils.introspection import format_exception

_CONNECT_TIMEOUT_SECONDS = 10  # It applies to the scheduler, and then again to the first worker.
_PENDING_JOBS_PER_THREAD = 4


class DaskExecutor(Executor):
    """Submits jobs to the scheduler at `address`, which reruns the jobs of a lost worker."""

    def __init__(self, address: str) -> None:
        self._address = address

    def map_jobs[J, R](self, work: Work[J, R], jobs: Iterable[J]) -> Generator[R]:
        payload = serialize(work, "The work function", embed_modules=True)
        with _silence_client_logs(), _connect_client(self._address) as client:

            @lru_cache(1)
            def get_job_limit(_current_second: int) -> int:
                """Query the thread count once per second, since workers may join at any time."""
                return _PENDING_JOBS_PER_THREAD * max(sum(client.nthreads().values()), 1)

            try:
                client.wait_for_workers(1, _CONNECT_TIMEOUT_SECONDS)
            except TimeoutError as error:
                raise BidarenaError(f"The scheduler at {self._address} has no workers.") from error
            # A task's result, unlike scattered data, is recomputed when its worker is lost.
            work_future = client.submit(bytes, payload.data, pure=False)
            submit = partial(client.submit, _run_worker_job, __version__, work_future, pure=False)
            try:
                futures = (submit(pickle.dumps(job)) for job in jobs)
                results = collect_results(futures, lambda: get_job_limit(int(time.monotonic())))
                yield from map(pickle.loads, results)
            except BidarenaError:
                raise
            except Exception as error:
                is_connected = client.status == "running" and not isinstance(error, OSError)
                cause = format_exception(error) if is_connected else "its scheduler is unreachable."
                raise BidarenaError(f"The cluster at {self._address} failed: {cause}") from error


@contextlib.contextmanager
def _silence_client_logs() -> Iterator[None]:
    """Drop the tracebacks that Dask logs for a lost connection, which is raised as an error."""

    def reject_record(_record: logging.LogRecord) -> bool:
        return False

    with contextlib.ExitStack() as stack:
        for name in ("distributed.client", "distributed.batched"):
            logging.getLogger(name).addFilter(reject_record)
            stack.callback(logging.getLogger(name).removeFilter, reject_record)
        yield


def _connect_client(address: str) -> Any:
    try:
        import distributed

        distributed.comm.get_address_host_port(address)  # `Client` would log a traceback.
        return distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except ImportError as error:
        raise BidarenaError('`scheduler` requires Dask: pip install "bidarena[dask]".') from error
    except (OSError, ValueError) as error:
        raise BidarenaError(f"Cannot reach a Dask scheduler at {address}: {error}") from error


def _run_worker_job(version: str, work: bytes, job: bytes) -> bytes:
    """Run a pickled job. The result is pickled too, or Dask would send each array separately."""
    if version != __version__:
        raise BidarenaError(f"A Dask worker must have bidarena {version}, got {__version__}.")
    return pickle.dumps(run_job(pickle.loads(work), pickle.loads(job), is_single_threaded=True))
