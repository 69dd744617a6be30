"""``train run`` and ``train eval`` with one store."""

import json
import logging
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import featstore
import train
from featstore.internal.devices import full_precision
from tests.support import SR, build, sound, write, write_many
from tests.training.conftest import DEVICES, NETWORKS, by_id, rows, vectors
from train import TrainError
from train.baseline.selection import hold_out, select
from train.clips.provenance import overlaps, stretches
from train.clips.source import Source
from train.detectors import Detector, Fit
from train.models import DETECTORS, detector_class
from train.neural.trials import Trials

pytestmark = pytest.mark.usefixtures("no_report")
ONE_NETWORK = {"false_alarm": 0.3}  # a few validation clips then set the thresholds, with no further networks


class Distance(Detector):
    """The least that a detector can be."""

    def __init__(self, recipe, centre):
        self.recipe, self.centre = recipe, centre

    @classmethod
    def fit(cls, job):
        self = cls(job.source.recipe, np.mean(list(job.source.read(job.clips[20:])), 0))
        return [Fit(self, self.score_clips(job.source, job.clips[:20], job.states), [])]

    def score(self, values, ids):
        return np.array([np.square(value - self.centre).mean() for value in values], float)

    def weights(self):
        return {"centre": self.centre}

    @classmethod
    def load(cls, weights, recipe, options):
        return cls(recipe, weights["centre"])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("model", "frames"), [*((model, (18,)) for model in DETECTORS), ("fc-unet", ()), ("signature", ()), ("arcface", ())]
)
def test_a_runs_saved_weights_give_its_scores_and_files(model, frames, device):
    store = vectors(frames=frames)
    epochs = {"epochs": 5 if frames else 40} if "epochs" in detector_class(model).options else {}
    folds = ONE_NETWORK if model in NETWORKS and model != "fc-unet" else {}  # the networks share that code
    with full_precision():  # to compare with the CPU
        result = train.run("fan.zarr", "run", model=model, trials=2, device=device, **epochs, **folds)
    assert result.auc > 0.95
    names, scores = zip(*rows("run/anomaly_score_fan_id_00.csv"), strict=True)
    assert list(names) == [clip.path for clip in store.clips(id="id_00", split="test")]
    verdicts = {verdict.path: verdict for verdict in train.score("run", "fan.zarr", device="cpu").verdicts}
    np.testing.assert_allclose([verdicts[name].score for name in names], np.array(scores, float), 1e-3, 1e-3)
    assert rows("run/decision_result_fan_id_00.csv") == [[name, str(int(verdicts[name].anomalous))] for name in names]
    assert all(bool(verdict.where) == verdict.anomalous for verdict in verdicts.values())
    if model == "signature":  # it is deterministic
        assert not {"trials", "auc_std"} & result.metrics.keys()
    else:
        trials = result.metrics["trials"]
        assert result.auc == pytest.approx(np.mean([trial["auc"] for trial in trials]))
        assert result.metrics["pauc_std"] == pytest.approx(np.std([trial["pauc"] for trial in trials], ddof=1))
    table = rows("run/result.csv")
    assert (table[:2], [row[0] for row in table[2:5]]) == ([["fan"], ["id", "AUC", "pAUC"]], ["00", "02", "Average"])
    np.testing.assert_allclose(np.array(table[2:4])[:, 1:].astype(float).mean(0), [result.auc, result.pauc])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("model", "trials"), [*((model, 1) for model in NETWORKS if model != "ae-mahalanobis"), ("fc-unet", 2)]
)
def test_a_network_learns(model, trials, device):
    """The frames are standardised, so the validation loss is 1 or more until a network has learnt the waves."""
    rng = np.random.default_rng(0)
    phases = 0.4 * np.arange(32)[:, None] + rng.uniform(0, 7, (60, 1, 1))
    waves = np.sin(phases + rng.uniform(0, 7, 8)) + 0.05 * rng.standard_normal((60, 32, 8))
    featstore.from_arrays("fan.zarr", "own", waves)
    train.run("fan.zarr", "run", model=model, epochs=20, trials=trials, device=device, **ONE_NETWORK)
    assert [float(row[2]) < 0.3 for row in rows("run/losses.csv")[-trials:]] == [True] * trials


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


