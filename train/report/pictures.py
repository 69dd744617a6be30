"""Pictures of one clip: its feature, what the detector expected, and where they differ."""

import base64
import io
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from featstore import Recipe
from train.clips.levels import Values
from train.detectors import Explanation
from train.detectors.regions import Region
from train.monitor.verdicts import Verdict
from train.report.drawing import Axis, Chart
from train.wording import clock

_LEVELS = ((5, 5, 20), (70, 20, 115), (175, 50, 120), (250, 130, 90), (255, 250, 195))  # from quiet to loud
_ERRORS = ((255, 255, 255), (0, 0, 0))
_MOST_PIXELS = 640  # along either axis


def data_uri(image: Image.Image) -> str:
    image.save(file := io.BytesIO(), "png", compress_level=3)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def _scale(values: Sequence[Values]) -> tuple[float, float]:
    low, high = np.percentile(np.concatenate([each.ravel() for each in values]), [0.5, 99.95])
    return float(low), float(high)


def heat_map(
    values: Values, scale: tuple[float, float] | None = None, colours: Sequence[Sequence[int]] = _LEVELS
) -> Image.Image:
    """(frames, bins) as pixels, with the lowest bin at the bottom."""
    for axis, size in enumerate(values.shape):
        values = np.maximum.reduceat(values, np.arange(0, size, -(-size // _MOST_PIXELS)), axis)
    low, high = scale or _scale([values])
    shades = ((values.T[::-1] - low) / (high - low or 1)).clip(0, 1)
    image = Image.fromarray(np.ascontiguousarray(255 * shades, np.uint8))
    steps = np.linspace(0, len(colours) - 1, 256)
    palette = [np.interp(steps, range(len(colours)), channel) for channel in zip(*colours, strict=True)]
    image.putpalette(np.transpose(palette).astype(np.uint8).tobytes())
    return image


def _shown(values: Values, recipe: Recipe) -> Values:
    bands = recipe.feature.bands
    return np.nan_to_num(values[:, bands.bins if bands else slice(None)]).clip(-1e30, 1e30)


def bin_axis(recipe: Recipe, bins: int) -> Axis:
    """It counts the feature's bins, and is labelled with round frequencies if they have any."""
    if not (bands := recipe.feature.bands):
        return Axis.linear("bin", 0, bins, 1)
    positions = np.arange(len(bands.edges)) + bands.bins.start
    spread = np.interp(np.linspace(0.08, 0.92, 5) * bins, range(bins + 1), bands.edges)
    values = [hz for hz in sorted({float(f"{hz:.1g}") for hz in spread}) if bands.edges[0] <= hz <= bands.edges[-1]]
    labels = [f"{hz:g} Hz" if hz < 1000 else f"{hz / 1000:g} kHz" for hz in values]
    ticks = list(zip(np.interp(values, bands.edges, positions).tolist(), labels, strict=True))
    return Axis("", bands.bins.start, bands.bins.start + bins, ticks)


def _spectrogram(title: str, image: Image.Image, shape: Sequence[int], recipe: Recipe, start: float) -> Chart:
    step = recipe.feature.frame_seconds
    x = Axis.time(start, start + shape[0] * step) if step else Axis.linear("frame", 0, shape[0], 1)
    return Chart(title, x, bin_axis(recipe, shape[1])._replace(title=title), image=data_uri(image))


def _curves(curves: Mapping[str, Values], recipe: Recipe, title: str, where: Sequence[Region]) -> Chart:
    """Of a vector feature, which has no time axis."""
    every = np.concatenate(list(curves.values()))
    chart = Chart(title, bin_axis(recipe, every.shape[1]), Axis.around(title, every, logarithmic=False))
    chart.spans([region.bins for region in where], "anomalous")
    for (label, curve), colour in zip(curves.items(), ("ink", "normal"), strict=False):
        chart.line(chart.x.low + 0.5 + np.arange(every.shape[1]), curve[0], colour, label * (len(curves) > 1))
    return chart


def side_by_side(
    clips: Mapping[str, Values], recipe: Recipe, starts: Sequence[float], where: Sequence[Region]
) -> list[Chart]:
    """One or two clips' levels (frames, bins) by title, on one scale. ``where`` is marked on the first."""
    shown = {title: _shown(levels, recipe) for title, levels in clips.items()}
    if recipe.vector:
        return [_curves(shown, recipe, "Level in dB" if recipe.feature.bands else "Value", where)]
    scale = _scale(list(shown.values()))
    charts = [
        _spectrogram(title, heat_map(levels, scale), levels.shape, recipe, start)
        for (title, levels), start in zip(shown.items(), starts, strict=True)
    ]
    for region in where:
        charts[0].spans(region.times, "mark", shape="frame", y=region.bins)
    return charts


def window(verdict: Verdict, levels: Values, recipe: Recipe, where: Sequence[Region]) -> list[Chart]:
    title = f"The sound from {clock(verdict.start)} to {clock(verdict.end)}"
    return side_by_side({title: levels}, recipe, [verdict.start], where)


def explained(explanation: Explanation, recipe: Recipe, start: float, where: Sequence[Region]) -> list[Chart]:
    """The clip with ``where`` marked, the detector's reconstruction of it, and the error."""
    levels = {"This clip": explanation.actual, "What the detector expected": explanation.expected}
    charts, error = side_by_side(levels, recipe, [start] * 2, where), np.sqrt(_shown(explanation.error, recipe))
    if recipe.vector:
        return [*charts, _curves({"": error}, recipe, "Where they differ", where)]
    image = heat_map(error, (0, float(error.max())), _ERRORS)
    return [*charts, _spectrogram("Where they differ", image, error.shape, recipe, start)]
