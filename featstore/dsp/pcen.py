"""Per-channel energy normalisation, and the steps that turn it into a classifier's image."""

import math

import torch
from torch import Tensor

from featstore.dsp.layout import Frames, fill_padding, join, lengths_of, take_frames
from featstore.dsp.spectrum import centred_frames, frame_counts

_TRIM_FRAME, _TRIM_HOP = 2048, 512


def pcen(energy: Tensor, *, frames_per_time_constant: float, gain: float, bias: float, power: float) -> Tensor:
    """``librosa.pcen`` along the frames of ``energy`` (clips, frames, bins)."""
    squared = frames_per_time_constant**2
    weight = (math.sqrt(1 + 4 * squared) - 1) / (2 * squared)
    smooth = energy * weight
    smooth[:, 0].add_(1 - weight)  # the smoother starts from 1
    # The recursion s[t] += decay * s[t - 1] in log2(frames) steps, each of which doubles the past taken in.
    lag, decay = 1, 1 - weight
    while lag < energy.shape[1] and decay > 1e-30:
        smooth[:, lag:].add_(smooth[:, :-lag] * decay)
        lag, decay = 2 * lag, decay * decay
    level = smooth.add_(1e-6).log_().mul_(-gain).exp_().mul_(energy)
    return level.div_(bias).log1p_().mul_(power).expm1_().mul_(bias**power)


def trim(y: Tensor, lengths: Tensor | None, top_db: float) -> tuple[Tensor, Tensor]:
    """``librosa.effects.trim``: each clip moved to the start of its row, and the new lengths."""
    blocks = centred_frames(y, lengths, _TRIM_FRAME, _TRIM_HOP)
    energy = join([torch.linalg.vector_norm(block, dim=2) for block in blocks])
    energy.square_().div_(_TRIM_FRAME).clamp_(min=1e-10)
    energy = fill_padding(energy, frame_counts(lengths, _TRIM_HOP))
    loud = (energy > energy.amax(1, keepdim=True) * 10 ** (-top_db / 10)).byte()
    first, n_frames = loud.argmax(1), loud.shape[1]
    stop = torch.minimum((n_frames - loud.flip(1).argmax(1)) * _TRIM_HOP, lengths_of(y, lengths)[:, 0])
    index = (first[:, None] + torch.arange(n_frames, device=y.device)).clamp_(max=n_frames - 1)
    hops = join([block.narrow(2, _TRIM_FRAME // 2, _TRIM_HOP) for block in blocks])
    moved = take_frames(hops, index).flatten(1)[:, : y.shape[1]]
    kept = stop - first * _TRIM_HOP
    return fill_padding(moved, kept), kept


def image(frames: Frames, n_frames: int) -> Frames:
    """Each clip scaled to [0, 1], then cropped about its centre or padded at its end: (clips, n_frames, bins)."""
    low = frames.filled(math.inf).amin((1, 2), keepdim=True)
    span = frames.filled(-math.inf).amax((1, 2), keepdim=True) - low
    counts = lengths_of(*frames)
    index = (counts - n_frames).clamp_(min=0) // 2 + torch.arange(n_frames, device=low.device)
    crop = take_frames(frames.values, index.clamp_(max=frames.values.shape[1] - 1))
    return Frames(fill_padding(crop.sub_(low).div_(span.masked_fill_(span == 0, 1)), counts[:, 0]), None)
