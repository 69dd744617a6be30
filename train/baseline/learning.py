"""From the clips that a user calls healthy to a baseline, and to the part that each clip plays in it."""

import logging
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featstore import Clip
from train.baseline import screening, states, takes, twins
from train.baseline.baseline import Baseline
from train.baseline.blas import one_blas_thread
from train.baseline.lengths import odd_lengths
from train.baseline.recorder import Spectrum, gain_between
from train.baseline.views import VIEWS
from train.clips.ids import Ids
from train.clips.levels import Values, in_decibels
from train.clips.source import Source

log = logging.getLogger(__name__)
_OUTLIER = 5.0  # robust standard deviations
_MOST, _BEYOND_MOST = 0.88, 2.0  # an outlier also lies this many times as far out as that share of the clips
_UNUSUAL, _MOST_UNUSUAL, _UNUSUAL_FROM = 2.0, 0.08, 50  # the same; the share of a state; and its fewest clips
_SCREENED = {"mean": 1, "flux": 1, "loudest": 0.5}  # views and their weights: a passing knock shows in the last
_STATES_APART_DB = 2.0
_DEVIATIONS, _EXAMPLES, _EXAMPLE_FRAMES = 256, 16, 400
Role = Literal["learnt", "unusual", "outlier", "off", "odd-length", "odd-gain"]
REASONS: dict[Role, str] = {
    "learnt": "",
    "unusual": "among the least typical, so it only helps to set the threshold",
    "outlier": "sounds unlike the rest",
    "off": "the machine stands still",
    "odd-length": "far shorter or longer than the rest",
    "odd-gain": "the same sound, far louder or quieter than the rest",
}


class Member(NamedTuple):
    """A training clip, and what became of it."""

    clip: Clip
    role: Role = "learnt"
    state: int | None = None  # None if the machine stands still, or the clip is of an odd length or gain
    misfit: float = 0.0  # robust standard deviations from the rest of its state
    gain: float = 0.0


def _views(source: Source, clips: Sequence[Clip]) -> dict[str, Values]:
    makers = VIEWS | {"grain": twins.grain}
    names = ["mean"] if source.recipe.vector else [*_SCREENED, "grain"]
    levels = (in_decibels(value, source.recipe) for value in source.read(clips))
    rows = [[makers[name](clip) for name in names] for clip in levels]
    return {name: np.stack(view) for name, view in zip(names, zip(*rows, strict=True), strict=True)}


def _centres(means: Values, spectrum: Spectrum | None, scale: Values) -> Values:
    """Of one machine's states. A change of level alone makes no state."""
    if spectrum:
        bands = means[:, spectrum.bins]
        points = bands - gain_between(bands - np.median(bands, 0))[:, None]
    else:
        points = (means - np.median(means, 0)) / scale
    labels = states.running_states(points, _STATES_APART_DB if spectrum else 0)
    return np.stack([np.median(means[labels == label], 0) for label in np.unique(labels)])


def _roles(misfit: Values, in_state: NDArray[np.intp], trusted: NDArray[np.bool_]) -> list[Role]:
    """A hidden fault often looks no stranger than a noisy hour. So the worst few are not learnt, healthy or not."""
    roles: list[Role] = ["learnt"] * len(misfit)
    for state in np.unique(in_state):
        own = np.flatnonzero(in_state == state)
        # Where many clips lie far out, that is the machine's variety.
        most, typical = np.quantile(misfit[own], [_MOST, 1 - _MOST_UNUSUAL], method="lower").tolist()
        outlier = max(_OUTLIER, _BEYOND_MOST * most)
        unusual = max(_UNUSUAL, typical) if len(own) >= _UNUSUAL_FROM else outlier
        for i in own[(misfit[own] > unusual) & ~trusted[own]]:
            roles[i] = "outlier" if misfit[i] > outlier else "unusual"
    return roles


def _typical(clips: Sequence[Values]) -> Values:
    """The clip (frames, bins) whose levels vary most as usual, scaled so that each bin varies just as much."""
    spreads = np.stack([clip.std(0) for clip in clips]) + 1e-3
    ratios = np.median(spreads, 0) / spreads
    best = int(abs(np.log(ratios)).sum(1).argmin())
    return (clips[best] - clips[best].mean(0)) * ratios[best]


