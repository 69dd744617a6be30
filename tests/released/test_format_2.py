"""The stores, run folders, updates and histories that commit d8e4ae8 wrote open whole, and can be carried on."""

import json
import shutil
from datetime import datetime
from pathlib import Path

import pytest

import featstore
import train
from tests.released.test_format_1 import assert_values_unchanged
from tests.support import counts


@pytest.fixture
def expected(monkeypatch):
    monkeypatch.setattr("train.plant.watcher.SETTLED", 0.001)
    monkeypatch.setattr("train.plant.arrivals.SETTLED", 0.001)
    shutil.unpack_archive(Path(__file__).with_name("format-2.zip"))
    return json.loads(Path("expected.json").read_text())


def watched(run, folder, **options):
    return train.watch(f"runs/{run}", folder, once=True, persist=3, stale_after=1e9, **options)


def in_any_time_zone(machine):
    events = [each | {end: datetime.fromisoformat(each[end]) for end in ("start", "end")} for each in machine["events"]]
    return machine["id"], machine["state"], machine["trend"], machine["score"], events


def test_the_stores_open_whole_and_nothing_is_computed_again(expected):
    for name, clips in expected["clips"].items():
        found = featstore.open(f"{name}.zarr").clips()
        assert [{field: getattr(clip, field) for field in clips[0]} for clip in found] == clips
        assert_values_unchanged(name)
    assert (counts(featstore.build("pumps")), counts(featstore.build("gearbox"))) == ((0, 30, 0, 0), (0, 12, 0, 0))


@pytest.mark.parametrize(("run", "folder"), [("signature", "plant"), ("network", "pumps"), ("unnamed", "hall")])
def test_a_run_with_its_updates_gives_the_same_verdicts(expected, run, folder):
    found, wanted = train.score(f"runs/{run}", folder).verdicts, expected["verdicts"][run]
    assert [(v.path, v.id, v.threshold) for v in found] == [(v["path"], v["id"], v["threshold"]) for v in wanted]
    assert [v.score or 0 for v in found] == pytest.approx([v["score"] or 0 for v in wanted], rel=1e-3, abs=1e-3)


@pytest.mark.parametrize(("run", "folder"), [("signature", "plant"), ("unnamed", "hall")])
def test_a_history_keeps_its_states_events_and_labels(expected, run, folder):
    plant = watched(run, folder).as_dict()
    assert plant["scored"] == 0
    assert list(map(in_any_time_zone, plant["machines"])) == list(map(in_any_time_zone, expected["plants"][run]))


def test_unsent_messages_go_out_and_old_updates_can_be_undone(expected, webhook):
    assert list(map(str, train.versions("runs/signature"))) == expected["versions"]
    train.undo("runs/signature", 2)
    states = {each.id: each.state for each in watched("signature", "plant", notify=webhook.url).machines}
    assert (states["pump1"], sorted(webhook.titles[:2])) == ("alarm", ["pump1: alarm", "pump2: alarm"])
