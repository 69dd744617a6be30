"""``contrast``: how far each octave's strongest bins stand above its weakest."""

from typing import Any

import numpy as np

from featstore import dsp
from featstore.audio.convert import MAX_RATE
from featstore.features.feature import Array, Tolerance, limited, optional
from featstore.features.reference import error_in_time_mean, error_of_peak
from featstore.features.stft import Spectral


class Contrast(Spectral):
    fmin: float = limited(200.0, 0, MAX_RATE / 2)
    n_bands: int = limited(6, 1, 16)
    quantile: float = limited(0.02, 0.001, 0.5)
    linear: bool = optional(False)

    @property
    def tolerance(self) -> Tolerance:  # type: ignore[override]
        return Tolerance(error_of_peak, 1e-4, "of peak") if self.linear else Tolerance(error_in_time_mean, 0.02, "dB")

    @property
    def _hz(self) -> Array:
        return np.fft.rfftfreq(self.n_fft, 1 / self.sr)

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        framing, bands = self.framing, dsp.contrast.octaves(self._hz, self.fmin, self.n_bands, self.quantile)
        extremes = dsp.contrast.exact_extremes(batch, framing, bands)
        return extremes._replace(values=dsp.contrast.contrast(extremes.values, linear=self.linear))

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        from librosa.feature import spectral_contrast

        # librosa rounds the frequencies to single precision, which can move a bin on a band's edge.
        return spectral_contrast(**vars(self) | self.framed(y), freq=self._hz).T

    def check(self) -> None:
        super().check()
        if self.sr / self.n_fft > self.fmin:
            raise ValueError(
                f"n_fft is {self.n_fft}, so at {self.sr} Hz the FFT bins lie {self.sr / self.n_fft:g} Hz apart, but "
                f"the lowest band ends at {self.fmin:g} Hz. Raise it"
            )

    @property
    def rate_needed(self) -> float:
        return self.fmin * 2**self.n_bands
