"""Stores and run folders that commit 787ddde wrote open with the same values and scores."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import featstore
import train
from tests.support import counts


@pytest.fixture
def expected():
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"))
    return json.loads(Path("expected.json").read_text())


def assert_values_unchanged(name):
    store = featstore.open(f"{name}.zarr")
    with np.load("values.npz") as values:
        assert store.features == [key.partition("/")[2] for key in values if key.startswith(f"{name}/")]
        for feature in store.features:
            found = np.vstack(list(store.read_many(store.clips(), feature)))
            np.testing.assert_array_equal(found, values[f"{name}/{feature}"], strict=True)


@pytest.mark.parametrize("name", ["fan", "pump", "valve", "own"])
def test_a_store_opens_whole(expected, name):
    clips = featstore.open(f"{name}.zarr").clips()
    fields = expected["clips"][name][0]
    assert [{field: getattr(clip, field) for field in fields} for clip in clips] == expected["clips"][name]
    assert_values_unchanged(name)


@pytest.mark.parametrize(("name", "root", "cached"), [("fan", "data", 22), ("pump", "pump", 8)])
def test_a_build_computes_nothing_again(expected, name, root, cached):
    assert counts(featstore.build(root)) == (0, cached, 0, 0)
    assert_values_unchanged(name)
    assert featstore.verify(f"{name}.zarr", sample=1).ok


def test_an_interrupted_change_of_settings_resumes(expected):
    assert counts(featstore.build("valve")) == (1, 1, 0, 0)
    store = featstore.open("valve.zarr")
    assert [store.read(clip, "logmel").shape for clip in store.clips()] == [(32, 8)] * 2


@pytest.mark.parametrize(
    ("run", "paths"),
    [("signature", "data"), ("fc-unet", "data"), ("stopped", "data"), ("windows", "pump"), ("own", "own.zarr")],
)
def test_a_detector_gives_the_same_scores(expected, run, paths):
    found, wanted = train.score(f"runs/{run}", paths).verdicts, expected["verdicts"][run]
    assert [(v.path, v.start, v.threshold) for v in found] == [(v["path"], v["start"], v["threshold"]) for v in wanted]
    assert [v.score for v in found] == pytest.approx([v["score"] for v in wanted], rel=1e-3, abs=1e-3)
    clear = [abs(v["score"] - v["threshold"]) > 0.01 for v in wanted]  # a threshold is itself a clip's score
    assert [v.status for v, ok in zip(found, clear, strict=True) if ok] == [
        v["status"] for v, ok in zip(wanted, clear, strict=True) if ok
    ]


@pytest.mark.parametrize(("run", "store"), [("signature", "fan"), ("fc-unet", "fan"), ("own", "own")])
def test_a_detector_evaluates_as_before(expected, run, store):
    assert train.evaluate(f"runs/{run}", f"{store}.zarr").auc == expected["auc"][run]


def test_a_stopped_run_resumes(expected, caplog):
    caplog.set_level("INFO", "train")
    result = train.run("fan.zarr", "runs/stopped", model="conv-unet", epochs=3, resume=True)
    assert (result.metrics["epochs"], result.metrics["stopped"], "Resuming" in caplog.text) == (3, None, True)


def test_the_classifier_gives_the_same_probabilities(expected):
    for found, wanted in zip(train.classify("runs/classifier", "data"), expected["probabilities"], strict=True):
        assert found.probabilities == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("model", ["ae", "idnn", "lstm", "wavenet"])
def test_the_other_networks_keep_the_names_and_shapes_of_their_weights(expected, model):
    weights = train.load(train.run("fan.zarr", model=model, epochs=1).folder).model.detector.weights()
    assert {name: list(array.shape) for name, array in weights.items()} == expected["weights"][model]
