"""A real ``train serve``, and its page in a real browser."""

import base64
import io
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import requests
from PIL import Image

import train
from tests import servers
from tests.pages import flaws_on_a_phone, marked
from tests.service.conftest import TOKEN, get
from tests.support import SR, build, encoded, write

pytestmark = pytest.mark.xdist_group("scoring")
TIME = np.arange(SR) / SR


def hum(seed, whistle=0.0):
    noise = np.random.default_rng(seed).standard_normal(SR)
    return 0.2 * np.sin(2 * np.pi * 300 * TIME) + 0.02 * noise + whistle * np.sin(2 * np.pi * 3000 * TIME)


@pytest.fixture(scope="module")
def scorer(tmp_path_factory):
    """Its feature, ``mixed``, has no time axis."""
    with chdir(top := tmp_path_factory.mktemp("scoring")):
        for number in range(80):
            write(f"fan/{['east', 'west & <b>'][number % 2]}/ok/{number}.wav", hum(number))
        build("fan", features="mixed")
        train.run("fan.zarr", "run", model="signature", feature="mixed", device="cpu")
    with servers.serving(["train", "serve", "run", "--device", "cpu"], top / "log", TOKEN) as process:
        process.run = top / "run"
        yield process
        assert "Traceback" not in process.log.read_text()


def post(scorer, body, token=TOKEN, **query):
    return requests.post(f"{scorer.url}/v1/score", body, params=query, headers={"Authorization": f"Bearer {token}"})


def test_verdicts_equal_those_of_train_score(scorer):
    long = np.concatenate([hum(200 + second, 0.1 * (second >= 4)) for second in range(12)])
    for y in (hum(100), hum(101, 0.1), np.zeros(SR), long):
        scores = train.score(scorer.run, write("new.wav", y), id="east", device="cpu")
        answer = post(scorer, Path("new.wav").read_bytes(), id="east").json()
        for found, verdict in zip(answer["windows"] or [answer], scores.verdicts, strict=True):
            expected = {key: getattr(verdict, key) for key in ("status", "start", "end", "threshold", "anomalous")}
            assert expected.items() <= found.items()
            assert found["score"] == (verdict.score and pytest.approx(verdict.score, rel=1e-3))
        assert answer["events"] == [
            {"start": e.start, "end": e.end, "kind": e.kind, "remark": e.worst.remark} for e in scores.events
        ]
    assert answer["events"][0]["end"] == 12
    assert answer["score"] == max(window["score"] for window in answer["windows"])


@pytest.mark.parametrize(
    ("body", "query", "status", "cause"),
    [
        (encoded(hum(0)), {}, 400, "give an ID. It has east or"),
        (encoded(hum(0)), {"id": "north"}, 400, "does not know the ID 'north'"),
        (encoded(hum(0)), {"id": "east", "token": "wrong"}, 401, "token"),
        (encoded(hum(0)), {"id": "east", "channel": "1"}, 400, "takes id"),
        (b"not audio", {"id": "east"}, 422, "cannot be decoded"),
        (encoded(hum(0), 8000), {"id": "east"}, 422, "lacks the highest bands"),
        (encoded(hum(0)[:99]), {"id": "east"}, 422, "training clips lasted 1 s"),
        (encoded(np.zeros(60_100), 100), {"id": "east"}, 413, "over 600 s"),
    ],
    ids=range(8),
)
def test_a_bad_request_is_told_its_cause(scorer, body, query, status, cause):
    answer = post(scorer, body, **query)
    assert (answer.status_code, cause in answer.json()["detail"]) == (status, True), answer.text


def test_the_page_says_nothing_of_the_run_without_the_token(scorer):
    assert get(scorer, "/v1/run").json()["ids"] == ["east", "west & <b>"]
    assert requests.get(f"{scorer.url}/v1/run").status_code == 401
    assert "east" not in requests.get(scorer.url).text


def pixels(uri):
    return np.array(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))).convert("RGB"), float)


def test_the_answers_picture_frames_the_fault(scorer):
    plot = pixels(post(scorer, encoded(hum(101, 0.1)), id="east", picture=1).json()["picture"])[12:268, 80:760]
    framed, whistle = np.flatnonzero((plot == (0x22, 0xD3, 0xEE)).all(2).any(1)), plot[:128, :, 0].mean(1).argmax()
    assert framed.min() < whistle < framed.max() < framed.min() + 40


def drop(page, *files):
    make = """files => {
        const transfer = new DataTransfer();
        for (const [name, data] of files)
            transfer.items.add(new File([Uint8Array.from(atob(data), c => c.charCodeAt(0))], name));
        return transfer;
    }"""
    transfer = page.evaluate_handle(make, [[name, base64.b64encode(data).decode()] for name, data in files])
    page.dispatch_event("#zone", "drop", {"dataTransfer": transfer})


