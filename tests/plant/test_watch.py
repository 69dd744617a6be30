"""``train watch --once``: states, events, files as they really arrive, and notifications."""

import json
import os
import random
import shutil
import socketserver
import sqlite3
import threading
import time
from contextlib import closing, contextmanager
from datetime import datetime
from itertools import groupby
from pathlib import Path

import pytest

import featstore
import train
from bench import replay
from featstore import UsageError
from featstore.audio import decode
from tests.plant.conftest import sound
from tests.support import encoded, write
from tests.training.test_baseline import machine
from train import TrainError
from train.plant import feedback, judging
from train.plant.history import History
from train.plant.notifying import Target
from train.plant.watcher import Watcher


def states(machines):
    return [(name, each.state) for name, each in machines.items()]


def stored(query, path="run/history.sqlite"):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(query).fetchall()


@contextmanager
def opened(run):
    """A watch that only does what its caller asks, as the dashboard does."""
    with closing(History(run / "history.sqlite")) as history:
        options = {"persist": 3, "stale_after": 1e9, "date_order": None, "feature": None, "device": "cpu", "once": True}
        yield Watcher(run, Path("plant").absolute(), history, [], **options)


def leave_alone(path):
    os.utime(path, (time.time() - 100,) * 2)


def test_the_command(run, record, shell):
    record.first = time.time() // 1 - 60 * 20
    record("pump1", "." * 20)
    record("pump2", "." * 8 + "F" * 12)
    record("pump3", "...")
    found = json.loads(shell("train watch run plant --once --json").out)
    ranked = [(each["id"], each["state"], len(each["events"])) for each in found["machines"]]
    assert (found["scored"], ranked) == (40, [("pump2", "alarm", 1), ("pump3", "learning", 0), ("pump1", "ok", 0)])
    (event,) = found["machines"][0]["events"]
    times = [datetime.fromisoformat(event[end]).timestamp() - record.first for end in ("start", "end")]
    assert (times, "louder than usual" in event["remark"], event["version"]) == ([8 * 60, 19 * 60 + 1], True, 1)
    assert shell("train watch run plant --once").out.startswith("Judged 0 new recordings.")


@pytest.mark.parametrize(
    ("letters", "state"),
    [
        ("......F.....", "ok"),
        ("....ooo", "off"),
        ("....FFFooo", "alarm"),
        ("....FFF...", "alarm"),
        ("....FFF" + "." * 14, "ok"),
        ("..FF..FF..FF..FF..FF", "warning"),
        ("....SSS", "no-data"),
        ("....SSS..", "ok"),
    ],
)
def test_a_machines_state(letters, state, record, look):
    record("pump1", letters)
    assert states(look()) == [("pump1", state)]


def test_a_recorder_that_has_stopped(record, look):
    record("pump1", "." * 10)
    record.first = time.time() - 60 * 10
    record("pump2", "." * 10)
    assert states(look(stale_after=None)) == [("pump1", "no-data"), ("pump2", "ok")]
    record.first -= 3 * 3600  # it is back, with its clock in another time zone
    record("pump1", ".")
    assert look(stale_after=None)["pump1"].state == "ok"


def test_a_machines_first_recording_counts_as_just_heard_whatever_its_clock_says(record, look):
    record("pump1", ".")
    look()
    record("pump2", ".")
    assert look(stale_after=10)["pump2"].state == "ok"


def test_a_machine_that_gets_its_baseline_stays_just_heard(run, record, look):
    record("pump1", ".")
    look()
    healthy = record("pump3", "." * 25)
    look()
    train.update(run, healthy, id="pump3")
    assert look(stale_after=10)["pump3"].state == "ok"


def test_a_delayed_copy_does_not_hide_a_recorder_that_has_stopped(record, look):
    record("pump1", "... ...")
    look()
    record.counts["pump1"] = 3
    record("pump1", ".")
    assert look(stale_after=10)["pump1"].state == "no-data"


