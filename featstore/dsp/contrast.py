"""Spectral contrast: how far each octave's strongest bins stand above its weakest."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featstore.dsp import blocks, compiled, order, spectrum
from featstore.dsp.batch import Batch
from featstore.dsp.framing import Framing
from featstore.dsp.layout import Frames
from featstore.dsp.mel import decibels
from featstore.dsp.tables import table

Bands = list[tuple[int, int, int]]
_RESOLVED = 3e-6  # of the peak magnitude
_MOST_KEPT = 64  # the compiled loop's time grows with the values that it keeps, and beyond this, sorting is faster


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


def extremes(x: Tensor, bands: Bands, *, squared: bool) -> Tensor:
    """From magnitudes (clips, frames, bins), or their squares, to mean magnitudes: the valleys, then the peaks."""
    counts = [count for _, _, count in bands]
    if compiled.applies(x) and x.shape[2] >= compiled.LANES and max(counts) <= _MOST_KEPT:
        rows = x.contiguous().numpy().reshape(-1, x.shape[2])
        out = np.empty((len(rows), 2 * len(bands)), np.float32)
        compiled.loops.extremes(rows, np.array(bands), squared, out)
        return torch.from_numpy(out.reshape(*x.shape[:2], -1))
    ranked = [(order.sort(x.narrow(2, start, width)), count) for start, width, count in bands]
    ends = torch.cat([band[..., :count] for band, count in ranked] + [band[..., -count:] for band, count in ranked], 2)
    return (ends.sqrt_() if squared else ends) @ table(x.device, _averages, *counts, *counts)


def exact_extremes(batch: Batch, framing: Framing, bands: Bands) -> Frames:
    """``extremes``, also where the valleys are too deep for a single-precision FFT.

    A CPU computes just those frames again in double precision. A GPU computes all so, rather than wait to learn which.
    """
    power = batch.power(framing) if batch.y.is_cpu else batch.exact_power(framing)
    found, counts = batch.joined(blocks.of_values(power).map(lambda x: extremes(x, bands, squared=True)), framing)
    if found.is_cpu:
        values, frames = found.numpy(), batch.frames(framing)
        deep = values[..., len(bands) :].max(2) * _RESOLVED > values[..., : len(bands)].min(2)
        for span in frames.spans:
            if (chosen := deep[span]).any():
                again = spectrum.exact_fourier(frames.compute(*span)[torch.from_numpy(chosen)], framing)
                values[span][chosen] = extremes(spectrum.power(again)[None], bands, squared=True)[0].numpy()
    return Frames(found, counts)


def contrast(extremes: Tensor, *, linear: bool) -> Tensor:
    """From ``extremes`` to (clips, frames, bands), in dB unless ``linear``."""
    extremes = extremes.unflatten(2, (2, -1))
    valleys, peaks = (extremes if linear else decibels(extremes, (1, 3))).unbind(2)
    return peaks - valleys
