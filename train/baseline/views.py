"""Views of a clip (frames, bins), pooled over time. Steady faults show in some, and faults in strokes in others."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from train.clips.levels import Values, band_pooling

_LOUDEST_SHARE = 0.03
_FLOOR = 1e-2  # keeps the logarithm of a constant band finite


def _decibels(power: NDArray[Any]) -> Values:
    return 10 * np.log10(power + _FLOOR**2)


def mean(frames: Values) -> Values:
    return frames.mean(0)


def loudest(frames: Values) -> Values:
    count = max(round(_LOUDEST_SHARE * len(frames)), 1)
    (ordered := frames.T.copy()).sort()
    return ordered[:, -count:].mean(1)


def spread(frames: Values) -> Values:
    return _decibels(frames.var(0))


def flux(frames: Values) -> Values:
    """How much each coarse band's level changes from one frame to the next."""
    steps = np.diff(frames @ band_pooling(frames.shape[1]), axis=0)
    return _decibels(np.square(steps).sum(0) / max(len(steps), 1))


VIEWS = {view.__name__: view for view in (mean, loudest, spread, flux)}
