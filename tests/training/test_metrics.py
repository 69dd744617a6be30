"""Metrics, thresholds and the rule for events, each against known answers."""

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter
from sklearn.metrics import roc_auc_score

from featstore import Clip
from tests.training.conftest import rows
from train.baseline.persistence import correlation, rule_for
from train.baseline.thresholds import Threshold, calibrate
from train.clips.ids import UNKNOWN, Ids
from train.monitor.events import EventLog, Persistence, clock
from train.monitor.verdicts import Verdict
from train.runs.evaluation import evaluate
from train.runs.metrics import auc_and_pauc, bootstrap


def test_the_metrics_reproduce_the_dcase_baselines_result(real):
    published = rows(real / "baseline-scores/result.csv")
    assert published[:2] == [["fan"], ["id", "AUC", "pAUC"]]
    ours = []
    for id_, *_ in published[2:6]:
        scores = rows(real / f"baseline-scores/anomaly_score_fan_id_{id_}.csv")
        ours.append(auc_and_pauc([name.startswith("anomaly") for name, _ in scores], [float(s) for _, s in scores]))
    np.testing.assert_allclose([*ours, np.mean(ours, 0)], np.array(published[2:7])[:, 1:].astype(float), atol=1e-12)


def test_the_metrics_equal_scikit_learns_ties_included():
    rng = np.random.default_rng(0)
    for size in rng.integers(2, 80, 60):
        faults = np.append([False, True], rng.random(size) < 0.4)
        scores = (rng.standard_normal(len(faults)) + faults).round(rng.integers(3))
        expected = roc_auc_score(faults, scores), roc_auc_score(faults, scores, max_fpr=0.1)
        assert auc_and_pauc(faults, scores) == pytest.approx(expected, abs=1e-12)


def test_the_bootstrap_has_the_spread_of_fresh_samples_and_copies_within_a_group_do_not_narrow_it():
    rng, faults = np.random.default_rng(0), np.arange(200) < 100
    fresh = np.std([auc_and_pauc(faults, rng.standard_normal(200) + faults)[0] for _ in range(300)])
    clips = faults, rng.standard_normal(200) + faults, np.arange(200)
    for copies in (1, 5):
        assert bootstrap(*(x.repeat(copies) for x in clips), rng)[:, 0].std() == pytest.approx(fresh, rel=0.2)


def test_a_domains_auc_sets_its_normal_clips_against_all_anomalies():
    cases = [("normal", "source", 1), ("normal", "source", 2), ("normal", "target", 4), ("normal", "target", 7)]
    cases += [("anomaly", "source", 3), ("anomaly", "target", 6)]
    test = [
        (Clip("a", str(s), label, "test", str(s), domain=domain), s, "anomalous" if s > 3.5 else "normal")
        for label, domain, s in cases
    ]
    (result,), _, means, _ = evaluate(Ids([("a", None)]), {"a": Threshold(3.5, 0.05)}, test, intervals=False)
    assert (result.domain_auc, result.precision, result.recall) == ({"source": 1, "target": 0.25}, 1 / 3, 0.5)
    assert means["official"] == pytest.approx(3 / (1 + 4 + 1 / result.pauc))


@pytest.mark.parametrize(("held_out", "margin"), [(19, 0.02), (50, 0.015), (199, 0.005)])
@pytest.mark.parametrize("kind", [stats.norm, stats.gumbel_r, stats.t(5)], ids=["normal", "skewed", "heavy-tailed"])
def test_thresholds_give_the_rate_that_they_state(held_out, margin, kind):
    limits, stated = zip(*calibrate(list(kind.rvs(size=(1000, held_out), random_state=0)), 0.05), strict=True)
    assert set(stated) == {0.05}
    assert kind.sf(limits).mean() == pytest.approx(0.05, abs=margin)


def test_a_single_score_states_the_rate_that_it_can_give_and_none_borrows():
    assert calibrate([np.array([2.0]), np.array([])], 0.05) == [(2, 0.5), (2, None)]


def events_in(verdicts):
    log = EventLog()
    for verdict in verdicts:
        log.add(verdict)
    return log.events


def events(alarms, needed, path="a.wav"):
    follow = Persistence()
    windows = (Verdict(path, "a", 10 * i, 10 * i + 10, i, "anomalous" if a else "normal") for i, a in enumerate(alarms))
    return [(event.start, event.end) for event in events_in(follow.mark(window, needed) for window in windows)]


def test_an_event_bridges_one_normal_window_and_ends_after_two():
    assert events([1, 1, 0, 0, 1, 0, 1, 1, 0, 1, 0, 0, 1, 1, 1], 3) == [(40, 100), (120, 150)]
    follow, scores = Persistence(), [9.0, 2.0, 3.0]
    marked = (follow.mark(Verdict("a", "a", i, i + 1, i, "anomalous", score), 3) for i, score in enumerate(scores))
    assert [event.worst.score for event in events_in(marked)] == [9]
    assert (clock(3723), clock(59.96), clock(2.5)) == ("1:02:03", "0:01:00", "0:00:02.5")


@pytest.mark.parametrize(("rate", "needed"), [(0.05, 2), (0.2, 4)])
def test_the_stated_false_events_per_hour_are_those_of_a_healthy_machine(rate, needed):
    found = events(np.random.default_rng(0).random(360 * 200) < rate, needed)
    assert len(found) / 200 == pytest.approx(rule_for(rate, 0, 10, needed).false_events_per_hour, rel=0.15)
    assert rule_for(0.05, 0, 10) == (3, pytest.approx(0.154, abs=1e-3))


@pytest.mark.parametrize(("memory", "share"), [(0.97, 0.5), (0.9, 0.7), (0.6, 0.9)])
def test_the_stated_false_events_allow_for_a_background_that_lingers(memory, share):
    rng = np.random.default_rng(0)
    background = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.standard_normal(360 * 200))
    scores = np.sqrt(share) * background + np.sqrt(1 - share) * rng.standard_normal(len(background))
    seen = len(events(scores > np.quantile(scores, 0.95), 3)) / 200
    assert 0.5 < rule_for(0.05, correlation([scores[:1000]]), 10, 3).false_events_per_hour / seen < 2
    assert seen > 5 * rule_for(0.05, 0, 10, 3).false_events_per_hour


@pytest.mark.parametrize(
    ("known", "path", "name"),
    [
        ([("id_00", None), ("id_02", None)], "new/id_00/normal_id_02_0001.wav", "id_02"),
        ([("id_00", None), ("id_02", None)], "new/1.wav", None),
        ([("id_00", None)], "new/grid_04.wav", "id_00"),
        ([("id_00", None)], "case2024/1.wav", "id_00"),
        ([("id_00", None)], "id_04/1.wav", None),
        ([("left", None), ("right", None)], "left/right/1.wav", "right"),
        ([("id_00", -6), ("id_00", 6)], "min6dB/fan/id_00/1.wav", "id_00_-6dB"),
        ([("id_00", -6), ("id_00", 6)], "fan/id_00/1.wav", None),
    ],
)
def test_the_id_in_a_path(known, path, name):
    ids = Ids(known)
    assert ids.in_path(path)[1] == (ids.names.index(name) if name else UNKNOWN)
