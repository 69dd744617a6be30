"""Writes format-1.zip: stores and run folders as commit 787ddde makes them, from synthetic sounds.

Run it in an empty folder, with a checkout of that commit on PYTHONPATH. It does not work with later commits.
"""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np

import featstore
import train
from featstore.pipeline import update
from tests.support import sound, write

SMALL = {"logmel": {"n_mels": 16}}
expected = {"verdicts": {}, "auc": {}, "clips": {}, "weights": {}}

for id_ in ("id_00", "id_02"):
    for label, count in (("normal", 8), ("abnormal", 3)):
        for number in range(count):
            path = f"data/fan/{id_}/{label}/{number}.wav"
            write(path, sound(path, 0.3))
featstore.build(
    "data", features="logmel,mixed,pcen-image", params={**SMALL, "pcen-image": {"n_mels": 16, "n_frames": 8}}
)

# Long recordings in windows, of which one is archived.
for name in "abc":
    write(f"pump/{name}.wav", sound(name, 1))
featstore.build("pump", features="logmel", params=SMALL, window=0.25)
Path("pump/c.wav").unlink()
featstore.build("pump")

# A build that was interrupted while it changed a parameter.
shutil.copytree("pump", "valve")
featstore.build("valve", features="logmel", params=SMALL)
interrupted = patch.object(update.Ledger, "close", side_effect=KeyboardInterrupt)
with patch.object(update, "_COMMIT_SECONDS", -1), interrupted, suppress(KeyboardInterrupt):
    featstore.build("valve", params={"logmel": {"n_mels": 8}})

vectors = np.random.default_rng(0).standard_normal((30, 6))
featstore.from_arrays("own.zarr", "embedding", vectors, labels=[0] * 25 + [1] * 5)

values = {}
for name in ("fan", "pump", "valve", "own"):
    store = featstore.open(f"{name}.zarr")
    expected["clips"][name] = [clip._asdict() for clip in store.clips()]
    for feature in store.features:
        values[f"{name}/{feature}"] = np.vstack(list(store.read_many(store.clips(), feature)))
np.savez("values.npz", **values)

runs = {
    "signature": ("fan", {"model": "signature"}),
    "fc-unet": ("fan", {"feature": "logmel", "epochs": 2}),
    "windows": ("pump", {"model": "signature"}),
    "own": ("own", {"model": "signature"}),
    "stopped": ("fan", {"model": "conv-unet", "epochs": 3, "max_time": 1e-3}),
}
for name, (machine, options) in runs.items():
    expected["auc"][name] = train.run(f"{machine}.zarr", f"runs/{name}", **options).auc
    paths = {"fan": "data", "pump": "pump", "own": "own.zarr"}[machine]
    expected["verdicts"][name] = [verdict.as_dict() for verdict in train.score(f"runs/{name}", paths).verdicts]
train.run_classifier("fan.zarr", "runs/classifier", epochs=2)
expected["probabilities"] = [each.probabilities for each in train.classify("runs/classifier", "data")]

# The other networks are too large to keep, so only the names and shapes of their weights are.
for model in ("ae", "idnn", "lstm", "wavenet"):
    weights = train.load(train.run("fan.zarr", f"large/{model}", model=model, epochs=1).folder).model.detector.weights()
    expected["weights"][model] = {name: array.shape for name, array in weights.items()}
shutil.rmtree("large")

Path("expected.json").write_text(json.dumps(expected))
for path in [*Path().rglob("report.html"), *Path().rglob("*.lock")]:
    path.unlink()
shutil.make_archive("../format-1", "zip")
