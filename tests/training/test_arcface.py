"""One network over all the stores."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch.nn.functional import cross_entropy, normalize

import featstore
import train
from tests.support import build, write
from tests.training.conftest import rows
from tests.training.test_long_runs import Killed, at_step, kill
from train.neural import fitting, margin, metric_learning

pytestmark = pytest.mark.usefixtures("no_report")
OPTIONS = {"models": "arcface", "epochs": 4, "false_alarm": 0.2, "device": "cpu"}


def machines(faults=1.0):
    """The machines differ a little in the first values, and the noise is in the others. A fault nears the other one."""
    for number, machine in enumerate(("fan", "pump")):
        values = np.random.default_rng(number).standard_normal((260, 4, 16)) * np.repeat([0.2, 1], [2, 14])
        values[..., :2] += number + np.repeat([0, faults * (0.5 - number)], [230, 30])[:, None, None]
        featstore.from_arrays(
            f"{machine}.zarr", "own", values, labels=[0] * 230 + [1] * 30, splits=["train"] * 200 + ["test"] * 60
        )
    return ["fan.zarr", "pump.zarr"]


def network(run):
    weights = load_file(f"{run}/weights.safetensors")
    return {name: array.tobytes() for name, array in weights.items() if name.startswith("network.")}


def test_a_comparison_trains_one_network_that_test_clips_have_no_say_in_and_each_run_stands_alone():
    result = train.compare(machines(), "a", **OPTIONS | {"epochs": 15})
    assert (result.metrics["auc"] > 0.9, list(Path("a").glob("checkpoint*"))) == (True, [])
    first, *_, last = (float(row[1]) for row in rows("a/losses-arcface-own.csv")[1:])
    assert last < first / 2
    assert train.evaluate("a/pump-arcface-own").auc == result.runs[1].auc
    train.compare(machines(faults=3), "b", **OPTIONS | {"epochs": 15})
    assert network("a/fan-arcface-own") == network("a/pump-arcface-own") == network("b/fan-arcface-own") != {}


def test_the_shared_network_resumes_after_a_kill_and_after_a_time_limit(monkeypatch):
    train.compare(stores := machines(), "whole", **OPTIONS)
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "_CHECKPOINT_SECONDS", 0)
        at_step(patch, 5, kill)
        with pytest.raises(Killed):
            train.compare(stores, "parts", **OPTIONS)
    stopped = train.compare(stores, "parts", resume=True, max_time=1e-3, **OPTIONS)
    assert [run.stopped for run in stopped.runs] == ["--max-time"] * 2
    assert train.compare(stores, "parts", resume=True, **OPTIONS).stopped is None
    assert network("parts/fan-arcface-own") == network("whole/fan-arcface-own")


def test_thresholds_come_from_clips_that_the_network_has_not_seen(monkeypatch):
    featstore.from_arrays("fan.zarr", "own", np.random.default_rng(0).random((20, 4)), ids=["a", "b"] * 10)
    seen, scored, stream = [], [], metric_learning.Stream
    kind = train.models.detector_class("arcface")
    score_clips = kind.score_clips
    monkeypatch.setattr(metric_learning, "Stream", lambda own, *rest: seen.append(own) or stream(own, *rest))
    monkeypatch.setattr(kind, "score_clips", lambda *args: scored.append(args[2]) or score_clips(*args))
    train.run("fan.zarr", model="arcface", epochs=1, trust="*")
    trained = [{example.clip for example in own} for own in seen[::2]]
    assert [own & {*clips} for own, clips in zip(trained, scored, strict=False)] == [set()] * 6
    assert len({clip for clips in scored for clip in clips}) == 20


def test_one_class_is_refused_and_attributes_make_classes(shell):
    for number in range(6):
        write(f"dev/fan/train/section_00_source_train_normal_{number}_noAttribute.wav")
        write(f"dev/pump/train/section_00_source_train_normal_{number}_speed_{number % 2}.wav")
    build("dev")
    ran = shell("train run --store fan.zarr --model signature,arcface")
    assert (ran.code, "every training clip is of fan section_00" in ran.err, list(Path("runs").iterdir())) == (
        2,
        True,
        [],
    )
    assert "Learning 2 classes" in shell("train run --store pump.zarr --model arcface --epochs 1").err
    build("dev", "other", params={"logmel": {"hop_length": 256}})
    assert "hop_length" in shell("train run --store fan.zarr --store other/pump.zarr --model arcface").err


def test_the_loss_mixes_two_classes_and_gives_the_first_its_margin():
    x, classes = torch.randn(6, 1, 128, generator=torch.Generator().manual_seed(0)), torch.arange(6) % 3
    objective = margin.MarginObjective(lambda rows: rows[:, 0], 3)
    objective.shares.fill_(0.8)
    angles = (normalize(0.8 * x[:, 0] + 0.2 * x.roll(1, 0)[:, 0]) @ normalize(objective.centres).T).acos()
    logits = margin._SCALE * (angles + margin._MARGIN * torch.eye(3)[classes]).cos()
    expected = 0.8 * cross_entropy(logits, classes) + 0.2 * cross_entropy(logits, classes.roll(1))
    assert math.isclose(objective(x, classes).item(), expected.item(), rel_tol=1e-4)
