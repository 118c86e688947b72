"""A child process that runs calls, so that the parent survives code that hangs or crashes.

The child records the *owner* of the running code, an integer, in shared memory. The parent can
read it after the child has died. This is not a sandbox.
"""

import contextlib
import mmap
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from numba.core import event

from bidarena.errors import BidarenaError

NO_OWNER = -1
LOADING_TIMEOUT_SECONDS = 120.0  # The minimum timeout while the child imports or compiles code.
_OWNER, _TIMER_ID, _LOADING_DEPTH = range(3)  # The int64 fields of the shared status.
_STATUS_BYTES = 24
_POLL_SECONDS = 0.05
_THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)  # fmt: skip
_END_OF_STREAM = object()

_status: Any = [NO_OWNER, 0, 0]  # A child process replaces this with the shared memory.


def set_active_owner(owner: int, is_loading: bool = False) -> None:
    """Attribute any later hang or crash of this process to `owner`, and restart the timeout."""
    _status[_OWNER], _status[_LOADING_DEPTH] = owner, is_loading
    _status[_TIMER_ID] += 1


class WorkerLostError(Exception):
    """The child process timed out or exited during a call.

    Attributes:
        owner: The owner of the code that was running, or `NO_OWNER`.
        problem: What happened, as a sentence without its subject or period.
        is_timeout: Whether the child timed out, as opposed to exiting.
    """

    def __init__(self, owner: int, problem: str, is_timeout: bool) -> None:
        super().__init__(owner, problem, is_timeout)
        self.owner, self.problem, self.is_timeout = owner, problem, is_timeout


class SupervisedProcess:
    """Runs one call at a time in a child process, and restarts the child if it is lost."""

    def __init__(self, cwd: Path | None = None) -> None:
        self._cwd, self._is_closed, self._lock = cwd, False, threading.Lock()
        self._start_child()

    def _start_child(self) -> None:
        with tempfile.NamedTemporaryFile(prefix="bidarena-", delete=False) as file:
            file.truncate(_STATUS_BYTES)
            self._status_path, self._status = Path(file.name), _map_status_file(file)
        self._status[_OWNER] = NO_OWNER
        self._sent_context: bytes | None = None
        environment = dict.fromkeys(_THREAD_COUNT_VARIABLES, "1")
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as m; m.serve_requests()", file.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | environment,
            cwd=self._cwd,
            # Only the parent handles Ctrl-C. The first option is for POSIX, the second for Windows.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        assert self._child.stdin is not None
        self._group_id, self._requests = self._child.pid, self._child.stdin
        self._replies = _start_reader(self._child.stdout, lambda: None)

    def call_function[A, R](
        self, function: Callable[[Any, A], R], context: bytes, argument: A, timeout: float
    ) -> R:
        """Return `function(pickle.loads(context), argument)`, computed in the child.

        Consecutive calls with the same `context` send and unpickle it only once.

        Raises:
            WorkerLostError: If the child exits, or an owner is active for over `timeout` seconds.
            BidarenaError: If the process is closed.
        """
        with self._lock:
            if self._is_closed:
                raise BidarenaError("The supervised process is closed, because the run stopped.")
            if self._child.returncode is not None:
                self._start_child()
        new_context = None if context == self._sent_context else context
        with contextlib.suppress(OSError, ValueError):  # `_wait_for_reply` detects a dead child.
            _send_message(self._requests, (function, new_context, argument))
        self._sent_context = context
        result, error = pickle.loads(self._wait_for_reply(timeout))
        if error is not None:
            raise error
        return result

    def _wait_for_reply(self, timeout: float) -> bytes:
        last_timer_id, elapsed = None, 0.0
        while True:
            start_time, reply = time.monotonic(), None
            with contextlib.suppress(queue.Empty):
                reply = self._replies.get(timeout=_POLL_SECONDS)
            if isinstance(reply, bytes):
                return reply
            owner, timer_id, loading_depth = self._status.tolist()
            if reply is _END_OF_STREAM or self._child.poll() is not None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._child.wait(1)
                self._kill_child()
                problem = f"ended its process, with status {self._child.returncode}"
                raise WorkerLostError(owner, problem, is_timeout=False)
            # The cap keeps a suspension of the machine from counting toward the timeout.
            interval = min(time.monotonic() - start_time, 2 * _POLL_SECONDS)
            elapsed = elapsed + interval if timer_id == last_timer_id else 0.0
            last_timer_id, limit = timer_id, max(timeout, LOADING_TIMEOUT_SECONDS * loading_depth)
            if owner != NO_OWNER and elapsed > limit:
                self._kill_child()
                raise WorkerLostError(owner, f"took more than {limit:g} s", is_timeout=True)

    def _kill_child(self) -> None:
        """Kill the child and any processes that it started."""
        if self._group_id and hasattr(os, "killpg"):
            with contextlib.suppress(OSError):
                os.killpg(self._group_id, signal.SIGKILL)
        self._group_id = 0  # The operating system may now reuse the ID.
        self._child.kill()
        self._child.wait()
        with contextlib.suppress(OSError):
            self._requests.close()
        with contextlib.suppress(OSError):
            self._status_path.unlink()

    def close(self) -> None:
        """Kill the child, which aborts a call in progress. Any thread may call this method."""
        with self._lock:
            self._is_closed = True
            self._kill_child()


def _map_status_file(file: IO[bytes]) -> Any:
    return memoryview(mmap.mmap(file.fileno(), _STATUS_BYTES)).cast("q")


def _send_message(pipe: IO[bytes], message: object) -> None:
    """Write `message`, pickled twice so that the reader thread never executes its code."""
    pickle.dump(pickle.dumps(message), pipe)
    pipe.flush()


def _start_reader(pipe: Any, on_end: Callable[[], object]) -> queue.SimpleQueue[Any]:
    """Start a thread that copies the messages of `pipe` to a queue, and return the queue."""
    messages: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def read_messages() -> None:
        with pipe, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                messages.put(pickle.load(pipe))
        messages.put(_END_OF_STREAM)
        on_end()

    threading.Thread(target=read_messages, daemon=True).start()
    return messages


class _CompilationListener(event.Listener):  # type: ignore[misc]
    """Counts numba compilation as loading, since it happens in the first call that needs it."""

    def on_start(self, _: object) -> None:
        _status[_LOADING_DEPTH] += 1

    def on_end(self, _: object) -> None:
        _status[_TIMER_ID] += 1
        _status[_LOADING_DEPTH] -= 1


def serve_requests() -> None:
    """Run the child's request loop. The child exits with its parent, even during a call."""
    global _status
    with (status_path := Path(sys.argv.pop())).open("r+b") as file:
        _status = _map_status_file(file)
    with contextlib.suppress(OSError):
        status_path.unlink()
    requests = _start_reader(os.fdopen(os.dup(0), "rb"), lambda: os._exit(0))
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    event.register("numba:compiler_lock", _CompilationListener())
    context = None
    while (request := requests.get()) is not _END_OF_STREAM:
        try:
            function, new_context, argument = pickle.loads(request)
            context = context if new_context is None else pickle.loads(new_context)
            reply: tuple[Any, Any] = function(context, argument), None
        except Exception as error:
            reply = None, error
        set_active_owner(NO_OWNER)
        _send_message(replies, reply)
