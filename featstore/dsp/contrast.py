"""Spectral contrast: how far each octave's strongest bins stand above its weakest."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from featstore.dsp import order
from featstore.dsp.layout import Frames, join
from featstore.dsp.mel import decibels


@lru_cache(maxsize=32)
def _bands(sr: int, n_bins: int, fmin: float, n_bands: int, quantile: float) -> list[tuple[int, int, int]]:
    """For each band: its first bin, its width, and how many bins make its peak and its valley."""
    hz = np.fft.rfftfreq(2 * (n_bins - 1), 1 / sr)
    edges = [0, *(fmin * 2.0 ** np.arange(n_bands + 1))]
    bands = []
    for band in range(n_bands + 1):
        last = band == n_bands
        start = max(int(np.searchsorted(hz, edges[band])) - 1, 0)
        stop = n_bins if last else int(np.searchsorted(hz, edges[band + 1], "right"))
        bands.append((start, stop - start - (not last), max(round(quantile * (stop - start)), 1)))
    return bands


def _extremes(power: Tensor, bands: list[tuple[int, int, int]]) -> Tensor:
    """Mean magnitudes (clips, frames, 2, bands): valleys, then peaks."""
    columns = []
    for start, width, count in bands:
        band = power.narrow(2, start, width)
        if count == 1:
            columns.append(torch.stack([band.amin(2), band.amax(2)], 2).sqrt_())
        else:
            ranked = order.sort(band)
            columns.append(torch.stack([ranked[..., :count], ranked[..., -count:]], 2).sqrt_().mean(3))
    return torch.stack(columns, 3)


def contrast(
    power_blocks: list[Tensor], counts: Tensor | None, sr: int, *, fmin: float, n_bands: int, quantile: float
) -> Tensor:
    """(clips, frames, n_bands + 1), in dB."""
    bands = _bands(sr, power_blocks[0].shape[2], fmin, n_bands, quantile)
    valleys, peaks = join([_extremes(block, bands) for block in power_blocks]).unbind(2)
    return decibels(Frames(peaks, counts)).sub_(decibels(Frames(valleys, counts)))
