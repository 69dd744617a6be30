"""``Store.dataset``: a feature as a torch Dataset."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from featstore.datasets.recording import Clip
from featstore.errors import UsageError
from featstore.store.unpacked import Unpacked, unpack

if TYPE_CHECKING:
    from featstore.store.reader import Store

log = logging.getLogger(__name__)
_LABELS = {"normal": 0, "anomaly": 1, None: -1}


class Item(NamedTuple):
    """A DataLoader gives the same fields, each as a tensor over the batch."""

    values: Tensor  # float32 (frames, bins), or (values,)
    label: int  # 0 for normal, 1 for an anomaly, -1 for unlabelled
    id: int  # counts into the dataset's ``ids``
    clip: int  # counts into its ``clips``


class Crops(Dataset[Item]):
    """The items come from ``clips``. ``ids`` are all the store's, so that its datasets number them alike."""

    def __init__(
        self, store: "Store", feature: str, clips: Sequence[Clip], frames: int | None, hop: int | None, unpacked: bool
    ):
        self._vector = store.recipe(feature).vector
        for name, value in {"frames": frames, "hop": hop}.items():
            if value is not None and not (isinstance(value, int | np.integer) and value > 0):
                raise UsageError(f"{name} is {value!r}, but must be a whole number of frames above 0.")
        if frames and self._vector:
            raise UsageError(f"'{feature}' is one vector per clip, so it has no frames to crop. Leave out frames=.")
        if hop and not frames:
            raise UsageError("hop= is the step between crops. Give their length with frames=.")
        lengths = np.array([1 if self._vector else store.shape(clip, feature)[0] for clip in clips])
        if not (kept := lengths >= (frames or 1)).any():
            raise UsageError(f"frames is {frames}, but the longest clip has {lengths.max()}.")
        if not kept.all():
            log.warning("Leaving out %d clip(s) of fewer than %d frames.", (~kept).sum(), frames)
        self.clips, self.ids = [clip for clip, keep in zip(clips, kept, strict=True) if keep], store.ids
        self._feature, self._frames, self._hop = feature, frames, hop

        # Arrays and not lists, whose memory a forked worker would copy as it touched it.
        lengths, numbers = lengths[kept], {id_: number for number, id_ in enumerate(self.ids)}
        about = [(_LABELS[clip.label], numbers[clip.id]) for clip in self.clips]
        self._table = np.column_stack([lengths.cumsum() - lengths, lengths, about])
        crops = (lengths - frames) // hop + 1 if hop else np.ones_like(lengths)
        self._first_items = np.concatenate([[0], crops.cumsum()])
        self._source = unpack(store, feature, self.clips) if unpacked else store

    def __len__(self) -> int:
        return int(self._first_items[-1])

    def __getitem__(self, index: int) -> Item:
        clip, start = (index := range(len(self))[index]), 0
        if self._hop:
            clip = int(self._first_items.searchsorted(index, "right")) - 1
            start = (index - self._first_items[clip]) * self._hop
        row, length, label, id_ = self._table[clip].tolist()
        frames = self._frames or length
        if length > frames and not self._hop:  # torch seeds each worker apart, and anew for each epoch
            start = int(torch.randint(length - frames + 1, ()))
        if isinstance(self._source, Unpacked):
            rows = self._source.rows[row + start : row + start + frames]
        else:
            rows = np.atleast_2d(self._source.read(self.clips[clip], self._feature))[start : start + frames]
        return Item(torch.from_numpy((rows[0] if self._vector else rows).copy()), label, id_, clip)
