"""From a timeline of windows to events. One alarm means little; several close together are an event."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

from train.monitor.verdicts import Verdict

_GAP = 1  # normal windows that an event may bridge
_TOLERATED = 0.2  # false events per hour, by default


class Rule(NamedTuple):
    alarms: int  # that make an event
    false_events_per_hour: float  # if a healthy machine's windows are independent

    def __str__(self) -> str:
        return (
            f"an event is {self.alarms} alarm(s) with at most one normal window between each; "
            f"expect {self.false_events_per_hour:.2g} false events per hour"
        )


def rule_for(false_alarm: float, window_seconds: float, alarms: int | None = None) -> Rule:
    """By default the fewest alarms that keep false events rare."""
    lull = (1 - false_alarm) ** (_GAP + 1)  # the chance of enough normal windows to end an event

    def rule(needed: int) -> Rule:
        return Rule(needed, 3600 / window_seconds * lull * false_alarm * (1 - lull) ** (needed - 1))

    return rule(alarms) if alarms else next(r for r in map(rule, count(2)) if r.false_events_per_hour <= _TOLERATED)


class Persistence:
    """Follows the windows of one recording after another. It never looks ahead, so it serves a live stream too."""

    def __init__(self) -> None:
        self._last: Verdict | None = None  # the latest alarm
        self._start, self._alarms = 0.0, 0

    def mark(self, verdict: Verdict, needed: int) -> Verdict:
        if not verdict.window:
            self._last = None
        if verdict.window is None or not verdict.anomalous:
            return verdict
        last, self._last = self._last, verdict
        if last is None or last.path != verdict.path or verdict.window - (last.window or 0) > _GAP + 1:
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
    for verdict in (verdict for verdict in verdicts if verdict.anomalous):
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
