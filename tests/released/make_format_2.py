"""Writes format-2.zip: stores and run folders of format 2, and updates and histories of format 1.

The sounds are synthetic. Run it in an empty folder, with a checkout of commit d8e4ae8 on PYTHONPATH.
"""

import json
import os
import shutil
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import soundfile

import featstore
import train
from train.plant import feedback
from train.plant.history import History
from train.plant.watcher import Watcher

SR, FIRST = 8000, 1_798_761_600
SMALL = {"logmel": {"n_mels": 16, "n_fft": 256, "hop_length": 128}}
OPTIONS = {"persist": 3, "stale_after": 1e9}
rng = np.random.default_rng(0)


def record(folder, hertz, count, first=0, seconds=0.2):
    """Tones in noise, a minute apart. Eight bits keep the archive small."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = [Path(folder, f"{FIRST + 60 * number}.wav") for number in range(first, first + count)]
    for path in paths:
        time = np.arange(round(seconds * SR)) / SR
        y = sum(0.2 * np.sin(2 * np.pi * each * time) for each in hertz) + 0.05 * rng.standard_normal(len(time))
        soundfile.write(path, y, SR, "PCM_U8")
        os.utime(path, (FIRST, FIRST))
    return paths


for name, hertz in (("pump1", 400), ("pump2", 900)):
    record(f"pumps/{name}/normal", [hertz], 12)
    record(f"pumps/{name}/anomaly", [hertz, 2500], 3)
record("gearbox", [600], 2, seconds=1.2)
featstore.build("pumps", features="logmel,mfcc", params=SMALL)
featstore.build("gearbox", features="logmel", params=SMALL, window=0.2)
featstore.from_arrays("own.zarr", "vectors", rng.standard_normal((30, 6)), labels=[0] * 25 + [1] * 5)

expected, values = {"clips": {}, "verdicts": {}, "plants": {}}, {}
for name in ("pumps", "gearbox", "own"):
    store = featstore.open(f"{name}.zarr")
    expected["clips"][name] = [clip._asdict() for clip in store.clips()]
    for feature in store.features:
        values[f"{name}/{feature}"] = np.vstack(list(store.read_many(store.clips(), feature)))
np.savez("values.npz", **values)

train.run("pumps.zarr", "runs/signature", model="signature")
train.run("pumps.zarr", "runs/network", model="conv-unet", epochs=2)
train.run("gearbox.zarr", "runs/unnamed", model="signature")

# A history with events, both labels, a machine without a baseline, and messages that no target has taken.
for name, usual, other in (("pump1", [400], [500]), ("pump2", [900], [900, 2500])):
    record(f"plant/{name}", usual, 4)
    record(f"plant/{name}", other, 6, first=4)
record("plant/pump4", [1500], 2)
with socket.socket() as refusing:
    refusing.bind(("127.0.0.1", 0))
    train.watch("runs/signature", "plant", once=True, notify=f"json://127.0.0.1:{refusing.getsockname()[1]}", **OPTIONS)
with closing(History(Path("runs/signature/history.sqlite"))) as history:
    fixed = {"date_order": None, "feature": None, "device": "cpu", "once": True}
    watcher = Watcher(Path("runs/signature"), Path("plant").absolute(), history, [], **OPTIONS, **fixed)
    for name, label in (("pump1", "fine"), ("pump2", "fault")):
        feedback.label(watcher, name, watcher.history.events(name)[-1][0].start, 2e9, "anomalous", label)

# Each other kind of update.
train.update("runs/signature", record("plant/pump3", [1200], 8), id="pump3")
train.update("runs/signature", record("overhauled", [1250], 8), id="pump3", replace=True)
train.update("runs/signature", "plant/pump2")
train.undo("runs/signature")
expected["versions"] = list(map(str, train.versions("runs/signature")))

for name in ("north", "south"):
    record(f"hall/{name}", [600], 3)
for run, folder in (("signature", "plant"), ("network", "pumps"), ("unnamed", "hall")):
    expected["verdicts"][run] = [verdict.as_dict() for verdict in train.score(f"runs/{run}", folder).verdicts]
for run, folder in (("signature", "plant"), ("unnamed", "hall")):
    expected["plants"][run] = train.watch(f"runs/{run}", folder, once=True, **OPTIONS).as_dict()["machines"]
    with closing(sqlite3.connect(f"runs/{run}/history.sqlite", isolation_level=None)) as db:
        db.execute("UPDATE settings SET value = ? WHERE name = 'folder'", [b"/moved"])
        db.execute("VACUUM")

Path("expected.json").write_text(json.dumps(expected))
for path in [*Path().rglob("report.html"), *Path().rglob("*.lock"), *Path().rglob("checkpoint*")]:
    path.unlink()
shutil.make_archive("../format-2", "zip")
