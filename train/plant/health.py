"""From a machine's verdicts, in order of time, to its trend, its events and its condition.

A level is a score on a common scale: 0 for a typical healthy clip, and 1 at the threshold.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal, NamedTuple, Self

from train.monitor.events import Streaks, count_alarm
from train.monitor.verdicts import Status

Condition = Literal["ok", "warning", "alarm"]
_CONDITIONS: tuple[Condition, ...] = ("ok", "warning", "alarm")
_SMOOTHING = 1 / 8  # the weight of a new recording in the trend
_LOWEST, _HIGHEST = -1, 2  # the levels that the trend follows, so that one bang hardly moves it
WARNING, _ALARM, CALM = 0.8, 1.3, 0.5  # trends
_SEVERE, _MOST_SEVERE = 2.5, 4  # an event's mean level that is an alarm at once, and what one clip can add to it
_CALM_FOR = 6  # recordings, before a warning or an alarm ends


class Judged(NamedTuple):
    """What the history keeps of a verdict."""

    start: float
    end: float
    status: Status
    score: float | None = None
    level: float | None = None
    remark: str = ""
    where: Sequence[dict[str, Any]] = ()


class Episode(NamedTuple):
    """Alarms of one kind in a row. Times are seconds since 1970."""

    kind: Status
    start: float
    end: float
    alarms: int
    total: float  # of their levels
    peak: float
    worst: tuple[float, str, int]  # the recording's start and name, and the clip's number in it


def is_calm(clips: Sequence[Judged], needed: int) -> bool:
    """Whether these clips, in order, hold no event and would leave the trend low."""
    streaks: Streaks = {}
    levels = [clip.level for clip in clips if clip.level is not None]
    return all(count_alarm(streaks, clip.status, needed) < needed for clip in clips) and fmean(levels or [0]) < CALM


@dataclass
class Health:
    """All that is needed to go on after a recording."""

    trend: float = 0
    condition: Condition = "ok"
    calm: int = 0  # recordings in a row with a low trend and no event
    stopped: bool = False
    streaks: Streaks = field(default_factory=dict)
    episodes: dict[Status, Episode] = field(default_factory=dict)  # one for each streak
    events: list[Status] = field(default_factory=list)  # the kinds of those that are long enough

    def dumps(self) -> str:
        return json.dumps(list(vars(self).values()), separators=(",", ":"))

    @classmethod
    def loads(cls, text: str | None) -> Self:
        self = cls(*json.loads(text or "[]"))
        self.episodes = {kind: Episode(*each) for kind, each in self.episodes.items()}
        return self

    def _count(self, recording: tuple[float, str], number: int, clip: Judged, needed: int) -> Episode | None:
        alarms, level, start = count_alarm(self.streaks, clip.status, needed), clip.level or 0, recording[0]
        if alarms:
            new = Episode(
                clip.status,
                start + clip.start,
                start + clip.end,
                alarms,
                min(level, _MOST_SEVERE),
                level,
                (*recording, number),
            )
            if alarms > 1:
                old = self.episodes[clip.status]
                best = old if old.peak > level else new
                new = best._replace(start=old.start, end=new.end, alarms=alarms, total=round(old.total + new.total, 2))
            self.episodes[clip.status] = new
        self.episodes = {kind: each for kind, each in self.episodes.items() if kind in self.streaks}
        self.events = [kind for kind, each in self.episodes.items() if each.alarms >= needed]
        return self.episodes[clip.status] if alarms >= needed else None

    def follow(self, recording: tuple[float, str], clips: Sequence[Judged], needed: int) -> list[Episode]:
        """Take in a recording, given its start and name. Returns the events that it starts or prolongs.

        Only a running machine's own sound moves the trend and the condition, so a stop never clears an alarm.
        """
        found = (self._count(recording, number, clip, needed) for number, clip in enumerate(clips))
        events = list({(each.kind, each.start): each for each in found if each}.values())
        self.stopped = clips[-1].status == "off"
        if levels := [min(max(clip.level, _LOWEST), _HIGHEST) for clip in clips if clip.level is not None]:
            self.trend = round(self.trend + _SMOOTHING * (fmean(levels) - self.trend), 3)
            faults = [each for each in events if each.kind == "anomalous"]
            severe = self.trend >= _ALARM or any(each.total >= _SEVERE * each.alarms for each in faults)
            now: Condition = "alarm" if faults and severe else "warning" if self.trend >= WARNING else "ok"
            self.calm = min(self.calm + 1, _CALM_FOR) if now == "ok" and self.trend < CALM else 0
            self.condition = "ok" if self.calm == _CALM_FOR else max(now, self.condition, key=_CONDITIONS.index)
        return events
