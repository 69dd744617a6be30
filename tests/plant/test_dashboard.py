"""The running watch: real kills, a real webhook, and its page in a real browser."""

import io
import random
import resource
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import requests
import soundfile

import train
from tests.pages import flaws_on_a_phone
from tests.plant.test_watch import stored
from tests.servers import serving, wait_for
from train import TrainError


def watching(*more, token=""):
    arguments = ["train", "watch", "run", "plant", "--persist", 3, "--stale-after", 1e4, *more]
    return serving(arguments, Path("log").absolute(), token)


def states(server, **options):
    return {
        each["id"]: each["state"] for each in requests.get(f"{server.url}/v1/machines", **options).json()["machines"]
    }


def test_kills_lose_and_repeat_nothing(run, record, webhook):
    rng, count = random.Random(0), 0
    for letters in ("." * 140, "." * 135 + "F" * 5):
        count += len(record("pump1", letters) + record("pump2", "." * 140))
        with watching("--notify", webhook.url) as server:
            wait_for(lambda least=count - 280: stored("SELECT count(*) FROM files")[0][0] > least)
            time.sleep(rng.uniform(0, 0.1))
            server.kill()
    (judged,) = stored("SELECT count(*) FROM recordings")[0]
    found = train.watch(run, "plant", once=True, persist=3, stale_after=1e4, notify=webhook.url)
    assert (judged + found.scored, stored("SELECT count(*) FROM recordings")) == (count, [(count,)])
    assert (found.machines[0].state, found.machines[0].events[-1].episode.end) == ("alarm", record.first + 279 * 60 + 1)
    assert webhook.titles == ["pump1: alarm"]


def test_a_full_disk_and_a_dead_target_stop_nothing(run, record, webhook):
    record("pump1", "....")
    with watching("--notify", webhook.url) as server:

        def page():
            return requests.get(f"{server.url}/parts/plant").text

        wait_for(lambda: states(server) == {"pump1": "ok"})
        with pytest.raises(TrainError, match="Another train watch"):
            train.watch(run, "plant", once=True)
        unlimited = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (4096, unlimited[1]))
        record("pump1", "FFF")
        wait_for(lambda: "cannot be written" in page() and webhook.titles)
        webhook.down = True
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, unlimited)
        wait_for(lambda: "cannot be reached" in page())
        assert (states(server), "cannot be written" in page()) == ({"pump1": "alarm"}, False)
        webhook.down = False
        wait_for(lambda: "cannot be reached" not in page())
        assert webhook.titles == ["The watch has a problem", "pump1: alarm"]
        metrics = requests.get(f"{server.url}/metrics").text
        assert 'featstore_machine_state{machine="pump1",state="alarm"} 1.0' in metrics
        assert all(
            f'machine_{name}{{machine="pump1"}}' in metrics for name in ("score", "last_recording_timestamp_seconds")
        )
        server.send_signal(signal.SIGTERM)
        assert (server.wait(), "hunter2" in server.log.read_text()) == (0, False)


def test_a_recorder_that_never_stops_writing_holds_up_no_notification(run, record, webhook):
    growing = record("pump1", "..FFF")[0].with_name("growing.wav")
    with growing.open("wb", buffering=0) as file, watching("--notify", webhook.url):
        wait_for(lambda: file.write(b"\0") and webhook.titles)
    assert webhook.titles == ["pump1: alarm"]


def test_only_the_own_page_changes_anything_and_only_watched_recordings_play(run, record):
    first, second, *_ = record("pump1", "..FFF")
    with watching() as server:
        wait_for(lambda: states(server) == {"pump1": "alarm"})
        event = {"machine": "pump1", "start": record.first + 120, "end": 2e9, "label": "fault"}
        for origin, status in ((None, 403), ("http://example.com", 403), ("null", 403), (server.url, 200)):
            assert (
                requests.post(f"{server.url}/v1/label", params=event, headers={"Origin": origin}).status_code == status
            )
        assert (stored("SELECT label FROM labels"), train.versions(run)) == ([("fault",)], [])

        def played(name, start=record.first, **more):
            return requests.get(
                f"{server.url}/v1/audio", {"machine": "pump1", "start": start, "name": f"pump1/{name}", **more}
            )

        np.testing.assert_allclose(
            soundfile.read(io.BytesIO(played(first.name).content))[0], soundfile.read(first)[0], atol=4e-5
        )
        second.unlink()
        second.symlink_to(Path("run/settings.json").absolute())
        refused = [
            played("../../run/settings.json"),
            played(first.name, clip=-1),
            played(second.name, record.first + 60),
        ]
        assert [answer.status_code for answer in refused] == [404] * 3


def test_the_page(run, record, page):
    from playwright.sync_api import expect

    record("pump1", "." * 10 + "N" * 20)
    record("pump2", "." * 10)
    record(odd := "<b>pump & co", "." * 20)
    Path("plant/pump2/broken.wav").write_text("this is no recording at all")
    expect.set_options(timeout=60_000)
    with watching(token="sesame") as server:
        assert requests.post(f"{server.url}/v1/learn", params={"machine": odd}).status_code == 401
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.goto(server.url)
        page.get_by_label("Token").fill("sesame")
        page.get_by_text("Connect").click()
        expect(page.locator(".machine h3")).to_have_text(["pump1 alarm", f"{odd} learning", "pump2 ok"])
        expect(page.locator(".machine").last).to_contain_text("broken.wav: the recording cannot be decoded")
        page.locator(".machine").first.click()
        expect(page.locator(".event")).to_contain_text("than usual at")
        page.wait_for_function(
            "() => [...document.querySelectorAll('audio')].filter(a => a.duration === 1).length === 2"
        )
        left, right = (page.locator(".event img").nth(n).bounding_box() for n in (0, 1))
        assert (left["y"], left["x"] < right["x"]) == (right["y"], True)
        for span in ("6 hours", "Day", "Week", "Month", "Year"):
            page.get_by_role("link", name=span).click()
            expect(page.locator("[aria-current]")).to_have_text(span)
            assert flaws_on_a_phone(page) == []

        page.get_by_text("That was fine").click()
        expect(page.locator(".headline")).to_have_text("pump1 ok")
        expect(page.locator(".event")).to_contain_text("version 2 learnt it")
        page.get_by_text("Undo").click()
        page.get_by_text("That was a fault").click()
        expect(page.locator(".event")).to_contain_text("You said that this was a fault")

        page.get_by_text("All machines").click()
        expect(page.locator(".machine")).to_have_count(3)
        assert flaws_on_a_phone(page) == []
        page.get_by_text(odd).click()
        for button, state in (("Retire this machine", "off"), ("Watch it again", "learning")):
            page.get_by_text(button).click()
            expect(page.locator(".headline")).to_have_text(f"{odd} {state}")
        page.get_by_text("It was healthy").click()
        expect(page.locator(".headline")).to_have_text(f"{odd} ok")
        assert [each.action for each in train.versions(run)] == ["confirm", "undo", "add"]
        assert all(url.removeprefix("blob:").startswith(server.url) for url in requested)
    expect(page.locator("#message")).to_have_text("The service does not answer.")
