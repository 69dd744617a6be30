"""``mel``, ``logmel`` and ``mfcc``."""

from typing import Any

import numpy as np

from featstore import dsp
from featstore.audio.convert import MAX_RATE
from featstore.dsp.melscale import MelScale, empty_filters
from featstore.features.feature import Array, Bands, Tolerance, limited
from featstore.features.reference import error_in_decibels, error_near_peak, largest_error
from featstore.features.stft import Spectral

_EPSILON = 2.22e-16  # what the DCASE baseline adds before the logarithm


class Mel(Spectral):
    n_mels: int = limited(128, 1, 2048)
    fmin: float = limited(0.0, 0, MAX_RATE / 2)
    fmax: float | None = limited(None, 1, MAX_RATE / 2)
    tolerance = Tolerance(error_in_decibels, 0.02, "dB")

    @property
    def scale(self) -> MelScale:
        return MelScale(self.sr, self.n_fft, self.n_mels, self.fmin, self.fmax or self.sr / 2)

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        return batch.mel(self.hop_length, self.scale)

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        from librosa.feature import melspectrogram

        return melspectrogram(y=y, hop_length=self.hop_length, **self.scale._asdict(), **librosa_options).T

    def check(self) -> None:
        super().check()
        if self.fmax and self.fmin >= self.fmax:
            raise ValueError(f"fmin is {self.fmin:g}, but must lie below fmax ({self.fmax:g})")

    def cost(self, samples: int) -> int:
        return (samples // self.hop_length + 1) * max(self.n_fft, 2 * self.n_mels)

    @property
    def rate_needed(self) -> float:
        return max(2 * self.fmin, 2 * (self.fmax or 0) - 1)

    @property
    def warning(self) -> str | None:
        if not (empty := empty_filters(self.scale)):
            return None
        return (
            f"{empty} of its {self.n_mels} mel bands are empty at {self.sr} Hz, because they lie between two FFT bins. "
            f"Raise n_fft from {self.n_fft}, or lower n_mels or the sample rate"
        )

    @property
    def bands(self) -> Bands | None:
        corners = self.scale.corners()
        return Bands(slice(0, self.n_mels), ((corners[:-1] + corners[1:]) / 2).clip(0, self.sr / 2), "power")


class LogMel(Mel):
    """As the DCASE baseline computes it."""

    n_fft: int = limited(1024, 16, 65_536)
    tolerance = Tolerance(error_near_peak, 0.02, "dB")

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        frontend, blocks = batch.frontend, batch.frames(self.n_fft, self.hop_length, reflect=True)
        levels = [frontend.mel(frontend.power(block), self.scale).add_(_EPSILON).log10_().mul_(10) for block in blocks]
        return batch.joined(levels, self.hop_length)

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        return 10 * np.log10(super().reference(y, pad_mode="reflect") + _EPSILON)

    @property
    def bands(self) -> Bands | None:
        return (bands := super().bands) and bands._replace(scale="dB")


class Mfcc(Mel):
    n_mfcc: int = limited(40, 1, 2048)
    tolerance = Tolerance(largest_error, 0.01)
    plot_scale = "symlog"  # the first coefficient dwarfs the rest
    bands = None

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        energy = super().compute(batch)
        return energy._replace(values=dsp.mel.cepstrum(dsp.mel.decibels(energy), self.n_mfcc))

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        from librosa.feature import mfcc

        return mfcc(y=y, **vars(self)).T

    def check(self) -> None:
        super().check()
        if self.n_mfcc > self.n_mels:
            raise ValueError(f"n_mfcc is {self.n_mfcc}, but cannot exceed n_mels ({self.n_mels})")
