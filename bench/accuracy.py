"""Accuracy on real recordings: the detectors beside their peers, what each design choice adds, and the classifier."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors

import featstore
import train
from bench import protocols, report
from bench.protocols import Scorer, Task, fitted
from featstore import Clip
from train.baseline.selection import hold_out
from train.baseline.thresholds import Scored
from train.detectors import neighbours
from train.detectors.fc_unet import FcUnetDetector
from train.detectors.signature import Signature
from train.models import detector_class

log = logging.getLogger("featstore.bench")
PARTS = ("detectors", "signature", "fc-unet", "comparison", "classifier")
AUDIO, HARDEST = "audio", "mean, -6dB"
_GEAR_GROUPS = r"_(\d+)_\d+\."
Sets = Mapping[str, Sequence[Task]]


def _mixture(x: Any, seed: int) -> Callable[[Any], Any]:
    """Four full components, or one diagonal one where there are too few clips. Its best of five settings."""
    many = len(x) > x.shape[1]
    model = GaussianMixture(
        4 if many else 1, covariance_type="full" if many else "diag", reg_covar=0.03, random_state=seed
    )
    model.fit(x)
    return lambda new: -model.score_samples(new)


def _nearest(x: Any, seed: int) -> Callable[[Any], Any]:
    model = NearestNeighbors(n_neighbors=1).fit(x)
    return lambda new: model.kneighbors(new)[0].mean(1)


def _peer(fit: Callable[[Any, int], Callable[[Any], Any]]) -> Scorer:
    """A scikit-learn model per ID, on the time-mean log-mel. A second one, without some clips, scores those."""

    def scorer(task: Task, seed: int) -> tuple[list[Scored], list[Scored]]:
        def means(clips: Sequence[Clip]) -> Any:
            values = task.store.read_many(clips, task.store.features[0])
            return np.stack([np.atleast_2d(value).mean(0, np.float64) for value in values])

        def scored(known: Sequence[Clip], new: Sequence[Clip]) -> Iterator[Scored]:
            for id_ in task.store.ids:
                own = [clip for clip in new if clip.id == id_]
                yield from map(Scored, own, fit(means([c for c in known if c.id == id_]), seed)(means(own)))

        return list(scored(*hold_out(task.training, seed))), list(scored(task.training, task.test))

    return scorer


def _remembered(scorer: Scorer) -> Scorer:
    known: dict[tuple[int, int], tuple[list[Scored], list[Scored]]] = {}
    return lambda task, seed: known.get(key := (id(task), seed)) or known.setdefault(key, scorer(task, seed))


@cache
def _default(model: str) -> Scorer:
    return _remembered(fitted(detector_class(model)))


def _alone(task: Task, seed: int) -> tuple[list[Scored], list[Scored]]:
    """``signature`` on each ID without the others."""
    parts = [
        fitted(Signature)(Task(task.store, *([c for c in clips if c.id == id_] for clips in task[1:])), seed)
        for id_ in task.store.ids
    ]
    return [s for held_out, _ in parts for s in held_out], [s for _, test in parts for s in test]


def _with_residual(task: Task, seed: int) -> tuple[list[Scored], list[Scored]]:
    """The FC U-Net's log score as one more view, scaled by its held-out clips as the others are."""
    (held_out, test), (own, errors) = (_default(model)(task, seed) for model in ("signature", "fc-unet"))
    usual = defaultdict(list)
    for clip, score in own:
        usual[clip.id].append(np.log(score))
    spread = np.std([np.log(score) for _, score in own])
    extra = [(np.log(score) - np.mean(usual[clip.id])) / spread for clip, score in errors]
    return held_out, [Scored(c, np.logaddexp(s / 2, z / 2)) for (c, s), z in zip(test, extra, strict=True)]


def _patched(**constants: float) -> Scorer:
    return patch.multiple(neighbours, **constants)(fitted(Signature))  # type: ignore[call-overload]


def _table(title: str, scorers: Mapping[str, Scorer], sets: Sets, seeds: int) -> str:
    rows = []
    for name, scorer in scorers.items():
        log.info("%s: %s", title, name)
        figures = ([protocols.measure(scorer, tasks, seed) for seed in range(seeds)] for tasks in sets.values())
        rows.append([name, *("{:.1f} / {:.1f} / {:.1f}".format(*np.mean(runs, 0)) for runs in figures)])
    return f"{title}: AUC / pAUC / false alarms at a setting of 5%\n\n" + report.table(["", *sets], rows)


