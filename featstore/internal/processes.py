"""Worker processes, which take calls over their standard input and answer over their standard output.

The usual pools do not fit a library call. multiprocessing runs the caller's script again in each worker, Dask's local
cluster opens ports on which any user of the machine can run code, and loky's workers outlive a parent that is killed.
"""

import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import import_module
from queue import SimpleQueue
from typing import IO, Any

from featstore.internal.memory import collect_seldom
from featstore.internal.parallel import ordered_map

# Ctrl-C reaches every process of the terminal. The parent alone handles it, and ends its workers.
_PROGRAM = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[2:]; "
    f"import {__name__} as worker; worker.serve(sys.argv[1])"
)
_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "LOKY_MAX_CPU_COUNT")
_AHEAD = 4  # calls per worker, so that one slow call does not leave the others idle


class WorkerDiedError(Exception):
    """A worker has ended in the middle of a call. The message says how."""


def _send(stream: IO[bytes], message: object) -> None:
    """The message is wrapped as bytes, so that one that cannot be unpickled leaves the stream in order."""
    pickle.dump(pickle.dumps(message), stream)
    stream.flush()


def serve(preload: str) -> None:
    """A worker's main loop. It exits as soon as its input closes, which also happens when the parent is killed."""
    calls: SimpleQueue[bytes] = SimpleQueue()
    source, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a user's feature prints goes to stderr

    def listen() -> None:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                calls.put(pickle.load(source))
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    collect_seldom()
    import_module(preload)
    answer: tuple[Any, Exception | None]
    with suppress(BrokenPipeError):
        while True:
            try:
                answer = pickle.loads(calls.get())(), None
            except Exception as error:
                error.add_note(f"In a worker process:\n{traceback.format_exc()}")
                answer = None, error
            _send(answers, answer)
    os._exit(0)


def _call[R](worker: "subprocess.Popen[bytes]", function: Callable[[], R]) -> R:
    assert worker.stdin and worker.stdout
    try:
        _send(worker.stdin, function)
        answer = pickle.load(worker.stdout)
    except (BrokenPipeError, EOFError, pickle.UnpicklingError):
        worker.kill()
        code = worker.wait()
        raise WorkerDiedError(f"signal {-code}" if code < 0 else f"exit code {code}") from None
    result, error = pickle.loads(answer)
    if error:
        raise error
    return result


class Processes:
    """``count`` workers that use ``threads`` cores each, and start by importing the module ``preload``."""

    def __init__(self, count: int, threads: int, preload: str):
        # Without -P, a signal.py in the current folder would take the place of Python's.
        command = [sys.executable, "-P", "-c", _PROGRAM, preload, *map(str, sys.path)]
        environment = os.environ | dict.fromkeys(_THREAD_LIMITS, str(threads))
        pipe = subprocess.PIPE
        self._workers = [subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment) for _ in range(count)]
        self.count, self._callers = count, ThreadPoolExecutor(count)
        self._idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()
        for worker in self._workers:
            self._idle.put(worker)

    def call[T, R](self, function: Callable[[T], R], item: T) -> R:
        """``function`` of ``item``, on the next idle worker."""
        worker = self._idle.get()
        try:
            return _call(worker, partial(function, item))
        finally:
            self._idle.put(worker)

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """``function`` over ``items``, in order."""
        return ordered_map(self._callers, partial(self.call, function), items, _AHEAD * self.count)

    def call_each(self, functions: Sequence[Callable[[], Any]]) -> None:
        """Have each worker call its own one of ``functions``. All workers must be idle."""
        list(self._callers.map(_call, self._workers, functions))

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()
        self._callers.shutdown(cancel_futures=True)
        for worker in self._workers:
            with suppress(BrokenPipeError), worker:  # closes its pipes, and waits for it
                pass
