"""Whole builds, from files to a store, as processes: start-up included."""

import logging
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import featstore
from bench import report, sounds
from bench.sounds import Case

log = logging.getLogger("featstore.bench")
USUAL = Case(2000, 10)
SHAPES = [
    Case(1, 10),
    Case(2000, 1),
    Case(300, 20, ragged=True),
    Case(200, 10, 48_000),
    Case(300, 10, channels=8),
    Case(4, 600, 48_000),
]
# The command, which at its exit notes the CPU seconds of its own process and of its workers.
_ACCOUNTED = """
import atexit, os, pathlib, sys
import featstore.cli, featstore.pipeline.local
note, threads_only = pathlib.Path(sys.argv.pop(1)), sys.argv.pop(1) == "True"
if threads_only:
    featstore.pipeline.local.default_processes = lambda recordings: 1
atexit.register(lambda: note.write_text(f"{sum(os.times()[:2])} {sum(os.times()[2:4])}"))
featstore.cli.main()
"""


class Cost(NamedTuple):
    seconds: list[float]
    memory: int  # the peak, over the process and its children

    def cells(self) -> list[str]:
        return [report.spread(self.seconds), f"{self.memory / 1e6:,.0f}" if self.memory else "-"]


def python(*arguments: object, rounds: int, before: Callable[[], object] = lambda: None) -> Cost:
    import psutil  # gpu-check imports this module without the bench extra

    times, peak = [], 0

    def watch(process: psutil.Process, finished: threading.Event) -> None:
        nonlocal peak
        while not finished.wait(0.1):
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children(recursive=True))))

    for _ in range(rounds):
        before()
        os.sync()  # so that writing the inputs is not timed with the run
        started, finished = time.perf_counter(), threading.Event()
        with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
            threading.Thread(target=watch, args=(psutil.Process(process.pid), finished)).start()
        times.append(time.perf_counter() - started)
        finished.set()
        if process.returncode:
            raise featstore.FeatstoreError(f"python {' '.join(map(str, arguments))} failed.")
    return Cost(times, peak)


def _build(work: Path, *options: str, rounds: int, before: Callable[[], object] = lambda: None) -> Cost:
    command = ("-m", "featstore", "build", "--root", work / "data", "--out", work / "out", *options)
    return python(*command, rounds=rounds, before=before)


def cold_build(work: Path, *options: str, rounds: int) -> Cost:
    return _build(work, *options, rounds=rounds, before=lambda: shutil.rmtree(work / "out", ignore_errors=True))


def lay_out(tape: NDArray[np.int16], case: Case, work: Path) -> None:
    log.info("%s", case)
    shutil.rmtree(work / "data", ignore_errors=True)
    sounds.write_files(tape, case, work / "data")


def beside_librosa(tape: NDArray[np.int16], cases: list[Case], work: Path, rounds: int) -> str:
    rows = []
    for case in cases:
        lay_out(tape, case, work)
        on_gpu = (
            cold_build(work, "--device", "cuda", rounds=rounds).cells()[0] if report.card() else report.NOT_MEASURED
        )
        ours = cold_build(work, "--device", "cpu", rounds=rounds)
        checks = featstore.verify(work / "out/fan.zarr", sample=2).checks
        theirs = python(
            *("-m", "bench.librosa_build", work / "data", work / "npy"),
            rounds=rounds if case.clips == 1 else 1,
            before=lambda: shutil.rmtree(work / "npy", ignore_errors=True),
        )
        lead = f"{median(theirs.seconds) / median(ours.seconds):.1f}x"
        error = f"{max(check.error / check.tolerance for check in checks):.2g}"
        rows.append([case, lead, *ours.cells(), error, *theirs.cells(), on_gpu])
    header = ["files", "vs librosa", "featstore, s", "MB", "error / tolerance", "librosa + joblib, s", "MB", "GPU, s"]
    return report.table(header, rows)


def start_up(tape: NDArray[np.int16], work: Path, rounds: int) -> str:
    lay_out(tape, Case(1, 10), work)
    costs = {
        "`import torch`": python("-c", "import torch", rounds=rounds),
        "a one-clip build": cold_build(work, "--device", "cpu", rounds=rounds),
        "`featstore --help`": python("-m", "featstore", "--help", rounds=rounds),
        "`featstore info`": python("-m", "featstore", "info", work / "out/fan.zarr", rounds=rounds),
    }
    return report.table(["process", "s", "MB"], [[name, *cost.cells()] for name, cost in costs.items()])


def increments(tape: NDArray[np.int16], sizes: list[int], work: Path, rounds: int) -> str:
    rows = []
    for size in sizes:
        case = Case(size, 10)
        lay_out(tape, case, work)
        cold = cold_build(work, "--device", "cpu", rounds=1)
        unchanged = _build(work, "--device", "cpu", rounds=rounds)
        tens = (range(first, first + 10) for first in range(size, size + 10 * rounds, 10))

        def add_ten(case: Case = case, tens: Iterator[range] = tens) -> None:
            sounds.write_files(tape, case, work / "data", next(tens))

        added = _build(work, "--device", "cpu", rounds=rounds, before=add_ten)
        share = f"{median(unchanged.seconds) / cold.seconds[0]:.1%}"
        rows.append([f"{size:,}", *cold.cells(), unchanged.cells()[0], share, added.cells()[0]])
    return report.table(["10 s files", "cold, s", "MB", "unchanged, s", "of cold", "10 more, s"], rows)


def on_cores(
    tape: NDArray[np.int16], sizes: Sequence[int], devices: Sequence[str], workers: Sequence[int], work: Path
) -> Iterator[str]:
    """The threads of one process, the default, and each number of ``workers``.

    All serial work is in the process that the user starts, so its CPU time bounds the serial share from above.
    """
    ways = {"threads only": (), "default": (), **{f"--workers {count}": ("--workers", count) for count in workers}}
    lay_out(tape, Case(1, 10), work)
    for device in devices:  # the first use compiles loops and checks a GPU
        cold_build(work, "--device", device, rounds=1)
    for size in sorted(sizes):
        lay_out(tape, Case(size, 10), work)
        rows = []
        for device, (way, options) in product(devices, ways.items()):
            cost = python(
                *("-c", _ACCOUNTED, work / "cpu-seconds", way == "threads only", "build", "--device", device),
                *("--root", work / "data", "--out", work / "out", *options),
                rounds=1,
                before=lambda: shutil.rmtree(work / "out"),
            )
            own, others = map(float, (work / "cpu-seconds").read_text().split())
            share = f"{own / (own + others):.1%}" if others > own else "no workers"
            rate, spent = report.figure(size / cost.seconds[0]), report.figure(own + others)
            rows.append([f"{device}, {way}", *cost.cells(), rate, spent, share])
        yield report.table([str(Case(size, 10)), "s", "MB", "clips/s", "CPU s", "share of the main process"], rows)
