"""From a timeline of windows to events. One alarm means little; several of a kind close together are an event."""

import math
from dataclasses import dataclass, replace

from train.baseline.persistence import GAP, Rule
from train.monitor.verdicts import Status, Verdict
from train.wording import clock

PICTURED = 12  # events that keep their worst window's feature, so that it can be drawn


@dataclass(frozen=True)
class Event:
    path: str
    start: float
    end: float
    worst: Verdict  # its highest-scoring window, whose ``where`` gives the bands
    kind: Status  # that of all its alarms
    alarms: int

    @property
    def times(self) -> str:
        return f"{clock(self.start)} to {clock(self.end)}"


class Persistence:
    """Follows the windows of one recording after another. It never looks ahead, so it serves a live stream too."""

    def __init__(self) -> None:
        self._open: dict[Status, tuple[Event, int]] = {}  # each kind's alarms so far, and the window that ends them

    def follow(self, verdict: Verdict, needed: float) -> Event | None:
        """The event that this verdict completes or prolongs."""
        if not verdict.window:
            self._open = {}
        if verdict.window is None or not verdict.alarm:
            return None
        kind, event = verdict.status, Event(verdict.path, verdict.start, verdict.end, verdict, verdict.status, 1)
        before, ended = self._open.get(kind, (event, 0))
        if verdict.window < ended and before.path == verdict.path:
            worst = max(before.worst, verdict, key=lambda each: each.score or 0)
            event = replace(before, end=verdict.end, worst=worst, alarms=before.alarms + 1)
        self._open[kind] = event, verdict.window + GAP + 2
        # A changed recorder has its false alarms too. They do not interrupt it, unless they become an event.
        if kind == "anomalous" and (recorder := self._open.get("recorder-changed")):
            self._open["recorder-changed"] = recorder[0], recorder[1] + 1 if event.alarms < needed else 0
        return event if event.alarms >= needed else None

    def mark(self, verdict: Verdict, needed: int) -> Verdict:
        event = self.follow(verdict, needed)
        return replace(verdict, event_start=event.start) if event else verdict


class EventLog:
    """Collects the events in verdicts that ``Persistence`` has marked."""

    def __init__(self) -> None:
        self._persistence, self._recording = Persistence(), 0
        self._events: dict[tuple[int, str, float, Status], Event] = {}

    def add(self, verdict: Verdict) -> None:
        self._recording += not verdict.window
        if len(self._events) > PICTURED:
            verdict = replace(verdict, value=None)
        if event := self._persistence.follow(verdict, math.inf if verdict.event_start is None else 1):
            self._events[self._recording, event.path, event.start, event.kind] = event

    @property
    def events(self) -> list[Event]:
        return list(self._events.values())


@dataclass(frozen=True)
class Scores:
    verdicts: list[Verdict]
    events: list[Event]
    rules: dict[str, Rule]  # for each ID that had windows

    @property
    def complete(self) -> bool:
        """Whether every clip could be read, and was of a known ID."""
        return all(verdict.status not in ("unreadable", "unknown-id") for verdict in self.verdicts)
