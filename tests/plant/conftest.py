"""A synthetic plant: a run that knows pump1 and pump2, and recordings named by their times."""

import json
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import featstore
import train
from tests.support import write
from tests.training.test_baseline import machine, room
from train.plant import arrivals, watcher
from train.wording import local

SPEEDS = {"pump1": 1.0, "pump2": 1.4}


def sound(letter, name, seed):
    """A letter per recording: healthy, Faulty, off, Silent, or in a New mode."""
    speed = SPEEDS.get(name, 2.4)
    if letter in "oS":
        return room(seed) * (letter == "o")
    return machine(seed, speed * (1.2 if letter == "N" else 1), fault=0.1 * (letter == "F"))


class Recorder:
    """Writes a recording per minute, from 5 hours ago on."""

    def __init__(self, root="plant"):
        self.root, self.first, self.counts = Path(root), time.time() // 60 * 60 - 5 * 3600, {}

    def path(self, name, number):
        return self.root / name / f"{local(self.first + 60 * number):%Y-%m-%d_%H-%M-%S}.wav"

    def __call__(self, name, letters):
        """A space leaves a recording out."""
        first = self.counts.get(name, 0)
        self.counts[name] = first + len(letters)
        numbered = [(number, letter) for number, letter in enumerate(letters, first) if letter != " "]
        return [write(self.path(name, n), sound(letter, name, 5000 + n)) for n, letter in numbered]


@pytest.fixture(scope="session")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pumps")
    for name in SPEEDS:
        for seed in range(60):
            write(folder / f"healthy/{name}/normal/{seed}.wav", sound("." if seed < 55 else "o", name, seed))
    store = featstore.build(folder / "healthy", folder, features="logmel", device="cpu").stores[0].path
    run = train.run(store, folder / "run", model="signature", device="cpu").folder
    train.run(store, folder / "network", epochs=1, device="cpu")
    shutil.rmtree(store)
    return run


@pytest.fixture
def run(fitted):
    return Path(shutil.copytree(fitted, "run"))


@pytest.fixture
def record():
    return Recorder()


@pytest.fixture
def look(run, monkeypatch):
    """One pass over the plant. Returns its machines by name, the worst first; ``look.scored`` is the count."""
    for module in (arrivals, watcher):
        monkeypatch.setattr(module, "SETTLED", 0.001)

    def once(**options):
        once.plant = train.watch(run, "plant", once=True, **{"stale_after": 1e4, "persist": 3, **options})
        once.scored = once.plant.scored
        return {each.id: each for each in once.plant.machines}

    return once


@pytest.fixture
def webhook():
    """A real server. ``titles`` are those of the messages that it took, and while ``down`` it refuses them."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if not server.down:
                server.titles.append(message["title"])
                server.bodies.append(message["message"])
            self.send_response(503 if server.down else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.titles, server.bodies, server.down = [], [], False
        server.url = f"json://user:hunter2@127.0.0.1:{server.server_port}/hunter2"
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()
