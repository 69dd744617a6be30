"""The watch's SQLite file: the files that were seen, their verdicts, events, labels and unsent notifications.

docs/watching.md describes the tables. Times are seconds since 1970.
"""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from featstore.internal.paths import is_gone
from train.errors import TrainError
from train.monitor.verdicts import WORDS
from train.plant.health import Episode, Health, Judged

FORMAT_VERSION = 1
_APPLICATION = int.from_bytes(b"fsWH")
_TABLES = f"""
CREATE TABLE settings (name TEXT PRIMARY KEY, value);
CREATE TABLE files (
    folder BLOB, name BLOB, size INTEGER, modified INTEGER, head INTEGER, start REAL, PRIMARY KEY (folder, name)
) WITHOUT ROWID;
CREATE TABLE recordings (
    machine TEXT, start REAL, name TEXT, path BLOB, seconds REAL, heard REAL, content TEXT, version INTEGER,
    status TEXT, score REAL, level REAL, problem TEXT, clips TEXT, afresh INTEGER, trend REAL, health TEXT,
    UNIQUE (machine, start, name)
);
CREATE INDEX trends ON recordings (machine, start, level, trend, status, heard);
CREATE INDEX problems ON recordings (machine, start) WHERE problem IS NOT NULL;
CREATE INDEX fresh_starts ON recordings (machine, afresh) WHERE afresh IS NOT NULL;
CREATE TABLE events (
    machine TEXT, kind TEXT, start REAL, "end" REAL, alarms INTEGER, total REAL, peak REAL, worst TEXT,
    PRIMARY KEY (machine, start, kind)
) WITHOUT ROWID;
CREATE TABLE labels (machine TEXT, kind TEXT, start REAL, "end" REAL, label TEXT, version INTEGER, time REAL);
CREATE INDEX labelled ON labels (machine, kind);
CREATE TABLE machines (
    name TEXT PRIMARY KEY, id TEXT, recorded REAL, heard REAL, patience REAL, score REAL, health TEXT,
    announced TEXT, announced_until REAL
);
CREATE TABLE outbox (
    number INTEGER PRIMARY KEY AUTOINCREMENT, target TEXT, time REAL, state TEXT, title TEXT, body TEXT
);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT_VERSION};
"""
_LOG_BYTES = 1 << 26
_KEY = "machine = ? AND start = ? AND name = ?"
Stamp = tuple[int, int]  # a file's size, and its modification time in nanoseconds


class Recording(NamedTuple):
    machine: str
    start: float
    name: str  # its first path
    path: str  # below the watched folder
    seconds: float
    heard: float  # when the recorder was last known to work
    content: str | None
    version: int  # of the run that judged it
    problem: str | None
    clips: Sequence[Judged]

    @classmethod
    def of(cls, row: sqlite3.Row) -> "Recording":
        fields: dict[str, Any] = {name: row[name] for name in cls._fields}
        fields |= {"path": os.fsdecode(row["path"]), "clips": [Judged(*clip) for clip in json.loads(row["clips"])]}
        return cls(**fields)


class Label(NamedTuple):
    said: str  # "fine" or "fault"
    version: int | None  # that has learnt the event
    until: float  # how much of the event the user had seen


def _file_key(path: str) -> tuple[bytes, bytes]:
    """Names are kept as bytes, since a file's need not be valid text."""
    return os.fsencode(path).rpartition(b"/")[::2]


