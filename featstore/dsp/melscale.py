"""Slaney's mel scale, which librosa uses: linear up to 1 kHz, and logarithmic above. This file needs no torch."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_HZ_PER_MEL = 200 / 3  # below 1 kHz, which is mel 15
_LOG_PER_MEL = np.log(6.4) / 27  # above it


class MelScale(NamedTuple):
    sr: int
    n_fft: int
    n_mels: int
    fmin: float
    fmax: float

    def corners(self) -> NDArray[np.float64]:
        """In Hz. Filter i rises from corner i to its peak at corner i + 1, and falls to corner i + 2."""
        ends = (self.fmin, self.fmax)
        low, high = (hz / _HZ_PER_MEL if hz < 1000 else 15 + np.log(hz / 1000) / _LOG_PER_MEL for hz in ends)
        mels = np.linspace(low, high, self.n_mels + 2)
        return np.where(mels < 15, mels * _HZ_PER_MEL, 1000 * np.exp((mels - 15) * _LOG_PER_MEL))


@lru_cache(maxsize=64)
def empty_filters(scale: MelScale) -> int:
    """How many filters have no FFT bin between their outer corners."""
    corners = scale.corners() * scale.n_fft / scale.sr
    return int((np.floor(corners[:-2]) + 1 >= corners[2:]).sum())
