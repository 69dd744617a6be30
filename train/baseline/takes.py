"""Finding the takes that a small baseline was cut from, where the names of its files do not tell them.

Clips of one take share its load and its background. Held out beside each other, they look more normal than any later
recording will, and the threshold comes out too tight. A take shows as a lasting step in the clips' mean spectra.
"""

import numpy as np

from train.baseline.neighbours import standardised
from train.clips.levels import Values

MOST_CLIPS = 100  # in a state; with more, a fold is long enough to hold whole takes
_SHORTEST = 8  # clips
_SHUFFLES = 500


def _steps(points: Values) -> Values:
    """For each cut that leaves enough clips on both sides, the variance that it explains. ``points`` are centred."""
    count = len(points)
    cuts = np.arange(_SHORTEST, count - _SHORTEST + 1)
    return np.square(points.cumsum(0)[cuts - 1]).sum(1) / (cuts * (count - cuts))


def _starts(points: Values, rng: np.random.Generator) -> list[int]:
    """Binary segmentation. A step counts if no shuffling of the clips makes one as large."""
    if len(points) < 2 * _SHORTEST:
        return [0]
    steps = _steps(centred := points - points.mean(0))
    if any(_steps(rng.permutation(centred)).max() >= steps.max() for _ in range(_SHUFFLES)):
        return [0]
    cut = _SHORTEST + int(steps.argmax())
    return _starts(points[:cut], rng) + [cut + start for start in _starts(points[cut:], rng)]


def find(means: Values) -> list[slice]:
    """The takes among one state's clips (clips, bins), in order of time. There are none if the sound has no steps."""
    points = standardised(np.subtract(means, np.median(means, 0)), same_unit=False)
    starts = _starts(points, np.random.default_rng(0))
    return list(map(slice, starts, [*starts[1:], len(means)])) if len(starts) > 1 else []
