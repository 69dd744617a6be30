"""``train.evaluate_scores``: thresholds, metrics and a report for scores that any other program wrote."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from featstore import Clip, Store
from train.baseline.thresholds import Scored, Threshold, calibrate
from train.clips.ids import Ids
from train.clips.source import open_finished
from train.errors import TrainError
from train.experiment.tables import Comparison, write_comparison
from train.files import Location, listed, write_json
from train.options import Options
from train.report import reports
from train.runs import evaluation, results, score_files
from train.runs.folder import METRICS, create
from train.runs.results import RunResult, clip_name
from train.wording import series

log = logging.getLogger(__name__)
_MODEL = "scores"
_REVERSED = 0.4  # an AUC below this suggests that the scores have the other sign


def _test_clips(store: Store, scores: dict[Clip, float]) -> list[Clip]:
    """Those of each ID that has any scores. An ID's figures are never taken from a part of its clips."""
    every, scored = store.clips(split="test"), {(clip.id, clip.snr) for clip in scores if clip.split == "test"}
    if not (test := [clip for clip in every if (clip.id, clip.snr) in scored]):
        raise TrainError(f"None of the scores is of a test clip of {store.location}.")
    if missing := [clip_name(clip, store.layout) for clip in test if clip not in scores]:
        raise TrainError(
            f"{len(missing):,} of {store.machine}'s test clips have no score: {series(missing)}. Add them."
        )
    if others := Ids.of(clip for clip in every if (clip.id, clip.snr) not in scored).names:
        log.warning("Leaving out %s of %s, for lack of scores.", series(others), store.machine)
    return test


def _thresholds(ids: Ids, held_out: Sequence[Scored], false_alarm: float) -> dict[str, Threshold]:
    owners, scores = np.array(ids.indices([clip for clip, _ in held_out])), np.array([s for _, s in held_out])
    limits = calibrate([scores[owners == id_] for id_ in range(len(ids))], false_alarm) if held_out else []
    return dict(zip(ids.names, limits, strict=False))


def _write(folder: Path, store: Store, scores: dict[Clip, float], test: list[Clip], false_alarm: float) -> RunResult:
    held_out = [Scored(clip, scores[clip]) for clip in store.clips(split="train", label="normal") if clip in scores]
    ids = Ids.of([*test, *(clip for clip, _ in held_out)])
    thresholds = _thresholds(ids, held_out, false_alarm)
    limits = [thresholds[ids.names[id_]].score if thresholds else np.inf for id_ in ids.indices(test)]
    judged = [
        (c, scores[c], "anomalous" if scores[c] > limit else "normal") for c, limit in zip(test, limits, strict=True)
    ]
    evaluated = evaluation.evaluate(ids, thresholds, judged, intervals=True, layout=store.layout)
    metrics = {"model": _MODEL, "feature": "", "machine": store.machine, **evaluation.summarise([evaluated])}
    if metrics.get("auc", 1) < _REVERSED:
        log.warning("Faulty clips of %s mostly score lower than healthy ones. Is the sign reversed?", store.machine)
    write_json(folder / METRICS, metrics)
    results.write(folder, store.layout, metrics, evaluated)
    reports.write_scores_report(folder, metrics, evaluated, ids, held_out, false_alarm)
    return RunResult.read(folder)


def evaluate_scores(
    scores: Location | Sequence[Location],
    stores: Location | Sequence[Location],
    out: Location | None = None,
    *,
    false_alarm: float = Options.false_alarm,
) -> RunResult | Comparison:
    """Evaluate CSV files of ``name,score``, or folders of DCASE's, against the labels of one store or several.

    Higher scores are more anomalous. Scores of normal training clips, if there are any, set the thresholds.

    Raises:
        FeatstoreError: A file cannot be read as scores, or lacks some of an ID's test clips.
    """
    opened, false_alarm = open_finished(stores), Options(false_alarm=false_alarm).false_alarm
    found = [score_files.read(listed(scores), store, several=len(opened) > 1) for store in opened]
    inputs = [(store, own, _test_clips(store, own), false_alarm) for store, own in zip(opened, found, strict=True)]
    if len(opened) == 1:
        return _write(create(out, f"{opened[0].machine}-{_MODEL}"), *inputs[0])
    folder = create(out, _MODEL)
    runs = [_write(create(folder / f"{each[0].machine}-{_MODEL}", ""), *each) for each in inputs]
    return write_comparison(folder, opened, {_MODEL: runs}, None)
