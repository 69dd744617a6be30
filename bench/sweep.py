"""Every command, call and route on a tiny input, a usual one and ten times that, of an untuned shape."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import requests
import soundfile
import torch
from numpy.typing import NDArray

import featstore
import train
from bench import build, dropin, report, research, sounds, watching
from bench.serve import running
from bench.sounds import Case
from featstore.features import FEATURES

log = logging.getLogger("featstore.bench")
_SR, _SECONDS = 22_050, 3.7
_CLIPS = (24, 400, 4000)
_UPLOADS = (0.4, 5.9, 59)  # seconds
Job = tuple[str, Callable[[], Any]]


def _commands(work: Path) -> Iterator[Job]:
    def command(package: str, *arguments: object) -> Callable[[], Any]:
        return partial(build.python, "-m", package, *arguments, rounds=1)

    store, run = work / "fan.zarr", partial(command, "train", "run", "--store", work / "fan.zarr")
    building = partial(command, "featstore", "build", "--root", work / "data", "--out", work)
    yield "`featstore build`", building()
    yield "`featstore build`, unchanged", building()
    yield "`featstore build --features pcen-image`", building("--features", "pcen-image")
    yield "`featstore info`", command("featstore", "info", store)
    yield "`featstore verify`", command("featstore", "verify", store)
    yield "`featstore plot`", command("featstore", "plot", store, "--out", work / "plot.png")
    yield "`train run`", run("--out", work / "fc-unet")
    yield "`train run --model signature`", run("--model", "signature", "--out", work / "signature")
    yield "`train run --model ae --epochs 1`", run("--model", "ae", "--epochs", 1, "--out", work / "ae")
    yield "`train run --model pcen-cnn --epochs 1`", run("--model", "pcen-cnn", "--epochs", 1, "--out", work / "cnn")
    yield "`train eval`", command("train", "eval", work / "signature", "--out", work / "eval")
    yield "`train score`, the store", command("train", "score", work / "signature", store)
    yield "`train score`, the files", command("train", "score", work / "signature", work / "data")
    long = (work / "long.wav", "--id", "id_00", "--report", work / "timeline.html")
    yield "`train score --report`, one file as long", command("train", "score", work / "signature", *long)
    watching = command("train", "watch", work / "signature", work / "data", "--once")
    yield "`train watch --once`", watching
    yield "`train watch --once`, nothing new", watching
    yield "`train update --id`, a new machine", command("train", "update", work / "signature", store, "--id", "new")
    yield "`train classify`", command("train", "classify", work / "cnn", "--data_dir", work / "data")
    yield "`featstore build --features mfcc --workers 2`", building("--features", "mfcc", "--workers", 2)
    yield "`featstore remove`", command("featstore", "remove", store, "mfcc")
    yield "`train export`", command("train", "export", work / "fc-unet")
    yield from ((name, command(*arguments)) for name, arguments in research.commands(work))


def _calls(work: Path, audio: NDArray[np.int16], run: Path) -> Iterator[Job]:
    """``run`` judges the audio. An alarm costs more than a normal clip, so it is the same run at every size."""
    store, monitor = featstore.open(work / "fan.zarr"), train.load(run)
    vectors = list(store.read_many(store.clips(), "mixed"))
    for feature in ("logmel", "mixed"):
        featstore.extract(audio[:2], _SR, feature)
        yield f"`extract`, `{feature}`", partial(featstore.extract, audio, _SR, feature)
    others = [name for name in FEATURES if name not in ("logmel", "mixed")]
    featstore.extract(audio[:2], _SR, others)
    for feature in others:
        yield f"`extract`, `{feature}`", partial(featstore.extract, audio, _SR, feature)
    floats, layer = audio / np.float32(32768), featstore.nn.Extract("logmel", _SR)
    dropin.CALLS["script"](featstore.librosa, {"y": floats[0]})
    yield (
        "`featstore.librosa`, a script on each clip",
        lambda: [dropin.CALLS["script"](featstore.librosa, {"y": y}) for y in floats],
    )
    batches = torch.from_numpy(floats).split(32)
    yield "`nn.Extract`, with gradients", lambda: [layer(y.requires_grad_()).sum().backward() for y in batches]
    yield "`open`", partial(featstore.open, store.location)

    def read_each() -> list[tuple[int, ...]]:
        return [store.read(clip, "logmel").shape for clip in store.clips()]

    read_each()  # into the page cache
    yield "`read` of each clip", read_each
    yield "`from_arrays`", partial(featstore.from_arrays, work / "arrays.zarr", "own", vectors)
    yield "`train.load`", partial(train.load, work / "signature")
    yield "`Monitor.samples`, one array as long", partial(monitor.samples, audio.ravel(), _SR, "id_00")


def _routes(tape: NDArray[np.int16], work: Path) -> str:
    def milliseconds(url: str, seconds: float | None = None, first: int = 0, **headers: str) -> str:
        times = []
        for number in range(first, first + 5):
            if seconds:
                soundfile.write(work / "upload.wav", sounds.clip(tape, Case(1, seconds, _SR), number)[0], _SR)
            body = (work / "upload.wav").read_bytes() if seconds else None
            begun = time.perf_counter()
            session.request("POST" if seconds else "GET", url, data=body, headers=headers).raise_for_status()
            times.append(1000 * (time.perf_counter() - begun))
        return report.figure(float(np.median(times)))

    with (
        requests.Session() as session,
        running("featstore", "serve", work) as ours,
        running("train", "serve", work / "signature") as judge,
    ):
        home, score = f"http://127.0.0.1:{ours.port}", f"http://127.0.0.1:{judge.port}/v1/score?id=id_00"
        posts: dict[str, Callable[[float], str]] = {
            "`/v1/features/logmel`": partial(milliseconds, ours.url("logmel")),
            "`/v1/features/logmel`, cached": partial(milliseconds, ours.url("logmel")),
            "`/v1/features/logmel`, as JSON": partial(
                milliseconds, ours.url("logmel"), first=5, Accept="application/json"
            ),
            "`/v1/features/mixed`": partial(milliseconds, ours.url("mixed")),
            "`/v1/score`": lambda seconds: milliseconds(score, max(seconds, _SECONDS / 1.9)),
            "`/v1/score?picture=true`": lambda seconds: milliseconds(
                f"{score}&picture=true", max(seconds, _SECONDS / 1.9)
            ),
        }
        rows = [[name, *map(post, _UPLOADS)] for name, post in posts.items()]
        for path in ("/healthz", "/metrics", "/stores", "/stores/fan.zarr/zarr.json"):
            rows.append([f"`{path}`", "", "", milliseconds(home + path)])
    return report.table(["ms", *(f"{seconds:g} s of audio" for seconds in _UPLOADS)], rows)


def sections(tape: NDArray[np.int16], scratch: Path) -> Iterator[str]:
    logging.getLogger("train").setLevel(logging.ERROR)
    seconds = defaultdict(list)
    for clips in _CLIPS:
        case, work = Case(clips, _SECONDS, _SR), scratch / str(clips)
        log.info("%s", case)
        sounds.write_files(tape, case, work / "data")
        audio = np.concatenate([sounds.clip(tape, case, clips + number) for number in range(clips)])
        soundfile.write(work / "long.wav", audio.ravel(), _SR)
        for jobs in (
            _commands(work),
            watching.sweep_jobs(work),
            _calls(work, audio, scratch / str(_CLIPS[0]) / "signature"),
        ):
            for name, job in jobs:
                begun = time.perf_counter()
                result = job()
                seconds[name].append(
                    result.seconds[0] if isinstance(result, build.Cost) else time.perf_counter() - begun
                )
    rows = [[name, *map(report.figure, own), f"{own[2] / own[1]:.1f}x"] for name, own in seconds.items()]
    yield report.table([f"s, on clips of {_SECONDS} s at {_SR:,} Hz", *(f"{n:,}" for n in _CLIPS), "for 10x"], rows)
    yield _routes(tape, work)