def _model_recorder(baseline: Baseline, source: Source, members: Sequence[Member], means: Values) -> None:
    """Fill in what ``Baseline.prepare`` needs to undo a recorder. ``means`` are the members', without their gains."""
    assert baseline.spectrum and baseline.level_ranges is not None
    learnt = np.array([i for i, member in enumerate(members) if member.role == "learnt"])
    in_state = np.array([members[i].state for i in learnt])
    deviations, examples = means[learnt] - baseline.centres[in_state], []
    for state in range(len(baseline.owners)):
        gains = [m.gain for m in members if m.state == state and m.role != "outlier"]
        # Three standard deviations, and more where few clips understate them.
        baseline.level_ranges[state] = 3 * np.std(gains) * (len(gains) + 1) / max(len(gains) - 1, 1)
        own = learnt[in_state == state].tolist()
        sample = source.read(members[i].clip for i in own[:: -(-len(own) // _EXAMPLES)])
        examples.append(_typical([in_decibels(value, source.recipe)[:_EXAMPLE_FRAMES] for value in sample]))
    frames = min(map(len, examples))
    baseline.examples = np.stack([example[:frames] for example in examples])
    baseline.deviations = deviations[:: -(-len(deviations) // _DEVIATIONS)]


def _regrouped(members: Sequence[Member], means: Values, originals: NDArray[np.intp]) -> list[Member]:
    """Clips that are too alike to test each other get one group: those of a take, and twins."""
    groups = [member.clip.group for member in members]
    for state in {member.state for member in members}:
        own = [i for i, member in enumerate(members) if (member.state, member.role) == (state, "learnt")]
        own = [i for i in own if originals[i] == i]
        if 0 < len(own) <= takes.MOST_CLIPS and len({groups[i] for i in own}) == len(own):
            for take in takes.find(means[own]):
                for i in own[take]:
                    groups[i] = groups[own[take.start]]
    return [m._replace(clip=m.clip._replace(group=groups[i])) for m, i in zip(members, originals, strict=True)]


def _trusted(clips: Sequence[Clip], patterns: Sequence[str]) -> NDArray[np.bool_]:
    trusted = np.array([clip.domain == "target" for clip in clips])
    for pattern in patterns:
        if not any(matches := [fnmatchcase(clip.path, pattern) for clip in clips]):
            log.warning("--trust '%s' matches no training clip. Their paths are like %s.", pattern, clips[0].path)
        trusted |= matches
    return trusted


@one_blas_thread()
def learn(source: Source, clips: Sequence[Clip], ids: Ids, trust: Sequence[str]) -> tuple[Baseline, list[Member]]:
    """Clips of DCASE's target domain, and those whose paths match a pattern of ``trust``, are always learnt."""
    spectrum, views, owner = (
        Spectrum.of(source.recipe, source.bins),
        _views(source, clips),
        np.array(ids.indices(clips)),
    )
    means, originals = views["mean"], twins.originals(list(map(source.fingerprint, clips)), views.pop("grain", None))
    trusted, apart = _trusted(clips, trust), dict[int, Role]()
    off_levels = np.full(len(ids), np.nan, np.float32)
    spread = np.median(abs(means - np.median(means, 0)), 0)
    scale, centres = np.where(spread > 0, spread, spread.mean() or 1), []

    def without(own: NDArray[np.intp], found: NDArray[np.bool_], role: Role) -> NDArray[np.intp]:
        apart.update(dict.fromkeys(own[found & ~trusted[own]].tolist(), role))
        return own[~found | trusted[own]]

    for id_ in range(len(ids)):
        own = np.flatnonzero(owner == id_)
        own = without(own, odd_lengths([clips[i] for i in own.tolist()]), "odd-length")
        if spectrum:
            own = without(own, states.at_another_gain(means[own, spectrum.bins]), "odd-gain")
            off = states.stopped(means[own, spectrum.bins]) & ~trusted[own]
            levels = [states.Loudness.of(bands).level for bands in means[own[off], spectrum.bins]]
            off_levels[id_] = np.quantile(levels, 0.9) if levels else np.nan
            own = without(own, off, "off")
        centres.append(_centres(means[own], spectrum, scale))
    owners = np.repeat(np.arange(len(ids)), list(map(len, centres)))
    ranges = np.zeros(len(owners), np.float32) if spectrum else None
    baseline = Baseline(source.recipe, owners, np.vstack(centres), scale, ranges, off_levels if spectrum else None)

    running = np.setdiff1d(np.arange(len(clips)), list(apart))
    in_state, gain = map(np.array, zip(*(baseline.place(means[i], owner[i]) for i in running), strict=True))
    used, in_state = np.unique(in_state, return_inverse=True)
    baseline.owners, baseline.centres = owners[used], baseline.centres[used]
    views = {name: view[running] for name, view in views.items()}
    for name in views.keys() & {"mean", "loudest"}:
        views[name] -= np.outer(gain, spectrum.response) if spectrum else 0
    same_unit = source.recipe.feature.bands is not None and not source.recipe.vector
    about = in_state, owner[running], originals[running]
    misfit = np.max([_SCREENED[n] * screening.misfit(v, *about, same_unit=same_unit) for n, v in views.items()], 0)
    members = [Member(clip, apart.get(i, "learnt")) for i, clip in enumerate(clips)]
    for row, (i, role) in enumerate(zip(running.tolist(), _roles(misfit, in_state, trusted[running]), strict=True)):
        members[i] = Member(clips[i], role, int(in_state[row]), float(misfit[row]), float(gain[row]))
    if ranges is not None:
        baseline.level_ranges = ranges[used]
        _model_recorder(baseline, source, [members[i] for i in running], views["mean"])
    return baseline, _regrouped(members, means, originals)
