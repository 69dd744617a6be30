"""``mfcc`` and ``mfcc-delta``."""

from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np

from featstore import dsp
from featstore.features.feature import Array, Tolerance, limited, optional
from featstore.features.mel import MEL_NORMS, RaisedMelBands
from featstore.features.reference import largest_error

if TYPE_CHECKING:
    from torch import Tensor


class Mfcc(RaisedMelBands):
    n_mfcc: int = limited(40, 1, 2048)
    dct_type: int = optional(2, 1, 3)
    norm: str | None = optional("ortho", choices=("ortho", None))
    lifter: float = optional(0.0, 0, 4096)
    mel_norm: str | None = optional("slaney", choices=MEL_NORMS)
    plot_scale = "symlog"  # the first coefficient dwarfs the rest
    bands = None

    @property
    def tolerance(self) -> Tolerance:  # type: ignore[override]
        """0.01, times whatever an unnormalised DCT and the lifter multiply the values by."""
        return Tolerance(largest_error, 0.01 * (1 if self.norm else 2 * self.n_mels**0.5) * (1 + self.lifter / 2))

    @property
    def filter_norm(self) -> str | None:
        return self.mel_norm

    @property
    def cepstrum(self) -> "dsp.mel.Cepstrum":
        return dsp.mel.Cepstrum(self.n_mels, self.n_mfcc, self.dct_type, self.norm, self.lifter)

    def compress(self, energy: "Tensor") -> "Tensor":
        return dsp.mel.decibels(energy)

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        levels = super().compute(batch)
        return levels._replace(values=dsp.mel.cepstrum(levels.values, self.cepstrum))

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        from librosa.feature import mfcc

        return mfcc(**{each.name: getattr(self, each.name) for each in fields(Mfcc)} | self.framed(y)).T

    def check(self) -> None:
        super().check()
        if self.n_mfcc > self.n_mels:
            raise ValueError(f"n_mfcc is {self.n_mfcc}, but cannot exceed n_mels ({self.n_mels})")
        if self.dct_type == self.n_mels == 1:
            raise ValueError("dct_type is 1, which needs at least 2 mel bands")


class MfccDelta(Mfcc):
    width: int = limited(9, 3, 101)
    order: int = limited(1, 1, 2)
    plot_scale = "linear"

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        return dsp.delta.delta_per_clip(super().compute(batch), self.width, self.order)

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        from librosa.feature import delta

        mfcc = super().reference(y)
        enough = np.pad(mfcc, ((0, max(self.width - len(mfcc), 0)), (0, 0)), "edge")
        return delta(enough, width=self.width, order=self.order, axis=0)[: len(mfcc)]

    def check(self) -> None:
        super().check()
        if self.width % 2 == 0:
            raise ValueError(f"width is {self.width}, but must be odd")

    def cost(self, samples: int) -> int:
        return super().cost(max(samples, self.width * self.hop_length))
