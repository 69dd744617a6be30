"""The threads that compute on a CPU. Each runs torch on one core, which beats threads inside each operation."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

from featstore.internal.parallel import cores


def available() -> int:
    """How many workers the calling thread may use. For a worker itself, that is 1."""
    if getattr(threading, "_SHUTTING_DOWN", False):  # a pool takes no work from threads that outlive the main one
        return 1
    return min(threads, cores()) if (threads := torch.get_num_threads()) > 1 else 1


@cache
def pool(count: int) -> ThreadPoolExecutor:
    """``count`` workers, which all callers share."""
    started = threading.Barrier(count + 1)

    def use_one_core() -> None:
        torch.get_num_threads()  # a thread's first call resets its count, so make that call now
        torch.set_num_threads(1)
        started.wait()

    threads = torch.get_num_threads()
    workers = ThreadPoolExecutor(count, "featstore")
    for _ in range(count):
        workers.submit(use_one_core)
    started.wait()
    torch.set_num_threads(threads)  # the workers also changed the default for later threads
    return workers


def _after_fork() -> None:
    """A forked process would wait forever for the threads of its parent."""
    pool.cache_clear()
    torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
