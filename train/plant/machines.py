"""Which machine a watched file is of, and what state each machine is in."""

import json
import math
import sqlite3
import time
from dataclasses import dataclass, field, replace
from itertools import pairwise
from statistics import median
from typing import Any, Literal, get_args

from featstore.internal.names import DEFAULT_ID
from train.clips.ids import UNKNOWN, Ids, without_dates
from train.monitor.verdicts import WORDS, Status
from train.plant.health import Episode, Health, Judged
from train.plant.history import History, Label
from train.wording import date, duration, local

State = Literal["alarm", "warning", "no-data", "learning", "ok", "off"]  # the worst first
_DEAF: tuple[Status, ...] = ("silent", "unreadable", "too-short")
_LEAST_PATIENCE, _UNKNOWN_PATIENCE = 300, 86_400  # seconds
AHEAD = 86_400  # seconds; more than time zones explain
_GAPS, _HABIT = 2000, 3  # a pause that came this often among that many recordings is the recorder's habit


def printable(name: str) -> str:
    """A file's name need not be valid text."""
    return name.encode(errors="replace").decode()


class Names:
    """``added`` are the IDs that updates have added to the run."""

    def __init__(self, ids: Ids, root: str, added: set[str]):
        fitted = [name for name in ids.names if name not in added]
        self._ids, self._root, self._only = ids, root, fitted[0] if len(fitted) == 1 else None

    def machine(self, path: str) -> str:
        """The ID that the path names, or else its folder. Files in the root itself are of the run's only ID."""
        name, index = self._ids.named_in(path)
        if index != UNKNOWN:
            return self._ids.names[index]
        if folder := "/".join(without_dates(path.split("/")[:-1])) or name:
            return printable(folder)
        index = self._ids.named_in(f"{self._root}/")[1]
        return self._ids.names[index] if index != UNKNOWN else self._only or printable(self._root.rpartition("/")[2])

    def id(self, machine: str, subfolders: set[str]) -> str | None:
        """A run that was fitted on one unnamed machine judges every subfolder, unless one bears its ID."""
        if machine in self._ids.names:
            return machine
        return DEFAULT_ID if self._only == DEFAULT_ID and DEFAULT_ID not in subfolders else None


@dataclass(frozen=True)
class PlantEvent:
    machine: str
    episode: Episode
    worst: Judged
    path: str  # of the worst clip's recording, below the watched folder
    version: int  # of the run that judged it
    label: Label | None

    def as_dict(self) -> dict[str, Any]:
        event = self.episode
        times = {"start": local(event.start).isoformat(), "end": local(event.end).isoformat()}
        about = {"path": printable(self.path), "version": self.version, "label": self.label and self.label.said}
        return times | {"kind": event.kind, "alarms": event.alarms, "remark": self.worst.remark} | about


def events_of(
    history: History, machine: str, condition: str = "1 ORDER BY events.start", *values: Any
) -> list[PlantEvent]:
    found = []
    for episode, label in history.events(machine, condition, *values):
        start, name, number = episode.worst
        if worst := history.recording(machine, start, name):
            found.append(PlantEvent(machine, episode, worst.clips[number], worst.path, worst.version, label))
    return found


@dataclass(frozen=True)
class Machine:
    id: str  # its name: the subfolder
    state: State
    reason: str
    trend: float
    score: float | None  # of its last recording
    recorded: float | None  # the start of that, in seconds since 1970
    events: list[PlantEvent] = field(default_factory=list)  # oldest first
    retired: bool = False

    def as_dict(self) -> dict[str, Any]:
        last = None if self.recorded is None else local(self.recorded).isoformat()
        own = {name: getattr(self, name) for name in ("id", "state", "reason", "trend", "score")}
        return own | {"last_recording": last, "events": [event.as_dict() for event in self.events]}


def _signs_of_life(history: History, machine: str) -> list[float]:
    """When the recorder was last known to work, oldest first.

    Its clock may be wrong, so a recording counts from its arrival. But one that came after a later one is a delayed
    copy, and counts from its own end. The order in which the watch judged them plays no part.
    """
    query = "SELECT heard, start + seconds FROM recordings WHERE machine = ? ORDER BY start DESC, name DESC LIMIT ?"
    times, first = [], math.inf
    for heard, end in history.rows(query, machine, _GAPS):
        times.append(heard if heard <= first else min(heard, end))
        first = min(first, heard)
    return sorted(times)


def note_latest(history: History, machine: str) -> None:
    """Bring a machine's row up to date with its recordings."""
    query = """SELECT rowid, start, score, health FROM recordings WHERE machine = ? AND start < ?
        ORDER BY start DESC, name DESC LIMIT 1"""
    # Once a recorder's clock has been put right, what it had dated in the future is no longer the latest.
    latest = [row for limit in (time.time() + AHEAD, math.inf) for row in history.rows(query, machine, limit)]
    heard = _signs_of_life(history, machine)
    gaps = sorted(b - a for a, b in pairwise(heard))
    habit = 1.25 * gaps[-_HABIT] if len(gaps) >= _HABIT else 0
    patience = max(3 * median(gaps), habit, _LEAST_PATIENCE) if gaps else _UNKNOWN_PATIENCE
    for _, start, score, health in sorted(map(tuple, latest))[-1:]:
        update = "UPDATE machines SET recorded = ?, heard = ?, patience = ?, score = ?, health = ? WHERE name = ?"
        history.rows(update, start, heard[-1], patience, score, health, machine)


def retirements(history: History) -> dict[str, float | None]:
    """By machine, the start of what was its last recording when the user retired it."""
    return dict(json.loads(history.setting("retired") or "{}"))


def _state(row: sqlite3.Row, health: Health, stale_after: float | None) -> tuple[State, str]:
    if row["id"] is None:
        return "learning", "It has no baseline yet, so its recordings wait."
    if row["heard"] is None:
        return "no-data", "No recording has arrived yet."
    before = f" It was in {health.condition} before." * (health.condition != "ok")
    if (silence := time.time() - row["heard"]) > (stale_after or row["patience"]):
        last = date(local(row["recorded"]))
        return "no-data", f"Nothing has arrived for {duration(silence)}. The last recording is of {last}.{before}"
    if deaf := next((kind for kind in _DEAF if kind in health.events), None):
        return "no-data", WORDS[deaf].meaning + before
    stopped = " It is not running now." * health.stopped
    if health.condition == "alarm":
        return "alarm", "It sounds clearly different from usual." + stopped
    if health.condition == "warning":
        return "warning", "Its sound has moved away from usual." + stopped
    if "recorder-changed" in health.events:
        return "warning", WORDS["recorder-changed"].meaning
    return ("off", WORDS["off"].meaning) if health.stopped else ("ok", WORDS["normal"].meaning)


def overview(history: History, stale_after: float | None) -> list[Machine]:
    """Every machine without its events, the worst first."""
    machines, retired = [], retirements(history)
    for row in history.rows("SELECT * FROM machines"):
        health, name = Health.loads(row["health"]), row["name"]
        machine = Machine(name, *_state(row, health, stale_after), health.trend, row["score"], row["recorded"])
        if (name, row["recorded"]) in retired.items():
            machine = replace(machine, state="off", reason="It is retired, until it sends a recording.", retired=True)
        machines.append(machine)
    order = get_args(State)
    # Among healthy machines the trend is noise, and they would keep changing places.
    return sorted(machines, key=lambda m: (order.index(m.state), -m.trend * (m.state in order[:3]), m.retired, m.id))
