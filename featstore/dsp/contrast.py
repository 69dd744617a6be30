"""Spectral contrast: how far each octave's strongest bins stand above its weakest."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featstore.dsp import order
from featstore.dsp.layout import Frames, join
from featstore.dsp.mel import decibels
from featstore.dsp.spectrum import power_
from featstore.dsp.tables import table

Bands = list[tuple[int, int, int]]
_RESOLVED = 3e-6  # of the peak magnitude
_SHORT_ROW = 128  # rows up to this long sort in registers, at half the cost per value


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


def _averages(*counts: int) -> NDArray[np.float64]:
    """The matrix that averages consecutive runs of values, of these lengths."""
    return np.repeat(np.diag(1 / np.array(counts)), counts, axis=0)


def _ends(band: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The ``count`` lowest and highest values of each row."""
    if count == 1:
        return band.amin(1, keepdim=True), band.amax(1, keepdim=True)
    if band.shape[1] > _SHORT_ROW >= 8 * count:
        pieces = band.tensor_split(-(-band.shape[1] // _SHORT_ROW), 1)
        band = torch.cat([end for piece in pieces for end in _ends(piece, count)], 1)
    ranked = order.sort(band)
    return ranked.narrow(1, 0, count), ranked.narrow(1, -count, count)


def _extremes(power: Tensor, bands: Bands) -> Tensor:
    """From power (frames, bins) to mean magnitudes (frames, 2, bands): valleys, then peaks."""
    lowest, highest = zip(*(_ends(power.narrow(1, start, width), count) for start, width, count in bands), strict=True)
    magnitudes = torch.cat(lowest + highest, 1).sqrt_().view(len(power), 2, -1)
    return magnitudes @ table(power.device, _averages, *(count for _, _, count in bands))


def _exact_extremes(frames: Tensor, power: Tensor, bands: Bands) -> Tensor:
    """``_extremes``, with the frames whose valleys are too deep for float32 computed again in float64."""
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
    fmin: float,
    n_bands: int,
    quantile: float,
) -> Frames:
    """(clips, frames, n_bands + 1), in dB."""
    bands = _bands(sr, power_blocks[0].shape[2], fmin, n_bands, quantile)
    parts = [_exact_extremes(frames, power, bands) for frames, power in zip(frame_blocks, power_blocks, strict=True)]
    valleys, peaks = join(parts).unbind(2)
    return Frames(decibels(Frames(peaks, counts)).sub_(decibels(Frames(valleys, counts))), counts)
