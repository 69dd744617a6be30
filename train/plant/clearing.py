"""Ending a machine's warning or alarm at once, when a new version of the run explains it."""

from collections.abc import Sequence
from pathlib import Path

from train.monitor.monitoring import Monitor
from train.plant import judging
from train.plant.health import is_calm
from train.plant.history import History
from train.runs.versions import Version

_RECHECKED = 16  # recordings: about as many as an alarm outlasts its cause
_LATEST = "ORDER BY start DESC, name DESC LIMIT ?"


def _explains(history: History, monitor: Monitor, root: Path, machine: str, id_: str, needed: int) -> bool:
    """Whether the latest recordings were not calm as they were judged, and are so now."""
    latest = history.recordings(machine, f"status != 'off' {_LATEST}", _RECHECKED)[::-1]
    there = [each for each in latest if judging.is_unchanged(history, root, each)]
    if not there or is_calm([clip for each in there for clip in each.clips], needed):
        return False
    again, failed = judging.verdicts_by_path(monitor, root, {each.path: id_ for each in there})
    return not failed and is_calm([clip for each in there for clip in again[each.path].clips], needed)


def clear(
    history: History, monitor: Monitor, root: Path, machine: str, id_: str, needed: int, new: Sequence[Version]
) -> list[float]:
    """Mark where a machine starts afresh after the ``new`` versions. Returns the starts of the rows that changed."""
    undone = [version.undoes for version in new if version.undoes]
    changed = [start for number in undone for start in history.unmark_afresh(machine, number)]
    own = [version for version in new if id_ in version.clips and version.number not in undone]
    replaced = any(version.action == "replace" for version in own)
    if replaced or (own and _explains(history, monitor, root, machine, id_, needed)):
        for last in history.recordings(machine, f"1 {_LATEST}", 1):
            history.mark_afresh(last, own[-1].number)
            changed.append(last.start)
    return changed
