"""``train.run_classifier``: from stores with labelled faults to a classifier, its metrics and its report."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import mode
from typing import Any, Self, Unpack

import numpy as np
from sklearn.metrics import accuracy_score, balanced_accuracy_score, confusion_matrix, precision_recall_fscore_support

from featstore import Store
from featstore.internal import console
from train.classifier import LABELS
from train.classifier.ensemble import Ensemble
from train.classifier.splitting import divide, examples_of
from train.clips import provenance
from train.clips.source import Example, Source, open_finished
from train.control import Control
from train.errors import TrainError
from train.experiment.skeleton import Experiment
from train.files import Location, Weights, read_json, reporting_damage, write_csv
from train.models import DEFAULT_CLASSIFIER, classifier_class
from train.neural.stream import read
from train.options import Keywords, Options
from train.report import reports
from train.runs.folder import METRICS
from train.runs.results import Result, clip_name, percent

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClassifierResult(Result):
    """On the test share, as fractions."""

    classes: list[str]
    accuracy: float
    balanced_accuracy: float

    @classmethod
    def read(cls, folder: Path) -> Self:
        with reporting_damage(folder / METRICS):
            metrics = read_json(folder / METRICS)
            return cls(folder, metrics, list(metrics["classes"]), metrics["accuracy"], metrics["balanced_accuracy"])

    def summary(self) -> str:
        rows = [
            [f"{number}: {name}", figures["clips"], percent(figures["precision"]), percent(figures["recall"])]
            for number, (name, figures) in enumerate(self.metrics["classes"].items())
        ]
        return (
            f"{console.table([['class', 'test clips', 'precision', 'recall'], *rows])}\n"
            f"Accuracy per fold: {', '.join(percent(fold['accuracy']) for fold in self.metrics['folds'])}\n"
            f"Test accuracy: {percent(self.accuracy)} (balanced {percent(self.balanced_accuracy)}; "
            f"the commonest class alone {percent(self.metrics['majority_accuracy'])})"
        )


def _source(store: Store, feature: str) -> Source:
    if feature not in store.features and store.roots:
        out = store.location.rpartition("/")[0] or "."
        features = "pcen-image,pcen" if feature == "pcen-image" else feature
        options = ["--root", store.roots[-1], "--machine", store.machine, "--out", out, "--features", features]
        raise TrainError(f"{store.location} has no '{feature}'. Add it with: featstore build {shlex.join(options)}")
    return Source(store, feature)


def _true_and_predicted(ensemble: Ensemble, examples: Sequence[Example]) -> tuple[list[int], list[int]]:
    return [example.tag for example in examples], ensemble.logits(read(examples)).argmax(1).tolist()


class _Classification(Experiment):
    def __init__(self, stores: Sequence[Store], model: str, feature: str | None, options: Options):
        self.model, self.options, self._kind, self._stores = model, options, classifier_class(model), stores
        feature = feature or self._kind.choose_feature(stores, paper=options.paper)
        self.source, *others = sources = [_source(store, feature) for store in stores]
        for other in others if self.source.clips else ():
            other.check_same_feature(self.source.recipe, self.source.bins)
        self.classes = [f"{store.machine}/{label}" for store in stores for label in LABELS]
        self._test, *self._folds = self.parts = divide(examples_of(sources), self.classes, options.seed)
        counts = sum(map(len, self._folds)), len(self._test)
        log.info("%d classes on '%s': %d clips in folds, %d to test.", len(self.classes), feature, *counts)

    def fit(self, control: Control) -> None:
        self._ensemble, self._histories = self._kind.fit(self._folds, len(self.classes), self.options, control)

    def evaluate(self) -> dict[str, Any]:
        true, self._predicted = tested = _true_and_predicted(self._ensemble, self._test)
        precisions, recalls, _, clips = precision_recall_fscore_support(*tested, average=None, zero_division=np.nan)
        folds = []
        for number, (fold, history) in enumerate(zip(self._folds, self._histories, strict=False)):
            accuracy = accuracy_score(*_true_and_predicted(self._ensemble.member(number), fold))
            folds.append({"accuracy": accuracy, "clips": len(fold), "epochs": len(history)})
        return {
            "accuracy": accuracy_score(*tested),
            "balanced_accuracy": balanced_accuracy_score(*tested),
            "classes": {
                name: {"clips": int(count), "precision": None if np.isnan(precision) else precision, "recall": recall}
                for name, count, precision, recall in zip(self.classes, clips, precisions, recalls, strict=True)
            },
            "confusion": confusion_matrix(*tested).tolist(),  # a row per true class
            "folds": folds,
            "majority_accuracy": true.count(mode(example.tag for fold in self._folds for example in fold)) / len(true),
        }

    def report(self, folder: Path, metrics: dict[str, Any]) -> None:
        rows = [[name, *figures.values()] for name, figures in metrics["classes"].items()]
        write_csv(folder / "result.csv", [["class", "clips", "precision", "recall"], *rows])
        rows = [
            [source.store.machine, clip_name(clip), clip.group, f"fold{number}" if number else "test", tag, predicted]
            for number, part in enumerate(self.parts)
            for (source, clip, tag), predicted in zip(
                part, [""] * len(part) if number else self._predicted, strict=True
            )
        ]
        write_csv(folder / "predictions.csv", [["machine", "name", "group", "part", "class", "predicted"], *rows])
        reports.write_classifier_report(folder, metrics, self._histories)

    def saved(self) -> tuple[dict[str, Any], Weights]:
        recipe, (settings, weights) = self.source.recipe, self._ensemble.saved()
        window = min(filter(None, (store.settings.window for store in self._stores)), default=None)
        audio = replace(self._stores[0].settings, sr=recipe.sr, channel=recipe.channel, window=window)
        audio = replace(audio, resample=True, lowest_sr=0)  # the classifier takes any rate
        return settings | {"classes": self.classes, "audio": asdict(audio)}, weights


def run_classifier(
    stores: Location | Sequence[Location],
    out: Location | None = None,
    *,
    model: str = DEFAULT_CLASSIFIER,
    feature: str | None = None,
    **options: Unpack[Keywords],
) -> ClassifierResult:
    """Learn each store's machine as normal and as anomalous: classes 0 and 1 are the first store's, and so on.

    The options are those of ``train.run``, but for ``trials`` and ``false_alarm``.

    Raises:
        FeatstoreError: A store is unfinished or lacks the feature, or a class has fewer than four groups of clips.
    """
    chosen = Options.checked(options, [model], classifier_class(model).options)
    experiment = _Classification(open_finished(stores), model, feature, chosen)
    data = provenance.digest(experiment.source.recipe, [example.clip for part in experiment.parts for example in part])
    return ClassifierResult.read(experiment.run(out, model, {"classes": experiment.classes, "data": data}))
