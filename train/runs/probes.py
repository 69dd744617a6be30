"""How a run recognises a user's own model: it keeps a few clips, and the scores that the model gave them.

So code may be moved or rewritten, but a model that scores differently never meets the run's thresholds.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from train.clips.levels import Values
from train.detectors import Detector
from train.files import Weights

CLIPS = 4
_PREFIX = "own_probe."
_GAIN = 1.01  # each clip is also scored changed, since many models give their training clips 0
_TOLERANCE = 0.01  # of the scores' range, which leaves room for another device


def _scores(detector: Detector, probes: Weights) -> NDArray[np.float64]:
    states = probes["states"].tolist()
    clips = [probes[str(number)] * np.float32(gain) for gain in (1, _GAIN) for number in range(len(states))]
    return np.asarray(detector.score(clips, 2 * states), np.float64)


def agree(detector: Detector, probes: Weights) -> bool:
    expected = probes["scores"]
    return np.allclose(_scores(detector, probes), expected, 1e-3, _TOLERANCE * np.ptp(expected), equal_nan=True)


def record(detector: Detector, clips: Sequence[Values], states: Sequence[int]) -> Weights:
    """The arrays to save. There are none for a model that scores at random."""
    probes: Weights = {str(number): clip for number, clip in enumerate(clips)} | {"states": np.array(states)}
    probes["scores"] = _scores(detector, probes)
    return {_PREFIX + name: array for name, array in probes.items()} if agree(detector, probes) else {}


def take(weights: Weights) -> Weights:
    """Remove the probes from a run's weights."""
    return {name.removeprefix(_PREFIX): weights.pop(name) for name in list(weights) if name.startswith(_PREFIX)}
