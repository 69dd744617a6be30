"""The watch itself: one step finds what has arrived, judges some of it, and announces what has changed."""

import logging
import os
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from featstore import AudioError, UsageError
from featstore.audio.times import DateOrder
from featstore.internal.paths import is_gone
from train.monitor.monitoring import load
from train.plant import judging
from train.plant.arrivals import ABANDONED, SETTLED, Arrival, Arrivals, looks_unfinished
from train.plant.clearing import clear
from train.plant.history import History, Recording
from train.plant.machines import Machine, Names, note_latest, overview, printable
from train.plant.notifying import Target, announce, welcome
from train.plant.scanning import Scanner, stamp_of
from train.runs import versions

log = logging.getLogger(__name__)
_FILES_AT_ONCE, _BYTES_AT_ONCE = 128, 1 << 27
_DAY = 86_400  # seconds
_COMPARED, _SHORT = 10, 0.9  # a recording is short if it is under this share of each of that many before it


class Watcher:
    """Whoever uses ``monitor`` or ``history`` from another thread holds ``lock``."""

    def __init__(
        self,
        run: Path,
        root: Path,
        history: History,
        targets: Sequence[Target],
        *,
        persist: int | None,
        stale_after: float | None,
        date_order: DateOrder | None,
        model: object = None,
        feature: object,
        device: str,
        once: bool,
        keep_days: float | None = None,
    ):
        self.run, self.root, self.history, self.targets, self.stale_after = run, root, history, targets, stale_after
        self._load = partial(
            load, run, model=model, feature=feature, persist=persist, date_order=date_order, device=device
        )
        self.monitor, self.lock, self._once = self._load(), threading.Lock(), once
        _ = self.monitor.extractor  # a feature whose code is missing must stop the watch, not make files unreadable
        self._keep_days = keep_days
        self.scored = 0  # recordings newly judged
        self._failure: str | None = None  # why the last step failed
        self._unread: dict[str, str] = {}  # by path, why it could not be read for now
        self._name_machines()
        self._scanner = Scanner(root, history.files_in, history.path)
        self.arrivals = Arrivals(root, lambda path: self._names.machine(path), date_order)
        self._check_folder()
        self._began = history.setting("began") or 0  # the files from before the first start have not just come
        welcome(history, targets)

    def _check_folder(self) -> None:
        before = self.history.setting("folder")
        if before != (own := os.fsencode(self.root)):
            if before and Path(os.fsdecode(before)).is_dir() and not self.root.samefile(os.fsdecode(before)):
                raise UsageError(
                    f"{self.history.path} is the history of {os.fsdecode(before)}. Give another --history."
                )
            with self.history.transaction():
                self.history.set("folder", own)
                if not before:
                    self.history.set("began", time.time())

    def _name_machines(self) -> None:
        updates = versions.in_force(versions.versions(self.run))
        added = {name for each in updates if each.action == "add" or each.copies for name in each.clips}
        self._names = Names(self.monitor.model.ids, self.root.as_posix(), added)

    def needed(self, id_: str | None) -> int:
        """The alarms that make an event."""
        return rule.alarms if (rule := self.monitor.rule(id_)) else 1

    def ids(self) -> dict[str, str | None]:
        """By machine, the ID that it is judged as."""
        return {row["name"]: row["id"] for row in self.history.rows("SELECT name, id FROM machines")}

    def _register(self, found: set[str]) -> dict[str, str | None]:
        """Add new machines, and let those that now have a baseline be judged."""
        before = self.ids()
        names = found | before.keys()
        ids = {name: self._names.id(name, names) for name in names}
        for name, id_ in ids.items() - before.items():
            with self.history.transaction():
                self.history.rows("INSERT OR IGNORE INTO machines (name) VALUES (?)", name)
                self.history.rows("UPDATE machines SET id = ? WHERE name = ?", id_, name)
                if id_ and name in before:
                    self.history.forget_unjudged(name)
                    self._scanner.restart()
        return ids

    def _replay(self, machine: str, starts: Sequence[float], id_: str | None) -> None:
        self.history.replay(machine, min(starts), max(starts), self.needed(id_))
        note_latest(self.history, machine)

    def take_up_updates(self) -> None:
        """Go on with the run's latest version."""
        if versions.latest_number(self.run) != self.monitor.model.version:
            extractor, self.monitor = self.monitor.extractor, self._load()
            self.monitor.extractor = extractor
            self._name_machines()
        if (before := self.history.setting("version")) == self.monitor.model.version:
            return
        new = [
            each for each in versions.versions(self.run) if (before or 1) < each.number <= self.monitor.model.version
        ]
        ids = {machine: id_ for machine, id_ in self._register(set()).items() if id_}
        with self.history.transaction():
            for version in new:
                if version.label:
                    self.history.add_label(version.label, None if version.undoes else version.number)
            for machine, id_ in ids.items():
                if starts := clear(self.history, self.monitor, self.root, machine, id_, self.needed(id_), new):
                    self._replay(machine, starts, id_)
            self.history.set("version", self.monitor.model.version)

    def _is_complete(self, arrival: Arrival, new: Recording) -> bool:
        """Raises OSError if the file cannot be read for now."""
        location, statuses = self.root / arrival.path, {clip.status for clip in new.clips}
        if stamp_of(status := location.stat()) != arrival.stamp:
            return False
        # One look cannot see for how long a file has been left alone, so it has to trust the share's clock.
        unchanged_for = abs(time.time() - status.st_mtime) if self._once else time.monotonic() - arrival.seen
        if unchanged_for >= ABANDONED or statuses == {"unknown-id"}:
            return True
        if "unreadable" in statuses:
            return not looks_unfinished(location, readable=False)
        query = "SELECT seconds FROM recordings WHERE machine = ? AND start < ? AND seconds ORDER BY start DESC LIMIT ?"
        lengths = [row[0] for row in self.history.rows(query, new.machine, new.start, _COMPARED)]
        short = new.seconds < _SHORT * min(lengths, default=self.monitor.model.lengths.shortest)
        with suppress(AudioError):
            return not short and not looks_unfinished(location, readable=True)
        return False

    def _complete(self, arrivals: Sequence[Arrival], ids: dict[str, str | None]) -> Iterator[tuple[Arrival, Recording]]:
        """Judge the files. Those that are unfinished, or cannot be read for now, go back to wait."""
        wanted = {each.path: ids[each.machine] for each in arrivals if ids[each.machine]}
        judged, failed = judging.verdicts_by_path(self.monitor, self.root, wanted)
        for arrival in arrivals:
            self._unread.pop(path := arrival.path, None)
            try:
                new = judging.recording(arrival, judged.get(path), self.monitor.model.version)
                if path not in failed and self._is_complete(arrival, new):
                    yield arrival, new
                    continue
            except OSError as error:
                failed[path] = str(error.strerror)
            if path in failed and not is_gone(self.root / path):
                self._unread[path] = f"{path} cannot be read ({failed[path]}). It will be tried again."
            self.arrivals.put_back(arrival)

    def _judge(self, arrivals: Sequence[Arrival], ids: dict[str, str | None]) -> None:
        complete = list(self._complete(arrivals, ids))
        changed, scored = defaultdict[str, list[float]](list), 0
        with self.history.transaction():
            for arrival, new in complete:
                if arrival.arrived > self._began:
                    new = new._replace(heard=max(new.heard, min(arrival.arrived, time.time())))
                if starts := judging.keep(self.history, self.root, arrival, new):
                    changed[new.machine] += starts
                    scored += ids[new.machine] is not None
            for machine, starts in changed.items():
                self._replay(machine, starts, ids[machine])
        self.scored += scored
        for problem, path in {new.problem: new.path for _, new in complete if new.problem}.items():
            log.warning("%s: %s.", printable(path), problem)

    def look(self) -> None:
        """Find the files that are new."""
        self.take_up_updates()
        for path, stamp in self._scanner.poll():
            self.arrivals.found(path, stamp)

    def first_look(self) -> None:
        """Queue what has come while nothing watched, so that no state is announced without it."""
        self.look()
        time.sleep(SETTLED * self.arrivals.settling)
        self.arrivals.settle()

    def work(self) -> None:
        """Judge some of the files that are complete."""
        arrivals = self.arrivals.take(_FILES_AT_ONCE, _BYTES_AT_ONCE)
        folders = {self._names.machine(f"{folder}/") for folder in self._scanner.empty}
        try:
            ids = self._register(folders | {each.machine for each in arrivals})
            if arrivals:
                self._judge(arrivals, ids)
        except sqlite3.Error:
            for arrival in arrivals:
                self.arrivals.queue(arrival)
            raise

    def forget_the_past(self) -> None:
        """Once a day at most. The days count back from a machine's last recording, so a silent one keeps its last."""
        now = time.time()
        if not self._keep_days or self.arrivals or 0 <= now - (self.history.setting("thinned") or 0) < _DAY:
            return
        with self.history.transaction():
            for name, last in self.history.rows(
                "SELECT name, recorded FROM machines WHERE recorded AND id IS NOT NULL"
            ):
                self.history.forget_before(name, min(now, last) - _DAY * self._keep_days)
            self.history.forget_files(now - _DAY * self._keep_days, self.root)
            self.history.set("thinned", now)

    def announce(self) -> bool:
        """A machine whose files are still being worked through waits, so that its past raises no notifications."""
        waiting = self.arrivals.busy()
        return announce(self.history, [each for each in self.machines() if each.id not in waiting], self.targets)

    def machines(self) -> list[Machine]:
        return overview(self.history, self.stale_after)

    def report(self, failure: str | None) -> None:
        """Say once that the watch cannot work. That does not go through the history, which may be the cause."""
        if failure and not self._failure:
            log.warning("%s", failure)
            for target in self.targets:
                threading.Thread(target=target.send, args=("alarm", "The watch has a problem", failure)).start()
        self._failure = failure

    def problems(self) -> list[str]:
        """What is wrong with the watch itself. Any thread may ask."""
        found = [self._failure, *(target.problem for target in self.targets)]
        found += [*self._scanner.problems.copy().values(), *self._unread.copy().values()]
        return [printable(problem) for problem in found if problem]