def test_a_pause_that_is_a_habit_is_no_loss_of_data(record, look):
    record.first = time.time() - 60 * 140
    record("pump1", ("....." + " " * 30) * 4)
    assert look(stale_after=None)["pump1"].state == "ok"


@pytest.mark.parametrize("seed", range(3))
def test_late_files_give_the_same_history_as_files_in_order(seed, record, look):
    rng = random.Random(seed)
    files = record("pump1", "".join(rng.choice("..FFoS") * rng.randint(1, 4) for _ in range(25)))
    expected = look(history="in-order.sqlite")["pump1"]
    waiting = [(path, path.read_bytes(), path.unlink()) for path in rng.sample(files, len(files))]
    scored = 0
    for part in range(8):
        for path, data, _ in waiting[part::8]:
            path.write_bytes(data)
        found, scored = look()["pump1"], scored + look.scored
    assert (scored, found.state, found.trend) == (len(files), expected.state, pytest.approx(expected.trend, abs=0.01))
    assert [each.episode[:4] for each in found.events] == [each.episode[:4] for each in expected.events] != []


@pytest.mark.parametrize("unfinished", ["cut off", "empty", "filled later", "header kept up to date"])
def test_a_file_is_judged_once_it_is_complete(unfinished, record, look):
    record("pump1", "...")
    whole, path = encoded(y := sound(".", "pump1", 1)), record.path("pump1", 3)
    parts = {"cut off": whole[:30_000], "empty": b"", "filled later": whole[:9000].ljust(len(whole), b"\0")}
    path.write_bytes(parts.get(unfinished, encoded(y[:9000])))
    assert (look(), look.scored)[1] == 3
    path.write_bytes(whole)
    assert (look(), look.scored, stored("SELECT DISTINCT seconds FROM recordings"))[1:] == (1, [(1.0,)])


def test_a_file_that_grows_after_a_long_pause_is_one_recording(look):
    y = machine(0, seconds=3)
    leave_alone(write("plant/pump1/a.wav", y[:8000]))
    look()
    write("plant/pump1/a.wav", y)
    look()
    assert stored("SELECT seconds FROM recordings") == [(3.0,)]


def test_touched_and_moved_files_are_not_judged_again_but_an_overwritten_one_is(record, look):
    first, second = record("pump1", "..")
    leave_alone(latest := write("plant/pump1/latest.wav", sound(".", "pump1", 1)))
    look()
    first.touch()
    os.utime(latest, (time.time() - 50,) * 2)
    Path("plant/pump1/2027/01").mkdir(parents=True)
    second.rename(f"plant/pump1/2027/01/{second.name}")
    assert (list(look()), look.scored) == (["pump1"], 0)
    write(latest, sound(".", "pump1", 2))
    assert (look(), look.scored, stored("SELECT count(*) FROM recordings"))[1:] == (1, [(4,)])


def test_which_files_are_the_same_recording(record, look):
    (first,) = record("pump1", "F")
    for number, folder in enumerate(("motor", "bearing")):
        write(f"plant/pump1/{folder}/{first.name}", sound(".", "pump1", number))
    for number in range(3):
        first = first.rename(first.with_stem(f"{first.stem}_a"))
        os.utime(write("plant/pump1/latest.wav", machine(number, seconds=1 + number / 100)), (number,) * 2)
        look()
    assert stored("SELECT count(*), sum(name LIKE '%latest.wav') FROM recordings") == [(6, 3)]


def test_a_clock_that_ran_ahead_hides_no_fault(record, look):
    record.first += 365 * 86_400
    record("pump1", "." * 30)
    look()
    record.first -= 365 * 86_400
    record("pump1", "FFFF")
    assert (look()["pump1"].state, "future" in stored("SELECT max(problem) FROM recordings")[0][0]) == ("alarm", True)


