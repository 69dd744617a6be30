"""soxr's HQ downsampling by a power of two, as a block FFT filter that runs on any device."""

import numpy as np
import soxr
import torch
from numpy.typing import NDArray
from torch import Tensor

from featstore.dsp import blocks
from featstore.dsp.layout import zero_padding_
from featstore.dsp.tables import table

# Both in output samples. soxr's impulse response has died away after 104.
_BLOCK = 2048
_MARGIN = 104


def _response(factor: int) -> NDArray[np.complex128]:
    """The filter's spectrum below the new Nyquist frequency (above, it is zero), measured on soxr itself."""
    size = _BLOCK * factor
    taps = np.zeros(size)
    for phase in range(factor):
        impulse = np.zeros(size, np.float32)
        impulse[size // 2 - phase] = 1
        taps[phase::factor] = soxr.resample(impulse, factor, 1, "HQ")
    return np.fft.rfft(np.fft.ifftshift(taps))[: _BLOCK // 2 + 1] / (np.sqrt(factor) * _BLOCK)


def _start(y: Tensor, factor: int) -> Tensor:
    """The first samples, from soxr itself. Beyond a factor of 2 it works in stages, each of which cuts the ringing."""
    head = torch.nn.functional.pad(y, (0, 2 * _MARGIN * factor - y.shape[1])).numpy(force=True)
    return torch.from_numpy(soxr.resample(head.T, factor, 1, "HQ")[:_MARGIN].T * factor**0.5).to(y.device)


def decimate(y: Tensor, lengths: Tensor | None, factor: int) -> tuple[Tensor, Tensor | None]:
    """``librosa.resample(y, orig_sr=factor, target_sr=1, scale=True)`` for each clip, and the new lengths."""
    n = y.shape[1]
    size, step = -(-n // factor), _BLOCK - 2 * _MARGIN
    count, response = -(-size // step), table(y.device, _response, factor)

    def filtered(block: Tensor) -> Tensor:
        spectrum = torch.fft.rfft(block).narrow(2, 0, _BLOCK // 2 + 1) * response
        return torch.fft.irfft(spectrum, norm="forward").narrow(2, _MARGIN, step)

    pieces = [
        y.new_zeros(y.shape[0], _MARGIN * factor),
        y,
        y.new_zeros(y.shape[0], (count * step + _MARGIN) * factor - n),
    ]
    out = blocks.of_signal(pieces, _BLOCK * factor, step * factor, count).map(filtered).joined().flatten(1)[:, :size]
    if factor > 2:
        out[:, :_MARGIN] = _start(y, factor)[:, :size]
    # soxr rounds the length to the nearest sample; librosa rounds it up and pads with a zero.
    if lengths is None:
        if (n + factor // 2) // factor < size:
            out[:, -1].zero_()
        return out, None
    return zero_padding_(out, (lengths + factor // 2) // factor), (lengths + factor - 1) // factor
