"""Accuracy on real recordings: the detectors beside their peers, what each design choice adds, and the classifier."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors

import featstore
import train
from bench import embeddings, plant, protocols, report
from bench.protocols import Outcome, Scorer, Task, fitted
from train.baseline import neighbours
from train.baseline.persistence import GAP, rule_for
from train.detectors.fc_unet import FcUnetDetector
from train.detectors.signature import Signature
from train.models import detector_class

log = logging.getLogger("featstore.bench")
_SAME_MODE = 0.15  # with more false alarms than this, the machine has changed its mode
PARTS = ("detectors", "baseline", "plant", "signature", "fc-unet", "comparison", "dcase", "classifier", "embeddings")
AUDIO, HARDEST = "audio", "mean, -6dB"
_GEAR_GROUPS = r"_(\d+)_\d+\."
Sets = Mapping[str, Sequence[Task]]


class _Peer(NamedTuple):
    """A scikit-learn model in the place of ``signature``'s neighbour scorer, so on the same views, IDs and baseline."""

    distance: Callable[[Any], Any]

    def score(self, vectors: Any) -> tuple[Any, Any]:
        return self.distance(vectors), vectors


class _Mixture(_Peer):
    @classmethod
    def fit(cls, vectors: Any, *_: Any, **__: Any) -> _Peer:
        """Four full components, or one diagonal one where there are too few clips. Its best of five settings."""
        many, x = len(vectors) > 4 * vectors.shape[1], vectors.astype(np.float64)
        model = GaussianMixture(
            4 if many else 1, covariance_type="full" if many else "diag", reg_covar=0.03, random_state=0
        )
        peak = model.fit(x).score_samples(model.means_).max()
        return cls(lambda new: np.log(np.maximum(peak - model.score_samples(new.astype(np.float64)), 1e-6)))


class _Nearest(_Peer):
    @classmethod
    def fit(cls, vectors: Any, *_: Any, **__: Any) -> _Peer:
        model = NearestNeighbors(n_neighbors=1).fit(vectors)
        return cls(lambda new: np.log(model.kneighbors(new)[0][:, 0] + 1e-6))


def _variant(**changes: Any) -> Scorer:
    return fitted(type("Variant", (Signature,), changes))


def _remembered(scorer: Scorer) -> Scorer:
    known: dict[tuple[int, int], Outcome] = {}
    return lambda task, seed: known.get(key := (id(task), seed)) or known.setdefault(key, scorer(task, seed))


@cache
def _default(model: str) -> Scorer:
    return _remembered(fitted(detector_class(model)))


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
    views = Signature.views
    return {
        "all": _default("signature"),
        **{f"without the view `{name}`": _variant(views=tuple(v for v in views if v != name)) for name in views[1:]},
        "with the view `mean`, even on few clips": _variant(mean_from=0),
    }


def _events(tasks: Sequence[Task]) -> str:
    """False events among healthy test clips in their order, for the IDs whose sound has not moved to another mode."""
    seen, stated, independent, hours = np.zeros(2), np.zeros(2), np.zeros(2), 0.0
    for (model, *_), test in (_default("signature")(task, 0) for task in tasks):
        for id_ in model.ids.names:
            alarms = np.array([status != "normal" for clip, _, status in test if clip.id == id_])
            if alarms.mean() < _SAME_MODE:
                times = np.flatnonzero(alarms)
                sizes = np.array(list(map(len, np.split(times, np.flatnonzero(np.diff(times) > GAP + 1) + 1))))
                hours += (own := len(alarms) * 10 / 3600)
                seen += [(sizes >= needed).sum() for needed in (2, 3)]
                stated += [own * rule_for(0.05, model.correlations[id_], 10, needed)[1] for needed in (2, 3)]
                independent += [own * rule_for(0.05, 0, 10, needed)[1] for needed in (2, 3)]
    rows = [[n, *(f"{count[i] / hours:.2f}" for count in (seen, stated, independent))] for i, n in enumerate((2, 3))]
    header = ["alarms in an event", "seen", "stated", "if windows were independent"]
    return f"False events per hour, over {hours:.0f} hours\n\n" + report.table(header, rows)


def _signature_ablation() -> dict[str, Scorer]:
    return {
        "`signature`": _default("signature"),
        "without forgiving sparse regions": _patched(_LOCALITY=0),
        "the nearest neighbour, not a mix of 40": _patched(_NEIGHBOURS=1),
        "without whitening what is left": _patched(_SHRINKAGE=1e6),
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
        "frames scored by their mean error": without(frame_score="error"),
        "`--paper`": fitted(FcUnetDetector, paper=True),
    }


def _dcase_methods(sets: Sets, seeds: int) -> str:
    """``arcface`` learns from all machines of a set at once, but never from both halves of a swap."""
    groups = []
    for tasks in sets.values():
        turns = len(tasks) // len({task.store.machine for task in tasks})
        groups += [tasks[turn::turns] for turn in range(turns)]
    arcface = protocols.fitted_jointly(detector_class("arcface"), groups)
    return _table(
        "DCASE's methods", {"`ae-mahalanobis`": _default("ae-mahalanobis"), "`arcface`": arcface}, sets, seeds
    )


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
    splits = {"20 other splits": protocols.few(sets[AUDIO][::2], 5, 20)}
    ours = {f"`{model}`": _default(model) for model in ("signature", "fc-unet")}
    peers = {"Gaussian mixture": _variant(scorer=_Mixture), "nearest neighbour": _variant(scorer=_Nearest)}
    if "detectors" in parts:
        yield _table(
            "Detectors",
            {**ours, "`ae`": _default("ae"), **peers},
            sets | {"ToyCar": protocols.toycar(data, work)},
            seeds,
        )
        yield _table("From five clips", {"`signature`": _default("signature"), **peers}, splits, 1)
    if "baseline" in parts:
        hidden = {snr: protocols.hidden_faults(data, work, snr, 3) for snr in protocols.SNRS}
        unscreened = {"`signature`": _default("signature"), "with `--trust '*'`": fitted(Signature, trust="*")}
        yield _table("1% hidden faults", unscreened, hidden, 1)
        yield _table(
            "20 clips per ID", ours, {snr: protocols.few(sets[f"mean, {snr}"], 20, 2) for snr in hidden}, seeds
        )
        yield _events([task for snr in hidden for task in protocols.forward(data, work, snr)])
    if "plant" in parts:
        yield plant.section(data, work, ["signature", "fc-unet"])
    if "signature" in parts:
        yield _table("signature", _signature_ablation(), {**hardest, "mean, shifted": protocols.shifted(data, work)}, 1)
        yield _table("Its views", _view_ablation(), {AUDIO: sets[AUDIO], **splits}, 1)
    if "fc-unet" in parts:
        yield _table("FC U-Net", _unet_ablation(), hardest, seeds)
    if "comparison" in parts:
        others = {f"`{model}`": _default(model) for model in ("idnn", "lstm", "wavenet", "conv-unet")}
        yield _table("Comparison systems", others, {AUDIO: sets[AUDIO]}, seeds)
    if "dcase" in parts:
        yield _dcase_methods(sets | {"ToyCar": protocols.toycar(data, work)}, seeds)
    if "classifier" in parts:
        yield _classifier(data, work, 3 * seeds)
    if "embeddings" in parts:
        yield embeddings.section(data, work)
