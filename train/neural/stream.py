"""Rows for a network, streamed from stores within a budget of memory."""

import mmap
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from train.clips.source import Example
from train.networks import Framing
from train.neural.devices import on_device

_NEIGHBOURS = 4  # clips that are shuffled as one, because they share chunks
_INDEX_BYTES = 48  # per row: its start and tag, in order and shuffled
_BUFFERS = 3  # the one in use, the one coming, and the last one until its final batch is let go
_PREPARED_FRAMES = 4096
Batch = tuple[Tensor, Tensor]  # (rows, context, bins), and each row's tag


def read(examples: Iterable[Example]) -> Iterator[NDArray[np.float32]]:
    for source, own in groupby(examples, lambda example: example.source):
        yield from source.read(example.clip for example in own)


def equal_runs(values: Iterable[NDArray[np.float32]], most_frames: int, device: torch.device) -> Iterator[Tensor]:
    """Clips in their order, stacked (clips, frames, bins) while they are equally long."""
    for frames, run in groupby(map(np.atleast_2d, values), len):
        while batch := list(islice(run, max(most_frames // frames, 1))):
            yield torch.from_numpy(np.stack(batch)).to(device)


class Buffer(NamedTuple):
    """Some clips on the device. Rows are cut from ``frames`` batch by batch, so no frame is held twice."""

    frames: Tensor  # (frames, bins)
    starts: Tensor  # each row's first frame
    tags: Tensor  # each row's


class Stream:
    """What fits in ``budget`` bytes stays on the device. Anything larger is read again on each pass, a buffer ahead.

    ``prepare`` transforms frames (frames, bins), given each one's tag, as they arrive.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        framing: Framing,
        device: torch.device,
        budget: float,
        prepare: Callable[[Tensor, Tensor], Tensor] | None = None,
    ):
        self._examples, self._framing, self.device, self._prepare = examples, framing, device, prepare
        self._tags, self._bins = np.array([example.tag for example in examples]), examples[0].source.bins
        self._frames = np.array([max(source.frames(clip), framing.context) for source, clip, _ in examples])
        self._rows = framing.rows(self._frames)
        size = int(self._frames.sum()) * self._bins * 4 + len(self) * _INDEX_BYTES
        self._n_buffers = 1 if size <= budget else min(int(size * _BUFFERS / budget) + 1, len(examples))
        self._resident = self._load(np.arange(len(examples))) if self._n_buffers == 1 else None

    def __len__(self) -> int:
        return int(self._rows.sum())

    def _load(self, positions: NDArray[np.intp]) -> Buffer:
        sizes, rows, tags = self._frames[positions], self._rows[positions], self._tags[positions]
        firsts = sizes.cumsum() - sizes
        # Mapped, so that it goes back to the system at once: malloc would keep freed buffers in its heaps.
        host = np.frombuffer(mmap.mmap(-1, 4 * int(sizes.sum()) * self._bins), np.float32).reshape(-1, self._bins)
        values = read(self._examples[position] for position in positions)
        for first, size, value in zip(firsts, sizes, map(np.atleast_2d, values), strict=True):
            host[first : first + len(value)] = value
            host[first + len(value) : first + size] = value[-1]
        starts = (np.arange(rows.sum()) - np.repeat(rows.cumsum() - rows, rows)) * self._framing.stride
        starts = np.minimum(starts, np.repeat(sizes - self._framing.context, rows)) + np.repeat(firsts, rows)
        with on_device(self.device):  # this may be the reading thread
            buffer = Buffer(*(torch.from_numpy(x).to(self.device) for x in (host, starts, np.repeat(tags, rows))))
            if self._prepare:
                owners = torch.from_numpy(np.repeat(tags, sizes)).to(self.device).split(_PREPARED_FRAMES)
                for block, own in zip(buffer.frames.split(_PREPARED_FRAMES), owners, strict=True):
                    block.copy_(self._prepare(block, own))
        return buffer

    def buffers(self, rng: np.random.Generator | None = None) -> Iterator[Buffer]:
        """With ``rng``, each holds a random sample of the clips, and so of the IDs."""
        if self._resident is not None:
            yield self._resident
            return
        positions = np.arange(len(self._examples))
        if rng is not None:
            run = int(np.clip(len(positions) // self._n_buffers // 64, 1, _NEIGHBOURS))
            positions = np.argsort(rng.permutation(len(positions) // run + 1)[positions // run], kind="stable")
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

    def batches(self, size: int, rng: np.random.Generator | None = None) -> Iterator[Batch]:
        """Every row once, in whole batches but for the last. With ``rng``, in random order."""
        context, rest = self._framing.context, None
        for frames, starts, tags in self.buffers(rng):
            rows = frames.as_strided((len(frames) - context + 1, context * self._bins), (self._bins, 1))
            if rng is not None:
                order = torch.from_numpy(rng.permutation(len(starts))).to(self.device)
                starts, tags = starts[order], tags[order]
            for at in range(0 if rest is None else -len(rest[1]), len(starts), size):
                part = slice(max(at, 0), at + size)
                batch = rows.index_select(0, starts[part]).view(-1, context, self._bins), tags[part]
                if rest is not None:  # the last buffer's remainder
                    batch, rest = (torch.cat([rest[0], batch[0]]), torch.cat([rest[1], batch[1]])), None
                if len(batch[1]) < size:
                    rest = batch[0], batch[1].clone()
                else:
                    yield batch
        if rest is not None:
            yield rest
