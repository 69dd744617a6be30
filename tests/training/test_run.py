import csv
import json
import logging
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import featstore
import train
from tests.support import SR, build, sound, write, write_many
from train import TrainError, fitting
from train.detectors import MODELS, Options, detector_class
from train.selection import choose_feature, select

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.reader(file))


def vectors(location="fan.zarr", faults=3.0, frames=()):
    """Normal clips lie on a plane, and anomalies off it."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((240, *frames, 2)) @ rng.standard_normal((2, 12)) + 50
    values[220:] += faults * rng.standard_normal((20, *frames, 12))
    labels, splits = [0] * 220 + [1] * 20, ["train"] * 200 + ["test"] * 40
    return featstore.from_arrays(location, "own", values, ids=["id_00", "id_02"] * 120, labels=labels, splits=splits)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("frames", [(), (7,)])
def test_a_run_learns_and_its_saved_weights_give_its_scores(model, frames, device):
    store = vectors(frames=frames)
    result = train.run("fan.zarr", "run", model=model, epochs=40, device=device)
    assert result.auc > 0.95
    settings = json.loads(Path("run/settings.json").read_text())
    detector = detector_class(settings["model"])(Options(**settings["options"]), "cpu")
    detector.load(Path("run"))
    clips = store.clips(id="id_00", split="test")
    names, scores = zip(*rows("run/anomaly_score_fan_id_00.csv"), strict=True)
    assert list(names) == [clip.path for clip in clips]
    np.testing.assert_allclose(detector.score(store, clips), np.array(scores, float), rtol=1e-3)
    decisions = [
        [name, str(int(float(s) > settings["thresholds"]["id_00"]))] for name, s in zip(names, scores, strict=True)
    ]
    assert rows("run/decision_result_fan_id_00.csv") == decisions
    assert rows("run/result.csv") == [
        ["fan"],
        ["id", "AUC", "pAUC"],
        *([unit.id[3:], str(unit.auc), str(unit.pauc)] for unit in result.ids),
        ["Average", str(result.auc), str(result.pauc)],
        [],
    ]


def test_the_seed_decides_the_run_and_test_clips_have_no_say():
    vectors("a.zarr")
    vectors("b.zarr", faults=9)
    state = torch.get_rng_state()
    for store, out, seed in (("a.zarr", "a", 1), ("b.zarr", "b", 1), ("a.zarr", "c", 2)):
        train.run(store, out, epochs=3, seed=seed, device="cpu")
    weights = {out: Path(out, "weights.safetensors").read_bytes() for out in "abc"}
    assert weights["a"] == weights["b"] != weights["c"]
    assert len({str(json.loads(Path(out, "settings.json").read_text())["thresholds"]) for out in "ab"}) == 1
    assert torch.equal(torch.get_rng_state(), state)


def test_only_the_default_standardises():
    vectors()
    for paper in (False, True):
        train.run("fan.zarr", str(paper), paper=paper, epochs=1)
    assert load_file("False/weights.safetensors")["mean"].mean() == pytest.approx(50, abs=0.5)
    paper = load_file("True/weights.safetensors")
    assert (paper["mean"].tolist(), paper["scale"].tolist()) == ([0] * 12, [1] * 12)


def test_lagging_batch_statistics_do_not_stop_an_unscaled_run_early():
    vectors()
    train.run("fan.zarr", "run", paper=True, epochs=80, device="cpu")
    _, loss, validation_loss, _ = map(float, rows("run/losses.csv")[80])
    assert validation_loss == pytest.approx(loss, rel=0.1)


def test_the_schedule_halves_the_rate_stops_and_keeps_the_best(monkeypatch):
    vectors()
    losses, weights = iter([3, 2, *[2] * 35, 1, *[5] * 99]), []

    def scripted(network, _):
        weights.append(network.network.output.weight.detach().clone())
        return next(losses)

    monkeypatch.setattr(fitting, "_mean_error", scripted)
    train.run("fan.zarr", "run", paper=True, device="cpu")
    assert [float(row[3]) for row in rows("run/losses.csv")[1:]] == [1e-3] * 32 + [5e-4] * 36 + [2.5e-4] * 20
    assert torch.equal(load_file("run/weights.safetensors")["network.output.weight"], weights[37])


def test_without_anomalies_it_trains_and_says_so(shell):
    write("pump/long.wav", sound(0, 130))
    build()
    ran = shell("train run --store pump.zarr --epochs 1 --out run")
    assert (ran.code, "nothing to evaluate" in ran.out) == (0, True)
    assert "auc" not in json.loads(Path("run/metrics.json").read_text())
    assert "already holds a run" in shell("train run --store pump.zarr --out run").err


def test_dcase_names_unlabelled_clips_and_several_snrs():
    for number in range(4):
        write(f"dcase/fan/train/normal_id_00_{number}.wav")
        for level in ("-6dB", "0dB"):
            write(f"mimii/{level}/pump/id_00/{'normal' if number else 'abnormal'}/{number}.wav")
    write("dcase/fan/test/id_00_7.wav")
    build("dcase")
    build("mimii")
    train.run("fan.zarr", "fan", epochs=1)
    train.run("pump.zarr", "pump", epochs=1)
    assert [row[0] for row in rows("fan/anomaly_score_fan_id_00.csv")] == ["id_00_7.wav"]
    assert rows("pump/anomaly_score_pump_id_00_-6dB.csv")[0][0] == "-6dB/pump/id_00/abnormal/0.wav"
    assert [row[0] for row in rows("pump/result.csv")[2:-1]] == ["00_-6dB", "00_0dB", "Average"]


def test_names_stay_text_and_silence_is_never_normal():
    write_many("pump/train", 4)
    for name in ("=1+1.wav", "-2+cmd.wav"):
        write(f"pump/{name}", np.zeros(SR))
    build()
    train.run("pump.zarr", "run", epochs=1)
    assert rows("run/decision_result_pump_id_00.csv") == [["'-2+cmd.wav", "1"], ["'=1+1.wav", "1"]]


def test_groups_copies_and_faults_stay_out_of_the_fitted_clips():
    for take in range(10):
        for part in range(3):
            write(f"pump/train/ok/{take}_{part}.wav")
    write("pump/train/bad/90_0.wav")
    write("pump/test/ok/91_0.wav", sound(Path("pump/train/ok/0_0.wav")))
    build(group=r"(\d+)_")
    fit, validation, test = select(featstore.open("pump.zarr"), "logmel", 0)
    assert (len(fit) + len(validation), len(test), len({clip.group for clip in validation})) == (29, 1, 1)
    assert not {clip.group for clip in fit} & {clip.group for clip in validation}
    assert {clip.label for clip in fit + validation} == {"normal"}


@pytest.mark.parametrize("seed", range(4))
def test_every_id_is_fitted_even_if_its_only_group_is_shared(seed):
    ids, groups = ["a"] * 4 + ["b"] * 8, ["mon"] * 8 + ["tue"] * 4
    store = featstore.from_arrays("fan.zarr", "own", np.eye(12), ids=ids, groups=groups)
    assert {clip.id for clip in select(store, "own", seed).fit} == {"a", "b"}


def test_one_recording_validates_on_its_end():
    write("pump/a.wav", sound(0, 20))
    build(window=1)
    assert [clip.start for clip in select(featstore.open("pump.zarr"), "logmel", 0).validation] == [18, 19]


def test_too_little_data_leaves_no_folder():
    write_many("pump", 2)
    build()
    with pytest.raises(TrainError, match="2 normal training clips"):
        train.run("pump.zarr")
    assert not Path("runs").exists()


@pytest.mark.parametrize(("source", "expected"), [("fan", "mixed"), ("pump", "mixed"), ("valve", "logmel")])
def test_an_unknown_machine_gets_its_feature_from_the_training_clips(real, source, expected, caplog):
    featstore.build(real / f"mimii/-6dB_{source}/{source}", dataset="folder", machine="unknown")
    caplog.set_level(logging.INFO, "train")
    assert train.run("unknown.zarr", epochs=1).feature == expected
    assert f"'{expected}' (the training clips" in caplog.text


@pytest.mark.parametrize(("machine", "expected"), [("ToyCar", "mixed"), ("slider", "logmel")])
def test_the_papers_choice(machine, expected):
    write(f"{machine}/a.wav")
    featstore.build(machine)
    assert choose_feature(featstore.open(f"{machine}.zarr"), paper=False)[0] == expected