def connect(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Connect").click()


@pytest.fixture
def expect(scorer, page):
    """Playwright's ``expect``, with the page open."""
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    page.goto(scorer.url)
    expect(page.get_by_role("status")).to_contain_text("needs its token")
    return expect


@pytest.fixture
def east(page, expect):
    connect(page, TOKEN)
    page.get_by_label("Machine").select_option("east")
    return page


def test_dropping_recordings_on_the_page(page, expect):
    connect(page, TOKEN)
    drop(page, ("<i>whistle.wav", encoded(hum(101, 0.1))))
    expect(page.get_by_role("status")).to_contain_text("Choose the ID")
    page.get_by_label("Machine").select_option("west & <b>")
    expect(page.locator("#verdict")).to_have_text("Anomalous")
    expect(page.locator("#name")).to_have_text("<i>whistle.wav (west & <b>)")
    assert flaws_on_a_phone(page) == []
    levels = pixels(page.get_attribute("#answer img", "src")).sum(2).mean(1)
    top, height = page.locator("path.frame").first.evaluate("path => [path.getBBox().y, path.getBBox().height]")
    assert top < 1000 * (levels[:64].argmax() + 0.5) / len(levels) < top + height < top + 160

    page.set_input_files("#file", write("healthy.wav", hum(100)))
    expect(page.locator("#verdict")).to_have_text("Normal")
    assert page.locator("path.frame").count() == 0


@pytest.mark.parametrize("token", ["wrong", "tökén €"])
def test_a_bad_token_is_called_one(page, expect, token):
    connect(page, token)
    expect(page.get_by_role("status")).to_have_text("That token is wrong.")


def test_each_event_has_its_kind_its_times_and_a_picture_from_inside_it(east, expect):
    """The highest score is that of a bang, which is part of no event."""
    off = [0.0002 * np.random.default_rng(n).standard_normal(SR) for n in range(10)]
    parts = [hum(99, 0.7)], off, [0 * TIME] * 39, [hum(n, 0.03) for n in range(200, 230)]
    drop(east, ("day.wav", encoded(np.concatenate([y for part in parts for y in part]))))
    expect(east.locator(".event h3")).to_have_text(
        ["1. Silent, 0:00:11 to 0:00:50", "2. Anomalous, 0:00:50 to 0:01:20"]
    )
    silent, fault = east.locator(".event").all()
    assert ("microphone" in silent.inner_text(), "than usual" in silent.inner_text()) == (True, False)
    assert "louder than usual at 2." in fault.inner_text()
    assert "0:00:50" <= fault.locator("figcaption").inner_text().split()[3] < "0:01:20"
    assert [pixels(event.locator("img").get_attribute("src")).std((0, 1)).any() for event in (silent, fault)] == [0, 1]
    assert marked(east, "path.area.off") == pytest.approx((1 / 80, 11 / 80), abs=0.002)
    assert flaws_on_a_phone(east) == []


@pytest.mark.parametrize(
    ("y", "verdict"),
    [
        (np.zeros(12 * SR), "Silent"),
        (hum(101, 0.1)[: SR * 2 // 3], "Too short to judge"),
        (np.concatenate([hum(300 + n, 0.1 * (n == 20)) for n in range(40)]), "Normal overall"),
    ],
    ids=["a dead microphone", "a short clip", "a stray alarm"],
)
def test_what_is_no_fault_does_not_read_as_one(east, expect, y, verdict):
    drop(east, ("a.wav", encoded(y)))
    expect(east.locator("#verdict")).to_have_text(verdict)
    assert (east.locator(".card.anomalous").count(), flaws_on_a_phone(east)) == (0, [])


def test_no_verdict_outlives_its_question(east, expect):
    healthy = ("healthy.wav", encoded(hum(100)))
    for change, message in (
        (lambda: drop(east, ("notes.txt", b"not audio")), "notes.txt: The audio cannot be decoded"),
        (lambda: drop(east, healthy, healthy), "one recording at a time"),
        (lambda: drop(east), "not a file"),
        (lambda: east.get_by_label("Machine").select_option(""), "Choose the ID"),
    ):
        drop(east, healthy)
        expect(east.locator("#verdict")).to_have_text("Normal")
        change()
        expect(east.get_by_role("status")).to_contain_text(message)
        expect(east.locator("#result")).to_be_hidden()


def test_a_slow_answer_does_not_replace_a_newer_one(east, expect):
    east.evaluate("""() => {
        const text = Response.prototype.text;
        Response.prototype.text = async function () {
            Response.prototype.text = text;
            const body = await this.text();
            await new Promise(resolve => window.release = resolve);
            return body;
        };
    }""")
    drop(east, ("slow.wav", encoded(hum(101, 0.1))))
    east.wait_for_function("() => 'release' in window")
    drop(east, ("healthy.wav", encoded(hum(100))))
    expect(east.locator("#verdict")).to_have_text("Normal")
    east.evaluate("() => { release(); return new Promise(resolve => setTimeout(resolve)); }")
    assert (east.inner_text("#name"), east.inner_text("#verdict")) == ("healthy.wav (east)", "Normal")
