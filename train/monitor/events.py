"""From a timeline of windows to events. One alarm means little; several close together are an event."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from train.baseline.persistence import GAP, Rule
from train.monitor.verdicts import Verdict


class Persistence:
    """Follows the windows of one recording after another. It never looks ahead, so it serves a live stream too."""

    def __init__(self) -> None:
        self._last: Verdict | None = None  # the latest alarm
        self._start, self._alarms = 0.0, 0

    def mark(self, verdict: Verdict, needed: int) -> Verdict:
        if not verdict.window:
            self._last = None
        if verdict.window is None or not verdict.alarm:
            return verdict
        last, self._last = self._last, verdict
        if last is None or last.path != verdict.path or verdict.window - (last.window or 0) > GAP + 1:
            self._start, self._alarms = verdict.start, 0
        self._alarms += 1
        return replace(verdict, event_start=self._start) if self._alarms >= needed else verdict


@dataclass(frozen=True)
class Event:
    path: str
    start: float
    end: float
    worst: Verdict  # its ``where`` gives the bands


@dataclass(frozen=True)
class Scores:
    verdicts: list[Verdict]
    events: list[Event]
    rules: dict[str, Rule]  # for each ID that had windows

    @property
    def complete(self) -> bool:
        """Whether every clip could be read, and was of a known ID."""
        return all(verdict.status not in ("unreadable", "unknown-id") for verdict in self.verdicts)


def events_in(verdicts: Iterable[Verdict]) -> list[Event]:
    events: list[Event] = []
    alarms: list[Verdict] = []  # since the last one that was part of an event
    for verdict in (verdict for verdict in verdicts if verdict.alarm):
        alarms.append(verdict)
        if (start := verdict.event_start) is not None:
            members = [alarm for alarm in alarms if alarm.path == verdict.path and alarm.start >= start]
            if events and (events[-1].path, events[-1].start) == (verdict.path, start):
                members.append(events.pop().worst)
            worst = max(members, key=lambda member: (member.status == "anomalous", member.score or 0))
            events.append(Event(verdict.path, start, verdict.end, worst))
            alarms = []
    return events


def clock(seconds: float) -> str:
    """Such as 1:02:03, or 0:00:02.5."""
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes // 60}:{minutes % 60:02d}:{tenths / 10:04.1f}".removesuffix(".0")
