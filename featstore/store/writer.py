"""Changing a store so that it is whole at every moment.

Three rules do it. Every file is replaced atomically. No row that the last commit refers to is ever changed. The commit
record is written after everything that it refers to.
"""

import json
import logging
import os
import shutil
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from featstore.errors import DamagedError, StoreError
from featstore.features.recipes import Recipe
from featstore.parallel import cores
from featstore.store import chunks
from featstore.store.chunks import Rows
from featstore.store.table import RECORD, Column, Table, ValueKey
from featstore.store.values import ValueReader, fetcher

log = logging.getLogger(__name__)
_PENDING_CHUNKS = 32
_OPEN_CHUNKS = 64


def replace_file(path: Path, data: bytes | memoryview) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError:
        partial.unlink(missing_ok=True)
        raise


def ensure_json(path: Path, document: object) -> None:
    data = json.dumps(document, indent=1).encode()
    if not path.exists() or path.read_bytes() != data:
        path.parent.mkdir(exist_ok=True)
        replace_file(path, data)


class Writer:
    """The one writer of a store. Change ``table``, ``put`` values, then ``commit``."""

    def __init__(self, path: Path, blank: Table, pool: ThreadPoolExecutor):
        self.path, self._pool = path, pool
        self.values = ValueReader(str(path), fetcher(str(path)))
        self._record = (path / RECORD).read_bytes() if (path / RECORD).exists() else None
        if self._record is None and path.exists() and (path.is_file() or any(path.iterdir())):
            raise StoreError(f"{path} exists and is not a store. Move it away, or choose another --out.")
        self.table = blank if self._record is None else Table.from_json(self._record, str(path))
        # The row at which each (ID, array) is written next, and the chunk that holds that row.
        self._positions = {
            (id_, array): end for array, column in self.table.columns.items() for id_, end in column.ends().items()
        }
        self._open: dict[tuple[str, str], Rows] = {}
        self._pending: deque[Future[None]] = deque()
        self._unflushed: dict[tuple[str, str], int] = {}  # the first row that may not be on disk yet
        self._written: set[tuple[str, str]] = set()

    @property
    def exists(self) -> bool:
        return self._record is not None

    def _create(self) -> None:
        """The folder appears with a record already in it."""
        draft = self.path.with_name(f".{self.path.name}.partial")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        record = Table(self.table.machine, self.table.layout).to_json()
        replace_file(draft / RECORD, record)
        if self.path.exists():
            (draft / RECORD).replace(self.path / RECORD)
            draft.rmdir()
        else:
            draft.replace(self.path)
        self._record = record

    def add_column(self, recipe: Recipe, *, staged: bool) -> str:
        """An empty column, under whichever of the feature's two array names is free."""
        array = next(name for name in (recipe.name, f"{recipe.name}.next") if name not in self.table.columns)
        self.table.columns[array] = Column(recipe, staged=staged)
        self._positions = {key: row for key, row in self._positions.items() if key[1] != array}
        return array

    def publish(self, array: str) -> None:
        """Show a staged column to readers from the next commit on, in place of the feature's old one."""
        column = self.table.columns[array]
        if column.staged:
            self.table.columns.pop(self.table.arrays().get(column.recipe.name, ""), None)
            column.staged = False

    def get(self, array: str, key: ValueKey) -> Rows:
        column = self.table.columns[array]
        place = (key[0], array)
        if place in self._unflushed and self._unflushed[place] <= column.extents[key][0] < self._positions[place]:
            self.flush()
        return self.values.value(key[0], array, column, column.extents[key])

    def seek(self, id_: str, array: str, row: int) -> None:
        """Write on from ``row``. No committed value may lie between there and the end of the last chunk written."""
        self.flush()
        self._positions[id_, array] = row

    def put(self, array: str, key: ValueKey, rows: Rows) -> None:
        """Write a value after the others of its ID."""
        column, place = self.table.columns[array], (key[0], array)
        if not column.width:
            column.width, column.chunk_rows = rows.shape[1], chunks.rows_per_chunk(rows.shape[1])
        if place not in self._open:
            self._resume(place, column)
        rows = np.ascontiguousarray(rows, "<f4")
        start = position = self._positions[place]
        while position < start + len(rows):
            index, offset = divmod(position, column.chunk_rows)
            part = rows[position - start :][: column.chunk_rows - offset]
            self._open[place][offset : offset + len(part)] = part
            position += len(part)
            if position % column.chunk_rows == 0:
                self._write(place, index)
                self._open[place] = np.empty_like(self._open[place])
        self._positions[place] = position
        column.extents[key] = (start, len(rows), chunks.checksum(rows))

    def _resume(self, place: tuple[str, str], column: Column) -> None:
        """Open the chunk at the write position, keeping the rows before it."""
        if len(self._open) >= _OPEN_CHUNKS:
            self.flush()
        if not self.exists:
            self._create()
        id_, array = place
        position = self._positions.setdefault(place, 0)
        self._written.add(place)
        self._unflushed[place] = position
        self._describe(place)
        self._open[place] = np.empty((column.chunk_rows, column.width), "<f4")
        index, offset = divmod(position, column.chunk_rows)
        if offset:
            try:
                self._open[place][:offset] = self.values.chunk(chunks.key(id_, array, index), column)[:offset]
            except DamagedError:  # left as it is, to be found and repaired
                self._positions[place] = (index + 1) * column.chunk_rows

    def _describe(self, place: tuple[str, str]) -> None:
        id_, array = place
        ensure_json(self.path / id_ / RECORD, chunks.group_metadata({}))
        if not (self.path / id_ / array / RECORD).exists():
            ensure_json(self.path / id_ / array / RECORD, self.table.columns[array].metadata(array, 0))

    def _write(self, place: tuple[str, str], index: int) -> None:
        chunk, path = self._open[place], self.path / chunks.key(*place, index)
        self._pending.append(self._pool.submit(lambda: replace_file(path, chunks.encode(chunk))))
        while len(self._pending) > _PENDING_CHUNKS:
            self._pending.popleft().result()

    def flush(self) -> None:
        """Get every value that was put onto the disk."""
        for place, chunk in self._open.items():
            index, offset = divmod(self._positions[place], len(chunk))
            if offset:
                chunk[offset:] = np.nan
                self._write(place, index)
        self._open.clear()
        self._unflushed.clear()
        while self._pending:
            self._pending.popleft().result()
        self.values.forget()

    def commit(self) -> None:
        """Make the table, and the values that its clips refer to, what readers see."""
        self.flush()
        if not self.exists:
            self._create()
        for id_, array in self._written:
            if column := self.table.columns.get(array):
                rows = max(self._positions[id_, array], column.ends().get(id_, 0))
                ensure_json(self.path / id_ / array / RECORD, column.metadata(array, rows))
        self._written.clear()
        record = self.table.to_json()
        if record != self._record:
            replace_file(self.path / RECORD, record)
            self._record = record


@contextmanager
def writing(path: Path, blank: Table) -> Iterator[Writer]:
    """The store's writer, once no other process has it. A new store starts from ``blank``, at its first write."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        real = path.resolve()
        lock = FileLock(real.with_name(f".{real.name}.lock"))
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.warning("Waiting for another build of %s to finish.", path)
            lock.acquire()
        try:
            with ThreadPoolExecutor(max(cores(), 4)) as pool:  # mostly waiting for the disk
                yield Writer(path, blank, pool)
        finally:
            lock.release()
    except OSError as error:
        raise StoreError(
            f"{path} cannot be written: {error.strerror or error}. "
            "What was committed is safe, and the next build resumes."
        ) from error
