"""``pcen`` and ``pcen-image``: the mel spectrogram under per-channel energy normalisation."""

from typing import TYPE_CHECKING, Any

import numpy as np

from featstore import dsp
from featstore.features.feature import Array, Bands, Tolerance, limited, optional
from featstore.features.mel import MEL_NORMS, MelBands
from featstore.features.reference import error_of_peak, largest_error

if TYPE_CHECKING:
    from torch import Tensor

_INPUT_SCALE = 2.0**31  # the scale that librosa's defaults are meant for


class Pcen(MelBands):
    gain: float = limited(0.98, 0, 2)
    bias: float = limited(2.0, 0.001, 1000)
    power: float = limited(0.5, 0.001, 2)
    time_constant: float = limited(0.4, 0.001, 1000)
    eps: float = optional(1e-6, 1e-12, 1e6)
    b: float | None = optional(None, 1e-6, 1)
    norm: str | None = optional("slaney", choices=MEL_NORMS)
    tolerance = Tolerance(error_of_peak, 1e-3, "of peak")

    @property
    def filter_norm(self) -> str | None:
        return self.norm

    @property
    def _compression(self) -> dict[str, Any]:
        return {"gain": self.gain, "bias": self.bias, "power": self.power, "eps": self.eps}

    def compress(self, energy: "Tensor") -> "Tensor":
        b = self.b or dsp.pcen.smoothing_weight(self.time_constant * self.sr / self.hop_length)
        return dsp.pcen.pcen(energy * _INPUT_SCALE, b=b, **self._compression)

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        from librosa import pcen

        energy = super().reference(y).T * _INPUT_SCALE
        return pcen(
            energy,
            sr=self.sr,
            hop_length=self.hop_length,
            time_constant=self.time_constant,
            b=self.b,
            **self._compression,
        ).T

    @property
    def bands(self) -> Bands | None:
        return (bands := super().bands) and bands._replace(scale="PCEN")


class PcenImage(Pcen):
    """The classifier's input: trimmed of silence, scaled to [0, 1], and cropped or padded to ``n_frames``."""

    top_db: float = limited(30.0, 1, 200)
    n_frames: int = limited(128, 1, 65_536)
    fixed_input = (16_000, "mean")
    tolerance = Tolerance(largest_error, 1e-3)

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        trimmed = batch.with_audio(*dsp.pcen.trim(batch.y, batch.lengths, self.top_db))
        return dsp.pcen.image(super().compute(trimmed), self.n_frames)

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        from librosa import effects, util

        image = super().reference(effects.trim(y, top_db=self.top_db)[0])
        image = (image - image.min()) / (np.ptp(image) or 1)
        return util.fix_length(image[max(len(image) - self.n_frames, 0) // 2 :], size=self.n_frames, axis=0)

    def cost(self, samples: int) -> int:
        return super().cost(max(samples, self.n_frames * self.hop_length))
