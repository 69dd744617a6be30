"""The two ways to get an STFT and a mel spectrum: torch's FFT, or nnAudio's convolution."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from featstore.dsp import mel, spectrum
from featstore.dsp.melscale import MelScale

_QUIET = threading.Lock()  # the warning filters are global


class Frontend(NamedTuple):
    transform: Callable[[Tensor], Tensor]  # a view of overlapping frames to their complex spectra
    mel: Callable[[Tensor, MelScale], Tensor]

    def power(self, frames: Tensor) -> Tensor:
        return spectrum.power_(self.transform(frames))


@contextmanager
def _nnaudio() -> Iterator[Any]:
    with _QUIET, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it asks to be cited on import, and remarks on empty mel filters
        from nnAudio import features  # takes seconds

        yield features


@lru_cache(maxsize=8)
def _stft_layer(device: torch.device, n_fft: int, hop_length: int) -> torch.nn.Module:
    with _nnaudio() as features:
        return features.STFT(n_fft, hop_length=hop_length, center=False, verbose=False).to(device)


@lru_cache(maxsize=8)
def _mel_basis(device: torch.device, scale: MelScale) -> Tensor:
    with _nnaudio() as features:
        return torch.from_numpy(features.mel.get_mel(*scale)).T.to(device)


def _nnaudio_transform(frames: Tensor) -> Tensor:
    n_clips, n_frames, n_fft = frames.shape
    hop_length = frames.stride(1)
    audio = frames.as_strided((n_clips, (n_frames - 1) * hop_length + n_fft), (frames.stride(0), 1))
    return torch.view_as_complex(_stft_layer(frames.device, n_fft, hop_length)(audio).transpose(1, 2).contiguous())


def _nnaudio_mel(power: Tensor, scale: MelScale) -> Tensor:
    return power @ _mel_basis(power.device, scale)


FRONTENDS = {"fft": Frontend(spectrum.fourier, mel.mel), "nnaudio": Frontend(_nnaudio_transform, _nnaudio_mel)}
