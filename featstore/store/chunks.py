"""Zarr v3 arrays of float32 rows, chunk by chunk.

Chunks go straight through numcodecs, because zarr-python is slow to import and reads a missing chunk as the fill value.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import xxhash
from numcodecs import CRC32C, Blosc
from numpy.typing import NDArray

Rows = NDArray[np.float32]
Extent = tuple[int, int, int]  # a value's first row, number of rows and checksum
MOST_UNUSED = 0.1  # of an array's rows
_CHUNK_BYTES = 1 << 19
_BLOSC = Blosc("lz4", clevel=5, shuffle=Blosc.SHUFFLE)
_CRC = CRC32C(location="end")


def rows_per_chunk(width: int) -> int:
    return max(_CHUNK_BYTES // (4 * width), 1)


def key(id_: str, array: str, index: int) -> str:
    return f"{id_}/{array}/c.{index}.0"


def spanned(start: int, rows: int, chunk_rows: int) -> range:
    """The chunks that hold ``rows`` rows from ``start``."""
    return range(start // chunk_rows, (start + rows - 1) // chunk_rows + 1)


def encode(chunk: Rows) -> memoryview:
    return memoryview(_CRC.encode(_BLOSC.encode(chunk)))


def decode(data: bytes, shape: tuple[int, int]) -> Rows | None:
    """The chunk's rows, or None if ``data`` is not such a chunk."""
    try:
        return np.frombuffer(_BLOSC.decode(_CRC.decode(data)), "<f4").reshape(shape)
    except (RuntimeError, ValueError):
        return None


def checksum(rows: Rows) -> int:
    """48 bits, which every JSON reader keeps exact."""
    return xxhash.xxh3_64_intdigest(rows.data) >> 16


class Packer:
    """Lays values end to end from the start of chunk ``index`` on, and hands each chunk to ``emit`` with its index."""

    def __init__(self, shape: tuple[int, int], emit: Callable[[int, Rows], object], index: int = 0):
        self._chunk, self._emit = np.empty(shape, "<f4"), emit
        self.position = index * shape[0]

    def add(self, rows: Rows) -> Extent:
        rows, start, size = np.ascontiguousarray(rows, "<f4"), self.position, len(self._chunk)
        while self.position < start + len(rows):
            index, offset = divmod(self.position, size)
            part = rows[self.position - start :][: size - offset]
            self._chunk[offset : offset + len(part)] = part
            self.position += len(part)
            if self.position % size == 0:
                self._emit(index, self._chunk)
                self._chunk = np.empty_like(self._chunk)
        return start, len(rows), checksum(rows)

    def close(self) -> None:
        """Hand over the last chunk, filled up."""
        index, offset = divmod(self.position, len(self._chunk))
        if offset:
            self._chunk[offset:] = np.nan
            self._emit(index, self._chunk)


def group_metadata(attributes: dict[str, Any]) -> dict[str, Any]:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


def array_metadata(name: str, rows: int, chunk_shape: tuple[int, int], attributes: dict[str, Any]) -> dict[str, Any]:
    """The description of an array of such chunks, as zarr-python writes it."""
    blosc = {"typesize": 4, "cname": _BLOSC.cname, "clevel": _BLOSC.clevel, "shuffle": "shuffle", "blocksize": 0}
    return {
        "shape": [rows, chunk_shape[1]],
        "data_type": "float32",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(chunk_shape)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": "NaN",
        "codecs": [
            {"name": "bytes", "configuration": {"endian": "little"}},
            {"name": "blosc", "configuration": blosc},
            {"name": "crc32c"},
        ],
        "attributes": attributes,
        "dimension_names": [f"{name}_row", f"{name}_bin"],
        "zarr_format": 3,
        "node_type": "array",
        "storage_transformers": [],
    }
