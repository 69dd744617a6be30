"""``librosa.cqt``. The rate is halved for each octave, so one filter bank per tuning serves them all."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featstore.dsp.decimate import decimate
from featstore.dsp.framing import Framing
from featstore.dsp.layout import Frames, frame_blocks, join, lengths_of
from featstore.dsp.pitchscale import PitchScale, sizes
from featstore.dsp.spectrum import frame_counts
from featstore.dsp.tables import cached
from featstore.dsp.tuning import TUNINGS, Tuning, for_each_clip, tabulated

_SPARSITY = 0.01


class _Bank(NamedTuple):
    n_fft: int
    low: int  # the first FFT bin that any filter uses
    weights: Tensor  # (tunings, 2 * bins used, 2 * filters): interleaved complex in; real, then imaginary parts out


class _Plan(NamedTuple):
    factor: int
    banks: list[_Bank]  # for the top octave, and for the lowest if that is incomplete
    serves: Tensor  # (tunings,) bool


def _filter_spectra(cycles_per_sample: NDArray[np.float64], quality: float, n_fft: int) -> NDArray[np.complex64]:
    """Hann-windowed phasors in the frequency domain, less the weakest bins that make up 1% of each."""
    frequency = cycles_per_sample[:, None]
    length = quality / frequency
    first = np.floor(-length / 2)
    size = np.floor(length / 2) - first
    position = np.arange(n_fft) - (n_fft - size) // 2
    window = np.sin((np.pi / size * position).astype(np.float32)) ** 2 * ((position >= 0) & (position < size))
    turns = frequency * (position + first)
    phase = (2 * np.pi * (turns - np.rint(turns))).astype(np.float32)
    spectra = np.fft.fft(window * np.cos(phase) + 1j * (window * np.sin(phase)))[:, : n_fft // 2 + 1]

    magnitude = np.abs(spectra)
    ranked = np.sort(magnitude)
    total = ranked.cumsum(1, np.float64)
    dropped = (total < _SPARSITY * total[:, -1:]).sum(1, keepdims=True)
    gain = (2 * np.sqrt(length) / size / n_fft).astype(np.float32)
    kept = magnitude >= np.take_along_axis(ranked, dropped, 1)
    stop = np.flatnonzero(kept.any(0))[-1] + 1
    return spectra[:, :stop] * (gain * kept[:, :stop])


def _bank(device: torch.device, spectra: list[NDArray[np.complex64]], n_fft: int) -> _Bank:
    stop = max(each.shape[1] for each in spectra)
    weights = np.stack([np.pad(each, ((0, 0), (0, stop - each.shape[1]))) for each in spectra]).mT
    low = int(weights.any((0, 2)).argmax())
    weights = weights[:, low:]
    parts = np.concatenate([weights.real, weights.imag, -weights.imag, weights.real], 2)
    return _Bank(n_fft, low, torch.from_numpy(parts.reshape(len(spectra), -1, 2 * weights.shape[2])).to(device))


def _plans(device: torch.device, scale: PitchScale, fixed: float | None) -> list[_Plan]:
    """Usually one plan. At a few rates, such as 40,960 Hz, the sizes that librosa picks depend on the tuning."""
    tunings = TUNINGS.tolist() if fixed is None else [fixed]
    wanted = [sizes(scale, tuning) for tuning in tunings]
    top = np.arange(scale.n_bins)[-scale.bins_per_octave :]
    plans = []
    for chosen in sorted(set(wanted)):
        octaves = [(top, chosen.n_fft)]
        if partial := scale.n_bins % len(top):
            octaves.append((top[-partial:], chosen.lowest_n_fft))
        # Other plans' tunings get some filters that fit, so that every index is valid.
        own = [tunings[place if each == chosen else wanted.index(chosen)] for place, each in enumerate(wanted)]
        step = chosen.factor / scale.sr
        banks = [
            _bank(device, [_filter_spectra(scale.hz(bins, each) * step, scale.quality, n_fft) for each in own], n_fft)
            for bins, n_fft in octaves
        ]
        serves = torch.from_numpy(np.array([each == chosen for each in wanted]))
        plans.append(_Plan(chosen.factor, banks, serves.to(device)))
    return plans


def _transform(
    y: Tensor, lengths: Tensor | None, scale: PitchScale, tuning: Tuning, plan: _Plan, phase: bool
) -> Frames:
    if plan.factor > 1:
        y, lengths = decimate(y, lengths, plan.factor)
    hop_length = scale.hop_length // plan.factor
    counts, n_frames = frame_counts(lengths, Framing(hop_length=hop_length)), y.shape[1] // hop_length + 1
    banks = [bank._replace(weights=for_each_clip(bank.weights, tuning, len(y))) for bank in plan.banks]
    octaves = []
    for octave in range(scale.n_octaves):
        if octave:
            y, lengths = decimate(y, lengths, 2)
        n_fft, low, weights = banks[-1 if octave == scale.n_octaves - 1 else 0]
        zeros, parts = y.new_zeros(len(y), n_fft // 2), []
        for block in frame_blocks([zeros, y, zeros], n_fft, hop_length >> octave, n_frames):
            spectrum = torch.view_as_real(torch.fft.rfft(block)).flatten(2)
            response = spectrum.narrow(2, 2 * low, weights.shape[1]).bmm(weights)
            if phase:
                parts.append(torch.complex(*response.chunk(2, 2)))
            else:
                parts.append(torch.add(*response.mul_(response).chunk(2, 2)).sqrt_())
        octaves.append(join(parts))
    return Frames(join(octaves[::-1], 2), counts)


def constant_q(y: Tensor, lengths: Tensor | None, scale: PitchScale, tuning: Tuning, *, phase: bool = False) -> Frames:
    """The magnitudes (clips, frames, n_bins), or with ``phase`` the complex values."""
    first, *others = cached(y.device, _plans, scale, tabulated(tuning))
    found = _transform(y, lengths, scale, tuning, first, phase)
    for plan in others:
        other = _transform(y, lengths, scale, tuning, plan, phase)
        chosen = for_each_clip(plan.serves, tuning, len(y))
        # Downsampling further rounds the length up further, which can add a frame.
        grown = torch.nn.functional.pad(found.values, (0, 0, 0, other.values.shape[1] - found.values.shape[1]))
        found = Frames(
            torch.where(chosen[:, None, None], other.values, grown),
            torch.where(chosen, lengths_of(*other)[:, 0], lengths_of(*found)[:, 0]),
        )
    return found
