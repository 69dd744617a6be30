import csv
from pathlib import Path

import numpy as np
import pytest

import featstore
from train.baseline.selection import States
from train.clips.ids import Ids
from train.models import DETECTORS
from train.report import reports

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
NETWORKS = [name for name in DETECTORS if name not in ("signature", "arcface")]  # those that reconstruct


def by_id(clips):
    """One operating state per ID."""
    ids = Ids.of(clips)
    return States(dict(zip(clips, ids.indices(clips), strict=True)), len(ids))


def rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.reader(file))


def vectors(location="fan.zarr", faults=3.0, frames=(), seed=0):
    """Normal clips lie on a plane, and anomalies off it."""
    rng = np.random.default_rng(0)
    plane, rng = rng.standard_normal((2, 12)), np.random.default_rng(seed + 1)
    values = rng.standard_normal((240, *frames, 2)) @ plane + 0.05 * rng.standard_normal((240, *frames, 12)) + 50
    values[220:] += faults * rng.standard_normal((20, *frames, 12))
    labels, splits = [0] * 220 + [1] * 20, ["train"] * 200 + ["test"] * 40
    return featstore.from_arrays(location, "own", values, ids=["id_00", "id_02"] * 120, labels=labels, splits=splits)


@pytest.fixture
def no_report(monkeypatch):
    """Drawing takes longer than most of these runs."""
    monkeypatch.setattr(reports, "write_run_report", lambda *_: None)
