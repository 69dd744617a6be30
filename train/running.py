"""``train.run``: from a store to a fitted detector, its metrics and its run folder."""

import logging
import os
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import featstore
from featstore import Clip, UsageError
from train import runfolder
from train.detectors import Options, detector_class
from train.evaluation import Scored, Unit, evaluate
from train.selection import choose_feature, select

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunResult:
    """``auc`` and ``pauc`` are means over the IDs, as fractions; None if there was nothing to evaluate."""

    folder: Path
    machine: str
    feature: str
    auc: float | None
    pauc: float | None
    ids: list[Unit]


def _warn_about_thresholds(units: Sequence[Unit], false_alarm: float) -> None:
    rates = [unit.false_alarm for unit in units if unit.false_alarm is not None]
    if max(rates) > false_alarm:
        log.warning(
            "Too few held-out normal clips for %g%% false alarms: decisions may raise up to %.0f%%. "
            "That rate takes about %d training clips per ID. AUC is not affected.",
            *(100 * false_alarm, 100 * max(rates), 10 * round(1 / false_alarm - 1)),
        )
    if borrowed := [unit.name for unit in units if unit.false_alarm is None]:
        log.warning("No normal clip was held out for %s, so the other IDs set its threshold.", ", ".join(borrowed))


def run(
    store: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    model: str = "fc-unet",
    feature: str | None = None,
    paper: bool = False,
    epochs: int | None = None,
    seed: int = 0,
    false_alarm: float = 0.05,
    device: str = "auto",
) -> RunResult:
    """Fit a detector on a store's normal training clips, score its test clips, and write the run folder.

    The arguments are those of ``train run``.

    Raises:
        UsageError: An argument is wrong.
        FeatstoreError: The store cannot be read or has too few clips, or ``out`` already holds a run.
    """
    if epochs is not None and epochs < 1:
        raise UsageError(f"--epochs is {epochs}, but must be at least 1.")
    if not 0 < false_alarm < 1:
        raise UsageError(f"--false-alarm is {false_alarm:g}, but must be a fraction between 0 and 1, such as 0.05.")
    if not 0 <= seed < 1 << 63:
        raise UsageError(f"--seed is {seed}, but must be from 0 to 2^63 - 1.")
    target = None if out is None else Path(out)
    if target is not None:
        runfolder.check_free(target)
    source = featstore.open(store)
    feature, reason = (feature, "as asked") if feature else choose_feature(source, paper=paper)
    clips = select(source, feature, seed)
    options = Options(feature, paper, epochs, seed)
    detector = detector_class(model)(options, device)
    folder = runfolder.create(target, f"{source.machine}-{model}")

    log.info("%s: %s on '%s' (%s).", source.machine, model, feature, reason)
    log.info("%s clips to fit, %s to validate, %s to test.", *(f"{len(part):,}" for part in clips))
    started = time.monotonic()
    try:
        history = detector.fit(source, clips.fit, clips.validation)
    except BaseException:
        if not any(folder.iterdir()):
            folder.rmdir()
        raise
    seconds = time.monotonic() - started
    log.info("Trained for %s epoch(s) in %.0f s.", f"{len(history):,}", seconds)

    def scored(part: list[Clip]) -> list[Scored]:
        return list(map(Scored, part, detector.score(source, part).tolist())) if part else []

    evaluated = evaluate(clips.fit, scored(clips.validation), scored(clips.test), false_alarm)
    units = [unit for unit, _ in evaluated]
    _warn_about_thresholds(units, false_alarm)
    metrics: dict[str, Any] = {}
    for name in ("auc", "pauc"):
        if values := [value for unit in units if (value := getattr(unit, name)) is not None]:
            metrics[name] = fmean(values)
    metrics |= {"ids": {unit.name: asdict(unit) for unit in units}, "epochs": len(history), "seconds": seconds}
    settings = {
        "model": model,
        "options": asdict(options),
        "store": source.location,
        "machine": source.machine,
        "layout": source.layout,
        "recipe": asdict(source.recipe(feature)),
        "audio": asdict(source.settings),
        "false_alarm": false_alarm,
        "thresholds": {unit.name: unit.threshold for unit in units},
        "fitted": [clip.content for clip in (*clips.fit, *clips.validation)],
    }
    runfolder.check_free(folder)  # again: another run may have finished there meanwhile
    detector.save(folder)
    runfolder.write(folder, settings, metrics, evaluated, history)
    return RunResult(folder, source.machine, feature, metrics.get("auc"), metrics.get("pauc"), units)
