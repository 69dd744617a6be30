"""From the files that have arrived to rows of the history."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from itertools import chain, groupby, tee
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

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


class Verdicts(NamedTuple):
    content: str | None  # a hash of the audio
    clips: list[Judged]


def _verdicts(monitor: Monitor, root: Path, ids: dict[str, str | None]) -> dict[str, Verdicts]:
    one, other = tee(clips_of(monitor, root, ids))
    pairs = zip(one, monitor.verdicts(other, warn=False), strict=True)
    kept = ((verdict.path, each.clip.source, _kept(verdict)) for each, verdict in pairs)
    files = ((path, list(own)) for path, own in groupby(kept, itemgetter(0)))
    return {path: Verdicts(own[-1][1], [clip for *_, clip in own]) for path, own in files}


def verdicts_by_path(
    monitor: Monitor, root: Path, ids: dict[str, str | None]
) -> tuple[dict[str, Verdicts], dict[str, str]]:
    """The files' verdicts. And for each file that cannot be read for now, the reason."""
    found, failed = dict[str, Verdicts](), dict[str, str]()
    with suppress(Exception):  # whatever one file does to a decoder, the others are judged below
        found = _verdicts(monitor, root, ids)
    for path, id_ in ids.items():
        if found.get(path) and found[path].clips[-1].status != "unreadable":
            continue
        found.pop(path, None)
        try:  # a share that failed for a moment must not make a recording unreadable for good
            with (root / path).open("rb") as file:
                while file.read(1 << 20):
                    pass
            found |= _verdicts(monitor, root, {path: id_})
        except Exception as error:
            failed[path] = getattr(error, "strerror", None) or repr(error)
    return found, failed


def recording(arrival: Arrival, verdicts: Verdicts | None, version: int) -> Recording:
    """A file of a machine that has no baseline is noted without verdicts."""
    content, clips = verdicts or (None, [Judged(0, 0, "unknown-id")])
    seconds, start, path = max(clip.end for clip in clips), arrival.start, arrival.path
    problems = [clip.remark for clip in clips if clip.status == "unreadable"]
    problem = problems[0] if problems else arrival.doubt and f"the name {arrival.doubt}"
    if start > time.time() + AHEAD:
        problem = problem or "it is dated in the future. Check the recorder's clock"
    heard = min(start + seconds, time.time())
    return Recording(arrival.machine, start, printable(path), path, seconds, heard, content, version, problem, clips)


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
