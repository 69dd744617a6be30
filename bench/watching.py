"""A large plant: how fast its dashboard opens, how soon a new file shows, and what a watch costs while idle."""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil
import requests
import soundfile

import featstore
import train
from bench import build, report
from bench.serve import running
from train.plant.health import Health, Judged
from train.plant.history import History, Recording
from train.plant.machines import note_latest
from train.plant.scanning import stamp_of
from train.runs.folder import HISTORY
from train.wording import local

_MACHINES, _RECORDINGS, _FILES, _INTERVAL = 100, 365 * 144, 5000, 600  # the last three are per machine
_IDLE, _ROUNDS, _PER_ROUND = 40, 5, 1000


def _name(start: float) -> str:
    return f"{local(start):%Y-%m-%d_%H-%M-%S}.wav"


def _healthy(data: Path) -> Path:
    return min(data.glob("mimii/**/fan/id_00/normal"))


def _fill(history: History, root: Path, now: float) -> None:
    """A year of synthetic verdicts for one machine, copied to the others. The latest have empty files on disk."""
    rng, starts = np.random.default_rng(0), (now - _INTERVAL * np.arange(_RECORDINGS, 0, -1)).tolist()
    machines = [f"pump{number:02d}" for number in range(_MACHINES)]
    with history.transaction():
        for start, level in zip(starts, rng.normal(0, 0.6, _RECORDINGS).round(4).tolist(), strict=True):
            clip = Judged(0, 10, "anomalous" if level > 1 else "normal", level, level, "unusual" * (level > 1))
            history.add(Recording("", start, _name(start), _name(start), 10, start, "0" * 32, 1, None, [clip]))
        history.replay("", starts[0], starts[-1], 3)
        for table in ("recordings", "events"):
            columns = ", ".join(f'"{row["name"]}"' for row in history.rows(f"PRAGMA table_info({table})")[1:])
            for machine in machines:
                history.rows(f"INSERT INTO {table} SELECT ?, {columns} FROM {table} WHERE machine = ''", machine)
            history.rows(f"DELETE FROM {table} WHERE machine = ''")
        for machine in machines:
            history.rows("INSERT INTO machines (name, id, health) VALUES (?, 'id_00', ?)", machine, Health().dumps())
            note_latest(history, machine)
            (root / machine).mkdir(parents=True)
            for start in starts[-_FILES:]:
                (file := root / machine / _name(start)).touch()
                history.note_file(f"{machine}/{file.name}", stamp_of(file.stat()), None, start)
    history.set("folder", os.fsencode(root))


def prepare(data: Path, work: Path) -> None:
    store = featstore.build(_healthy(data), work, features="logmel").stores[0].path
    train.run(store, work / "run", model="signature")
    with closing(History(work / "run/history.sqlite")) as history:
        history.prepare()
        _fill(history, (work / "plant").absolute(), time.time())


def _opened(url: str, fragments: list[str]) -> list[float]:
    """Seconds until a real browser shows each view."""
    from playwright.sync_api import sync_playwright

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        times = []
        for fragment in fragments * _ROUNDS:
            with closing(browser.new_page()) as page:
                started = time.perf_counter()
                page.goto(f"{url}/#{fragment}")
                page.locator(".plot").last.wait_for()
                times.append(time.perf_counter() - started)
    return [median(times[number :: len(fragments)]) for number in range(len(fragments))]


