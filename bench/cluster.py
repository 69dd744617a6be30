"""A build on Dask beside a local one on the same cores, and the costs that no number of workers divides."""

import resource
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from distributed import Client
from numpy.typing import NDArray

import featstore
from bench import build, report
from bench.sounds import Case
from featstore.internal.parallel import cores
from featstore.store.table import RECORD, Table

_TINY = (Case(5000, 0.1), Case(50_000, 0.1))
_TABLES = (100_000, 1_000_000)


@contextmanager
def _cluster(work: Path) -> Iterator[tuple[str, psutil.Process]]:
    """As a user starts one, with a worker process per core. Yields its address and its scheduler."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    quiet = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    with ExitStack() as stack:

        def start(*arguments: object) -> psutil.Process:
            command = [sys.executable, "-m", "dask", *map(str, arguments), *quiet]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.terminate)
            return psutil.Process(process.pid)

        scheduler = start("scheduler", "--port", address.rpartition(":")[2])
        start("worker", address, "--nworkers", cores(), "--nthreads", 1, "--local-directory", work)
        with Client(address) as client:
            client.wait_for_workers(cores(), timeout=60)
        yield address, scheduler


def _cpu_seconds() -> float:
    """Of the child processes that have ended."""
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def beside_local(tape: NDArray[np.int16], case: Case, work: Path, rounds: int) -> str:
    build.lay_out(tape, case, work)
    times: dict[str, list[float]] = {"local": [], "Dask, the workers' first build": [], "Dask, a later build": []}
    local, first, later = times.values()
    for _ in range(rounds):
        local += build.cold_build(work, "--device", "cpu", rounds=1).seconds
        shutil.rmtree(work / "local", ignore_errors=True)
        (work / "out").rename(work / "local")
        with _cluster(work) as (address, _):
            for seconds in (first, later):
                seconds += build.cold_build(work, "--device", "cpu", "--scheduler", address, rounds=1).seconds
    ours, theirs = (featstore.open(work / name / "fan.zarr") for name in ("out", "local"))
    pairs = [(clip, feature) for clip in theirs.clips() for feature in theirs.features]
    error = max(float(np.abs(ours.read(*pair) - theirs.read(*pair)).max()) for pair in pairs)
    rows = [[name, report.spread(each), f"{median(each) / median(local) - 1:+.0%}"] for name, each in times.items()]
    chunks = list((work / "out").glob("*/*/*/c.*"))
    size = sum(chunk.stat().st_size for chunk in chunks)
    return (
        f"{report.table([str(case), 's', 'vs local'], rows)}\n\n"
        f"The two stores differ by at most {error:.1g}. A clip takes {1000 * cores() * median(later) / case.clips:.1f} "
        f"ms of a core, {size / 1000 / case.clips:.0f} kB and {len(chunks) / case.clips:.2f} chunks."
    )


def bookkeeping(tape: NDArray[np.int16], work: Path) -> str:
    """Many tiny clips, for what the coordinator and the scheduler spend on each."""
    rows = []
    with _cluster(work) as (address, scheduler):
        for case in _TINY:
            build.lay_out(tape, case, work)
            before = _cpu_seconds(), sum(scheduler.cpu_times()[:2])
            cost = build.cold_build(work, "--device", "cpu", "--scheduler", address, rounds=1)
            spent = _cpu_seconds() - before[0], sum(scheduler.cpu_times()[:2]) - before[1]
            rows.append([case, report.figure(spent[0]), cost.cells()[1], report.figure(spent[1])])
    return report.table(["files", "coordinator, CPU s", "coordinator, MB", "scheduler, CPU s"], rows)


def _grown(table: Table, size: int) -> Table:
    """The table with its clips repeated under other names."""
    clips, table.clips = table.clips, []
    extents = {array: column.extents for array, column in table.columns.items()}
    for column in table.columns.values():
        column.extents = {}
    for number in range(size):
        old, turn = clips[number % len(clips)], number // len(clips)
        renamed = {name: f"{turn}{getattr(old, name)}" for name in ("path", "group")}
        table.clips.append(new := old._replace(content=f"{turn:08x}{old.content[8:]}", **renamed))  # type: ignore[arg-type]
        for array, column in table.columns.items():
            start, rows, checksum = extents[array][old.id, old.content]
            column.extents[new.id, new.content] = (start + turn * len(clips) * rows, rows, checksum)
    return table


def records(work: Path) -> str:
    """The commit record of the store in ``work``, at other sizes."""
    rows, store = [], work / "large.zarr"
    store.mkdir()
    for size in _TABLES:
        table = _grown(Table.from_json((work / "out/fan.zarr" / RECORD).read_bytes(), ""), size)
        started = time.perf_counter()
        written = (store / RECORD).write_bytes(table.to_json())
        writing = time.perf_counter() - started
        del table
        opening = build.python("-c", f"import featstore; featstore.open({str(store)!r})", rounds=1)
        rows.append([f"{size:,}", report.figure(written / 1e6), report.figure(writing), *opening.cells()])
    return report.table(["clips in a store", "record, MB", "writing it, s", "opening, s", "opening, MB"], rows)


def sections(tape: NDArray[np.int16], work: Path, rounds: int) -> Iterator[str]:
    yield beside_local(tape, build.USUAL, work, rounds)
    yield records(work)
    yield bookkeeping(tape, work)
