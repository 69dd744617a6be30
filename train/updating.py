"""``train.update``: teach a saved run more healthy sound, from its folder alone."""

import logging
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np

from featstore import Clip, UsageError
from train.clips.levels import Values
from train.clips.source import Source
from train.control import Control
from train.errors import TrainError
from train.files import Location
from train.models import detector_class
from train.monitor.monitoring import Identified, Monitor, load
from train.runs import versions
from train.runs.fitting import fit_detector
from train.runs.folder import read_settings
from train.runs.trained import TrainedDetector
from train.runs.versions import Action, Change, Version
from train.wording import local

log = logging.getLogger(__name__)
_MOST_CONFIRMED = 1000  # clips of one ID in one update
_FEWEST_FITTED = 5


class _Spooled(Source):
    """One ID's new clips. Their values wait in a temporary file, since there may be days of them."""

    def __init__(self, model: TrainedDetector, file: IO[bytes]):
        self.recipe, self.bins, self.settings = model.recipe, model.bins, model.audio
        self.machine, self.location, self.clips = model.machine, model.store, []
        self.lossy: dict[Clip, bool] = {}
        self._file, self._offsets = file, dict[str, int]()

    def add(self, each: Identified, key: tuple[str, int | None]) -> None:
        """Copies count once."""
        new = each.clip
        if new.content not in self._offsets:
            clip = Clip(key[0], new.path, "normal", "train", new.path, key[1], content=new.content)
            self.clips.append(clip := clip._replace(start=new.start, end=new.end, window=new.window))
            self._offsets[clip.content], self.lossy[clip] = self._file.seek(0, 2), new.lossy
            np.save(self._file, new.values[self.recipe.name])

    def read(self, clips: Iterable[Clip]) -> Iterator[Values]:
        for clip in clips:
            self._file.seek(self._offsets[clip.content])
            yield np.load(self._file)

    def fingerprint(self, clip: Clip) -> str:
        return clip.content


def _confirmed(model: TrainedDetector, name: str, source: _Spooled) -> Change:
    id_, clips = model.ids.names.index(name), source.clips
    if len(clips) > _MOST_CONFIRMED:
        raise UsageError(
            f"These are {len(clips):,} clips of {name}, but one update adds {_MOST_CONFIRMED:,} at most. "
            "Give those that raised alarms, or start the machine afresh with --replace."
        )
    assessed = model.assess(list(source.read(clips)), [id_] * len(clips), [source.lossy[clip] for clip in clips])
    running = {clip: each.prepared for clip, each in zip(clips, assessed, strict=True) if each.status != "off"}
    if not running:
        raise TrainError(f"{name} stands still in all these clips, so there is nothing to learn.")
    ((state, _),) = Counter(each.state for each in running.values()).most_common(1)
    learnt = model.detector.confirm([each.value for each in running.values()], state, float(model.margins[state]))
    cut_off = any(each.cutoff for each in running.values())
    settings = {"state": model.baseline.states_of(id_).tolist().index(state), "cut_off": cut_off}
    return Change(name, settings, learnt, [clip.content for clip in running])


def _fitted(model: TrainedDetector, name: str, source: _Spooled) -> Change:
    if len(source.clips) < _FEWEST_FITTED:
        raise TrainError(f"A baseline for {name} takes {_FEWEST_FITTED} clips or more, not {len(source.clips)}.")
    options = replace(model.options, trials=1)
    (trial,), _ = fit_detector(model.name, detector_class(model.name), source, source.clips, options, Control())
    settings, weights = trial.model.saved()
    return Change(name, settings | {"fitted": [], "recordings": {}}, weights, settings["fitted"])


def _usable(monitor: Monitor, clips: Iterable[Identified]) -> Iterator[Identified]:
    for each in clips:
        verdict = monitor.unscored(each)
        if verdict.status in ("unreadable", "unknown-id"):
            new = ", or with another name to add a machine" * (verdict.status == "unknown-id")
            raise TrainError(f"{verdict.path} {verdict.problem}{new}. Nothing was changed.")
        if verdict.status == "anomalous":
            yield each
        else:
            log.warning("Not learning %s: %s.", verdict.path, verdict.remark)


