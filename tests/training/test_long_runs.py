"""Kills, Ctrl-C, time limits, divergence, and folders that are in use."""

import signal
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import featstore
import train
from tests.support import files
from tests.training.conftest import rows, vectors
from train import TrainError
from train.neural import fitting
from train.neural.trials import Trials
from train.runs.folder import claim

pytestmark = pytest.mark.usefixtures("no_report")
OPTIONS = {"epochs": 3, "device": "cpu"}


class Killed(BaseException):
    pass


def kill():
    raise Killed


def at_step(patch, number, action):
    steps, step = count(1), Trials._step
    patch.setattr(Trials, "_step", lambda *args: (step(*args), next(steps) == number and action()))


def outcome(folder):
    return {name: data for name, data in files(folder).items() if name.endswith((".csv", ".safetensors"))}


@pytest.mark.parametrize("more", [{}, {"paper": True, "trials": 2, "memory": 0.05}])
def test_resuming_after_a_kill_or_ctrl_c_gives_the_unbroken_run(more, monkeypatch):
    vectors(frames=(12,))
    train.run("fan.zarr", "whole", **OPTIONS, **more)
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "_CHECKPOINT_SECONDS", 0)
        at_step(patch, 5, kill)
        with pytest.raises(Killed):
            train.run("fan.zarr", **OPTIONS, **more)
    (folder,) = Path("runs").iterdir()
    with pytest.raises(TrainError, match="unfinished.*--resume"):  # noqa: RUF043
        train.load(folder)
    with pytest.raises(TrainError, match="--resume"):
        train.run("fan.zarr", folder, **OPTIONS, **more)
    with monkeypatch.context() as patch:
        at_step(patch, 2, lambda: signal.raise_signal(signal.SIGINT))
        stopped = train.run("fan.zarr", resume=True, **OPTIONS, **more)
    assert (stopped.folder, stopped.metrics["stopped"], stopped.auc is None) == (folder, "Ctrl-C", False)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert train.run("fan.zarr", folder, resume=True, **OPTIONS, **more).metrics["stopped"] is None
    assert outcome(folder) == outcome("whole")


def test_max_time_keeps_a_model_and_evaluates_it(shell):
    vectors(frames=(12,))
    ran = shell("train run --store fan.zarr --paper --max-time 0.001 --out run")
    assert (ran.code, "mean" in ran.out, "--resume --out run" in ran.err) == (0, True, True)
    assert len(rows("run/losses.csv")) == 2
    assert len(train.score("run", "fan.zarr").verdicts) == 240


def test_resume_refuses_other_options_or_data_and_leaves_a_finished_run_alone():
    vectors()
    result = train.run("fan.zarr", "run", **OPTIONS)
    before = files("run")
    assert train.run("fan.zarr", "run", resume=True, **OPTIONS) == result
    with pytest.raises(TrainError, match="seed 0, not 1"):
        train.run("fan.zarr", "run", resume=True, seed=1, **OPTIONS)
    vectors(seed=1)
    with pytest.raises(TrainError, match="other clips"):
        train.run("fan.zarr", "run", resume=True, **OPTIONS)
    assert files("run") == before


def test_two_runs_never_share_a_folder():
    with claim("run", "", {}, resume=False), pytest.raises(TrainError, match="Another run"):  # noqa: SIM117
        with claim("run", "", {}, resume=True):
            pass


def test_a_diverged_loss_is_named_and_leaves_no_folder(shell):
    featstore.from_arrays("fan.zarr", "own", np.random.default_rng(0).random((20, 4)) * 1e30)
    ran = shell("train run --store fan.zarr --paper --out run")
    assert (ran.code, "diverged" in ran.err, Path("run").exists()) == (1, True, False)
