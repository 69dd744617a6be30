"""Each clip's deviation from A440, as ``librosa.estimate_tuning`` finds it.

A tuning is an index into ``TUNINGS``, so that filter banks can be tabulated and gathered on the device.
"""

import math

import numpy as np
import torch
from torch import Tensor

from featstore.dsp import compiled, order

TUNINGS = np.linspace(-0.5, 0.5, 101)[:-1]  # in fractions of a bin
Tuning = Tensor | float  # each clip's index into TUNINGS, or one given deviation for all
_IN_TUNE = 50
_LOWEST_HZ, _HIGHEST_HZ = 150, 4000
_THRESHOLD = 0.1  # of the frame's strongest bin


def tabulated(tuning: Tuning) -> float | None:
    """The one deviation for which filters must be made, or None for all of ``TUNINGS``."""
    return None if isinstance(tuning, Tensor) else tuning


def banks(tuning: Tuning, clips: slice) -> Tensor | None:
    """Which of the ``tabulated`` filter banks these clips get."""
    return tuning[clips] if isinstance(tuning, Tensor) else None


def _peaks_in_torch(power: Tensor, low: int, high: int, share: float) -> Tensor:
    """Of two neighbouring bins only one can be a peak, so each pair gets a place. Thus no size depends on the data."""
    below, centre, above = (power[..., low + step : high + step] for step in (-1, 0, 1))
    is_peak = (centre > below) & (centre >= above) & (centre > power.amax(2, keepdim=True) * share)
    bins = torch.arange(low, high, dtype=power.dtype, device=power.device).expand_as(centre)
    listed = torch.stack([bins, below, centre, above]).mul_(is_peak)
    pairs = listed[..., ::2].contiguous()
    pairs[..., : (high - low) // 2].add_(listed[..., 1::2])
    return pairs.flatten(2)


def find_peaks(power: Tensor, hz_per_bin: float, *, squared: bool) -> Tensor:
    """The peaks of the magnitudes, or of their squares: (4, clips, places), with zeros in the unused places.

    A peak is its bin, and the values below, at and above it.
    """
    n_clips, n_frames, n_bins = power.shape
    low = min(math.ceil(_LOWEST_HZ / hz_per_bin), n_bins - 2)
    high = max(min(math.ceil(_HIGHEST_HZ / hz_per_bin), n_bins - 1), low + 1)
    share = _THRESHOLD if squared else _THRESHOLD**2
    if compiled.applies(power) and n_bins >= compiled.LANES + 2:
        room = np.empty((4, n_clips, n_frames * ((high - low + 1) // 2)), np.float32)
        peaks = torch.from_numpy(room[..., : compiled.loops.peaks(power.contiguous().numpy(), low, high, share, room)])
    else:
        peaks = _peaks_in_torch(power, low, high, share)
    if not squared:
        peaks[1:].sqrt_()
    return peaks


def estimate(peaks: Tensor, hz_per_bin: float, bins_per_octave: int) -> Tensor:
    """The commonest deviation among the stronger half of each clip's peaks: (clips,) indices into ``TUNINGS``."""
    column, below, centre, above = peaks.unbind()

    # The vertex of the parabola through the three bins.
    slope = (above - below).mul_(0.5)
    shift = slope.div(torch.add(above + below, centre, alpha=-2).neg_()).nan_to_num_(0, 0, 0)
    height = torch.addcmul(centre, slope, shift, value=0.5)
    hz = column.double().add_(shift).mul_(hz_per_bin).float()
    deviation = hz.clamp_(min=1).div_(27.5).log2_().mul_(bins_per_octave)
    deviation -= deviation.add(0.5).floor_()
    tuning = deviation.mul_(100).floor_().add_(_IN_TUNE).clamp_(0, 99).nan_to_num_().long()

    used = column.clamp(max=1)
    n_peaks = used.sum(1, keepdim=True, dtype=torch.float64).long()
    median = order.ranked(height, ((n_peaks + 1) // 2).neg_().add_(height.shape[1]).clamp_(max=height.shape[1] - 1))
    votes = torch.ge(height, median, out=torch.empty_like(height)).mul_(used)
    counts = votes.new_zeros(len(votes), len(TUNINGS)).scatter_add_(1, tuning, votes)
    return counts.argmax(1).masked_fill_(n_peaks[:, 0] == 0, _IN_TUNE)
