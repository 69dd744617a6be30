"""The reports' charts. Users' names stay in the page around them, where any script can be shown."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import FuncFormatter, MaxNLocator

from train.monitor.events import Event, clock
from train.monitor.verdicts import Verdict
from train.report.pictures import ANOMALY, NEUTRAL, NORMAL, data_uri, panels
from train.runs.evaluation import Decision
from train.runs.metrics import MAX_FPR, roc_curve

_LOG_RANGE = 15  # positive scores that span more than this factor get a logarithmic axis
_CLOCK_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14_400, 43_200)


def _logarithmic(scores: Sequence[float]) -> bool:
    return bool(scores) and min(scores) > 0 and max(scores) > _LOG_RANGE * min(scores)


def scores_of_id(decisions: Sequence[Decision], held_out: Sequence[float], threshold: float | None) -> str:
    """Histograms with the threshold and, where there are both labels, the ROC curve."""
    kinds = {
        "held-out normal": (list(held_out), NEUTRAL),
        "normal": ([score for clip, score, _ in decisions if clip.label == "normal"], NORMAL),
        "anomaly": ([score for clip, score, _ in decisions if clip.label == "anomaly"], ANOMALY),
        "unlabelled": ([score for clip, score, _ in decisions if not clip.label], "#b7791f"),
    }
    normal, anomaly = kinds["normal"][0], kinds["anomaly"][0]
    figure, (bars, *rest) = panels(1 + bool(normal and anomaly), height=3)
    every = [score for scores, _ in kinds.values() for score in scores] + ([] if threshold is None else [threshold])
    logarithmic, count = _logarithmic(every), int(np.clip(3 * np.sqrt(len(every)), 12, 50))
    edges = np.histogram_bin_edges(np.log(every) if logarithmic else every, count)
    for label, (scores, colour) in kinds.items():
        if scores:
            heights = np.histogram(np.log(scores) if logarithmic else scores, edges)[0] / len(scores)
            style: dict[str, Any] = {"fill": colour != NEUTRAL, "alpha": 1 if colour == NEUTRAL else 0.55}
            bars.stairs(
                heights,
                np.exp(edges) if logarithmic else edges,
                color=colour,
                label=f"{label} ({len(scores):,})",
                **style,
            )
    if threshold is not None:
        bars.axvline(threshold, color="black", linestyle="--", linewidth=1, label="threshold")
    bars.set(title="Scores", xlabel="score", ylabel="share of clips", xscale="log" if logarithmic else "linear")
    bars.margins(y=0.2)
    bars.legend(fontsize=7, loc="upper center", ncols=4, columnspacing=0.8, handlelength=1.2, framealpha=0.95)
    for roc in rest:
        roc.axvspan(0, MAX_FPR, color=NEUTRAL, alpha=0.15, linewidth=0, label="pAUC's range")
        roc.plot([0, 1], [0, 1], color=NEUTRAL, linewidth=0.6)
        roc.plot(*roc_curve([False] * len(normal) + [True] * len(anomaly), normal + anomaly), color=NORMAL)
        if threshold is not None:
            rates = [np.mean(np.greater(scores, threshold)) for scores in (normal, anomaly)]
            roc.plot(*rates, "o", color="black", label="threshold")
        roc.set(title="ROC", xlabel="false alarm rate", ylabel="recall", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        roc.legend(fontsize=8, loc="lower right")
    return data_uri(figure)


def losses(histories: Sequence[Sequence[Any]]) -> str:
    """A pair of curves per trial or fold."""
    figure, (axes,) = panels(1)
    for number, history in enumerate(histories):
        for column, (label, colour) in enumerate((("training", NORMAL), ("validation", ANOMALY))):
            values = [epoch[column] for epoch in history]
            style: dict[str, Any] = {"marker": "." if len(values) < 30 else "", "label": None if number else label}
            axes.plot(range(1, len(values) + 1), values, color=colour, linewidth=1, alpha=0.8, **style)
    logarithmic = _logarithmic([loss for history in histories for epoch in history for loss in epoch[:2]])
    axes.set(xlabel="epoch", ylabel="loss", yscale="log" if logarithmic else "linear")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(fontsize=8, loc="upper right")
    return data_uri(figure)


def timeline(verdicts: Sequence[Verdict], events: Sequence[Event]) -> str:
    """One recording's windows against time, or whole recordings in their order."""
    figure, (axes,) = panels(1, height=3)
    windows = verdicts[0].window is not None
    x = np.array([(v.start + v.end) / 2 for v in verdicts]) if windows else np.arange(1, len(verdicts) + 1)
    scores, limits = (np.array([getattr(v, name) for v in verdicts], float) for name in ("score", "threshold"))
    if windows:
        axes.plot(x, scores, color=NEUTRAL, linewidth=0.5)
    for status, colour in (("normal", NORMAL), ("anomalous", ANOMALY)):
        chosen = np.array([verdict.status == status for verdict in verdicts])
        axes.plot(x[chosen], scores[chosen], ".", color=colour, label=status)
    if (unjudged := np.isnan(scores)).any():
        style: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "label": "not judged"}
        axes.plot(x[unjudged], np.full(unjudged.sum(), 0.03), "x", color="black", **style)
    edges = [*(v.start for v in verdicts), verdicts[-1].end] if windows else np.arange(len(verdicts) + 1) + 0.5
    axes.stairs(limits, edges, baseline=None, color="black", linestyle="--", linewidth=1, label="threshold")
    for number, event in enumerate(events):
        axes.axvspan(event.start, event.end, color=ANOMALY, alpha=0.15, linewidth=0, label=None if number else "event")
    known = [value for value in (*scores, *limits) if not np.isnan(value)]
    axes.set(
        xlabel="time" if windows else "recording", ylabel="score", yscale="log" if _logarithmic(known) else "linear"
    )
    axes.set_xlim(edges[0], edges[-1])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if windows:
        span = edges[-1] - edges[0]
        step = next((step for step in _CLOCK_STEPS if span / step <= 10), 86_400 * np.ceil(span / 864_000))
        axes.set_xticks(np.arange(np.ceil(edges[0] / step) * step, edges[-1] - span / 40, step))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: clock(seconds)))
    axes.legend(fontsize=8, loc="lower right", bbox_to_anchor=(1, 0.98), ncols=5, frameon=False)
    return data_uri(figure)


def bars(machines: Sequence[str], methods: Mapping[str, Sequence[Sequence[float] | None]]) -> Any:
    """The paper's chart. Each method has, per machine, AUC and pAUC and then their spreads, or None."""
    figure, axes = panels(2, 13, 4.2)
    axes[0].get_gridspec().update(bottom=0.2)  # type: ignore[union-attr]
    width = 0.8 / len(methods)
    for metric, (panel, title) in enumerate(zip(axes, ("AUC (%)", "pAUC (%)"), strict=True)):
        for number, (method, cells) in enumerate(methods.items()):
            means, spreads = (
                100 * np.array([(cell[metric], cell[metric + 2]) if cell else (np.nan, 0) for cell in cells]).T
            )
            x = np.arange(len(machines)) - 0.4 + (number + 0.5) * width
            panel.bar(x, means, width, yerr=spreads, label=method, error_kw={"linewidth": 0.8})
        panel.axhline(50, color="black", linewidth=0.6, linestyle="--")
        panel.set_xticks(range(len(machines)), machines, parse_math=False, fontsize=9)
        panel.set(title=title, ylim=(0, 100))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="lower center", ncols=min(len(methods), 7), frameon=False)
    return figure
