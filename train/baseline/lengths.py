"""How long the training clips are. Most of them decide that, so a stub or one long file changes nothing."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from featstore import Clip

LENGTH_SLACK = 1.15  # a clip this much longer or shorter than the training clips still scores like them
_FAR = 2  # a clip is odd if it lies this factor outside the middle four fifths of the lengths


def _seconds(clips: Sequence[Clip]) -> NDArray[np.float64]:
    """The uneven windows at the ends of long recordings count as ordinary ones."""
    seconds, cut = np.array([c.end - c.start for c in clips]), np.array([c.window is not None for c in clips])
    return np.where(cut, np.quantile(seconds[cut], 0.5, method="higher"), seconds) if cut.any() else seconds


def odd_lengths(clips: Sequence[Clip]) -> NDArray[np.bool_]:
    seconds = _seconds(clips)
    low, high = np.quantile(seconds, 0.1, method="higher"), np.quantile(seconds, 0.9, method="lower")
    return (seconds < low / _FAR) | (seconds > high * _FAR)


class Lengths(NamedTuple):
    """In seconds."""

    shortest: float
    usual: float
    longest: float

    @classmethod
    def of(cls, clips: Sequence[Clip]) -> Self:
        """The shortest and longest twentieth do not count."""
        shares = ((0.05, "higher"), (0.5, "higher"), (0.95, "lower"))
        return cls(*(float(np.quantile(_seconds(clips), share, method=side)) for share, side in shares))  # type: ignore[call-overload]
