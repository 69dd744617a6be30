"""``librosa.cqt``. The rate is halved for each octave, so one filter bank per tuning serves them all."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featstore.dsp import filters
from featstore.dsp.decimate import decimate
from featstore.dsp.framing import Framing
from featstore.dsp.layout import Frames, join, lengths_of
from featstore.dsp.pitchscale import PitchScale, Sizes, sizes
from featstore.dsp.spectrum import frame_counts, plain_frames
from featstore.dsp.tables import cached
from featstore.dsp.tuning import TUNINGS, Tuning, banks, tabulated

_SPARSITY = 0.01


class _Plan(NamedTuple):
    sizes: Sizes
    serves: Tensor  # (tunings,) bool


def _magnitudes_as_librosa_rounds(
    cycles_per_sample: NDArray[np.float64], quality: float, n_fft: int
) -> NDArray[np.float32]:
    """The magnitudes of the filters' spectra, by librosa's own steps and at its precision. This is the slower way."""
    from scipy.fft import fft

    lengths, bank = quality / cycles_per_sample, np.zeros((len(cycles_per_sample), n_fft), np.complex64)
    for row, frequency, length in zip(bank, cycles_per_sample, lengths, strict=True):
        time = np.arange(-length // 2, length // 2)
        window, start = Framing(len(time)).weights(), (n_fft - len(time)) // 2
        row[start : start + len(time)] = np.exp(2j * np.pi * frequency * time) * window / window.sum()
    bank *= lengths[:, None] / n_fft
    return np.abs(fft(bank)[:, : n_fft // 2 + 1])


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

    # A filter that is centred on a bin, or midway between two, has equal bins on either side: 125 Hz at 16 kHz, say.
    # Which of such a pair is dropped changes the result by up to 0.6%, and only rounding decides it.
    half_bins = 2 * n_fft * cycles_per_sample
    symmetric = np.abs(half_bins - np.rint(half_bins)).min() < 1e-5
    magnitude = _magnitudes_as_librosa_rounds(cycles_per_sample, quality, n_fft) if symmetric else np.abs(spectra)
    ranked = np.sort(magnitude)
    total = ranked.cumsum(1, np.float64)
    dropped = (total < _SPARSITY * total[:, -1:]).sum(1, keepdims=True)
    gain = (2 * np.sqrt(length) / size / n_fft).astype(np.float32)
    kept = magnitude >= np.take_along_axis(ranked, dropped, 1)
    stop = np.flatnonzero(kept.any(0))[-1] + 1
    return spectra[:, :stop] * (gain * kept[:, :stop])


def _tunings(fixed: float | None) -> list[float]:
    return TUNINGS.tolist() if fixed is None else [fixed]


def _plans(device: torch.device, scale: PitchScale, fixed: float | None) -> list[_Plan]:
    """Usually one plan. At a few rates, such as 40,960 Hz, the sizes that librosa picks depend on the tuning."""
    wanted = [sizes(scale, tuning) for tuning in _tunings(fixed)]
    serves = {chosen: np.array([each == chosen for each in wanted]) for chosen in sorted(set(wanted))}
    return [_Plan(chosen, torch.from_numpy(mask).to(device)) for chosen, mask in serves.items()]


def _weights(
    scale: PitchScale, fixed: float | None, chosen: Sizes, count: int, n_fft: int
) -> Iterator[NDArray[np.float32]]:
    """For each tuning, the top ``count`` filters as a real matrix. Tunings that another plan serves get zeros."""
    for tuning in _tunings(fixed):
        spectra = np.zeros((count, 1), np.complex64)
        if sizes(scale, tuning) == chosen:
            hz = scale.hz(np.arange(scale.n_bins)[-count:], tuning)
            spectra = _filter_spectra(hz * (chosen.factor / scale.sr), scale.quality, n_fft)
        # The real part of w * x is (w.real, -w.imag) . (x.real, x.imag), and its imaginary part (w.imag, w.real) . x.
        parts = np.stack([spectra.conj(), spectra.conj() * 1j], 1).astype(np.complex64)
        yield parts.reshape(2 * count, -1).view(np.float32)


def _transform(
    y: Tensor, lengths: Tensor | None, scale: PitchScale, tuning: Tuning, chosen: Sizes, phase: bool
) -> Frames:
    def octave(y: Tensor, count: int, n_fft: int, hop_length: int) -> Tensor:
        bank = filters.Filters(_weights, (scale, tabulated(tuning), chosen, count, n_fft), 2 * count, complex=True)
        spectra = plain_frames(y, n_fft // 2, n_fft, hop_length, n_frames).map(torch.fft.rfft)
        return spectra.map_by_clip(lambda x, clips: filters.apply(x, bank, banks(tuning, clips), phase=phase)).joined()

    if chosen.factor > 1:
        y, lengths = decimate(y, lengths, chosen.factor)
    hop_length = scale.hop_length // chosen.factor
    counts, n_frames = frame_counts(lengths, Framing(hop_length=hop_length)), y.shape[1] // hop_length + 1
    octaves = []
    for down in range(scale.n_octaves):
        if down:
            y, lengths = decimate(y, lengths, 2)
        count = min(scale.n_bins - down * scale.bins_per_octave, scale.bins_per_octave)
        n_fft = chosen.lowest_n_fft if down == scale.n_octaves - 1 else chosen.n_fft
        octaves.append(octave(y, count, n_fft, hop_length >> down))
    return Frames(join(octaves[::-1], 2), counts)


def constant_q(y: Tensor, lengths: Tensor | None, scale: PitchScale, tuning: Tuning, *, phase: bool = False) -> Frames:
    """The magnitudes (clips, frames, n_bins), or with ``phase`` the complex values."""
    first, *others = cached(y.device, _plans, scale, tabulated(tuning))
    found = _transform(y, lengths, scale, tuning, first.sizes, phase)
    for plan in others:
        other = _transform(y, lengths, scale, tuning, plan.sizes, phase)
        chosen = plan.serves[tuning]  # type: ignore[index]  # one given tuning has one plan
        # Downsampling further rounds the length up further, which can add a frame.
        grown = torch.nn.functional.pad(found.values, (0, 0, 0, other.values.shape[1] - found.values.shape[1]))
        found = Frames(
            torch.where(chosen[:, None, None], other.values, grown),
            torch.where(chosen, lengths_of(*other)[:, 0], lengths_of(*found)[:, 0]),
        )
    return found
