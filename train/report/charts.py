"""The pages' charts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from train.baseline.baseline import Baseline
from train.baseline.learning import Member
from train.monitor.events import Event
from train.monitor.verdicts import WORDS, Verdict
from train.report.drawing import Axis, Chart
from train.runs.evaluation import Decision
from train.runs.metrics import MAX_FPR, roc_curve

_LANE = 24  # pixels
_MOST_NUMBERED = 12


def _percentages(title: str, high: float = 1) -> Axis:
    return Axis.linear(title, 0, high, 0.01, "{:.0%}".format)


def scores(decisions: Sequence[Decision], held_out: Sequence[float], threshold: float | None) -> list[Chart]:
    """Histograms with the threshold and, where there are both labels, the ROC curve."""
    healthy, faulty, unlabelled = (
        [d.score for d in decisions if d.clip.label == label] for label in ("normal", "anomaly", None)
    )
    every = [*held_out, *healthy, *faulty, *unlabelled, *([] if threshold is None else [threshold])]
    x, count = Axis.around("score", every), int(np.clip(3 * np.sqrt(len(every)), 12, 50))
    edges = (np.geomspace if x.logarithmic else np.linspace)(x.low, x.high, count + 1)
    kinds = [
        (np.histogram(own, edges)[0] / len(own), colour, f"{label} ({len(own):,})", shape)
        for own, colour, label, shape in (
            (healthy, "normal", "healthy", "area"),
            (faulty, "anomalous", "faulty", "area"),
            (unlabelled, "unclear", "unlabelled", "area"),
            (held_out, "off", "held-out training clips", "line"),
        )
        if own
    ]
    y = _percentages("share of clips", 1.08 * max((heights.max() for heights, *_ in kinds), default=1) or 1)
    bars = Chart("Histograms of the scores", x, y)
    for heights, colour, label, shape in kinds:
        bars.line(np.repeat(edges, 2), np.pad(np.repeat(heights, 2), 1), colour, label, shape)
    if threshold is not None:
        bars.line(threshold, [0, y.high], "ink", "threshold", "dashed")
    if not (healthy and faulty):
        return [bars]
    roc = Chart("ROC curve", _percentages("false alarms"), _percentages("faults caught (ROC curve)"))
    roc.spans([0, MAX_FPR], "off", "pAUC's range")
    roc.line([0, 1], [0, 1], "off", "guessing", "dashed")
    alarms, caught = roc_curve([False] * len(healthy) + [True] * len(faulty), healthy + faulty)
    roc.line(alarms, caught, "normal")
    rates = ([np.mean([d.alarm for d in decisions if d.clip.label == label])] for label in ("normal", "anomaly"))
    if threshold is not None:
        roc.dots(next(rates), next(rates), "ink", "this run's alarms")
    return [bars, roc]


def states(members: Sequence[Member], baseline: Baseline) -> Chart:
    """One ID's training clips in their order, with a lane for each state and for those that were not learnt."""
    lanes: dict[tuple[str, str], list[bool]] = {
        (baseline.name(state), "normal"): [m.state == state and m.role == "learnt" for m in members]
        for state in sorted({m.state for m in members if m.state is not None})
    }
    lanes["off", "off"] = [m.role == "off" for m in members]
    lanes["atypical", "unclear"] = [m.role == "unusual" for m in members]
    lanes["left out", "anomalous"] = [m.role in ("outlier", "odd-length", "odd-gain") for m in members]
    used = [(name, colour, np.flatnonzero(own)) for (name, colour), own in lanes.items() if any(own)][::-1]
    y = Axis("", 0, len(used), [(lane + 0.5, name) for lane, (name, *_) in enumerate(used)])
    x = Axis.linear("training clip, in order of time", 0.5, len(members) + 0.5, 1)
    chart = Chart("The operating states along time", x, y, _LANE * len(used))
    for lane, (_, colour, numbers) in enumerate(used):
        chart.spans(numbers[:, None] + [0.5, 1.5], colour, shape="solid", y=(lane + 0.2, lane + 0.8))
    return chart


def losses(histories: Sequence[Sequence[Any]]) -> Chart:
    """A pair of curves per trial or fold."""
    y = Axis.around("loss", [loss for history in histories for epoch in history for loss in epoch[:2]])
    chart = Chart("Losses per epoch", Axis.linear("epoch", 0.5, max(map(len, histories)) + 0.5, 1), y)
    for number, history in enumerate(histories):
        for column, (label, colour) in enumerate((("training", "normal"), ("validation", "unclear"))):
            draw = chart.dots if len(history) == 1 else chart.line
            draw(np.arange(len(history)) + 1, [epoch[column] for epoch in history], colour, "" if number else label)
    return chart


def timeline(verdicts: Sequence[Verdict], events: Mapping[int, Event]) -> Chart:
    """One recording's windows, or one machine's recordings, against time. ``events`` are keyed by number.

    Recordings whose times overlap, as those of copied files do, are drawn one after another in their order.
    """
    spans = np.array([(v.start, v.end) for v in verdicts])
    paths = {v.path: v.recorded.timestamp() if v.recorded else 0 for v in verdicts}
    lengths = {v.path: v.end for v in verdicts}
    ordered = sorted(paths, key=paths.__getitem__)
    if len(paths) == 1 and verdicts[0].window is not None:
        paths, x = dict.fromkeys(paths, 0), Axis.time(spans.min(), spans.max())
    elif all(paths.values()) and np.median(np.diff([0, *sorted(paths.values())])) >= max(lengths.values()) / 4:
        x = Axis.dates(paths[ordered[0]], paths[ordered[-1]] + max(lengths[ordered[-1]], 1))
    else:
        unit = max(lengths.values()) or 1
        paths = {path: (number + 0.5) * unit for number, path in enumerate(ordered)}
        x = Axis.linear("recording", 0.5, len(paths) + 0.5, 1)
        x = Axis(x.title, x.low * unit, x.high * unit, [(tick * unit, label) for tick, label in x.ticks])
    spans += np.array([[paths[v.path]] for v in verdicts])
    times = {number: (paths[e.path] + e.start, paths[e.last_path] + e.end) for number, e in events.items()}
    values, limits = (np.array([getattr(v, name) for v in verdicts], float) for name in ("score", "threshold"))
    chart = Chart("Scores along time", x, Axis.around("score", [values, limits]))
    statuses = np.array([verdict.status for verdict in verdicts])
    for status, words in WORDS.items():
        own = [times[number] for number, event in events.items() if event.kind == status]
        chart.spans(own, status, f"event: {words.title.lower()}")
        unscored = (statuses == status) & np.isnan(values)
        chart.spans(spans[unscored], status, "" if own else words.title.lower())
    order = spans[:, 0].argsort()
    chart.line(spans[order].ravel(), np.repeat(limits[order], 2), "ink", "threshold", "dashed")
    for status, words in reversed(WORDS.items()):
        chart.dots(spans[statuses == status].mean(1), values[statuses == status], status, words.title.lower())
    if len(events) <= _MOST_NUMBERED:
        chart.notes = [(sum(span) / 2, str(number)) for number, span in times.items()]
    return chart
