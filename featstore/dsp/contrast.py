"""Spectral contrast: how far each octave's strongest bins stand above its weakest."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from featstore.dsp import order
from featstore.dsp.layout import Frames, join
from featstore.dsp.mel import decibels
from featstore.dsp.spectrum import power_

Bands = list[tuple[int, int, int]]
_RESOLVED = 3e-6


@lru_cache(maxsize=32)
def _bands(sr: int, n_bins: int, fmin: float, n_bands: int, quantile: float) -> Bands:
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


def _extremes(power: Tensor, bands: Bands) -> Tensor:
    """From power (frames, bins) to mean magnitudes (frames, 2, bands): valleys, then peaks."""
    columns = []
    for start, width, count in bands:
        band = power.narrow(1, start, width)
        if count == 1:
            columns.append(torch.stack([band.amin(1), band.amax(1)], 1).sqrt_())
        else:
            ranked = order.sort(band)
            columns.append(torch.stack([ranked[:, :count], ranked[:, -count:]], 1).sqrt_().mean(2))
    return torch.stack(columns, 2)


def _exact_extremes(frames: Tensor, power: Tensor, bands: Bands) -> Tensor:
    """A valley that single precision cannot resolve beside the frame's peak is taken again in double, as in librosa."""
    extremes = _extremes(power.flatten(0, 1), bands)
    deep = order.where_greater(extremes[:, 1].amax(1) * _RESOLVED, extremes[:, 0].amin(1))
    if deep.shape[0] > 0:
        again = frames[deep // frames.shape[1], deep % frames.shape[1]].double()
        again *= torch.hann_window(frames.shape[2], dtype=torch.float64, device=frames.device)
        extremes.index_copy_(0, deep, _extremes(power_(torch.fft.rfft(again)).float(), bands))
    return extremes.unflatten(0, power.shape[:2])


def contrast(
    frame_blocks: Sequence[Tensor],
    power_blocks: Sequence[Tensor],
    counts: Tensor | None,
    sr: int,
    *,
    fmin: float,
    n_bands: int,
    quantile: float,
) -> Tensor:
    """(clips, frames, n_bands + 1), in dB."""
    bands = _bands(sr, power_blocks[0].shape[2], fmin, n_bands, quantile)
    parts = [_exact_extremes(frames, power, bands) for frames, power in zip(frame_blocks, power_blocks, strict=True)]
    valleys, peaks = join(parts).unbind(2)
    return decibels(Frames(peaks, counts)).sub_(decibels(Frames(valleys, counts)))
