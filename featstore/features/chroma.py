"""``chroma``: the energy in each pitch class, at each clip's own tuning."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from featstore import dsp
from featstore.features.feature import Array, Tolerance, optional
from featstore.features.reference import error_of_peak, largest_error
from featstore.features.stft import Spectral

PITCH_CLASSES = ("C", "C#", "D", "D#", "E", "F", "F#", "G", "G#", "A", "A#", "B")


def close_tunings(bins_per_octave: int, **piptrack_options: Any) -> Iterable[float]:
    """The tunings within three votes of the top of librosa's own histogram."""
    import librosa

    hz, height = librosa.piptrack(**piptrack_options)
    hz, height = hz[hz > 0], height[hz > 0]
    if len(hz):
        steps = bins_per_octave * librosa.hz_to_octs(hz[height >= np.median(height)])
        votes, tunings = np.histogram((steps + 0.5) % 1 - 0.5, np.linspace(-0.5, 0.5, 101))
        yield from tunings[:-1][votes >= max(int(votes.max()) - 3, 1)]


class Chroma(Spectral):
    norm: float | None = optional(math.inf, 1, math.inf)
    tuning: float | None = optional(None, -0.5, 0.5)
    squared: ClassVar[bool] = True  # of the power spectrum, not of the magnitudes
    bin_names = PITCH_CLASSES

    @property
    def tolerance(self) -> Tolerance:  # type: ignore[override]
        return Tolerance(largest_error, 1e-3) if self.norm else Tolerance(error_of_peak, 1e-3, "of peak")

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        framing = self.framing
        tuning = batch.tuning(framing, bins_per_octave=12, squared=self.squared) if self.tuning is None else self.tuning
        spectra = dsp.blocks.of_values(batch.power(framing))
        spectra = spectra if self.squared else spectra.map(lambda block: block.sqrt())
        energy = batch.joined(dsp.chroma.of_spectrum(spectra, self.sr, self.n_fft, tuning), framing)
        return energy._replace(values=dsp.chroma.normalised(energy.values, self.norm))

    def _spectrogram(self, y: Array) -> Array:
        return self.magnitudes(y) ** 2 if self.squared else self.magnitudes(y)

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        from librosa.feature import chroma_stft

        return chroma_stft(S=self._spectrogram(y), **vars(self) | librosa_options).T

    def close_tunings(self, y: Array) -> Iterable[float] | None:
        return close_tunings(12, S=self._spectrogram(y), sr=self.sr) if self.tuning is None else None

    def cost(self, samples: int) -> int:
        return max(super().cost(samples), 6 * self.n_fft)  # each clip gets the 12 filters of its own tuning