def test_bad_files_stop_nothing(record, look, monkeypatch):
    good = record("pump1", "....")
    Path("plant/pump1/text.wav").write_text("this is no recording at all")
    Path("plant/pump1/day.zip").write_bytes(b"PK\3\4" + bytes(range(30)))
    Path("plant/pump1/notes.txt").write_text("oiled")
    Path("plant/pump1/x.wav.part").write_bytes(good[0].read_bytes())
    Path("plant/pump1/loop").symlink_to("..")
    Path("plant/pump1/gone.wav").symlink_to("nowhere")
    os.mkfifo("plant/pump1/pipe.wav")
    shutil.copy(good[0], os.fsdecode(b"plant/pump1/caf\xe9.wav"))
    shutil.copy(good[0], "plant/pump1/03-01-2027_14-20-00.wav")
    kept = judging._kept
    monkeypatch.setattr(judging, "_kept", lambda verdict: kept(verdict) if good[1].name not in verdict.path else 1 / 0)
    look()
    problems = dict(stored("SELECT substr(name, 7), problem FROM recordings WHERE problem IS NOT NULL"))
    assert (look.scored, problems.keys()) == (7, {"text.wav", "day.zip", "03-01-2027_14-20-00.wav"})
    assert ("ambiguous" in problems["03-01-2027_14-20-00.wav"], good[1].name in look.plant.problems[0]) == (True, True)
    monkeypatch.setattr(judging, "_kept", kept)
    assert (look(), look.scored, look.plant.problems)[1:] == (1, [])


def test_a_new_machine_waits_for_its_baseline_and_then_nothing_is_missed(run, record, look):
    healthy = record("pump3", "." * 25)
    record("pump3", "FFFF")
    assert (states(look()), look.scored) == ([("pump3", "learning")], 0)
    train.update(run, healthy, id="pump3")
    found = look()["pump3"]
    assert (found.state, look.scored, found.events[-1].version) == ("alarm", 29, 2)


def test_an_update_ends_only_the_alarm_that_it_explains(run, record, look):
    mode, fault = record("pump1", "N" * 20), record("pump2", "...FFFF")
    assert states(look()) == [("pump1", "alarm"), ("pump2", "alarm")]
    train.update(run, [*mode, *fault[:3]])
    assert states(look()) == [("pump2", "alarm"), ("pump1", "ok")]
    record("pump1", "N" * 10)
    assert look()["pump1"].state == "ok"
    assert stored("SELECT version, count(*) FROM recordings WHERE machine = 'pump1' GROUP BY 1") == [(1, 20), (2, 10)]
    train.undo(run)
    assert look()["pump1"].state == "alarm"


def test_an_unrelated_update_clears_no_warning(run, record, look):
    record("pump1", "..FF" * 5 + "..")
    assert look()["pump1"].state == "warning"
    train.update(run, [write(f"pump1/{seed}.wav", sound(".", "pump1", 400 + seed)) for seed in range(3)])
    assert look()["pump1"].state == "warning"


def test_a_run_of_one_unnamed_machine_judges_every_subfolder(record):
    for seed in range(20):
        write(f"gearbox/{seed}.wav", sound(".", "pump1", seed))
    run = train.run(featstore.build("gearbox", features="logmel").stores[0].path, model="signature").folder
    for folder, letter in (("north/2027-01-03", "."), ("south", "F")):
        for seed in range(12):
            write(f"plant/{folder}/{seed:02d}.wav", sound(letter, "pump1", 100 + seed))
    found = train.watch(run, "plant", once=True).machines
    assert [(each.id, each.state) for each in found] == [("south", "alarm"), ("north", "ok")]

    def statuses(*paths, **options):
        return [{verdict.status for verdict in train.score(run, path, **options).verdicts} for path in paths]

    north, fault = train.score(run, "plant/north").verdicts, write("today.wav", sound("F", "pump1", 1))
    event = found[0].events[0].episode
    with opened(run) as watcher:
        feedback.label(watcher, "south", event.start, event.end, "anomalous", "fine")
        assert [each.state for each in watcher.machines()] == ["ok", "ok"]
        assert statuses("plant/south", fault) == [{"normal"}, {"anomalous"}]
        assert train.score(run, "plant/north").verdicts == north
        copied = train.score(run, "plant/north", id="south").verdicts
        assert [each.score for each in copied] == [each.score for each in north]
        feedback.label(watcher, "south", event.start, event.end, "anomalous", None)
        assert (watcher.ids(), watcher.machines()[0].state) == ({"north": "id_00", "south": "id_00"}, "alarm")


