"""``chroma`` and ``tonnetz``, which both estimate each clip's tuning."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from featstore import dsp
from featstore.features.feature import Array, Feature, Tolerance, limited
from featstore.features.reference import largest_error
from featstore.features.stft import Spectral

_CONSTANT_Q_BINS = 36  # per octave
_TUNING_FFT, _TUNING_HOP = 2048, 512  # librosa estimates the tuning for tonnetz from this STFT, whatever the hop
_BANK_VALUES = 1 << 15  # about as many as in the constant-Q filters that each clip gets for its own tuning


def _close_tunings(bins_per_octave: int, **piptrack_options: Any) -> Iterable[float]:
    """The tunings within three votes of the top of librosa's own histogram."""
    import librosa

    hz, height = librosa.piptrack(**piptrack_options)
    hz, height = hz[hz > 0], height[hz > 0]
    if len(hz):
        steps = bins_per_octave * librosa.hz_to_octs(hz[height >= np.median(height)])
        votes, tunings = np.histogram((steps + 0.5) % 1 - 0.5, np.linspace(-0.5, 0.5, 101))
        yield from tunings[:-1][votes >= max(votes.max() - 3, 1)]


class Chroma(Spectral):
    squared: ClassVar[bool] = True  # of the power spectrum, not of the magnitudes
    tolerance = Tolerance(largest_error, 1e-3)
    bin_names = ("C", "C#", "D", "D#", "E", "F", "F#", "G", "G#", "A", "A#", "B")

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        tuning = batch.tuning(self.n_fft, self.hop_length, bins_per_octave=12, squared=self.squared)
        spectra = (batch.power if self.squared else batch.magnitude)(self.n_fft, self.hop_length)
        return batch.joined([dsp.chroma.chroma(spectra, self.sr, tuning)], self.hop_length)

    def _spectrogram(self, y: Array) -> Array:
        return self.magnitudes(y) ** 2 if self.squared else self.magnitudes(y)

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        from librosa.feature import chroma_stft

        return chroma_stft(S=self._spectrogram(y), **vars(self), **librosa_options).T

    def close_tunings(self, y: Array) -> Iterable[float]:
        return _close_tunings(12, S=self._spectrogram(y), sr=self.sr)

    def cost(self, samples: int) -> int:
        return max(super().cost(samples), 6 * self.n_fft)  # each clip gets the 12 filters of its own tuning


class Tonnetz(Feature):
    hop_length: int = limited(512, 64, 65_536)
    tolerance = Tolerance(largest_error, 1e-3)
    bin_names = ("5 x", "5 y", "m3 x", "m3 y", "M3 x", "M3 y")
    rate_needed = 10_400  # below it, librosa's versions disagree on when to halve the rate

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        tuning = batch.tuning(_TUNING_FFT, _TUNING_HOP, bins_per_octave=_CONSTANT_Q_BINS, squared=False)
        octave = dsp.constantq.folded_octaves(batch.y, batch.lengths, self.sr, self.hop_length, tuning)
        return octave._replace(values=dsp.chroma.tonal_centroid(octave.values))

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        from librosa.feature import tonnetz

        return tonnetz(y=y, **vars(self), **librosa_options).T

    def close_tunings(self, y: Array) -> Iterable[float]:
        return _close_tunings(_CONSTANT_Q_BINS, y=y, sr=self.sr)

    def check(self) -> None:
        if self.hop_length % 64:
            raise ValueError(f"hop_length is {self.hop_length}, but tonnetz needs a multiple of 64")

    def cost(self, samples: int) -> int:
        return max(samples * _TUNING_FFT // min(self.hop_length, _TUNING_HOP), _BANK_VALUES)

    @property
    def frame_seconds(self) -> float:
        return self.hop_length / self.sr
