"""``train.score``: verdicts, events and a report for new recordings, in one call."""

import sys
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import repeat, tee
from pathlib import Path
from typing import Any

from featstore import UsageError
from featstore.audio.times import DateOrder
from train.baseline.persistence import Rule
from train.files import Location, listed
from train.monitor.events import EventLog, Scores
from train.monitor.monitoring import Monitor, load
from train.monitor.verdicts import Verdict

STDIN = "-"
_LIVE_WINDOWS = 100_000  # a stream may never end, so only its latest windows are kept
_PICTURED = 3


def _judged(monitor: Monitor, names: list[str], id_: str | None) -> Iterator[tuple[int, Verdict]]:
    """Verdicts in order of time, as events need them. Each comes with its recording's place among those given."""
    if STDIN in names:
        return zip(repeat(0), monitor.stream(sys.stdin.buffer, id_))
    places, clips = tee(monitor.clips(names, id_, by_time=True))
    return zip((place for place, _ in places), monitor.verdicts(clip for _, clip in clips), strict=True)


def _in_turn(judged: Iterable[tuple[int, Verdict]], note: Callable[[Verdict], None]) -> Iterator[Verdict]:
    """The verdicts in the order that the recordings were given, each as early as that allows."""
    held: dict[int, list[Verdict]] = defaultdict(list)
    turn = 0
    for place, verdict in judged:
        note(verdict)
        held[place].append(replace(verdict, value=None))
        while turn in held:
            yield from held.pop(turn)
            if turn == place:  # more of its windows may follow
                held[turn] = []
                break
            turn += 1
    for place in sorted(held):
        yield from held[place]


def score(
    run: Location,
    paths: Location | Iterable[Location],
    *,
    id: str | None = None,
    persist: int | None = None,
    model: Any = None,
    feature: Any = None,
    report: Location | None = None,
    date_order: DateOrder | None = None,
    device: str = "auto",
    on_verdict: Callable[[Verdict, Rule | None], None] | None = None,
) -> Scores:
    """Judge files, folders or stores with a saved run. ``-`` is a WAV stream on stdin, until it ends or Ctrl-C.

    ``on_verdict`` gets each verdict as it is made, and for a window its ID's rule. ``train.load`` keeps a run warm.
    Events run across each machine's files, in order of time.

    Raises:
        FeatstoreError: The run cannot be loaded, or a store lacks its feature. A bad recording gets a verdict.
    """
    names = listed(paths)
    live = STDIN in names
    if live and len(names) > 1:
        raise UsageError("'-' reads a stream from stdin, and must be the only PATH.")
    page = None if report is None else Path(report)
    if page and (page.suffix.lower() not in (".html", ".htm") or not page.parent.is_dir()):
        raise UsageError(f"--report is {report}, but must be a file that ends in .html, in a folder that exists.")
    monitor = load(run, model=model, feature=feature, persist=persist, date_order=date_order, device=device)
    id = monitor.resolve_id(id) if live or id else None
    verdicts: deque[Verdict] = deque(maxlen=_LIVE_WINDOWS if live else None)
    worst: list[Verdict] = []
    rules, log, seen = {}, EventLog(), Counter[tuple[str | None, str | None]]()

    def note(verdict: Verdict) -> None:
        log.add(verdict)
        if verdict.status == "anomalous":
            worst[:] = sorted([*worst, verdict], key=lambda v: -(v.score or 0))[:_PICTURED]

    with suppress(*[KeyboardInterrupt] * live):
        for verdict in _in_turn(_judged(monitor, names, id), note):
            seen[verdict.id, verdict.machine] += bool(verdict.recorded)
            rule = monitor.rule(verdict.id)
            if rule and verdict.id and (verdict.window is not None or seen[verdict.id, verdict.machine] >= rule.alarms):
                rules[verdict.id] = rule
            verdicts.append(verdict)
            if on_verdict:
                on_verdict(verdict, None if verdict.window is None else rule)
    events = [event for event in log.events if not live or event.end > verdicts[0].start]
    scores = Scores(list(verdicts), events, rules)
    if page:
        from train.report.reports import write_timeline  # Jinja and Pillow take time to import

        write_timeline(page, monitor, scores, worst)
    return scores
