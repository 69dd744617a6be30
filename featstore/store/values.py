"""Reading values out of chunks, checked against the table."""

import numpy as np

from featstore.errors import DamagedError, StoreError
from featstore.store import chunks
from featstore.store.chunks import Extent, Rows
from featstore.store.places import Fetch
from featstore.store.table import Column

_RECENT_CHUNKS = 8


class ValueReader:
    """Not thread-safe: it keeps the last few chunks, which neighbouring clips share."""

    def __init__(self, location: str, fetch: Fetch):
        self._location, self._fetch = location, fetch
        self._recent: dict[str, Rows] = {}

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
            except OSError as error:
                raise StoreError(f"{self._location}/{key} cannot be read: {error.strerror or error}.") from None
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