@pytest.mark.parametrize("model", ["fc-unet", "ae"])
def test_only_the_default_scales(model):
    vectors()
    for paper in (False, True):
        train.run("fan.zarr", str(paper), model=model, paper=paper, epochs=1)
    assert load_file("False/weights.safetensors")["scaling.centres"].mean() == pytest.approx(50, abs=0.5)
    paper = load_file("True/weights.safetensors")
    assert (paper["scaling.centres"].any(), paper["scaling.scale"].tolist()) == (False, [1] * 12)


def test_the_baseline_runs_100_epochs_at_one_rate():
    vectors()
    train.run("fan.zarr", "run", model="ae", paper=True)
    assert [float(row[3]) for row in rows("run/losses.csv")[1:]] == [1e-3] * 100


def test_lagging_batch_statistics_do_not_stop_an_unscaled_run_early():
    vectors()
    train.run("fan.zarr", "run", paper=True, epochs=80, device="cpu")
    _, loss, validation_loss, *_ = map(float, rows("run/losses.csv")[80])
    assert validation_loss == pytest.approx(loss, rel=0.1)


def test_each_trial_halves_its_own_rate_stops_and_keeps_its_best(monkeypatch):
    vectors()
    losses, weights = zip([3.0, 2, *[2] * 35, 1, *[5] * 99], [1.0] * 99, strict=False), []

    def scripted(trials, *_):
        weights.append(trials.weights[0, -12:].cpu().numpy().copy())
        return torch.tensor(next(losses))

    monkeypatch.setattr(Trials, "held_out_loss", scripted)
    train.run("fan.zarr", "run", paper=True, trials=2, device="cpu")
    rates = [[float(row[3]) for row in rows("run/losses.csv") if row[4] == trial] for trial in "12"]
    assert rates == [[1e-3] * 32 + [5e-4] * 36 + [2.5e-4] * 20, [1e-3] * 31 + [5e-4] * 20]
    np.testing.assert_array_equal(load_file("run/weights.safetensors")["network.output.bias"], weights[37])


def test_a_streamed_run_matches_the_loss_of_one_in_memory():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((240, 30, 2)) @ rng.standard_normal((2, 12)) + rng.standard_normal((6, 1, 12)).repeat(
        40, 0
    )
    featstore.from_arrays("fan.zarr", "own", values, ids=np.arange(6).repeat(40))
    for out, memory in (("held", 100), ("streamed", 0.2)):
        train.run("fan.zarr", out, model="ae", epochs=8, memory=memory, **ONE_NETWORK)
    held, streamed = (np.array(rows(f"{out}/losses.csv")[-1][1:3], float) for out in ("held", "streamed"))
    assert held.tolist() != streamed.tolist()
    np.testing.assert_allclose(streamed, held, rtol=0.15)


def test_eval_repeats_the_run_and_leaves_out_what_it_was_fitted_on(shell):
    store = vectors()
    result = train.run("fan.zarr", "run", model="signature")
    assert json.loads(shell("train eval run --json").out)["ids"] == result.metrics["ids"]
    clips = store.clips()[::-1]
    values, ids, labels = list(store.read_many(clips, "own")), [c.id for c in clips], [c.label for c in clips]
    featstore.from_arrays("other.zarr", "own", values, ids=ids, labels=labels, splits="test")
    ran = shell("train eval run --store other.zarr --json")
    assert (json.loads(ran.out)["auc"], "Leaving out 200 clips" in ran.err) == (result.auc, True)
    featstore.from_arrays("new.zarr", "own", np.array(values) + 1e-3, ids="id_09", labels=labels, splits="test")
    (unknown,) = train.evaluate("run", "new.zarr").ids
    assert (unknown.threshold, unknown.false_alarms, unknown.auc > 0.9) == (None, 220, True)
    featstore.from_arrays("narrow.zarr", "own", np.eye(3))
    assert "vectors of 12 values" in shell("train eval run --store narrow.zarr").err


