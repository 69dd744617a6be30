"""A tool set up on one case in processes of its own, so that tools can take turns and memory is theirs alone."""

import multiprocessing
import os
import resource
import sys
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from bench import sounds, tools
from featstore.features import reference
from featstore.features.recipes import make_recipe

_PASS_SECONDS = 0.25  # a shorter pass is repeated
_LONGEST_PASS = 3.0  # a peer that would take longer gets only the first clips


class Setup(NamedTuple):
    tool: str
    feature: str
    case: sounds.Case
    device: str
    cores: int
    processes: int  # 1, or one per core


def _resident_bytes(*, peak: bool = False) -> int:
    """This process's memory, now or at its peak. On macOS, always the peak."""
    most = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if sys.platform == "darwin":
        return most
    return 1024 * most if peak else int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def _timed(call: Callable[[], object], device: str, seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (started := time.perf_counter()) < end or not times:
        call()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def _peer_pass(extract: tools.Extract, audio: Any, device: str) -> tuple[Callable[[], object], int]:
    """A pass at the peer's best batch size, and how many signals it covers."""

    def batches(size: int, count: int) -> Callable[[], object]:
        if isinstance(audio, list):  # no peer gives right values for a padded batch
            return lambda: [extract(y[None]) for y in audio[:count]]
        return lambda: [extract(audio[first : min(first + size, count)]) for first in range(0, count, size)]

    best, cost = 1, _timed(batches(1, 1), device, 0.02)
    for size in (4, 16, 64, 256, 1024):
        if size <= len(audio) and not isinstance(audio, list) and size * cost < 0.2:
            batches(size, size)()
            best, cost = min((best, cost), (size, _timed(batches(size, size), device, 0.02) / size), key=lambda p: p[1])
    count = min(max(int(_LONGEST_PASS / cost), 1), len(audio))
    return batches(best, count), count


def _serve(setup: Setup, worker: int, tape: NDArray[np.int16], pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    threads, case = setup.cores // setup.processes, setup.case
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[worker * threads : (worker + 1) * threads])
    threadpool_limits(threads)
    torch.set_num_threads(threads)
    recipe = make_recipe(setup.feature, case.sr, {})
    numbers = range(worker, case.clips, setup.processes)
    audio: Any = [] if case.ragged else np.empty((len(numbers) * case.channels, round(case.seconds * case.sr)), "f")
    for index, number in enumerate(numbers):
        audio[index * case.channels : (index + 1) * case.channels] = sounds.clip(tape, case, number) / np.float32(32768)
    first = audio[0]
    if setup.device == "cuda":
        audio = [torch.from_numpy(y).cuda() for y in audio] if case.ragged else torch.from_numpy(audio).cuda()
    before = torch.cuda.memory_allocated() if setup.device == "cuda" else _resident_bytes()

    extract = tools.TOOLS[setup.tool].make(recipe, setup.device)
    value = extract(audio[0][None])[0]
    run, count = (lambda: extract(audio)), len(audio)
    if not setup.tool.startswith(tools.OURS):
        run, count = _peer_pass(extract, audio, setup.device)
    elif count > 1:
        run()
    samples = sum(len(y) for y in audio[:count])
    rate = None
    while True:
        torch.cuda.empty_cache()  # the other contenders need the card's memory for their turns
        pipe.send(rate)
        if not pipe.recv():
            break
        rate = samples / _timed(run, setup.device, _PASS_SECONDS)

    peak = torch.cuda.max_memory_allocated() if setup.device == "cuda" else _resident_bytes(peak=True)
    error = 0.0
    if setup.tool not in ("librosa", tools.FLOOR) and not worker:
        found = reference.Reference(first).compare(torch.as_tensor(value).cpu().numpy(), recipe)
        error = max(deviation.error / deviation.tolerance for deviation in found)
    pipe.send((max(peak - before, 0), error))


class Contender:
    def __init__(self, setup: Setup, tape: NDArray[np.int16]):
        self.setup = setup
        self.rates: list[float] = []  # samples per second, in each round
        self.memory, self.error = 0, 0.0
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__])
        self._pipes, self._processes = [], []
        for worker in range(setup.processes):
            ours, theirs = context.Pipe()
            self._pipes.append(ours)
            self._processes.append(context.Process(target=_serve, args=(setup, worker, tape, theirs), daemon=True))
            self._processes[-1].start()
            theirs.close()
        self._answers()

    def _answers(self, message: bool | None = None) -> list[Any]:
        for pipe in self._pipes if message is not None else ():
            pipe.send(message)
        return [pipe.recv() for pipe in self._pipes]

    def time(self) -> None:
        self.rates.append(sum(self._answers(True)))

    def close(self) -> None:
        memories, errors = zip(*self._answers(False), strict=True)
        self.memory, self.error = sum(memories), max(errors)
        for process in self._processes:
            process.join()
