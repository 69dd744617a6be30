"""How batches lie in memory: clips of different lengths, padded to the longest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

TINY = torch.finfo(torch.float32).tiny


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


def _beyond(x: Tensor, lengths: Tensor) -> Tensor:
    beyond = torch.arange(x.shape[1], device=x.device) >= lengths[:, None]
    return beyond.view(*beyond.shape, *[1] * (x.ndim - 2))


def fill_padding(x: Tensor, lengths: Tensor | None, value: float = 0) -> Tensor:
    """``x`` (clips, time, ...) with ``value`` from each clip's length on."""
    return x if lengths is None else x.masked_fill(_beyond(x, lengths), value)


def zero_padding_(x: Tensor, lengths: Tensor | None) -> Tensor:
    """``fill_padding`` with zeros, in place. A CPU knows the lengths without waiting, and touches only the padding."""
    if lengths is not None and x.is_cpu:
        for row, length in zip(x.numpy(), lengths.tolist(), strict=True):
            row[length:] = 0
    elif lengths is not None:
        x.masked_fill_(_beyond(x, lengths), 0)
    return x


def lengths_of(x: Tensor, lengths: Tensor | None) -> Tensor:
    """The lengths of ``x`` (clips, time, ...) as a column: (clips, 1)."""
    return torch.full((len(x), 1), x.shape[1], device=x.device) if lengths is None else lengths[:, None]


def take_frames(x: Tensor, index: Tensor) -> Tensor:
    """The frames ``index`` (clips, n) of ``x`` (clips, frames, bins)."""
    first = torch.arange(len(x), device=x.device)[:, None] * x.shape[1]
    return x.flatten(0, 1).index_select(0, (index + first).flatten()).unflatten(0, (len(x), -1))


def samples_under(frames: Tensor) -> Tensor:
    """The samples (clips, samples) of which a block of overlapping frames is a view. They must lie side by side."""
    n_clips, n_frames, width = frames.shape
    return frames.as_strided((n_clips, (n_frames - 1) * frames.stride(1) + width), frames.stride()[::2])


def overlap_add(hops: Tensor, frames: Tensor, first: int = 0) -> None:
    """Add ``frames`` (clips, frames, width) into a signal (clips, hops, hop_length), a hop apart from hop ``first``."""
    for offset, part in enumerate(frames.split(hops.shape[2], 2), first):
        hops[:, offset : offset + part.shape[1], : part.shape[2]].add_(part)


def new_values(like: Tensor, *shape: int) -> Tensor:
    """An empty tensor for a large result, with the type and device of ``like``."""
    if like.is_cpu:  # NumPy asks for huge pages, which spares a fault for every 4 KB written
        return torch.from_numpy(np.empty(shape, np.complex64 if like.is_complex() else np.float32))
    return like.new_empty(shape)


def divide(x: Tensor, size: Tensor) -> Tensor:
    """``x / size``, but ``x`` itself where ``size`` is all but zero. Overwrites ``size``."""
    return x / size.masked_fill_(size < TINY, 1)


def join(parts: list[Tensor], dim: int = 1) -> Tensor:
    """``torch.cat``, without a copy of a single part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)
