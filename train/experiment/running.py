"""``train.run`` and ``train.evaluate``: from a store to metrics, a report and a run folder."""

import logging
import time
from pathlib import Path
from statistics import median

import featstore
from featstore import Store, UsageError
from featstore.internal.paths import is_url
from train.clips import provenance, usual
from train.clips.ids import UNKNOWN, Ids
from train.clips.selection import VALIDATION_SHARE, choose_feature, having, select
from train.detectors import CLASSIFIER, DEFAULT_MEMORY, Job, Options, check_model, detector_class, score_clips
from train.errors import TrainError
from train.experiment import evaluation, results, runfolder, thresholds
from train.experiment.control import Control
from train.experiment.model import LENGTH_SLACK, Lengths, Model
from train.experiment.results import RunResult
from train.experiment.runfolder import Location

log = logging.getLogger(__name__)


def check_limits(max_time: float | None, false_alarm: float = 0.05) -> None:
    if not 0 < false_alarm < 1:
        raise UsageError(f"--false-alarm is {false_alarm:g}, but must be a fraction between 0 and 1, such as 0.05.")
    if max_time is not None and not max_time > 0:
        raise UsageError(f"--max-time is {max_time:g}, but must be a number of seconds above 0.")


def lasting_location(store: Store) -> str:
    return store.location if is_url(store.location) else str(Path(store.location).absolute())


def note_early_stop(control: Control) -> None:
    if control.stopped:
        log.warning("Stopped by %s, keeping the best model so far.", control.stopped)


def _warn_about_unknown(ids: Ids, tested: Ids) -> None:
    if unknown := [name for name, key in zip(tested.names, tested.keys, strict=True) if ids.find(*key) == UNKNOWN]:
        log.warning("No training clip was of %s: its clips get scores, and all count as alarms.", ", ".join(unknown))


def run(
    store: Location,
    out: Location | None = None,
    *,
    model: str = "fc-unet",
    feature: str | None = None,
    paper: bool = False,
    epochs: int | None = None,
    trials: int = 1,
    seed: int = 0,
    false_alarm: float = 0.05,
    max_time: float | None = None,
    resume: bool = False,
    memory: float = DEFAULT_MEMORY,
    device: str = "auto",
) -> RunResult:
    """Fit a detector on a store's normal training clips, score its test clips, and write the run folder.

    The arguments are those of ``train run``. Ctrl-C, like ``max_time``, ends the training and not the run.

    Raises:
        UsageError: An argument is wrong.
        FeatstoreError: The store cannot be read or has too few clips, or ``out`` already holds a run.
    """
    if model == CLASSIFIER:
        raise UsageError(f"{CLASSIFIER} is a classifier. Call train.run_classifier.")
    check_model(model)
    check_limits(max_time, false_alarm)
    options = Options(paper, epochs, trials, seed, memory)
    source = featstore.open(store)
    feature, reason = (feature, "as asked") if feature else choose_feature(source, model, paper=paper)
    training, test = select(source, feature)
    recipe, ids = source.recipe(feature), Ids.of(training)
    plan = {"model": model, "feature": feature, **options.plan(), "false_alarm": false_alarm}
    plan["data"] = provenance.digest(recipe, training)

    with runfolder.claim(out, f"{source.machine}-{model}", plan, resume=resume) as folder:
        if runfolder.finished(folder):
            log.info("The run in %s has already finished.", folder)
            return RunResult.read(folder)
        log.info("%s: %s on '%s' (%s).", source.machine, model, feature, reason)
        log.info("%s clips to train on, %s to test.", f"{len(training):,}", f"{len(test):,}")
        _warn_about_unknown(ids, Ids.of(test))
        kind, control, started = detector_class(model), Control(folder, max_time), time.monotonic()
        fits = kind.fit(Job(source, recipe, training, ids, options, device, control))
        seconds, first = time.monotonic() - started, fits[0]
        log.info("Fitted in %.1f s.", seconds)
        note_early_stop(control)

        limits = [thresholds.calibrate(ids, fit.held_out, false_alarm) for fit in fits]
        thresholds.warn_about(limits[0], false_alarm, VALIDATION_SHARE if first.history else 1)
        evaluations = [
            evaluation.evaluate(ids, limit, score_clips(fit.detector, ids, source, feature, test), intervals=not trial)
            for trial, (fit, limit) in enumerate(zip(fits, limits, strict=True))
        ]
        fitted = Model(
            *(model, options, first.detector, source.machine, lasting_location(source), recipe),
            bins=source.shape(training[0], feature)[-1],
            audio=source.settings,
            lengths=Lengths.of(training),
            ids=ids,
            false_alarm=false_alarm,
            thresholds=limits[0],
            usual=usual.measure(source, feature, training, ids),
            fitted=frozenset(provenance.fingerprints(source, feature, training)),
            recordings=provenance.stretches(training),
        )
        metrics = {"machine": source.machine, "model": model, "feature": feature, **evaluation.summarise(evaluations)}
        metrics |= {"epochs": len(first.history), "seconds": seconds, "stopped": control.stopped}
        results.write(folder, source.layout, metrics, evaluations[0].decisions)
        from train.report.reports import write_run_report

        write_run_report(folder, fitted, source, metrics, evaluations[0], fits)
        fitted.save(folder, control.stopped)
    return RunResult.read(folder)


def evaluate(
    run: Location, store: Location | None = None, out: Location | None = None, *, device: str = "auto"
) -> RunResult:
    """Score a store's test clips (all its clips, if none is for testing) with a saved run, into a folder of results.

    Clips that the run was fitted on are left out. ``store`` defaults to the run's own.

    Raises:
        FeatstoreError: The store lacks the run's feature, or has no clips that the run has not seen.
    """
    model = Model.load(run, device)
    source, feature = featstore.open(store or model.store), model.recipe.name
    provenance.check_same_feature(source, model.recipe, model.bins)
    if source.machine != model.machine:
        log.warning("The run was fitted on %s, and this store holds %s.", model.machine, source.machine)
    clips = having(source, feature)
    clips = [clip for clip in clips if clip.split == "test"] or clips
    marks = provenance.fingerprints(source, feature, clips)
    unseen = [
        clip
        for clip, mark in zip(clips, marks, strict=True)
        if mark not in model.fitted and not provenance.overlaps(clip, model.recordings)
    ]
    if not unseen:
        raise TrainError(f"{source.location} has no clips to test that the run was not fitted on.")
    if len(unseen) < len(clips):
        log.warning("Leaving out %d clips that the run was fitted on.", len(clips) - len(unseen))
    length = median(clip.end - clip.start for clip in unseen)
    if not model.lengths.shortest / LENGTH_SLACK <= length <= model.lengths.longest * LENGTH_SLACK:
        log.warning("These clips last %.3g s, but the thresholds were set on %.3g s.", length, model.lengths.usual)
    _warn_about_unknown(model.ids, Ids.of(unseen))
    scored = score_clips(model.detector, model.ids, source, feature, unseen)
    evaluated = evaluation.evaluate(model.ids, model.thresholds, scored, intervals=True)
    metrics = {"machine": source.machine, "model": model.name, "feature": feature, **evaluation.summarise([evaluated])}
    folder = runfolder.create(out, f"{source.machine}-{model.name}-eval")
    results.write(folder, source.layout, metrics, evaluated.decisions)
    from train.report.reports import write_run_report

    write_run_report(folder, model, source, metrics, evaluated, [])
    return RunResult.read(folder)
