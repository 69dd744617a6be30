"""Kill ``train watch`` at random moments, and compare its history and its messages with an undisturbed watch's.

Both watch one folder of synthetic recordings, in rounds. In each, files arrive, some of them late, and the user may
click on the dashboard. Each watch is the real service, forked from this process so that it starts warm.
"""

import gc
import json
import logging
import multiprocessing
import os
import random
import shutil
import signal
import socket
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module
from itertools import count, groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import requests
import soundfile
import uvicorn

import featstore
import train
from bench import report
from featstore.service.app import Service
from train import synthetic
from train.plant import arrivals, notifying, watcher, watching
from train.plant.history import History
from train.plant.machines import overview
from train.report.reports import PAGES
from train.runs.folder import HISTORY
from train.runs.versions import latest_number

log = logging.getLogger("featstore.bench")
_FORK = multiprocessing.get_context("fork")
_SHAFTS = {"pump1": 49.0, "pump2": 58.0, "pump3": 66.0}  # the run does not know the last
_SOUNDS = ("healthy", "healthy", "leak", "faster", "off", "silent")
_ROUNDS, _LATE_SHARE, _PATIENCE = 12, 0.15, 600  # the last in seconds
_MOST_KILLS = 8  # in one step
_OPTIONS: dict[str, Any] = {"persist": 3, "stale_after": 1e9, "device": "cpu"}
_COMPARED = {
    "recordings": "SELECT * FROM recordings ORDER BY machine, start",
    "events": "SELECT * FROM events",
    "labels": 'SELECT machine, kind, start, "end", label, version FROM labels',
    "files": "SELECT * FROM files",
    "machines": "SELECT * FROM machines ORDER BY name",
    "integrity": "PRAGMA integrity_check",
}


class Click(NamedTuple):
    route: str
    query: dict[str, Any]
    before: tuple[int, int]  # the history's labels and the run's version. A user who sees others does not click again.


def _write(path: Path, kind: str, rng: np.random.Generator) -> None:
    shaft = _SHAFTS[path.parent.name] * (1.4 if kind == "faster" else 1)
    y = synthetic.sound(rng, shaft, 30 * shaft, kind, 1)[: synthetic.SR]
    y = {"off": 5e-4 * rng.standard_normal(len(y)), "silent": 0 * y}.get(kind, y)
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, y, synthetic.SR, "PCM_16")
    os.utime(path, (time.time() - 100,) * 2)


class _Webhook(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        with suppress(ValueError, ConnectionError):  # the sender was killed
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)))
            with Path(self.path).open("a") as file:
                print(json.dumps([message["title"], message["message"].partition("\nThis was at")[0]]), file=file)
            self.send_response(200)
            self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass


def _progress(run: Path, history: History) -> tuple[int, int]:
    return history.value("SELECT count(*) FROM labels"), latest_number(run)


def _is_done(run: Path, history: History, files: int) -> bool:
    """Whether all files and versions are taken up, and every state has been announced and delivered."""
    announced = {
        name: tuple(rest) for name, *rest in history.rows("SELECT name, announced, announced_until FROM machines")
    }
    unjudged = "SELECT 1 FROM recordings JOIN machines ON machine = machines.name WHERE id NOT NULL AND status = ?"
    return (
        (history.value("SELECT count(*) FROM files"), history.setting("version")) == (files, latest_number(run))
        and announced == {each.id: (notifying.news_of(each), each.recorded) for each in overview(history, 1e9)}
        and not history.value(unjudged, "unknown-id")
        and not history.value("SELECT count(*) FROM outbox")
    )


def _user(run: Path, url: str, files: int, click: Click | None) -> None:
    """Wait for the watch, click, wait again, and end it."""

    def wait() -> None:
        while True:
            with suppress(requests.ConnectionError):
                requests.get(f"{url}/healthz")
                with closing(History(run / HISTORY)) as history:
                    history.rows("BEGIN")
                    if _is_done(run, history, files):
                        return
            time.sleep(0.02)

    wait()
    with closing(History(run / HISTORY)) as history:
        unseen = click and _progress(run, history) == click.before
    if click and unseen and not (run / "answered").exists():
        requests.post(url + click.route, params=click.query, headers={"Origin": url}).raise_for_status()
        (run / "answered").touch()
        wait()
    os._exit(0)


def _fail(failure: threading.ExceptHookArgs) -> None:
    log.error("%r", failure.exc_value)
    os._exit(1)


def _watch(run: Path, hook: str, click: Click | None) -> None:
    """The waits are shortened and the batches small, so that kills fall into work and between many transactions."""
    arrivals.SETTLED = watcher.SETTLED = watching._POLL = notifying._POLL = 0.02  # type: ignore[attr-defined]
    watcher._FILES_AT_ONCE = 4
    threading.excepthook = _fail
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    files = len(list((plant := run.parent / "plant").rglob("*.wav")))
    threading.Thread(target=_user, args=(run, f"http://127.0.0.1:{port}", files, click)).start()
    train.watch(run, plant, notify=f"{hook}{run.absolute()}/messages", port=port, **_OPTIONS)


def _finishes(run: Path, hook: str, click: Click | None, seconds: float) -> bool:
    """Start a watch, and kill it after ``seconds`` unless it has finished the round."""
    (process := _FORK.Process(target=_watch, args=(run, hook, click))).start()
    process.join(seconds)
    process.kill()
    process.join()
    if process.exitcode not in (0, -signal.SIGKILL) or (process.exitcode and seconds == _PATIENCE):
        raise RuntimeError(f"The watch of {run} failed or hung, with exit code {process.exitcode}.")
    return not process.exitcode


