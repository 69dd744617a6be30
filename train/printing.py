"""Results as the ``train`` command prints them."""

import json
import logging

from featstore.internal import console
from train.classifier.classifying import Classified
from train.classifier.running import ClassifierResult
from train.experiment import runfolder
from train.experiment.comparing import Comparison
from train.experiment.evaluation import mean_over_trials
from train.experiment.results import RunResult, percent
from train.monitor.events import Rule, clock
from train.monitor.scoring import Scores
from train.monitor.verdicts import Verdict

log = logging.getLogger(__name__)


def run(result: RunResult) -> None:
    metrics = result.metrics
    if result.auc is None:
        faults = any(r.anomalies for r in result.ids)
        lacking = "normal test clips beside its anomalies" if faults else "labelled anomalies"
        print(f"There is nothing to evaluate: no ID of {result.machine} has {lacking}.")
        if normals := sum(r.normals for r in result.ids):
            print(f"{sum(r.false_alarms for r in result.ids):,} of {normals:,} normal clips raised an alarm.")
    else:
        means = mean_over_trials(metrics)
        rows = [[r.name, r.normals, r.anomalies, *map(percent, means.get(r.name, (None, None)))] for r in result.ids]
        mean = ["mean", "", "", *(percent(metrics[name], metrics.get(f"{name}_std")) for name in ("auc", "pauc"))]
        print(console.table([[result.machine, "normal", "anomaly", "AUC", "pAUC"], *rows, mean]))
        if "official" in metrics:
            print(f"DCASE score over both domains: {percent(metrics['official'], metrics.get('official_std'))}")
        if "trials" in metrics:
            print(f"Means of {len(metrics['trials'])} trials, ± their standard deviation.")


def folder(result: RunResult | Comparison | ClassifierResult) -> None:
    if result.stopped if isinstance(result, Comparison) else result.metrics.get("stopped"):
        log.warning("To train on, repeat the command with --resume --out %s", result.folder)
    print(f"The results are in {result.folder}. Open {result.folder / runfolder.REPORT}")


def comparison(result: Comparison) -> None:
    print(console.table(result.table), *result.notes, sep="\n")


def classifier(result: ClassifierResult) -> None:
    rows = [
        [f"{number}: {name}", figures["clips"], percent(figures["precision"]), percent(figures["recall"])]
        for number, (name, figures) in enumerate(result.metrics["classes"].items())
    ]
    print(console.table([["class", "test clips", "precision", "recall"], *rows]))
    print(f"Accuracy per fold: {', '.join(percent(fold['accuracy']) for fold in result.metrics['folds'])}")
    print(
        f"Test accuracy: {percent(result.accuracy)} (balanced {percent(result.balanced_accuracy)}; "
        f"the commonest class alone {percent(result.metrics['majority_accuracy'])})"
    )


def classified(files: list[Classified], as_json: bool) -> None:
    for each in files:
        line = {"path": each.path, "class": each.number, "name": each.name, "probabilities": each.probabilities}
        line |= {"seconds": each.seconds, "problem": each.problem}
        print(json.dumps(line) if as_json else f"{each.path}  {each.number}  {each.name or 'unreadable'}")


class Verdicts:
    """Prints each verdict as it comes, and each ID's rule for events before its first window."""

    def __init__(self, as_json: bool):
        self._as_json = as_json
        self._stated: set[str | None] = set()

    def __call__(self, verdict: Verdict, rule: Rule | None) -> None:
        if rule and verdict.id not in self._stated:
            self._stated.add(verdict.id)
            (log.info if self._as_json else print)(f"For {verdict.id}, {rule}.")
        if self._as_json:
            expected = {"false_events_per_hour": rule.false_events_per_hour} if rule else {}
            print(json.dumps(verdict.as_dict() | expected), flush=True)
            if verdict.problem and not verdict.window:
                log.warning("%s %s.", verdict.path, verdict.problem)
            return
        cells = [verdict.path, *[f"{clock(verdict.start)}-{clock(verdict.end)}"] * (verdict.window is not None)]
        cells.append(f"{verdict.status.upper() if verdict.anomalous else verdict.status:9}")
        if verdict.score is not None:
            cells.append(f"{verdict.score:.4g} {'>' if verdict.anomalous else '<'} {verdict.threshold:.4g}")
        if verdict.event_start is not None:
            cells.append(f"event since {clock(verdict.event_start)}")
        print(*cells, *filter(None, [verdict.remark]), sep="  ", flush=True)

    def summary(self, scores: Scores) -> None:
        alarms = sum(verdict.anomalous for verdict in scores.verdicts)
        events = f"; {len(scores.events):,} event(s)" if scores.rules else ""
        lines = [f"{alarms:,} of {len(scores.verdicts):,} not normal{events}."]
        lines += [f"Event: {e.path}  {clock(e.start)}-{clock(e.end)}  {e.worst.remark}" for e in scores.events]
        (log.info if self._as_json else print)("\n".join(lines))
