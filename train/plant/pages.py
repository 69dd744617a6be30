"""The dashboard's parts, as HTML."""

import io
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

from featstore import AudioError, Recipe
from featstore.audio.decode import decode
from featstore.audio.files import loose_file
from train.detectors.regions import Region
from train.monitor.verdicts import WORDS, Verdict
from train.plant import judging
from train.plant.feedback import DRIFT, LEARNABLE, drift
from train.plant.health import WARNING
from train.plant.history import History, Recording
from train.plant.machines import Machine, PlantEvent, events_of, printable
from train.report import pictures, spectrograms
from train.report.drawing import Axis, Chart
from train.report.reports import PAGES
from train.wording import date, local, period

RANGES = {"6 hours": 6 * 3600, "day": 86_400, "week": 7 * 86_400, "month": 31 * 86_400, "year": 366 * 86_400}
_LEVELS = Axis("", -1.2, 4.2, [(0, "usual"), (1, "threshold"), (4, "far off")])
_COLUMNS, _SMALL_COLUMNS = 250, 60
_EVENTS_AT_ONCE, _PROBLEMS, _PROBLEMS_FOR = 4, 5, 7 * 86_400


def render(macro: str, *values: Any) -> str:
    return str(getattr(PAGES.get_template("plant.html").module, macro)(*values))


PAGES.filters |= {"date": lambda stamp: date(local(stamp)), "printable": printable}
PAGES.filters["period"] = lambda episode: period(local(episode.start), local(episode.end))


def _columns(history: History, machine: Machine, span: float, count: int) -> tuple[Axis, Any]:
    """The time axis, and per column of it: the start, the mean level and trend, and the share of stops."""
    last = machine.recorded or time.time()
    end = last if time.time() - last > span / 2 else max(time.time(), last)
    query = """
        SELECT min(start), avg(min(level, 4)), avg(trend), avg(status = 'off') FROM recordings
        WHERE machine = ? AND start BETWEEN ? AND ? AND status != 'unknown-id' GROUP BY CAST(start / ? AS INTEGER)"""
    rows = history.rows(query, machine.id, end - span, end, span / count)
    return Axis.dates(end - span, end), np.array(list(map(tuple, rows)), float).reshape(-1, 4).T


def _first_span(history: History, machine: Machine) -> str:
    """A week, unless all the machine's recordings fit into less."""
    age = time.time() - (history.value("SELECT min(start) FROM recordings WHERE machine = ?", machine.id) or 0)
    return next((name for name in ("6 hours", "day") if 0 <= age <= RANGES[name]), "week")


def _small_trend(history: History, machine: Machine) -> Chart:
    x, (starts, _, trends, _) = _columns(history, machine, RANGES[_first_span(history, machine)], _SMALL_COLUMNS)
    chart = Chart("The trend over up to a week", x, Axis("", -0.7, 2.1))
    chart.line([x.low, x.high], WARNING, "off", shape="dashed")
    chart.line(starts, trends, machine.state)
    return chart


def _trend(history: History, machine: Machine, span: float) -> Chart:
    x, (starts, levels, trends, stops) = _columns(history, machine, span, _COLUMNS)
    chart = Chart("The recordings' levels and their trend", x, _LEVELS, 200)
    step = np.median(np.diff(starts)) if len(starts) > 1 else 0
    chart.spans(starts[stops > 0.5, None] + [0, step], "off", "off")
    events = [each for each, *_ in history.events(machine.id, 'events."end" >= ? AND events.start <= ?', x.low, x.high)]
    for kind, words in WORDS.items():
        chart.spans(
            [(each.start, each.end) for each in events if each.kind == kind], kind, f"event: {words.title.lower()}"
        )
    chart.line([x.low, x.high], 1, "ink", shape="dashed")
    which = "a recording" if step > 1.5 * span / _COLUMNS else "recordings, averaged"
    chart.dots(starts[levels <= 1], levels[levels <= 1], "normal", which)
    chart.dots(starts[levels > 1], levels[levels > 1], "anomalous", "above the threshold")
    chart.line(starts, trends, "ink", "trend")
    return chart


def _bad_files(history: History, machine: Machine, most: int) -> list[Recording]:
    since = (machine.recorded or 0) - _PROBLEMS_FOR
    query = "SELECT * FROM recordings INDEXED BY problems WHERE machine = ? AND problem IS NOT NULL AND start > ?"
    return list(map(Recording.of, history.rows(f"{query} ORDER BY start DESC LIMIT ?", machine.id, since, most)))


def _latest_event(history: History, machine: Machine) -> list[PlantEvent]:
    return events_of(history, machine.id, "1 ORDER BY events.start DESC LIMIT 1")


