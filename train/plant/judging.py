"""From the files that have arrived to rows of the history."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import chain, groupby, tee
from pathlib import Path

from featstore.audio import kinds
from featstore.audio.files import AudioFile, loose_file
from train.monitor.monitoring import Identified, Monitor
from train.monitor.verdicts import Verdict
from train.plant.arrivals import Arrival
from train.plant.health import Judged
from train.plant.history import History, Recording
from train.plant.machines import AHEAD, printable
from train.plant.scanning import stamp_of


def _kept(verdict: Verdict) -> Judged:
    score, level = (None if value is None else float(f"{value:.5g}") for value in (verdict.score, verdict.level))
    where = [asdict(region) for region in verdict.where]
    return Judged(verdict.start, verdict.end, verdict.status, score, level, verdict.remark * verdict.alarm, where)


def _source(root: Path, path: str) -> tuple[str, AudioFile | str]:
    kind = kinds.by_name(path.rpartition("/")[2])
    problem = "is an archive, which a watch does not look into. Unpack it" if kind in ("zip", "archive") else None
    return path, problem or kinds.UNSUPPORTED.get(kind) or loose_file(path, str(root / path))


def clips_of(monitor: Monitor, root: Path, ids: dict[str, str | None]) -> Iterator[Identified]:
    """The clips of the files that ``ids`` has as its keys."""
    clips = monitor.extractor.read([_source(root, path) for path in ids])
    return (monitor.identify(clip, ids[clip.path]) for clip in clips)


def verdicts_by_path(
    monitor: Monitor, root: Path, ids: dict[str, str | None]
) -> dict[str, tuple[str | None, list[Judged]]]:
    """By path, a hash of the audio and the verdicts."""
    try:
        one, other = tee(clips_of(monitor, root, ids))
        pairs = (
            (each.clip.source, verdict.path, _kept(verdict))
            for each, verdict in zip(one, monitor.verdicts(other), strict=True)
        )
        files = ((path, list(own)) for path, own in groupby(pairs, lambda pair: pair[1]))
        return {path: (own[-1][0], [clip for *_, clip in own]) for path, own in files}
    except Exception as error:  # whatever one file does to a decoder, the others are judged
        if len(ids) > 1:
            return {path: verdicts_by_path(monitor, root, {path: id_})[path] for path, id_ in ids.items()}
        return {
            path: (None, [Judged(0, 0, "unreadable", remark=f"the recording cannot be read ({error})")]) for path in ids
        }


def judge(
    monitor: Monitor, root: Path, arrivals: Sequence[Arrival], ids: dict[str, str | None]
) -> Iterator[tuple[Arrival, Recording]]:
    """``ids`` are by machine. The files of one that has no baseline are noted, and not read."""
    judged = verdicts_by_path(monitor, root, {each.path: ids[each.machine] for each in arrivals if ids[each.machine]})
    for each in arrivals:
        content, clips = judged.get(each.path, (None, [Judged(0, 0, "unknown-id")]))
        seconds, name = max(clip.end for clip in clips), printable(each.path)
        problems = [clip.remark for clip in clips if clip.status == "unreadable"]
        problem = problems[0] if problems else each.doubt and f"the name {each.doubt}"
        if each.start > time.time() + AHEAD:
            problem = problem or "it is dated in the future. Check the recorder's clock"
        heard, version = min(each.start + seconds, time.time()), monitor.model.version
        yield (
            each,
            Recording(each.machine, each.start, name, each.path, seconds, heard, content, version, problem, clips),
        )


def keep(history: History, root: Path, arrival: Arrival, new: Recording) -> list[float]:
    """Put a recording into the history, unless it is there. Returns the starts of the rows that have changed."""
    before, here = history.file(new.path), []
    if before:
        here = history.recordings(new.machine, "start = ? AND path = ?", before["start"], os.fsencode(new.path))
    moved = (
        each for each in history.recordings(new.machine, "start = ?", new.start) if not (root / each.path).exists()
    )
    if same := next((each for each in chain(here, moved) if new.content and each.content == new.content), None):
        history.note_file(new.path, arrival.stamp, arrival.head, same.start)
        history.move(same, new.path)
        return []
    grown = before and before["head"] in (None, arrival.head)
    replaced = [old for old in here if old.start == new.start or (grown and old.seconds < new.seconds)]
    for old in replaced:
        history.remove(old)
    history.note_file(new.path, arrival.stamp, arrival.head, new.start)
    history.add(new)
    return [new.start, *(old.start for old in replaced)]


def is_unchanged(history: History, root: Path, recording: Recording) -> bool:
    """Whether the file is still there, and is the one that was judged. Recorders overwrite and delete old ones."""
    if not (row := history.file(recording.path)) or row["start"] != recording.start:
        return False
    try:
        return stamp_of((root / recording.path).stat()) == (row["size"], row["modified"])
    except OSError:
        return False
