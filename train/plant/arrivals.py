"""The files that wait to be judged: until they are completely written, and then for their turn."""

import heapq
import time
import zlib
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from featstore.audio import kinds, wav
from featstore.audio.files import AudioFile, loose_file
from featstore.audio.times import DateOrder, start_of
from train.plant.history import Stamp
from train.plant.scanning import stamp_of

SETTLED = 1.0  # seconds without a change, after which a file is tried
ABANDONED = 30.0  # and after which one that looks unfinished is taken as it is
_FRESH = 3600  # a recording at most this old does not wait for a backlog
_TAIL = 4096


class Arrival(NamedTuple):
    backlog: bool
    start: float
    path: str
    machine: str
    stamp: Stamp
    seen: float  # when it was first found as it is now, by the monotonic clock
    arrived: float  # by the file system's clock
    doubt: str | None  # about its start
    head: int | None  # a hash of its first sound, which tells a file that has grown from one that was overwritten


def _head(file: AudioFile) -> int | None:
    sound = (file.head(2 * _TAIL) or b"")[_TAIL:]  # a header changes as its file grows
    return zlib.crc32(sound) if len(sound) == _TAIL else None


def looks_unfinished(location: Path, *, readable: bool) -> bool:
    """Whether a recorder or a copy may only have paused."""
    with location.open("rb") as file:
        head = file.read(_TAIL)
        if not readable:
            return len(head) < 12 or not any(head) or kinds.identify("", lambda _: head) == "audio"
        if not (found := wav.locate_samples(file)):
            return False
        header, start, end = found
        file.seek(start)
        first = file.read(_TAIL)
        file.seek(max(start, end - _TAIL))
        # A copy to a share may set the file's size first, and fill it afterwards.
        return header.length != end - start or (any(first) and not any(file.read(min(_TAIL, end - start))))


class Arrivals:
    def __init__(self, root: Path, machine_of: Callable[[str], str], date_order: DateOrder | None):
        self._root, self._machine_of, self._date_order = root, machine_of, date_order
        self._settling: dict[str, tuple[Stamp, float, float]] = {}  # when it was seen so, and when to look again
        self._queue: list[Arrival] = []
        self._queued: set[str] = set()
        self._busy = Counter[str]()  # the queued files, by machine

    def __len__(self) -> int:
        return len(self._queue)

    def found(self, path: str, stamp: Stamp) -> None:
        if path not in self._settling and path not in self._queued:
            self._settling[path] = stamp, (now := time.monotonic()), now + SETTLED

    @property
    def settling(self) -> bool:
        return bool(self._settling)

    def busy(self) -> set[str]:
        """The machines that have files in the queue."""
        return set(+self._busy)

    def queue(self, arrival: Arrival) -> None:
        heapq.heappush(self._queue, arrival)
        self._queued.add(arrival.path)
        self._busy[arrival.machine] += 1

    def put_back(self, arrival: Arrival) -> None:
        """Look at it again once it has changed, or has been left alone for long."""
        self._settling[arrival.path] = arrival.stamp, arrival.seen, time.monotonic() + ABANDONED

    def settle(self) -> None:
        """Queue the files that have stopped changing."""
        now = time.monotonic()
        for path, (stamp, seen, due) in list(self._settling.items()):
            try:
                status = (self._root / path).stat()
            except OSError:  # if it comes back, it is found again
                del self._settling[path]
                continue
            if stamp_of(status) != stamp:
                self._settling[path] = stamp_of(status), now, now + SETTLED
            elif now >= due:
                del self._settling[path]
                start, doubt = start_of(file := loose_file(path, str(self._root / path)), self._date_order)
                backlog, machine = abs(time.time() - start) > _FRESH, self._machine_of(path)
                self.queue(Arrival(backlog, start, path, machine, stamp, seen, status.st_ctime, doubt, _head(file)))

    def take(self, most_files: int, most_bytes: int) -> list[Arrival]:
        """Fresh recordings first, and then the backlog from its oldest."""
        taken: list[Arrival] = []
        while self._queue and len(taken) < most_files and most_bytes > 0:
            taken.append(arrival := heapq.heappop(self._queue))
            most_bytes -= arrival.stamp[0]
            self._queued.remove(arrival.path)
            self._busy[arrival.machine] -= 1
        return taken
