"""The reports, each one HTML file with its pictures inside, and the drop page's answer."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from train import wording
from train.baseline.learning import REASONS, Member
from train.baseline.thresholds import Scored
from train.clips.ids import Ids
from train.clips.levels import in_decibels
from train.clips.source import Source
from train.monitor.conclusions import conclude, tally
from train.monitor.events import PICTURED, Event, Scores
from train.monitor.monitoring import Monitor
from train.monitor.verdicts import WORDS, Verdict
from train.report import charts, examples, pictures
from train.report.drawing import Chart
from train.report.spectrograms import Recording
from train.runs import findings
from train.runs.evaluation import Decision, Evaluation, IdResult, Metrics
from train.runs.fitting import Trial
from train.runs.folder import REPORT
from train.runs.results import RunResult, clip_name, official_score, percent
from train.runs.trained import TrainedDetector

_MOST_CHARTS = 24
POLICY = (  # for the pages that are served: they load nothing from elsewhere, and no other site may frame them
    "default-src 'none'; img-src data:; media-src blob:; connect-src 'self'; style-src 'unsafe-inline'; "
    "script-src 'unsafe-inline'; frame-ancestors 'none'"
)
PAGES = Environment(loader=PackageLoader("train.report"), autoescape=True, undefined=StrictUndefined)
PAGES.globals |= {"WORDS": WORDS, "REASONS": REASONS, "findings": findings, "tally": tally, "most_rows": 500}
PAGES.globals["ids_with"] = lambda rules, text: wording.series([id_ for id_ in rules if str(rules[id_]) == text])
PAGES.filters |= {
    **{each.__name__: each for each in (percent, clip_name, wording.clock, wording.counted, wording.share)},
    "figure": lambda x: "-" if x is None else f"{x:.4g}",
    "sentence": lambda text: f"{text[:1].upper()}{text[1:]}.",
}


def _render(path: Path, template: str, **values: Any) -> None:
    path.write_text(PAGES.get_template(template).render(values), "utf-8", "backslashreplace")


def _figures(
    metrics: Metrics, evaluation: Evaluation, ids: Ids, held_out: Sequence[Scored], false_alarm: float
) -> dict[str, Any]:
    """What a run's page shows of the scores, whatever gave them."""
    results, by_id = evaluation.ids, defaultdict(list)
    for clip, score in held_out:
        by_id[ids.names[ids.find(clip.id, clip.snr)]].append(score)
    tested = {r.name: [d for d in evaluation.decisions[r.name] if not d.off] for r in results}
    worst = sorted(results, key=lambda r: r.auc or 0)[:_MOST_CHARTS] if results[_MOST_CHARTS:] else results
    return {
        "metrics": metrics,
        "results": results,
        "false_alarm": false_alarm,
        "domains": sorted({domain for result in results for domain in result.domain_auc}),
        "scores": {r.name: charts.scores(tested[r.name], by_id[r.name], r.threshold) for r in worst},
    }


def write_scores_report(
    folder: Path, metrics: Metrics, evaluation: Evaluation, ids: Ids, held_out: Sequence[Scored], false_alarm: float
) -> None:
    """A run's page, without the parts that need a detector."""
    absent = dict.fromkeys(("model", "states", "left_out", "examples", "losses"))
    _render(folder / REPORT, "run.html", **absent, **_figures(metrics, evaluation, ids, held_out, false_alarm))


def write_run_report(
    folder: Path,
    model: TrainedDetector,
    source: Source,
    metrics: Metrics,
    evaluation: Evaluation,
    fits: Sequence[Trial],
    members: Sequence[Member],
) -> None:
    held_out = fits[0].held_out if fits else []
    by_id = findings.members_by_id(model.ids, members)
    eventful = sorted(by_id, key=lambda name: -len({(m.role, m.state) for m in by_id[name]}))[:_MOST_CHARTS]
    limits = [model.thresholds[model.ids.names[id_]].score for id_ in model.ids.indices([s.clip for s in held_out])]
    pictured = [d for own in evaluation.decisions.values() for d in own if not d.off]
    pictured = pictured or [
        Decision(s.clip, s.score, s.score > limit) for s, limit in zip(held_out, limits, strict=True)
    ]
    _render(
        folder / REPORT,
        "run.html",
        model=model,
        monitor=Monitor(model),
        **_figures(metrics, evaluation, model.ids, held_out, model.options.false_alarm),
        states={name: charts.states(by_id[name], model.baseline) for name in sorted(eventful)},
        left_out=sorted((m for m in members if m.role != "learnt"), key=lambda m: -m.misfit),
        misfits=examples.left_out(model, source, members),
        losses=charts.losses([fit.history for fit in fits]) if fits and fits[0].history else None,
        examples=examples.highest(model, source, pictured),
    )


