"""How batches lie in memory: padding masks, and blocks of frames that fit a processor's cache."""

import os
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

CPU_BLOCK = 7 << 17  # values that one step works on: a few such arrays stay in a core's cache
CUDA_BLOCK = 1 << 26
TINY = torch.finfo(torch.float32).tiny

if hasattr(os, "register_at_fork"):  # a forked process would wait forever for the threads of its parent
    os.register_at_fork(after_in_child=partial(torch.set_num_threads, 1))


class Frames(NamedTuple):
    """``values`` (clips, frames, bins), of which each clip owns the first ``counts`` frames (``None``: all)."""

    values: Tensor
    counts: Tensor | None

    def filled(self, value: float) -> Tensor:
        """The values, with ``value`` in the padding."""
        return fill_padding(self.values, self.counts, value)

    def mean(self) -> Tensor:
        """Each clip's mean over time: (clips, bins)."""
        if self.counts is None:
            return self.values.mean(1)
        return self.filled(0).sum(1) / self.counts[:, None]

    def per_clip(self) -> list[Tensor]:
        """Each clip's own (frames, bins), without the padding."""
        counts = [self.values.shape[1]] * len(self.values) if self.counts is None else self.counts.tolist()
        return [self.values[clip, :count] for clip, count in enumerate(counts)]

    def to_host(self) -> "Frames":
        """A copy on the CPU, valid once the current stream has finished."""
        counts = None if self.counts is None else self.counts.to("cpu", non_blocking=True)
        return Frames(self.values.to("cpu", non_blocking=True), counts)

    @staticmethod
    def concatenate(parts: "Sequence[Frames]") -> "Frames":
        """The clips of several batches with equally many frames, as one batch."""
        ragged = any(part.counts is not None for part in parts)
        counts = torch.cat([lengths_of(*part)[:, 0] for part in parts]) if ragged else None
        return Frames(torch.cat([part.values for part in parts]), counts)


def fill_padding(x: Tensor, lengths: Tensor | None, value: float = 0) -> Tensor:
    """``x`` (clips, time, ...) with ``value`` from each clip's length on."""
    if lengths is None:
        return x
    beyond = torch.arange(x.shape[1], device=x.device) >= lengths[:, None]
    return x.masked_fill(beyond.view(*beyond.shape, *[1] * (x.ndim - 2)), value)


def lengths_of(x: Tensor, lengths: Tensor | None) -> Tensor:
    """The lengths of ``x`` (clips, time, ...) as a column: (clips, 1)."""
    return torch.full((len(x), 1), x.shape[1], device=x.device) if lengths is None else lengths[:, None]


def take_frames(x: Tensor, index: Tensor) -> Tensor:
    """The frames ``index`` (clips, n) of ``x`` (clips, frames, bins)."""
    first = torch.arange(len(x), device=x.device)[:, None] * x.shape[1]
    return x.flatten(0, 1).index_select(0, (index + first).flatten()).unflatten(0, (len(x), -1))


def block_frames(like: Tensor, width: int) -> int:
    """How many frames of ``width`` values to handle in one step, for a batch such as ``like``."""
    return max(16, (CUDA_BLOCK if like.is_cuda else CPU_BLOCK) // (like.shape[0] * width))


def frame_blocks(signal: Sequence[Tensor], width: int, step: int, count: int) -> list[Tensor]:
    """The first ``count`` frames (clips, frames, width) of pieces (clips, samples) laid end to end, in even blocks.

    Only the blocks that straddle two pieces are copied.
    """
    n_blocks = -(-count // block_frames(signal[0], width))
    blocks = []
    for index in range(n_blocks):
        start, stop = count * index // n_blocks * step, (count * (index + 1) // n_blocks - 1) * step + width
        parts = []
        for piece in signal:
            size = piece.shape[1]
            if start < size and stop > 0:
                parts.append(piece if start <= 0 and stop >= size else piece[:, max(start, 0) : stop])
            start, stop = start - size, stop - size
        blocks.append(join(parts).unfold(1, width, step))
    return blocks


def samples_under(frames: Tensor) -> Tensor:
    """The samples (clips, samples) of which a block from ``frame_blocks`` is a view."""
    n_clips, n_frames, width = frames.shape
    return frames.as_strided((n_clips, (n_frames - 1) * frames.stride(1) + width), frames.stride()[::2])


def overlap_add(hops: Tensor, frames: Tensor, first: int = 0) -> None:
    """Add ``frames`` (clips, frames, width) into a signal (clips, hops, hop_length), a hop apart from hop ``first``."""
    for offset, part in enumerate(frames.split(hops.shape[2], 2), first):
        hops[:, offset : offset + part.shape[1], : part.shape[2]].add_(part)


def clip_groups(x: Tensor, values_per_clip: int) -> Sequence[Tensor]:
    """``x`` (clips, ...) in groups of as many whole clips as fit a block."""
    size = max((CUDA_BLOCK if x.is_cuda else CPU_BLOCK) // values_per_clip, 1)
    return x.split(size) if x.shape[0] > size else [x]


def new_values(like: Tensor, *shape: int) -> Tensor:
    """An empty tensor for a large result, with the type and device of ``like``."""
    if like.is_cpu:  # NumPy asks for huge pages, which spares a fault for every 4 KB written
        return torch.from_numpy(np.empty(shape, np.complex64 if like.is_complex() else np.float32))
    return like.new_empty(shape)


def divide(x: Tensor, size: Tensor) -> Tensor:
    """``x / size``, but ``x`` itself where ``size`` is all but zero. Overwrites ``size``."""
    return x / size.masked_fill_(size < TINY, 1)


def join(parts: list[Tensor], dim: int = 1) -> Tensor:
    """Blocks put together again."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)
