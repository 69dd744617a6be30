"""The PCEN CNN ensemble, on small images of synthetic beeps."""

import json
from collections import defaultdict
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import soxr
import torch

import featstore
import train
from featstore import Clip
from tests.support import SR, build, files, write
from tests.training.conftest import DEVICES, rows
from tests.training.test_long_runs import Killed, at_step, kill
from train import TrainError
from train.classifier.ensemble import Ensemble
from train.classifier.objective import masked
from train.classifier.splitting import divide
from train.clips.source import Example
from train.neural import fitting
from train.neural.devices import seeded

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
    for fold in "123":
        losses = [float(row[2]) for row in rows(home / f"run/losses-fold{fold}.csv")[1:]]
        assert min(losses) < 0.5  # guessing gives ln 4 = 1.39
    assert "Confusion matrix" in (home / "run/report.html").read_text()


def test_the_figures_are_those_of_the_predictions_even_for_a_class_that_is_never_named(home, monkeypatch):
    monkeypatch.setattr(Ensemble, "logits", lambda _, values: np.eye(4)[[0 for _ in values]])
    result = train.run_classifier([home / "valve.zarr", home / "fan.zarr"], epochs=1)
    assert (result.accuracy, result.balanced_accuracy, result.metrics["majority_accuracy"]) == (1 / 3, 1 / 4, 1 / 3)
    assert [list(figures.values()) for figures in result.metrics["classes"].values()] == [
        [4, 1 / 3, 1],
        *([clips, None, 0] for clips in (2, 4, 2)),
    ]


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


def test_the_default_keeps_to_the_channel_that_was_chosen(caplog):
    write("pump/a.wav", np.stack([beeps(0, 0, 1), beeps(2, 1, 1)], 1))
    build(features="pcen-image", channel=1)
    assert Ensemble.choose_feature([featstore.open("pump.zarr")], paper=False) == "pcen-image"
    assert "averages the channels" in caplog.text
    build(features="pcen")
    assert Ensemble.choose_feature([featstore.open("pump.zarr")], paper=False) == "pcen"


def test_long_recordings_stay_whole_where_there_are_enough(caplog):
    clips = [(0, f"ok{n}.wav", m) for n in range(4) for m in range(3)] + [(1, "bad.wav", m) for m in range(4)]
    examples = [Example(None, Clip("a", path, None, "train", f"{path}#{m}", window=m), tag) for tag, path, m in clips]
    parts = divide(examples, CLASSES[:2], 0)
    assert [(len(part), len({example.clip.path for example in part})) for part in parts] == [(4, 2)] * 4
    assert "under 4 recordings of valve/anomaly," in caplog.text


@pytest.mark.parametrize("shared", [False, True])
def test_four_uneven_groups_put_a_class_in_every_part_even_if_they_hold_both_classes(shared):
    rng = np.random.default_rng(0)
    for seed in range(60):
        examples = [
            Example(
                None, Clip("a", f"{tag}/{group}/{number}", None, "train", str(group if shared else (tag, group))), tag
            )
            for tag, count in enumerate((rng.integers(4, 10), 4))
            for group in rng.permutation(9)[:count]
            for number in range(rng.choice([1, 2, 30]))
        ]
        parts = divide(examples, CLASSES[:2], seed)
        assert [{example.tag for example in part} for part in parts] == [{0, 1}] * 4
        assert sorted(example for part in parts for example in part) == sorted(examples)
        assert sum(len({e.clip.group for e in part}) for part in parts) == len({e.clip.group for e in examples})


@pytest.mark.parametrize("axis", [1, 2])
def test_a_mask_zeroes_one_stretch_of_up_to_an_eighth_anywhere_in_each_image(axis):
    with seeded(0, torch.device("cpu")):
        hidden = masked(torch.ones(2000, 32, 16), axis) == 0
    lines = hidden.all(3 - axis)
    assert torch.equal(hidden.any(3 - axis), lines)
    assert set(lines.sum(1).tolist()) == set(range(hidden.shape[axis] // 8 + 1))
    assert torch.nn.functional.pad(lines, (1, 1)).diff().sum(1).max() == 2
    assert lines.any(0).all()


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
