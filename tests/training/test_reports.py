"""The reports in a real browser, on synthetic sound."""

from pathlib import Path

import numpy as np
import pytest

import featstore
import train
from tests.pages import flaws_on_a_phone, marked
from tests.support import SR, build, write
from tests.training.conftest import vectors
from train.report import charts, reports
from train.report.drawing import Axis, Chart

TIME = np.arange(SR) / SR


def hum(seed, hertz=300, whistle=0.0):
    tones = sum(np.sin(2 * np.pi * hertz * n * TIME) / n for n in (1, 2, 3)) * 0.1 + whistle * np.sin(
        2 * np.pi * 3000 * TIME
    )
    return tones + 0.01 * np.random.default_rng(seed).standard_normal(SR)


def stopped(seed):
    return 0.0005 * np.random.default_rng(seed).standard_normal(SR)


def opened(page, path):
    """The page's text. It must fit a phone, and stand alone."""
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(Path(path).absolute().as_uri())
    assert (flaws_on_a_phone(page), page.locator("script").count()) == ([], 0)
    assert [url for url in asked if not url.startswith("data:")] == [page.url]
    return page.inner_text("body")


@pytest.fixture
def plant():
    """A run on two speeds with a stop between them, a hidden fault and a stub."""
    clips = [*map(hum, range(40)), *map(stopped, range(10)), *(hum(seed, 470) for seed in range(50, 80))]
    clips[20], clips[60] = hum(20, whistle=0.1), clips[60][:2000]
    for number, y in enumerate(clips):
        write(f"pump/<i>{number}.wav", y)
    build()
    return train.run("pump.zarr", "run", model="signature")


def test_a_healthy_only_run_says_what_it_learnt_and_left_out(plant, page):
    assert plant.summary().startswith("Learnt from")
    text = opened(page, "run/report.html")
    for words in ("of 80 training clips", "in 2 operating states", "10 clips (the machine stands still)", "about 5%"):
        assert (words in text, words in plant.summary()) == (True, True), words
    assert ("(sounds unlike the rest): <i>20.wav" in text, "than the rest): <i>60.wav" in text) == (True, True)
    assert marked(page, "path.solid.off") == pytest.approx((40 / 80, 50 / 80), abs=0.002)
    worst = page.get_by_role("heading", name="<i>20.wav")
    assert "louder than usual at 2." in worst.locator("xpath=following-sibling::p[2]").inner_text()
    assert worst.locator("xpath=following-sibling::div[1]").locator("img").count() == 2


def test_a_timeline_tells_a_fault_from_a_stop_and_from_the_recorder(plant, page, shell):
    parts = [hum(n, whistle=0.1) for n in range(100, 110)], map(stopped, range(100, 110)), [0 * TIME] * 10
    write("<i>day.wav", np.concatenate([y for part in parts for y in part] + [3 * hum(n) for n in range(110, 120)]))
    lines = shell("train score run <i>day.wav --persist 4 --report day.html").out.splitlines()
    assert "ANOMALOUS" in lines[1] and "(running 1)" in lines[1]
    assert "10 silent" in lines[-4] and "10 off" in lines[-4] and lines[-4].endswith("3 events.")
    opened(page, "day.html")
    assert page.locator(".event h3").all_inner_texts()[:2] == [
        "1. Anomalous, 0:00:00 to 0:00:10",
        "2. Silent, 0:00:20 to 0:00:30",
    ]
    assert "dB louder than usual. Check the recorder" in page.inner_text(".event.recorder-changed")
    assert (marked(page, "path.area.off"), page.locator(".event img").count()) == ((0.25, 0.5), 3)
    assert page.get_by_text("30 alarms").is_visible()


def test_a_stopped_test_clip_is_neither_counted_nor_pictured(plant, page):
    for number in range(4):
        write(f"new/test/ok/{number}.wav", hum(100 + number) if number else stopped(100))
        write(f"new/test/bad/{number}.wav", hum(110 + number, whistle=0.1))
    summary = train.evaluate(
        "run", featstore.build("new", machine="pump", out="stores").stores[0].path, "eval"
    ).summary()
    text = opened(page, "eval/report.html")
    assert summary.splitlines()[0] == page.inner_text(".headline")
    assert summary.startswith("Caught 4 of 4 faulty clips") and "on 3 healthy clips" in summary
    assert ("1 clip in which the machine stood still" in text, "ok/0.wav" in text) == (True, False)


def test_the_reports_of_a_comparison_on_arrays(page):
    vectors("<b>fan.zarr")
    vectors("pump.zarr", faults=0, frames=(8,))
    train.compare(["<b>fan.zarr", "pump.zarr"], "table", models=["signature", "ae"], epochs=1)
    text = opened(page, "table/report.html")
    assert ("tells faulty clips from healthy ones best" in text, "poor for id_00 and id_02" in text) == (True, True)
    for link in page.get_by_role("link").evaluate_all("links => links.map(link => link.href)"):
        page.goto(link)
        assert (page.inner_text(".headline").startswith("Caught"), flaws_on_a_phone(page)) == (True, [])


def test_the_classifiers_report_counts_any_anomaly_as_an_alarm(page):
    names = [f"{machine}/{label}" for machine in ("<b>fan", "pump") for label in ("normal", "anomaly")]
    metrics = {"model": "pcen-cnn", "feature": "pcen", "stopped": None, "folds": []}
    metrics |= {"accuracy": 0.8, "balanced_accuracy": 0.8, "majority_accuracy": 0.25}
    metrics["classes"] = {name: {"clips": 10, "precision": 0.8, "recall": 0.8} for name in names}
    metrics["confusion"] = [[7, 1, 2, 0], [1, 6, 0, 3], [0, 0, 10, 0], [0, 0, 1, 9]]
    reports.write_classifier_report(Path(), metrics, [[(1, 2), (0.5, 1)]])
    text = opened(page, "report.html")
    assert "<b>fan: Caught 9 of 10 faulty clips (90%) and raised 1 false alarm on 10 healthy clips" in text
    assert "correctly for 32 of 40 test clips" in text


def test_a_chart_of_many_windows_stays_small_and_keeps_its_one_alarm():
    scores = np.random.default_rng(0).random(50_000)
    verdicts = [train.Verdict("a", "id", n, n + 1, n, "normal", score, 1) for n, score in enumerate(scores)]
    verdicts[777] = train.Verdict("a", "id", 777, 778, 777, "anomalous", 1.5, 1)
    marks = {mark.colour: mark.path for mark in charts.timeline(verdicts, {}).marks}
    assert (sum(map(len, marks.values())) < 150_000, marks["anomalous"].count("M")) == (True, 1)


@pytest.mark.parametrize("values", [[], [0], [7, 7], [np.nan, 1], [-3, 3e38], [1e-9, 3e38], [2, 31], [np.inf, 1, 2]])
def test_any_scores_can_be_drawn(values):
    chart = Chart("", Axis.linear("", 0, 1), Axis.around("", values))
    chart.dots(0.5, values, "ink")
    assert 2 <= len(chart.y.ticks) <= 7
    assert [mark.path for mark in chart.marks if "-" in mark.path] == []
