"""``train.run`` and ``train.evaluate``: from a store to a detector, its metrics and its report."""

import logging
from pathlib import Path
from statistics import median
from typing import Any, Unpack

from featstore import Store, UsageError
from train.baseline.lengths import LENGTH_SLACK
from train.baseline.selection import select
from train.clips import provenance
from train.clips.ids import UNKNOWN, Ids
from train.clips.source import Source, feature_name, open_finished
from train.control import Control
from train.errors import TrainError
from train.experiment.skeleton import Experiment
from train.files import Location, Weights, write_json
from train.models import DEFAULT_DETECTOR, Model, choose
from train.options import Keywords, Options
from train.report import reports
from train.runs import evaluation, findings, probes, results
from train.runs.fitting import fit_detector
from train.runs.folder import METRICS, create
from train.runs.results import RunResult
from train.runs.versions import load_latest

log = logging.getLogger(__name__)


def _warn_about_unknown(ids: Ids, tested: Ids) -> None:
    if unknown := [name for name, key in zip(tested.names, tested.keys, strict=True) if ids.find(*key) == UNKNOWN]:
        log.warning("No training clip was of %s: its clips get scores, and all count as alarms.", ", ".join(unknown))


class _Detection(Experiment):
    def __init__(self, store: Store, chosen: Model, feature: str | None, options: Options):
        self.model, self.options, self._chosen, self._kind = chosen.name, options, chosen, chosen.kind
        feature, reason = (feature, "as asked") if feature else self._kind.choose_feature(store, paper=options.paper)
        self.source = Source(store, feature)
        if self.source.recipe.vector and not self._kind.takes_vectors:
            raise UsageError(
                f"{self.model} needs frames, but '{feature}' is one vector per clip. Use --feature logmel."
            )
        self.training, self._test = select(self.source)
        log.info("%s: %s on '%s' (%s).", store.machine, self.model, feature, reason)
        log.info("%s clips to train on, %s to test.", f"{len(self.training):,}", f"{len(self._test):,}")
        self._ids = Ids.of(self.training)
        _warn_about_unknown(self._ids, Ids.of(self._test))

    def fit(self, control: Control) -> None:
        self._trials, self._members = fit_detector(
            self.model, self._kind, self.source, self.training, self.options, control
        )
        control.stopped = self._chosen.stopped or control.stopped
        if len(self._trials) < self.options.trials and not control.stopped:
            log.warning("%s is deterministic, so there is one trial, not %d.", self.model, self.options.trials)

    def evaluate(self) -> dict[str, Any]:
        self._evaluations = [
            evaluation.evaluate(
                self._ids,
                model.thresholds,
                list(model.assess_clips(self.source, self._test)),
                intervals=not trial,
                layout=self.source.store.layout,
            )
            for trial, (model, *_) in enumerate(self._trials)
        ]
        figures = evaluation.summarise(self._evaluations)
        figures["baseline"] = findings.baseline_figures(self._ids, self._members)
        return {"machine": self.source.store.machine, **figures, "epochs": len(self._trials[0].history)}

    def report(self, folder: Path, metrics: dict[str, Any]) -> None:
        model, layout = self._trials[0].model, self.source.store.layout
        results.write(folder, layout, metrics, self._evaluations[0])
        results.write_baseline(folder, layout, model.baseline, self._ids, self._members)
        reports.write_run_report(folder, model, self.source, metrics, self._evaluations[0], self._trials, self._members)

    def saved(self) -> tuple[dict[str, Any], Weights]:
        settings, weights = (model := self._trials[0].model).saved()
        if self._chosen.own:
            learnt = {member.clip: member.state or 0 for member in self._members if member.role == "learnt"}
            clips = list(learnt)[:: -(-len(learnt) // probes.CLIPS)]
            settings["own"] = self._chosen.own
            weights |= probes.record(model.detector, list(self.source.read(clips)), [learnt[clip] for clip in clips])
        return settings, weights


def run(
    store: Location,
    out: Location | None = None,
    *,
    model: Any = DEFAULT_DETECTOR,
    feature: Any = None,
    **options: Unpack[Keywords],
) -> RunResult:
    """Fit a detector on a store's normal training clips, score its test clips, and write the run folder.

    ``model`` is one of our names, or your own: a scikit-learn or PyOD estimator, an ``nn.Module`` that reproduces its
    input, an object with ``fit`` and ``anomaly_score``, something that makes one, or its ``package.module:name``.
    The options are those of ``train run``: ``paper``, ``epochs``, ``trials``, ``seed``, ``false_alarm``, ``max_time``,
    ``trust``, ``resume``, ``memory`` and ``device``.
    Ctrl-C, like ``max_time``, ends the training and not the run.

    Raises:
        UsageError: An argument is wrong, or the model does not take it.
        FeatstoreError: The store is unreadable or unfinished, or has too few clips; or ``out`` already holds a run.
    """
    model = choose(model)
    chosen, (opened, *others) = Options.checked(options, [model.name], model.kind.options), open_finished(store)
    if others:
        raise UsageError("train.run takes one store. For several, call train.compare.")
    experiment = _Detection(opened, model, None if feature is None else feature_name(feature), chosen)
    plan = {"false_alarm": chosen.false_alarm, "data": provenance.digest(experiment.source.recipe, experiment.training)}
    plan |= {"trust": list(chosen.trust)} if chosen.trust else {}
    plan |= {"own": model.own} if model.own else {}
    return RunResult.read(experiment.run(out, f"{opened.machine}-{model.name}", plan))


def evaluate(
    run: Location,
    store: Location | None = None,
    out: Location | None = None,
    *,
    model: Any = None,
    device: str = "auto",
) -> RunResult:
    """Score a store's test clips (all its clips, if none is for testing) with a saved run, into a folder of results.

    Clips that the run was fitted on are left out. ``store`` defaults to the run's own. A run of your own model
    needs that ``model`` again.

    Raises:
        FeatstoreError: The store is unfinished, lacks the run's feature, or has no clips that the run has not seen.
    """
    trained = load_latest(run, device, model)
    (opened,) = open_finished(store or trained.store)
    source = Source(opened, trained.recipe.name)
    source.check_same_feature(trained.recipe, trained.bins)
    if opened.machine != trained.machine:
        log.warning("The run was fitted on %s, and this store holds %s.", trained.machine, opened.machine)
    clips = [clip for clip in source.clips if clip.split == "test"] or source.clips
    unseen = [
        clip
        for clip in clips
        if source.fingerprint(clip) not in trained.fitted and not provenance.overlaps(clip, trained.recordings)
    ]
    if not unseen:
        raise TrainError(f"{opened.location} has no clips to test that the run was not fitted on. Use new recordings.")
    if len(unseen) < len(clips):
        log.warning("Leaving out %d clips that the run was fitted on.", len(clips) - len(unseen))
    length = median(clip.end - clip.start for clip in unseen)
    if not trained.lengths.shortest / LENGTH_SLACK <= length <= trained.lengths.longest * LENGTH_SLACK:
        log.warning("These clips last %.3g s, but the thresholds were set on %.3g s.", length, trained.lengths.usual)
    _warn_about_unknown(trained.ids, Ids.of(unseen))
    scored = list(trained.assess_clips(source, unseen))
    evaluated = evaluation.evaluate(trained.ids, trained.thresholds, scored, intervals=True, layout=opened.layout)
    metrics = {"model": trained.name, "feature": source.feature, "machine": opened.machine}
    metrics |= evaluation.summarise([evaluated])
    folder = create(out, f"{opened.machine}-{trained.name}-eval")
    write_json(folder / METRICS, metrics)
    results.write(folder, opened.layout, metrics, evaluated)
    reports.write_run_report(folder, trained, source, metrics, evaluated, [], [])
    return RunResult.read(folder)
