"""The real data sets as tasks: clips to train on and clips to test. And a detector's figures on them."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import groupby, product
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

import featstore
from featstore import Clip, Store
from train.baseline.selection import select
from train.clips.source import Source
from train.control import Control
from train.detectors import Detector
from train.options import Options
from train.runs.evaluation import evaluate
from train.runs.fitting import Trial, fit_detector, screened

MEANS = "mimii-mean-logmel.npz"
SNRS = ("-6dB", "0dB", "6dB")
_TARGET_CLIPS = 10


class Task(NamedTuple):
    store: Store
    training: list[Clip]
    test: list[Clip]


class Outcome(NamedTuple):
    trial: Trial
    test: list[tuple[Clip, float, str]]  # each clip's score and status


Scorer = Callable[[Task, int], Outcome]  # with a seed


def audio(data: Path, work: Path) -> list[Task]:
    """Per ID, five normal clips train and the other five test, with the anomalies; then the halves are swapped."""
    tasks = []
    for built in featstore.build(data / "mimii", work / "audio").stores:
        store = featstore.open(built.path)
        first, second = store.clips(split="train"), store.clips(split="test", label="normal")
        tasks += [Task(store, a, b + store.clips(label="anomaly")) for a, b in ((first, second), (second, first))]
    return tasks


def _rows(arrays: Any, machine: str, snr: str) -> Iterator[tuple[Any, str, str, str]]:
    """MIMII's own split: all N anomalies and the first N normal clips test."""
    for id_ in sorted({key.split("/")[2] for key in arrays if key.startswith(f"{machine}/{snr}/")}):
        normal, faulty = (arrays[f"{machine}/{snr}/{id_}/{label}"] for label in ("normal", "abnormal"))
        tested = min(len(faulty), len(normal) // 2)
        yield from ((row, id_, "normal", "test" if i < tested else "train") for i, row in enumerate(normal))
        yield from ((row, id_, "anomaly", "test") for row in faulty)


def _task(location: Path, rows: Sequence[tuple[Any, str, str, str]]) -> Task:
    values, ids, labels, splits = zip(*rows, strict=True)
    store = featstore.from_arrays(location, "mean", values, ids=ids, labels=labels, splits=splits)
    return Task(store, *select(Source(store, "mean")))


def means(data: Path, work: Path, snr: str) -> list[Task]:
    """Every clip's time-mean log-mel, a task per machine."""
    with np.load(data / MEANS) as arrays:
        machines = sorted({key.split("/")[0] for key in arrays})
        return [_task(work / snr / f"{machine}.zarr", list(_rows(arrays, machine, snr))) for machine in machines]


def shifted(data: Path, work: Path) -> list[Task]:
    """A domain shift made of real clips: ID 00 trains with ten clips of ID 02 under its name. Only ID 02 is tested."""
    tasks = []
    with np.load(data / MEANS) as arrays:
        for machine in sorted({key.split("/")[0] for key in arrays}):
            rows = list(_rows(arrays, machine, "0dB"))
            source, target = ([row for row in rows if row[1::2] == (id_, "train")] for id_ in ("id_00", "id_02"))
            rare = target[:: len(target) // _TARGET_CLIPS][:_TARGET_CLIPS]
            rows = source + rare + [row for row in rows if row[1::2] == ("id_02", "test")]
            task = _task(work / "shifted" / f"{machine}.zarr", [(row[0], "id_00", *row[2:]) for row in rows])
            domains = ["source"] * len(source) + ["target"] * len(rare)
            tasks.append(
                task._replace(training=[c._replace(domain=d) for c, d in zip(task.training, domains, strict=True)])
            )
    return tasks


def hidden_faults(data: Path, work: Path, snr: str, draws: int) -> list[Task]:
    """As ``means``, but half of the anomalies test, and others make up 1% of the training clips, at random places."""
    tasks = []
    with np.load(data / MEANS) as arrays:
        for machine, draw in product(sorted({key.split("/")[0] for key in arrays}), range(draws)):
            rng, rows = np.random.default_rng(draw), []
            for id_, own in groupby(_rows(arrays, machine, snr), lambda row: row[1]):
                kinds = {kind: list(part) for kind, part in groupby(own, lambda row: row[2:])}
                training, faults = kinds["normal", "train"], kinds["anomaly", "test"]
                faults = [faults[i] for i in rng.permutation(len(faults))]
                for row in faults[len(faults) // 2 :][: round(0.01 * len(training))]:
                    training.insert(rng.integers(len(training)), (row[0], id_, "normal", "train"))
                rows += training + kinds["normal", "test"] + faults[: len(faults) // 2]
            tasks.append(_task(work / f"hidden{snr}-{draw}" / f"{machine}.zarr", rows))
    return tasks


def forward(data: Path, work: Path, snr: str) -> list[Task]:
    """The first half of each ID's normal clips trains, and the second half tests, in order."""
    tasks = []
    with np.load(data / MEANS) as arrays:
        for machine in sorted({key.split("/")[0] for key in arrays}):
            rows = [
                (row, id_, "normal", "train" if 2 * i < len(normal) else "test")
                for id_ in ("id_00", "id_02")
                for normal in [arrays[f"{machine}/{snr}/{id_}/normal"]]
                for i, row in enumerate(normal)
            ]
            tasks.append(_task(work / f"forward{snr}" / f"{machine}.zarr", rows))
    return tasks


def few(tasks: Sequence[Task], count: int, draws: int) -> list[Task]:
    """Each ID trains on ``count`` of its normal clips, drawn at random, and all its other clips test."""
    drawn, rng = [], np.random.default_rng(0)
    for store in [task.store for task in tasks] * draws:
        normal = (store.clips(id=id_, label="normal") for id_ in store.ids)
        training = [own[i] for own in normal for i in sorted(rng.permutation(len(own))[:count])]
        drawn.append(Task(store, training, sorted(set(store.clips()) - set(training))))
    return drawn


def toycar(data: Path, work: Path) -> list[Task]:
    """Every other normal clip trains, and the rest test with the anomalies; then they swap."""
    with np.load(data / "toycar-logmel.npz") as arrays:
        values, ids, labels = zip(*((row, *key.split("/")) for key in arrays for row in arrays[key]), strict=True)
    store = featstore.from_arrays(work / "toycar.zarr", "logmel", values, ids=ids, labels=labels)
    normal = store.clips(label="normal")
    return [Task(store, normal[a::2], normal[1 - a :: 2] + store.clips(label="anomaly")) for a in (0, 1)]


def fitted(kind: type[Detector], **options: Any) -> Scorer:
    """``kind`` on the feature that it chooses, as ``train run`` fits and scores it."""

    def scorer(task: Task, seed: int) -> Outcome:
        chosen = Options(seed=seed, **options)
        source = Source(task.store, kind.choose_feature(task.store, paper=chosen.paper)[0])
        (trial,), _ = fit_detector("", kind, source, task.training, chosen, Control())
        return Outcome(trial, list(trial.model.assess_clips(source, task.test)))

    return scorer


def fitted_jointly(kind: type[Detector], groups: Sequence[Sequence[Task]], **options: Any) -> Scorer:
    """As ``fitted``, after learning from all the training clips in the task's group, as a comparison does."""

    @cache
    def learnt(number: int, seed: int) -> Scorer:
        sources = [Source(task.store, kind.choose_feature(task.store, paper=False)[0]) for task in groups[number]]
        chosen, pairs = Options(seed=seed, **options), zip(sources, groups[number], strict=True)
        training = [(source, screened(source, task.training, chosen)) for source, task in pairs]
        return fitted(kind.fit_jointly(training, chosen, Control(), ""), **options)

    return lambda task, seed: learnt(next(n for n, own in enumerate(groups) if task in own), seed)(task, seed)


class Figures(NamedTuple):
    """Percentages, as means over the IDs."""

    auc: float
    pauc: float
    false_alarms: float  # among the normal test clips, at a setting of 5%


def measure(scorer: Scorer, tasks: Sequence[Task], seed: int) -> Figures:
    rows = []
    for (model, *_), test in (scorer(task, seed) for task in tasks):
        results = evaluate(model.ids, model.thresholds, test, intervals=False).ids
        rows += [(r.auc or 0, r.pauc or 0, r.false_alarms / r.normals) for r in results]
    return Figures(*(100 * fmean(column) for column in zip(*rows, strict=True)))
