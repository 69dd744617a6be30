"""``Store.to_dask`` and ``Store.to_xarray``: a feature as one array, which is read only where it is used."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import dask.array
import numpy as np

from featstore.datasets.recording import Clip
from featstore.internal.extras import needs_extra
from featstore.store.chunks import Rows

if TYPE_CHECKING:
    import xarray

    from featstore.store.reader import Store

_BLOCK_VALUES = 1 << 22
_TEXT = ("id", "path", "label", "split", "group", "domain", "attributes")


class _Stacked:
    """The clips' values as an array that can be sliced. Shorter clips end in NaN."""

    dtype = np.dtype(np.float32)

    def __init__(self, store: "Store", feature: str, clips: Sequence[Clip]):
        self._store, self._feature, self._clips = store, feature, clips
        self.shape = (len(clips), *max(store.shape(clip, feature) for clip in clips))
        self.ndim = len(self.shape)

    def __getitem__(self, index: tuple[Any, ...]) -> Rows:
        chosen = np.arange(len(self._clips))[index[0]]
        block = np.full((chosen.size, *self.shape[1:]), np.nan, np.float32)
        for place, position in zip(block, chosen.flat, strict=True):
            value = self._store.read(self._clips[position], self._feature)
            place[: len(value)] = value
        return block[(slice(None) if chosen.ndim else 0, *index[1:])]


def to_dask(store: "Store", feature: str, clips: Sequence[Clip]) -> dask.array.Array:
    stacked = _Stacked(store, feature, clips)
    chunks = (max(_BLOCK_VALUES // int(np.prod(stacked.shape[1:])), 1), *stacked.shape[1:])
    return dask.array.from_array(stacked, chunks, name=False, fancy=False, meta=np.empty(0, np.float32))


def to_xarray(store: "Store", feature: str, clips: Sequence[Clip]) -> "xarray.DataArray":
    with needs_extra("xarray", "to_xarray"):
        import xarray

    values, recipe = to_dask(store, feature, clips), store.recipe(feature)
    coords: dict[str, Any] = {name: ("clip", [getattr(clip, name) or "" for clip in clips]) for name in _TEXT}
    coords |= {name: ("clip", np.array([getattr(clip, name) for clip in clips], float)) for name in ("snr", "start")}
    if not recipe.vector and (step := recipe.feature.frame_seconds):
        coords["time"] = ("frame", step * np.arange(values.shape[1]))
    dims = ("clip", "bin") if recipe.vector else ("clip", "frame", "bin")
    return xarray.DataArray(values, coords, dims, name=feature)
