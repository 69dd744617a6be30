"""The reports: each is one HTML file, with its pictures inside."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from train.baseline.learning import Member
from train.clips.source import Source
from train.monitor.events import Scores, clock
from train.monitor.monitoring import Monitor
from train.monitor.verdicts import Verdict
from train.report import charts
from train.report.pictures import clip_picture
from train.runs.evaluation import Decision, Evaluation, Metrics
from train.runs.fitting import Trial
from train.runs.folder import REPORT
from train.runs.results import clip_name, percent
from train.runs.trained import TrainedDetector

_MOST_CHARTS, _WORST, _MOST_ROWS = 24, 3, 500
PAGES = Environment(loader=PackageLoader("train.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True)
PAGES.filters |= {"percent": percent, "clock": clock, "figure": lambda x: "-" if x is None else f"{x:.4g}"}


def render(path: Path, template: str, **values: Any) -> None:
    path.write_text(PAGES.get_template(template).render(values), "utf-8", "backslashreplace")


def _examples(model: TrainedDetector, source: Source, decisions: Sequence[Decision]) -> list[dict[str, Any]]:
    """A typical normal clip, then those that scored highest."""
    ranked = sorted((decision for decision in decisions if not decision.clip.silent), key=lambda d: -d.score)
    normal = [decision for decision in ranked if decision.clip.label == "normal"] or ranked[_WORST:]
    chosen = [("A typical normal clip", decision) for decision in normal[len(normal) // 2 :][:1]]
    chosen += [(f"Highest score {rank}", decision) for rank, decision in enumerate(ranked[:_WORST], 1)]
    examples = []
    for title, (clip, score, alarm) in chosen:
        id_ = model.ids.find(clip.id, clip.snr)
        explanation = model.explain(next(source.read([clip])), id_)
        where = model.where(explanation, id_, clip.start, clip.end) if alarm else []
        about = f"{clip_name(clip)} ({clip.id}, {clip.label or 'unlabelled'})"
        picture = clip_picture(explanation, model.recipe, clip.start, where)
        examples.append({"title": title, "about": about, "score": score, "where": where, "picture": picture})
    return examples


def write_run_report(
    folder: Path,
    model: TrainedDetector,
    source: Source,
    metrics: Metrics,
    evaluation: Evaluation,
    fits: Sequence[Trial],
    members: Sequence[Member],
) -> None:
    held_out = defaultdict(list)
    for clip, score in fits[0].held_out if fits else ():
        held_out[model.ids.names[model.ids.find(clip.id, clip.snr)]].append(Decision(clip, score, False))
    tested = [decision for decided in evaluation.decisions.values() for decision in decided]
    per_id = {
        r.name: charts.scores_of_id(evaluation.decisions[r.name], [d.score for d in held_out[r.name]], r.threshold)
        for r in evaluation.ids[:_MOST_CHARTS]
    }
    render(
        folder / REPORT,
        "run.html",
        model=model,
        metrics=metrics,
        results=evaluation.ids,
        domains=sorted({domain for result in evaluation.ids for domain in result.domain_auc}),
        per_id=per_id,
        losses=charts.losses([fit.history for fit in fits]) if fits and fits[0].history else None,
        examples=_examples(model, source, tested or [decision for own in held_out.values() for decision in own]),
    )


def write_timeline(path: Path, monitor: Monitor, scores: Scores, worst: Sequence[Verdict]) -> None:
    whole = [verdict for verdict in scores.verdicts if verdict.window is None]
    windows = (verdict for verdict in scores.verdicts if verdict.window is not None)
    long = [(name, list(own)) for name, own in groupby(windows, lambda verdict: verdict.path)]
    events = {name: list(own) for name, own in groupby(scores.events, lambda event: event.path)}
    drawn = sorted(long, key=lambda recording: recording[0] not in events)[:_MOST_CHARTS]
    examples = [
        {
            "title": f"Highest score {rank}",
            "about": verdict.path + ("" if verdict.window is None else f" at {clock(verdict.start)}"),
            "score": verdict.score,
            "where": verdict.where,
            "picture": clip_picture(monitor.explain(verdict), monitor.model.recipe, verdict.start, verdict.where),
        }
        for rank, verdict in enumerate(worst, 1)
    ]
    render(
        path,
        "timeline.html",
        model=monitor.model,
        scores=scores,
        alarms=[verdict for verdict in scores.verdicts if verdict.anomalous],
        timelines=[(name, charts.timeline(own, events.get(name, []))) for name, own in drawn],
        undrawn=len(long) - len(drawn),
        whole=charts.timeline(whole, []) if whole else None,
        examples=examples,
        most_rows=_MOST_ROWS,
    )
