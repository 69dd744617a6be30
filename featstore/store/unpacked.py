"""A feature's values, checked and decompressed once, in a temporary file that processes share through the page cache.

The file has no name, so it goes with the last process that uses it, even one that is killed.
"""

import mmap
import os
import sys
import tempfile
from collections.abc import Iterable, Sequence
from multiprocessing import reduction
from typing import IO, TYPE_CHECKING, Any
from weakref import finalize

import numpy as np

from featstore.datasets.recording import Clip
from featstore.errors import StoreError
from featstore.store.chunks import Rows

if TYPE_CHECKING:
    from featstore.store.reader import Store


class Unpacked:
    """``rows`` holds the clips' frames, one clip after another."""

    def __init__(self, file: IO[bytes], width: int):
        self._file = file
        finalize(self, file.close)
        self.rows = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.float32).reshape(-1, width)

    def __reduce__(self) -> tuple[Any, ...]:
        return _written, ([self.rows], self.rows.shape[1])

    def _for_child(self) -> tuple[Any, ...]:
        return _inherited, (reduction.DupFd(self._file.fileno()), self.rows.shape[1])


def _inherited(descriptor: Any, width: int) -> Unpacked:
    return Unpacked(os.fdopen(descriptor.detach(), "rb"), width)


if sys.platform != "win32":  # a spawned worker gets the open file, and not a copy
    reduction.register(Unpacked, Unpacked._for_child)


def _written(values: Iterable[Rows], width: int) -> Unpacked:
    try:
        with tempfile.TemporaryFile() as file:
            file.writelines(value.data for value in values)
            file.flush()
            return Unpacked(os.fdopen(os.dup(file.fileno()), "rb"), width)
    except OSError as error:
        raise StoreError(
            f"The dataset cannot be unpacked in {tempfile.gettempdir()}: {error.strerror}. "
            "Set $TMPDIR to a folder with room, or pass unpack=False."
        ) from None


def unpack(store: "Store", feature: str, clips: Sequence[Clip]) -> Unpacked:
    return _written(store.read_many(clips, feature), store.shape(clips[0], feature)[-1])
