"""From librosa's arguments, (..., samples) or (..., bins, frames), to the engine's batches and back."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featstore.dsp import gradients, spectrum
from featstore.dsp.framing import PAD_MODES, Framing
from featstore.dsp.layout import block_frames, clip_groups, join, new_values
from featstore.internal.devices import full_precision, no_autocast
from featstore.librosa._handover import RELEASE, NotOursError, need, whole

Data = NDArray[Any] | Tensor
CHANNELS_SHARE_PEAK = RELEASE < (1,)  # in decibels; since librosa 1.0, each has its own


def floats(x: Any, ndim: int) -> Any:
    """``x`` if it has single precision and at least ``ndim`` axes. A tensor's half precision is raised to single."""
    if type(x) in (np.ndarray, np.memmap):
        if x.dtype == np.float32 and x.ndim >= ndim and x.size:
            return x
    elif isinstance(x, Tensor) and x.is_floating_point() and x.itemsize <= 4 and x.ndim >= ndim and x.numel():
        return x.float()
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
    with (
        full_precision(kind),
        no_autocast(kind),
    ):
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


class Blocks(NamedTuple):
    """A stack (clips, frames, width) in pieces that fit a cache, each with its first clip and its first frame."""

    pieces: Iterable[tuple[int, int, Tensor]]
    n_clips: int
    n_frames: int

    def map(self, function: Callable[[Tensor], Tensor]) -> "Blocks":
        return self._replace(pieces=((clip, frame, function(piece)) for clip, frame, piece in self.pieces))

    def joined(self) -> Tensor:
        """The whole stack, laid out as ``result`` wants it."""
        whole = None
        for clip, frame, piece in self.pieces:
            n_clips, n_frames, width = piece.shape
            if n_clips == self.n_clips and n_frames == self.n_frames:
                return piece
            if whole is None and piece.is_complex():
                whole = new_values(piece, self.n_clips, self.n_frames, width)
            elif whole is None:
                whole = new_values(piece, self.n_clips, width, self.n_frames).mT
            whole[clip : clip + n_clips, frame : frame + n_frames] = piece
        assert whole is not None
        return whole


def _blocks(x: Tensor, n_frames: int, width: int, cut: Callable[[Tensor], Iterable[Tensor]]) -> Blocks:
    def pieces() -> Iterator[tuple[int, int, Tensor]]:
        clip = 0
        for group in clip_groups(x, n_frames * width):
            frame = 0
            for piece in cut(group):
                yield clip, frame, piece
                frame += piece.shape[1]
            clip += group.shape[0]

    return Blocks(pieces(), x.shape[0], n_frames)


def _split(x: Tensor, values_per_frame: int) -> Iterable[Tensor]:
    step = block_frames(x, values_per_frame)
    return x.split(step, 1) if x.shape[1] > step else [x]


def frames(y: Tensor, framing: Framing, weight: int = 1) -> Blocks:
    """With a ``weight``, in blocks that much smaller."""
    width = weight * framing.n_fft

    def cut(group: Tensor) -> Iterable[Tensor]:
        return (part for block in spectrum.frames(group, None, framing) for part in _split(block, width))

    return _blocks(y, framing.count(y.shape[1]), width, cut)


def given(S: Any) -> Blocks:
    """The blocks of a spectrogram."""
    x = rows(S)
    _, n_frames, n_bins = x.shape
    return _blocks(x, n_frames, n_bins, lambda group: _split(group, n_bins))


def transformed(y: Tensor, framing: Framing, *, exact: bool, squared: bool) -> Blocks:
    """The complex STFT, or its ``squared`` magnitudes."""
    if y.requires_grad and torch.is_grad_enabled():
        whole = gradients.stft(y, framing, spectrum.window(y.device, framing))[squared]
        return Blocks([(0, 0, whole)], whole.shape[0], whole.shape[1])
    fourier, weight = (spectrum.exact_fourier, 3) if exact else (spectrum.fourier, 1)
    spectra = frames(y, framing, weight).map(lambda block: fourier(block, framing))
    return spectra.map(spectrum.power_) if squared else spectra


def spectrogram(y: Any, S: Any, arguments: tuple[Any, ...], exponent: float, *, exact: bool) -> tuple[Blocks, int]:
    """``S``, or else the magnitudes of ``y`` to the power of ``exponent``; and ``n_fft``.

    ``arguments`` are those of ``framing_of``, and ``exact`` asks for a double-precision FFT.
    """
    if S is not None:
        blocks, n_fft, n_bins = given(S), arguments[0], whole(S.shape[-2], 3)
        return blocks, whole(n_fft) if n_fft is not None and n_fft // 2 + 1 == n_bins else 2 * (n_bins - 1)
    audio, framing = stft_input(y, *arguments)
    power = transformed(audio, framing, exact=exact, squared=True)
    return power.map(lambda block: spectrum.raised(block, exponent)), framing.n_fft


def not_negative(S: Any) -> None:
    need(S is None or floats(S, 2).min() >= 0)
