"""Training speed and memory, beside a plain PyTorch loop on the same network, rows and batch size."""

import logging
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import featstore
from bench import build, plain_loop, report, sounds
from bench.sounds import Case
from featstore import Store
from featstore.internal.devices import resolve_device
from featstore.internal.parallel import cores
from train.clips.source import Example, Source
from train.control import Control
from train.networks import Framing
from train.networks.fc_unet import FcUnet
from train.neural.fitting import Schedule, fit
from train.neural.reconstruction import Objective
from train.neural.stream import Stream

log = logging.getLogger("featstore.bench")
_BUDGET = 16  # MiB, for the streamed runs
_FRAME_CLIPS = 400
# Each model's options, so that training is most of a run of several seconds. The first two have none.
_BESIDE_OTHERS = {
    "fc-unet": "",
    "signature": "",
    **dict.fromkeys(("ae", "ae-mahalanobis", "idnn", "lstm", "wavenet", "conv-unet"), "--epochs 1 --false-alarm 0.2"),
    "arcface": "--epochs 4 --false-alarm 0.2",
    "pcen-cnn": "--epochs 4",
}


def lay_out(tape: NDArray[np.int16], clips: int, root: Path) -> Store:
    """Training clips of 10 s over four IDs, and their store."""
    sounds.write_files(tape, Case(clips, 10), root, training=True)
    return featstore.open(featstore.build(root / "fan", root / "stores").stores[0].path)


def _ours(store: Store, feature: str, clips: int, epochs: int, trials: int = 1, memory: float = 4096) -> None:
    """Reading the store and validating are timed too."""
    device, source = resolve_device(), Source(store, feature)
    items = [Example(source, clip, 0) for clip in source.clips[:clips]]
    framing, cut = Framing(1 if store.recipe(feature).vector else 5), round(0.9 * len(items))
    streams = (Stream(part, framing, device, memory * 2**20) for part in (items[:cut], items[cut:]))
    models = [Objective(FcUnet(framing.context, source.bins), 0).to(device) for _ in range(trials)]
    fit(models, next(streams), next(streams), Schedule(epochs, patience=None), seed=0, control=Control())


def _rows(store: Store, feature: str, clips: int) -> NDArray[np.float32]:
    context = 1 if store.recipe(feature).vector else 5
    values = map(np.atleast_2d, store.read_many(store.clips()[:clips], feature))
    return np.concatenate(
        [np.lib.stride_tricks.sliding_window_view(v, context, 0).swapaxes(1, 2) for v in values]
    ).copy()


def in_turns(jobs: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, list[float]]:
    """Each job's seconds, after one untimed call. They take turns, so that a slow spell hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        for name, job in jobs.items():
            started = time.perf_counter()
            job()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            times[name].append(time.perf_counter() - started)
    return {name: seconds[1:] for name, seconds in times.items()}


def epochs(store: Store, rounds: int) -> str:
    device, rows = str(resolve_device()), []
    cuda = device != "cpu"
    for feature, clips, count in (
        ("mixed", len(store.clips()), 200 if cuda else 40),
        ("logmel", _FRAME_CLIPS, 1 + 4 * cuda),
    ):
        log.info("Epochs of %s", feature)
        given, job = _rows(store, feature, clips), partial(_ours, store, feature, clips, count)
        jobs: dict[str, Callable[[], Any]] = {
            "plain loop": partial(plain_loop.fit, given, count, device),
            "train": job,
        }
        if feature == "logmel":
            jobs[f"train, streamed in {_BUDGET} MiB"] = partial(job, memory=_BUDGET)
        if cuda or feature == "mixed":
            jobs["train, 10 trials"] = partial(job, trials=10)
        times = in_turns(jobs, rounds)
        for name, seconds in times.items():
            each = [1000 * s / count / (10 if "trials" in name else 1) for s in seconds]
            speed = 1000 * median(times["plain loop"]) / count / median(each)
            rows.append([f"{feature}, {len(given):,} rows", name, report.spread(each), f"{speed:.2f}x"])
    return report.table([device, "", "ms per epoch and trial", "against the plain loop"], rows)


def _memory(store: Store, work: Path) -> str:
    rows = []
    for clips in (200, 2000):
        location, part = work / f"{clips}.zarr", store.clips()[:clips]
        featstore.from_arrays(location, "logmel", store.read_many(part, "logmel"), ids=[clip.id for clip in part])
        command = ("run", "--store", location, "--epochs", 1, "--memory", _BUDGET, "--out", work / f"run{clips}")
        size = sum(4 * np.prod(store.shape(clip, "logmel")) for clip in part) / 1e6
        rows.append([f"{clips:,} clips, {size:.0f} MB", *build.python("-m", "train", *command, rounds=1).cells()])
    return report.table([f"`train run --epochs 1 --memory {_BUDGET}`", "s", "peak MB"], rows)


def _from_audio(root: Path, work: Path, clips: int) -> list[str]:
    """The default run, and as many epochs of the plain loop."""
    out = work / "whole"
    built = build.python(
        "-m", "featstore", "build", "--root", root / "fan", "--out", out, "--features", "mixed", rounds=1
    )
    trained = build.python("-m", "train", "run", "--store", out / "fan.zarr", "--out", out / "run", rounds=1)
    count = len((out / "run/losses.csv").read_text().splitlines()) - 1
    plain, ours = (
        build.python("-m", "bench.plain_loop", root, count, rounds=1).seconds[0],
        built.seconds[0] + trained.seconds[0],
    )
    shutil.rmtree(out)
    return [f"{clips:,}", str(count), report.figure(plain), report.figure(ours), f"{plain / ours:.1f}x"]


@contextmanager
def _busy_cores() -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(cores()):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
        yield


def beside_busy_cores(store: str, work: Path, rounds: int) -> str:
    """Whole runs, alone and beside a process per core that never waits."""
    out, rows = work / "busy-run", []
    command = "-m", "train", "run", "--store", store, "--out", str(out)
    options = (f"--model {model} {more}".strip() for model, more in _BESIDE_OTHERS.items())
    jobs = {f"`{each}`": (*command, *each.split()) for each in options}
    jobs["`train.run`, after `import torch`"] = ("-c", f"import torch, train; train.run({store!r}, {str(out)!r})")
    for name, arguments in jobs.items():
        timed = partial(build.python, *arguments, rounds=rounds, before=partial(shutil.rmtree, out, ignore_errors=True))
        alone = timed().seconds
        with _busy_cores():
            busy = timed().seconds
        rows.append([name, report.spread(alone), report.spread(busy), f"{median(busy) / median(alone):.1f}x"])
    return report.table(
        [f"`train run` on {_FRAME_CLIPS} clips", "alone, s", "beside a busy process per core, s", ""], rows
    )


def sections(tape: NDArray[np.int16], work: Path, rounds: int) -> Iterator[str]:
    logging.getLogger("train").setLevel(logging.ERROR)
    store = lay_out(tape, 2000, work / "data")
    yield epochs(store, rounds)
    yield _memory(store, work)
    sounds.write_files(tape, Case(_FRAME_CLIPS, 10), work / "busy")
    built = featstore.build(work / "busy", work / "busy-store", features="logmel,mixed,pcen-image")
    yield beside_busy_cores(str(built.stores[0].path), work, rounds)
    rows = []
    for clips in (2000, 4000):
        sounds.write_files(tape, Case(clips, 10), work / "data", training=True)
        rows.append(_from_audio(work / "data", work, clips))
    header = ["files, to a `mixed` model", "epochs", "librosa and the plain loop, s", "`build` and `run`, s", ""]
    yield report.table(header, rows)
