"""Verdicts, events and figures in words."""

from typing import get_args

import pytest

from train import Region, Verdict, printing
from train.baseline.persistence import Rule
from train.monitor.conclusions import conclude, tally
from train.monitor.events import EventLog, Persistence, Scores
from train.monitor.verdicts import WORDS, Status
from train.runs import findings
from train.runs.evaluation import IdResult

LETTERS = {".": "normal", "A": "anomalous", "S": "silent", "R": "recorder-changed", "o": "off"}


def judged(letters, needed=3):
    """A window of 1 s per letter, each scoring higher than the last. A bar starts the recording again."""
    persistence, log, verdicts = Persistence(), EventLog(), []
    for recording in letters.split("|"):
        for n, letter in enumerate(recording):
            verdict = Verdict("a.wav", "id", n, n + 1, n, LETTERS[letter], None if letter in "So" else n)
            verdicts.append(persistence.mark(verdict, needed))
            log.add(verdicts[-1])
    return verdicts, log.events


@pytest.mark.parametrize(
    ("letters", "events"),
    [
        ("A.A.A..A", [("A", 0, 5)]),
        ("AA..AA", []),
        ("AA|A", []),
        ("AAA|AAA", [("A", 0, 3), ("A", 0, 3)]),
        ("oooooo", []),
        ("AAAoooAAA", [("A", 0, 3), ("A", 6, 9)]),
        ("ASRASR", []),
        ("AAASSSRRR", [("A", 0, 3), ("S", 3, 6), ("R", 6, 9)]),
        ("ASSSA", [("S", 1, 4)]),
        ("RRRARRAARR", [("R", 0, 10)]),
        ("RRRAAARRR", [("R", 0, 3), ("A", 3, 6), ("R", 6, 9)]),
        ("RRRARARA", [("R", 0, 7), ("A", 3, 8)]),
    ],
)
def test_an_event_is_of_one_kind(letters, events):
    found = judged(letters)[1]
    assert [(e.kind, e.start, e.end) for e in found] == [(LETTERS[kind], start, end) for kind, start, end in events]
    for event in found:
        assert (event.worst.status, event.worst.end) == (
            event.kind,
            event.start + 1 if event.kind == "silent" else event.end,
        )


@pytest.mark.parametrize(
    ("letters", "status", "title", "text"),
    [
        ("." * 30 + "A" + "." * 29, "normal", "Normal overall", "1 stray alarm in 60 windows"),
        ("..oooooo", "normal", "Normal", "whenever it runs"),
        ("oooo", "off", "Off", "not running"),
        ("AA", "anomalous", "Anomalous", "different from usual"),
        ("AA.", "anomalous", "Anomalous", "In 2 of 3 windows"),
        ("AA..." * 6, "unclear", "Alarms, but no lasting event", "In 12 of 30 windows, the machine sounds different"),
        ("....S....", "unclear", "Alarms, but no lasting event", "In 1 of 9 windows, the microphone"),
        ("A......SSS", "silent", "Silent", "In 3 of 10 windows, the microphone"),
        ("AA..." * 6 + "SSS", "silent", "Silent", "In 12 of 33 windows, the machine sounds different"),
        ("SSSAAA", "anomalous", "Anomalous, silent", "microphone"),
        ("", "unclear", "Nothing was judged", ""),
    ],
)
def test_what_a_recording_adds_up_to(letters, status, title, text):
    conclusion = conclude(*judged(letters), 0.05)
    assert (conclusion.status, conclusion.title, text in conclusion.text) == (status, title, True), conclusion


def test_an_anomalous_recording_among_others_is_no_stray_window():
    verdicts = [Verdict(f"{n}.wav", "id", 0, 1, None, "normal" if n else "anomalous") for n in range(20)]
    assert conclude(verdicts, [], 0.05).status == "unclear"


def test_a_stopped_machine_is_counted_apart():
    assert tally(judged("..Aooo")[0]) == "6 windows: 1 anomalous, 3 off and 2 normal"


def test_every_status_has_words():
    assert set(WORDS) == set(get_args(Status))


@pytest.mark.parametrize(
    ("hertz", "times", "throughout", "change", "words"),
    [
        ((3397, 4829), [(0, 10)], True, -7.9, "8 dB quieter than usual at 3.4 to 4.8 kHz, all the time"),
        ((450, 574), [(9, 9.1)], False, 12.3, "12 dB louder than usual at 450 to 574 Hz, at 9.0 s"),
        ((900, 1240), [(204, 207)], False, 3, "3 dB louder than usual at 900 Hz to 1.2 kHz, from 0:03:24 to 0:03:27"),
        ((1010, 1040), [(0, 1)], None, 0.4, "unusual at 1.01 to 1.04 kHz"),
        (
            (None, None),
            [(n, n + 0.5) for n in range(5)],
            False,
            None,
            "unusual in bins 3 to 5, on and off from 0.0 s to 4.5 s",
        ),
    ],
)
def test_a_region(hertz, times, throughout, change, words):
    assert str(Region((3, 6), *hertz, times, throughout, change)) == words


def result(caught, alarms, clips=100, name="a", threshold=1.0):
    return IdResult(name, threshold, 0.05, clips, clips, alarms, caught)


@pytest.mark.parametrize(
    ("figures", "grade", "words"),
    [
        (result(90, 10), "good", "Caught 90 of 100 faulty clips (90%) and raised 10 false alarms on 100 healthy"),
        (result(89, 0), "fair", "That is fair: it misses some faults."),
        (result(100, 11), "fair", "That is fair: the aim was 5% false alarms."),
        (result(49, 0), "poor", "misses most faults"),
        (result(100, 100), "poor", "That is poor"),
        (result(999, 1, 1000), "good", "(99.9%)"),
        (
            result(5, 0, 5),
            "good",
            "looks good. With so few test clips, the truth may be 57 to 100% caught and 0 to 43%",
        ),
        (result(100, 100, threshold=None), None, "every clip counts as an alarm"),
    ],
)
def test_whether_an_ids_figures_are_good(figures, grade, words):
    (finding,) = findings.per_id([figures])
    assert (finding.grade, words in finding.text) == (grade, True), finding


def test_a_poor_id_does_not_hide_among_good_ones():
    overall = findings.overall([*(result(100, 0, name=name) for name in "abcdefghijk"), result(10, 0, name="z")])
    assert (overall.grade, overall.text.endswith("That is good for a, b, c and 8 more; poor for z.")) == ("poor", True)


@pytest.mark.parametrize(("alarms", "words"), [(10, "Expect a false alarm on about 5%"), (11, "well above the 5%")])
def test_false_alarms_are_promised_only_if_the_test_clips_agree(alarms, words):
    assert words in findings.lead({}, [IdResult("a", 1.0, 0.05, 100, 0, alarms, 0)])[1]


def test_alarms_that_make_no_event_are_told_with_the_rule(caplog):
    verdicts = [Verdict(f"{n}.wav", "pump", 0, 2, None, "anomalous" if n > 1 else "normal") for n in range(12)]
    with caplog.at_level("INFO", "train"):
        printing.Verdicts(as_json=False).summary(Scores(verdicts, [], {"pump": Rule(12, 0.2), "fan": Rule(3, 0.1)}))
    assert [message.partition(" with")[0] for message in caplog.messages] == ["For pump, an event is 12 alarms"]
