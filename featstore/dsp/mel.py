"""Mel filters (Slaney's scale and area normalisation), decibels and cepstra."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featstore.dsp.layout import Frames
from featstore.dsp.melscale import MelScale
from featstore.dsp.tables import cached, table

_FEW_FRAMES = 100


def _bands(device: torch.device, scale: MelScale, size: int) -> list[tuple[slice, Tensor]]:
    """The filter matrix without its zeros: for each run of ``size`` filters, its bins and its weights."""
    hz, all_corners = np.fft.rfftfreq(scale.n_fft, 1 / scale.sr)[:, None], scale.corners()
    bands = []
    for first in range(0, scale.n_mels, size):
        corners = all_corners[first : first + size + 2]
        left, centre, right = corners[:-2], corners[1:-1], corners[2:]
        triangles = np.minimum((hz - left) / (centre - left), (right - hz) / (right - centre))
        band = triangles.clip(min=0) * 2 / (right - left)
        used = np.flatnonzero(band.any(1))
        low, high = (int(used[0]), int(used[-1]) + 1) if len(used) else (0, 1)
        bands.append((slice(low, high), torch.from_numpy(band[low:high].astype(np.float32)).to(device)))
    return bands


def mel(power: Tensor, scale: MelScale) -> Tensor:
    """(clips, frames, bins) to (clips, frames, n_mels)."""
    rows = power.flatten(0, 1)
    # Narrower bands skip more zeros; wider ones make fewer calls.
    bands = cached(power.device, _bands, scale, 48 if rows.shape[0] < _FEW_FRAMES else 16)
    return torch.cat([rows[:, bins].mm(weights) for bins, weights in bands], 1).view(*power.shape[:2], -1)


def decibels(power: Frames) -> Tensor:
    """``librosa.power_to_db``: no lower than -100 dB, nor than 80 dB below each clip's peak."""
    floor = (power.filled(0).amax((1, 2), keepdim=True) * 1e-8).clamp_(min=1e-10)
    return torch.maximum(power.values, floor).log10_().mul_(10)


def _cosines(n_mels: int, n_mfcc: int) -> NDArray[np.float64]:
    order = np.arange(n_mfcc)
    basis = np.cos(np.pi * (np.arange(n_mels)[:, None] + 0.5) * order / n_mels)
    return basis * np.sqrt(np.where(order == 0, 1, 2) / n_mels)


def cepstrum(db: Tensor, n_mfcc: int) -> Tensor:
    """The first coefficients of the orthonormal DCT-II along the last axis."""
    return db @ table(db.device, _cosines, db.shape[-1], n_mfcc)
