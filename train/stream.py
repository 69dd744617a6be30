"""Rows for a network, streamed from a store in bounded memory."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from featstore import Clip, Store

CONTEXT = 5  # frames in a row
_ROW_MULTIPLE = 16  # the paper cuts each clip's rows down to a multiple of this
_NEIGHBOURS = 4  # clips that are shuffled as one, because they share chunks
_BUFFER_BYTES = 1 << 28


class Buffer(NamedTuple):
    """Some clips on the device. Rows are cut from ``frames`` batch by batch, so no frame is held five times."""

    frames: Tensor  # (frames, bins)
    starts: Tensor  # each row's first frame
    clips: Tensor  # each row's position in the stream's clips


class Stream:
    """The rows of ``clips``: a vector feature as it is, or five frames side by side, oldest first.

    What fits in one buffer stays on the device. Anything larger is read again on each pass, a buffer ahead.
    """

    def __init__(
        self,
        store: Store,
        feature: str,
        clips: Sequence[Clip],
        device: torch.device,
        buffer_bytes: int = _BUFFER_BYTES,
    ):
        self._store, self._feature, self._clips, self.device = store, feature, clips, device
        shapes = [store.shape(clip, feature) for clip in clips]
        self.context = 1 if len(shapes[0]) == 1 else CONTEXT
        self.bins = shapes[0][-1]
        self._frames = np.array([max(shape[0], CONTEXT) if len(shape) > 1 else 1 for shape in shapes])
        rows = self._frames - (self.context - 1)
        self.rows_per_clip = np.where(rows < _ROW_MULTIPLE, rows, rows - rows % _ROW_MULTIPLE)
        self._n_buffers = min(-(-int(self._frames.sum()) * self.bins * 4 // buffer_bytes), len(clips))
        self._resident = self._load(np.arange(len(clips))) if self._n_buffers == 1 else None

    def __len__(self) -> int:
        return int(self.rows_per_clip.sum())

    def _load(self, positions: np.ndarray) -> Buffer:
        sizes, rows = self._frames[positions], self.rows_per_clip[positions]
        firsts = sizes.cumsum() - sizes
        frames = np.empty((sizes.sum(), self.bins), np.float32)
        values = self._store.read_many((self._clips[position] for position in positions), self._feature)
        for first, size, value in zip(firsts, sizes, map(np.atleast_2d, values), strict=True):
            frames[first : first + len(value)] = value
            frames[first + len(value) : first + size] = value[-1]  # a clip shorter than one row
        starts = np.arange(rows.sum()) + np.repeat(firsts - (rows.cumsum() - rows), rows)
        return Buffer(*(torch.from_numpy(x).to(self.device) for x in (frames, starts, np.repeat(positions, rows))))

    def buffers(self, shuffler: torch.Generator | None = None) -> Iterator[Buffer]:
        if self._resident is not None:
            yield self._resident
            return
        positions = np.arange(len(self._clips))
        if shuffler is not None:
            ranks = torch.randperm(len(positions) // _NEIGHBOURS + 1, generator=shuffler).numpy()
            positions = np.argsort(ranks[positions // _NEIGHBOURS], kind="stable")
        filled = self._frames[positions].cumsum()
        cuts = np.searchsorted(filled, filled[-1] * np.arange(1, self._n_buffers) / self._n_buffers, "right")
        first, *rest = (np.sort(part) for part in np.split(positions, cuts) if len(part))
        with ThreadPoolExecutor(1) as pool:
            buffer = self._load(first)
            for part in rest:
                coming = pool.submit(self._load, part)
                yield buffer
                buffer = coming.result()
            yield buffer

    def batches(self, size: int, shuffler: torch.Generator | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """Every row once: (rows, context * bins), and the clip of each. With ``shuffler``, in random order."""
        for frames, starts, clips in self.buffers(shuffler):
            rows = frames.flatten().unfold(0, self.context * self.bins, self.bins)
            if shuffler is not None:
                order = torch.randperm(len(starts), generator=shuffler).to(self.device)
                starts, clips = starts[order], clips[order]
            for batch, owners in zip(starts.split(size), clips.split(size), strict=True):
                yield rows.index_select(0, batch), owners

    def moments(self) -> tuple[Tensor, Tensor]:
        """Each bin's mean and standard deviation."""
        sums = torch.zeros(2, self.bins, dtype=torch.float64, device=self.device)
        origin = None
        for frames, *_ in self.buffers():
            origin = frames[0].double() if origin is None else origin  # keeps a constant bin's variance exactly zero
            for block in frames.split(4096):
                centred = block - origin
                sums += torch.stack([centred.sum(0), centred.square().sum(0)])
        mean, square = sums / int(self._frames.sum())
        return (mean + origin).float(), (square - mean.square()).clamp(min=0).sqrt().float()
