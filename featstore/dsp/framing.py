"""How a signal is cut into frames, in librosa's terms. This file needs no torch."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

PAD_MODES = ("constant", "reflect", "edge")


class Framing(NamedTuple):
    n_fft: int = 2048
    hop_length: int = 512
    win_length: int | None = None
    window: Any = "hann"  # what scipy.signal.get_window takes
    center: bool = True
    pad_mode: str = "constant"

    @property
    def margin(self) -> int:
        """The samples added at each end."""
        return self.n_fft // 2 if self.center else 0

    @property
    def shortest(self) -> int:
        """The samples in a clip that just fills one frame."""
        return self.n_fft - 2 * self.margin

    @property
    def plain_hann(self) -> bool:
        return self.window == "hann" and self.win_length in (None, self.n_fft)

    def count(self, samples: int) -> int:
        """The frames in a clip. One that is too short for any is filled up with zeros."""
        return max(samples - self.shortest, 0) // self.hop_length + 1

    def weights(self) -> NDArray[np.float64]:
        """The periodic window, centred in a frame."""
        size = self.win_length or self.n_fft
        if self.window == "hann" and size > 1:  # spares the import, which takes a second
            weights = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(size) / size)
        else:
            from scipy.signal import get_window

            weights = get_window(self.window, size)
        return np.pad(weights, ((self.n_fft - size) // 2, (self.n_fft - size + 1) // 2))
