"""``centroid``, ``bandwidth``, ``rolloff`` and ``flatness``: the shape of each frame's spectrum, in one number."""

from typing import TYPE_CHECKING, Any, ClassVar

from featstore import dsp
from featstore.features.feature import Array, Tolerance, optional
from featstore.features.reference import error_of_peak, largest_error
from featstore.features.stft import Spectral

if TYPE_CHECKING:
    from torch import Tensor


class _Descriptor(Spectral):
    librosa_name: ClassVar[str]
    tolerance = Tolerance(error_of_peak, 1e-4, "of peak")

    def describe(self, power: "Tensor") -> "Tensor":
        """From the power spectrum (clips, frames, bins) to (clips, frames, 1)."""
        raise NotImplementedError

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        return batch.joined(dsp.blocks.of_values(batch.exact_power(self.framing)).map(self.describe), self.framing)

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        import librosa

        return getattr(librosa.feature, self.librosa_name)(**vars(self) | self.framed(y)).T


class Centroid(_Descriptor):
    librosa_name = "spectral_centroid"
    bin_names = ("Hz",)

    def describe(self, power: "Tensor") -> "Tensor":
        return dsp.descriptors.centroid(power.sqrt(), self.sr, self.n_fft)


class Bandwidth(_Descriptor):
    norm: bool = optional(True)
    p: float = optional(2.0, 1, 4)
    librosa_name = "spectral_bandwidth"
    bin_names = ("Hz",)

    def describe(self, power: "Tensor") -> "Tensor":
        return dsp.descriptors.bandwidth(power.sqrt(), self.sr, self.n_fft, self.p, norm=self.norm)


class Rolloff(_Descriptor):
    roll_percent: float = optional(0.85, 0.001, 0.999)
    librosa_name = "spectral_rolloff"
    bin_names = ("Hz",)

    @property
    def tolerance(self) -> Tolerance:  # type: ignore[override]
        """One bin: where the running sum all but equals the share, rounding decides."""
        return Tolerance(largest_error, 1.01 * self.sr / self.n_fft, "Hz")

    def describe(self, power: "Tensor") -> "Tensor":
        return dsp.descriptors.rolloff(power.sqrt(), self.sr, self.n_fft, self.roll_percent)


class Flatness(_Descriptor):
    amin: float = optional(1e-10, 1e-30, 1e6)
    power: float = optional(2.0, 0.5, 4)

    def describe(self, power: "Tensor") -> "Tensor":
        return dsp.descriptors.flatness(dsp.spectrum.raised(power, self.power), self.amin)

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        from librosa.feature import spectral_flatness

        return spectral_flatness(**self.framed(y), amin=self.amin, power=self.power).T
