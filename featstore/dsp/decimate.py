"""soxr's HQ downsampling by a power of two, as a block FFT filter that runs on any device."""

import numpy as np
import soxr
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from featstore.dsp.layout import blocks, fill_padding, join, table

# Both in output samples. soxr's impulse response has died away after 104.
_BLOCK = 2048
_REACH = 104


def _response(factor: int) -> NDArray[np.complex128]:
    """The filter's spectrum below the new Nyquist frequency (above, it is zero), read off soxr itself."""
    size = _BLOCK * factor
    taps = np.zeros(size)
    for phase in range(factor):
        impulse = np.zeros(size, np.float32)
        impulse[size // 2 - phase] = 1
        taps[phase::factor] = soxr.resample(impulse, factor, 1, "HQ")
    return np.fft.rfft(np.fft.ifftshift(taps))[: _BLOCK // 2 + 1] / np.sqrt(factor)


def decimate(y: Tensor, lengths: Tensor | None, factor: int) -> tuple[Tensor, Tensor | None]:
    """``librosa.resample(y, orig_sr=factor, target_sr=1, scale=True)`` for each clip, and the new lengths."""
    n = y.shape[1]
    size, step = -(-n // factor), _BLOCK - 2 * _REACH
    padded = pad(y, (_REACH * factor, (-(-size // step) * step + _REACH) * factor - n))
    response = table(y.device, _response, factor)
    parts = [
        torch.fft.irfft(torch.fft.rfft(block)[..., : len(response)] * response)[..., _REACH:-_REACH].flatten(1)
        for block in blocks(padded.unfold(1, _BLOCK * factor, step * factor))
    ]
    out = join(parts)[:, :size]
    # soxr rounds the length to the nearest sample; librosa rounds it up and pads with a zero.
    if lengths is None:
        if (n + factor // 2) // factor < size:
            out[:, -1].zero_()
        return out, None
    return fill_padding(out, (lengths + factor // 2) // factor), (lengths + factor - 1) // factor
