"""What a user says on the dashboard: a sound was fine or a fault, a new machine is healthy, an old one is retired."""

import json
import math
import time
from collections.abc import Collection, Sequence
from typing import Any, Literal

from featstore import UsageError
from train import updating
from train.plant import judging
from train.plant.health import CALM
from train.plant.history import History, Recording
from train.plant.machines import PlantEvent, events_of, retirements
from train.plant.watcher import Watcher

Label = Literal["fine", "fault"]
LEARNABLE = ("anomalous", "recorder-changed")
DRIFT = "drift"  # the kind of a label that is for a raised trend, and not for an event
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


def _confirm(watcher: Watcher, click: dict[str, Any], statuses: Collection[str]) -> str:
    """Learn the clips with these statuses, up to the click's end: what has come since, the user has not seen."""
    machine, start, end, ids = click["machine"], click["start"], click["end"], watcher.ids()
    if not (id_ := ids.get(machine)):
        raise UsageError(f"{machine} has no baseline to add to.")

    def meant(each: Recording) -> set[float]:
        own = (clip for clip in each.clips if clip.status in statuses)
        return {c.start for c in own if start <= each.start + c.start and each.start + c.end <= end}

    during = watcher.history.recordings(machine, "start + seconds >= ? AND start <= ? ORDER BY start", start, end)
    chosen = {each.path: meant(each) for each in _spread(watcher, list(filter(meant, during)), _MOST_CONFIRMED)}
    wanted = [(path, second) for path, seconds in chosen.items() for second in sorted(seconds)]
    kept = set(wanted[:: -math.ceil(len(wanted) / _MOST_CONFIRMED)])
    clips = judging.clips_of(watcher.monitor, watcher.root, dict.fromkeys(chosen, id_))
    own = (each for each in clips if (each.clip.path, each.clip.start) in kept)
    # What is fine for one machine may be a fault of another that shares its baseline.
    only_for = machine if machine != id_ and list(ids.values()).count(id_) > 1 else None
    version = updating.learn(watcher.run, watcher.monitor, own, id_, only_for=only_for, label=click)
    return f"Version {version.number} has learnt this sound as healthy."


def _keep(watcher: Watcher, click: dict[str, Any], learnt_in: int | None, statuses: Collection[str]) -> str:
    """A click that changes the run is saved inside the new version, and reaches the history from there."""
    answer, fine = "The label is kept." if click["label"] else "The label is taken back.", click["label"] == "fine"
    refusal = updating.why_not_updatable(watcher.monitor.model)
    if fine and statuses and not refusal:
        answer = _confirm(watcher, click, statuses)
    elif learnt_in and not fine and updating.is_in_force(watcher.run, learnt_in):
        answer += f" {updating.undo(watcher.run, learnt_in, label=click)}"
    else:
        watcher.history.add_label(click, None)
        answer += f" {refusal}" if fine and statuses else ""
    watcher.take_up_updates()
    return answer


def label(watcher: Watcher, machine: str, start: float, end: float, kind: str, said: Label | None) -> str:
    """Label an event, or a warning that has none, or take the label back. Returns what has happened, in words."""
    with watcher.lock:
        watcher.take_up_updates()
        if kind == DRIFT:
            if not -math.inf < start <= end < math.inf:
                raise UsageError("A warning's label needs a start and a later end.")
            before = watcher.history.latest_label(machine, kind)
            learnt_in, statuses = before["version"] if before else None, ["normal", "anomalous"]
        else:
            event = _event(watcher, machine, start, kind)
            end, statuses = min(end, event.episode.end), [kind] * (kind in LEARNABLE)
            learnt_in = event.label.version if event.label else None
        click = {"machine": machine, "kind": kind, "start": start, "end": end, "label": said, "time": time.time()}
        return _keep(watcher, click, learnt_in, statuses)


def drift(history: History, machine: str) -> tuple[float, float] | None:
    """The start and end of the recordings since the machine's trend was last calm, if it is not calm now."""
    calm = "SELECT start FROM recordings WHERE machine = ? AND trend < ? ORDER BY start DESC LIMIT 1"
    since = "SELECT min(start), max(start + seconds) FROM recordings WHERE machine = ? AND start > ?"
    ((start, end),) = history.rows(since, machine, history.value(calm, machine, CALM) or -math.inf)
    return None if start is None else (start, end)


def retire(watcher: Watcher, machine: str, *, retired: bool) -> str:
    """Stop expecting recordings of a machine, or expect them again."""
    with watcher.lock:
        known = {each.id: each.recorded for each in watcher.machines()}
        if machine not in known:
            raise UsageError(f"There is no machine {machine} to retire. The history has {', '.join(known) or 'none'}.")
        others = {name: last for name, last in retirements(watcher.history).items() if name != machine}
        watcher.history.set("retired", json.dumps(others | ({machine: known[machine]} if retired else {})))
        return f"{machine} is {'retired' if retired else 'watched again'}."


def learn_machine(watcher: Watcher, machine: str, until: float) -> str:
    """Make a baseline for a machine that has none, from its recordings up to ``until``."""
    with watcher.lock:
        watcher.take_up_updates()
        if watcher.ids().get(machine, "") is not None:
            raise UsageError(f"{machine} is not waiting for a baseline.")
        waiting = watcher.history.recordings(machine, "start <= ? ORDER BY start", until)
        paths = dict.fromkeys(each.path for each in _spread(watcher, waiting, _MOST_FITTED))
        clips = (each for each in judging.clips_of(watcher.monitor, watcher.root, paths) if not each.clip.problem)
        version = updating.learn(watcher.run, watcher.monitor, clips, machine)
        watcher.take_up_updates()
        return str(version)
