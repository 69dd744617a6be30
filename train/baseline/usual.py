"""Each state's usual levels, bin by bin: what an alarm's times and decibels are measured against."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from featstore import Clip
from train.baseline.selection import States, spread_sample
from train.clips.levels import Values, in_decibels
from train.clips.source import Source

_CLIPS = 64  # per state
_EXTREME = 0.01  # the share of a clip's frames that lie below its low level, and above its high one


class UsualLevels(NamedTuple):
    """A clip's 1st, 50th and 99th percentile in each bin, as medians over the training clips."""

    low: Values
    middle: Values
    high: Values

    def steady_change(self, levels: Values) -> Values:
        """How far each bin's median over the frames lies from its usual level."""
        return np.sort(np.ascontiguousarray(levels.T))[:, len(levels) // 2] - self.middle  # np.median is slower

    def clip_to_normal_range(self, levels: Values) -> Values:
        """(frames, bins) without its steady change, and without peaks and troughs beyond the usual ones."""
        return np.clip(levels - self.steady_change(levels), self.low, self.high)


def measure(source: Source, clips: Sequence[Clip], states: States) -> Values:
    """A ``UsualLevels`` per state, then one of all: (states + 1, 3, bins)."""
    sample, own = spread_sample(clips, states, _CLIPS), defaultdict(list)
    for value, state in zip(source.read(sample), states.indices(sample), strict=True):
        ordered = np.sort(in_decibels(value, source.recipe).T)
        edge = int(_EXTREME * ordered.shape[1])
        own[state].append(ordered[:, [edge, ordered.shape[1] // 2, -1 - edge]].T)
    per_state = [np.median(own[state], 0) for state in range(len(states))]
    return np.stack([*per_state, np.median(per_state, 0)])
