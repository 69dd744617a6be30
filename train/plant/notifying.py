"""Telling people when a machine's state changes. Messages wait in the history until their target has taken them."""

import logging
import re
import sqlite3
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from pathlib import Path

from featstore import UsageError
from train.plant.history import History
from train.plant.machines import Machine, PlantEvent, events_of
from train.wording import date, local, period

log = logging.getLogger(__name__)
_TYPES = {"alarm": "failure", "warning": "warning", "no-data": "warning", "ok": "success"}
_FIRST_RETRY, _LAST_RETRY = 2, 60  # seconds
_LATE = 120  # a message that has waited this long says when it arose


class Target:
    """One URL. It may hold a password, so it is known only by its number and its scheme."""

    def __init__(self, number: int, url: str):
        import apprise

        logging.getLogger("apprise").disabled = True  # it quotes URLs and servers' answers
        scheme = re.match(r"([a-z0-9]+)://", url.strip(), re.IGNORECASE)
        self.name, self._service = f"target {number} ({scheme[1] if scheme else 'no scheme'})", apprise.Apprise()
        if not self._service.add(url.strip()):
            raise UsageError(
                f"--notify {self.name} is not a URL that Apprise can use. A webhook is json://host/path, or "
                "jsons://host/path over HTTPS; mail is mailtos://user:password@host?to=address."
            )
        self.problem: str | None = None

    def send(self, state: str, title: str, body: str) -> bool:
        sent = bool(self._service.notify(body, title, _TYPES[state], body_format="text"))
        if not sent and not self.problem:
            log.warning("Notification %s cannot be reached. Its messages will be sent when it can.", self.name)
        self.problem = None if sent else f"Notification {self.name} cannot be reached. Its messages wait."
        return sent

    def deliver(self, history: History, sent: set[int]) -> bool:
        """Send what waits, in order. ``sent`` holds those that a full disk has kept from being struck off."""
        for row in history.rows("SELECT * FROM outbox WHERE target = ? ORDER BY number", self.name):
            late = f"\nThis was at {date(local(row['time']))}." * (time.time() - row["time"] > _LATE)
            if row["number"] not in sent and not self.send(row["state"], row["title"], row["body"] + late):
                return False
            sent.add(row["number"])
            history.rows("DELETE FROM outbox WHERE number = ?", row["number"])
            sent.remove(row["number"])
        return True

    def keep_delivering(self, path: Path, stop: threading.Event) -> None:
        """On a thread of its own, so that a dead target holds up nothing else."""
        sent, retry = set[int](), 0.0
        with closing(History(path)) as history:
            while not stop.wait(retry or 0.5):
                done = False
                with suppress(sqlite3.Error):  # the watch reports it
                    done = self.deliver(history, sent)
                retry = 0 if done else min(max(2 * retry, _FIRST_RETRY), _LAST_RETRY)


def _described(event: PlantEvent) -> str:
    return f"{period(local(event.episode.start), local(event.episode.end))}: {event.worst.remark}."


def _message(history: History, machine: Machine, state: str, row: sqlite3.Row) -> tuple[str, str, str] | None:
    """What there is to say since the last time, as a state, a title and a body."""
    recent = 'events."end" > ? ORDER BY events.start DESC LIMIT 1'
    latest = events_of(history, machine.id, recent, row["announced_until"] or 0)
    if state != (row["announced"] or "ok"):
        details = [_described(event) for event in latest if state != "ok"]
        return state, f"{machine.id}: {state}", "\n".join([machine.reason, *details])
    passed = """SELECT 1 FROM recordings WHERE machine = ? AND start > ? AND json_extract(health, '$[1]') = 'alarm'"""
    if state == "ok" and row["announced_until"] and history.value(passed, machine.id, row["announced_until"]):
        body = ["It was in alarm since the last check, and sounds as usual again.", *map(_described, latest)]
        return state, f"{machine.id}: an alarm came and went", "\n".join(body)
    return None


def announce(history: History, machines: Sequence[Machine], targets: Collection[Target]) -> bool:
    """Note each change of state, and queue its message in the same transaction. Returns whether there was any."""
    rows, changed = {row["name"]: row for row in history.rows("SELECT * FROM machines")}, False
    for machine in machines:
        row = rows[machine.id]
        state = machine.state if machine.state in _TYPES and machine.recorded is not None else "ok"  # a stop is no news
        if (state, machine.recorded) == (row["announced"], row["announced_until"]):
            continue
        with history.transaction():
            if message := _message(history, machine, state, row):
                insert = "INSERT INTO outbox (target, time, state, title, body) VALUES (?, ?, ?, ?, ?)"
                history.db.executemany(insert, [(target.name, time.time(), *message) for target in targets])
            update = "UPDATE machines SET announced = ?, announced_until = ? WHERE name = ?"
            history.rows(update, state, machine.recorded, machine.id)
        if message:
            log.info("%s. %s", message[1], message[2].replace("\n", " "))
            changed = True
    return changed
