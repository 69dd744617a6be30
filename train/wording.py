"""Numbers, as people say them."""

from collections.abc import Sequence


def clock(seconds: float) -> str:
    """Such as 1:02:03, or 0:00:02.5."""
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes // 60}:{minutes % 60:02d}:{tenths / 10:04.1f}".removesuffix(".0")


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def share(fraction: float) -> str:
    """A whole percentage, unless that would round to none or all."""
    return f"{fraction:.1%}" if 0 < fraction < 0.01 or 0.99 < fraction < 1 else f"{fraction:.0%}"


def series(items: Sequence[str], most: int = 4) -> str:
    """Such as "a, b and c", or "a, b and 5 more"."""
    *first, last = items if len(items) <= most else [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return f"{', '.join(first)} and {last}" if first else last
