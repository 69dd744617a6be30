"""Synthetic recordings of a piston compressor. They exercise the pipeline, and prove nothing about accuracy."""

from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

SR = 16_000
FAULTS = ("bearing", "leak", "knock")
_SECONDS = 3
_MACHINES = {"id_00": (49.0, 1400.0), "id_02": (58.0, 1900.0)}  # shaft speed and the valve plate's ring, in Hz
_CLIPS = {("train", "normal"): 48, ("test", "normal"): 15, ("test", "anomaly"): 15}
_TIME = np.arange(_SECONDS * SR) / SR
Signal = NDArray[np.float64]


def _noise(rng: np.random.Generator, centre: float, octaves: float) -> Signal:
    """Unit noise in a band around ``centre`` Hz."""
    hz = np.fft.rfftfreq(len(_TIME), 1 / SR).clip(min=1)
    shape = np.exp(-0.5 * (np.log2(hz / centre) / octaves) ** 2)
    noise = np.fft.irfft(np.fft.rfft(rng.standard_normal(len(_TIME))) * shape)
    return noise / noise.std()


def _strokes(rng: np.random.Generator, per_second: float, ring: float, decay: float) -> Signal:
    since = (_TIME + rng.random()) % (1 / per_second)
    return np.exp(-since / decay) * _noise(rng, ring, 0.25)


def sound(
    rng: np.random.Generator, shaft: float, ring: float, fault: str | None, severity: float | None = None
) -> Signal:
    """Motor hum, valve strokes and a factory's background, each a little different every time."""
    shaft *= rng.normal(1, 0.005)
    hum = sum(rng.normal(1, 0.1) / k * np.sin(2 * np.pi * (k * shaft * _TIME + rng.random())) for k in range(1, 13))
    background = rng.uniform(0.6, 1) * _noise(rng, rng.uniform(120, 250), 2.2)
    signal = 0.6 * hum + 2 * _strokes(rng, shaft / 16, ring, 0.02) + background
    severity = rng.uniform(0.4, 1) if severity is None else severity
    if fault == "bearing":  # a whine, modulated once a turn
        whine = np.sin(2 * np.pi * 71 * shaft * _TIME)
        signal += 0.08 * severity * whine * (1 + 0.6 * np.sin(2 * np.pi * shaft * _TIME))
    elif fault == "leak":
        signal += 0.2 * severity * _noise(rng, 5500, 0.3)
    elif fault == "knock":
        signal += 3 * severity * _strokes(rng, shaft / 9, 0.45 * ring, 0.015)
    return 0.04 * rng.normal(1, 0.05) * signal


def write_recordings(root: Path, seed: int = 0) -> None:
    """Two machines in the folder layout."""
    rng = np.random.default_rng(seed)
    for id_, (shaft, ring) in _MACHINES.items():
        for (split, label), count in _CLIPS.items():
            folder = root / id_ / split / label
            folder.mkdir(parents=True, exist_ok=True)
            for number in range(count):
                fault = FAULTS[number % len(FAULTS)] if label == "anomaly" else None
                name = f"{number:03d}_{fault}.wav" if fault else f"{number:03d}.wav"
                soundfile.write(folder / name, sound(rng, shaft, ring, fault), SR, "PCM_16")
