"""What a user says on the dashboard: that an event was fine or a fault, or that a new machine is healthy."""

import math
import time
from collections.abc import Sequence
from typing import Literal

from featstore import UsageError
from train import updating
from train.plant import judging
from train.plant.history import Recording
from train.plant.machines import PlantEvent, events_of
from train.plant.watcher import Watcher

Label = Literal["fine", "fault"]
LEARNABLE = ("anomalous", "recorder-changed")
_MOST_CONFIRMED, _MOST_FITTED = 100, 500  # recordings


def _spread(watcher: Watcher, recordings: Sequence[Recording], most: int) -> list[Recording]:
    """Up to ``most`` of those whose files are still there, evenly through time and with the latest."""
    there = [each for each in recordings if judging.is_unchanged(watcher.history, watcher.root, each)]
    if not there:
        raise UsageError("The recordings are no longer in the watched folder, so they cannot be learnt.")
    return there[:: -math.ceil(len(there) / most)][::-1]


def _event(watcher: Watcher, machine: str, start: float, kind: str) -> PlantEvent:
    for event in events_of(watcher.history, machine, "events.start = ? AND events.kind = ?", start, kind):
        return event
    raise UsageError("There is no such event now. Reload the page.")


def _why_shared(watcher: Watcher, machine: str) -> str | None:
    ids = watcher.ids()
    if list(ids.values()).count(ids[machine]) < 2:
        return None
    return (
        f"Nothing was learnt, since {machine} shares its baseline with other machines, whose faults that could hide. "
        "Give it its own with train update --id."
    )


def _confirm(watcher: Watcher, event: PlantEvent, end: float) -> int:
    """Learn the event's alarms up to ``end``: what has come since, the user has not seen."""
    episode, id_, monitor = event.episode, watcher.ids()[event.machine], watcher.monitor
    if not id_:
        raise UsageError(f"{event.machine} has no baseline to add to.")

    def alarms(each: Recording) -> set[float]:
        own = (clip for clip in each.clips if clip.status == episode.kind)
        return {c.start for c in own if episode.start <= each.start + c.start and each.start + c.end <= end}

    during = watcher.history.recordings(
        event.machine, "start + seconds >= ? AND start <= ? ORDER BY start", episode.start, end
    )
    during = list(filter(alarms, during))
    chosen = {each.path: alarms(each) for each in _spread(watcher, during, _MOST_CONFIRMED)}
    wanted = [(path, start) for path, starts in chosen.items() for start in sorted(starts)]
    kept = set(wanted[:: -math.ceil(len(wanted) / _MOST_CONFIRMED)])
    clips = judging.clips_of(monitor, watcher.root, dict.fromkeys(chosen, id_))
    own = (each for each in clips if (each.clip.path, each.clip.start) in kept)
    return updating.learn(watcher.run, monitor, own, id_, afresh=False).number


def label(watcher: Watcher, machine: str, start: float, end: float, kind: str, said: Label | None) -> str:
    """Label an event, or take its label back. Returns what has happened, in words."""
    with watcher.lock:
        watcher.take_up_updates()
        event, version = _event(watcher, machine, start, kind), None
        end, answer = min(end, event.episode.end), "The label is kept." if said else "The label is taken back."
        learnt_in = event.label.version if event.label else None
        if learnt_in and said != "fine" and updating.is_in_force(watcher.run, learnt_in):
            answer += f" {updating.undo(watcher.run, learnt_in)}"
        if said == "fine" and kind in LEARNABLE:
            if refusal := updating.why_not_updatable(watcher.monitor.model) or _why_shared(watcher, machine):
                answer += f" {refusal}"
            else:
                version = _confirm(watcher, event, end)
                answer = f"Version {version} has learnt this sound as healthy."
        watcher.history.rows(
            "INSERT INTO labels VALUES (?, ?, ?, ?, ?, ?, ?)", machine, kind, start, end, said, version, time.time()
        )
        watcher.take_up_updates()
        return answer


def learn_machine(watcher: Watcher, machine: str, until: float) -> str:
    """Make a baseline for a machine that has none, from its recordings up to ``until``."""
    with watcher.lock:
        watcher.take_up_updates()
        if watcher.ids().get(machine, "") is not None:
            raise UsageError(f"{machine} is not waiting for a baseline.")
        waiting = watcher.history.recordings(machine, "start <= ? ORDER BY start", until)
        paths = dict.fromkeys(each.path for each in _spread(watcher, waiting, _MOST_FITTED))
        clips = (each for each in judging.clips_of(watcher.monitor, watcher.root, paths) if not each.clip.problem)
        version = updating.learn(watcher.run, watcher.monitor, clips, machine, afresh=False)
        watcher.take_up_updates()
        return str(version)
