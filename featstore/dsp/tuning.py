"""Each clip's deviation from A440, as ``librosa.estimate_tuning`` finds it.

A tuning is an index into ``TUNINGS``, so that filter banks can be tabulated and gathered on the device.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from featstore.dsp import order
from featstore.dsp.layout import join

TUNINGS = np.linspace(-0.5, 0.5, 101)[:-1]  # in fractions of a bin
_IN_TUNE = 50
_LOWEST_HZ, _HIGHEST_HZ = 150, 4000
_THRESHOLD = 0.1  # of the frame's strongest bin


class Peaks(NamedTuple):
    """The local maxima of a batch of power spectra, in one flat list."""

    clip: Tensor
    hz_per_bin: float
    bin: Tensor
    power: Tensor  # (3, peaks): in the bin below, at the peak, in the bin above
    strongest: Tensor  # the power of the frame's strongest bin


def find_peaks(power_blocks: list[Tensor], sr: int) -> Peaks:
    """The peaks that count in the magnitude spectrum. Those that count in the power spectrum are among them."""
    n_bins = power_blocks[0].shape[2]
    hz_per_bin = sr / (2 * (n_bins - 1))
    low = min(math.ceil(_LOWEST_HZ / hz_per_bin), n_bins - 2)
    width = max(min(math.ceil(_HIGHEST_HZ / hz_per_bin), n_bins - 1) - low, 1)
    found = []
    for power in power_blocks:
        rows = power.flatten(0, 1)
        strongest = rows.amax(1)
        below, centre, above = (rows.narrow(1, low + step, width) for step in (-1, 0, 1))
        # A peak may equal the bin above it, and "at least x" is "greater than the float before x".
        bar = (above.view(torch.int32) - 1).clamp_(min=0).view(torch.float32)
        bar.clamp_(min=below).clamp_(min=strongest[:, None] * _THRESHOLD**2)
        index = order.where_greater(centre, bar)
        # Division is slow on integers and exact enough on doubles.
        row = index.double().add_(0.5).div_(width).long()
        column = torch.add(index, row, alpha=-width).add_(low)
        around = rows.flatten().unfold(0, 3, 1).index_select(0, torch.add(column, row, alpha=n_bins).sub_(1))
        clip = row.double().add_(0.5).div_(power.shape[1]).long()
        found.append((clip, column.float(), around.T.contiguous(), strongest.index_select(0, row)))
    clip, column, around, strongest = (join(list(parts), -1) for parts in zip(*found, strict=True))
    return Peaks(clip, hz_per_bin, column, around, strongest)


def estimate(peaks: Peaks, n_clips: int, *, bins_per_octave: int, squared: bool) -> Tensor:
    """The commonest deviation among the stronger half of each clip's peaks: (clips,) indices into ``TUNINGS``.

    ``squared`` chooses the power spectrum over the magnitude spectrum.
    """
    clip, column, around = peaks.clip, peaks.bin, peaks.power
    if squared:
        strong = order.where_greater(around[1], peaks.strongest * _THRESHOLD)
        clip, column, around = clip.index_select(0, strong), column.index_select(0, strong), around[:, strong]
    below, centre, above = around if squared else around.sqrt()

    # The vertex of the parabola through the three bins.
    slope = (above - below).mul_(0.5)
    shift = slope.div(torch.add(above + below, centre, alpha=-2).neg_()).nan_to_num_(0, 0, 0)
    height = torch.addcmul(centre, slope, shift, value=0.5)
    hz = (column.double() + shift).mul_(peaks.hz_per_bin).float()
    deviation = hz.div_(27.5).log2_().mul_(bins_per_octave)
    deviation -= deviation.round()
    tuning = deviation.double().mul_(100).add_(_IN_TUNE).long().remainder_(100)

    # One sort finds every clip's median: the clip's number stands above the bits of the height.
    keys = torch.add(height.view(torch.int32), clip, alpha=1 << 32)
    ranked = order.sort(torch.cat([keys, keys.new_full((1,), n_clips << 32)]))
    bounds = torch.searchsorted(ranked, torch.arange(n_clips + 1, device=keys.device) << 32)
    median = ranked.index_select(0, (bounds[:-1] + bounds[1:]) // 2)
    votes = (keys >= median.index_select(0, clip)).long()

    counts = keys.new_zeros(n_clips * 100).scatter_add_(0, tuning.add_(clip, alpha=100), votes)
    return counts.view(n_clips, 100).argmax(1).masked_fill_(bounds[:-1] == bounds[1:], _IN_TUNE)
