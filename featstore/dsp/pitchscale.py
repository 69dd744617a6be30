"""The bins of a constant-Q transform, and the sizes that librosa chooses for them. This file needs no torch."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

C1 = 440 * 2 ** (-45 / 12)
FEWEST_PER_OCTAVE, MOST_PER_OCTAVE = 6, 72
_LONGEST_FILTER, _LARGEST_FACTOR = 1 << 15, 128
_HANN_BANDWIDTH = 1.50018310546875  # in bins, as librosa tabulates it


class PitchScale(NamedTuple):
    """The rate is halved for each octave, so ``hop_length`` must be a multiple of ``hop_step``."""

    sr: float
    hop_length: int
    fmin: float
    n_bins: int
    bins_per_octave: int

    @property
    def n_octaves(self) -> int:
        return -(-self.n_bins // self.bins_per_octave)

    @property
    def hop_step(self) -> int:
        return 1 << self.n_octaves - 1

    @property
    def quality(self) -> float:
        """The cycles in each filter."""
        ratio = 2 ** (2 / self.bins_per_octave)
        return (ratio + 1) / (ratio - 1)

    def hz(self, bins: NDArray[np.int64] | int, tuning: float) -> NDArray[np.float64]:
        return self.fmin * np.exp2((bins + tuning) / self.bins_per_octave)

    def rate_needed(self, tuning: float) -> float:
        """Below this rate, librosa may keep the rate for the second octave, where we always halve it."""
        return 2.5 * float(self.hz(self.n_bins - 1, tuning))


class Sizes(NamedTuple):
    factor: int  # by which the audio is downsampled before the top octave
    n_fft: int
    lowest_n_fft: int  # for the lowest octave, which may lack its longest filters

    @property
    def practical(self) -> bool:
        """Whether the filters can be made in reasonable time and memory."""
        return self.n_fft <= _LONGEST_FILTER and self.factor <= _LARGEST_FACTOR


@lru_cache(maxsize=256)
def sizes(scale: PitchScale, tuning: float) -> Sizes:
    cutoff = scale.hz(scale.n_bins - 1, tuning) * (1 + _HANN_BANDWIDTH / (2 * scale.quality))
    spare_halvings = max((scale.hop_length & -scale.hop_length).bit_length() - scale.n_octaves, 0)
    factor = 2 ** int(np.clip(np.ceil(np.log2(scale.sr / 2 / cutoff)) - 2, 0, spare_halvings))
    firsts = np.array([max(scale.n_bins - scale.bins_per_octave, 0), (scale.n_octaves - 1) * scale.bins_per_octave])
    longest = scale.quality * scale.sr / factor / scale.hz(firsts, tuning)
    return Sizes(factor, *(2 ** int(bits) for bits in np.ceil(np.log2(longest))))
