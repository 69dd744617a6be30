"""``contrast``: how far each octave's strongest bins stand above its weakest."""

from typing import Any

from featstore import dsp
from featstore.audio.convert import MAX_RATE
from featstore.features.feature import Array, Tolerance, limited
from featstore.features.reference import error_in_time_mean
from featstore.features.stft import Spectral


class Contrast(Spectral):
    fmin: float = limited(200.0, 0, MAX_RATE / 2)
    n_bands: int = limited(6, 1, 16)
    quantile: float = limited(0.02, 0.001, 0.5)
    tolerance = Tolerance(error_in_time_mean, 0.02, "dB")

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        frames, power = batch.frames(self.n_fft, self.hop_length), batch.power(self.n_fft, self.hop_length)
        counts = batch.frame_counts(self.hop_length)
        return dsp.contrast.contrast(frames, power, counts, self.sr, self.fmin, self.n_bands, self.quantile)

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        from librosa.feature import spectral_contrast

        return spectral_contrast(y=y, **vars(self)).T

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
