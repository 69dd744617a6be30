"""Tuning glibc's allocator and Python's garbage collector for work in which batch follows batch."""

import ctypes
import gc
from contextlib import suppress
from functools import cache

_OPTIONS = {-1: 1 << 28, -2: 1 << 26, -3: 1 << 25}  # M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD


@cache
def recycle_small_blocks() -> None:
    """glibc returns freed memory, to be faulted in again page by page, until it has seen a larger block freed."""
    bytes(31 << 20)


@cache
def keep_freed_memory() -> None:
    """For processes that are ours. A Dask worker, above all, is set to return every block."""
    with suppress(OSError, AttributeError, TypeError):  # another C library
        for option, size in _OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)


def collect_seldom() -> None:
    """For processes that are ours. Importing torch and reading a large table make many objects and no garbage."""
    gc.set_threshold(1_000_000)
