"""Finding a machine's operating states in the mean spectra of its clips: stopped, and each speed or load."""

from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from train.baseline.recorder import gain_between
from train.clips.levels import Values

_QUIET_DB, _VERY_QUIET_DB = 10, 18  # below the running machine, in total power
_ANY_GAIN_DB = 30  # no recorder's gain moves further
_SMOOTH = 0.6  # of the running machine's roughness
_ALIKE = 0.6  # the correlation of two spectra's bumps, above which they have the same tones and resonances
_SAME_SOUND = 1.25  # times the distance from their median within which nine in ten clips lie
_RUNNING_SHARE = 0.15  # the least of a baseline in which the machine is taken to run
_FEWEST_CLIPS, _ENOUGH_CLIPS = 5, 10  # in a state; a smaller cluster may as well be a fault
_LEAST_SHARE, _ENOUGH_SHARE = 0.05, 0.15  # a state has the least of both, and enough of either
_MOST_STATES, _MOST_CLUSTERED = 12, 2000
_LASTING_CLIPS = 3  # outside the commonest state, for each change of state
_APART_ON_LINE, _APART_IN_ALL = 5.0, 1.5  # between two states: standard deviations along their axis, and radii


class Loudness(NamedTuple):
    """What tells a running machine from a stopped one."""

    level: float  # total power, in dB
    bumps: Values  # how far each band stands out from its neighbours, in dB

    @classmethod
    def of(cls, spectrum: Values) -> Self:
        step = max(len(spectrum) // 32, 1)
        level = np.logaddexp.reduce(spectrum.astype(np.float64) * (np.log(10) / 10)) * (10 / np.log(10))
        return cls(float(level), spectrum[step:-step] - (spectrum[: -2 * step] + spectrum[2 * step :]) / 2)

    def is_stopped_beside(self, running: "Loudness") -> bool:
        """A slow machine is quieter too, but has tones and resonances, which a room lacks. A lower gain keeps them."""
        drop, (own, usual) = running.level - self.level, (np.linalg.norm(each.bumps) for each in (self, running))
        alike = self.bumps @ running.bumps > _ALIKE * own * usual
        return drop >= (_QUIET_DB if own < _SMOOTH * usual else _ANY_GAIN_DB if alike else _VERY_QUIET_DB)


def at_another_gain(spectra: Values) -> NDArray[np.bool_]:
    """Which of one machine's clips (clips, bands), in dB, sound like most, but far louder or quieter."""
    differences = spectra - np.median(spectra, 0)
    gains = gain_between(differences)
    distances = abs(differences - gains[:, None]).mean(1)
    far = (abs(gains) >= _VERY_QUIET_DB) & (abs(gains) < _ANY_GAIN_DB) & ~stopped(spectra)
    if far.all() or not far.any():
        return np.zeros(len(spectra), bool)
    return far & (np.median(distances[far]) <= _SAME_SOUND * np.quantile(distances[~far], 0.9))


def stopped(spectra: Values) -> NDArray[np.bool_]:
    """Which of one machine's clips (clips, bands), in dB, were recorded while it stood still."""
    each = [Loudness.of(spectrum) for spectrum in spectra]
    loudest = sorted(each, key=lambda clip: clip.level)[-max(round(2 * _RUNNING_SHARE * len(each)), 3) :]
    return np.array([clip.is_stopped_beside(loudest[len(loudest) // 2]) for clip in each])


def _nearest(points: Values, centres: Values) -> NDArray[np.intp]:
    return (np.square(centres).sum(1) / 2 - points @ centres.T).argmin(1)


def _pieces(points: Values, count: int) -> list[Values]:
    """k-means, started from cuts along the widest axis so that it is repeatable."""
    pieces = [points]
    while len(pieces) < count:
        widest = max(range(len(pieces)), key=lambda i: pieces[i].var(0).sum() * len(pieces[i]))
        centred = pieces[widest] - pieces[widest].mean(0)
        axis = centred[np.square(centred).sum(1).argmax()]
        for _ in range(5):  # the power method
            axis = centred.T @ (centred @ axis)
            axis /= np.linalg.norm(axis) or 1
        if (side := centred @ axis > 0).all() or not side.any():
            break
        pieces[widest : widest + 1] = pieces[widest][side], pieces[widest][~side]
    for _ in range(10):
        labels = _nearest(points, np.stack([piece.mean(0) for piece in pieces]))
        pieces = [points[labels == label] for label in np.unique(labels)]
    return pieces


def _separation(a: Values, b: Values) -> float:
    """Above 1, there is empty space between the two clusters."""
    centres = np.median(a, 0), np.median(b, 0)
    distance = float(np.linalg.norm(centres[0] - centres[1])) or 1e-30
    offsets = [points - centre for points, centre in zip((a, b), centres, strict=True)]
    along = np.mean([np.quantile(abs(each @ (centres[0] - centres[1])), 0.68) for each in offsets]) / distance
    radius = np.mean([np.median(np.linalg.norm(each, axis=1)) for each in offsets])
    return distance / max(float(_APART_ON_LINE * along), float(_APART_IN_ALL * radius), 1e-30)


def _clusters(points: Values, pieces: list[Values], least_distance: float, separation: float) -> NDArray[np.intp]:
    """Join the pieces that touch. Returns each point's nearest large cluster, of which 0 is the largest."""
    owners = list(range(len(pieces)))
    for (i, a), (j, b) in combinations(enumerate(pieces), 2):
        close = np.sqrt(np.square(a.mean(0) - b.mean(0)).mean()) < least_distance
        if owners[i] != owners[j] and (close or _separation(a, b) < separation):
            owners = [owners[i] if owner == owners[j] else owner for owner in owners]
    joined = [np.vstack([p for p, own in zip(pieces, owners, strict=True) if own == o]) for o in sorted(set(owners))]
    count = sum(map(len, pieces))
    fewest = max(_FEWEST_CLIPS, _LEAST_SHARE * count, min(_ENOUGH_CLIPS, _ENOUGH_SHARE * count))
    large = sorted((cluster for cluster in joined if len(cluster) >= fewest), key=len, reverse=True)
    return _nearest(points, np.stack([np.median(cluster, 0) for cluster in large or [points]]))


def running_states(points: Values, least_distance: float) -> NDArray[np.intp]:
    """The state of each clip of one machine, given in order of time. ``least_distance`` is a root mean square.

    Kinds of background noise make clusters too, but they come and go from clip to clip, and lie closer together.
    """
    sample = points[:: -(-len(points) // _MOST_CLUSTERED)]
    pieces = _pieces(sample, min(_MOST_STATES, len(sample) // _FEWEST_CLIPS))
    pieces = [piece for piece in pieces if len(piece) > 2] or [sample]
    labels = _clusters(points, pieces, least_distance, 1)
    changes = np.count_nonzero(np.diff(labels))
    lasting = changes <= (len(labels) - np.bincount(labels).max()) / _LASTING_CLIPS
    return labels if lasting else _clusters(points, pieces, least_distance, 2)
