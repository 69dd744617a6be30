"""``train.watch``: judge a folder's recordings as they arrive, or once."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from featstore import FeatstoreError, UsageError
from featstore.audio.times import DateOrder
from featstore.internal.extras import needs_extra
from featstore.internal.paths import check_local
from train.errors import TrainError
from train.files import Location, listed
from train.plant import feedback
from train.plant.history import History
from train.plant.machines import Machine, events_of
from train.plant.notifying import Target
from train.plant.watcher import Watcher
from train.runs.folder import HISTORY, read_settings

log = logging.getLogger(__name__)
_POLL, _RETRY = 1.0, 2.0  # seconds


@dataclass(frozen=True)
class Plant:
    scored: int  # recordings newly judged
    machines: list[Machine]  # the worst first
    problems: list[str]  # of the watch itself

    def as_dict(self) -> dict[str, Any]:
        return {
            "scored": self.scored,
            "machines": [each.as_dict() for each in self.machines],
            "problems": self.problems,
        }


def _plant(watcher: Watcher) -> Plant:
    machines = [replace(each, events=events_of(watcher.history, each.id)) for each in watcher.machines()]
    return Plant(watcher.scored, machines, watcher.problems())


def _cannot_write(history: Path, error: sqlite3.Error) -> str:
    return f"The history {history} cannot be written ({error}). New recordings wait until it can."


@contextmanager
def _only_writer(path: Path) -> Iterator[History]:
    check_local(path, "A history")
    if path.is_dir() or not path.parent.is_dir():
        raise UsageError(f"--history is {path}, but must be a file in a folder that exists.")
    try:
        lock = FileLock(path.with_name(f".{path.name}.lock")).acquire(blocking=False)
    except Timeout:
        raise TrainError(f"Another train watch is using {path}. Stop it, or give another --history.") from None
    with lock, closing(History(path)) as history:
        try:
            history.prepare()
            yield history
        except sqlite3.Error as error:
            raise TrainError(_cannot_write(path, error)) from None


def _catch_up(watcher: Watcher) -> None:
    watcher.first_look()
    watcher.work()
    while watcher.arrivals:
        watcher.work()
    watcher.announce()
    watcher.forget_the_past()
    for target in watcher.targets:
        target.deliver(watcher.history, set())


def _keep_watching(watcher: Watcher, stop: threading.Event, on_change: Callable[[Plant], None] | None) -> None:
    due = 0.0
    while not stop.wait(0.01 if watcher.arrivals else due - time.monotonic()):
        failure = None
        try:
            with watcher.lock:
                if not due:
                    watcher.first_look()
                    due = time.monotonic()
                elif time.monotonic() >= due:
                    due = time.monotonic() + _POLL
                    watcher.look()
                    watcher.arrivals.settle()
                watcher.work()
                if watcher.announce() and on_change:
                    on_change(_plant(watcher))
                watcher.forget_the_past()
        except sqlite3.Error as error:
            failure = _cannot_write(watcher.history.path, error)
        except Exception as error:  # nothing ends the watch: the dashboard and the notifications say what is wrong
            failure = f"The watch cannot go on for now: {error if isinstance(error, FeatstoreError) else repr(error)}"
        watcher.report(failure)
        if failure:
            stop.wait(_RETRY)


def watch(
    run: Location,
    folder: Location,
    *,
    history: Location | None = None,
    once: bool = False,
    notify: str | Sequence[str] = (),
    host: str = "127.0.0.1",
    port: int = 8000,
    persist: int | None = None,
    stale_after: float | None = None,
    retire: str | Sequence[str] = (),
    keep_days: float | None = None,
    date_order: DateOrder | None = None,
    model: Any = None,
    feature: Any = None,
    device: str = "auto",
    on_change: Callable[[Plant], None] | None = None,
) -> Plant:
    """Judge each new recording under ``folder`` and serve the dashboard, until SIGTERM or Ctrl-C.

    With ``once``, judge what is there and return. ``notify`` are Apprise's URLs. A machine is ``no-data`` after
    ``stale_after`` minutes without a recording; by default that follows its recorder's rhythm. The machines in
    ``retire`` are ``off`` until they send a recording again. ``keep_days`` deletes older verdicts from the history.

    Raises:
        FeatstoreError: The run, the folder, the history, a URL or the address cannot be used.
    """
    check_local(folder, "A watched folder")
    if not Path(folder).is_dir():
        raise UsageError(f"{folder} is not a folder. Give the one that holds a subfolder per machine.")
    if stale_after is not None and not stale_after > 0:
        raise UsageError(f"--stale-after is {stale_after:g}, but must be a number of minutes above 0.")
    if keep_days is not None and not keep_days > 0:
        raise UsageError(f"--keep-days is {keep_days:g}, but must be above 0.")
    read_settings(run)
    targets = [Target(number, url) for number, url in enumerate(listed(notify), 1)]
    if not once:
        with needs_extra("serve", "The dashboard"):
            from featstore.service.app import Service
            from train.plant.dashboard import add_routes
        service = Service("train watch", host, port)
    with _only_writer(Path(run, HISTORY) if history is None else Path(history)) as opened:
        options: dict[str, Any] = {"persist": persist, "date_order": date_order, "device": device, "once": once}
        options |= {"feature": feature, "keep_days": keep_days}
        options["model"] = model
        watcher = Watcher(
            Path(run), Path(folder).absolute(), opened, targets, stale_after=stale_after and 60 * stale_after, **options
        )
        for machine in listed(retire):
            feedback.retire(watcher, machine, retired=True)
        if once:
            _catch_up(watcher)
            return _plant(watcher)
        watcher.monitor.warm_up()
        add_routes(service, watcher)
        stop = threading.Event()
        threads = [threading.Thread(target=_keep_watching, args=(watcher, stop, on_change))]
        threads += [threading.Thread(target=target.keep_delivering, args=(opened.path, stop)) for target in targets]
        for thread in threads:
            thread.start()
        try:
            service.run()
        finally:
            stop.set()
            for thread in threads:
                thread.join()
        return _plant(watcher)
