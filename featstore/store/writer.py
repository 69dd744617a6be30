"""Changing a store so that it is whole at every moment.

Three rules do it. Every file is replaced atomically. No row that the last commit refers to is ever changed. The commit
record is written after everything that it refers to.
"""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial

import numpy as np

from featstore.errors import DamagedError, StoreError
from featstore.features.recipes import Recipe
from featstore.internal.parallel import Background
from featstore.store import chunks
from featstore.store.chunks import Packer, Rows
from featstore.store.places import Place, place_at
from featstore.store.table import RECORD, Column, Table, ValueKey
from featstore.store.values import ValueReader

log = logging.getLogger(__name__)
_OPEN_CHUNKS = 64
_GROUP = json.dumps(chunks.group_metadata({}), indent=1).encode()
_Site = tuple[str, str]  # an ID and an array


def _read(place: Place, key: str) -> bytes | None:
    try:
        return place.read(key)
    except (FileNotFoundError, NotADirectoryError):
        return None


class Writer:
    """The one writer of a store. Change ``table``, ``put`` values, then ``commit``."""

    def __init__(self, place: Place, blank: Table, background: Background):
        self.place, self.path, self._background = place, place.location, background
        self.values = ValueReader(self.path, place.read)
        self._record = _read(place, RECORD)
        if self._record is None and not place.is_vacant():
            raise StoreError(f"{self.path} exists and is not a store. Move it away, or choose another --out.")
        self.table = blank if self._record is None else Table.from_json(self._record, self.path)
        # The row at which each site is written next, and the chunk that holds that row.
        self._positions = {
            (id_, array): end for array, column in self.table.columns.items() for id_, end in column.ends().items()
        }
        self._open: dict[_Site, Packer] = {}
        self._unflushed: dict[_Site, int] = {}  # the first row that may not be in place yet
        self._written: set[_Site] = set()
        self._nodes: dict[str, bytes | None] = {}  # the metadata that is in place

    @property
    def exists(self) -> bool:
        return self._record is not None

    def create(self) -> None:
        if not self.exists:
            record = Table(self.table.machine, self.table.layout, unfinished=True).to_json()
            self.place.create(record)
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
        column, site = self.table.columns[array], (key[0], array)
        if site in self._unflushed and self._unflushed[site] <= column.extents[key][0] < self._positions[site]:
            self.flush()
        rows = self.values.value(key[0], array, column, column.extents[key])
        return rows[0] if column.recipe.vector else rows

    def seek(self, id_: str, array: str, row: int) -> None:
        """Write on from ``row``. No committed value may lie between there and the end of the last chunk written."""
        self.flush()
        self._positions[id_, array] = row

    def put(self, array: str, key: ValueKey, value: Rows) -> None:
        """Write a vector, or (frames, bins), after the others of its ID."""
        site, column = (key[0], array), self.table.columns[array]
        column.admit(value.shape)
        if site not in self._open:
            self._begin(site)
            self._resume(site, column)
        column.extents[key] = self._open[site].add(np.atleast_2d(value))
        self._positions[site] = self._open[site].position

    def adopt(self, id_: str, array: str, shape: tuple[int, ...], drafts: Sequence[str]) -> int:
        """Move chunks of values such as ``shape`` from other keys to the end of an array. Returns their first row."""
        self.table.columns[array].admit(shape)
        site, size = (id_, array), self.table.columns[array].chunk_rows
        self._begin(site)
        if site in self._open:
            self._open.pop(site).close()
        first = -(-self._positions[site] // size)
        for index, draft in enumerate(drafts, first):
            self._background.submit(self.place.move, draft, chunks.key(*site, index))
        self._positions[site] = (first + len(drafts)) * size
        return first * size

    def _begin(self, site: _Site) -> None:
        """Get a site ready for more rows."""
        if len(self._open) >= _OPEN_CHUNKS:
            self.flush()
        self.create()
        self._written.add(site)
        self._unflushed.setdefault(site, self._positions.setdefault(site, 0))
        if self._node(node := "/".join(site)) is None:
            self.describe(*site, 0)
        elif not self._positions[site] and not self.owns(node):
            raise StoreError(f"{self.path}/{node} was not made by featstore, and is in the way. Rename it.")

    def _resume(self, site: _Site, column: Column) -> None:
        """Open the chunk at the write position, keeping the rows before it."""
        index, offset = divmod(self._positions[site], column.chunk_rows)
        kept = None
        if offset:
            try:
                kept = self.values.chunk(chunks.key(*site, index), column)[:offset]
            except DamagedError:  # left as it is, to be found and repaired
                index += 1
        self._open[site] = Packer((column.chunk_rows, column.width), partial(self._write, site), index)
        if kept is not None:
            self._open[site].add(kept)

    def _node(self, node: str) -> bytes | None:
        if node not in self._nodes:
            self._nodes[node] = _read(self.place, f"{node}/{RECORD}")
        return self._nodes[node]

    def owns(self, node: str) -> bool:
        """Whether featstore made this group or array. Users may keep their own beside them."""
        data = self._node(node) or b""
        return data == _GROUP or (node.count("/") == 1 and b'"recipe": {' in data and b'"vector": ' in data)

    def describe(self, id_: str, array: str, rows: int) -> None:
        """Give an array and its group their own metadata, for readers that do not use the record's copy."""
        metadata = json.dumps(self.table.columns[array].metadata(array, rows), indent=1).encode()
        for node, data in {id_: self._node(id_) or _GROUP, f"{id_}/{array}": metadata}.items():
            if self._node(node) != data:
                self.place.write(f"{node}/{RECORD}", data)
                self._nodes[node] = data

    def remove(self, keys: Sequence[str]) -> None:
        """Delete files that the commit does not refer to."""
        self._nodes.clear()
        self.place.remove(keys)

    def _write(self, site: _Site, index: int, chunk: Rows) -> None:
        self._background.submit(lambda: self.place.write(chunks.key(*site, index), chunks.encode(chunk)))

    def flush(self) -> None:
        """Get every value that was put into its place."""
        for packer in self._open.values():
            packer.close()
        self._open.clear()
        self._unflushed.clear()
        self._background.wait()
        self.values.forget()

    def commit(self) -> None:
        """Make the table, and the values that its clips refer to, what readers see."""
        self.flush()
        self.create()
        for array, column in self.table.columns.items():
            ids = [id_ for id_, written in self._written if written == array]
            ends = column.ends() if ids else {}
            for id_ in ids:
                self.describe(id_, array, max(self._positions[id_, array], ends.get(id_, 0)))
        self._written.clear()
        record = self.table.to_json()
        if record != self._record:
            self.place.write(RECORD, record)
            self._record = record


@contextmanager
def writing(location: str | os.PathLike[str], blank: Table, *, lock: bool = True) -> Iterator[Writer]:
    """The store's writer, once no other process has it. A new store starts from ``blank``, at its first write.

    Without ``lock``, it must only be read from.
    """
    place = place_at(location)
    waiting = partial(log.warning, "Waiting for another build of %s to finish.", place.location)
    try:
        with (
            place.locked(waiting) if lock else nullcontext(),
            closing(Background(place.threads)) as background,
        ):
            yield Writer(place, blank, background)
    except OSError as error:
        raise StoreError(
            f"{place.location} cannot be written: {str(error.strerror or error).rstrip('.')}. "
            "What was committed is safe, and the next build resumes."
        ) from error
