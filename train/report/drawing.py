"""Axes and marks for the ``chart`` macro, which draws them as SVG. The plot stretches to the page; its text does not.

Marks are thinned to what a screen can show, so a chart's size is bounded.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from train.wording import clock, local

SIDE = 1000  # of the square that marks are drawn in
_TICKS, _LOG_RANGE = 4, 15  # positive values that span more than this factor get a logarithmic axis
_CLOCK_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14_400, 21_600, 43_200)
_DAY = 86_400
_DOT_GRID, _MOST_POINTS = (4, 20), 1100


def _multiples(low: float, high: float, step: float) -> list[float]:
    return [n * step for n in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]


def _round_step(span: float) -> float:
    unit = 10.0 ** math.floor(math.log10(span / _TICKS))
    return next(factor * unit for factor in (1, 2, 5, 10) if factor * unit >= span / (_TICKS + 1))


def _round_months(least: float) -> int:
    return next((step for step in (1, 2, 3, 4, 6) if step >= least), 12 * math.ceil(least / 12))


def _short(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e6 else f"{value:.4g}"


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]] = ()
    logarithmic: bool = False

    @classmethod
    def linear(
        cls, title: str, low: float, high: float, least_step: float = 0, label: Callable[[float], str] = _short
    ) -> Self:
        ticks = _multiples(low, high, max(_round_step(high - low), least_step))
        return cls(title, low, high, [(tick, label(tick)) for tick in ticks])

    @classmethod
    def around(cls, title: str, values: ArrayLike, *, logarithmic: bool = True) -> Self:
        """With a margin, and logarithmic if that is allowed and helps. Values that are not finite do not count."""
        every = np.asarray(values, float)
        finite = every[np.isfinite(every)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 1)
        if not logarithmic or low <= 0 or high <= _LOG_RANGE * low:
            margin = 0.06 * (high - low) or 0.1 * abs(high) or 1
            return cls.linear(title, low - margin, high + margin)
        powers = cls.linear("", math.log10(low), math.log10(high), 1).ticks
        ticks = [10.0**power for power, _ in powers]
        if len(ticks) < 3:
            ticks = sorted(t for t in (*ticks, *(3 * t for t in ticks), 0.3 * ticks[0]) if low <= t <= high)
        margin = (high / low) ** 0.06
        return cls(title, low / margin, high * margin, [(tick, _short(tick)) for tick in ticks], True)

    @classmethod
    def time(cls, start: float, end: float) -> Self:
        """Seconds into a recording, and after its first minute the clock."""
        if end < 60:
            return cls.linear("seconds", start, end)
        span = end - start
        steps = (0.2, 0.5, *_CLOCK_STEPS, _DAY * math.ceil(span / _DAY / _TICKS))
        ticks = _multiples(start, end, next(step for step in steps if span / step <= _TICKS))
        return cls("time in the recording", start, end, [(tick, clock(tick)) for tick in ticks])

    @classmethod
    def dates(cls, start: float, end: float) -> Self:
        """Seconds since 1970, labelled with this computer's calendar and clock."""
        first, last, span = local(start), local(end), end - start
        if span > _TICKS * 14 * _DAY:
            step, label = _round_months(span / _TICKS / (30 * _DAY)), "{0:%b %Y}"
            months = range(12 * first.year + first.month - 1, 12 * last.year + last.month)
            moments = [datetime(month // 12, month % 12 + 1, 1) for month in months if not month % step]
        else:
            steps = (*_CLOCK_STEPS, _DAY, 2 * _DAY, 7 * _DAY, 10 * _DAY, 14 * _DAY)
            step = next(step for step in steps if span / step <= _TICKS)
            label = "{0.day} {0:%b}" if step >= _DAY else "{0:%H:%M}" if step >= 60 else "{0:%H:%M:%S}"
            midnight = datetime(first.year, first.month, first.day)
            seconds = _multiples(start - midnight.timestamp() - 3600, end - midnight.timestamp() + 3600, step)
            moments = [midnight + timedelta(seconds=each) for each in seconds]
        ticks = [(each.timestamp(), label.format(each)) for each in moments if start <= each.timestamp() <= end]
        days = dict.fromkeys(f"{each.day} {each:%b %Y}" for each in (first, last))
        return cls(" to ".join(days), start, end, ticks)

    def at(self, values: ArrayLike) -> NDArray[np.float64]:
        """Positions from 0 to 1."""
        scale = np.log if self.logarithmic else np.asarray
        low, high = scale(self.low), scale(self.high)
        return (scale(np.clip(np.asarray(values, float), self.low, self.high)) - low) / (high - low)


class Mark(NamedTuple):
    shape: str  # with ``colour``, classes of the style sheet
    colour: str
    label: str  # in the legend, if any
    path: str


@dataclass
class Chart:
    about: str  # for a screen reader
    x: Axis
    y: Axis
    height: int = 170  # in pixels
    image: str = ""  # a data URI, stretched behind the marks

    def __post_init__(self) -> None:
        self.marks: list[Mark] = []
        self.notes: list[tuple[float, str]] = []  # above the plot, at these values of x

    def _points(self, x: ArrayLike, y: ArrayLike) -> NDArray[np.intp]:
        points = np.stack(np.broadcast_arrays(self.x.at(x), 1 - self.y.at(y)), 1)
        return np.rint(SIDE * points[np.isfinite(points).all(1)]).astype(np.intp)

    def _add(self, shape: str, colour: str, label: str, path: str) -> None:
        if path:
            self.marks.append(Mark(shape, colour, label, path))

    def line(self, x: ArrayLike, y: ArrayLike, colour: str, label: str = "", shape: str = "line") -> None:
        points = self._points(x, y)
        if len(points) > _MOST_POINTS:
            points = points[np.linspace(0, len(points) - 1, _MOST_POINTS).astype(int)]
        self._add(shape, colour, label, "M" * bool(len(points)) + " ".join(f"{a},{b}" for a, b in points.tolist()))

    def dots(self, x: ArrayLike, y: ArrayLike, colour: str, label: str = "") -> None:
        points = self._points(x, y)
        points = points[np.unique(points // _DOT_GRID @ [SIDE, 1], return_index=True)[1]]
        self._add("dots", colour, label, "".join(f"M{a},{b}h.01" for a, b in points.tolist()))

    def spans(
        self, spans: ArrayLike, colour: str, label: str = "", shape: str = "area", y: tuple[float, float] | None = None
    ) -> None:
        """Boxes over each (start, end) of x. Those that touch are joined, and none is too thin to see."""
        starts, ends = np.rint(SIDE * self.x.at(np.reshape(spans, (-1, 2)))).astype(np.intp).T
        starts = starts.clip(max=SIDE - 4)
        opened, closed = (np.bincount(each, minlength=SIDE + 1) for each in (starts, np.maximum(ends, starts + 4)))
        edges = np.flatnonzero(np.diff((opened - closed).cumsum() > 0, prepend=False)).reshape(-1, 2)
        bottom, top = np.rint(SIDE * (1 - self.y.at(y or (self.y.low, self.y.high)))).astype(int)
        self._add(shape, colour, label, "".join(f"M{a},{top}H{b}V{bottom}H{a}z" for a, b in edges.tolist()))
