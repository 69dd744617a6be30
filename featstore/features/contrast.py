"""``contrast``: how far each octave's strongest bins stand above its weakest."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from featstore.audio.convert import MAX_RATE
from featstore.features.feature import Array, Tolerance, limited
from featstore.features.reference import error_in_time_mean
from featstore.features.stft import Spectral

if TYPE_CHECKING:
    from featstore.dsp.batch import Batch, Frames


@dataclass(frozen=True)
class Contrast(Spectral):
    fmin: float = limited(200.0, 0, MAX_RATE / 2)
    n_bands: int = limited(6, 1, 16)
    quantile: float = limited(0.02, 0.001, 0.5)
    tolerance = Tolerance(error_in_time_mean, 0.02, "dB")

    def compute(self, batch: "Batch") -> "Frames":
        from featstore.dsp.contrast import contrast

        frames, power = batch.frames(self.n_fft, self.hop_length), batch.power(self.n_fft, self.hop_length)
        counts = batch.frame_counts(self.hop_length)
        return contrast(frames, power, counts, self.sr, fmin=self.fmin, n_bands=self.n_bands, quantile=self.quantile)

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
