"""The short-time Fourier transform, with librosa's centring."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featstore.dsp.layout import frame_blocks, lengths_of
from featstore.dsp.tables import table


def hann(n: int) -> NDArray[np.float64]:
    """The periodic Hann window."""
    return 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(n) / n)


def frame_counts(lengths: Tensor | None, hop_length: int) -> Tensor | None:
    return None if lengths is None else lengths // hop_length + 1


def _reflected(y: Tensor, lengths: Tensor | None, half: int) -> Tensor:
    """Each clip extended at both of its own ends. One shorter than ``half`` reflects back and forth."""
    last = lengths_of(y, lengths) - 1
    steps = torch.arange(1, half + 1, device=y.device)
    outside = torch.cat([-steps.expand(len(y), -1), last + steps], 1)
    inside = last - (outside % (2 * last).clamp_(min=1) - last).abs_()
    zeros = y.new_zeros(len(y), half)
    return torch.cat([zeros, y, zeros], 1).scatter_(1, outside + half, y.gather(1, inside))


def centred_frames(
    y: Tensor, lengths: Tensor | None, n_fft: int, hop_length: int, *, reflect: bool = False
) -> list[Tensor]:
    """Blocks of overlapping frames (clips, frames, n_fft) of ``y``, extended by zeros or by each clip's reflection."""
    half, size = n_fft // 2, y.shape[1]
    count = size // hop_length + 1
    if not reflect:
        zeros = y.new_zeros(y.shape[0], half)
        return frame_blocks([zeros, y, zeros], n_fft, hop_length, count)
    if lengths is None and size > half:
        return frame_blocks([y[:, 1 : half + 1].flip(1), y, y[:, -half - 1 : -1].flip(1)], n_fft, hop_length, count)
    return frame_blocks([_reflected(y, lengths, half)], n_fft, hop_length, count)


def fourier(frames: Tensor) -> Tensor:
    """The complex spectrum of each frame under a Hann window."""
    return torch.fft.rfft(frames * table(frames.device, hann, frames.shape[2]))


def power_(spectrum: Tensor) -> Tensor:
    """Squared magnitudes. Overwrites ``spectrum``."""
    parts = torch.view_as_real(spectrum)
    return torch.add(*parts.mul_(parts).unbind(-1))
