"""Finding new and changed files in the watched folder, at little cost however many old ones it holds.

It polls, because a network share sends no notice of changes. A folder is listed when its modification time changes.
"""

import heapq
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from featstore.audio import kinds
from featstore.audio.files import is_searched, loose_file
from train.plant.history import Stamp

_ACTIVE = 500  # the most recently changed folders are checked at every poll, and as many others in turn
_LOOK_AGAIN = 2.5  # seconds after a change, since a folder's modification time may be as coarse as 2 s
_THOROUGH_SHARE = 0.004  # of the time goes to checking every file, for shares whose folder times do not change
Known = Callable[[str], dict[bytes, Stamp]]  # by folder, the files that have been dealt with


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns


class Scanner:
    """Paths are below the root, with forward slashes. Names that start with ``own`` are the watch's own files."""

    def __init__(self, root: Path, known: Known, own: Path):
        self._root, self._known, self._own = str(root), known, str(own.absolute())
        self._modified: dict[str, int] = {}
        self._real: dict[str, str] = {}  # each folder once, whatever links lead to it
        self._again: dict[str, float] = {}
        self._active: list[str] = []
        self._turns, self._thorough_turns = deque[str](), deque[str]()
        self._credit, self._polled = 0.0, time.monotonic()
        self.empty: set[str] = set()  # folders that await their first file
        self.problems: dict[str, str] = {}  # by folder

    def _is_wanted(self, entry: os.DirEntry[str], unknown: list[str]) -> bool:
        if (kind := kinds.by_name(entry.name)) == "unknown" and not entry.path.startswith(self._own):
            kind = kinds.identify(entry.name, loose_file(entry.name, entry.path).head)
            unknown += [entry.name] * (kind == "unknown")
        return kind not in ("ignored", "document", "unknown")

    def _list(self, folder: str, *, thorough: bool) -> Iterator[tuple[str, Stamp]]:
        """The folder's new files, and those of its new subfolders. If ``thorough``, the changed ones too."""
        location, prefix = f"{self._root}/{folder}", f"{folder}/" * bool(folder)
        known, subfolders, unknown = self._known(folder), [], list[str]()
        self.problems.pop(folder, None)
        self.empty.discard(folder)
        try:
            if self._real.setdefault(os.path.realpath(location), folder) != folder:
                return
            self._modified[folder] = os.stat(location).st_mtime_ns  # noqa: PTH116
            with os.scandir(location) as entries:
                entry = None
                for entry in entries:
                    try:
                        if (before := known.get(os.fsencode(entry.name))) is not None:
                            changed = thorough and stamp_of(entry.stat()) != before
                        elif entry.is_dir():
                            subfolders += [prefix + entry.name] * is_searched(entry.name)
                            continue
                        else:
                            changed = entry.is_file() and self._is_wanted(entry, unknown)
                        if changed:
                            yield prefix + entry.name, stamp_of(entry.stat())
                    except OSError:  # it has just gone, or is a link to nowhere
                        continue
        except OSError as error:
            self._modified[folder] = 0
            if folder and isinstance(error, FileNotFoundError | NotADirectoryError):
                del self._modified[folder]
                self._real = {real: own for real, own in self._real.items() if own != folder}
            else:
                self.problems[folder] = f"{location} cannot be read ({error.strerror})."
            return
        if folder and entry is None:
            self.empty.add(folder)
        if unknown:
            self.problems[folder] = f"{location}/{min(unknown)} is of no known kind, so it was passed over."
        for subfolder in subfolders:
            if subfolder not in self._modified:
                yield from self._list(subfolder, thorough=True)
                if subfolder in self._modified and time.time() - self._modified[subfolder] / 1e9 < _LOOK_AGAIN:
                    self._again[subfolder] = time.monotonic() + _LOOK_AGAIN

    def restart(self) -> None:
        """Make the next poll look at every file."""
        self._modified.clear()

    def _has_changed(self, folder: str) -> bool:
        try:
            return os.stat(f"{self._root}/{folder}").st_mtime_ns != self._modified.get(folder)  # noqa: PTH116
        except OSError:
            return True

    def _next(self, turns: deque[str]) -> str:
        if not turns:
            turns.extend(self._modified)
        return turns.popleft()

    def poll(self) -> Iterator[tuple[str, Stamp]]:
        """The files that are not known as they are now. One may come again until it is."""
        now, first = time.monotonic(), not self._modified
        others = (self._next(self._turns) for _ in range(min(len(self._modified) - len(self._active), _ACTIVE)))
        changed = [""] if first else list(filter(self._has_changed, {*self._active, *others}))
        due = [folder for folder, moment in self._again.items() if moment <= now]
        self._again = {f: t for f, t in self._again.items() if t > now} | dict.fromkeys(changed, now + _LOOK_AGAIN)
        for folder in {*changed, *due}:
            yield from self._list(folder, thorough=first)
        if changed:
            self._active = heapq.nlargest(_ACTIVE, self._modified, self._modified.__getitem__)
        self._credit, self._polled = min(self._credit, 0) + _THOROUGH_SHARE * (now - self._polled), now
        for _ in range(0 if first else len(self._modified)):
            if self._credit > 0:
                started = time.monotonic()
                yield from self._list(self._next(self._thorough_turns), thorough=True)
                self._credit -= time.monotonic() - started
            else:
                break
