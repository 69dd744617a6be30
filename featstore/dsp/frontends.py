"""The two ways to get an STFT and a mel spectrum: torch's FFT, or nnAudio's convolution."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from featstore.dsp import mel, spectrum
from featstore.dsp.blocks import Blocks
from featstore.dsp.framing import Framing
from featstore.dsp.layout import samples_under
from featstore.dsp.melscale import MelScale
from featstore.dsp.tables import cached

# nnAudio's kernels grow with the square of n_fft: 64 MiB at this size, 16 GiB at 65,536. Larger sizes use the FFT.
NNAUDIO_MAX_N_FFT = 4096


class Frontend(NamedTuple):
    transform: Callable[[Tensor, Tensor | None, Framing], Blocks]  # clips and their lengths to complex spectra
    mel: Callable[[Tensor, MelScale], Tensor]  # complex spectra, or powers of their magnitudes, to mel bands


def _stft_layer(device: torch.device, n_fft: int, hop_length: int) -> torch.nn.Module:
    with warnings.catch_warnings(action="ignore"), torch.device("cpu"):  # it asks to be cited
        from nnAudio.features import STFT  # takes seconds

        return STFT(n_fft, hop_length=hop_length, center=False, verbose=False).to(device)


def _mel_basis(device: torch.device, scale: MelScale) -> Tensor:
    with warnings.catch_warnings(action="ignore"):  # about empty filters, of which we warn ourselves
        from nnAudio.features.mel import get_mel

        return torch.from_numpy(get_mel(*scale[:-1], norm=1 if scale.norm else None)).T.to(device)


def _nnaudio_transform(y: Tensor, lengths: Tensor | None, framing: Framing) -> Blocks:
    if framing.n_fft > NNAUDIO_MAX_N_FFT or not framing.plain_hann:
        return spectrum.fourier(y, lengths, framing)
    layer = cached(y.device, _stft_layer, framing.n_fft, framing.hop_length)
    frames = spectrum.frames(y, lengths, framing)
    return frames.map(lambda block: torch.view_as_complex(layer(samples_under(block)).transpose(1, 2).contiguous()))


def _nnaudio_mel(x: Tensor, scale: MelScale) -> Tensor:
    if scale.n_fft > NNAUDIO_MAX_N_FFT:
        return mel.mel(x, scale)
    return (spectrum.power(x) if x.is_complex() else x) @ cached(x.device, _mel_basis, scale)


FRONTENDS = {"fft": Frontend(spectrum.fourier, mel.mel), "nnaudio": Frontend(_nnaudio_transform, _nnaudio_mel)}
