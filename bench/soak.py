"""Builds that are killed at random moments, and what their stores hold afterwards. It needs fork, so not Windows.

Each build is forked from this process, which has torch loaded, and commits far more often than usual. A killed build is
resumed, and killed again, until one finishes. Its store must then equal that of a build that nobody disturbed.
"""

import logging
import os
import random
import shutil
import signal
import subprocess
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import soundfile
import torch
from numpy.typing import NDArray

import featstore
from bench import report, sounds
from bench.sounds import Case
from featstore.features.recipes import Recipe
from featstore.internal import processes
from featstore.pipeline import execution
from featstore.store.chunks import Rows
from featstore.store.places import fetcher
from featstore.store.table import DRAFTS, RECORD, Table
from featstore.store.values import ValueReader

log = logging.getLogger("featstore.bench")
Values = dict[tuple[Recipe, str], Rows]  # by recipe and content
_CASE, _LONG = Case(28, 10), Case(1, 70)
_FIRST: dict[str, Any] = {"features": "logmel,mfcc"}
# What each build is asked for. All but the first start from a finished store, and from recordings that have changed.
_BUILDS: dict[str, dict[str, Any]] = {
    "a first build": _FIRST,
    "files added, replaced and deleted": {},
    "the same with --prune": {"prune": True},
    "a new feature": {"features": "mel"},
    "a changed parameter": {"params": {"logmel": {"n_mels": 96}}},
    "another --window": {"window": 6},
}
_WAYS = ("threads", "workers, the build killed", "workers, all killed", "workers, one of them killed")
_REAL_WORKERS = 29  # in every so many turns, workers start as they do for a user, which takes seconds


def _fork(function: Callable[[], object]) -> int:
    if pid := os.fork():
        return pid
    try:
        function()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


class _ForkedWorker:
    """Stands in for ``subprocess.Popen``, so that a worker need not import torch."""

    def __init__(self, command: list[str], **_: object):
        calls, answers = os.pipe(), os.pipe()

        def serve() -> None:
            os.dup2(calls[0], 0)
            os.dup2(answers[1], 1)
            os.closerange(3, 1024)
            torch.set_num_threads(1)
            processes.serve("featstore")

        self._process = psutil.Process(_fork(serve))
        os.close(calls[0])
        os.close(answers[1])
        self.stdin, self.stdout, self.wait = os.fdopen(calls[1], "wb"), os.fdopen(answers[0], "rb"), self._process.wait

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self._process.kill()

    def __enter__(self) -> None: ...

    def __exit__(self, *_: object) -> None:
        self.wait()


def _values(store: Path) -> Values:
    """Every committed value, hidden and set aside ones too. Each is checked against its checksum."""
    if not store.exists():
        return {}
    table = Table.from_json((store / RECORD).read_bytes(), str(store))
    reader = ValueReader(str(store), fetcher(str(store)))
    return {
        (column.recipe, content): reader.value(id_, array, column, extent)
        for array, column in table.columns.items()
        for (id_, content), extent in sorted(column.extents.items(), key=lambda pair: (pair[0][0], pair[1]))
    }


def _agree(found: Rows, true: Rows) -> bool:
    """Values from other batches may differ in their last bits."""
    return np.array_equal(found, true) or np.allclose(found, true, rtol=1e-5, atol=1e-3)


def _listing(store: Path) -> object:
    opened = featstore.open(store)
    return opened.clips(), sorted(opened.set_aside), opened.features, opened.settings, opened.unfinished


@dataclass
class _Trial:
    """One kind of build, in a folder of its own."""

    folder: Path
    options: dict[str, Any]
    expected: Values = field(default_factory=dict)  # of the undisturbed build
    true: Values = field(default_factory=dict)  # those, and the ones before it
    seconds: dict[tuple[bool, bool], float] = field(default_factory=dict)  # by whether on workers, and on real ones

    @property
    def store(self) -> Path:
        return self.folder / "fan.zarr"

    def start(self, *, workers: bool, real: bool = False) -> int:
        def build() -> None:
            os.setpgid(0, 0)
            logging.disable()
            torch.set_num_threads(2)
            execution._COMMIT_SECONDS, execution._COMMIT_SHARE = 0.01, 1
            if not real:
                subprocess.Popen = _ForkedWorker  # type: ignore[misc, assignment]
            try:
                options = {"device": "cpu", "workers": 2 if workers else None, **self.options}
                featstore.build(self.folder / "data", self.store, **options)
            except featstore.FeatstoreError as error:
                if "A worker process has ended" not in str(error):
                    raise
                os.kill(os.getpid(), signal.SIGKILL)  # so that it counts as a kill

        return _fork(build)

    def reset(self) -> None:
        shutil.rmtree(self.store, ignore_errors=True)
        if (self.folder / "before").exists():
            shutil.copytree(self.folder / "before", self.store)

    def undisturbed(self, *, workers: bool, real: bool = False) -> float:
        """How long the build takes."""
        if (workers, real) not in self.seconds:
            self.reset()
            started = time.perf_counter()
            if os.waitpid(self.start(workers=workers, real=real), 0)[1]:
                raise featstore.FeatstoreError("An undisturbed build failed.")
            self.seconds[workers, real] = time.perf_counter() - started
        return self.seconds[workers, real]

    def faults(self, committed: Values, *, finished: bool) -> Iterator[str]:
        """What is wrong with the store. ``committed`` is what it held before the last build, and is updated."""
        values = _values(self.store)
        if self.store.exists():
            opened = featstore.open(self.store)
            for clip in opened.clips():
                for feature in opened.features:
                    opened.read(clip, feature)
        if lost := (committed.keys() & self.expected.keys()) - values.keys():
            yield f"{len(lost)} committed values are lost"
        if not all(key in self.true and _agree(values[key], self.true[key]) for key in values):
            yield "a value is wrong"
        if finished:
            if values.keys() != self.expected.keys() or _listing(self.store) != _listing(self.folder / "expected"):
                yield "the finished store differs from an undisturbed one"
            if any(path.name == DRAFTS or path.suffix in (".partial", ".next") for path in self.store.rglob("*")):
                yield "files are left over"
        committed.clear()
        committed.update(values)


