"""The short-time Fourier transform, with librosa's centring."""

import numpy as np
import torch
from torch import Tensor

from featstore.dsp import blocks, compiled
from featstore.dsp.blocks import Blocks
from featstore.dsp.framing import Framing
from featstore.dsp.layout import lengths_of
from featstore.dsp.tables import cached

EXACT_WEIGHT = 3  # a double-precision FFT takes this many times the memory


def _window(device: torch.device, framing: Framing, dtype: torch.dtype) -> Tensor:
    return torch.from_numpy(framing.weights()).to(dtype).to(device)


def window(device: torch.device, framing: Framing, dtype: torch.dtype = torch.float32) -> Tensor:
    return cached(device, _window, framing, dtype)


def frame_counts(lengths: Tensor | None, framing: Framing) -> Tensor | None:
    return None if lengths is None else (lengths - framing.shortest).clamp_(min=0) // framing.hop_length + 1


def _extended_each(y: Tensor, lengths: Tensor | None, margin: int, *, reflect: bool) -> Tensor:
    """Each clip extended at both of its own ends. One shorter than ``margin`` reflects back and forth."""
    last = lengths_of(y, lengths) - 1
    steps = torch.arange(1, margin + 1, device=y.device)
    outside = torch.cat([-steps.expand(y.shape[0], -1), last + steps], 1)
    inside = last - (outside % (2 * last).clamp_(min=1) - last).abs_() if reflect else last * (outside > 0)
    zeros = y.new_zeros(y.shape[0], margin)
    return torch.cat([zeros, y, zeros], 1).scatter_(1, outside + margin, y.gather(1, inside))


def extended(y: Tensor, lengths: Tensor | None, framing: Framing) -> list[Tensor]:
    """The pieces (clips, samples) that, laid end to end, are ``y`` with the padding that its frames need."""
    (n_clips, size), margin = y.shape, framing.margin
    if not margin:
        return [y, y.new_zeros(n_clips, framing.n_fft - size)] if size < framing.n_fft else [y]
    if framing.pad_mode == "constant":
        zeros = y.new_zeros(n_clips, margin)
        return [zeros, y, zeros]
    if lengths is None and framing.pad_mode == "edge":
        return [y[:, :1].expand(-1, margin), y, y[:, -1:].expand(-1, margin)]
    if lengths is None and size > margin:
        return [y[:, 1 : margin + 1].flip(1), y, y[:, -margin - 1 : -1].flip(1)]
    return [_extended_each(y, lengths, margin, reflect=framing.pad_mode == "reflect")]


def frames(y: Tensor, lengths: Tensor | None, framing: Framing, weight: int = 1) -> Blocks:
    """The overlapping frames (clips, frames, n_fft) of ``y``, in blocks that are ``weight`` times smaller."""
    count = framing.count(y.shape[1])
    return blocks.of_signal(extended(y, lengths, framing), framing.n_fft, framing.hop_length, count, weight)


def fourier(frames: Tensor, framing: Framing) -> Tensor:
    """The complex spectrum of each frame."""
    return torch.fft.rfft(frames * window(frames.device, framing))


def exact_fourier(frames: Tensor, framing: Framing) -> Tensor:
    """``fourier`` in double precision, rounded afterwards as in librosa. It resolves bins 130 dB below the peak."""
    weighted = frames.double().mul_(window(frames.device, framing, torch.float64))
    return torch.fft.rfft(weighted).to(torch.complex64)


def power(spectrum: Tensor, *, root: bool = False) -> Tensor:
    """Squared magnitudes, or with ``root`` the magnitudes."""
    if compiled.applies(spectrum):
        out = np.empty(spectrum.shape, np.float32)
        compiled.loops.power(spectrum.contiguous().numpy().ravel().view(np.float32), root, out.ravel())
        return torch.from_numpy(out)
    real, imaginary = torch.view_as_real(spectrum).unbind(-1)
    squared = torch.addcmul(real * real, imaginary, imaginary)
    return squared.sqrt_() if root else squared


def raised(power: Tensor, exponent: float) -> Tensor:
    """From squared magnitudes to the magnitudes to the power of ``exponent``."""
    if exponent == 2:
        return power
    if not power.requires_grad:
        return power.pow(exponent / 2)
    lifted = power + torch.finfo(power.dtype).tiny  # the slope at zero is infinite
    return lifted.sqrt() if exponent == 1 else lifted.pow(exponent / 2) * power.detach().sign()
