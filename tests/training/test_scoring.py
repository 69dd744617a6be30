"""``train score``, the reports and ``train export``, on synthetic hiss with faults at known places."""

import io
import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import soxr

import featstore
import train
from tests.pages import flaws_on_a_phone
from tests.support import SR, build, encoded, write
from tests.training.conftest import rows, vectors

pytestmark = pytest.mark.xdist_group("scoring")


def hiss(seed, seconds=1.0, fault=None):
    """A fault is a 3 kHz tone between two times."""
    time = np.arange(round(seconds * SR)) / SR
    y = 0.02 * np.random.default_rng(seed).standard_normal(len(time))
    y += 0.1 * np.sin(2 * np.pi * 3000 * time) * ((fault[0] <= time) & (time < fault[1])) if fault else 0
    return (np.round(y * 32768) / 32768).astype(np.float32)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Runs on channel 1 of two IDs, whose store and training audio are gone."""
    with chdir(top := tmp_path_factory.mktemp("runs")):
        for number in range(90):
            part = "train/ok" if number < 80 else "test/ok" if number < 86 else "test/bad"
            y = hiss(number, fault=(0.4, 0.6) if number >= 86 else None) * (1 + number % 2)
            write(f"pump/{('left', 'right')[number % 2]}/{part}/<b>{number}.wav", np.stack([0 * y, y], 1))
        build(channel=1, features="logmel,mixed")
        train.run("pump.zarr", "signature", model="signature")
        train.run("pump.zarr", "frames", feature="logmel", epochs=4)
        train.run("pump.zarr", "mixed", feature="mixed", epochs=30)
        shutil.rmtree("pump")
        shutil.move("pump.zarr", "moved.zarr")
    return top


def stereo(y):
    return np.stack([y[::-1] * 0.1, y], 1)


def lines(ran):
    return [json.loads(line) for line in ran.out.splitlines()]


@pytest.mark.parametrize("run", ["signature", "frames", "mixed"])
def test_a_file_gets_the_score_of_its_stored_clip_and_an_alarm_says_where(runs, run, shell):
    write("new/left/a.wav", stereo(hiss(86, fault=(0.4, 0.6))))
    (line,) = lines(shell("train score --json", runs / run, "new"))
    stored = dict(rows(runs / run / "anomaly_score_pump_left.csv"))["left/test/bad/<b>86.wav"]
    assert (line["id"], line["start"], line["end"], line["anomalous"]) == ("left", 0, 1, True)
    assert line["score"] == pytest.approx(float(stored), rel=1e-3)
    region = line["where"][0]
    assert 2600 < region["low_hz"] < 3000 < region["high_hz"] < 3400
    assert region["change_db"] > 0
    np.testing.assert_allclose(region["times"], [(0, 1) if run == "mixed" else (0.4, 0.6)], atol=0.1)


def test_what_cannot_be_judged_is_never_normal(runs, shell):
    write("left/1.wav", stereo(hiss(0)))
    write("left/2.wav", np.zeros((SR, 2)))
    Path("left/3.wav").write_bytes(b"RIFF")
    write("left/4.wav", stereo(hiss(0, 0.1)))
    write("left/5.wav", stereo(hiss(0)), sr=8000)
    write("left/6.wav", hiss(0))
    write("left/10.wav", soxr.resample(stereo(hiss(0)), SR, 48_000), sr=48_000)
    write("id_04/1.wav", stereo(hiss(0)))
    ran = shell("train score --json", runs / "signature", "left", "id_04", "gone.wav")
    found = [(line["status"], line["anomalous"]) for line in lines(ran)]
    expected = ["silent", "unreadable", "too-short", "unreadable", "unreadable"]
    assert found[:6] == [("normal", False), *((status, True) for status in expected)]
    assert (lines(ran)[6]["score"] is None, lines(ran)[6]["end"]) == (False, 1)
    assert (found[7:], ran.code) == ([("unknown-id", True), ("unreadable", True)], 1)
    assert shell("train score --id middle", runs / "signature", "left/1.wav")[:2] == (2, "")
    assert shell("train score --id left", runs / "signature", "id_04").code == 0


def test_a_long_recording_and_the_same_as_a_stream_give_one_event(runs, shell, monkeypatch):
    y = stereo(hiss(100, 40, fault=(20, 28)))
    write("long.wav", y)
    scores = train.score(runs / "signature", "long.wav", id="left")
    assert [(v.start, v.end) for v in scores.verdicts] == [(i, i + 1) for i in range(40)]
    ((start, end),) = [(event.start, event.end) for event in scores.events]
    assert (18 <= start <= 20, 28 <= end <= 30) == (True, True)
    assert "false events per hour" in shell("train score --id left", runs / "signature", "long.wav").out
    data = encoded(y)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data[:40] + b"\xff" * 4 + data[44:])))
    live = lines(shell("train score --id left --json", runs / "signature", "-"))
    assert [line["score"] for line in live] == pytest.approx([v.score for v in scores.verdicts], abs=1e-3)
    assert [line["event_start"] for line in live] == [v.event_start for v in scores.verdicts]


@pytest.mark.parametrize(
    ("seconds", "windows"), [(1.1, [(0, 1.1)]), (1.4, [(0, 1), (0.4, 1.4)]), (2.6, [(0, 1), (1, 2), (1.6, 2.6)])]
)
def test_every_window_has_about_the_training_length(runs, seconds, windows):
    monitor, y = train.load(runs / "signature"), stereo(hiss(100, seconds))
    verdicts = monitor.samples(y, SR, "left")
    assert [(verdict.start, verdict.end) for verdict in verdicts] == windows
    if seconds > 1.1:
        live = list(monitor.stream(io.BytesIO(encoded(y)), "left"))
        assert [(v.start, v.score) for v in live] == [(v.start, pytest.approx(v.score, abs=1e-3)) for v in verdicts]


def test_a_short_healthy_clip_is_not_called_anomalous(runs):
    monitor = train.load(runs / "signature")
    found = {monitor.samples(stereo(hiss(seed, 0.6)), SR, "left")[0].status for seed in range(100, 110)}
    assert "too-short" in found <= {"normal", "too-short"}


@pytest.mark.parametrize(("gain", "words"), [(9, "9 dB louder"), (-6, "6 dB quieter")])
def test_another_gain_is_put_down_to_the_recorder(runs, gain, words):
    (verdict,) = train.load(runs / "signature").samples(stereo(hiss(0) * 10 ** (gain / 20)), SR, "left")
    assert (verdict.status, verdict.where, f"everything is {words}" in verdict.remark) == ("recorder-changed", [], True)


@pytest.mark.parametrize("end", [0.42, 0.6])
def test_a_dip_in_level_is_named_with_its_size_and_time(runs, end):
    y = hiss(100)
    y[round(0.3 * SR) : round(end * SR)] /= 10
    region = train.load(runs / "signature").samples(stereo(y), SR, "left")[0].where[-1]
    assert (region.bins, region.change_db) == ((0, 128), pytest.approx(-20, rel=0.25))
    np.testing.assert_allclose(region.times, [(0.3, end)], atol=0.06)


def test_a_window_is_judged_before_the_stream_goes_on(runs):
    reader, writer = os.pipe()
    with ThreadPoolExecutor(1) as pool, os.fdopen(reader, "rb") as source, os.fdopen(writer, "wb", 0) as sink:
        first = pool.submit(next, train.load(runs / "signature").stream(source, "left"))
        sink.write(encoded(stereo(hiss(0, 5)))[: 44 + 4 * SR])
        assert first.result(60).end == 1
    (verdict,) = train.load(runs / "signature").stream(io.BytesIO(b"not audio, but text"), "left")
    assert (verdict.status, "WAV header" in verdict.problem) == ("unreadable", True)


@pytest.mark.skipif(not find_spec("playwright"), reason="needs playwright")
def test_the_reports_in_a_browser(runs, page):
    write("<i>long.wav", stereo(hiss(100, 20, fault=(5, 15))))
    train.score(runs / "frames", ["<i>long.wav", "gone.wav"], id="left", report="timeline.html")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    for path, pictures, texts in (
        (runs / "frames/report.html", 12, ["Caught 4 of 4 faulty clips", "AUC 100.00", "precision", "<b>8"]),
        (runs / "mixed/report.html", 0, ["left: Caught 2 of 2", "Where they differ"]),
        (Path("timeline.html").absolute(), 10, ["1 event.", "<i>long.wav", "kHz, all the time", "does not exist"]),
    ):
        page.goto(path.as_uri())
        assert (flaws_on_a_phone(page), page.locator("img").count() >= pictures) == ([], True)
        assert [text for text in texts if text not in page.inner_text("body")] == []
    assert len([url for url in asked if not url.startswith("data:")]) == 3


@pytest.mark.parametrize(("run", "feature"), [("frames", "logmel"), ("mixed", "mixed")])
def test_the_onnx_file_gives_the_runs_scores_and_decisions(runs, run, feature, shell):
    onnxruntime = pytest.importorskip("onnxruntime")
    assert shell("train export --out model.onnx", runs / run).out == "model.onnx\n"
    session, store = onnxruntime.InferenceSession("model.onnx"), featstore.open(runs / "moved.zarr")
    ids = json.loads(session.get_modelmeta().custom_metadata_map["ids"])
    values = np.stack(list(store.read_many(store.clips(id="right", split="test"), feature)))
    scores, alarms = session.run(None, {"features": values, "id": np.full(len(values), ids.index("right"))})
    np.testing.assert_allclose(scores, [float(s) for _, s in rows(runs / run / "anomaly_score_pump_right.csv")], 1e-3)
    assert alarms.tolist() == [alarm == "1" for _, alarm in rows(runs / run / "decision_result_pump_right.csv")]
    assert b"site-packages" not in Path("model.onnx").read_bytes()


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("train export signature", 2, "has no ONNX form"),
        ("train score signature -", 2, "It has left or right"),
        ("train score signature a.wav --report a.wav", 2, "ends in .html"),
        ("train score nowhere a.wav", 1, "no run in nowhere"),
        ("train classify signature --data_dir .", 1, "Use train score"),
        ("train eval signature", 1, "no store at"),
    ],
)
def test_mistakes_are_named(runs, line, code, message, shell, monkeypatch):
    monkeypatch.chdir(runs)
    ran = shell(line)
    assert (ran.code, message in ran.err) == (code, True), ran.err


def test_a_run_on_arrays_cannot_score_audio(shell, no_report):
    vectors()
    train.run("fan.zarr", "run", model="signature")
    assert "came from arrays" in shell("train score run", write("a.wav")).err
