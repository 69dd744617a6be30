"""``train update``, and events across files in ``train score``."""

import json
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest

import train
from bench import feedback
from featstore import UsageError
from tests.plant.conftest import sound
from tests.support import SR, files, write
from train import TrainError


def judged(name, letter, gain=1.0, sounds_like=None):
    monitor = train.load("run")
    clips = (gain * sound(letter, sounds_like or name, 9000 + seed) for seed in range(20))
    return [verdict for y in clips for verdict in monitor.samples(y, SR, name)]


def normal(*arguments, **options):
    return Counter(verdict.status for verdict in judged(*arguments, **options))["normal"]


def test_a_confirmed_mode_is_normal_and_faults_are_not(run, record, shell):
    others, before = judged("pump2", ".") + judged("pump2", "F"), judged("pump1", "N")
    assert normal("pump1", "N") == 0
    record("pump1", "N" * 20)
    assert shell("train update run plant").out == "Version 2 learnt 20 clips of pump1 as healthy.\n"
    assert (min(normal("pump1", "N"), normal("pump1", "N", 1.25), normal("pump1", ".")) >= 17) is True
    assert (normal("pump1", "F"), judged("pump2", ".") + judged("pump2", "F")) == (0, others)
    assert shell("train update run --undo").out == "Version 3 undid version 2.\n"
    assert (judged("pump1", "N"), len(shell("train update run --list").out.splitlines())) == (before, 3)
    assert shell("train update run --undo").code == 2


def test_a_confirmed_gain_is_no_longer_a_change_of_recorder(run):
    assert {verdict.status for verdict in judged("pump1", ".", 3)} >= {"recorder-changed"}
    train.update(run, [write(f"pump1/{seed}.wav", 3 * sound(".", "pump1", 300 + seed)) for seed in range(20)])
    assert (normal("pump1", ".", 3) >= 17, normal("pump1", "F", 3)) == (True, 0)


def test_a_few_unrelated_sounds_excuse_no_fault(run):
    odd = [sound(".", "other", 1), sound("N", "pump1", 2), sound(".", "pump2", 3)]
    train.update(run, [write(f"pump1/{number}.wav", y) for number, y in enumerate(odd)])
    assert [verdict.status for verdict in train.score(run, "pump1").verdicts] == ["normal"] * 3
    assert normal("pump1", "F") == 0


def test_replacing_and_adding_machines_leave_the_others_as_they_were(run, record):
    others = judged("pump2", ".") + judged("pump2", "F") + judged("pump2", "o")
    train.update(run, record("pump1", "N" * 30), replace=True)
    train.update(run, record("new", "." * 30), id="a new one")
    assert (train.load(run).ids, judged("pump2", ".") + judged("pump2", "F") + judged("pump2", "o")) == (
        ["a new one", "pump1", "pump2"],
        others,
    )
    assert (normal("pump1", "N") >= 17, normal("pump1", ".")) == (True, 0)
    assert (normal("a new one", ".") >= 17, normal("a new one", "F"), normal("a new one", "N")) == (True, 0, 0)
    train.update(run, record("new", "N" * 20), id="a new one")
    assert (normal("a new one", "N") >= 17, "kHz" in judged("a new one", "F")[0].remark) == (True, True)
    with pytest.raises(UsageError, match="Version 4 builds on version 3"):
        train.undo(run, 3)
    train.undo(run, 2)
    assert (normal("pump1", ".") >= 17, normal("a new one", "N") >= 17) == (True, True)


def test_a_refused_update_changes_nothing(run, fitted, record, shell):
    good, before = record("pump1", "NNN"), files(run)
    Path("plant/pump1/bad.wav").write_text("no audio")
    for paths, options, words in (
        ("plant", {}, "bad.wav cannot be decoded"),
        (record("pump9", ".."), {}, "does not name its ID"),
        (record("pump2", "oo"), {}, "stands still"),
        (record("pump2", "S"), {}, "None of these clips"),
        (good, {"replace": True}, "takes 5 clips or more"),
    ):
        with pytest.raises(TrainError, match=words):
            train.update(run, paths, **options)
    assert (shell("train update run --replace --id pump01", *good).code, files(run)) == (2, before)
    refused = shell("train update", fitted.parent / "network", *good)
    assert (refused.code, "repeat featstore build and train run" in refused.err) == (1, True)


def test_a_damaged_or_foreign_update_is_refused(run, fitted, record):
    train.update(run, record("pump1", "NNN"))
    shutil.copytree(run / "updates", Path(shutil.copytree(fitted.parent / "network", "other"), "updates"))
    path = run / "updates/00002.safetensors"
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    for folder in (run, "other"):
        with pytest.raises(TrainError, match=r"00002\.safetensors is damaged"):
            train.load(folder)


def test_feedback_on_real_machines_that_change_their_mode(real):
    found = dict(feedback.replays(real, Path(), "6dB")).values()
    assert max(each.before for each in found) == 100
    assert (max(each.after for each in found) < 10, max(each.confirmations for each in found) <= 4) == (True, True)


def test_events_run_across_each_machines_files(run, record, shell):
    faulty, healthy = record("pump1", "..FF.FF..."), record("pump2", "....F.....")
    mixed = [path for pair in zip(faulty[::-1], healthy, strict=True) for path in pair]
    scores = train.score(run, mixed, persist=3, report="report.html")
    (event,) = scores.events
    assert [verdict.path for verdict in scores.verdicts] == list(map(str, mixed))
    assert (event.path, event.last_path, event.alarms) == (str(faulty[2]), str(faulty[6]), 4)
    assert (event.started.timestamp(), event.ended.timestamp()) == (record.first + 120, record.first + 361)
    assert all(
        words in Path("report.html").read_text()
        for words in ("pump1: 10 recordings", "pump2: 10", "are on pump1.", event.times)
    )
    ran = shell("train score run plant --persist 3 --json --fail-on-event")
    marks = [json.loads(line)["event_start"] for line in ran.out.splitlines()]
    assert (ran.code, marks[:7]) == (3, [None] * 5 + [-180, -240])
    assert (
        shell("train score run plant --persist 3").code
        == shell("train score run plant/pump2 --fail-on-event").code
        == 0
    )


def test_files_without_a_date_go_by_their_modification_times(run):
    for name, letter, second in zip("abcdefg", "F..F..F", (1, 4, 5, 2, 6, 7, 3), strict=True):
        os.utime(write(f"pump1/{name}.wav", sound(letter, "pump1", 700 + second)), (600 * second,) * 2)
    marked = [verdict.event_start for verdict in train.score(run, "pump1", persist=3).verdicts if verdict.where]
    assert (marked[0], marked[-1]) == (None, -1200)


def test_an_ambiguous_date_gets_a_message(run, shell):
    write("pump1/03-01-2027_14-20-00.wav", sound(".", "pump1", 1))
    assert "--date-order" in shell("train score run pump1").err
    ran = shell("train score run pump1 --json --date-order dmy")
    assert (json.loads(ran.out)["recorded"][:19], "ambiguous" in ran.err) == ("2027-01-03T14:20:00", False)