def test_eval_knows_the_training_audio_however_it_is_cut_or_named(shell):
    write("pump/a.wav", sound(0, 8))
    build(window=1)
    train.run("pump.zarr", "run", model="signature")
    write("copy/pump/renamed.wav", sound(0, 8))
    build("copy/pump", "other", window=0.9)
    ran = shell("train eval run --store other/pump.zarr")
    assert (ran.code, "no clips to test that the run was not fitted on" in ran.err) == (1, True)
    write("copy/pump/b.wav", sound(1, 2.7))
    build("copy/pump", "other")
    assert train.evaluate("run", "other/pump.zarr").ids[0].normals == 3


def test_a_run_that_knows_only_names_and_stamps_still_knows_its_audio():
    write("pump/a.wav", sound(0, 8))
    build(window=1)
    known = stretches([clip._replace(source=None) for clip in featstore.open("pump.zarr").clips()[:4]])
    build(out="other", window=1.5)
    assert [overlaps(clip, known) for clip in featstore.open("other/pump.zarr").clips()] == [True] * 3 + [False] * 2


def test_arrays_that_are_copies_stay_out_of_training(caplog):
    values = np.random.default_rng(0).standard_normal((20, 4))[[*range(20), 0, 1, *range(15, 20)]]
    store = featstore.from_arrays("fan.zarr", "own", values, splits=["train"] * 22 + ["test"] * 5)
    assert sorted(int(clip.path) for clip in select(Source(store, "own"))[0]) == list(range(15))
    assert "5 training clips that are copies of test clips" in caplog.text


def test_a_rate_below_that_of_the_training_files_is_unreadable():
    for number in range(4):
        write(f"pump/{number}.wav", sr=48_000)
    build(sr=SR)
    monitor = train.load(train.run("pump.zarr", model="signature").folder)
    verdicts = [monitor.samples(sound(0, sr=sr), sr)[0] for sr in (8000, SR, 44_100)]
    assert [verdict.status == "unreadable" for verdict in verdicts] == [True, False, False]


def test_a_detector_needs_only_to_fit_score_save_and_load(monkeypatch):
    monkeypatch.setitem(DETECTORS, "distance", f"{__name__}:Distance")
    vectors(frames=(6,))
    assert train.run("fan.zarr", "run", model="distance").auc > 0.9
    assert all(verdict.where for verdict in train.score("run", "fan.zarr").verdicts if verdict.anomalous)
    with pytest.raises(featstore.UsageError, match="no ONNX form"):
        train.export("run")


def test_a_store_of_other_parameters_is_refused():
    write_many("pump", 4)
    build()
    build(out="other", params={"logmel": {"hop_length": 256}})
    train.run("pump.zarr", "run", model="signature")
    for call in (train.evaluate, train.score):
        with pytest.raises(TrainError, match=r"--set logmel\.hop_length=512"):
            call("run", "other/pump.zarr")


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
    write("pump/train/ok/92_0.wav", np.zeros(SR))
    write("pump/train/ok/93_0.wav", sound(Path("pump/train/ok/1_0.wav")))
    build()
    training, test = select(Source(featstore.open("pump.zarr"), "logmel"))
    fit, validation = hold_out(training, by_id(training), 0)
    assert (len(fit) + len(validation), len(test), len({clip.group for clip in validation})) == (29, 2, 1)
    assert not {clip.group for clip in fit} & {clip.group for clip in validation}
    assert {clip.label for clip in fit + validation} == {"normal"}


@pytest.mark.parametrize("seed", range(4))
def test_every_id_is_fitted_even_if_its_only_group_is_shared(seed):
    ids, groups = ["a"] * 4 + ["b"] * 8, ["mon"] * 8 + ["tue"] * 4
    store = featstore.from_arrays("fan.zarr", "own", np.eye(12), ids=ids, groups=groups)
    assert {clip.id for clip in hold_out(store.clips(), by_id(store.clips()), seed)[0]} == {"a", "b"}


def test_one_recording_validates_on_its_end():
    write("pump/a.wav", sound(0, 20))
    build(window=1)
    clips = featstore.open("pump.zarr").clips()
    assert [clip.start for clip in hold_out(clips, by_id(clips), 0)[1]] == [18, 19]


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
    assert detector_class("fc-unet").choose_feature(featstore.open(f"{machine}.zarr"), paper=False)[0] == expected
