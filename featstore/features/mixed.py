"""``mixed`` and ``mixed-hpss``: the time means of five features, as one vector."""

from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, ClassVar

import numpy as np

from featstore import dsp
from featstore.features.chroma import Chroma
from featstore.features.constantq import Tonnetz
from featstore.features.contrast import Contrast
from featstore.features.feature import Array, Bands, Feature, limited
from featstore.features.mel import Mel
from featstore.features.mfcc import Mfcc
from featstore.features.stft import Spectral


class Mixed(Spectral):
    n_mels: int = limited(128, 1, 2048)
    n_mfcc: int = limited(40, 1, 2048)
    n_bands: int = limited(6, 1, 16)
    vector = True
    chroma: ClassVar[type[Chroma]] = Chroma
    tonnetz: ClassVar[type[Tonnetz]] = Tonnetz

    @cached_property
    def parts(self) -> dict[str, tuple[Feature, slice]]:
        stft = (self.sr, *self.framing)
        parts = {
            "mfcc": Mfcc(*stft, n_mels=self.n_mels, n_mfcc=self.n_mfcc),
            "chroma": self.chroma(*stft),
            "mel": Mel(*stft, n_mels=self.n_mels),
            "contrast": Contrast(*stft, n_bands=self.n_bands),
            "tonnetz": self.tonnetz(self.sr, self.hop_length),
        }
        places = pairwise(accumulate([0, self.n_mfcc, 12, self.n_mels, self.n_bands + 1, 6]))
        return {name: (part, slice(*place)) for (name, part), place in zip(parts.items(), places, strict=True)}

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        means = [frames.mean() for frames in batch.values([part for part, _ in self.parts.values()])]
        return dsp.Frames(dsp.layout.join(means)[:, None], None)

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        return np.concatenate([part.reference(y).mean(0) for part, _ in self.parts.values()])

    def check(self) -> None:
        for part, _ in self.parts.values():
            part.check()

    def cost(self, samples: int) -> int:
        return max(part.cost(samples) for part, _ in self.parts.values())

    @property
    def rate_needed(self) -> float:
        return max(part.rate_needed for part, _ in self.parts.values())

    @property
    def warning(self) -> str | None:
        return self.parts["mel"][0].warning

    @property
    def level_bins(self) -> dict[int, float]:
        return {0: self.n_mels**0.5}  # the first MFCC

    @property
    def bandwidth_bin(self) -> int:
        return self.parts["contrast"][1].stop - 1

    @property
    def bands(self) -> Bands | None:
        mel, place = self.parts["mel"]
        return mel.bands and mel.bands._replace(bins=place)


class _MagnitudeChroma(Chroma):
    squared = False


class _HarmonicTonnetz(Tonnetz):
    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        return super().compute(batch.harmonic())

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        from librosa.effects import harmonic

        return super().reference(harmonic(y), **librosa_options)

    def close_tunings(self, y: Array) -> Iterable[float] | None:
        from librosa.effects import harmonic

        return super().close_tunings(harmonic(y))


class MixedHpss(Mixed):
    """With the chroma of the magnitudes, and the tonnetz of the harmonic part."""

    needs_phase = True
    chroma = _MagnitudeChroma
    tonnetz = _HarmonicTonnetz
