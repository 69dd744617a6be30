"""Verdicts, classes and machines, as the ``train`` command prints them."""

import json
import logging
from typing import TYPE_CHECKING

from featstore.internal import console
from train.baseline.persistence import Rule
from train.monitor.classifying import Classified
from train.monitor.conclusions import tally
from train.monitor.events import Scores
from train.monitor.verdicts import Verdict
from train.wording import clock, counted, date

if TYPE_CHECKING:
    from train.plant.watching import Plant

log = logging.getLogger(__name__)


def classified(files: list[Classified], as_json: bool) -> None:
    for each in files:
        line = {"path": each.path, "class": each.number, "name": each.name, "probabilities": each.probabilities}
        line |= {"seconds": each.seconds, "problem": each.problem}
        print(json.dumps(line) if as_json else f"{each.path}  {each.number}  {each.name or 'unreadable'}")


def plant(found: "Plant", as_json: bool) -> None:
    if as_json:
        print(json.dumps(found.as_dict()), flush=True)
        return
    rows = [[each.id, each.state, len(each.events), each.reason] for each in found.machines]
    lines = [console.table([["machine", "state", "events", ""], *rows])] if rows else ["There are no machines yet."]
    print(f"Judged {counted(found.scored, 'new recording')}.", *lines, *found.problems, sep="\n")


class Verdicts:
    """Prints each verdict as it comes, and each ID's rule for events before its first window."""

    def __init__(self, as_json: bool):
        self._as_json = as_json
        self._stated: set[str | None] = set()

    def __call__(self, verdict: Verdict, rule: Rule | None) -> None:
        if rule and verdict.id not in self._stated:
            self._stated.add(verdict.id)
            (log.info if self._as_json else print)(f"For {verdict.id}, {rule}.")
        if self._as_json:
            expected = {"false_events_per_hour": rule.false_events_per_hour} if rule else {}
            print(json.dumps(verdict.as_dict() | expected), flush=True)
            if verdict.problem and verdict.alarm and not verdict.window:
                log.warning("%s: %s.", verdict.path, verdict.remark)
            return
        cells = [verdict.path, *[f"{clock(verdict.start)}-{clock(verdict.end)}"] * (verdict.window is not None)]
        cells.append(f"{verdict.status.upper() if verdict.alarm else verdict.status:9}")
        if verdict.score is not None and verdict.threshold is not None:
            sign = ">" if verdict.score > verdict.threshold else "<" if verdict.score < verdict.threshold else "="
            cells.append(f"{verdict.score:.4g} {sign} {verdict.threshold:.4g}")
        if verdict.state:
            cells.append(f"({verdict.state})")
        if (since := verdict.event_start) is not None:
            moment = verdict.at(since) if since < 0 or verdict.window is None else None
            cells.append(f"event since {date(moment) if moment else clock(since)}")
        print(*cells, *filter(None, [verdict.remark]), sep="  ", flush=True)

    def summary(self, scores: Scores) -> None:
        alarmed = {verdict.id for verdict in scores.verdicts if verdict.alarm} - self._stated
        for id_, rule in scores.rules.items():
            if id_ in alarmed and not scores.events:  # which would be a riddle after ten alarms in a row
                log.info("For %s, %s.", id_, rule)
        events = f"; {counted(len(scores.events), 'event')}" if scores.rules else ""
        lines = [f"{tally(scores.verdicts)}{events}."]
        lines += [f"Event: {e.place}  {e.times}  {e.kind.upper()}  {e.worst.remark}" for e in scores.events]
        (log.info if self._as_json else print)("\n".join(lines))