def _prepare(tape: NDArray[np.int16], folder: Path, options: dict[str, Any]) -> _Trial:
    data, trial = folder / "data", _Trial(folder, options)
    sounds.write_files(tape, _CASE, data)
    soundfile.write(data / "fan/id_00/normal/long.wav", sounds.clip(tape, _LONG, 1000)[0], _LONG.sr)
    if options is not _FIRST:
        _Trial(folder, _FIRST).undisturbed(workers=False)
        trial.store.rename(folder / "before")
        sounds.write_files(tape, _CASE, data, range(_CASE.clips, 2 * _CASE.clips))
        deleted, replaced, renamed = sorted(data.glob("fan/id_01/normal/*"))[:3]
        deleted.unlink()
        soundfile.write(replaced, sounds.clip(tape, _CASE, 2000)[0], _CASE.sr)
        renamed.rename(data / "fan/id_02/abnormal/moved.wav")
    trial.undisturbed(workers=False)
    trial.expected = _values(trial.store.rename(folder / "expected"))
    trial.true = _values(folder / "before") | trial.expected
    return trial


def _kill(pid: int, way: str, rng: random.Random) -> bool:
    """Whether the build was still running. Otherwise it has finished."""
    with suppress(psutil.NoSuchProcess, ProcessLookupError):
        workers = psutil.Process(pid).children()
        if way == "workers, all killed":
            os.killpg(pid, signal.SIGKILL)
        elif way == "workers, one of them killed" and workers:
            rng.choice(workers).kill()
        else:
            os.kill(pid, signal.SIGKILL)
    if (code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])) > 0:
        raise featstore.FeatstoreError("a resumed build failed")
    return code < 0


def _kill_until_done(trial: _Trial, way: str, real: bool, rng: random.Random, tally: Counter[str]) -> Iterator[str]:
    """Yields the faults."""
    start = partial(trial.start, workers=way != "threads", real=real)
    seconds = trial.undisturbed(**start.keywords)
    trial.reset()
    committed, killed, patience = _values(trial.store), True, 0.5
    while killed:
        pid = start()
        deadline = time.monotonic() + rng.uniform(0, seconds * patience)
        while time.monotonic() < deadline and not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            time.sleep(0.001)
        try:
            killed, patience = _kill(pid, way, rng), 1.1 * patience
            tally["kills" if killed else "finished"] += 1
            yield from trial.faults(committed, finished=not killed)
        except featstore.FeatstoreError as error:
            yield str(error)
            return
        tally["mid-build"] += killed and trial.store.exists() and featstore.open(trial.store).unfinished


def run(tape: NDArray[np.int16], work: Path, kills: int, seed: int) -> tuple[str, bool]:
    """The table, and whether there was no fault."""
    torch.set_num_threads(1)  # a forked process has none of its parent's threads
    featstore.extract(sounds.clip(tape, _CASE, 0), _CASE.sr, ["logmel", "mfcc", "mel"])
    trials = {name: _prepare(tape, work / str(n), options) for n, (name, options) in enumerate(_BUILDS.items())}
    tallies, rng = {name: Counter[str]() for name in (*_BUILDS, *_WAYS)}, random.Random(seed)
    turns = enumerate(cycle([(name, way) for way in (*_WAYS, "threads", "threads") for name in _BUILDS]), 1)
    while (done := sum(tallies[way]["kills"] for way in _WAYS)) < kills:
        (number, (name, way)), tally = next(turns), Counter[str]()
        for fault in _kill_until_done(trials[name], way, number % _REAL_WORKERS == 0, rng, tally):
            log.warning("After %d kills, in %s on %s: %s.", done, name, way, fault)
            tally["faults"] += 1
        tallies[name] += tally
        tallies[way] += tally
        if number % 30 == 0:
            log.info("%d kills", done)
    columns = {"kills": "kills", "mid-build": "left the store unfinished", "finished": "finished", "faults": "faults"}
    rows = [[name, *(f"{tally[key]:,}" for key in columns)] for name, tally in tallies.items()]
    return report.table(["builds", *columns.values()], rows), not any(tally["faults"] for tally in tallies.values())
