"""When a recording started."""

import os
import struct
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from featstore.audio.files import loose_file
from featstore.audio.times import start_of
from tests.support import encoded, sound

MODIFIED = datetime(2027, 1, 20, 9, 0)
AFTERNOON = datetime(2027, 1, 3, 14, 20, 5)


@pytest.fixture(autouse=True)
def _central_europe():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def start(name, before=b"", after=b"", order=None, modified=MODIFIED):
    plain, path = encoded(sound(0, 0.01)), Path(name)
    body = b"WAVE" + before + plain[12:] + after
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    os.utime(path, (modified.timestamp(),) * 2)
    found = start_of(loose_file(name, name), order)
    return datetime.fromtimestamp(found.time), found.doubt


def chunk(name, body):
    return name + struct.pack("<I", len(body)) + body + b"\0" * (len(body) % 2)


@pytest.mark.parametrize(
    "name",
    [
        *("pump07/2027-01-03_14-20-05.wav", "2027-01-03T14:20:05.wav", "20270103_142005.WAV", "20270103142005.wav"),
        *("S4A01234_20270103_142005.wav", "pump_07_2027_01_03_14_20_05.wav", "2027.01.03 14.20.05.wav"),
        *("20270103T132005Z.wav", "2027-01-03T15-20-05+0200.wav", "2027-01-03T08:20:05-05:00.wav"),
        *("20270103T082005-0500.wav", "2027-01-03_14-20-05-0001.wav", "2027-01-03 13-20-05 UTC.wav"),
        *("Recording 2027-1-3 at 2.20.05 PM.wav", "2027-01-03_14h20m05s.wav", "03-Jan-2027 14-20-05.wav"),
        *("January 3, 2027 14.20.05.wav", "2027/01/03/14-20-05.wav", "2027-01-03/pump_142005.wav"),
        *("270103_142005.wav", "1798982405.wav", "rec-1798982405000.wav", "2027-01-03_14-20-05_ch1.wav"),
        *("2026-12-24_08-00-00/20270103_142005.wav", "2027-01-03/pump_07_14-20-05.wav"),
    ],
)
def test_the_usual_spellings(name):
    assert start(name) == (AFTERNOON, None)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("2027-01-03_1420.wav", (2027, 1, 3, 14, 20)),
        ("270120_0850.wav", (2027, 1, 20, 8, 50)),
        ("2027-01-03 12.05 AM.wav", (2027, 1, 3, 0, 5)),
        ("2027-01-03_14-20-05.250.wav", (2027, 1, 3, 14, 20, 5, 250_000)),
        ("13.01.2027_14-20.wav", (2027, 1, 13, 14, 20)),
        ("01-13-2027_14-20.wav", (2027, 1, 13, 14, 20)),
        ("01012027_142000.wav", (2027, 1, 1, 14, 20)),
    ],
)
def test_other_times(name, expected):
    assert start(name) == (datetime(*expected), None)


@pytest.mark.parametrize(
    "name",
    [
        "00000003.wav",
        "normal_id_00_00000012.wav",
        "2027-01-03_001.wav",
        "2027-13-45_99-99.wav",
        "110203_0405.wav",
        "2027-01-03/rec_0010.wav",
        "270103_0010.wav",
        "2027-01-03_0001.wav",
        "2027-01-03_1450rpm.wav",
        "SN1400123456.wav",
    ],
)
def test_a_name_without_a_time(name):
    assert start(name) == (MODIFIED, None)


def test_an_ambiguous_date_is_not_guessed():
    found, doubt = start("03-01-2027_14-20-05.wav")
    assert (found, "ambiguous" in doubt) == (MODIFIED, True)
    assert start("03-01-2027_14-20-05.wav", order="dmy") == (AFTERNOON, None)
    assert start("01-03-2027_14-20-05.wav", order="mdy") == (AFTERNOON, None)
    assert start("2027-01-03_14-20-05.wav", order="mdy") == (AFTERNOON, None)


@pytest.mark.parametrize("place", ["before", "after"])
@pytest.mark.parametrize(
    "tag",
    [
        chunk(b"bext", bytes(320) + b"2027-01-0314:20:05" + bytes(264)),
        chunk(b"bext", bytes(320) + b"2027:01:0314-20-05" + bytes(265)),
        chunk(b"guan", b"GUANO|Version: 1.0\nTimestamp: 2027-01-03T14:20:05\n"),
        chunk(b"guan", b"GUANO|Version:1.0\r\nTimestamp:2027-01-03 08:20:05-05:00\0"),
    ],
    ids=["bwf", "bwf with colons", "guano", "guano with a zone"],
)
def test_a_tag_comes_after_the_name_and_before_the_modification_time(tag, place):
    assert start("a.wav", **{place: tag}) == (AFTERNOON, None)
    assert start("2026-05-06_07-08-09.wav", **{place: tag})[0] == datetime(2026, 5, 6, 7, 8, 9)


@pytest.mark.parametrize("tag", [chunk(b"bext", bytes(602)), chunk(b"guan", b"Timestamp: soon\xff")])
def test_an_empty_or_broken_tag(tag):
    assert start("a.wav", tag) == (MODIFIED, None)


@pytest.mark.parametrize("hour", [0, 1])
def test_the_hour_that_comes_twice(hour):
    moment = datetime(2026, 10, 25, hour, 30, tzinfo=UTC)
    assert start("2026-10-25_02-30.wav", modified=moment)[0].timestamp() == moment.timestamp()
