"""Working through a batch in blocks that fit a processor's cache."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from featstore.dsp import workers
from featstore.dsp.layout import join, new_values

CPU_BLOCK = 7 << 17  # values that one step works on: a few such arrays stay in a core's cache
CUDA_BLOCK = 1 << 26
_MANY_BLOCKS = 16  # fewer are not worth handing to the workers
Span = tuple[slice, slice]  # of the clips, and of the frames


class Blocks(NamedTuple):
    """A stack (clips, frames, width) that is computed block by block, when it is joined."""

    n_clips: int
    n_frames: int
    spans: Sequence[Span]
    compute: Callable[[slice, slice], Tensor]

    def map(self, function: Callable[[Tensor], Tensor]) -> "Blocks":
        """With ``function`` applied to each block. It may change the width."""
        return Blocks(*self[:3], lambda clips, frames: function(self.compute(clips, frames)))

    def map_by_clip(self, function: Callable[[Tensor, slice], Tensor]) -> "Blocks":
        """``map`` with a function that is also told which clips the block belongs to."""
        return Blocks(*self[:3], lambda clips, frames: function(self.compute(clips, frames), clips))

    def joined(self, *, time_last: bool = False) -> Tensor:
        """The whole stack. With ``time_last``, a stack of several blocks has its frames side by side in memory."""
        block = self.compute(*self.spans[0])
        if len(self.spans) == 1:
            return block
        width, inference = block.shape[2], torch.is_inference_mode_enabled()
        if time_last:
            whole = new_values(block, self.n_clips, width, self.n_frames).mT
        else:
            whole = new_values(block, self.n_clips, self.n_frames, width)
        whole[self.spans[0]] = block

        def fill(span: Span) -> None:
            with torch.inference_mode(inference):  # each thread has its own mode
                whole[span] = self.compute(*span)

        count = workers.available() if block.is_cpu and len(self.spans) >= _MANY_BLOCKS else 1
        list((workers.pool(count).map if count > 1 else map)(fill, self.spans[1:]))
        return whole


def block_values(like: Tensor) -> int:
    return CUDA_BLOCK if like.is_cuda else CPU_BLOCK


def _even_slices(count: int, most: int) -> list[slice]:
    parts = -(-count // max(most, 1))
    return [slice(*ends) for ends in pairwise(count * part // parts for part in range(parts + 1))]


@lru_cache(maxsize=64)
def _spans(n_clips: int, n_frames: int, most_frames: int) -> list[Span]:
    """A block is some whole clips, or else a part of one."""
    clips, frames = _even_slices(n_clips, most_frames // n_frames), _even_slices(n_frames, max(most_frames, 16))
    return [(some, part) for some in clips for part in frames]


def of_values(x: Tensor) -> Blocks:
    """The blocks of ``x`` (clips, frames, width). Autograd gets one block."""
    n_clips, n_frames, width = x.shape
    spans = _spans(n_clips, n_frames, n_clips * n_frames if x.requires_grad else block_values(x) // width)
    return Blocks(n_clips, n_frames, spans, lambda clips, frames: x[clips, frames] if len(spans) > 1 else x)


def of_signal(pieces: Sequence[Tensor], width: int, step: int, count: int, weight: int = 1) -> Blocks:
    """The first ``count`` frames of ``pieces`` (clips, samples) laid end to end, in blocks ``weight`` times smaller.

    A block is a view of overlapping frames. Its samples are copied only if it straddles two pieces.
    """
    n_clips = pieces[0].shape[0]
    spans = _spans(n_clips, count, block_values(pieces[0]) // (weight * width))

    def cut(clips: slice, frames: slice) -> Tensor:
        start, stop, parts = frames.start * step, (frames.stop - 1) * step + width, []
        for piece in pieces:
            size = piece.shape[1]
            if start < size and stop > 0:
                parts.append(piece if len(spans) == 1 else piece[clips, max(start, 0) : stop])
            start, stop = start - size, stop - size
        block = join(parts).unfold(1, width, step)
        return block[:, :count] if block.shape[1] > count else block

    return Blocks(n_clips, count, spans, cut)


def clip_groups(x: Tensor, values_per_clip: int) -> Sequence[Tensor]:
    """``x`` (clips, ...) in groups of as many whole clips as fit a block."""
    size = max(block_values(x) // values_per_clip, 1)
    return x.split(size) if x.shape[0] > size else [x]