def _choose_click(run: Path, rng: random.Random) -> Click | None:
    with closing(History(run / HISTORY)) as history:
        usable = history.value("SELECT count(*) FROM recordings WHERE status = 'unknown-id'") >= 15
        if usable:
            return Click("/v1/learn", {"machine": "pump3"}, _progress(run, history))
        machine = rng.choice(list(_SHAFTS))
        for event, label in history.events(machine, "events.kind = 'anomalous' ORDER BY events.start DESC LIMIT 1"):
            said = "none" if label else rng.choice(["fine", "fine", "fault"])
            query = {"machine": machine, "start": event.start, "end": event.end, "label": said}
            return Click("/v1/label", query, _progress(run, history))
    return None


def _outcome(run: Path) -> dict[str, list[Any]]:
    with closing(History(run / HISTORY)) as history:
        found: dict[str, list[Any]] = {name: list(map(tuple, history.rows(q))) for name, q in _COMPARED.items()}
    found["versions"] = list(map(str, train.versions(run)))
    (run / "messages").touch()
    by_machine = sorted((run / "messages").read_text().splitlines(), key=lambda line: line.partition(":")[0])
    return found | {"messages": by_machine}


def _plant(folder: Path, fitted: Path, hook: str, seed: int) -> Counter[str]:
    """One plant from its first start on. Raises RuntimeError at the first difference."""
    calm, killed = (Path(shutil.copytree(fitted, folder / name)) for name in ("calm", "killed"))
    rng, noise, counts = random.Random(seed), np.random.default_rng(seed), Counter[str]()
    clock, due = count(int(time.time()) - 86_400, 60), list[tuple[Path, str]]()
    for number in range(_ROUNDS):
        late, due = due, []
        for name in _SHAFTS:
            kind = "healthy" if name == "pump3" and number < 5 else rng.choice(_SOUNDS)
            for each in ((folder / "plant" / name / f"{next(clock)}.wav", kind) for _ in range(rng.randint(3, 12))):
                (due if rng.random() < _LATE_SHARE else late).append(each)
        for path, kind in late:
            _write(path, kind, noise)
        for step in ("files", "click"):
            if not (click := _choose_click(calm, rng) if step == "click" else None) and step == "click":
                continue
            for run in (calm, killed):
                (run / "answered").unlink(missing_ok=True)
            started = time.monotonic()
            _finishes(calm, hook, click, _PATIENCE)
            usual = time.monotonic() - started
            tries = (_finishes(killed, hook, click, rng.uniform(0, usual)) for _ in range(_MOST_KILLS))
            kills = next((number for number, finished in enumerate(tries) if finished), _MOST_KILLS)
            if kills == _MOST_KILLS:
                _finishes(killed, hook, click, _PATIENCE)
            counts.update({"kills": kills, "clicks": bool(click)})
        wanted, found = _outcome(calm), _outcome(killed)
        received, found["messages"] = len(found["messages"]), [line for line, _ in groupby(found["messages"])]
        sent, wanted["messages"] = len(wanted["messages"]), [line for line, _ in groupby(wanted["messages"])]
        for name in (name for name in wanted if wanted[name] != found[name] or received < sent):
            differences = set(wanted[name]) ^ set(found[name])
            raise RuntimeError(f"Seed {seed}, round {number}: the {name} differ: {list(differences)[:4]}")
    counts.update({name: len(wanted[name]) for name in ("recordings", "events", "versions")})
    return counts + Counter({"messages": sent, "messages that came twice": received - sent})


def _warm_up(fitted: Path, hook: str) -> None:
    """Load here what each watch would otherwise load for itself."""
    notifying.Target(1, hook)
    train.load(fitted, device="cpu").warm_up()
    PAGES.get_template("dashboard.html").render()
    uvicorn.Config(Service("soak", "127.0.0.1", 0).app, http="h11", ws="none", log_config=None).load()
    import_module("train.plant.dashboard")
    gc.freeze()


def section(work: Path, kills: int) -> str:
    logging.getLogger("train").setLevel(logging.ERROR)
    logging.getLogger("featstore.service").setLevel(logging.ERROR)
    rng, total = np.random.default_rng(0), Counter[str]()
    for name, number in ((name, number) for name in list(_SHAFTS)[:-1] for number in range(40)):
        _write(work / "healthy" / name / f"{number}.wav", "healthy", rng)
    store = featstore.build(work / "healthy", work, features="logmel", device="cpu").stores[0].path
    fitted = train.run(store, work / "run", model="signature", device="cpu").folder
    with HTTPServer(("127.0.0.1", 0), _Webhook) as server:
        (receiver := _FORK.Process(target=server.serve_forever, daemon=True)).start()
        _warm_up(fitted, hook := f"json://127.0.0.1:{server.server_port}")
        for seed in count(1):
            total += _plant(work / str(seed), fitted, hook, seed)
            shutil.rmtree(work / str(seed))
            log.info("%d kills, and no difference.", total["kills"])
            if total["kills"] >= kills:
                break
        receiver.kill()
    rows = [[name, f"{total[name]:,}"] for name in dict.fromkeys([*total, "messages that came twice"])]
    return report.table(["The killed watch's history equals the undisturbed one's", ""], rows)
