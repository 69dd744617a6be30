"""Spectral contrast: how far each octave's strongest bins stand above its weakest."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featstore.dsp import order
from featstore.dsp.framing import Framing
from featstore.dsp.mel import decibels
from featstore.dsp.spectrum import exact_fourier, power_
from featstore.dsp.tables import table

Bands = list[tuple[int, int, int]]
_RESOLVED = 3e-6  # of the peak magnitude
_SHORT_ROW = 128  # rows up to this long sort in registers, at half the cost per value
_FEW_ROWS = 100  # for these, that saves less than the extra calls cost


def octaves(hz: NDArray[np.floating], fmin: float, n_bands: int, quantile: float) -> Bands:
    """For each band of the bins at ``hz``: its first bin, its width, and how many bins make its peak and its valley."""
    edges = np.array([0, *(fmin * 2.0 ** np.arange(n_bands + 1))])
    firsts, stops = np.searchsorted(hz, edges[:-1]).tolist(), np.searchsorted(hz, edges[1:], "right").tolist()
    bands = []
    for band in range(n_bands + 1):
        last = band == n_bands
        start = max(firsts[band] - 1, 0)
        stop = len(hz) if last else stops[band]
        bands.append((start, stop - start - (not last), max(round(quantile * (stop - start)), 1)))
    return bands


def _averages(*counts: int) -> NDArray[np.float64]:
    """The matrix that averages consecutive runs of values, of these lengths."""
    return np.repeat(np.diag(1 / np.array(counts)), counts, axis=0)


def _ends(band: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The ``count`` lowest and highest values of each row."""
    if count == 1:
        return band.amin(1, keepdim=True), band.amax(1, keepdim=True)
    if band.shape[1] > _SHORT_ROW >= 8 * count and band.shape[0] > _FEW_ROWS:
        pieces = band.tensor_split(-(-band.shape[1] // _SHORT_ROW), 1)
        band = torch.cat([end for piece in pieces for end in _ends(piece, count)], 1)
    ranked = order.sort(band)
    return ranked.narrow(1, 0, count), ranked.narrow(1, -count, count)


def extremes(spectrum: Tensor, bands: Bands, *, squared: bool) -> Tensor:
    """From magnitudes (..., bins), or their squares, to mean magnitudes (..., 2, bands): valleys, then peaks."""
    rows = spectrum.flatten(0, -2)
    lowest, highest = zip(*(_ends(rows.narrow(1, start, width), count) for start, width, count in bands), strict=True)
    ends = torch.cat(lowest + highest, 1).view(*spectrum.shape[:-1], 2, -1)
    return (ends.sqrt_() if squared else ends) @ table(rows.device, _averages, *(count for _, _, count in bands))


def exact_extremes(frames: Tensor, power: Tensor, framing: Framing, bands: Bands) -> Tensor:
    """``extremes``, with the frames whose valleys are too deep for float32 computed again in float64."""
    found = extremes(power.flatten(0, 1), bands, squared=True)
    deep = order.where_greater(found[:, 1].amax(1) * _RESOLVED, found[:, 0].amin(1))
    if deep.shape[0] > 0:
        again = exact_fourier(frames[deep // frames.shape[1], deep % frames.shape[1]], framing)
        found.index_copy_(0, deep, extremes(power_(again), bands, squared=True))
    return found.unflatten(0, power.shape[:2])


def contrast(extremes: Tensor, *, linear: bool, axes: tuple[int, ...] = (1, 3)) -> Tensor:
    """From (clips, frames, 2, bands) to (clips, frames, bands), in dB unless ``linear``. ``axes`` share a floor."""
    valleys, peaks = (extremes if linear else decibels(extremes, axes)).unbind(2)
    return peaks - valleys
