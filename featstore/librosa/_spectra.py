"""From librosa's arguments, (..., samples) or (..., bins, frames), to the engine's batches and back."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featstore.dsp import blocks, gradients, spectrum
from featstore.dsp.blocks import Blocks
from featstore.dsp.framing import PAD_MODES, Framing
from featstore.dsp.layout import join
from featstore.internal.devices import full_precision, no_autocast
from featstore.librosa._handover import NotOursError, need, whole

Data = NDArray[Any] | Tensor


def floats(x: Any, ndim: int) -> Any:
    """``x`` if it has single precision and at least ``ndim`` axes. A tensor's half precision is raised to single."""
    if type(x) in (np.ndarray, np.memmap):
        if x.dtype == np.float32 and x.ndim >= ndim and x.size:
            return x
    elif isinstance(x, Tensor) and x.is_floating_point() and x.itemsize <= 4 and x.ndim >= ndim and x.numel():
        # From here on, requires_grad says whether a gradient is wanted. Under no_grad, a view would keep the flag.
        return (x if torch.is_grad_enabled() else x.detach()).float()
    raise NotOursError


def tensor(x: Data) -> Tensor:
    if isinstance(x, Tensor):
        return x
    shareable = x.flags.writeable and x.flags.aligned and min(x.strides) >= 0
    return torch.from_numpy(x if shareable else x.copy())


def finite(x: Tensor) -> Tensor:
    need(math.isfinite(x.detach().sum() if x.requires_grad else x.sum()))
    return x


def samples(y: Any) -> Tensor:
    """Audio as (clips, samples)."""
    return finite(tensor(floats(y, 1)).reshape(-1, y.shape[-1]).contiguous())


def rows(x: Any) -> Tensor:
    """A spectrogram as (clips, frames, bins)."""
    return tensor(floats(x, 2)).reshape(-1, *x.shape[-2:]).mT


def same_kind(values: Tensor, like: Data) -> Any:
    return values if isinstance(like, Tensor) else values.numpy()


def in_numpy(function: Callable[[Any], Any]) -> Callable[[Tensor], Tensor]:
    """For a function that takes arrays too, and is faster with them."""
    return lambda x: torch.from_numpy(function(x.numpy())) if x.is_cpu else function(x)


def result(values: Tensor, y: Any, S: Any = None, dtype: torch.dtype = torch.float32) -> Any:
    """From (clips, frames, bins) to (..., bins, frames), with the leading axes of ``S`` if given, else of ``y``."""
    like, leading = (y, y.shape[:-1]) if S is None else (S, S.shape[:-2])
    values = values.mT if values.is_complex() else values.mT.to(dtype).contiguous()  # as librosa lays them out
    return same_kind(values, like).reshape(*leading, *values.shape[1:])


@contextmanager
def single_precision(y: Any, S: Any = None) -> Iterator[None]:
    """Keep autocast and TF32 from the matrix products on the device of ``S`` if given, else of ``y``."""
    x = y if S is None else S
    kind = x.device.type if isinstance(x, Tensor) else "cpu"
    with full_precision(kind), no_autocast(kind):
        yield


def warn_if_short(n_fft: int, size: int) -> None:
    if n_fft > size:  # in librosa's words, which people filter by
        warnings.warn(f"n_fft={n_fft} is too large for input signal of length={size}", stacklevel=2)


def framing_of(
    y: Any, n_fft: Any, hop_length: Any, win_length: Any, window: Any, center: Any, pad_mode: Any
) -> Framing:
    size, n_fft = floats(y, 1).shape[-1], whole(n_fft, 4)
    win_length = n_fft if win_length is None else whole(win_length, 2, n_fft)
    hop_length = whole(win_length // 4 if hop_length is None else hop_length)
    need(isinstance(window, str) or (isinstance(window, tuple) and all(map(np.isscalar, window))))
    need(pad_mode in PAD_MODES if center else size >= n_fft)
    return Framing(n_fft, hop_length, win_length, window, bool(center), pad_mode if center else "constant")


def stft_input(y: Any, *arguments: Any) -> tuple[Tensor, Framing]:
    """The audio and its framing, from the ``arguments`` of ``framing_of``."""
    audio, framing = samples(y), framing_of(y, *arguments)
    size, margin, hop_length = audio.shape[1], framing.margin, framing.hop_length
    warn_if_short(framing.n_fft, size)
    if framing.pad_mode == "reflect" and size > hop_length >= margin and size % hop_length == framing.shortest == 0:
        # librosa reflects only what the last frame holds, which is one sample too few here, so it turns back.
        audio = join(spectrum.extended(audio, None, framing))
        audio[:, -1] = audio[:, -3]
        return audio, framing._replace(center=False)
    return audio, framing


def transformed(y: Tensor, framing: Framing, *, exact: bool) -> Blocks:
    """The complex STFT."""
    if y.requires_grad:
        return blocks.of_values(gradients.stft(y, framing, spectrum.window(y.device, framing))[0])
    return spectrum.exact_spectra(y, None, framing) if exact else spectrum.fourier(y, None, framing)


def spectrogram(y: Any, S: Any, arguments: tuple[Any, ...], exponent: float, *, exact: bool) -> tuple[Blocks, int]:
    """``S``, or else the magnitudes of ``y`` to the power of ``exponent``; and ``n_fft``.

    ``arguments`` are those of ``framing_of``, and ``exact`` asks for a double-precision FFT.
    """
    if S is not None:
        given, n_fft, n_bins = blocks.of_values(rows(S)), arguments[0], whole(S.shape[-2], 3)
        return given, whole(n_fft) if n_fft is not None and n_fft // 2 + 1 == n_bins else 2 * (n_bins - 1)
    audio, framing = stft_input(y, *arguments)
    if audio.requires_grad:
        power = blocks.of_values(gradients.stft(audio, framing, spectrum.window(audio.device, framing))[1])
    else:
        power = transformed(audio, framing, exact=exact).map(spectrum.power)
    return power.map(lambda block: spectrum.raised(block, exponent)), framing.n_fft


def not_negative(S: Any) -> None:
    need(S is None or floats(S, 2).min() >= 0)
