"""Fitting ``signature``, judging new audio with a warm detector, and classifying a folder beside librosa."""

import logging
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
import soundfile
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from threadpoolctl import threadpool_limits

import featstore
import train
from bench import build, report, sounds
from bench.sounds import Case
from bench.training import in_turns, lay_out
from train.classifier.ensemble import Ensemble
from train.networks.pcen_cnn import PcenCnn

_CLIPS, _FILES = 4000, 200


def _detectors(tape: NDArray[np.int16], work: Path, rounds: int) -> Iterator[str]:
    store = lay_out(tape, _CLIPS, work / "data")
    command = ("-m", "train", "run", "--store", store.location, "--model", "signature", "--out", work / "signature")
    yield report.table(
        ["", "s", "peak MB"],
        [[f"`signature` on {_CLIPS:,} clips, the whole command", *build.python(*command, rounds=1).cells()]],
    )

    train.run(store.location, work / "fc-unet on mixed", epochs=1)
    train.run(store.location, work / "fc-unet on logmel", feature="logmel", max_time=1)
    clips = [sounds.clip(tape, Case(1, 10), _CLIPS + number)[0] for number in range(20)]
    soundfile.write(work / "hour.wav", np.resize(tape, 3600 * 16_000), 16_000)
    rows = []
    for name in ("signature", "fc-unet on mixed", "fc-unet on logmel"):
        monitor = train.load(work / name)
        jobs = {str(i): lambda y=y, m=monitor: m.samples(y, 16_000, "id_00") for i, y in enumerate(clips)}
        times = [1000 * median(seconds) for seconds in in_turns(jobs, rounds).values()]
        hour = build.python("-m", "train", "score", work / name, work / "hour.wav", "--id", "id_00", rounds=1)
        rows.append([name, report.figure(median(times)), report.figure(max(times)), *hour.cells()])
    yield report.table(
        ["", "a 10 s clip, warm: ms", "the slowest of 20", "`train score` on an hour: s", "peak MB"], rows
    )


def _classifier(tape: NDArray[np.int16], work: Path, rounds: int) -> str:
    sounds.write_files(tape, Case(_FILES, 10), work / "files")
    built = featstore.build(work / "files", work / "images", features="pcen-image")
    run = train.run_classifier([built.stores[0].path], work / "classifier", epochs=1).folder
    classifier, plain = train.Classifier(run), Ensemble([PcenCnn(2) for _ in range(3)], 128, rescale=False).eval()
    plain.load_state_dict(load_file(run / "weights.safetensors"))

    @torch.inference_mode()
    def with_librosa() -> None:
        for path in sorted((work / "files").rglob("*.wav")):
            image = classifier.recipe.feature.reference(soundfile.read(path, dtype="float32")[0])
            torch.stack([network(torch.tensor(image, dtype=torch.float32)[None]) for network in plain.networks]).mean(
                0
            ).argmax()

    jobs = {
        "librosa and the same three networks": with_librosa,
        "train": lambda: list(classifier.files(work / "files")),
    }
    with threadpool_limits(1, "blas"):  # or librosa's idle threads spin against torch's, and halve its speed
        times = in_turns(jobs, rounds)
    slowest = median(next(iter(times.values())))
    rows = [
        [name, report.spread([1000 * s / _FILES for s in own]), f"{slowest / median(own):.1f}x"]
        for name, own in times.items()
    ]
    return report.table([f"classifying {_FILES} files of 10 s, warm", "ms per file", ""], rows)


def sections(tape: NDArray[np.int16], work: Path, rounds: int) -> Iterator[str]:
    logging.getLogger("train").setLevel(logging.ERROR)
    yield from _detectors(tape, work, rounds)
    yield _classifier(tape, work, rounds)
