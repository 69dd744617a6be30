"""One number per frame, from magnitudes (clips, frames, bins) or from samples (clips, frames, frame_length).

Each result is (clips, frames, 1).
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featstore.dsp.arrays import Values, library
from featstore.dsp.layout import divide, samples_under
from featstore.dsp.tables import table


def _frequencies(sr: float, n_fft: int) -> NDArray[np.floating]:
    return np.fft.rfftfreq(n_fft, 1 / sr)


def _weighted_mean(magnitude: Tensor, values: Tensor) -> Tensor:
    return divide((values * magnitude).sum(2, keepdim=True), magnitude.sum(2, keepdim=True))


def centroid(magnitude: Tensor, sr: float, n_fft: int) -> Tensor:
    return _weighted_mean(magnitude, table(magnitude.device, _frequencies, sr, n_fft))


def bandwidth(magnitude: Tensor, sr: float, n_fft: int, p: float, *, norm: bool) -> Tensor:
    """The ``p``-th root of the ``p``-th moment about the centroid."""
    # As shares of the rate, whose powers cannot overflow.
    offsets = table(magnitude.device, _frequencies, 1, n_fft) - centroid(magnitude, 1, n_fft)
    moment = (offsets.square_() if p == 2 else offsets.abs_().pow_(p)).mul_(magnitude).sum(2, keepdim=True)
    return (divide(moment, magnitude.sum(2, keepdim=True)) if norm else moment).pow_(1 / p).mul_(sr)


def rolloff(magnitude: Tensor, sr: float, n_fft: int, share: float) -> Tensor:
    """The lowest frequency up to which the magnitudes make ``share`` of their sum."""
    running = magnitude.cumsum(2).contiguous()
    wanted = running[..., -1:] * share
    return torch.searchsorted(running, wanted).float().mul_(sr / n_fft).add_(wanted, alpha=0)  # NaN stays NaN


def flatness(power: Values, amin: float) -> Values:
    """The geometric mean over the arithmetic one."""
    xp, n_bins = library(power), power.shape[2]
    floored = power.clip(amin, math.inf)
    mean = xp.einsum("ijk->ij", floored) / n_bins  # NumPy's sum takes three times as long
    return (xp.exp(xp.einsum("ijk->ij", xp.log(floored, out=floored)) / n_bins) / mean)[..., None]


def _energy(x: Values) -> Values:
    """The sum of squares along the last axis."""
    if isinstance(x, Tensor):
        return torch.linalg.vector_norm(x, dim=-1).square_()
    return np.vecdot(x, x) if x.strides[-1] == x.itemsize else np.einsum("...i,...i", x, x)


def rms(frames: Values) -> Values:
    return library(frames).sqrt(_energy(frames) / frames.shape[2])[..., None]


def spectral_rms(magnitude: Values, frame_length: int) -> Values:
    """``rms`` by Parseval's theorem."""
    # The bins at 0 Hz and at the Nyquist frequency have no mirror image.
    single = magnitude[..., :: frame_length // 2 + frame_length % 2]
    return library(magnitude).sqrt(_energy(magnitude) * 2 - _energy(single))[..., None] / frame_length


def zero_crossings(frames: Tensor, threshold: float) -> Tensor:
    """How often the sign changes within each frame. Samples within ``threshold`` of zero count as positive."""
    samples = samples_under(frames)
    # torch's operations on floats are several times as fast as those on booleans.
    negative = torch.lt(samples, -threshold, out=torch.empty_like(samples))
    changes = negative.diff().abs_()
    return changes.unfold(1, frames.shape[2] - 1, frames.stride(1)).sum(2, keepdim=True)