def plant(history: History, machines: list[Machine], notes: list[str]) -> str:
    rows = [
        (
            each,
            _small_trend(history, each),
            _latest_event(history, each) if each.state == "alarm" else [],
            _bad_files(history, each, 1),
        )
        for each in machines
    ]
    return render("plant", rows, notes)


def machine(history: History, shown: Machine, notes: list[str], span: str | None, refusal: str | None) -> str:
    span = span or _first_span(history, shown)
    waiting = "SELECT count(*) FROM recordings WHERE machine = ? AND status = 'unknown-id'"
    count = history.value(waiting, shown.id) if shown.state == "learning" else 0
    chart, problems = _trend(history, shown, RANGES[span]), _bad_files(history, shown, _PROBLEMS)
    mark = [(each.episode.start, each.episode.alarms, each.label) for each in _latest_event(history, shown)]
    raised = drift(history, shown.id) if shown.state == "warning" else None
    said = history.latest_label(shown.id, DRIFT)
    return render("machine", shown, notes, chart, RANGES, span, problems, count, refusal, repr(mark), raised, said)


class Sound(NamedTuple):
    """One clip of a watched recording."""

    recording: Recording
    number: int

    def _read(self, root: Path, recipe: Recipe) -> tuple[spectrograms.Recording, Verdict]:
        clip, parts = self.recording.clips[self.number], []
        for piece in decode([loose_file("", str(root / self.recording.path))]):
            if piece.start + len(piece.samples) > clip.start * piece.sr:
                parts.append(piece)
            if piece.start + len(piece.samples) >= clip.end * piece.sr:
                break
        samples, sr = np.concatenate([piece.samples for piece in parts]), parts[0].sr
        verdict = Verdict("", None, clip.start, clip.end, None, clip.status, where=[Region(**r) for r in clip.where])
        return spectrograms.Recording(samples, sr, recipe, parts[0].start / sr), verdict

    def wav(self, root: Path, recipe: Recipe) -> bytes:
        audio, verdict = self._read(root, recipe)
        soundfile.write(file := io.BytesIO(), audio.mono(verdict).clip(-1, 1), audio.sr, "PCM_16", format="WAV")
        return file.getvalue()

    def levels(self, root: Path, recipe: Recipe) -> tuple[Any, Recipe, list[Region]]:
        audio, verdict = self._read(root, recipe)
        return audio.levels(verdict)


def sound(history: History, root: Path, machine: str, start: float, name: str, number: int) -> Sound | None:
    """Only a clip that was judged, and whose file is still the same, can be heard or seen."""
    found = history.recording(machine, start, name)
    if (
        found
        and 0 <= number < len(found.clips)
        and found.clips[number].end
        and judging.is_unchanged(history, root, found)
    ):
        return Sound(found, number)
    return None


def _normal_sound(history: History, root: Path, event: PlantEvent) -> Sound | None:
    """A typical clip from before the trend rose, or else from after the event."""
    for side, order in (("<", "DESC"), (">", "ASC")):
        typical = f"start {side} ? AND level < 0.4 AND trend < 0.4 AND status != 'off' ORDER BY start {order} LIMIT 20"
        for each in history.recordings(event.machine, typical, event.episode.start):
            numbers = (number for number, clip in enumerate(each.clips) if clip.status == "normal")
            if found := sound(history, root, *each[:3], next(numbers, -1)):
                return found
    return None


def _pictures(sounds: dict[str, Sound], root: Path, recipe: Recipe) -> list[Chart]:
    try:
        levels = {title: each.levels(root, recipe) for title, each in sounds.items()}
    except AudioError:  # the file has gone just now
        return []
    _, drawn, where = next(iter(levels.values()))
    starts = [each.recording.clips[each.number].start for each in sounds.values()]
    return pictures.side_by_side({title: each[0] for title, each in levels.items()}, drawn, starts, where)


def events(history: History, root: Path, recipe: Recipe, name: str, before: float) -> str:
    found = events_of(history, name, "events.start < ? ORDER BY events.start DESC LIMIT ?", before, _EVENTS_AT_ONCE + 1)
    shown = []
    for event in found[:_EVENTS_AT_ONCE]:
        sounds = {}
        if own := sound(history, root, name, *event.episode.worst):
            sounds = {f"This event, {date(local(own.recording.start))}": own}
            if normal := _normal_sound(history, root, event):
                sounds[f"Normal, {date(local(normal.recording.start))}"] = normal
        charts = _pictures(sounds, root, recipe) if sounds else []
        shown.append((event, list(zip(charts, sounds.values(), strict=False)), event.episode.kind in LEARNABLE))
    return render("events", shown, found[_EVENTS_AT_ONCE - 1].episode.start if found[_EVENTS_AT_ONCE:] else None)
