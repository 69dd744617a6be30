"""``train.score``: verdicts, events and a report for new recordings, in one call."""

import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from featstore import UsageError
from train.baseline.persistence import Rule
from train.files import Location, listed
from train.monitor.events import EventLog, Scores
from train.monitor.monitoring import load
from train.monitor.verdicts import Verdict

STDIN = "-"
_LIVE_WINDOWS = 100_000  # a stream may never end, so only its latest windows are kept
_PICTURED = 3


def score(
    run: Location,
    paths: Location | Iterable[Location],
    *,
    id: str | None = None,
    persist: int | None = None,
    report: Location | None = None,
    device: str = "auto",
    on_verdict: Callable[[Verdict, Rule | None], None] | None = None,
) -> Scores:
    """Judge files, folders or stores with a saved run. ``-`` is a WAV stream on stdin, until it ends or Ctrl-C.

    ``on_verdict`` gets each verdict as it is made, and for a window its ID's rule. ``train.load`` keeps a run warm.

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
    monitor = load(run, persist=persist, device=device)
    id = monitor.resolve_id(id) if live or id else None
    verdicts: deque[Verdict] = deque(maxlen=_LIVE_WINDOWS if live else None)
    worst: list[Verdict] = []
    rules, log = {}, EventLog()
    with suppress(*[KeyboardInterrupt] * live):
        for verdict in monitor.stream(sys.stdin.buffer, id) if live else monitor.files(names, id):
            rule = None if verdict.window is None else monitor.rule(verdict.id)
            if rule and verdict.id:
                rules[verdict.id] = rule
            if verdict.status == "anomalous":
                worst = sorted([*worst, verdict], key=lambda v: -(v.score or 0))[:_PICTURED]
            verdicts.append(replace(verdict, value=None))
            log.add(verdict)
            if on_verdict:
                on_verdict(verdict, rule)
    events = [event for event in log.events if not live or event.end > verdicts[0].start]
    scores = Scores(list(verdicts), events, rules)
    if page:
        from train.report.reports import write_timeline  # Jinja and Pillow take time to import

        write_timeline(page, monitor, scores, worst)
    return scores
