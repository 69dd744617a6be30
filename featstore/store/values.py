"""Reading values out of chunks, checked against the table."""

from collections.abc import Callable, MutableMapping
from pathlib import Path

import numpy as np

from featstore.errors import DamagedError, StoreError
from featstore.store import chunks
from featstore.store.chunks import Rows
from featstore.store.table import Column, Extent

Fetch = Callable[[str], bytes]
_RECENT_CHUNKS = 8


def fetcher(location: str) -> Fetch:
    """Reads a key of the store at a path or URL, or raises FileNotFoundError."""
    if "://" not in location:
        root = Path(location).absolute()
        return lambda key: (root / key).read_bytes()
    from fsspec.core import url_to_fs

    try:
        filesystem, base = url_to_fs(location)
    except (ValueError, ImportError) as error:
        raise StoreError(f"{location} cannot be opened: {error}.") from None
    return lambda key: filesystem.cat_file(f"{base}/{key}")


class ValueReader:
    """Not thread-safe: it keeps the last few chunks, which neighbouring clips share."""

    def __init__(self, location: str, fetch: Fetch):
        self._location, self._fetch = location, fetch
        self._recent: MutableMapping[str, Rows] = {}

    def _damaged(self, keys: list[str], problem: str) -> DamagedError:
        named = ", ".join(f"{self._location}/{key}" for key in keys)
        return DamagedError(
            f"The chunk {named} {problem}. To repair it, run featstore verify, then build.", keys, problem
        )

    def chunk(self, key: str, column: Column) -> Rows:
        rows = self._recent.get(key)
        if rows is None:
            try:
                rows = chunks.decode(self._fetch(key), (column.chunk_rows, column.width))
            except FileNotFoundError:
                raise self._damaged([key], "is missing") from None
            if rows is None:
                raise self._damaged([key], "is corrupt")
            if len(self._recent) >= _RECENT_CHUNKS:
                del self._recent[next(iter(self._recent))]
            self._recent[key] = rows
        return rows

    def value(self, id_: str, array: str, column: Column, extent: Extent) -> Rows:
        start, count, checksum = extent
        size = column.chunk_rows
        keys = {index: chunks.key(id_, array, index) for index in chunks.spanned(start, count, size)}
        parts = [
            self.chunk(key, column)[max(start - i * size, 0) : start + count - i * size] for i, key in keys.items()
        ]
        rows = np.concatenate(parts)
        if chunks.checksum(rows) != checksum:
            raise self._damaged(list(keys.values()), "does not hold what was committed")
        return rows

    def forget(self) -> None:
        self._recent.clear()
