"""The short-time Fourier transform, with librosa's centring."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from featstore.dsp.layout import lengths_of, table


def hann(n: int) -> NDArray[np.float64]:
    """The periodic Hann window."""
    return 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(n) / n)


def frame_counts(lengths: Tensor | None, hop_length: int) -> Tensor | None:
    return None if lengths is None else lengths // hop_length + 1


def centred_frames(y: Tensor, lengths: Tensor | None, n_fft: int, hop_length: int, *, reflect: bool = False) -> Tensor:
    """Overlapping frames (clips, frames, n_fft) as a view of ``y``, extended by zeros or by each clip's reflection."""
    half = n_fft // 2
    padded = pad(y, (half, half))
    if reflect:
        last = lengths_of(y, lengths) - 1
        steps = torch.arange(1, half + 1, device=y.device)
        outside = torch.cat([-steps.expand(len(y), -1), last + steps], 1)
        # A clip shorter than the padding reflects back and forth.
        inside = last - (outside % (2 * last).clamp_(min=1) - last).abs_()
        padded.scatter_(1, outside + half, y.gather(1, inside))
    return padded.unfold(1, n_fft, hop_length)


def fourier(frames: Tensor) -> Tensor:
    """The complex spectrum of each frame under a Hann window."""
    return torch.fft.rfft(frames * table(frames.device, hann, frames.shape[2]))


def power_(spectrum: Tensor) -> Tensor:
    """Squared magnitudes. Overwrites ``spectrum``."""
    parts = torch.view_as_real(spectrum)
    return torch.add(*parts.mul_(parts).unbind(-1))
