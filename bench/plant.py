"""The gear recordings as a plant would deliver them: spoilt baselines, and new clips through another recorder."""

import io
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

import featstore
import train
from bench import report

SR = 44_100
Audio = NDArray[Any]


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


def _encoded(y: Audio, sr: int, form: str) -> Audio:
    soundfile.write(file := io.BytesIO(), y, sr, format=form)
    return soundfile.read(io.BytesIO(file.getvalue()), dtype="float32")[0]


def _gain(decibels: float) -> Callable[[Audio], tuple[Audio, int]]:
    return lambda y: (y * np.float32(10 ** (decibels / 20)), SR)


RECORDERS: dict[str, Callable[[Audio], tuple[Audio, int]]] = {
    "48 kHz": lambda y: (_encoded(soxr.resample(y, SR, 48_000), 48_000, "WAV"), 48_000),
    "32 kHz": lambda y: (_encoded(soxr.resample(y, SR, 32_000), 32_000, "WAV"), 32_000),
    "MP3": lambda y: (_encoded(y, SR, "MP3"), SR),
    "Ogg": lambda y: (_encoded(y, SR, "OGG"), SR),
    **{f"gain {decibels:+} dB": _gain(decibels) for decibels in (1, 3, -3)},
    "gain +9 dB": _gain(9),
    "nothing above 4 kHz": lambda y: (_encoded(soxr.resample(soxr.resample(y, SR, 8000), 8000, SR), SR, "WAV"), SR),
}


def baselines(training: list[Audio], faulty: list[Audio]) -> dict[str, list[Audio]]:
    thirty = training[::6]
    return {
        "clean, 180 clips": training,
        "15 of 180 stand still": training[:80] + standing_still(15) + training[95:],
        "clean, 20 clips": training[::9],
        "1 of 30 is faulty": [*thirty[:9], faulty[-1], *thirty[10:]],
        "1 of 30 stands still": [*thirty[:9], *standing_still(1), *thirty[10:]],
        "1 of 30 is a 45 ms stub": [*thirty[:9], thirty[9][:2000], *thirty[10:]],
        "one 56 s file among 2 s clips": [*thirty, np.concatenate(training[1:57:2])],
    }


def fit(clips: list[Audio], folder: Path, model: str) -> Path:
    (folder / "gear").mkdir(parents=True, exist_ok=True)
    for number, y in enumerate(clips):
        soundfile.write(folder / "gear" / f"{number:03d}.wav", y, SR)
    return train.run(featstore.build(folder / "gear", folder).stores[0].path, folder / model, model=model).folder


def statuses(monitor: train.Monitor, clips: list[tuple[Audio, int]]) -> Counter[str]:
    return Counter(verdict.status for y, sr in clips for verdict in monitor.samples(y, sr))


def _cell(monitor: train.Monitor, healthy: list[tuple[Audio, int]], faulty: list[tuple[Audio, int]]) -> str:
    good, bad = statuses(monitor, healthy), statuses(monitor, faulty)
    shares = (bad["anomalous"] / bad.total(), good["anomalous"] / good.total(), good["recorder-changed"] / good.total())
    return " / ".join(f"{100 * share:.0f}" for share in shares)


def _rows(data: Path, work: Path, models: list[str]) -> Iterator[list[str]]:
    training, healthy, faulty = gear(data)
    for number, (name, clips) in enumerate(baselines(training, faulty).items()):
        monitors = [train.load(fit(clips, work / f"plant{number}", model)) for model in models]
        recorders = {name: _gain(0)} | ({} if number else RECORDERS)
        for case, record in recorders.items():
            tests = [list(map(record, part)) for part in (healthy, faulty[:-1])]
            yield [case, *(_cell(monitor, *tests) for monitor in monitors)]


def section(data: Path, work: Path, models: list[str]) -> str:
    title = "Gear: faults caught / healthy clips called anomalous / called recorder-changed"
    return f"{title}\n\n" + report.table(["", *models], list(_rows(data, work, models)))
