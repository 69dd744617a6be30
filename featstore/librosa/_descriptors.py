"""Spectral contrast, and the features with one number per frame."""

from functools import lru_cache
from typing import Any

import librosa
import librosa.feature as theirs
import numpy as np
import torch

from featstore.dsp import contrast, descriptors, spectrum
from featstore.librosa._handover import hertz, need, number, plain, replaces, whole
from featstore.librosa._spectra import (
    finite,
    floats,
    framing_of,
    in_numpy,
    not_negative,
    result,
    samples,
    single_precision,
    spectrogram,
)


def _hz_type(sr: Any) -> torch.dtype:
    return torch.float32 if type(sr) in (int, float, np.float32) else torch.float64


@lru_cache(maxsize=32, typed=True)
def _octaves(sr: Any, n_fft: int, fmin: float, n_bands: int, quantile: float) -> contrast.Bands:
    """By librosa's own frequencies, whose rounding decides about a bin on a band's edge."""
    return contrast.octaves(librosa.fft_frequencies(sr=sr, n_fft=n_fft, dtype=np.float32), fmin, n_bands, quantile)


@replaces(theirs)
def spectral_centroid(
    *,
    y: Any = None,
    sr: float = 22050,
    S: Any = None,
    n_fft: int = 2048,
    hop_length: int = 512,
    win_length: int | None = None,
    window: Any = "hann",
    center: bool = True,
    pad_mode: str = "constant",
) -> Any:
    rate = number(sr)
    not_negative(S)
    blocks, n_fft = spectrogram(y, S, (n_fft, hop_length, win_length, window, center, pad_mode), 1, exact=False)
    values = blocks.map(lambda block: descriptors.centroid(block, rate, n_fft)).joined()
    return result(finite(values), y, S, _hz_type(sr))


@replaces(theirs)
def spectral_bandwidth(
    *,
    y: Any = None,
    sr: float = 22050,
    S: Any = None,
    n_fft: int = 2048,
    hop_length: int = 512,
    win_length: int | None = None,
    window: Any = "hann",
    center: bool = True,
    pad_mode: str = "constant",
    norm: bool = True,
    p: float = 2,
) -> Any:
    rate, p = number(sr), plain(p, 0.5, 4)
    not_negative(S)
    blocks, n_fft = spectrogram(y, S, (n_fft, hop_length, win_length, window, center, pad_mode), 1, exact=True)
    values = blocks.map(lambda block: descriptors.bandwidth(block, rate, n_fft, p, norm=norm)).joined()
    return result(finite(values), y, S, _hz_type(sr))


@replaces(theirs)
def spectral_rolloff(
    *,
    y: Any = None,
    sr: float = 22050,
    S: Any = None,
    n_fft: int = 2048,
    hop_length: int = 512,
    win_length: int | None = None,
    window: Any = "hann",
    center: bool = True,
    pad_mode: str = "constant",
    roll_percent: float = 0.85,
) -> Any:
    rate, share = number(sr), number(roll_percent, 1e-6, 0.999)
    not_negative(S)
    blocks, n_fft = spectrogram(y, S, (n_fft, hop_length, win_length, window, center, pad_mode), 1, exact=False)
    values = blocks.map(lambda block: descriptors.rolloff(block, rate, n_fft, share)).joined()
    return result(finite(values), y, S, _hz_type(sr))


@replaces(theirs)
def spectral_flatness(
    *,
    y: Any = None,
    S: Any = None,
    n_fft: int = 2048,
    hop_length: int = 512,
    win_length: int | None = None,
    window: Any = "hann",
    center: bool = True,
    pad_mode: str = "constant",
    amin: float = 1e-10,
    power: float = 2.0,
) -> Any:
    amin, power = plain(amin), plain(power, 0.1, 4)
    not_negative(S)
    blocks, _ = spectrogram(y, S, (n_fft, hop_length, win_length, window, center, pad_mode), power, exact=True)
    values = blocks.map(in_numpy(lambda block: descriptors.flatness(block if S is None else block**power, amin)))
    return result(values.joined(), y, S)


@replaces(theirs)
def spectral_contrast(
    *,
    y: Any = None,
    sr: float = 22050,
    S: Any = None,
    n_fft: int = 2048,
    hop_length: int = 512,
    win_length: int | None = None,
    window: Any = "hann",
    center: bool = True,
    pad_mode: str = "constant",
    fmin: float | str = 200.0,
    n_bands: int = 6,
    quantile: float = 0.02,
    linear: bool = False,
) -> Any:
    rate, fmin, n_bands, quantile = number(sr), hertz(fmin), whole(n_bands, 1, 32), number(quantile, highest=0.5)
    not_negative(S)
    blocks, n_fft = spectrogram(y, S, (n_fft, hop_length, win_length, window, center, pad_mode), 2, exact=True)
    need(rate / n_fft <= fmin and fmin * 2**n_bands < rate)
    bands = _octaves(sr, n_fft, fmin, n_bands, quantile)
    with single_precision(y, S):
        extremes = finite(blocks.map(lambda block: contrast.extremes(block, bands, squared=S is None)).joined())
    return result(contrast.contrast(extremes, linear=linear), y, S)


@replaces(theirs)
def rms(
    *,
    y: Any = None,
    S: Any = None,
    frame_length: int = 2048,
    hop_length: int = 512,
    center: bool = True,
    pad_mode: str = "constant",
) -> Any:
    if y is None:
        magnitude = floats(S, 2)
        need(magnitude.shape[-2] == whole(frame_length, 4) // 2 + 1)
        return descriptors.spectral_rms(magnitude.mT, int(frame_length)).mT
    framing = framing_of(y, frame_length, whole(hop_length), None, "boxcar", center, pad_mode)
    return result(spectrum.frames(samples(y), None, framing).map(in_numpy(descriptors.rms)).joined(), y)


@replaces(theirs)
def zero_crossing_rate(
    y: Any, *, frame_length: int = 2048, hop_length: int = 512, center: bool = True, threshold: float = 1e-10
) -> Any:
    framing, floor = (
        framing_of(y, frame_length, whole(hop_length), None, "boxcar", center, "edge"),
        plain(threshold, 0),
    )
    counts = (
        spectrum.frames(samples(y), None, framing).map(lambda block: descriptors.zero_crossings(block, floor)).joined()
    )
    return result(counts.div_(framing.n_fft), y)