def test_a_warning_without_an_event_can_be_confirmed(run, record, look):
    record("pump1", "." * 6 + "..NN" * 6)
    assert (look()["pump1"].state, look.plant.machines[0].events) == ("warning", [])
    with opened(run) as watcher:
        span = feedback.drift(watcher.history, "pump1")
        feedback.label(watcher, "pump1", *span, feedback.DRIFT, "fine")
        assert (watcher.machines()[0].state, span[0] > record.first + 6 * 60) == ("ok", True)
        feedback.label(watcher, "pump1", *span, feedback.DRIFT, None)
        assert watcher.machines()[0].state == "warning"


def test_a_click_whose_version_was_saved_outlasts_a_kill(run, record, look, monkeypatch):
    record("pump1", "N" * 20)
    event = look()["pump1"].events[0].episode
    with opened(run) as watcher:
        watcher.take_up_updates()
        monkeypatch.setattr(watcher, "take_up_updates", lambda: None)
        feedback.label(watcher, "pump1", event.start, event.end, "anomalous", "fine")
    assert stored("SELECT * FROM labels") == []
    assert (look()["pump1"].events[0].label[:2], look()["pump1"].state) == (("fine", 2), "ok")


def test_a_retired_machine_is_off_until_it_records_again(record, look, webhook):
    record("pump1", "....")
    options = {"stale_after": 30, "notify": webhook.url}
    found = [look(**options, **more)["pump1"].state for more in ({}, {"retire": "pump1"}, {})]
    record("pump1", "FFF")
    assert [*found, look(**options)["pump1"].state] == ["no-data", "off", "off", "alarm"]
    assert webhook.titles == ["pump1: no-data", "pump1: retired", "pump1: alarm"]
    with pytest.raises(UsageError, match="no machine pump9 to retire"):
        look(retire="pump9")


def test_keep_days_forgets_the_past_but_no_event_that_goes_on(record, look):
    files = record("pump1", "..FFF...FFFFFFF")
    before = look()["pump1"]
    files[0].unlink()
    after = look(keep_days=2 / 1440)["pump1"]
    assert (len(before.events), after.events, after.state) == (2, before.events[1:], "alarm")
    assert stored("SELECT count(*) FROM recordings UNION ALL SELECT count(*) FROM files") == [(7,), (14,)]
    assert (look(), look.scored)[1] == 0


def test_a_share_that_fails_for_a_moment_makes_no_recording_unreadable(record, look, monkeypatch):
    leave_alone(*record("pump1", "."))
    failures, real = [OSError(5, "Input/output error")], decode._plain_wav

    def flaky(*arguments):
        if failures:
            raise failures.pop()
        return real(*arguments)

    monkeypatch.setattr(decode, "_plain_wav", flaky)
    assert (look(), failures, stored("SELECT status FROM recordings"))[1:] == ([], [("normal",)])


def test_a_target_is_told_the_states_that_it_has_missed(record, look, webhook):
    for letters in ("..FFF", "." * 20):
        record("pump1", letters)
        record("pump2", "..")
        for notify in ((), webhook.url, webhook.url):
            look(notify=notify)
    assert (webhook.titles, "louder than usual" in webhook.bodies[0]) == (["pump1: alarm", "pump1: ok"], True)