def measure(data: Path, work: Path) -> str:
    command = [sys.executable, "-m", "train", "watch", work / "run", work / "plant", "--port", "0"]
    y, sr = soundfile.read(min(_healthy(data).iterdir()), dtype="int16")
    with (log := work / "log").open("w") as file, subprocess.Popen(list(map(str, command)), stderr=file) as server:
        try:
            while not (url := re.search(r"http://\S+", log.read_text())):
                time.sleep(0.1)
            process, clock = psutil.Process(server.pid), iter(range(int(time.time()), 2**40))

            def shown_after(machines: int, files: int) -> float:
                """Seconds from the last new file until the service has them all."""
                starts = [next(clock) for _ in range(files)]
                for number, start in ((number, start) for start in starts for number in range(machines)):
                    soundfile.write(work / f"plant/pump{number:02d}" / _name(start), np.roll(y, start % len(y)), sr)
                written = time.perf_counter()
                latest = re.compile(r"last_recording_timestamp_seconds\{.*\} (.*)")
                while (
                    sum(float(t) == starts[-1] for t in latest.findall(requests.get(f"{url[0]}/metrics").text))
                    < machines
                ):
                    time.sleep(0.1)
                return time.perf_counter() - written

            shown_after(1, 1)
            delays = [shown_after(1, 1) for _ in range(_ROUNDS)]
            plant, year = _opened(url[0], ["", "machine=pump07&span=year"])
            time.sleep(5)
            idle, memory = process.cpu_percent(_IDLE), []
            for _ in range(_ROUNDS):
                seconds = shown_after(_MACHINES, _PER_ROUND // _MACHINES)
                memory.append(f"{process.memory_info().rss / 1e6:.0f}")
        finally:
            server.terminate()
    rows = [
        ["the dashboard opens, in Chromium", f"{plant:.2f} s"],
        ["one machine's year", f"{year:.2f} s"],
        ["a new file shows: median, and the slowest", f"{median(delays):.1f} s, {max(delays):.1f} s"],
        ["an idle watch", f"{idle:.1f}% of a core"],
        [f"{_PER_ROUND:,} new files of 10 s are judged, after the last has come", f"{seconds:.1f} s"],
        [f"memory, after each {_PER_ROUND:,} more", f"{', '.join(memory)} MB"],
        ["the history", f"{(work / 'run/history.sqlite').stat().st_size / 1e9:.1f} GB"],
    ]
    title = (
        f"{_MACHINES} machines, {_MACHINES * _RECORDINGS:,} recordings in the history, {_MACHINES * _FILES:,} old files"
    )
    return report.table([title, ""], rows)


def sweep_jobs(work: Path) -> Iterator[tuple[str, Callable[[], Any]]]:
    """For the sweep, whose ``work`` has ``data`` and a run ``signature``: every clip alarms, and is then confirmed."""
    run, plant, now = shutil.copytree(work / "signature", work / "watching"), work / "plant", int(time.time())
    (run / HISTORY).unlink(missing_ok=True)
    (plant / "id_00").mkdir(parents=True)
    for number, path in enumerate(files := sorted((work / "data").rglob("*.wav"))):
        y, sr = soundfile.read(path)
        whine = 0.3 * y.std() * np.sin(2 * np.pi * 3000 / sr * np.arange(len(y)))
        soundfile.write(plant / "id_00" / _name(now - 60 * (len(files) - number)), y + whine, sr)

    def command(*arguments: object) -> Callable[[], Any]:
        return partial(build.python, "-m", "train", *arguments, rounds=1)

    yield "`train score`, files that all alarm", command("score", run, plant)
    yield "`train watch --once`, files that all alarm", command("watch", run, plant, "--once")
    with running("train", "watch", run, plant) as server, requests.Session() as session:
        session.headers["Origin"] = home = f"http://127.0.0.1:{server.port}"

        def ask(method: str, route: str, **query: Any) -> Callable[[], Any]:
            return lambda: session.request(method, home + route, params=query).raise_for_status()

        with closing(History(run / HISTORY)) as history:
            event = max((each for each, _ in history.events("id_00")), key=lambda each: each.alarms)
        click = partial(ask, "POST", "/v1/label", machine="id_00", start=event.start, end=event.end)
        yield "the dashboard, all machines", ask("GET", "/parts/plant")
        yield "the dashboard, one machine", ask("GET", "/parts/machine", machine="id_00", span="year")
        yield "the dashboard, its events", ask("GET", "/parts/events", machine="id_00")
        yield "the dashboard, That was fine", click(label="fine")
        yield "the dashboard, Undo", click(label="none")
    yield "`train update`, a quarter of the files", command("update", run, *sorted(plant.rglob("*.wav"))[::4])
    yield "`train score` after it, the files", command("score", run, work / "data")


def section(data: Path, work: Path) -> str:
    prepare(data, work / "scale")
    return measure(data, work / "scale")
