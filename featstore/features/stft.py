"""``stft``, and the framing that the spectral features share."""

from typing import Any

import numpy as np

from featstore import dsp
from featstore.features.feature import Array, Bands, Feature, Tolerance, limited
from featstore.features.reference import error_of_peak

_MOST_OVERLAP = 64


class Spectral(Feature):
    n_fft: int = limited(2048, 16, 65_536)
    hop_length: int = limited(512, 4, 65_536)

    def check(self) -> None:
        if self.n_fft % 2:
            raise ValueError(f"n_fft is {self.n_fft}, but must be even")
        if self.n_fft > _MOST_OVERLAP * self.hop_length:
            raise ValueError(f"hop_length is {self.hop_length}, but must be at least n_fft / {_MOST_OVERLAP}")

    def cost(self, samples: int) -> int:
        return (samples // self.hop_length + 1) * self.n_fft

    @property
    def frame_seconds(self) -> float:
        return self.hop_length / self.sr

    def magnitudes(self, y: Array) -> Array:
        """librosa's spectrogram, (bins, frames)."""
        import librosa

        return np.abs(librosa.stft(y, n_fft=self.n_fft, hop_length=self.hop_length))


class Stft(Spectral):
    hop_length: int = limited(0, 4, 65_536)  # by default a quarter of n_fft, as in librosa.stft
    tolerance = Tolerance(error_of_peak, 1e-4, "of peak")

    def __post_init__(self) -> None:
        object.__setattr__(self, "hop_length", self.hop_length or self.n_fft // 4)

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        return batch.joined(batch.magnitude(self.n_fft, self.hop_length), self.hop_length)

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        return self.magnitudes(y).T

    @property
    def bands(self) -> Bands:
        edges = (np.arange(self.n_fft // 2 + 2) - 0.5) * self.sr / self.n_fft
        return Bands(slice(0, len(edges) - 1), edges.clip(0, self.sr / 2), "magnitude")
