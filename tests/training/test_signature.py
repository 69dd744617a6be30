"""What the signature detector promises, on synthetic vectors. Its accuracy is measured in bench/."""

import numpy as np
import pytest

import featstore
import train
from featstore import Clip
from tests.training.conftest import by_id
from train.baseline.selection import blocks_of, folds_of
from train.clips.source import Source
from train.control import Control
from train.detectors import Job, signature
from train.options import Options

pytestmark = pytest.mark.usefixtures("no_report")


def fitted(values, domains=None):
    store = featstore.from_arrays(f"fan{len(values)}.zarr", "own", values)
    clips = [clip._replace(domain=d) for clip, d in zip(store.clips(), domains or [None] * len(values), strict=True)]
    return signature.Signature.fit(Job(Source(store, "own"), clips, by_id(clips), Options(), Control()))[0]


def alarms(fit, values):
    limit = np.quantile([score for _, score in fit.held_out], 0.95)
    return np.mean(fit.detector.score(np.float32(values), [0] * len(values)) > limit)


@pytest.mark.parametrize("width", [16, 600])
def test_new_normal_clips_raise_the_stated_share_of_alarms(width):
    values = np.random.default_rng(0).standard_normal((1500, width)) * np.geomspace(1e-3, 1e3, width)
    fit = fitted(values[:500])
    assert 0.02 < alarms(fit, values[500:]) < 0.08
    assert alarms(fit, values[500:600] * 3) > 0.9


def test_ten_target_clips_among_990_make_their_domain_normal(monkeypatch):
    monkeypatch.setattr(signature, "_BANK", 400)  # even when the bank has to be a sample
    rng = np.random.default_rng(0)
    mix = rng.standard_normal((3, 24))
    source, target = (rng.standard_normal((990, 3)) @ mix + 0.2 * rng.standard_normal((990, 24)) for _ in range(2))
    target += 3 * rng.standard_normal(24)
    assert alarms(fitted(source), target[10:]) == 1
    fit = fitted(np.vstack([source, target[:10]]), ["source"] * 990 + ["target"] * 10)
    assert alarms(fit, target[10:]) < 0.2
    assert alarms(fit, target[10:] + rng.standard_normal((980, 24))) > 0.9


@pytest.mark.parametrize("shape", [(3, 4), (3, 1, 4), (5, 2, 1), (5, 40, 20)])
def test_the_fewest_clips_constant_bins_and_absurd_values(shape, caplog):
    values = np.random.default_rng(0).standard_normal(shape)
    values[..., 1:2] = 7
    featstore.from_arrays("fan.zarr", "own", values)
    train.run("fan.zarr", "run", model="signature")
    assert "only an estimate" in caplog.text
    featstore.from_arrays("loud.zarr", "own", [values[0] * 1e4, values[0] * 1e36])
    assert [verdict.status for verdict in train.score("run", "loud.zarr").verdicts] == ["anomalous"] * 2


def test_folds_keep_groups_whole_and_cut_a_long_recording_into_stretches():
    grouped = [Clip("a", str(i), "normal", "train", str(i % 7)) for i in range(21)]
    windows = [Clip("b", "long", "normal", "train", "long", window=i) for i in range(20)]
    clips, states = grouped + windows, by_id(grouped + windows)
    folds = folds_of(clips, states, blocks_of(clips, states), 5).tolist()
    assert folds == [0, 0, 1, 2, 2, 3, 4] * 3 + [i // 4 for i in range(20)]
