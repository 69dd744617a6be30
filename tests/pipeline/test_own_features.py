"""A user's functions and modules, cached beside the built-in features and scored with."""

import json
import os
import sys
import time
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from torch import nn

import featstore
import train
from featstore import FeatstoreError, UsageError
from featstore.compute import engine
from featstore.features.own import DEFINED
from featstore.features.snapshot import Snapshot
from featstore.pipeline import execution
from tests.support import SR, assert_same, build, contents, counts, files, sound, write, write_many

MINE = """
import featstore

def level(frames):
    return frames.square().mean(2).log10()

@featstore.feature(version=1)
def levels(y, sr, *, hop_length=100):
    return level(y.unfold(1, 2 * hop_length, hop_length))[..., None]
"""


@pytest.fixture(autouse=True)
def forget(monkeypatch):
    """Makes the process a new one, as far as features go."""
    before = dict(DEFINED)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def restore():
        sys.modules.pop("mine", None)
        sys.path_importer_cache.pop(str(Path.cwd()), None)
        DEFINED.clear()
        DEFINED.update(before)

    yield restore
    restore()


def peaks(y, sr, *, parts=4):
    return y[:, : sr // 4].unflatten(1, (parts, -1)).amax(2)


class Tapped(nn.Module):
    """It takes a layer's output with a hook, and has dropout and derived weights."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv1d(1, 3, 400, 200), nn.Dropout(), nn.Conv1d(3, 1, 1))
        self.layers[1].register_forward_hook(lambda _, __, output: self.seen.update(output=output))
        self.seen, self.gain = {}, 2 * self.layers[2].bias

    def forward(self, y):
        self.layers(y[:, None])
        return self.gain * self.seen["output"].mT


def assert_stored(name, function):
    store = featstore.open("pump.zarr")
    for clip in store.clips():
        y = torch.from_numpy(soundfile.read(f"pump/{clip.path}", dtype="float32")[0])
        np.testing.assert_allclose(store.read(clip, name), function(y[None])[0].detach(), atol=1e-5, strict=True)


def test_a_function_gets_batches_of_equal_clips_once_and_cannot_harm_other_features():
    shapes = []

    @featstore.feature(version=1)
    def doubled(y, sr):
        shapes.append(tuple(y.shape))
        return y.mul_(2).numpy()[:, -3:]

    for number in range(6):
        write(f"pump/{number}.wav", sound(number, 0.5 - 0.01 * (number % 2)))
    assert counts(build(features=[doubled, "logmel"])) == (6, 0, 0, 0)
    assert shapes == [(3, 8000), (3, 7840)]
    write("pump/new.wav")
    assert (counts(build()), shapes[2:]) == ((1, 6, 0, 0), [(1, 8000)])
    assert_stored("doubled", lambda y: 2 * y[:, -3:])
    assert featstore.open("pump.zarr").recipe("doubled").vector
    assert [(check.feature, check.ok) for check in featstore.verify("pump.zarr", sample=1).checks] == [("logmel", True)]


def test_a_new_version_parameter_or_rate_is_recomputed(pump):
    assert counts(build(features=peaks)) == (20, 0, 0, 0)
    assert counts(build(params={"peaks": {"parts": 5}})) == (20, 0, 0, 0)
    assert counts(build(features=peaks)) == (0, 20, 0, 0)
    assert_stored("peaks", lambda y: peaks(y, SR, parts=5))
    assert counts(build(features=featstore.feature(peaks, version=2))) == (20, 0, 0, 0)
    assert counts(build(features=featstore.feature(peaks, version=2, sr=8000))) == (20, 0, 0, 0)
    assert featstore.open("pump.zarr").recipe("peaks").sr == 8000


def test_a_module_is_run_for_inference_and_recomputed_when_its_weights_change(pump):
    torch.manual_seed(0)
    network = Tapped()
    assert counts(build(features=[network])) == (20, 0, 0, 0)
    assert network.training
    assert counts(build(features=[network])) == (0, 20, 0, 0)
    with torch.no_grad():
        network.layers[0].weight[0, 0, 0] += 1
    assert counts(build(features=[network])) == (20, 0, 0, 0)
    assert_stored("tapped", network.eval())


def test_a_module_follows_the_audio_to_its_device():
    network = nn.Linear(8, 2)
    with torch.inference_mode():
        assert Snapshot(network)(torch.empty(3, 8, device="meta")).is_meta
    assert network.weight.is_cpu


def test_calls_do_not_overlap_unless_the_feature_allows_it(pump, monkeypatch):
    monkeypatch.setattr(engine, "_CPU_BATCH", 1 << 16)
    held = {}

    def racy(y, sr):
        held["y"] = y
        time.sleep(0.005)
        return held["y"][:, :2]

    build(features=racy)
    assert_stored("racy", lambda y: y[:, :2])
    build(features=featstore.feature(peaks, thread_safe=True))
    assert_stored("peaks", lambda y: peaks(y, SR))


def test_an_interrupted_build_shows_the_old_values_and_resumes(pump, monkeypatch):
    build(features=peaks)
    stored, store = count(), execution.Execution._store

    def interrupted(self, *item):
        if next(stored) == 12:
            raise KeyboardInterrupt
        store(self, *item)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(execution, "_COMMIT_SECONDS", 0)
        patch.setattr(execution, "_COMMIT_SHARE", 1e9)
        patch.setattr(execution.Execution, "_store", interrupted)
        build(params={"peaks": {"parts": 2}})
    assert_stored("peaks", lambda y: peaks(y, SR))
    assert counts(build()) == (8, 12, 0, 0)
    assert_stored("peaks", lambda y: peaks(y, SR, parts=2))


def test_the_commands_import_only_what_the_caller_names(shell, forget):
    write_many("pump/ok", 12)
    write_many("pump/bad", 2)
    Path("mine.py").write_text(MINE)
    command = "featstore build --root pump --device cpu --json"
    assert shell(f"{command} --features logmel,mine:levels --set levels.hop_length=50").code == 0
    assert featstore.open("pump.zarr").recipe("levels").feature.frame_seconds == 50 / SR
    forget()
    write("pump/bad/new.wav")
    ran = shell(command)
    assert (ran.code, "values stay as they are" in ran.err, "1 clip(s) lack 'levels'" in ran.err) == (0, True, True)
    assert shell("train run --store pump.zarr --model signature --feature levels --out run").code == 0
    ran = shell("train score run pump/bad")
    assert (ran.code, "train with --feature" in ran.err) == (2, True)
    assert "mine" not in sys.modules

    assert shell("train score run pump/bad --feature mine:levels").code == 0
    from_audio, from_store = (train.score("run", path).verdicts[0] for path in ("pump/bad", "pump.zarr"))
    assert from_audio.score == pytest.approx(from_store.score, 1e-3)
    os.utime(write("inbox/id_00/new.wav"), (1e9, 1e9))
    for line in ("train watch run inbox --once", "train update run inbox"):
        forget()
        assert (shell(line).code, shell(f"{line} --feature mine:levels").code) == (2, 0), line
    forget()
    Path("mine.py").write_text(f"# A comment changes nothing.\n{MINE}")
    assert json.loads(shell(f"{command} --features mine:levels").out)["extracted"] == 1

    forget()
    Path("mine.py").write_text(MINE.replace("log10", "log2"))
    with pytest.raises(UsageError, match="not the 'levels' whose values were stored"):
        train.score("run", "pump/bad", feature="mine:levels")
    assert json.loads(shell(f"{command} --features mine:levels").out)["extracted"] == 15
    with pytest.raises(FeatstoreError, match="from other code or weights"):
        train.evaluate("run")


@pytest.mark.xdist_group("remote")
def test_dask_workers_need_no_copy_of_the_code(cluster):
    Path("mine.py").write_text(MINE)
    for number in range(12):
        write(f"pump/{number}.wav", sound(number, 2))

    def wide(y, sr):  # it fills chunks, which the workers write
        return y.repeat(1, 5)

    features = ["mine:levels", peaks, wide, Tapped()]
    build(out="local", features=features)
    assert counts(build(features=features, scheduler=cluster.address)) == (12, 0, 0, 0)
    assert_same(contents("pump.zarr"), contents("local/pump.zarr"))
    assert counts(build(features=features)) == (0, 12, 0, 0)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda y, sr: y.mean(1), r"shape \(20,\) for audio of shape \(20, 8000\)"),
        (lambda y, sr: (y, y), "gave a tuple"),
        (lambda y, sr: torch.fft.rfft(y), "real numbers"),
        (lambda y, sr: y.log(), "NaN or infinite values for a/ok/000.wav"),
        (lambda y, sr: Path("absent").read_text(), r"line \d+ of .*test_own_features.py: FileNotFoundError"),
    ],
)
def test_a_faulty_feature_is_named_and_costs_the_store_nothing(pump, function, message):
    before = files("pump.zarr")
    with pytest.raises(FeatstoreError, match=f"'faulty' .*{message}"):
        build(features=featstore.feature(function, name="faulty"))
    assert files("pump.zarr") == before


def test_bins_before_frames_are_refused():
    write("pump/a.wav"), write("pump/b.wav", sound(0, 0.25))
    with pytest.raises(FeatstoreError, match="frames come before bins"):
        build(features=featstore.feature(lambda y: y[:, None], name="turned"))


@pytest.mark.parametrize(
    ("features", "params", "message"),
    [
        ([lambda y, sr: y], {}, "'<lambda>' cannot name a feature"),
        ([Tapped], {}, "an instance of an nn.Module"),
        ([nn.Identity(), nn.Identity()], {}, "Two features are called 'identity'"),
        ("absent:thing", {}, "No module named 'absent'"),
        ([peaks], {"peaks": {"parts": 0.5}}, "peaks.parts is 0.5, but must be a whole number"),
        ([peaks], {"peaks": {"size": 1}}, "It has parts"),
    ],
)
def test_wrong_usage(features, params, message):
    with pytest.raises(UsageError, match=message):
        build(features=features, params=params)


def test_a_built_in_name_is_refused():
    with pytest.raises(UsageError, match="'logmel' is a built-in feature"):
        featstore.feature(peaks, name="logmel")


@pytest.mark.gpu
def test_a_module_runs_on_the_gpu(pump):
    network = Tapped()
    network.gain = 2
    build(features=network, device="cuda")
    assert_stored("tapped", network.eval())
