"""When a recording started: by its name, else by its BWF or GUANO tag, else by its modification time.

A time with no zone is local.
"""

import re
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple

from featstore.audio import wav
from featstore.audio.files import AudioFile

DateOrder = Literal["ymd", "dmy", "mdy"]
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_APART = r"[-_./ ]"
_YEAR, _NUMBER, _WORD = r"(?:19[7-9]|20\d)\d", r"\d\d?", rf"(?:{'|'.join(_MONTHS)})[a-z]*"
_CLOCK = (
    r"(?:[-_./ ,T]{1,3}|[ _]at[ _]|(?=\d{6}(?!\d))"
    r"|/[^/]*[-_ ](?=\d\d(?:\d{4}|[-_.:]\d\d[-_.:]\d\d)(?!\d)))"  # the date is a folder's name
    r"(?P<hour>\d\d|\d(?!\d))(?P<by>[-_.:h]?)(?P<minute>\d\d)(?:(?:(?P=by)|m)(?P<second>\d\d)(?:[.,]?(?P<part>\d{3,6}))?)?"
    r"(?!\d)s?(?:[\s_]?(?P<half>[ap])m(?![a-z]))?(?:[ _]?(?P<zone>Z|UTC|\+\d\d[:_-]?\d\d|-\d\d:\d\d|(?<=T.{6})-\d{4}|"
    r"(?<=T.{8})-\d{4})(?![a-z\d]))?(?P<letter>[a-z]?)"
)
_DATES: list[tuple[str, tuple[DateOrder, ...]]] = [  # each with the orders that it can be read in
    (rf"({_YEAR}){_APART}({_NUMBER}|{_WORD}){_APART}({_NUMBER})", ("ymd",)),
    (rf"({_NUMBER}){_APART}?({_WORD}){_APART}?({_YEAR})", ("dmy",)),
    (rf"({_WORD}){_APART}?({_NUMBER}),?{_APART}({_YEAR})", ("mdy",)),
    (rf"({_YEAR})(\d\d)(\d\d)", ("ymd",)),
    (rf"({_NUMBER})[-_. ]({_NUMBER})[-_. ]({_YEAR})", ("dmy", "mdy")),
    (rf"(\d\d)(\d\d)({_YEAR})", ("dmy", "mdy")),
    (r"(\d\d)[-.]?(\d\d)[-.]?(\d\d)(?=[-_ T]\d\d[-_.:]?\d\d)", ("ymd", "dmy", "mdy")),
]
_PATTERNS = [(re.compile(rf"(?<!\d)(?={date}{_CLOCK})", re.IGNORECASE), orders) for date, orders in _DATES]
_UNIX_TIME = re.compile(r"(?<![^\W_])(1[3-9]\d{8}|2[01]\d{8})(?:\.?(\d{3}))?(?![^\W_])")
_TAGGED_DATE = slice(320, 338)  # in BWF's 'bext' chunk: yyyy-mm-dd and hh:mm:ss, with any separators
_NEAR, _DAY, _HOUR = 2 * 366 * 86_400, 86_400, 3600


class Start(NamedTuple):
    time: float  # in seconds since 1970
    doubt: str | None = None  # why the name was not used; it continues the name


def _reading(found: re.Match[str], order: DateOrder, modified: float) -> float | None:
    parts = (str(_MONTHS.index(p[:3].lower()) + 1) if p.isalpha() else p for p in found.group(1, 2, 3))
    date, hour = dict(zip(order, map(int, parts), strict=True)), int(found["hour"])
    hour = hour % 12 + 12 * (found["half"].lower() == "p") if found["half"] else hour
    zone = re.sub(r"(?<=\d)\D", "", (found["zone"] or "").upper().replace("UTC", "Z"))
    text = f"{date['y'] + 2000 * (date['y'] < 100)}-{date['m']:02}-{date['d']:02}T{hour:02}:{found['minute']}"
    with suppress(ValueError):
        moment = datetime.fromisoformat(f"{text}:{found['second'] or '00'}.{found['part'] or 0}{zone}")
        # When the clocks go back, an hour comes twice.
        stamp = min((moment.replace(fold=fold).timestamp() for fold in (0, 1)), key=lambda t: abs(t - modified))
        # Bare digits are often a serial number, a take or a speed. Where they may be, the file's own time must agree.
        bare = not found["by"] and not found["second"]
        if bare and (found["letter"] or date["y"] < 100 or (hour == 0 and int(found["minute"]) % 5)):
            return stamp if abs(stamp - modified) < _HOUR else None
        return stamp if date["y"] >= 100 or -_NEAR < stamp - modified < _DAY else None
    return None


def _in_name(name: str, modified: float, order: DateOrder | None) -> set[float]:
    """The times that a name can be read as."""
    for pattern, orders in _PATTERNS:
        for found in list(pattern.finditer(name))[::-1]:
            readings = (_reading(found, each, modified) for each in orders if each == order or order not in orders)
            if times := {each for each in readings if each is not None}:
                return times
    stamps = (float(f"{seconds}.{part or 0}") for seconds, part in _UNIX_TIME.findall(name))
    return {stamp for stamp in stamps if stamp < time.time() + _DAY}


def _in_tag(file: AudioFile) -> float | None:
    with suppress(OSError, ValueError), Path(file.location).open("rb") as stream:
        tags = wav.read_tags(stream)
        if guano := re.search(rb"(?m)^\s*Timestamp\s*:\s*(\S+(?: \d\S+)?)", tags.get(b"guan", b"")):
            return datetime.fromisoformat(guano[1].decode().rstrip("\0")).timestamp()
        if bwf := re.fullmatch(rb"(\d{4})\D(\d\d)\D(\d\d)(\d\d)\D(\d\d)\D(\d\d)", tags.get(b"bext", b"")[_TAGGED_DATE]):
            return datetime.fromisoformat((b"%b-%b-%bT%b:%b:%b" % bwf.groups()).decode()).timestamp()
    return None


def start_of(file: AudioFile, order: DateOrder | None = None) -> Start:
    """``order`` settles a name such as ``03-01-2027``. The nearest folders count as part of the name."""
    parts = re.split(r"[/\\]", str(file))
    times = _in_name(parts[-1], file.modified, order) or _in_name("/".join(parts[-4:]), file.modified, order)
    if len(times) == 1:
        return Start(times.pop())
    tagged = None if file.member else _in_tag(file)
    source = "modification time" if tagged is None else "tag"
    doubt = f"has a date whose day and month are ambiguous, so its {source} was used. Give --date-order dmy or mdy"
    return Start(file.modified if tagged is None else tagged, doubt if times else None)
