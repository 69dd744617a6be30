"""Reading ``logmel`` from a store, beside recomputing it and beside other caches. All from the page cache."""

import random
import time
import tracemalloc
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

import featstore
from bench import build, report, sounds
from bench.sounds import Case

_RECOMPUTE = "recompute: `extract`, audio already in memory, all cores"


def run(tape: NDArray[np.int16], case: Case, work: Path, rounds: int) -> str:
    build.lay_out(tape, case, work)
    location = featstore.build(work / "data", work / "out", features="logmel", device="cpu").stores[0].path
    store = featstore.open(location)
    clips = store.clips()
    shuffled = random.Random(0).sample(clips, len(clips))
    audio = np.concatenate([sounds.clip(tape, case, number) for number in range(case.clips)])
    for number, value in enumerate(store.read_many(clips, "logmel")):
        np.save(work / f"{number}.npy", value)
    arrays: list[Any] = [zarr.open_array(f"{location}/{id_}/logmel", mode="r") for id_ in store.ids]

    ways: dict[str, Callable[[], Iterable[object]]] = {
        _RECOMPUTE: lambda: (
            featstore.extract(audio[i : i + 128], case.sr, "logmel") for i in range(0, len(audio), 128)
        ),
        "`read_many`": lambda: store.read_many(clips, "logmel"),
        "`read`, in order": lambda: (store.read(clip, "logmel") for clip in clips),
        "`read_many`, shuffled": lambda: store.read_many(shuffled, "logmel"),
        "`read`, shuffled": lambda: (store.read(clip, "logmel") for clip in shuffled),
        "zarr-python, 16 chunks at a time": lambda: (
            a[row : row + 16 * a.chunks[0]] for a in arrays for row in range(0, a.shape[0], 16 * a.chunks[0])
        ),
        "`np.load`, uncompressed and unchecked": lambda: (np.load(work / f"{i}.npy") for i in range(len(clips))),
    }
    times: dict[str, list[float]] = {name: [] for name in ways}
    memory = {}
    for name, way in ways.items():
        tracemalloc.start()
        deque(way(), 0)
        memory[name] = "-" if name == _RECOMPUTE else f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f}"
        tracemalloc.stop()
    for _ in range(rounds):
        for name, way in ways.items():
            started = time.perf_counter()
            deque(way(), 0)
            times[name].append(1000 * (time.perf_counter() - started) / len(clips))
    rows = [
        [name, report.spread(found), f"{median(times[_RECOMPUTE]) / median(found):.1f}x", memory[name]]
        for name, found in times.items()
    ]
    return report.table([str(case), "ms per clip", "vs recomputing", "MB"], rows)
