"""The tuning, which all channels share, and the constant-Q transform at that tuning."""

import warnings
from typing import Any

from torch import Tensor

from featstore.dsp import constantq, pitchscale, tuning
from featstore.dsp.blocks import clip_groups
from featstore.dsp.framing import Framing
from featstore.dsp.layout import join
from featstore.dsp.pitchscale import PitchScale
from featstore.librosa._handover import hertz, need, number, whole
from featstore.librosa._spectra import samples, spectrogram, warn_if_short


def estimate(power: Tensor, sr: float, n_fft: int, bins_per_octave: int, *, squared: bool) -> Tensor:
    """The tuning of all channels together, once for each."""
    need(n_fft >= 64 and 1000 <= sr <= 1000 * n_fft)  # some bins must lie where peaks are sought
    peaks = tuning.find_peaks(power.flatten(0, 1)[None], sr / n_fft, squared=squared)
    if not peaks[0].any():
        warnings.warn("Trying to estimate tuning from empty frequency set.", stacklevel=2)
    return tuning.estimate(peaks, sr / n_fft, bins_per_octave).repeat(power.shape[0])


def lowest_hz(fmin: Any) -> float:
    return pitchscale.C1 if fmin is None else hertz(fmin)


def constant_q(
    y: Any, sr: Any, hop_length: Any, fmin: Any, n_bins: Any, bins_per_octave: Any, deviation: Any, *, phase: bool
) -> Tensor:
    """(clips, frames, n_bins)"""
    bins_per_octave = whole(bins_per_octave, pitchscale.FEWEST_PER_OCTAVE, pitchscale.MOST_PER_OCTAVE)
    scale = PitchScale(number(sr), whole(hop_length), lowest_hz(fmin), whole(n_bins, 2, 2048), bins_per_octave)
    audio, fixed = samples(y), None if deviation is None else number(deviation, -1, 1)
    need(scale.sr > scale.rate_needed(0.5 if fixed is None else fixed) and scale.hop_length % scale.hop_step == 0)
    factor, n_fft, lowest_n_fft = sizes = pitchscale.sizes(scale, fixed or 0)
    need(sizes.practical and audio.shape[1] >= scale.hop_length)

    if fixed is None:
        power, size = spectrogram(y, None, Framing(), 2, exact=False)
        chosen = estimate(power.joined(), scale.sr, size, bins_per_octave, squared=False)
    for octave in range(scale.n_octaves):
        warn_if_short(
            lowest_n_fft if octave == scale.n_octaves - 1 else n_fft, -(-audio.shape[1] // (factor << octave))
        )
    groups = clip_groups(audio, (audio.shape[1] // scale.hop_length + 1) * n_fft)
    parts = [
        constantq.constant_q(group, None, scale, chosen[: len(group)] if fixed is None else fixed, phase=phase)
        for group in groups
    ]
    values, counts = join([part.values for part in parts], 0), parts[0].counts
    return values if counts is None else values[:, : int(counts[0])]
