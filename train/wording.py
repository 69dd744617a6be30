"""Numbers, as people say them."""

from collections.abc import Sequence
from datetime import UTC, datetime


def clock(seconds: float) -> str:
    """Such as 1:02:03, or 0:00:02.5."""
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes // 60}:{minutes % 60:02d}:{tenths / 10:04.1f}".removesuffix(".0")


def local(stamp: float) -> datetime:
    """Seconds since 1970, in this computer's time zone."""
    return datetime.fromtimestamp(stamp, UTC).astimezone()


def date(moment: datetime) -> str:
    return f"{moment.day} {moment:%b %Y %H:%M}"


def period(start: datetime, end: datetime) -> str:
    """Such as "3 Jan 2027 14:20 to 16:50". A short one has seconds."""
    seconds = "" if (end - start).total_seconds() >= 600 else ":%S"
    last = f"{end:%H:%M}" if start.date() == end.date() else date(end)
    return f"{date(start)}{seconds and start.strftime(seconds)} to {last}{seconds and end.strftime(seconds)}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} minutes"
    return f"{seconds / 3600:.0f} hours" if seconds < 72 * 3600 else f"{seconds / 86_400:,.0f} days"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def share(fraction: float) -> str:
    """A whole percentage, unless that would round to none or all."""
    return f"{fraction:.1%}" if 0 < fraction < 0.01 or 0.99 < fraction < 1 else f"{fraction:.0%}"


def series(items: Sequence[str], most: int = 4) -> str:
    """Such as "a, b and c", or "a, b and 5 more"."""
    *first, last = items if len(items) <= most else [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return f"{', '.join(first)} and {last}" if first else last
