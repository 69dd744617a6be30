"""Pitch classes from a linear or a constant-Q spectrum, and their tonal centroid."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featstore.dsp import filters
from featstore.dsp.blocks import Blocks
from featstore.dsp.layout import divide
from featstore.dsp.tables import table
from featstore.dsp.tuning import TUNINGS, Tuning, banks, tabulated


def _filters(sr: float, n_fft: int, fixed: float | None) -> Iterator[NDArray[np.float32]]:
    """``librosa.filters.chroma`` at one tuning, or at each in turn: (12, bins)."""
    tunings = TUNINGS if fixed is None else np.array([fixed])
    semitones = 12 * np.log2(np.arange(1, n_fft // 2 + 2) * (sr / n_fft) / 27.5)  # above A0
    semitones = np.concatenate([[semitones[0] - 18], semitones])  # 0 Hz counts as 1.5 octaves below the next bin
    widths = np.diff(semitones).clip(min=1).astype(np.float32)
    classes = np.arange(3, 15, dtype=np.float32)[:, None]  # C lies 3 semitones above A
    for tuning in tunings:
        pitch = semitones[:-1] - tuning
        distance = (pitch % 12).astype(np.float32) - classes
        distance -= 12 * np.round(distance / 12)
        bumps = np.exp(-2 * np.minimum((distance / widths) ** 2, 20))  # cut off at 4e-18: denormals are slow
        yield bumps / np.linalg.norm(bumps, axis=0) * np.exp(-0.5 * ((pitch / 12 - 5) / 2) ** 2).astype(np.float32)


def of_spectrum(spectrum: Blocks, sr: float, n_fft: int, tuning: Tuning) -> Blocks:
    """(clips, frames, bins) to (clips, frames, 12)."""
    bank = filters.Filters(_filters, (sr, n_fft, tabulated(tuning)), 12)
    return spectrum.map_by_clip(lambda block, clips: filters.apply(block, bank, banks(tuning, clips)))


def _times(x: Tensor, matrix: Tensor) -> Tensor:
    """``x @ matrix``, with time along memory. Sums and maxima over so few bins are several times as fast that way."""
    return matrix.T.expand(x.shape[0], -1, -1).bmm(x.mT).mT


def _classes(n_bins: int, bins_per_octave: int, fmin: float, n_chroma: int) -> NDArray[np.float64]:
    """Which pitch class, from C, each constant-Q bin lies nearest to: (n_bins, n_chroma)."""
    per_class = bins_per_octave // n_chroma
    first = round((12 * np.log2(fmin / 440) + 69) % 12 * (n_chroma / 12))
    return np.eye(n_chroma)[((np.arange(n_bins) + per_class // 2) // per_class + first) % n_chroma]


def of_constant_q(magnitude: Tensor, bins_per_octave: int, fmin: float, n_chroma: int, threshold: float) -> Tensor:
    """(clips, frames, bins) to (clips, frames, n_chroma), with zeros for what lies below ``threshold``."""
    energy = _times(magnitude, table(magnitude.device, _classes, magnitude.shape[2], bins_per_octave, fmin, n_chroma))
    return energy.masked_fill_(energy < threshold, 0)


def normalised(chroma: Tensor, norm: float | None) -> Tensor:
    """Each frame divided by its ``norm``-norm."""
    if norm is None:
        return chroma
    chroma = chroma.mT.contiguous().mT  # as in _times
    size = chroma.abs()
    largest = size.amax(2, keepdim=True)
    if norm != np.inf:  # relative to the largest, so that no power underflows
        largest = torch.linalg.vector_norm(divide(size, largest), norm, 2, keepdim=True).mul_(largest)
    return divide(chroma, largest)


def _circles(n_chroma: int) -> NDArray[np.float64]:
    """Where each pitch class, from C, lies on the circles of fifths, minor thirds and major thirds."""
    angles = np.pi * np.arange(n_chroma)[:, None] * (12 / n_chroma) * np.array([7 / 6, 3 / 2, 2 / 3])
    return (np.stack([np.sin(angles), np.cos(angles)], 2) * np.array([1, 1, 0.5])[:, None]).reshape(n_chroma, 6)


def tonal_centroid(chroma: Tensor) -> Tensor:
    """(clips, frames, n_chroma) to tonnetz (clips, frames, 6)."""
    return divide(_times(chroma, table(chroma.device, _circles, chroma.shape[2])), chroma.abs().sum(2, keepdim=True))