class History:
    """A connection, for one thread at a time."""

    def __init__(self, path: Path):
        self.path = path
        try:
            self.db = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
        except sqlite3.Error as error:
            raise TrainError(f"{path} cannot be opened ({error}). Choose another --history.") from None
        self.db.row_factory = sqlite3.Row

    def prepare(self) -> None:
        """Create the tables of a new file, or check the format of an old one."""
        try:
            if not self.value("SELECT count(*) FROM sqlite_schema"):
                self.db.executescript(f"PRAGMA journal_mode = WAL; BEGIN; {_TABLES} COMMIT;")
            application, version = (self.value(f"PRAGMA {name}") for name in ("application_id", "user_version"))
        except sqlite3.Error as error:
            raise TrainError(f"{self.path} cannot be used as a history ({error}). Choose another --history.") from None
        if application != _APPLICATION:
            raise TrainError(f"{self.path} is another program's database. Choose another --history.")
        if version != FORMAT_VERSION:
            raise TrainError(f"{self.path} has format {version}, which this version cannot read. Upgrade it.")
        # Otherwise SQLite never shrinks the log that grew while another client held a long read.
        self.rows(f"PRAGMA journal_size_limit = {_LOG_BYTES}")

    def close(self) -> None:
        self.db.close()

    def rows(self, query: str, *values: Any) -> list[sqlite3.Row]:
        return self.db.execute(query, values).fetchall()

    def value(self, query: str, *values: Any) -> Any:
        """The first column of the first row, or None."""
        return next((row[0] for row in self.rows(query, *values)), None)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.db.execute("BEGIN IMMEDIATE")
        with self.db:
            yield

    def setting(self, name: str) -> Any:
        return self.value("SELECT value FROM settings WHERE name = ?", name)

    def set(self, name: str, value: Any) -> None:
        self.rows("REPLACE INTO settings VALUES (?, ?)", name, value)

    def files_in(self, folder: str) -> dict[bytes, Stamp]:
        rows = self.db.execute("SELECT name, size, modified FROM files WHERE folder = ?", [os.fsencode(folder)])
        return {name: (size, modified) for name, size, modified in rows}

    def file(self, path: str) -> sqlite3.Row | None:
        return next(iter(self.rows("SELECT * FROM files WHERE folder = ? AND name = ?", *_file_key(path))), None)

    def note_file(self, path: str, stamp: Stamp, head: int | None, start: float) -> None:
        self.rows("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", *_file_key(path), *stamp, head, start)

    def recordings(self, machine: str, condition: str, *values: Any) -> list[Recording]:
        """``condition`` is SQL, and may end with an order and a limit."""
        query = f"SELECT * FROM recordings WHERE machine = ? AND {condition}"
        return list(map(Recording.of, self.rows(query, machine, *values)))

    def recording(self, machine: str, start: float, name: str) -> Recording | None:
        return next(iter(self.recordings(machine, "start = ? AND name = ?", start, name)), None)

    def add(self, new: Recording) -> None:
        """Call ``replay`` before the transaction ends."""
        levels = [clip.level for clip in new.clips if clip.level is not None]
        statuses = {clip.status for clip in new.clips}
        values = new._asdict() | {
            "path": os.fsencode(new.path),
            "clips": json.dumps([clip if clip.remark else clip[:5] for clip in new.clips], separators=(",", ":")),
            "status": next(status for status in WORDS if status in statuses),
            "score": max((clip.score for clip in new.clips if clip.score is not None), default=None),
            "level": sum(levels) / len(levels) if levels else None,
        }
        self.rows(
            f"REPLACE INTO recordings ({', '.join(values)}) VALUES (?{', ?' * (len(values) - 1)})", *values.values()
        )

    def remove(self, old: Recording) -> None:
        self.rows(f"DELETE FROM recordings WHERE {_KEY}", *old[:3])

    def move(self, old: Recording, path: str) -> None:
        self.rows(f"UPDATE recordings SET path = ? WHERE {_KEY}", os.fsencode(path), *old[:3])

    def mark_afresh(self, last: Recording, version: int) -> None:
        """The machine's trend, events and condition end with this recording. Call ``replay`` afterwards."""
        self.rows(f"UPDATE recordings SET afresh = ? WHERE {_KEY}", version, *last[:3])

    def unmark_afresh(self, machine: str, version: int) -> list[float]:
        query = "UPDATE recordings SET afresh = NULL WHERE machine = ? AND afresh = ? RETURNING start"
        return [row[0] for row in self.rows(query, machine, version)]

    def add_label(self, label: dict[str, Any], version: int | None) -> None:
        """``label`` has the other columns of the table. ``version`` is the one that has learnt from it."""
        query = "INSERT INTO labels VALUES (:machine, :kind, :start, :end, :label, :version, :time)"
        self.db.execute(query, label | {"version": version})

    def latest_label(self, machine: str, kind: str) -> sqlite3.Row | None:
        query = "SELECT * FROM labels WHERE machine = ? AND kind = ? ORDER BY rowid DESC LIMIT 1"
        return next(iter(self.rows(query, machine, kind)), None)

    def forget_before(self, machine: str, limit: float) -> None:
        """Delete the recordings and events that ended before ``limit``. An event that did not stays whole."""
        first = self.value('SELECT min(start) FROM events WHERE machine = ? AND "end" >= ?', machine, limit)
        limit = limit if first is None else min(limit, first)
        self.rows("DELETE FROM recordings WHERE machine = ?1 AND start < ?2 AND start + seconds < ?2", machine, limit)
        self.rows('DELETE FROM events WHERE machine = ? AND "end" < ?', machine, limit)

    def forget_files(self, limit: float, root: Path) -> None:
        """Of the files from before ``limit``, only those that are still there need to be known as done."""
        if not any(root.glob("*")):  # a share that is not mounted; its files would all be judged again
            return
        old = self.db.execute("SELECT folder, name FROM files WHERE start < ?", [limit])
        gone = [tuple(key) for key in old if is_gone(root.joinpath(*map(os.fsdecode, key)))]
        self.db.executemany("DELETE FROM files WHERE folder = ? AND name = ?", gone)

    def forget_unjudged(self, machine: str) -> None:
        """So that the recordings which came before the machine had a baseline are found again."""
        for each in self.recordings(machine, "status = 'unknown-id'"):
            self.rows("DELETE FROM files WHERE folder = ? AND name = ?", *_file_key(each.path))
            self.remove(each)

    def replay(self, machine: str, first: float, last: float, needed: int) -> None:
        """Work out trends and events again, after the recordings from ``first`` to ``last`` have changed.

        A late file changes what follows it, but only until the trend has forgotten it.
        """
        latest = "SELECT health FROM recordings WHERE machine = ? AND start < ? ORDER BY start DESC, name DESC LIMIT 1"
        health, changed, until = Health.loads(self.value(latest, machine, first)), [], float("inf")
        events = {(kind, health.episodes[kind].start): health.episodes[kind] for kind in health.events}
        before = {each.start for each in health.episodes.values()}
        later = "SELECT rowid, * FROM recordings WHERE machine = ? AND start >= ? ORDER BY start, name"
        for row in (cursor := self.db.execute(later, (machine, first))):
            if row["status"] != "unknown-id":
                for event in health.follow((row["start"], row["name"]), Recording.of(row).clips, needed):
                    events[event.kind, event.start] = event
            health = Health(stopped=health.stopped) if row["afresh"] else health
            if health.dumps() == row["health"] and row["start"] > last and not health.streaks:
                until = row["start"] + row["seconds"]
                break
            changed.append((health.trend, health.dumps(), row["rowid"]))
        cursor.close()
        self.db.executemany("UPDATE recordings SET trend = ?, health = ? WHERE rowid = ?", changed)
        self.rows("DELETE FROM events WHERE machine = ? AND start >= ? AND start < ?", machine, first, until)
        self.db.executemany("DELETE FROM events WHERE machine = ? AND start = ?", [(machine, each) for each in before])
        rows = [(machine, *event[:-1], json.dumps(event.worst)) for event in events.values()]
        self.db.executemany("REPLACE INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def events(self, machine: str, condition: str = "1", *values: Any) -> list[tuple[Episode, Label | None]]:
        """Each with its latest label. Labels go by time: a late file may move an event."""
        query = f"""
            SELECT events.*, label, version, labels."end" AS until FROM events LEFT JOIN labels ON labels.rowid = (
                SELECT max(rowid) FROM labels AS own WHERE (own.machine, own.kind) = (events.machine, events.kind)
                AND own.start <= events."end" AND events.start <= own."end"
            ) WHERE events.machine = ? AND {condition}"""
        return [
            (Episode._make([*row[1:7], tuple(json.loads(row["worst"]))]), row["label"] and Label(*row[-3:]))
            for row in self.rows(query, machine, *values)
        ]
