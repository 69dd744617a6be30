"""The two commands, as typed."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.image import imread

import featstore
from featstore.compute import engine
from tests.support import build, sound, write, write_many


def test_the_main_job_on_real_recordings(real, shell):
    Path("data").symlink_to(real / "mimii")
    assert shell("featstore build --dataset mimii").code == 0
    assert sorted(path.name for path in Path().glob("*.zarr")) == ["fan.zarr", "pump.zarr", "slider.zarr", "valve.zarr"]
    ran = shell("train run --store fan.zarr")
    (folder,) = Path("runs").iterdir()
    metrics = json.loads((folder / "metrics.json").read_text())
    assert ran.code == 0
    assert re.search(rf"id_00 +5 +5 .*\nid_02 +5 +5 .*\nmean +{100 * metrics['auc']:.2f}", ran.out)
    assert shell("featstore verify fan.zarr --sample 2").code == 0


def test_eight_channels_give_channel_0(real, monkeypatch, shell):
    monkeypatch.setenv("FEATSTORE_DATA", str(real / "mimii-8ch"))
    assert json.loads(shell("featstore build --machine fan --json").out)["extracted"] == 1
    featstore.build(real / "mimii/-6dB_fan/fan/id_00/normal/00000000.wav", "mono", machine="fan")
    eight, mono = featstore.open("fan.zarr"), featstore.open("mono/fan.zarr")
    np.testing.assert_array_equal(eight.read(eight.clips()[0], "mixed"), mono.read(mono.clips()[0], "mixed"))


def test_the_demo(shell):
    ran = shell("train demo --out demo")
    assert (ran.code, "synthetic" in ran.out) == (0, True)
    assert json.loads(Path("demo/metrics.json").read_text())["auc"] > 0.75


def test_help_info_and_an_unchanged_build_load_nothing_heavy():
    write("pump/a.wav")
    build()
    script = (
        "import sys, featstore.cli, train.cli\n"
        "for line in ('--help', 'build --help', 'info pump.zarr', 'build --root pump'):\n"
        "    featstore.cli.app(line.split(), standalone_mode=False)\n"
        "train.cli.app(['--help'], standalone_mode=False)\n"
        "print(sorted({'torch', 'librosa', 'sklearn', 'scipy', 'zarr'} & set(sys.modules)))\n"
        "featstore.build('pump', features='mixed', device='cpu')\n"
        "parts = {f'scipy.{name}' for name in sys.modules['scipy'].submodules} - {'scipy.linalg'}\n"  # numba loads it
        "print(sorted({'librosa', 'nnAudio', 'torchaudio', *parts} & set(sys.modules)))"
    )
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ran.stdout.splitlines()[-2:] == ["[]", "[]"], ran.stderr


def test_the_installed_commands():
    write_many("pump/ok", 4)
    for command, *arguments in (
        ["featstore", "build", "--root", "pump"],
        ["train", "run", "--store", "pump.zarr", "--epochs", "1"],
    ):
        ran = subprocess.run([Path(sys.executable).with_name(command), *arguments], capture_output=True, text=True)
        assert (ran.returncode, "Warning" in ran.stderr, "leak" in ran.stderr) == (0, False, False), ran.stderr
    assert "nothing to evaluate" in ran.stdout


def test_the_public_names_load_and_hold_no_plumbing():
    assert all(getattr(featstore, name) for name in featstore.__all__)
    assert not any(hasattr(featstore, name) for name in ("check_local", "console", "is_url", "write_atomically"))


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("featstore build --dataset mimii", 1, "data does not exist.*--root.*featstore fetch mimii"),
        ("featstore build --root pump --dataset dcase", 1, "is laid out as dcase"),
        ("featstore build --root pump --dataset mimi", 2, "no layout 'mimi'"),
        ("featstore build --root mimii --machine valve", 1, "no machine 'valve'.*fan"),
        ("featstore build --root pump --features mfc", 2, "no feature 'mfc'"),
        ("featstore build --root pump --set n_mels=64", 2, "logmel.n_mels=64"),
        ("featstore build --root pump --set logmel.n_mels=0", 2, "from 1 to 2048"),
        ("featstore build --root pump --set pcen.gain=1", 2, "--features pcen"),
        ("featstore build --root pump --channel left", 2, "--channel"),
        ("featstore build --root pump --channel 1", 2, "--channel is 1.*have 1 channel"),
        ("featstore build --root pump --window -1", 2, "--window"),
        ("featstore build --root pump --sr 16", 2, "--sr"),
        ("featstore build --root pump --group (", 2, "--group"),
        ("featstore build --root pump --device gpu", 2, "--device"),
        ("featstore build --root pump --device cuda", 1, "--device cpu"),
        ("featstore info fan.zarr", 1, "no store at fan.zarr.*featstore build"),
        ("featstore info foo://x/fan.zarr", 1, "cannot be opened"),
        ("featstore build --root pump --out s3:/bucket", 2, "lacks a slash"),
        ("featstore build --root s3://bucket/pump", 2, "file system, not at s3://bucket/pump"),
        ("featstore info localhost:8000/stores/fan.zarr", 1, "http://"),
        ("train demo --out s3://bucket/run", 2, "file system"),
        ("train run --store fan.zarr", 1, "no store at fan.zarr"),
        ("train run --store fan.zarr --epochs 0", 2, "--epochs"),
    ],
)
def test_errors_are_one_line_with_the_remedy(line, code, message, shell, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    write("pump/ok/a.wav")
    write("mimii/fan/id_00/normal/a.wav")
    ran = shell(line)
    assert (ran.code, ran.out, list(Path().glob("*.zarr"))) == (code, "", [])
    assert re.fullmatch(f"Error: .*{message}.*\n", ran.err)


def test_set_and_info(shell):
    write_many("pump/ok", 2)
    shell("featstore build --root pump --features logmel,mfcc --set logmel.n_mels=64 --set mfcc.fmax=4000")
    about = json.loads(shell("featstore info pump.zarr --json").out)
    assert (about["clips"], about["features"]["logmel"]["width"], about["features"]["logmel"]["rows"]) == (2, 64, 32)
    assert "fmax=4000" in shell("featstore info pump.zarr").out


def test_verify_notices_wrong_values_changed_files_and_missing_audio(shell, monkeypatch):
    write_many("pump/ok", 2)
    build()
    assert re.search(r"logmel +2 +\S+ +0.02 +dB +ok", shell("featstore verify pump.zarr").out)
    with monkeypatch.context() as patch:
        patch.setattr(engine, "analyse", lambda y, *rest, real=engine.analyse: real(y * 1.01, *rest))
        build(out="wrong")
    ran = shell("featstore verify wrong/pump.zarr")
    assert (ran.code, "FAILED" in ran.out) == (1, True)
    shutil.move("pump", "moved")
    assert "nothing is compared" in shell("featstore verify pump.zarr").err
    write("moved/ok/000.wav", sound("other"))
    ran = shell("featstore verify pump.zarr --root moved")
    assert (ran.code, "ok/000.wav has changed" in ran.out) == (1, True)


@pytest.mark.parametrize("features", ["logmel,mixed", "stft", "mixed"])
def test_plot(shell, features):
    write("pump/ok/$a^$.wav")
    write("pump/bad/b.wav")
    build(features=features)
    assert shell("featstore plot pump.zarr").out == "pump_id_00.png\n"
    assert imread("pump_id_00.png").shape[:2] == (792 if "," in features else 396, 1540)
    assert shell("featstore plot pump.zarr --id nope").code == 1
