"""``featstore.open``: a store as its last commit left it."""

import os
import re
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featstore.datasets.recording import Clip
from featstore.errors import DamagedError, StoreError
from featstore.features import FEATURES
from featstore.features.recipes import Recipe
from featstore.internal.parallel import cores, ordered_map, runs
from featstore.internal.paths import is_url
from featstore.store.choosing import choose
from featstore.store.chunks import Extent, Rows
from featstore.store.places import fetcher
from featstore.store.table import RECORD, Column, Table
from featstore.store.values import ValueReader

if TYPE_CHECKING:
    import dask.array
    import xarray

    from featstore.store.crops import Crops

_RUN_BYTES = 1 << 22  # what one thread reads at a time
_MOST_THREADS = 8


class Store:
    """One machine's clips and features.

    The list of clips is that of the commit at opening. Reads are safe from any thread and during a build.

    Attributes:
        layout: The layout that it was built from, or ``arrays``.
        roots: Where builds found the audio, the latest last.
        unfinished: Whether a build is still running or was interrupted, so that clips may be missing.
        set_aside: The clips that are out of use because their audio is gone. Their values can still be read.
    """

    def __init__(self, location: str | os.PathLike[str]):
        self.location = os.fspath(location).rstrip("/") or "/"
        self._absolute = self.location if is_url(self.location) else str(Path(self.location).expanduser().absolute())
        self._fetch = fetcher(self.location)
        record = self._read_record()
        self._table = Table.from_json(record, self.location)
        self._latest = (self._table, hash(record))  # the newest commit seen, for finding values that have moved
        self._arrays = self._table.arrays()
        self._opened_with = {name: self.recipe(name) for name in self._arrays}
        self._local = threading.local()
        self.machine, self.layout, self.roots = self._table.machine, self._table.layout, self._table.roots
        self.settings, self.features = self._table.settings, list(self._arrays)
        self.unfinished, self.set_aside = self._table.unfinished, self._table.set_aside

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self._absolute, self._opened_with)  # for workers

    def __repr__(self) -> str:
        return f"<Store {self.location}: {len(self.clips())} clips of {', '.join(self.features)}>"

    def _read_record(self) -> bytes:
        try:
            return self._fetch(RECORD)
        except (FileNotFoundError, NotADirectoryError):
            near = sorted(path.name for path in Path(self.location).parent.glob("*.zarr") if (path / RECORD).exists())
            remedy = f"Beside it: {', '.join(near)}." if near else "Make one with featstore build."
            if self.location.startswith(("http://", "https://")):
                remedy = "featstore serve lists its stores at /stores."
            elif self.location.startswith("s3://") and not self.location.endswith(".zarr"):
                remedy = f"Name one machine's, such as {self.location}/fan.zarr."
            elif re.match(r"[\w.-]+:\d+/", self.location):
                remedy = "For a service, put http:// in front."
            raise StoreError(f"There is no store at {self.location}. {remedy}") from None
        except OSError as error:
            raise StoreError(f"The store at {self.location} cannot be read: {str(error).rstrip('.')}.") from None

    @property
    def ids(self) -> list[str]:
        return sorted({clip.id for clip in self.clips()})

    def clips(self, *, id: str | None = None, label: str | None = None, split: str | None = None) -> list[Clip]:
        """The clips, ordered by ID, SNR, path and time; optionally only those of one ID, label or split."""
        clips = self._table.clips
        if self.unfinished:  # while a feature is being recomputed, a new clip has only the value that is still hidden
            clips = [clip for clip in clips if clip.archived or all(self.has(clip, name) for name in self._arrays)]
        return [c for c in clips if id in (None, c.id) and label in (None, c.label) and split in (None, c.split)]

    def _column(self, feature: str) -> Column:
        if feature not in self._arrays:
            remedy = f" Add it with: featstore build --features {feature}" if feature in FEATURES else ""
            raise StoreError(f"{self.location} has no feature '{feature}'; it has {', '.join(self._arrays)}.{remedy}")
        return self._table.columns[self._arrays[feature]]

    def _extent(self, clip: Clip, feature: str) -> Extent:
        extent = self._column(feature).extents.get((clip.id, clip.content))
        if extent is None:
            raise StoreError(f"{self.location} has no '{feature}' for {clip.path}. Build again with its audio present.")
        return extent

    def recipe(self, feature: str) -> Recipe:
        return self._column(feature).recipe

    def has(self, clip: Clip, feature: str) -> bool:
        """Whether the clip has a value. It lacks one if its audio was away when the feature was added."""
        return (clip.id, clip.content) in self._column(feature).extents

    def shape(self, clip: Clip, feature: str) -> tuple[int, ...]:
        """The shape that ``read`` returns, without reading."""
        column, rows = self._column(feature), self._extent(clip, feature)[1]
        return (column.width,) if column.recipe.vector else (rows, column.width)

    def read(self, clip: Clip, feature: str) -> Rows:
        """The clip's value: float32 (frames, bins), or (values,) for a vector feature.

        Raises:
            DamagedError: A chunk is missing or corrupt.
            StoreError: The store has no such value, or a build has removed it since the store was opened.
        """
        self._extent(clip, feature)  # raises if there is no value
        recipe = self._opened_with.get(feature) or self.recipe(feature)
        if not hasattr(self._local, "values"):
            self._local.values = ValueReader(self.location, self._fetch)
        values: ValueReader = self._local.values
        retried = False
        while True:
            table, commit = self._latest
            array = table.arrays().get(feature, "")
            column = table.columns.get(array)
            if not column or column.recipe != recipe or (clip.id, clip.content) not in column.extents:
                raise StoreError(f"A build has removed or recomputed {clip.path}. Open {self.location} again.")
            try:
                rows = values.value(clip.id, array, column, column.extents[clip.id, clip.content])
                return rows[0] if recipe.vector else rows
            except DamagedError:
                # A build may have moved the value. It is damage only if a fresh read under the latest commit fails.
                values.forget()
                record = self._read_record()
                if hash(record) != commit:
                    self._latest = (Table.from_json(record, self.location), hash(record))
                elif retried:
                    raise
                retried = True

    def read_many(self, clips: Iterable[Clip], feature: str) -> Iterator[Rows]:
        """``read`` for each clip in turn, prefetched on threads. Runs of clips in the store's order are fastest."""
        row_bytes = 4 * self._column(feature).width
        threads = _MOST_THREADS if is_url(self.location) else min(cores(), _MOST_THREADS)
        batches = runs(clips, lambda clip: self._extent(clip, feature)[1] * row_bytes, _RUN_BYTES)
        with ThreadPoolExecutor(threads) as pool:
            for values in ordered_map(pool, lambda run: [self.read(clip, feature) for clip in run], batches, threads):
                yield from values

    def dataset(
        self,
        feature: str,
        clips: Iterable[Clip] | None = None,
        *,
        id: str | None = None,
        label: str | None = None,
        split: str | None = None,
        frames: int | None = None,
        hop: int | None = None,
        unpack: bool = True,
    ) -> "Crops":
        """A torch Dataset whose items are ``(values, label, id, clip)``. It is safe in a DataLoader's workers.

        Args:
            clips: Default: all. ``id``, ``label`` and ``split`` choose among them.
            frames: Each item is a crop of this length, at a new random place each time. Default: the whole clip.
            hop: With ``frames``, the items are all the crops that start this many frames apart.
            unpack: Decompress the values once, into a temporary file. Otherwise each item is read from the store.

        Raises:
            UsageError: No clip is left, or the crops do not suit the feature.
        """
        from featstore.store.crops import Crops

        return Crops(self, feature, choose(self, feature, clips, id=id, label=label, split=split), frames, hop, unpack)

    def to_dask(self, feature: str, clips: Iterable[Clip] | None = None) -> "dask.array.Array":
        """A lazy array (clips, frames, bins) or (clips, values), by default of all clips. Shorter ones end in NaN."""
        from featstore.store.lazy import to_dask

        return to_dask(self, feature, choose(self, feature, clips))

    def to_xarray(self, feature: str, clips: Iterable[Clip] | None = None) -> "xarray.DataArray":
        """``to_dask`` with the dimensions ``clip``, ``frame`` and ``bin``, and the clips' fields as coordinates."""
        from featstore.store.lazy import to_xarray

        return to_xarray(self, feature, choose(self, feature, clips))


def _reopened(location: str, recipes: dict[str, Recipe]) -> Store:
    """In another process. A feature that a build has changed meanwhile raises when it is read, as it would here."""
    store = Store(location)
    store._opened_with = recipes
    return store


def open(location: str | os.PathLike[str]) -> Store:
    """Open the store at a path or URL for reading.

    Raises:
        StoreError: There is no store there, or not one that this version reads.
    """
    return Store(location)
