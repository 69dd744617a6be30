"""The PCEN CNN ensemble, on small images of synthetic beeps."""

import json
from collections import defaultdict
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import soxr

import featstore
import train
from featstore import Clip
from tests.support import SR, build, files, write
from tests.training.conftest import DEVICES, rows
from tests.training.test_long_runs import Killed, at_step, kill
from train import TrainError
from train.classifier.splitting import divide
from train.clips.source import Example
from train.neural import fitting

pytestmark = pytest.mark.xdist_group("classifier")
CLASSES = ["valve/normal", "valve/anomaly", "fan/normal", "fan/anomaly"]
SMALL = {"features": "pcen-image", "params": {"pcen-image": {"n_frames": 16, "n_mels": 24}}, "group": r"take(\d+)"}


def beeps(kind, seed, seconds=0.6):
    """Hiss, with nothing, a tone, clicks, or both."""
    rng, time = np.random.default_rng([kind, seed]), np.arange(round(seconds * SR)) / SR
    tone = np.sin(2 * np.pi * rng.uniform(900, 1100) * time) * np.geomspace(0.01, 0.5, len(time))
    return rng.standard_normal(len(time)) * (0.01 + 0.2 * (kind // 2) * (time % 0.2 < 0.01)) + (kind % 2) * tone


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with chdir(top := tmp_path_factory.mktemp("classifier")):
        for kind, name in enumerate(CLASSES):
            for number in range(10 if kind % 2 else 20):
                write(f"{name}/take{100 * kind + number // 2}_{number}.wav", beeps(kind, number))
        for machine in ("valve", "fan"):
            build(machine, **SMALL)
        train.run_classifier(["valve.zarr", "fan.zarr"], "run", epochs=30)
    return top


def test_it_learns_the_classes_in_order_and_no_group_is_on_two_sides(home):
    metrics, parts = json.loads((home / "run/metrics.json").read_text()), defaultdict(set)
    _, *table = rows(home / "run/predictions.csv")
    for machine, _, group, part, *_ in table:
        parts[machine, group].add(part)
    assert (len(table), len(parts), {len(own) for own in parts.values()}) == (60, 30, {1})
    assert len({(row[3], row[4]) for row in table}) == 16
    tested = np.array([row[4:] for row in table if row[3] == "test"], int)
    assert (list(metrics["classes"]), len(metrics["folds"])) == (CLASSES, 3)
    assert metrics["accuracy"] == np.mean(tested[:, 0] == tested[:, 1]) > 0.9
    assert np.sum(metrics["confusion"], 1).tolist() == np.bincount(tested[:, 0]).tolist() == [4, 2, 4, 2]
    assert "Confusion matrix" in (home / "run/report.html").read_text()


def test_classify_keeps_a_line_per_file_in_numeric_order(home, shell):
    write("new/1.wav", beeps(3, 50))
    write("new/2.wav", soxr.resample(beeps(2, 50), SR, 44_100), 44_100)
    Path("new/3.wav").touch()
    write("new/4.wav", np.zeros(SR))
    write("new/5.wav", beeps(0, 50, 0.001))
    write("new/10.wav", beeps(1, 50))
    write("new/long.wav", beeps(0, 50, 80), 8000)
    ran = shell("train classify --data_dir new --results results.txt --times time.txt --json", home / "run")
    numbers = [int(line) for line in Path("results.txt").read_text().splitlines()]
    assert (numbers[:3], numbers[3] % 2, numbers[4] >= 0, numbers[5], len(numbers), ran.code) == (
        [3, 2, -1],
        1,
        True,
        1,
        7,
        1,
    )
    assert [float(line) > 0 for line in Path("time.txt").read_text().splitlines()] == [True] * 7
    first = json.loads(ran.out.splitlines()[0])
    assert (first["name"], sum(first["probabilities"].values())) == ("fan/anomaly", pytest.approx(1))
    assert shell("train classify --data_dir new --results new/1.wav", home / "run").code == 2
    Path("empty").mkdir()
    assert "holds no audio" in shell("train classify --data_dir empty --results results.txt", home / "run").err
    assert len(Path("results.txt").read_text().splitlines()) == 7


def test_the_onnx_file_averages_the_folds(home):
    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(train.export(home / "run", "a.onnx"))
    store = featstore.open(home / "fan.zarr")
    clips = store.clips()[::7]
    (found,) = session.run(["probabilities"], {"features": np.stack(list(store.read_many(clips, "pcen-image")))})
    expected = train.Classifier(home / "run").files([home / "fan" / clip.path for clip in clips])
    np.testing.assert_allclose(found, [list(each.probabilities.values()) for each in expected], atol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_a_kill_in_the_second_fold_resumes_to_the_same_ensemble(home, monkeypatch, device):
    stores, options = [home / "valve.zarr", home / "fan.zarr"], {"paper": True, "epochs": 6, "device": device}
    train.run_classifier(stores, "whole", **options)
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "_CHECKPOINT_SECONDS", 0)
        at_step(patch, 8, kill)
        with pytest.raises(Killed):
            train.run_classifier(stores, "run", **options)
    train.run_classifier(stores, "run", resume=True, **options)
    assert {row[3] for row in rows("run/losses-fold2.csv")[1:]} == {"0.0001"}
    assert device == "cuda" or files("run")["weights.safetensors"] == files("whole")["weights.safetensors"]


def test_the_default_finds_a_fault_outside_the_centre_crop():
    for number in range(16):
        y = beeps(0, number, 9)
        y[: 2 * SR] = beeps(2 * (number % 2), number, 2)
        write(f"pump/{('ok', 'bad')[number % 2]}/{number}.wav", y)
    build(features="pcen-image,pcen", params={"pcen": {"n_mels": 8}})
    result = train.run_classifier(["pump.zarr"], "run", epochs=30)
    assert (result.metrics["feature"], result.accuracy) == ("pcen", 1)
    assert [each.number for each in train.classify("run", "pump")] == [1] * 8 + [0] * 8


def test_long_recordings_stay_whole_where_there_are_enough(caplog):
    clips = [(0, f"ok{n}.wav", m) for n in range(4) for m in range(3)] + [(1, "bad.wav", m) for m in range(4)]
    examples = [Example(None, Clip("a", path, None, "train", f"{path}#{m}", window=m), tag) for tag, path, m in clips]
    parts = divide(examples, CLASSES[:2], 0)
    assert [(len(part), len({example.clip.path for example in part})) for part in parts] == [(4, 2)] * 4
    assert "under 4 recordings of valve/anomaly," in caplog.text


def test_what_a_store_lacks_is_named(shell):
    for number in range(8):
        write(f"pump/ok/take{number}.wav")
    build()
    message = shell("train run --model pcen-cnn --store pump.zarr").err
    assert shell(message.partition("Add it with: ")[2].strip()).code == 0
    with pytest.raises(TrainError, match="no clips of pump/anomaly"):
        train.run_classifier(["pump.zarr"])
    for number in range(8):
        write(f"pump/bad/take{20 + number // 4}_{number}.wav")
    build(**SMALL)
    with pytest.raises(TrainError, match="pump/anomaly has 2 group"):
        train.run_classifier(["pump.zarr"])
    assert not Path("runs").exists()
