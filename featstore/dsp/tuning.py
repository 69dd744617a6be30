"""Each clip's deviation from A440, as ``librosa.estimate_tuning`` finds it.

A tuning is an index into ``TUNINGS``, so that filter banks can be tabulated and gathered on the device.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from featstore.dsp import order
from featstore.dsp.layout import join

TUNINGS = np.linspace(-0.5, 0.5, 101)[:-1]  # in fractions of a bin
Tuning = Tensor | float  # each clip's index into TUNINGS, or one given deviation for all
_IN_TUNE = 50
_LOWEST_HZ, _HIGHEST_HZ = 150, 4000
_THRESHOLD = 0.1  # of the frame's strongest bin


class Peaks(NamedTuple):
    """The local maxima of a batch of power spectra, as flat lists."""

    clip: Tensor
    bin: Tensor
    below: Tensor  # the power in the bin below
    centre: Tensor
    above: Tensor
    strongest: Tensor  # the power in the frame's strongest bin


def tabulated(tuning: Tuning) -> float | None:
    """The one deviation for which filters must be made, or None for all of ``TUNINGS``."""
    return None if isinstance(tuning, Tensor) else tuning


def for_each_clip(filters: Tensor, tuning: Tuning, n_clips: int) -> Tensor:
    """From the ``tabulated`` filters (tunings, ...) to (clips, ...)."""
    chosen = filters.index_select(0, tuning) if isinstance(tuning, Tensor) else filters
    return chosen.expand(n_clips, *filters.shape[1:])


def find_peaks(power_blocks: Iterable[Tensor], hz_per_bin: float) -> Peaks:
    """The peaks that count in the magnitude spectrum. Those that count in the power spectrum are among them."""
    found = []
    for power in power_blocks:
        n_bins = power.shape[2]
        low = min(math.ceil(_LOWEST_HZ / hz_per_bin), n_bins - 2)
        width = max(min(math.ceil(_HIGHEST_HZ / hz_per_bin), n_bins - 1) - low, 1)
        rows = power.flatten(0, 1)
        strongest = rows.amax(1)
        below, centre, above = (rows.narrow(1, low + step, width) for step in (-1, 0, 1))
        # A peak may equal the bin above it, and "at least x" is "greater than the float before x".
        floor = (strongest * _THRESHOLD**2).view(torch.int32)[:, None]
        limit = (above.view(torch.int32) - 1).clamp_(min=below.view(torch.int32)).clamp_(min=floor)
        index = order.where_greater(centre.view(torch.int32), limit).int()
        row = index // width
        column = torch.add(index, row, alpha=-width).add_(low)
        before, flat = torch.add(column, row, alpha=n_bins).sub_(1), rows.flatten()
        around = (flat[step:].index_select(0, before) for step in range(3))
        found.append((row // power.shape[1], column, *around, strongest.index_select(0, row)))
    return Peaks(*(join(list(parts), 0) for parts in zip(*found, strict=True)))


def in_power(peaks: Peaks) -> Peaks:
    """The peaks of the power spectrum."""
    strong = order.where_greater(peaks.centre, peaks.strongest * _THRESHOLD)
    return Peaks(*(values.index_select(0, strong) for values in peaks))


def in_magnitude(peaks: Peaks) -> Peaks:
    """The peaks of the magnitude spectrum."""
    return peaks._replace(below=peaks.below.sqrt(), centre=peaks.centre.sqrt(), above=peaks.above.sqrt())


def estimate(peaks: Peaks, n_clips: int, hz_per_bin: float, bins_per_octave: int) -> Tensor:
    """The commonest deviation among the stronger half of each clip's peaks: (clips,) indices into ``TUNINGS``."""
    clip, column, below, centre, above, _ = peaks
    clip = clip.long()

    # The vertex of the parabola through the three bins.
    slope = (above - below).mul_(0.5)
    shift = slope.div(torch.add(above + below, centre, alpha=-2).neg_()).nan_to_num_(0, 0, 0)
    height = torch.addcmul(centre, slope, shift, value=0.5)
    hz = column.double().add_(shift).mul_(hz_per_bin).float()
    deviation = hz.div_(27.5).log2_().mul_(bins_per_octave)
    deviation -= deviation.add(0.5).floor_()
    tuning = deviation.mul_(100).floor_().add_(_IN_TUNE).clamp_(0, 99).nan_to_num_().long()

    # One sort finds every clip's median: the clip's number stands above the bits of the height.
    keys = torch.add(height.view(torch.int32), clip, alpha=1 << 32)
    ranked = order.sort(torch.cat([keys, keys.new_full((1,), n_clips << 32)]))
    bounds = torch.searchsorted(ranked, torch.arange(n_clips + 1, device=keys.device) << 32)
    median = ranked.index_select(0, (bounds[:-1] + bounds[1:]) // 2)
    votes = (keys >= median.index_select(0, clip)).long()

    counts = keys.new_zeros(n_clips * 100).scatter_add_(0, tuning.add_(clip, alpha=100), votes)
    return counts.view(n_clips, 100).argmax(1).masked_fill_(bounds[:-1] == bounds[1:], _IN_TUNE)