def why_not_updatable(model: TrainedDetector) -> str | None:
    if model.detector.updatable:
        return None
    return (
        f"A run of {model.name} cannot be updated. To refit it, add the recordings to those that {model.store} was "
        "built from, and repeat featstore build and train run. A run with --model signature can be updated."
    )


def is_in_force(run: Location, version: int) -> bool:
    return any(each.number == version for each in versions.in_force(versions.versions(run)))


def learn(
    run: Location,
    monitor: Monitor,
    clips: Iterable[Identified],
    id_: str | None,
    *,
    afresh: bool = False,
    only_for: str | None = None,
    label: dict[str, Any] | None = None,
) -> Version:
    """Save what ``clips`` teach as the next version. An ``id_`` that the run lacks is a new machine.

    ``only_for`` names one of several machines that share ``id_``. It gets a copy of that ID, which alone learns.
    """
    model = monitor.model
    if refusal := why_not_updatable(model):
        raise TrainError(refusal)
    new = id_ is not None and id_ not in monitor.ids
    if new and (not id_ or id_ in dict(model.ids.keys)):
        raise UsageError(f"--id is '{id_}', but must be a new name, or one of {', '.join(monitor.ids)}.")
    if new and afresh:
        raise UsageError(f"There is no {id_} to replace. The run has {', '.join(monitor.ids)}.")
    action: Action = "add" if new else "replace" if afresh else "confirm"
    with tempfile.TemporaryFile() as file:
        sources: dict[str, _Spooled] = defaultdict(lambda: _Spooled(model, file))
        for each in _usable(monitor, (each._replace(position=0) if new else each for each in clips)):
            known, snr = model.ids.keys[each.position]
            key = (id_, snr if monitor.ids[0] == known else None) if new and id_ else (known, snr)  # keeps all names
            sources[id_ or monitor.ids[each.position]].add(each, key)
        if not sources:
            raise TrainError("None of these clips can be learnt. Nothing was changed.")
        changes = [(_confirmed if action == "confirm" else _fitted)(model, *each) for each in sources.items()]
    changes = [change._replace(id=only_for or change.id) for change in changes]
    with versions.locked(run):
        if versions.latest_number(run) != model.version:
            raise TrainError(f"{run} was updated by something else meanwhile. Nothing was changed, so try again.")
        counts = {change.id: len(change.fitted) for change in changes}
        version = Version(model.version + 1, _now(), action, counts, copies=only_for and id_, label=label)
        versions.save(run, version, changes)
    return version


def _now() -> str:
    return local(time.time()).isoformat(timespec="seconds")


def update(
    run: Location,
    paths: Location | Iterable[Location],
    *,
    id: str | None = None,
    replace: bool = False,
    model: Any = None,
    feature: Any = None,
    device: str = "auto",
) -> Version:
    """Add healthy recordings (files, folders or stores) to a run's baseline, as a new version.

    ``id`` names their machine, and adds it if the run does not know it. ``replace`` forgets the machine's old sound.
    No other machine's scores change.

    Raises:
        FeatstoreError: The detector cannot be updated, or a recording cannot be used. Nothing is changed then.
    """
    monitor = load(run, model=model, feature=feature, device=device)
    clips = (clip for _, clip in monitor.clips(paths, id if id in monitor.ids else None))
    return learn(run, monitor, clips, id, afresh=replace)


def undo(run: Location, version: int | None = None, *, label: dict[str, Any] | None = None) -> Version:
    """Take back an update, by default the latest that is in force. That is a new version too.

    ``label`` is for the dashboard, which keeps the click with the version.

    Raises:
        UsageError: There is no such update, or a later one builds on it.
    """
    read_settings(run)
    with versions.locked(run):
        history = versions.versions(run)
        active = versions.in_force(history)
        if not (chosen := next((each for each in reversed(active) if version in (None, each.number)), None)):
            raise UsageError(f"{run} has no {'update' if version is None else f'version {version}'} to undo.")
        later = [each for each in active if each.number > chosen.number and each.clips.keys() & chosen.clips.keys()]
        if later and (chosen.action != "confirm" or chosen.copies):
            raise UsageError(f"Version {later[-1].number} builds on version {chosen.number}. Undo that first.")
        undone = Version(history[-1].number + 1, _now(), "undo", undoes=chosen.number, label=label)
        versions.save(run, undone, [])
    return undone
