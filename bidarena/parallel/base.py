"""The `Executor` interface, its in-process implementation, and the code that executors share."""

import contextlib
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future

from bidarena.parallel.serialization import try_serialize

type Work[Job, Result] = Callable[[Job], Result]


class Executor:
    """Runs jobs, with the same results in the same order in every implementation."""

    def map_jobs[J, R](self, work: Work[J, R], jobs: Iterable[J]) -> Generator[R]:
        """Yield `work(job)` for each of `jobs`, in order."""
        raise NotImplementedError

    def run_locally[J, R](self, work: Work[J, R], job: J) -> R:
        """Return `work(job)`, computed on this machine even if `map_jobs` uses a cluster."""
        return work(job)

    def close(self) -> None:
        """Stop any processes that belong to this executor."""


class InProcessExecutor(Executor):
    """Runs each job in the calling thread when its result is requested."""

    def map_jobs[J, R](self, work: Work[J, R], jobs: Iterable[J]) -> Generator[R]:
        has_user_code = try_serialize(work).has_user_code
        return (run_job(work, job, has_user_code) for job in jobs)


def run_job[J, R](work: Work[J, R], job: J, is_single_threaded: bool) -> R:
    """Return `work(job)`. If `is_single_threaded`, limit torch and BLAS to one thread meanwhile.

    User code needs the limit, because both libraries round differently at different thread counts.
    """
    with contextlib.ExitStack() as stack:
        if is_single_threaded:
            import threadpoolctl

            if torch := sys.modules.get("torch"):
                stack.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(1)
            stack.enter_context(threadpoolctl.threadpool_limits(1, "blas"))
        return work(job)


def collect_results[R](futures: Iterator[Future[R]], get_limit: Callable[[], int]) -> Iterator[R]:
    """Yield the results of the lazily submitted `futures`, with at most `get_limit()` pending."""
    pending: deque[Future[R]] = deque()
    for future in futures:
        pending.append(future)
        while len(pending) >= get_limit():
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
