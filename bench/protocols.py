"""The real data sets as tasks: clips to train on and clips to test. And a detector's figures on them."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

import featstore
from featstore import Clip, Store
from train.baseline.selection import select
from train.baseline.thresholds import Scored, calibrate
from train.clips.ids import Ids
from train.clips.source import Source
from train.control import Control
from train.detectors import Detector, Job
from train.options import Options
from train.runs.evaluation import IdResult, evaluate

MEANS = "mimii-mean-logmel.npz"
SNRS = ("-6dB", "0dB", "6dB")
_TARGET_CLIPS = 10


class Task(NamedTuple):
    store: Store
    training: list[Clip]
    test: list[Clip]


Scorer = Callable[[Task, int], tuple[list[Scored], list[Scored]]]  # with a seed, to held-out and test scores


def audio(data: Path, work: Path) -> list[Task]:
    """Per ID, five normal clips train and the other five test, with the anomalies; then the halves are swapped."""
    tasks = []
    for built in featstore.build(data / "mimii", work / "audio").stores:
        store = featstore.open(built.path)
        first, second = store.clips(split="train"), store.clips(split="test", label="normal")
        tasks += [Task(store, a, b + store.clips(label="anomaly")) for a, b in ((first, second), (second, first))]
    return tasks


def reshuffled(tasks: Sequence[Task], count: int) -> list[Task]:
    """The audio protocol with the five training clips of each ID drawn at random, ``count`` times."""
    drawn, rng = [], np.random.default_rng(0)
    for store in [task.store for task in tasks[::2]] * count:
        normal = (store.clips(id=id_, label="normal") for id_ in store.ids)
        training = [own[i] for own in normal for i in sorted(rng.permutation(len(own))[: len(own) // 2])]
        drawn.append(Task(store, training, [clip for clip in store.clips() if clip not in training]))
    return drawn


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


def fitted(kind: type[Detector], **options: Any) -> Scorer:
    """``kind`` on the feature that it chooses, as ``train run`` fits and scores it."""

    def scorer(task: Task, seed: int) -> tuple[list[Scored], list[Scored]]:
        store, ids, chosen = task.store, Ids.of(task.training), Options(seed=seed, **options)
        source = Source(store, kind.choose_feature(store, paper=chosen.paper)[0])
        (fit,) = kind.fit(Job(source, task.training, ids, chosen, Control()))
        return fit.held_out, fit.detector.score_clips(source, task.test, ids)

    return scorer


class Figures(NamedTuple):
    """Percentages, as means over the IDs."""

    auc: float
    pauc: float
    false_alarms: float  # among the normal test clips, at a setting of 5%


def per_id(scorer: Scorer, tasks: Sequence[Task], seed: int) -> list[IdResult]:
    results = []
    for task in tasks:
        ids, (held_out, test) = Ids.of(task.training), scorer(task, seed)
        results += evaluate(ids, calibrate(ids, held_out, 0.05), test, intervals=False).ids
    return results


def measure(scorer: Scorer, tasks: Sequence[Task], seed: int) -> Figures:
    rows = [(r.auc or 0, r.pauc or 0, r.false_alarms / r.normals) for r in per_id(scorer, tasks, seed)]
    return Figures(*(100 * fmean(column) for column in zip(*rows, strict=True)))
