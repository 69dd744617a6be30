"""What many verdicts add up to, in words."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from train.monitor.events import Event
from train.monitor.verdicts import WORDS, Status, Verdict
from train.wording import counted, series


class Conclusion(NamedTuple):
    status: Status | Literal["unclear"]
    title: str
    text: str


def _total(verdicts: Sequence[Verdict]) -> str:
    windows = {verdict.window is not None for verdict in verdicts}
    return counted(len(verdicts), "window" if windows == {True} else "clip" if True in windows else "recording")


def tally(verdicts: Sequence[Verdict]) -> str:
    """Such as "60 windows: 3 anomalous, 10 off and 47 normal"."""
    counts = Counter(verdict.status for verdict in verdicts)
    parts = [f"{counts[status]:,} {status}" for status in WORDS if counts[status]]
    return _total(verdicts) + (f": {series(parts, len(parts))}" if parts else "")


def conclude(verdicts: Sequence[Verdict], events: Sequence[Event], false_alarm: float) -> Conclusion:
    """Events decide, or else a majority. ``false_alarm`` is the share of healthy clips that raise an alarm."""
    counts, windows = Counter(v.status for v in verdicts), all(v.window is not None for v in verdicts)
    raised = [status for status in WORDS if counts[status] and status not in ("normal", "off")]
    if not verdicts:
        return Conclusion("unclear", "Nothing was judged", "No audio arrived.")
    if len(counts) == 1:
        return Conclusion(verdicts[0].status, *WORDS[verdicts[0].status])
    if not raised:
        return Conclusion("normal", WORDS["normal"].title, "The machine sounds as usual whenever it runs.")

    judged = counts["normal"] + counts["recorder-changed"] + counts["anomalous"]
    expected = false_alarm * judged
    chance = f"A healthy machine raises {f'about {expected:.0f}' if expected >= 1 else 'the odd one'} by chance."
    # Three standard deviations of a count of rare events.
    stray = windows and counts["anomalous"] <= 1 + expected + 3 * math.sqrt(expected)
    kinds = [status for status in raised if any(event.kind == status for event in events)]
    kinds = kinds or [status for status in raised if counts[status] > len(verdicts) / 2]
    if stray and not kinds and raised == ["anomalous"]:
        alarms = counted(counts["anomalous"], "stray alarm")
        return Conclusion("normal", "Normal overall", f"{alarms} in {counted(judged, 'window')}. {chance}")

    said = []
    for status in raised:
        if status != "anomalous" or status in kinds or not stray:
            meaning = WORDS[status].meaning
            said.append(f"In {counts[status]:,} of {_total(verdicts)}, {meaning[0].lower()}{meaning[1:]}")
            said += [chance] * (status == "anomalous" and status not in kinds)
    if kinds:
        return Conclusion(kinds[0], ", ".join(WORDS[kind].title for kind in kinds).capitalize(), " ".join(said))
    return Conclusion("unclear", "Alarms, but no lasting event" if windows else "Some alarms", " ".join(said))
