"""From a machine's verdicts to events. One alarm means little; several of a kind close together are an event."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime

from train.baseline.persistence import GAP, Rule
from train.monitor.verdicts import QUIET, Status, Verdict
from train.wording import clock, period

PICTURED = 12  # events that keep their worst clip's feature, so that it can be drawn
Streaks = dict[Status, tuple[int, int]]  # by kind: the alarms so far, and the clips within which the next must come


def count_alarm(streaks: Streaks, status: Status, needed: float) -> int:
    """Move ``streaks`` on by one clip. Returns which alarm of its streak the clip is, or 0 if it is none."""
    alarms = 0 if status in QUIET else streaks.get(status, (0, 0))[0] + 1
    for kind, (count, left) in list(streaks.items()):
        # A changed recorder has its false alarms too. They do not interrupt it, unless they become an event.
        if (kind, status) == ("recorder-changed", "anomalous"):
            left = left + 1 if alarms < needed else 0
        streaks[kind] = count, left - 1
        if left <= 1:
            del streaks[kind]
    if alarms:
        streaks[status] = alarms, GAP + 1
    return alarms


@dataclass(frozen=True)
class Event:
    path: str  # of the recording that it starts in
    start: float  # seconds into that recording
    end: float  # seconds into the recording that it ends in
    worst: Verdict  # its highest-scoring clip, whose ``where`` gives the bands
    kind: Status  # that of all its alarms
    alarms: int
    last_path: str
    started: datetime | None  # None unless it was found in files
    ended: datetime | None

    @property
    def times(self) -> str:
        if self.started and self.ended and (self.last_path != self.path or self.worst.window is None):
            return period(self.started, self.ended)
        return f"{clock(self.start)} to {clock(self.end)}"

    @property
    def place(self) -> str:
        return self.path if self.last_path == self.path else f"{self.path} to {self.last_path}"


class _Series:
    """One machine's clips, across its files for as long as they come in order of time."""

    def __init__(self) -> None:
        self._streaks: Streaks = {}
        self._events: dict[Status, Event] = {}
        self._last: Verdict | None = None

    def follow(self, v: Verdict, needed: float) -> Event | None:
        last, self._last = self._last, v
        goes_on = last and last.recorded and v.recorded and last.recorded <= v.recorded and last.path != v.path
        if not v.window and not goes_on:
            self._streaks = {}
        if (v.window is None and not v.recorded) or not (alarms := count_alarm(self._streaks, v.status, needed)):
            return None
        event = Event(v.path, v.start, v.end, v, v.status, alarms, v.path, v.at(v.start), v.at(v.end))
        if alarms > 1:
            before = self._events[v.status]
            worst = max(before.worst, v, key=lambda each: each.score or 0)
            event = replace(event, path=before.path, start=before.start, started=before.started, worst=worst)
        self._events[v.status] = event
        return event if alarms >= needed else None


class Persistence:
    """Follows each machine's clips. It never looks ahead, so it serves a live stream too."""

    def __init__(self) -> None:
        self._series: dict[tuple[str | None, str | None], _Series] = defaultdict(_Series)

    def follow(self, verdict: Verdict, needed: float) -> Event | None:
        """The event that this verdict completes or prolongs."""
        return self._series[verdict.id, verdict.machine].follow(verdict, needed)

    def mark(self, verdict: Verdict, needed: int) -> Verdict:
        if not (event := self.follow(verdict, needed)):
            return verdict
        if event.started and verdict.recorded and event.path != verdict.path:
            return replace(verdict, event_start=(event.started - verdict.recorded).total_seconds())
        return replace(verdict, event_start=event.start)


class EventLog:
    """Collects the events in verdicts that ``Persistence`` has marked, in the same order."""

    def __init__(self) -> None:
        self._persistence = Persistence()
        self._latest: dict[tuple[str | None, str | None, Status], int] = {}  # positions in ``events``
        self.events: list[Event] = []

    def add(self, verdict: Verdict) -> None:
        if len(self.events) > PICTURED:
            verdict = replace(verdict, value=None)
        key = verdict.id, verdict.machine, verdict.status
        if not (event := self._persistence.follow(verdict, math.inf if verdict.event_start is None else 1)):
            self._latest.pop(key, None)
        elif key in self._latest and event.alarms > 1:
            self.events[self._latest[key]] = event
        else:
            self._latest[key] = len(self.events)
            self.events.append(event)


@dataclass(frozen=True)
class Scores:
    verdicts: list[Verdict]
    events: list[Event]
    rules: dict[str, Rule]  # for each ID that had windows, or enough files for an event

    @property
    def complete(self) -> bool:
        """Whether every clip could be read, and was of a known ID."""
        return all(verdict.status not in ("unreadable", "unknown-id") for verdict in self.verdicts)
