"""Pitch classes from a linear spectrum, and their tonal centroid."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featstore.dsp.layout import join
from featstore.dsp.tables import table
from featstore.dsp.tuning import TUNINGS

_TINY = torch.finfo(torch.float32).tiny


def _filters(sr: int, n_fft: int) -> NDArray[np.float32]:
    """``librosa.filters.chroma`` at every tuning: (tunings, 12, bins)."""
    semitones = 12 * np.log2(np.arange(1, n_fft // 2 + 2) * (sr / n_fft) / 27.5)  # above A0
    semitones = np.concatenate([[semitones[0] - 18], semitones])  # 0 Hz counts as 1.5 octaves below the next bin
    widths = np.diff(semitones).clip(min=1).astype(np.float32)
    classes = np.arange(3, 15, dtype=np.float32)[:, None]  # C lies 3 semitones above A
    banks = np.empty((len(TUNINGS), 12, len(widths)), np.float32)
    for bank, tuning in zip(banks, TUNINGS, strict=True):
        pitch = semitones[:-1] - tuning
        distance = (pitch % 12).astype(np.float32) - classes
        distance -= 12 * np.round(distance / 12)
        bumps = np.exp(-2 * np.minimum((distance / widths) ** 2, 20))  # cut off at 4e-18: denormals are slow
        bank[:] = bumps / np.linalg.norm(bumps, axis=0) * np.exp(-0.5 * ((pitch / 12 - 5) / 2) ** 2).astype(np.float32)
    return banks


def _divide(x: Tensor, size: Tensor) -> Tensor:
    return x / size.masked_fill_(size < _TINY, 1)


def chroma(spectrum_blocks: list[Tensor], sr: int, tuning: Tensor) -> Tensor:
    """(clips, frames, 12), each frame scaled to a maximum of 1."""
    n_fft = 2 * (spectrum_blocks[0].shape[2] - 1)
    filters = table(tuning.device, _filters, sr, n_fft).index_select(0, tuning)
    energy = join([filters.bmm(block.mT) for block in spectrum_blocks], 2)
    return _divide(energy, energy.amax(1, keepdim=True)).mT


def _circles() -> NDArray[np.float64]:
    """Where each third of a semitone, from C, lies on the circles of fifths, minor thirds and major thirds."""
    pitch_class = (np.arange(36) + 1) // 3 % 12
    angles = np.pi * pitch_class[:, None] * np.array([7 / 6, 3 / 2, 2 / 3])
    return (np.stack([np.sin(angles), np.cos(angles)], 2) * np.array([1, 1, 0.5])[:, None]).reshape(36, 6)


def tonal_centroid(octave: Tensor) -> Tensor:
    """Constant-Q magnitudes folded into one octave (clips, frames, 36) to tonnetz (clips, frames, 6)."""
    return _divide(octave @ table(octave.device, _circles), octave.sum(2, keepdim=True))
