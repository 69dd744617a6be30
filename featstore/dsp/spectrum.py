"""The short-time Fourier transform, with librosa's centring."""

import numpy as np
import torch
from torch import Tensor

from featstore.dsp import blocks, compiled
from featstore.dsp.blocks import Blocks
from featstore.dsp.framing import PAD_MODES, Framing
from featstore.dsp.layout import lengths_of
from featstore.dsp.tables import cached, table

_EXACT_WEIGHT = 3  # a double-precision FFT takes this many times the memory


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


def _cut(
    y: Tensor, lengths: Tensor | None, before: int, step: int, count: int, pad_mode: str, weights: Tensor
) -> Blocks:
    """Padding, framing and weighting in one compiled pass. The first frame starts ``before`` the first sample."""
    samples, window, mode = y.contiguous().numpy(), weights.numpy(), PAD_MODES.index(pad_mode)
    sizes = np.full(len(samples), samples.shape[1]) if lengths is None else lengths.contiguous().numpy()

    def cut(clips: slice, frames: slice) -> Tensor:
        out = np.empty((clips.stop - clips.start, frames.stop - frames.start, len(window)), np.float32)
        compiled.loops.frames(samples[clips], sizes[clips], frames.start * step - before, step, mode, window, out)
        return torch.from_numpy(out)

    return blocks.planned(y, count, len(window), cut)


def plain_frames(y: Tensor, before: int, width: int, step: int, count: int) -> Blocks:
    """``count`` frames without a window, of ``y`` with ``before`` zeros in front and as many as it takes behind."""
    if compiled.applies(y):
        return _cut(y, None, before, step, count, "constant", table(y.device, np.ones, width))
    after = max((count - 1) * step + width - before - y.shape[1], 0)
    return blocks.of_signal([y.new_zeros(y.shape[0], before), y, y.new_zeros(y.shape[0], after)], width, step, count)


def fourier(y: Tensor, lengths: Tensor | None, framing: Framing) -> Blocks:
    """The complex spectrum of each frame."""
    weights = window(y.device, framing)
    if compiled.applies(y):
        pad_mode = framing.pad_mode if framing.center else "constant"
        weighted = _cut(y, lengths, framing.margin, framing.hop_length, framing.count(y.shape[1]), pad_mode, weights)
    else:
        weighted = frames(y, lengths, framing).map(lambda block: block * weights)
    return weighted.map(torch.fft.rfft)


def exact_fourier(frames: Tensor, framing: Framing) -> Tensor:
    """The spectra of ``frames`` in double precision, then rounded as in librosa. It resolves bins 130 dB down."""
    weighted = frames.double().mul_(window(frames.device, framing, torch.float64))
    return torch.fft.rfft(weighted).to(torch.complex64)


def exact_spectra(y: Tensor, lengths: Tensor | None, framing: Framing) -> Blocks:
    """``fourier`` in double precision, for features that the weakest bins decide."""
    return frames(y, lengths, framing, _EXACT_WEIGHT).map(lambda block: exact_fourier(block, framing))


def power(spectrum: Tensor, *, root: bool = False, out: Tensor | None = None) -> Tensor:
    """Squared magnitudes, or with ``root`` the magnitudes. ``out`` must be contiguous."""
    if compiled.applies(spectrum):
        values = np.empty(spectrum.shape, np.float32) if out is None else out.numpy()
        compiled.loops.power(
            spectrum.contiguous().numpy().ravel().view(np.float32), root, values.reshape(-1, copy=False)
        )
        return torch.from_numpy(values)
    real, imaginary = torch.view_as_real(spectrum).unbind(-1)
    squared = torch.addcmul(real * real, imaginary, imaginary, out=out)
    return squared.sqrt_() if root else squared


def raised(power: Tensor, exponent: float) -> Tensor:
    """From squared magnitudes to the magnitudes to the power of ``exponent``."""
    if exponent == 2:
        return power
    if not power.requires_grad:
        return power.pow(exponent / 2)
    lifted = power + torch.finfo(power.dtype).tiny  # the slope at zero is infinite
    return lifted.sqrt() if exponent == 1 else lifted.pow(exponent / 2) * power.detach().sign()