def write_comparison(
    folder: Path,
    runs: Mapping[str, Sequence[RunResult]],
    table: list[list[str]],
    domains: list[list[str]],
    notes: list[str],
) -> None:
    """``runs`` holds each method's results. Methods are ranked only if they were measured on the same machines."""
    aucs = {method: {r.machine: r.auc for r in results if r.auc is not None} for method, results in runs.items()}
    machines = {machine for own in aucs.values() for machine in own}
    means = {method: fmean(own.values()) for method, own in aucs.items() if own and len(own) == len(machines)}
    official = {m: official_score([r for r in runs[m] if r.auc is not None]).get("official") for m in means}
    by_official = None not in official.values()
    _render(
        folder / REPORT,
        "comparison.html",
        ranking=sorted((official if by_official else means).items(), key=lambda item: -(item[1] or 0)),
        by_official=by_official,
        overall={
            method: findings.overall([replace(id_, name=f"{r.machine} {id_.name}") for r in own for id_ in r.ids])
            for method, own in runs.items()
        },
        runs=[(result, method) for method, results in runs.items() for result in results],
        table=table,
        notes=notes,
        domains=domains,
    )


def write_classifier_report(folder: Path, metrics: Metrics, histories: Sequence[Sequence[Any]]) -> None:
    """Classes alternate between a machine's normal and its anomaly. Naming any machine's anomaly is an alarm."""
    confusion, names = np.array(metrics["confusion"]), list(metrics["classes"])
    clips, alarms = (part.sum(1).reshape(-1, 2).tolist() for part in (confusion, confusion[:, 1::2]))
    machines = zip(names[::2], clips, alarms, strict=True)
    results = [IdResult(name.rpartition("/")[0], 0, None, *own, *raised) for name, own, raised in machines]
    page = {"metrics": metrics, "results": results, "right": int(confusion.trace()), "clips": int(confusion.sum())}
    _render(folder / REPORT, "classifier.html", losses=charts.losses(histories), **page)


def _series(verdict: Verdict) -> str:
    """What a verdict shares a timeline with: its machine's files, its stored recording, or its ID's stored clips."""
    if verdict.machine is None and verdict.window is not None:
        return verdict.path
    names = (name for name in (verdict.machine, verdict.id) if name and name != ".")
    return ", as ".join(dict.fromkeys(names)) or "No machine"


def write_timeline(path: Path, monitor: Monitor, scores: Scores, worst: Sequence[Verdict]) -> None:
    model, machines = monitor.model, defaultdict[str, list[Verdict]](list)
    for verdict in scores.verdicts:
        machines[_series(verdict)].append(verdict)
    events: dict[str, dict[int, Event]] = defaultdict(dict)
    for number, event in enumerate(scores.events, 1):
        events[_series(event.worst)][number] = event
    faulty = {name: sum(e.alarms for e in own.values() if e.kind == "anomalous") for name, own in events.items()}
    drawn = sorted(machines, key=lambda name: (-faulty.get(name, -1), name))[:_MOST_CHARTS]

    affected = [name for name in drawn if name in faulty]

    def title(name: str) -> str:
        """A lone recording goes by its own name."""
        paths = {verdict.path for verdict in machines[name]}
        return paths.pop() if len(paths) == 1 else f"{name}: {wording.counted(len(paths), 'recording')}"

    def picture(v: Verdict) -> list[Chart]:
        return [] if v.value is None else pictures.window(v, in_decibels(v.value, model.recipe), model.recipe, v.where)

    def example(rank: int, v: Verdict) -> examples.Example:
        about = v.path + f" at {wording.clock(v.start)}" * (v.window is not None) + f": score {v.score:.4g}."
        drawn = pictures.explained(monitor.explain(v), model.recipe, v.start, v.where)
        return examples.Example(f"Highest score {rank}", about, v.remark, drawn)

    _render(
        path,
        "timeline.html",
        model=model,
        scores=scores,
        conclusion=conclude(scores.verdicts, scores.events, model.options.false_alarm),
        alarms=[verdict for verdict in scores.verdicts if verdict.alarm],
        timelines={title(name): charts.timeline(machines[name], events[name]) for name in drawn},
        affected=wording.series(affected) if affected and len(machines) > 1 else "",
        undrawn=len(machines) - len(drawn),
        several=len({verdict.path for verdict in scores.verdicts}) > 1,
        pictured=[picture(event.worst) for event in scores.events[:PICTURED]],
        examples=[example(*each) for each in enumerate(worst, 1)],
    )


def answer(model: TrainedDetector, scores: Scores, worst: Verdict, recording: Recording) -> str:
    """What the drop page shows for one recording. ``worst`` is pictured only if there is no event."""
    return PAGES.get_template("answer.html").render(
        scores=scores,
        worst=worst,
        conclusion=conclude(scores.verdicts, scores.events, model.options.false_alarm),
        timeline=charts.timeline(scores.verdicts, dict(enumerate(scores.events, 1))) if scores.rules else None,
        pictured=list(map(recording.charts, [event.worst for event in scores.events[:PICTURED]] or [worst])),
    )
