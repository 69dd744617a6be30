"""The clips that a run's report pictures: the worst that were left out, and the highest-scoring."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from featstore import Clip
from train.baseline.learning import REASONS, Member
from train.clips.levels import Values, in_decibels
from train.clips.source import Source
from train.monitor.verdicts import Verdict
from train.report import pictures
from train.report.drawing import Chart
from train.runs.evaluation import Decision
from train.runs.results import clip_name
from train.runs.trained import TrainedDetector

_WORST = 3
_LABELS = {"normal": "labelled healthy", "anomaly": "labelled faulty", None: "unlabelled"}


class Example(NamedTuple):
    title: str
    about: str
    remark: str
    charts: list[Chart]


def _verdict(model: TrainedDetector, clip: Clip, value: Values) -> Verdict:
    """With the bands that differ most even if the clip is normal, unless the recorder or a stop explains them."""
    id_ = model.ids.find(clip.id, clip.snr)
    (assessment,) = model.assess([value], [id_])
    verdict = Verdict(clip.path, clip.id, clip.start, clip.end, clip.window, assessment.status)
    if assessment.status in ("off", "recorder-changed"):
        return replace(verdict, problem=assessment.remark)
    prepared = model.baseline.prepare(value, id_)
    where = model.where(prepared, next(model.explain_all([prepared])), clip.start, clip.end)
    if not model.recipe.feature.frame_seconds:  # frames cannot be put in seconds
        where = [replace(region, throughout=region.throughout or None) for region in where]
    return replace(verdict, problem=assessment.remark, where=where)


def left_out(model: TrainedDetector, source: Source, members: Sequence[Member]) -> list[Example]:
    """Those that fit worst, and one stop, each beside a typical clip of its state."""
    misfits = sorted((m for m in members if m.role in ("outlier", "unusual")), key=lambda m: -m.misfit)
    examples = []
    for member in misfits[:_WORST] + [m for m in members if m.role == "off"][:1]:
        clip = member.clip
        peers = [m for m in members if m.role == "learnt" and (m.clip.id, m.clip.snr) == (clip.id, clip.snr)]
        peers = sorted([m for m in peers if m.state == member.state] or peers, key=lambda m: m.misfit)
        typical = peers[len(peers) // 2].clip
        value, usual = source.read([clip, typical])
        verdict = _verdict(model, clip, value)
        levels = {"This clip": in_decibels(value, model.recipe), "A typical clip": in_decibels(usual, model.recipe)}
        charts = pictures.side_by_side(levels, model.recipe, [clip.start, typical.start], verdict.where)
        about = f"Left out of {clip.id} ({REASONS[member.role]}), and shown beside {clip_name(typical)}."
        examples.append(Example(clip_name(clip), about, "" if member.role == "off" else verdict.remark, charts))
    return examples


def highest(model: TrainedDetector, source: Source, decisions: Sequence[Decision]) -> list[Example]:
    """A typical healthy clip, then those that scored highest."""
    ranked = sorted((decision for decision in decisions if not decision.clip.silent), key=lambda d: -d.score)
    normal = [decision for decision in ranked if decision.clip.label == "normal"] or ranked[_WORST:]
    chosen = [("A typical healthy clip", decision) for decision in normal[len(normal) // 2 :][:1]]
    chosen += [(f"Highest score {rank}", decision) for rank, decision in enumerate(ranked[:_WORST], 1)]
    examples = []
    for title, (clip, score, alarm, _) in chosen:
        (value,) = source.read([clip])
        verdict = _verdict(model, clip, value) if alarm else None
        explanation = model.explain(value, model.ids.find(clip.id, clip.snr))
        charts = pictures.explained(explanation, model.recipe, clip.start, verdict.where if verdict else [])
        about = (
            f"{clip_name(clip)} ({clip.id}, {_LABELS[clip.label]}): score {score:.4g}, {'an' if alarm else 'no'} alarm."
        )
        examples.append(Example(title, about, verdict.remark if verdict else "", charts))
    return examples
