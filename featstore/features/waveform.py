"""``rms`` and ``zcr``, which need no spectrum."""

from typing import Any

from featstore import dsp
from featstore.dsp.framing import PAD_MODES, Framing
from featstore.features.feature import Array, Feature, Tolerance, limited, optional
from featstore.features.reference import error_of_peak, largest_error
from featstore.features.stft import MOST_OVERLAP, at_least_a_frame


class _Framed(Feature):
    frame_length: int = limited(2048, 16, 65_536)
    hop_length: int = limited(512, 4, 65_536)
    center: bool = optional(True)

    def framing(self, pad_mode: str) -> Framing:
        return Framing(self.frame_length, self.hop_length, center=self.center, pad_mode=pad_mode)

    def framed(self, y: Array) -> dict[str, Any]:
        """The clip and the parameters, as librosa's keywords."""
        parameters = {name: value for name, value in vars(self).items() if name != "sr"}
        return {"y": at_least_a_frame(y, self.framing("constant")), **parameters}

    def check(self) -> None:
        if self.frame_length > MOST_OVERLAP * self.hop_length:
            raise ValueError(f"hop_length is {self.hop_length}, but must be at least frame_length / {MOST_OVERLAP}")

    def cost(self, samples: int) -> int:
        return 2 * (samples + self.frame_length)

    @property
    def frame_seconds(self) -> float:
        return self.hop_length / self.sr


class Rms(_Framed):
    pad_mode: str = optional("constant", choices=PAD_MODES)
    tolerance = Tolerance(error_of_peak, 1e-4, "of peak")

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        framing = self.framing(self.pad_mode)
        return batch.joined(batch.frames(framing).map(dsp.descriptors.rms), framing)

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        from librosa.feature import rms

        return rms(**self.framed(y)).T


class ZeroCrossingRate(_Framed):
    threshold: float = optional(1e-10, 0, 1e6)
    tolerance = Tolerance(largest_error, 1e-6)

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        framing = self.framing("edge")
        counts = batch.joined(
            batch.frames(framing).map(lambda block: dsp.descriptors.zero_crossings(block, self.threshold)), framing
        )
        # Signs hide bad samples, which are noticed by the values that they spoil.
        spoiled = dsp.descriptors.rms(batch.y[:, None]) * 0
        return counts._replace(values=counts.values / self.frame_length + spoiled)

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        from librosa.feature import zero_crossing_rate

        return zero_crossing_rate(**self.framed(y)).T
