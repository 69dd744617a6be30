"""``cqt``, and ``chroma-cqt`` and ``tonnetz``, which are made of it."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from featstore import dsp
from featstore.audio.convert import MAX_RATE
from featstore.dsp.framing import Framing
from featstore.dsp.pitchscale import C1, FEWEST_PER_OCTAVE, MOST_PER_OCTAVE, PitchScale, sizes
from featstore.features.chroma import PITCH_CLASSES, close_tunings
from featstore.features.feature import Array, Bands, Feature, Tolerance, limited, optional
from featstore.features.reference import error_of_peak, largest_error

_TUNING = Framing()  # librosa estimates the tuning from this STFT, whatever the hop
_BANK_VALUES = 1 << 15  # about as many as in the filters that each clip gets for its own tuning, at 36 per octave


class _ConstantQ(Feature):
    hop_length: int = limited(512, 64, 65_536)
    fmin: float = optional(C1, 1, MAX_RATE / 2)
    bins_per_octave: int = optional(36, FEWEST_PER_OCTAVE, MOST_PER_OCTAVE)
    tuning: float | None = optional(None, -0.5, 0.5)

    @property
    def scale(self) -> PitchScale:
        raise NotImplementedError

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        bins = self.bins_per_octave
        tuning = batch.tuning(_TUNING, bins_per_octave=bins, squared=False) if self.tuning is None else self.tuning
        return dsp.constantq.constant_q(batch.y, batch.lengths, self.scale, tuning)

    def close_tunings(self, y: Array) -> Iterable[float] | None:
        return close_tunings(self.bins_per_octave, y=y, sr=self.sr) if self.tuning is None else None

    def check(self) -> None:
        scale = self.scale
        if self.hop_length % scale.hop_step:
            raise ValueError(
                f"hop_length is {self.hop_length}, but {scale.n_octaves} octaves need a multiple of {scale.hop_step}"
            )
        if not sizes(scale, -0.5).practical:
            raise ValueError(
                f"fmin is {self.fmin:g}, too low for so few bins at {self.sr} Hz. Raise it, or lower the rate"
            )

    def cost(self, samples: int) -> int:
        factor, n_fft, _ = sizes(self.scale, 0)
        per_frame = max(n_fft, self.scale.n_bins, _TUNING.n_fft)
        bank = _BANK_VALUES * self.bins_per_octave**2 // 36**2
        return max(samples * per_frame // min(self.hop_length, _TUNING.hop_length), bank, n_fft, factor * _TUNING.n_fft)

    @property
    def rate_needed(self) -> float:
        return math.ceil(self.scale.rate_needed(0.5) / 100) * 100

    @property
    def frame_seconds(self) -> float:
        return self.hop_length / self.sr


class Cqt(_ConstantQ):
    n_bins: int = limited(84, 2, 1024)
    bins_per_octave: int = limited(12, FEWEST_PER_OCTAVE, MOST_PER_OCTAVE)
    tuning: float | None = optional(0.0, -0.5, 0.5)
    tolerance = Tolerance(error_of_peak, 1e-3, "of peak")

    @property
    def scale(self) -> PitchScale:
        return PitchScale(self.sr, self.hop_length, self.fmin, self.n_bins, self.bins_per_octave)

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        from librosa import cqt

        return np.abs(cqt(y, **vars(self) | librosa_options)).T

    @property
    def bands(self) -> Bands:
        edges = self.scale.hz(np.arange(self.n_bins + 1), (self.tuning or 0) - 0.5)
        return Bands(slice(0, self.n_bins), edges, "magnitude")


class _PitchClasses(_ConstantQ):
    n_octaves: int = optional(7, 1, 12)
    threshold: float = optional(0.0, 0, 1e6)

    @property
    def scale(self) -> PitchScale:
        n_bins = self.n_octaves * self.bins_per_octave
        return PitchScale(self.sr, self.hop_length, self.fmin, n_bins, self.bins_per_octave)

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        magnitude, counts = super().compute(batch)
        return dsp.Frames(
            dsp.chroma.of_constant_q(magnitude, self.bins_per_octave, self.fmin, 12, self.threshold), counts
        )

    def check(self) -> None:
        super().check()
        if self.bins_per_octave % 12:
            raise ValueError(f"bins_per_octave is {self.bins_per_octave}, but must be a multiple of 12")


class ChromaCqt(_PitchClasses):
    norm: float | None = optional(math.inf, 1, math.inf)
    tolerance = Tolerance(error_of_peak, 1e-3, "of peak")
    bin_names = PITCH_CLASSES

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        energy = super().compute(batch)
        return energy._replace(values=dsp.chroma.normalised(energy.values, self.norm))

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        from librosa.feature import chroma_cqt

        return chroma_cqt(y=y, **vars(self) | librosa_options).T


class Tonnetz(_PitchClasses):
    tolerance = Tolerance(largest_error, 1e-3)
    bin_names = ("5 x", "5 y", "m3 x", "m3 y", "M3 x", "M3 y")

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        energy = super().compute(batch)
        return energy._replace(values=dsp.chroma.tonal_centroid(energy.values))

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        from librosa.feature import tonnetz

        return tonnetz(y=y, **vars(self) | librosa_options).T
