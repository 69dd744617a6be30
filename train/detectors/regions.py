"""Where a clip departs from normal. The detector names the bands, and the ID's usual levels give times and dB."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featstore import Recipe
from train.baseline.usual import UsualLevels
from train.detectors import Explanation
from train.wording import clock, series

_MOST_BANDS, _MOST_SPANS, _NAMED_SPANS = 3, 8, 3
_NOTABLE = 0.3  # of the way from the usual error to the largest
_STEADY_DB = 2.5  # a change that is worth naming
_BRIEF_DB = 2.0  # beyond the usual peaks or troughs, over a whole band
_USUAL_RANGE_DB = 15  # from low to high; it sets the scale of a feature that is not in decibels
Floats = NDArray[Any]


@dataclass(frozen=True)
class Region:
    bins: tuple[int, int]  # the first of the feature's, and the one after the last
    low_hz: float | None  # None where the feature has no frequency axis
    high_hz: float | None
    times: list[tuple[float, float]]  # seconds into the recording; frames, for users' own arrays
    throughout: bool | None  # None for a vector feature, which cannot tell
    change_db: float | None  # from the ID's usual level

    def __str__(self) -> str:
        """Such as "8 dB quieter than usual at 3.4 to 4.8 kHz, all the time"."""
        change = self.change_db or 0
        text = (
            "unusual" if abs(change) < 1 else f"{abs(change):.0f} dB {'louder' if change > 0 else 'quieter'} than usual"
        )
        if self.low_hz is None or self.high_hz is None:
            first, last = self.bins[0], self.bins[1] - 1
            text += f" in bins {first} to {last}" if first < last else f" in bin {first}"
        else:
            text += f" at {_band(self.low_hz, self.high_hz)}"
        if self.throughout is None:
            return text
        return f"{text}, {'all the time' if self.throughout else _when(self.times)}"


def _band(low: float, high: float) -> str:
    if high < 1000:
        return f"{low:.0f} to {high:.0f} Hz"
    if 0 < low < 1000:
        return f"{low:.0f} Hz to {high / 1000:.1f} kHz"
    digits = 1 if high - low > 100 else 2
    return f"{round(low / 1000, digits):g} to {round(high / 1000, digits):g} kHz"


def _when(times: list[tuple[float, float]]) -> str:
    """In seconds, and after a recording's first minute by the clock."""
    first, last = times[0][0], times[-1][1]
    moment = clock if last >= 60 else "{:.1f} s".format
    if len(times) > _NAMED_SPANS:
        return f"on and off from {moment(first)} to {moment(last)}"
    spans = (f"from {moment(a)} to {moment(b)}" if b - a > 0.15 else f"at {moment(a)}" for a, b in times)
    return series(list(dict.fromkeys(spans)))


def _peaks(profile: NDArray[Any], most: int, gap: int) -> list[slice]:
    """The stretches where ``profile`` stands out, the largest first. Those at most ``gap`` apart are one."""
    usual = np.percentile(profile, 25)
    high = np.flatnonzero(profile >= min(usual + _NOTABLE * (profile.max() - usual), profile.max()))
    runs = [slice(int(run[0]), int(run[-1]) + 1) for run in np.split(high, np.flatnonzero(np.diff(high) > gap + 1) + 1)]
    runs.sort(key=lambda run: -profile[run].sum())
    return [run for run in runs[:most] if profile[run].sum() >= 0.1 * profile[runs[0]].sum()]


def _spans(excursion: Floats) -> list[slice]:
    """When a band goes beyond its usual peaks or troughs, in order of time."""
    size = np.abs(excursion)
    return sorted(_peaks(size, _MOST_SPANS, 3), key=lambda span: span.start) if size.max() >= _BRIEF_DB else []


def _departures(error: Floats, steady: Floats, excursions: Floats) -> list[tuple[slice, list[slice]]]:
    """Bands, each with its spans of time if it is brief. What happens in all bands at once is said once."""
    everywhere, common = np.median(excursions, 1), float(np.median(steady))
    common = common if (np.sign(common) * steady >= _STEADY_DB).mean() >= 0.75 else 0
    broad = [spans for spans in [_spans(everywhere)] if spans] + [[]] * bool(common)
    blamed = _peaks(error.mean(0), _MOST_BANDS, error.shape[1] // 32)
    found: list[tuple[slice, list[slice]]] = []
    for band in blamed:
        change = abs(steady[band].mean() - common)
        own = np.where(np.abs(everywhere) < _BRIEF_DB / 4, excursions[:, band].mean(1), 0)
        spans = [] if change >= _STEADY_DB else _spans(own)
        if spans or change >= (_STEADY_DB if broad else 1):
            found.append((band, spans))
    if not found and not broad:  # the texture has changed, and not the level
        return [(band, []) for band in blamed]
    return found + [(slice(0, error.shape[1]), spans) for spans in broad]


def find(explanation: Explanation, usual: UsualLevels, recipe: Recipe, start: float, end: float) -> list[Region]:
    """The regions of the clip from ``start`` to ``end`` seconds that add most to its score."""
    spectrum, step = recipe.feature.bands, recipe.feature.frame_seconds or 1
    shown = spectrum.bins if spectrum else slice(0, explanation.error.shape[1])
    decibels = spectrum is not None and spectrum.scale != "PCEN"
    levels: Floats = explanation.actual[:, shown].astype(np.float64)
    error = np.nan_to_num(explanation.error[:, shown]).astype(np.float64)
    usual = UsualLevels(*(part[shown] for part in usual))
    unit = 1 if decibels else (np.median(usual.high - usual.low) / _USUAL_RANGE_DB or np.inf)
    steady = usual.steady_change(levels)
    excursions = levels - steady - usual.clip_to_normal_range(levels)
    end = end if recipe.feature.frame_seconds else len(levels)
    regions = []
    for band, spans in _departures(error, steady / unit, excursions / unit):
        times = [(max(start + (s.start - 0.5) * step, start), min(start + (s.stop - 0.5) * step, end)) for s in spans]
        change = np.concatenate([levels[span, band] for span in spans]) - usual.middle[band] if spans else steady[band]
        regions.append(
            Region(
                (shown.start + band.start, shown.start + band.stop),
                round(float(spectrum.edges[band.start])) if spectrum else None,
                round(float(spectrum.edges[band.stop])) if spectrum else None,
                [(round(first, 3), round(last, 3)) for first, last in times or [(start, end)]],
                None if recipe.vector else not spans,
                round(float(change.mean()), 1) if decibels else None,
            )
        )
    return regions
