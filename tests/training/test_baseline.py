"""The baseline: screening, operating states, and telling the recorder from the machine."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import soxr

import featstore
import train
from bench import plant
from tests.support import SR, write
from tests.training.conftest import rows
from train.baseline import takes

pytestmark = pytest.mark.usefixtures("no_report")


def machine(seed, speed=1.0, fault=0.0, seconds=1.0):
    """Synthetic: three harmonics over noise. A fault is a whine at 3 kHz."""
    rng, time = np.random.default_rng(seed), np.arange(round(seconds * SR)) / SR
    tones = sum(
        rng.uniform(0.9, 1.1) / k * np.sin(2 * np.pi * (310 * speed * k * time + rng.random())) for k in (1, 2, 5)
    )
    return (0.05 * (tones + fault * np.sin(2 * np.pi * 3000 * time)) + 0.005 * rng.standard_normal(len(time))).astype(
        "f"
    )


def room(seed):
    return (5e-4 * np.random.default_rng(seed).standard_normal(SR)).astype("f")


def fit(clips, model="signature", **options):
    for number, y in enumerate(clips):
        write(f"pump/{number}.wav", y)
    featstore.build("pump", device="cpu")
    return train.load(train.run("pump.zarr", "run", model=model, **options).folder)


def statuses(monitor, clips, sr=SR):
    return Counter(verdict.status for y in clips for verdict in monitor.samples(y, sr))


def left_out():
    header, *table = rows("run/baseline.csv")
    assert header[:5] == ["name", "id", "score", "state", "used"]
    return {row[0]: row[3] for row in table if row[4] == "0"}


@pytest.fixture(scope="module")
def healthy():
    return [machine(1000 + seed) for seed in range(40)]


@pytest.fixture(scope="module")
def faulty():
    return [machine(2000 + seed, fault=0.1) for seed in range(10)]


@pytest.mark.parametrize(
    ("odd", "state"),
    [(machine(0, fault=0.1), "running"), (room(0), "off"), (machine(0)[:700], ""), (machine(0, seconds=28), "")],
    ids=["faulty", "stopped", "stub", "long"],
)
def test_one_odd_clip_is_named_and_changes_nothing(odd, state, healthy, faulty, caplog):
    monitor = fit([odd, *map(machine, range(1, 30))])
    assert (left_out(), ": 0.wav" in caplog.text, monitor.model.lengths) == ({"0.wav": state}, True, (1, 1, 1))
    assert statuses(monitor, faulty) == {"anomalous": 10}
    assert statuses(monitor, healthy)["normal"] >= 36


def test_twins_of_the_training_clips_do_not_tighten_the_threshold(healthy):
    clips = list(map(machine, range(30)))
    monitor = fit([*clips, *(1.05 * y for y in clips)])
    assert statuses(monitor, healthy)["normal"] >= 36


def test_clips_of_one_take_do_not_test_each_other():
    rng = np.random.default_rng(0)
    values = np.repeat(rng.standard_normal((4, 24)), 15, 0) + 0.5 * rng.standard_normal((60, 24))
    assert takes.find(values[:60].astype("f")) == [slice(start, start + 15) for start in range(0, 60, 15)]
    assert takes.find(rng.permutation(values[:60].astype("f"))) == []


def test_a_codec_that_the_training_audio_had_too_is_not_undone(real):
    training, healthy, _ = plant.gear(real)
    store = featstore.build(plant.recorded(training[::2], Path("gear"), "Opus, 32 kbit/s"), features="logmel")
    monitor = train.load(train.run(store.stores[0].path, model="signature").folder)
    verdicts = list(monitor.files(plant.recorded(healthy[::3], Path("new"), "Opus, 32 kbit/s")))
    assert np.median([verdict.level for verdict in verdicts]) < 0.3


def test_trusted_clips_stay_however_odd(faulty):
    monitor = fit([*faulty[:3], *map(machine, range(40))], trust="[012].wav")
    assert (left_out(), statuses(monitor, faulty[3:])["normal"] > 3) == ({}, True)


def test_a_pattern_that_vouches_for_nothing_is_reported(caplog):
    fit(map(machine, range(5)), trust=["pump/*", "1.*"])
    assert ("'pump/*' matches no training clip" in caplog.text, "'1.*'" in caplog.text) == (True, False)


def test_a_short_run_of_faulty_clips_makes_no_state(faulty):
    monitor = fit([*map(machine, range(60)), *faulty[:5]])
    assert {f"{number}.wav" for number in range(60, 65)} <= set(left_out())
    assert statuses(monitor, faulty[5:]) == {"anomalous": 5}


def test_a_few_very_loud_clips_do_not_make_the_rest_a_stop(faulty):
    monitor = fit([machine(seed) * (0.1 if seed < 35 else 1) for seed in range(43)])
    assert left_out() == {f"{number}.wav": "" for number in range(35, 43)}
    assert statuses(monitor, [y * 0.1 for y in faulty]) == {"anomalous": 10}


def test_a_much_lower_gain_is_no_stop(healthy, faulty):
    monitor = fit(map(machine, range(40)))
    assert statuses(monitor, [y * 0.1 for y in faulty]) == {"anomalous": 10}
    assert set(statuses(monitor, [y * 0.1 for y in healthy])) <= {"recorder-changed", "anomalous"}


def test_one_recording_of_just_over_a_minute_gets_a_threshold(caplog):
    monitor = fit([machine(0, seconds=70)])
    assert [limit.false_alarm for limit in monitor.model.thresholds.values()] == [0.05]
    assert "only an estimate" in caplog.text


def test_dcases_target_domain_stays(faulty):
    for number in range(63):
        domain, y = ("target", faulty[number]) if number < 3 else ("source", machine(number))
        write(f"data/fan/train/section_00_{domain}_train_normal_{number:04d}_x.wav", y)
    featstore.build("data", features="logmel")
    train.run("fan.zarr", "run", model="signature")
    assert [name for name in left_out() if "target" in name] == []


def test_the_papers_protocol_learns_every_clip_as_it_is(faulty):
    monitor = fit([faulty[0], room(0), *map(machine, range(30))], "fc-unet", paper=True, epochs=1)
    assert (left_out(), statuses(monitor, [room(1)])["off"]) == ({}, 0)


@pytest.mark.parametrize(("model", "options"), [("signature", {}), ("fc-unet", {"epochs": 40})])
def test_each_speed_is_a_state_and_a_stop_is_neither_healthy_nor_a_fault(model, options, healthy, faulty):
    slow = [machine(seed, 0.6) * 0.3 for seed in range(100, 160)]
    monitor = fit([*map(machine, range(40)), *map(room, range(8)), *slow[:20]], model, **options)
    states = [row[3] for row in rows("run/baseline.csv")[1:]]
    assert states == ["running 1"] * 40 + ["off"] * 8 + ["running 2"] * 20
    assert statuses(monitor, healthy + slow[20:])["normal"] >= 72
    assert statuses(monitor, faulty + [machine(seed, 0.6, 0.1) * 0.3 for seed in range(10)]) == {"anomalous": 20}
    verdicts = monitor.samples(np.concatenate([room(seed) for seed in range(50, 60)]), SR)
    assert {(v.status, v.anomalous, v.event_start) for v in verdicts} == {("off", True, None)}


def test_a_stop_is_known_without_one_in_the_baseline_but_half_a_clip_is_no_stop():
    monitor = fit(map(machine, range(20)))
    half = np.concatenate([machine(99)[: SR // 2], np.zeros(SR // 2, "f")])
    assert (statuses(monitor, [room(0)]), statuses(monitor, [half])) == ({"off": 1}, {"anomalous": 1})


@pytest.mark.parametrize(("model", "options"), [("signature", {}), ("fc-unet", {"epochs": 40})])
def test_the_recorder_is_told_from_the_machine(model, options, healthy, faulty):
    monitor = fit(map(machine, range(40)), model, **options)
    changes = {
        "normal": [
            lambda y: y * 1.41,
            lambda y: y * 0.8,
            lambda y: soxr.resample(soxr.resample(y, SR, 48_000), 48_000, SR),
        ],
        "everything is 9 dB louder": [lambda y: y * 2.82],
        "nothing above 3.": [lambda y: soxr.resample(soxr.resample(y, SR, 8000), 8000, SR)],
    }
    for expected, change in ((expected, change) for expected, own in changes.items() for change in own):
        verdicts = [monitor.samples(change(y), SR)[0] for y in healthy[:20]]
        status, words = ("normal", "") if expected == "normal" else ("recorder-changed", expected)
        assert sum(v.status == status and words in v.remark and not v.where for v in verdicts) >= 18, expected
        assert statuses(monitor, map(change, faulty)) == {"anomalous": 10}, expected


def test_a_new_sound_in_a_band_that_a_codec_would_drop_is_a_fault(healthy):
    monitor = fit(map(machine, range(30)))
    whine = 0.01 * np.sin(2 * np.pi * 7000 * np.arange(SR) / SR)
    (verdict,) = monitor.files(write("new.mp3", healthy[0] + whine))
    assert (verdict.status, verdict.where[0].low_hz < 7000 < verdict.where[0].high_hz) == ("anomalous", True)


@pytest.mark.parametrize("feature", ["mixed", "logmel"])
def test_the_onnx_file_knows_the_states_and_tolerates_a_gain(feature, healthy, faulty):
    slow = [machine(seed, 0.6) for seed in range(100, 114)]
    monitor = fit([*map(machine, range(14)), *slow[:10]], "fc-unet", feature=feature, epochs=4)
    clips = [*healthy[:3], *slow[10:], *(y * 1.3 for y in healthy[:3]), *faulty[:3]]
    verdicts = [monitor.samples(y, SR)[0] for y in clips]
    session = pytest.importorskip("onnxruntime").InferenceSession(train.export("run"))
    scores, alarms = session.run(None, {"features": featstore.extract(np.stack(clips), SR, feature).numpy()})
    np.testing.assert_allclose(scores, [verdict.score for verdict in verdicts], rtol=5e-3)
    assert (alarms.tolist(), len(monitor.model.shifts)) == ([verdict.anomalous for verdict in verdicts], 2)


def test_a_network_on_20_clips_keeps_its_false_alarm_rate():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((2400, 3)) @ rng.standard_normal((3, 24)) + 0.3 * rng.standard_normal((2400, 24))
    ids, splits = list("abcd") * 600, ["train"] * 80 + ["test"] * 2320
    featstore.from_arrays("fan.zarr", "own", values, ids=ids, splits=splits)
    result = train.run("fan.zarr", epochs=40)
    assert 0.02 < sum(each.false_alarms for each in result.ids) / 2320 < 0.1


def test_real_gear_with_a_spoilt_baseline_and_other_recorders(real):
    training, healthy, faulty = plant.gear(real)
    spoilt = training[:80] + plant.standing_still(15) + faulty[-1:] + training[95:]
    monitor = train.load(plant.fit(spoilt, Path("plant"), "signature"))
    for recorder in ("the same recorder", "48 kHz", "MP3", "Ogg", "AAC", "gain +3 dB"):
        good = plant.shares(monitor, plant.recorded(healthy, Path(recorder, "healthy"), recorder))
        bad = plant.shares(monitor, plant.recorded(faulty[:-1:5], Path(recorder, "faulty"), recorder))
        assert (good["normal"] >= 0.9, bad["anomalous"]) == (True, 1), (recorder, good, bad)