def test_an_mqtt_message_waits_until_the_broker_has_acknowledged_it():
    class Broker(socketserver.StreamRequestHandler):
        def handle(self):
            while head := self.rfile.read(2):
                body = self.rfile.read(head[1])
                if head[0] >> 4 == 1:  # CONNECT
                    self.wfile.write(b"\x20\2\0\0")
                elif head[0] >> 4 == 3 and taken is not None:  # PUBLISH, to a topic of 5 letters
                    taken.append(body[9:])
                    self.wfile.write(b"\x40\2" + body[7:9])

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Broker) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        taken, url = None, f"mqtt://127.0.0.1:{server.server_address[1]}/plant"
        lost = Target(1, f"{url}?rto=0.2").send("alarm", "one", "text")
        taken = []
        assert (lost, Target(1, url).send("alarm", "two", "text"), taken) == (False, True, [b"two\r\ntext"])
        server.shutdown()


def test_one_notification_per_change_and_none_for_stops(record, look, webhook):
    for letters in ("....", "oo", "..", "FFF", "FF", "oo", "FF", "." * 25, "..", "FFFF" + "." * 20):
        record("pump1", letters)
        record("pump2", letters.replace("F", "."))
        look(notify=webhook.url)
    assert webhook.titles == ["pump1: alarm", "pump1: ok", "pump1: an alarm came and went"]
    assert "louder than usual" in webhook.bodies[0]


def test_the_past_that_a_first_look_finds_is_no_news(record, look, webhook):
    record("pump1", "..FFFF" + "." * 20)
    assert (len(look(notify=webhook.url)["pump1"].events), webhook.titles) == (1, [])


def test_notifications_outlast_an_outage_in_order_and_show_no_secret(record, look, webhook, caplog):
    caplog.set_level(1)
    caplog.set_level("INFO", "urllib3")
    webhook.down = True
    for letters in ("..FFF", "." * 20):
        record("pump1", letters)
        look(notify=webhook.url)
    assert (webhook.titles, "target 1 (json) cannot be reached" in look.plant.problems[0]) == ([], True)
    webhook.down = False
    for _ in range(2):
        look(notify=webhook.url)
    assert (webhook.titles, look.plant.problems) == (["pump1: alarm", "pump1: ok"], [])
    assert "hunter2" not in caplog.text + Path("run/history.sqlite").read_text("latin-1")


def test_mistakes(run, record, look):
    record("pump1", "..")
    with pytest.raises(UsageError, match=r"target 1 \(https\) is not a URL") as refusal:
        look(notify="https://127.0.0.1/hunter2")
    assert "hunter2" not in str(refusal.value)
    with pytest.raises(UsageError, match="nowhere is not a folder"):
        train.watch(run, "nowhere", once=True)
    stored("CREATE TABLE invoices (total)", "other.db")
    Path("text.db").write_text("some notes" * 100)
    for history, words in (("other.db", "another program's"), ("text.db", "cannot be used as a history")):
        before = Path(history).read_bytes()
        with pytest.raises(TrainError, match=words):
            look(history=history)
        assert Path(history).read_bytes() == before
    look()
    with pytest.raises(UsageError, match="is the history of"):
        train.watch(run, shutil.copytree("plant", "second"), once=True)
    shutil.rmtree("plant")
    assert train.watch(run, "second", once=True).scored == 0
    stored("PRAGMA user_version = 2")
    with pytest.raises(TrainError, match="format 2"):
        train.watch(run, "second", once=True)


def test_a_plant_of_real_gears(real, webhook, look):
    found, last = replay.replay(real, Path("gears"), 120, 30, notify=webhook.url)
    assert [state for state, _ in groupby(found["failing"])] == ["ok", "warning", "alarm"]
    assert (last.machines[0].id, webhook.titles) == ("failing", ["failing: warning", "failing: alarm"])
    assert set(found["stops"]) == {"ok", "off"}


@pytest.mark.parametrize("trouble", ["unmounted", "unreachable"])
def test_keep_days_does_not_forget_files_while_their_share_is_away(record, look, trouble):
    folder = record("pump1", "....")[0].parent
    look()
    folder.rename("away")
    if trouble == "unreachable":
        folder.symlink_to(folder.name)  # a loop is an error that root cannot get past either
    look(keep_days=1 / 1440)
    folder.unlink(missing_ok=True)
    Path("away").rename(folder)
    assert (look(), look.scored)[1] == 0
