"""Telling people when a machine's state changes. Messages wait in the history until their target has taken them."""

import json
import logging
import re
import sqlite3
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from featstore import UsageError
from train.plant.history import History
from train.plant.machines import Machine, PlantEvent, events_of
from train.wording import date, local, period

log = logging.getLogger(__name__)
_TYPES = {"alarm": "failure", "warning": "warning", "no-data": "warning", "ok": "success"}
_POLL, _FIRST_RETRY, _LAST_RETRY = 0.5, 2, 60  # seconds
_LATE = 120  # a message that has waited this long says when it arose


class Message(NamedTuple):
    state: str
    title: str
    body: str


class Target:
    """One URL. It may hold a password, so it is known only by its number and its scheme."""

    def __init__(self, number: int, url: str):
        import apprise

        logging.getLogger("apprise").disabled = True  # it quotes URLs and servers' answers
        scheme = re.match(r"([a-z0-9]+)://", url.strip(), re.IGNORECASE)
        self.name, self._url = f"target {number} ({scheme[1] if scheme else 'no scheme'})", url.strip()
        if self._url.lower().startswith("mqtt") and "qos=" not in url.lower():
            # At Apprise's default of 0, a message counts as sent even if the broker never takes it.
            self._url += f"{'&' if '?' in url else '?'}qos=1"
        self._service = apprise.Apprise()
        if not self._service.add(self._url):
            raise UsageError(
                f"--notify {self.name} is not a URL that Apprise can use. A webhook is json://host/path, or "
                "jsons://host/path over HTTPS; mail is mailtos://user:password@host?to=address."
            )
        self.problem: str | None = None

    def send(self, state: str, title: str, body: str) -> bool:
        sent = bool(self._service.notify(body, title, _TYPES[state], body_format="text"))
        if not sent:  # its MQTT client would send the message again by itself, beside our own second try
            self._service.clear()
            self._service.add(self._url)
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
            while not stop.wait(retry or _POLL):
                done = False
                with suppress(sqlite3.Error):  # the watch reports it
                    done = self.deliver(history, sent)
                retry = 0 if done else min(max(2 * retry, _FIRST_RETRY), _LAST_RETRY)


def _described(event: PlantEvent) -> str:
    return f"{period(local(event.episode.start), local(event.episode.end))}: {event.worst.remark}."


def news_of(machine: Machine) -> str:
    """The state that targets are told. A stop is no news, and nor is a folder that awaits its first recording."""
    return machine.state if machine.state in _TYPES and machine.recorded is not None else "ok"


def _change(history: History, machine: Machine, since: float | None) -> Message:
    state, recent = news_of(machine), 'events."end" > ? ORDER BY events.start DESC LIMIT 1'
    details = [_described(event) for event in events_of(history, machine.id, recent, since or 0) if state != "ok"]
    return Message(
        state, f"{machine.id}: {'retired' if machine.retired else state}", "\n".join([machine.reason, *details])
    )


def _passed_alarm(history: History, machine: Machine, since: float | None) -> Message | None:
    passed = """SELECT 1 FROM recordings WHERE machine = ? AND start > ? AND json_extract(health, '$[1]') = 'alarm'"""
    if news_of(machine) != "ok" or not since or not history.value(passed, machine.id, since):
        return None
    latest = events_of(history, machine.id, 'events."end" > ? ORDER BY events.start DESC LIMIT 1', since)
    body = ["It was in alarm since the last check, and sounds as usual again.", *map(_described, latest)]
    return Message("ok", f"{machine.id}: an alarm came and went", "\n".join(body))


def announce(history: History, machines: Sequence[Machine], targets: Collection[Target]) -> bool:
    """Note each change of state, and queue its message in the same transaction. Returns whether there was any.

    A target that is new, or that an earlier start was not given, is told each state that it has missed.
    """
    rows, changed = {row["name"]: row for row in history.rows("SELECT * FROM machines")}, False
    told = json.loads(history.setting("told"))
    for machine in machines:
        row, state = rows[machine.id], news_of(machine)
        behind = [target for target in targets if told.get(target.name, {}).get(machine.id, "ok") != state]
        if (state, machine.recorded) == (row["announced"], since := row["announced_until"]) and not behind:
            continue
        passed = None if state != (row["announced"] or "ok") else _passed_alarm(history, machine, since)
        news = _change(history, machine, since) if state != (row["announced"] or "ok") else passed
        with history.transaction():
            for target in targets:
                if message := (news or _change(history, machine, None)) if target in behind else passed:
                    insert = "INSERT INTO outbox (target, time, state, title, body) VALUES (?, ?, ?, ?, ?)"
                    history.rows(insert, target.name, time.time(), *message)
                    told.setdefault(target.name, {})[machine.id] = state
                    history.set("told", json.dumps(told))
            update = "UPDATE machines SET announced = ?, announced_until = ? WHERE name = ?"
            history.rows(update, state, machine.recorded, machine.id)
        if news:
            log.info("%s. %s", news.title, news.body.replace("\n", " "))
            changed = True
    return changed


def welcome(history: History, targets: Collection[Target]) -> None:
    """Start the record of what each target was told. A history without one has told them all that it announced."""
    if history.setting("told") is None:
        announced = dict(map(tuple, history.rows("SELECT name, announced FROM machines WHERE announced IS NOT NULL")))
        history.set("told", json.dumps({target.name: announced.copy() for target in targets}))
