"""``mel`` and ``logmel``, and the mel bands that other features share."""

from typing import TYPE_CHECKING, Any

import numpy as np

from featstore import dsp
from featstore.audio.convert import MAX_RATE
from featstore.dsp.framing import PAD_MODES
from featstore.dsp.melscale import MelScale, empty_filters
from featstore.features.feature import Array, Bands, Tolerance, limited, optional
from featstore.features.reference import error_in_decibels, error_near_peak
from featstore.features.stft import Spectral

if TYPE_CHECKING:
    from torch import Tensor

_EPSILON = 2.22e-16  # what the DCASE baseline adds before the logarithm
MEL_NORMS = ("slaney", None)


class MelBands(Spectral):
    """A function, ``compress``, of the mel spectrogram. librosa's ``norm`` and ``power`` mean other things in some."""

    n_mels: int = limited(128, 1, 2048)
    fmin: float = limited(0.0, 0, MAX_RATE / 2)
    fmax: float | None = limited(None, 1, MAX_RATE / 2)
    htk: bool = optional(False)
    needs_power = False

    @property
    def filter_norm(self) -> str | None:
        raise NotImplementedError

    @property
    def exponent(self) -> float:
        """Of the magnitudes that are filtered."""
        return 2

    @property
    def scale(self) -> MelScale:
        fmax = self.fmax or self.sr / 2
        return MelScale(self.sr, self.n_fft, self.n_mels, self.fmin, fmax, self.htk, self.filter_norm)

    def compress(self, energy: "Tensor") -> "Tensor":
        """What becomes of the mel spectrogram (clips, frames, n_mels). It must carry gradients, for ``nn.Extract``."""
        return energy

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        energy = batch.mel(self.framing, self.scale, self.exponent)
        return energy._replace(values=self.compress(energy.values))

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        from librosa.feature import melspectrogram

        return melspectrogram(**self.scale._asdict() | self.framed(y), power=self.exponent).T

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


class RaisedMelBands(MelBands):
    power: float = optional(2.0, 0.5, 4)

    @property
    def exponent(self) -> float:
        return self.power


class _Filtered(RaisedMelBands):
    norm: str | None = optional("slaney", choices=MEL_NORMS)

    @property
    def filter_norm(self) -> str | None:
        return self.norm


class Mel(_Filtered):
    tolerance = Tolerance(error_in_decibels, 0.02, "dB")

    @property
    def bands(self) -> Bands | None:
        if not (bands := super().bands) or self.power not in (1, 2):
            return None
        return bands._replace(scale="magnitude") if self.power == 1 else bands


class LogMel(_Filtered):
    """As the DCASE baseline computes it."""

    n_fft: int = limited(1024, 16, 65_536)
    pad_mode: str = optional("reflect", choices=PAD_MODES)
    tolerance = Tolerance(error_near_peak, 0.02, "dB")

    def compress(self, energy: "Tensor") -> "Tensor":
        return energy.add(_EPSILON).log10_().mul_(20 / self.power)

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        return 20 / self.power * np.log10(super().reference(y) + _EPSILON)

    @property
    def bands(self) -> Bands | None:
        return (bands := super().bands) and bands._replace(scale="dB")
