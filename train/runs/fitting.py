"""From training clips to a detector that can judge: learn the baseline, fit on it, and set the thresholds."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from featstore import Clip
from featstore.internal.names import natural_order
from featstore.internal.paths import is_url
from train.baseline import persistence, thresholds, usual
from train.baseline.baseline import Baseline
from train.baseline.learning import REASONS, Member, learn
from train.baseline.lengths import Lengths
from train.baseline.selection import States
from train.baseline.thresholds import Scored
from train.clips import provenance
from train.clips.ids import Ids
from train.clips.source import Source
from train.control import Control
from train.detectors import Detector, Fit, Job
from train.options import Options
from train.runs.results import clip_name
from train.runs.trained import TrainedDetector

log = logging.getLogger(__name__)
_NAMED = 10
_LEAST_MARGIN = 0.01


class Trial(NamedTuple):
    model: TrainedDetector
    held_out: list[Scored]  # in order of time, on the scale of the thresholds
    history: list[Any]


def _in_order_of_time(clips: Sequence[Clip]) -> list[Clip]:
    """As far as names tell it: 2.wav comes before 10.wav."""
    return sorted(clips, key=lambda c: (c.id, c.snr or 0, natural_order(c.path), c.start))


def _describe(baseline: Baseline, ids: Ids, members: Sequence[Member]) -> None:
    for role, reason in REASONS.items():
        if reason and (own := sorted((m for m in members if m.role == role), key=lambda m: -m.misfit)):
            names = ", ".join(clip_name(m.clip) for m in own[:_NAMED]) + ", ..." * (len(own) > _NAMED)
            (log.info if role == "unusual" else log.warning)(
                "Not learning %d clip(s) (%s): %s", len(own), reason, names
            )
    for id_, name in enumerate(ids.names):
        if len(own_states := baseline.states_of(id_)) > 1:
            each = ([member.clip for member in members if member.state == state] for state in own_states)
            log.info(
                "%s runs in %d states: %s. Check that each is healthy, since a lasting fault makes a state too.",
                *(name, len(own_states), ", ".join(f"{len(own)} clips from {clip_name(own[0])}" for own in each)),
            )


def _calibrated(
    fit: Fit, job: Job, baseline: Baseline, members: Sequence[Member], ids: Ids
) -> tuple[list[Scored], dict[str, Any]]:
    """The held-out scores, and the fields of a ``TrainedDetector`` that follow from them."""
    detector, states = fit.detector, job.states
    # Clips that were too unusual to learn are mostly healthy, so they count here: as often as the others do.
    unusual = [member.clip for member in members if member.role == "unusual"]
    every = max(round(len(job.clips) / len(fit.held_out)), 1)
    scores = dict(fit.held_out + detector.score_clips(job.source, unusual[::every], states))
    clips = [member.clip for member in members if member.clip in scores]
    in_state, even = np.array(states.indices(clips)), detector.to_even_scale(np.array([scores[c] for c in clips]))
    limits = thresholds.calibrate([even[in_state == state] for state in range(len(states))], job.options.false_alarm)
    # Each state's scores are shifted so that its threshold falls on that of its ID's first state.
    first = [limits[baseline.states_of(id_)[0]] for id_ in range(len(ids))]
    shifts = np.array([first[id_].score - limit.score for id_, limit in zip(baseline.owners, limits, strict=True)])
    held_out = list(map(Scored, clips, detector.from_even_scale(even + shifts[in_state]).tolist()))
    typical = (np.median(even[in_state == state] if state in in_state else even) for state in range(len(states)))
    margins = [max(limit.score - score, _LEAST_MARGIN) for limit, score in zip(limits, typical, strict=True)]

    # A scattered few cannot show how alike neighbours are, but the screening has scored every clip.
    in_order = {m.clip: m.misfit for m in members if m.state is not None} if every > 1 else dict(held_out)
    by_id: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for (_, score), state in zip(in_order.items(), states.indices(list(in_order)), strict=True):
        by_id[ids.names[baseline.owners[state]]][state].append(score)
    return held_out, {
        "shifts": shifts,
        "margins": np.array(margins),
        "correlations": {name: persistence.correlation(list(own.values())) for name, own in by_id.items()},
        "thresholds": {
            name: limit._replace(score=float(detector.from_even_scale(np.array(limit.score))))
            for name, limit in zip(ids.names, first, strict=True)
        },
    }


def _warn_about_thresholds(trial: Trial, ids: Ids, false_alarm: float) -> None:
    groups = {(ids.find(clip.id, clip.snr), clip.group) for clip, _ in trial.held_out}
    counts = np.bincount([id_ for id_, _ in groups], minlength=len(ids))
    if few := [name for name, count in zip(ids.names, counts, strict=True) if false_alarm * (count + 1) < 1 - 1e-9]:
        log.warning(
            "The threshold of %s is only an estimate: %g%% false alarms takes %d separate healthy recordings "
            "per ID, or minutes of a long one, and clips that sound like one take count as one. With fewer there may "
            "be far more false alarms. AUC is not affected.",
            *(", ".join(few[:_NAMED]), 100 * false_alarm, np.ceil(1 / false_alarm - 1 - 1e-9)),
        )


def screened(source: Source, clips: Sequence[Clip], options: Options) -> list[Clip]:
    """The clips that ``fit_detector`` will give its detector, without ``paper``."""
    members = learn(source, _in_order_of_time(clips), Ids.of(clips), options.trust)[1]
    return [member.clip for member in members if member.role == "learnt"]


def fit_detector(
    name: str, kind: type[Detector], source: Source, clips: Sequence[Clip], options: Options, control: Control
) -> tuple[list[Trial], list[Member]]:
    """A model per trial, and what became of each training clip. With ``paper``, all are learnt as they are."""
    ids = Ids.of(clips)
    if options.paper:
        baseline = Baseline.plain(source.recipe, len(ids), source.bins)
        members = [Member(clip, state=id_) for clip, id_ in zip(clips, ids.indices(clips), strict=True)]
    else:
        baseline, members = learn(source, _in_order_of_time(clips), ids, options.trust)
        _describe(baseline, ids, members)
    learnt = [member.clip for member in members if member.role == "learnt"]
    states = States({m.clip: m.state for m in members if m.state is not None}, len(baseline.owners))
    job = Job(source, learnt, states, options, control)
    common: dict[str, Any] = {
        "machine": source.machine,
        "store": source.location if is_url(source.location) else str(Path(source.location).absolute()),
        "bins": source.bins,
        "audio": replace(source.settings, lowest_sr=min((clip.sr for clip in learnt if clip.sr), default=0)),
        "lengths": Lengths.of(learnt),
        "usual": usual.measure(source, learnt, states),
        "fitted": frozenset(map(source.fingerprint, clips)),
        "recordings": provenance.stretches(clips),
    }
    trials = []
    for fit in kind.fit(job):
        held_out, own = _calibrated(fit, job, baseline, members, ids)
        model = TrainedDetector(name, options, fit.detector, baseline, ids, **common, **own)
        trials.append(Trial(model, held_out, fit.history))
    _warn_about_thresholds(trials[0], ids, options.false_alarm)
    return trials, members
