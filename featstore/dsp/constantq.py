"""The constant-Q magnitudes behind ``librosa.feature.chroma_cqt``: 7 octaves of 36 bins from C1.

The rate is halved for each octave, so one filter bank per tuning serves all seven.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featstore.dsp.decimate import decimate
from featstore.dsp.layout import Frames, frame_blocks, join, lengths_of
from featstore.dsp.spectrum import frame_counts
from featstore.dsp.tables import cached
from featstore.dsp.tuning import TUNINGS

BINS_PER_OCTAVE = 36
_OCTAVES = 7
_TOP_OCTAVE_HZ = 440 * 2 ** (27 / 12 + (np.arange(BINS_PER_OCTAVE) + TUNINGS[:, None]) / BINS_PER_OCTAVE)  # from C7
_Q = (2 ** (2 / BINS_PER_OCTAVE) + 1) / (2 ** (2 / BINS_PER_OCTAVE) - 1)
_HANN_BANDWIDTH = 1.50018310546875  # in bins, as librosa tabulates it
_SPARSITY = 0.01


class _Plan(NamedTuple):
    factor: int  # by which the audio is downsampled before the top octave
    n_fft: int
    low: int  # the first FFT bin that any filter uses
    banks: Tensor  # (tunings, 2 * bins used, 72): interleaved complex in; 36 real, then 36 imaginary parts out
    serves: Tensor  # (tunings,) bool


def _filter_spectra(cycles_per_sample: NDArray[np.float64], n_fft: int) -> NDArray[np.complex64]:
    """Hann-windowed phasors in the frequency domain, less the weakest bins that make up 1% of each."""
    frequency = cycles_per_sample[:, None]
    length = _Q / frequency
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
    gain = (np.sqrt(length) / size).astype(np.float32)
    return spectra * (gain * (magnitude >= np.take_along_axis(ranked, dropped, 1)))


def _plans(device: torch.device, sr: int, hop_length: int) -> list[_Plan]:
    """Usually one plan. At a few rates, such as 40,960 Hz, the sizes that librosa picks depend on the tuning."""
    cutoff = _TOP_OCTAVE_HZ[:, -1] * (1 + _HANN_BANDWIDTH / (2 * _Q))
    spare_halvings = max((hop_length & -hop_length).bit_length() - _OCTAVES, 0)
    factors = 2 ** (np.ceil(np.log2(sr / 2 / cutoff)) - 2).clip(0, spare_halvings).astype(int)
    sizes = 2 ** np.ceil(np.log2(_Q * sr / factors / _TOP_OCTAVE_HZ[:, 0])).astype(int)
    plans = []
    for factor, n_fft in sorted(set(zip(factors.tolist(), sizes.tolist(), strict=True))):
        serves = (factors == factor) & (sizes == n_fft)
        stop = int(2 * cutoff.max() * factor / sr * n_fft)  # no filter reaches an octave above the highest
        spectra = np.stack([_filter_spectra(hz * factor / sr, n_fft)[:, :stop].copy() for hz in _TOP_OCTAVE_HZ])
        used = np.flatnonzero(spectra[serves].any((0, 1)))
        weights = spectra[..., used[0] : used[-1] + 1].mT
        parts = np.concatenate([weights.real, weights.imag, -weights.imag, weights.real], 2)
        banks = torch.from_numpy(parts.reshape(len(TUNINGS), -1, 2 * BINS_PER_OCTAVE))
        plans.append(_Plan(factor, n_fft, int(used[0]), banks.to(device), torch.from_numpy(serves).to(device)))
    return plans


def _fold(y: Tensor, lengths: Tensor | None, hop_length: int, tuning: Tensor, plan: _Plan) -> Frames:
    if plan.factor > 1:
        y, lengths = decimate(y, lengths, plan.factor)
    hop_length //= plan.factor
    counts, n_frames = frame_counts(lengths, hop_length), y.shape[1] // hop_length + 1
    bank = plan.banks.index_select(0, tuning)
    total = y.new_zeros(len(y), n_frames, BINS_PER_OCTAVE)
    zeros = y.new_zeros(len(y), plan.n_fft // 2)
    for octave in range(_OCTAVES):
        if octave:
            y, lengths = decimate(y, lengths, 2)
        parts = []
        for block in frame_blocks([zeros, y, zeros], plan.n_fft, hop_length >> octave, n_frames):
            spectrum = torch.view_as_real(torch.fft.rfft(block)).flatten(2)
            response = spectrum.narrow(2, 2 * plan.low, bank.shape[1]).bmm(bank)
            parts.append(torch.add(*response.mul_(response).chunk(2, 2)).sqrt_())
        total += join(parts)
    return Frames(total, counts)


def folded_octaves(y: Tensor, lengths: Tensor | None, sr: int, hop_length: int, tuning: Tensor) -> Frames:
    """The magnitudes summed over octaves, up to a constant factor: (clips, frames, 36)."""
    first, *others = cached(y.device, _plans, sr, hop_length)
    folded = _fold(y, lengths, hop_length, tuning, first)
    for plan in others:
        other = _fold(y, lengths, hop_length, tuning, plan)
        chosen = plan.serves.index_select(0, tuning)
        # Downsampling further rounds the length up further, which can add a frame.
        grown = torch.nn.functional.pad(folded.values, (0, 0, 0, other.values.shape[1] - folded.values.shape[1]))
        folded = Frames(
            torch.where(chosen[:, None, None], other.values, grown),
            torch.where(chosen, lengths_of(*other)[:, 0], lengths_of(*folded)[:, 0]),
        )
    return folded
