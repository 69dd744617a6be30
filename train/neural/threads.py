"""How a network uses a CPU's cores: one thread runs it, and others join single operations while that saves time.

torch's threads spin while they wait for each other. A small network makes them meet hundreds of times in each step, so
beside other work, where one of them often lacks a core, it would run ten or more times slower than on one thread.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from featstore.internal.parallel import cores

_MOST_THREADS = 8  # these operations are too small to feed more
_TIMED_CALLS = 8  # on one thread, before an operation is shared
_SHORTEST = 40e-6  # seconds; a quicker operation is not worth sharing
_FIRST_CREDIT, _MOST_CREDIT, _PAUSE = 0.002, 0.02, 0.5  # seconds


class _Team(threading.local):
    size = 0  # the threads that may share an operation; 0 outside ``one_thread``
    credit = _FIRST_CREDIT  # the time that sharing has saved lately
    paused_until = 0.0


@dataclass
class _Record:
    """What is known about one operation on one shape."""

    calls: int = 0
    seconds: float = math.inf  # on one thread
    exact: bool | None = None  # whether the team gives the same bits as one thread


_team = _Team()


@lru_cache(maxsize=1024)
def _record(*_key: Any) -> _Record:
    return _Record()


@cache
def _openmp() -> list[Any]:
    return ThreadpoolController().select(user_api="openmp").lib_controllers


@contextmanager
def one_thread() -> Iterator[None]:
    """Run torch on this thread alone, except in ``shared``. The results are then the same on any number of cores."""
    if _team.size:
        yield
        return
    threads = torch.get_num_threads()
    _team.size = min(threads, cores(), _MOST_THREADS)
    torch.set_num_threads(1)
    try:
        yield
    finally:
        _team.size = 0
        torch.set_num_threads(threads)


def available() -> int:
    """Inside ``one_thread``, how many threads there are to share work."""
    return _team.size


def side_by_side[T](job: Callable[[int], T], numbers: range) -> list[T]:
    """``job`` of each number, on a thread each. Long jobs never wait for each other, so they suit a busy machine."""
    size = max(_team.size // len(numbers), 1)

    def run(number: int) -> T:
        with one_thread():
            _team.size = size
            return job(number)

    with ThreadPoolExecutor(len(numbers)) as pool:
        return list(pool.map(run, numbers))


def _on_team(operation: Callable[..., Tensor], arguments: tuple[Any, ...]) -> Tensor:
    """OpenMP is told directly, because ``torch.set_num_threads`` also rebuilds a pool and empties oneDNN's cache."""
    for library in _openmp():
        library.set_num_threads(_team.size)
    try:
        return operation(*arguments)
    finally:
        for library in _openmp():
            library.set_num_threads(1)


def _is_exact(operation: Callable[..., Tensor], arguments: tuple[Any, ...]) -> bool:
    """The order of a sum depends on the shapes and the threads, and not on the values, so random ones show it."""
    generator = torch.Generator().manual_seed(0)
    made_up = tuple(
        torch.empty_like(each).uniform_(-1, 1, generator=generator)
        if torch.is_tensor(each) and each.is_floating_point()
        else each
        for each in arguments
    )
    return torch.equal(operation(*made_up), _on_team(operation, made_up))


def shared(operation: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """``operation(*arguments)``, on several threads if that gives the same bits and the cores have lately been free."""
    if _team.size < 2 or time.perf_counter() < _team.paused_until:
        return operation(*arguments)
    layouts = ((each.shape, each.stride()) if isinstance(each, Tensor) else each for each in arguments)
    record = _record(operation, _team.size, *layouts)
    if record.calls < _TIMED_CALLS:
        started, result = time.thread_time(), operation(*arguments)  # this clock stops while others have the core
        record.calls, record.seconds = record.calls + 1, min(record.seconds, time.thread_time() - started)
        return result
    if record.exact is None:
        record.exact = record.seconds > _SHORTEST and _is_exact(operation, arguments)
    if not record.exact:
        return operation(*arguments)
    started, result, ended = time.perf_counter(), _on_team(operation, arguments), time.perf_counter()
    _team.credit = min(_team.credit + record.seconds - (ended - started), _MOST_CREDIT)
    if _team.credit < 0:
        _team.credit, _team.paused_until = _FIRST_CREDIT, ended + _PAUSE
    return result
