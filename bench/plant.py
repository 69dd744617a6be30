"""The gear recordings as a plant would deliver them: spoilt baselines, and new clips through another recorder."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

import featstore
import train
from bench import report

SR = 44_100
Audio = NDArray[Any]
Recorder = Callable[[Audio, Path], None]  # writes a file, given its path without a suffix


def gear(data: Path) -> tuple[list[Audio], list[Audio], list[Audio]]:
    """The clips that train, the healthy ones that test (every fourth recording), and the faulty ones."""

    def recordings(label: str) -> list[list[Audio]]:
        takes: dict[tuple[str, int], dict[int, Audio]] = {}
        for path in (data / "gear" / label).iterdir():
            name, take, number = path.stem.rsplit("_", 2)
            takes.setdefault((name, int(take)), {})[int(number)] = soundfile.read(path, dtype="float32")[0]
        return [[clips[number] for number in sorted(clips)] for _, clips in sorted(takes.items())]

    healthy = recordings("normal")
    training = [y for number, clips in enumerate(healthy) if number % 4 != 3 for y in clips]
    return (
        training,
        [y for clips in healthy[3::4] for y in clips],
        [y for clips in recordings("anomaly") for y in clips],
    )


def standing_still(count: int, seed: int = 0) -> list[Audio]:
    """Synthetic: a quiet room, about 30 dB below the gear."""
    rng = np.random.default_rng(seed)
    slope = 1 / np.sqrt(np.arange(SR + 1) + 100)
    rooms = [np.fft.irfft(np.fft.rfft(rng.standard_normal(2 * SR)) * slope) for _ in range(count)]
    return [(8e-4 * room / room.std()).astype(np.float32) for room in rooms]


def _saved(suffix: str = "wav", sr: int = SR, decibels: float = 0, through: int = SR) -> Recorder:
    def record(y: Audio, stem: Path) -> None:
        y = soxr.resample(soxr.resample(y, SR, through), through, sr) if {sr, through} != {SR} else y
        soundfile.write(f"{stem}.{suffix}", y * 10 ** (decibels / 20), sr)

    return record


def _encoded(suffix: str, codec: str, sr: int = SR, **options: Any) -> Recorder:
    def record(y: Audio, stem: Path) -> None:
        with av.open(f"{stem}.{suffix}", "w") as file:
            track: Any = file.add_stream(codec, sr, layout="mono", **options)
            frame = av.AudioFrame.from_ndarray(soxr.resample(y, SR, sr)[None] if sr != SR else y[None], "flt", "mono")
            frame.sample_rate, frame.pts = sr, 0
            file.mux(track.encode(frame) + track.encode(None))

    return record


RECORDERS: dict[str, Recorder] = {
    "the same recorder": _saved(),
    "48 kHz": _saved(sr=48_000),
    "32 kHz": _saved(sr=32_000),
    "MP3": _saved("mp3"),
    "Ogg": _saved("ogg"),
    "AAC": _encoded("m4a", "aac"),
    **{f"Opus, {k} kbit/s": _encoded("webm", "libopus", 48_000, options={"b": f"{k}k"}) for k in (96, 64, 32)},
    **{f"gain {decibels:+} dB": _saved(decibels=decibels) for decibels in (1, 3, -3, 9)},
    "nothing above 4 kHz": _saved(through=8000),
}


def recorded(clips: list[Audio], folder: Path, recorder: str = "the same recorder") -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for number, y in enumerate(clips):
        RECORDERS[recorder](y, folder / f"{number:03d}")
    return folder


def baselines(training: list[Audio], faulty: list[Audio]) -> dict[str, list[Audio]]:
    thirty = training[::6]
    return {
        "clean, 180 clips": training,
        "15 of 180 stand still": training[:80] + standing_still(15) + training[95:],
        "clean, 20 clips": training[::9],
        "1 of 30 is faulty": [*thirty[:9], faulty[-1], *thirty[10:]],
        "1 of 30 stands still": [*thirty[:9], *standing_still(1), *thirty[10:]],
        "1 of 30 is a 45 ms stub": [*thirty[:9], thirty[9][:2000], *thirty[10:]],
        "90 clips, each also 1 dB louder": [*training[::2], *(1.12 * y for y in training[::2])],
        "one 56 s file among 2 s clips": [*thirty, np.concatenate(training[1:57:2])],
    }


def fit(clips: list[Audio], folder: Path, model: str) -> Path:
    store = featstore.build(recorded(clips, folder / "gear"), folder).stores[0].path
    return train.run(store, folder / model, model=model).folder


def shares(monitor: train.Monitor, folder: Path) -> dict[str, float]:
    """The share of a folder's clips that get each status."""
    counts = Counter(verdict.status for verdict in monitor.files(folder))
    return defaultdict(float, {status: count / counts.total() for status, count in counts.items()})


def _rows(data: Path, work: Path, models: list[str]) -> Iterator[list[str]]:
    training, healthy, faulty = gear(data)
    parts = {"healthy": healthy, "faulty": faulty[:-1]}  # the last one spoils a baseline
    tests = {
        r: [recorded(clips, work / r.replace("/", " per ") / part, r) for part, clips in parts.items()]
        for r in RECORDERS
    }
    for number, (name, clips) in enumerate(baselines(training, faulty).items()):
        monitors = [train.load(fit(clips, work / f"plant{number}", model)) for model in models]
        for recorder in list(RECORDERS)[: 1 if number else None]:
            found = ([shares(monitor, folder) for folder in tests[recorder]] for monitor in monitors)
            figures = ((bad["anomalous"], good["anomalous"], good["recorder-changed"]) for good, bad in found)
            yield [name, recorder, *(" / ".join(f"{100 * share:.0f}" for share in cell) for cell in figures)]


def section(data: Path, work: Path, models: list[str]) -> str:
    title = "Gear: faults caught / healthy clips called anomalous / called recorder-changed"
    return f"{title}\n\n" + report.table(["baseline", "new clips", *models], list(_rows(data, work, models)))
