"""Finding training clips that hold the same moment of sound, such as a recording and its MP3.

A held-out clip looks very normal beside its twin, so twins would make the thresholds too tight.
"""

import numpy as np
from numpy.typing import NDArray

from train.clips.levels import Values

_FRAMES, _BINS, _FEWEST_CELLS = 32, 16, 100
_ALIKE = 0.9  # a correlation; that of unrelated clips is 0, give or take 0.05
_BLOCK, _MOST_CLIPS = 512, 8192  # every pair is compared


def grain(levels: Values) -> Values:
    """The noise in a patch of a clip (frames, bins). It outlasts a gain or a codec, and no other moment has it."""
    patch = np.zeros((_FRAMES, _BINS), np.float32)
    own = levels[1 : _FRAMES + 1, :: max(levels.shape[1] // (2 * _BINS), 1)][:, :_BINS]
    if own.size >= _FEWEST_CELLS:
        patch[: len(own), : own.shape[1]] = own - own.mean(0) - own.mean(1, keepdims=True) + own.mean()
    return patch.ravel()


def originals(fingerprints: list[str], grains: Values | None) -> NDArray[np.intp]:
    """For each clip, the position of the first that holds the same sound. A vector feature shows only exact copies."""
    first: dict[str, int] = {}
    found = np.array([first.setdefault(each, i) for i, each in enumerate(fingerprints)])
    if grains is not None and len(grains) <= _MOST_CLIPS:
        # What most clips share, such as the start of a machine's cycle, makes no twins.
        grains = np.where(grains.any(1, keepdims=True), grains - np.median(grains, 0), 0)
        grains /= np.linalg.norm(grains, axis=1, keepdims=True) + np.float32(1e-12)
        for start in range(0, len(grains), _BLOCK):
            alike = grains[start : start + _BLOCK] @ grains[: start + _BLOCK].T > _ALIKE
            for row in np.flatnonzero(alike.any(1)):
                found[start + row] = found[alike[row].argmax()]
    return found