def _view_ablation() -> dict[str, Scorer]:
    def variant(**changes: Any) -> Scorer:
        return fitted(type("Variant", (Signature,), changes))

    views = Signature.views
    return {
        "all": _default("signature"),
        **{f"without the view `{name}`": variant(views=tuple(v for v in views if v != name)) for name in views[1:]},
        "with the view `mean`, even on few clips": variant(mean_from=0),
    }


def _signature_ablation() -> dict[str, Scorer]:
    return {
        "`signature`": _default("signature"),
        "without the other ID": _alone,
        "without forgiving sparse regions": _patched(_LOCALITY=0),
        "the nearest neighbour, not a mix of 40": _patched(_NEIGHBOURS=1),
        "without whitening what is left": _patched(_SHRINKAGE=1e6),
        "with the FC U-Net's score as a view": _with_residual,
    }


def _unet_ablation() -> dict[str, Scorer]:
    def without(**changes: Any) -> Scorer:
        return fitted(type("Variant", (FcUnetDetector,), {"default": replace(FcUnetDetector.default, **changes)}))

    return {
        "default": _default("fc-unet"),
        "without decibels for the mel part of `mixed`": without(decibels=False),
        "without centring each ID": without(per_id=False),
        "without whitening the input": without(whitening=0),
        "without noise": without(noise=0),
        "the paper's schedule, cut to 4,000 steps": without(annealed=False),
        "frames scored by their mean error": without(residual=False),
        "`--paper`": fitted(FcUnetDetector, paper=True),
    }


def _classifier(data: Path, work: Path, seeds: int) -> str:
    mimii = [store.path for store in featstore.build(data / "mimii", work / "pcen", features="pcen-image,pcen").stores]
    gear = [featstore.build(data / "gear", work / "pcen", group=_GEAR_GROUPS, features="pcen-image").stores[0].path]
    variants: dict[str, tuple[list[Any], dict[str, Any], int]] = {
        "MIMII, `--paper`": (mimii, {"paper": True}, seeds),
        "MIMII, the default schedule on `pcen-image`": (mimii, {"feature": "pcen-image"}, seeds),
        "MIMII, default": (mimii, {}, seeds),
        "gear, default": (gear, {}, 1),
    }
    rows = []
    for number, (name, (stores, options, count)) in enumerate(variants.items()):
        log.info("Classifier: %s", name)
        runs = [
            train.run_classifier(stores, work / f"run{number}-{s}", seed=s, **options).metrics for s in range(count)
        ]
        figures = [
            (
                m["accuracy"],
                m["balanced_accuracy"],
                np.mean([f["accuracy"] for f in m["folds"]]),
                m["majority_accuracy"],
            )
            for m in runs
        ]
        rows.append([name, *(f"{100 * value:.1f}" for value in np.mean(figures, 0))])
    return report.table(["classifier", "test accuracy", "balanced", "on the folds", "majority class"], rows)


def sections(data: Path, work: Path, parts: Sequence[str], seeds: int) -> Iterator[str]:
    logging.getLogger("train").setLevel(logging.ERROR)
    sets = {AUDIO: protocols.audio(data, work)}
    sets |= {f"mean, {snr}": protocols.means(data, work, snr) for snr in protocols.SNRS}
    hardest = {name: sets[name] for name in (AUDIO, HARDEST)}
    if "detectors" in parts:
        scorers = {f"`{model}`": _default(model) for model in ("signature", "fc-unet", "ae")}
        scorers |= {"Gaussian mixture": _peer(_mixture), "nearest neighbour": _peer(_nearest)}
        yield _table("Detectors", scorers, sets, seeds)
    if "signature" in parts:
        yield _table("signature", _signature_ablation(), {**hardest, "mean, shifted": protocols.shifted(data, work)}, 1)
        yield _table(
            "Its views",
            _view_ablation(),
            {AUDIO: sets[AUDIO], "20 other splits": protocols.reshuffled(sets[AUDIO], 20)},
            1,
        )
    if "fc-unet" in parts:
        yield _table("FC U-Net", _unet_ablation(), hardest, seeds)
    if "comparison" in parts:
        others = {f"`{model}`": _default(model) for model in ("idnn", "lstm", "wavenet", "conv-unet")}
        yield _table("Comparison systems", others, {AUDIO: sets[AUDIO]}, seeds)
    if "classifier" in parts:
        yield _classifier(data, work, 3 * seeds)
