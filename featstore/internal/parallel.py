"""Thread helpers. Decoding, compression and tensor operations all release the GIL."""

import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import cache
from typing import Any

_LEAST_BACKLOG = 32
_SLOW_SECONDS = 0.0005
_LEAST_EXCESS, _MOST_EXCESS = -32, 4  # of slow calls over quick ones


def cores() -> int:
    """How many cores this process may use, given its affinity and its container's CPU limit."""
    return _usable(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0)


@cache
def _usable(affinity: int) -> int:
    """joblib reads the cgroup's files at each call, so it is asked once per affinity."""
    from joblib import cpu_count

    return cpu_count()


def ordered_map[T, R](pool: Executor, function: Callable[[T], R], items: Iterable[T], ahead: int) -> Iterator[R]:
    """``map`` on ``pool``, never more than ``ahead`` items beyond the consumer."""
    running: deque[Future[R]] = deque()
    try:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()


def map_if_slow[T, R](function: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R, None, None]:
    """``map`` on the caller's thread while the calls are quick, and on ``threads`` once most of them are slow.

    Threads that pass the GIL back and forth take four times as long over a short WAV file that is in the page cache.
    """
    left, excess = iter(items), 0
    for item in left:
        started = time.perf_counter()
        result = function(item)
        excess = excess + 1 if time.perf_counter() - started > _SLOW_SECONDS else max(excess - 1, _LEAST_EXCESS)
        yield result
        if excess == _MOST_EXCESS:
            with ThreadPoolExecutor(threads) as pool:
                yield from ordered_map(pool, function, left, 2 * threads)


class Background:
    """Calls on threads, of which only so many may be unfinished. A failure is raised by a later method."""

    def __init__(self, threads: int):
        self._pool, self._backlog = ThreadPoolExecutor(threads), max(2 * threads, _LEAST_BACKLOG)
        self._pending: deque[Future[object]] = deque()

    def submit(self, function: Callable[..., object], *arguments: Any) -> None:
        self._pending.append(self._pool.submit(function, *arguments))
        self.wait(self._backlog)

    def wait(self, left: int = 0) -> None:
        while len(self._pending) > left:
            self._pending.popleft().result()

    def close(self) -> None:
        self._pool.shutdown()


def runs[T](items: Iterable[T], size: Callable[[T], float], limit: float) -> Iterator[list[T]]:
    """``items`` in consecutive runs, whose sizes add up to ``limit`` at most, unless one alone exceeds it."""
    run: list[T] = []
    total = 0.0
    for item in items:
        weight = size(item)
        if run and total + weight > limit:
            yield run
            run, total = [], 0
        run.append(item)
        total += weight
    if run:
        yield run
