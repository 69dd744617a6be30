"""Spectrograms of a posted recording. They are always log-mel, since a detector's feature may have no time axis."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

import featstore
from featstore import Recipe
from featstore.audio.convert import as_float, pick_channel
from train.clips.levels import Values
from train.detectors.regions import Region
from train.monitor.verdicts import Verdict
from train.report import pictures
from train.report.drawing import Axis, Chart

_PARAMS = {"n_fft": 1024, "hop_length": 256, "n_mels": 128, "fmin": 0.0}
_LEFT, _TOP, _WIDTH, _HEIGHT, _MARGIN = 70, 12, 700, 256, 36  # of the plot in a PNG, in pixels
_MARK = "#22d3ee"


def _on_bands(region: Region, edges: NDArray[np.float64]) -> Region:
    """The region, with its bins counted in the bands that have these edges."""
    if region.low_hz is None or region.high_hz is None:
        return replace(region, bins=(0, len(edges) - 1))
    low, high = (int(np.abs(edges - hz).argmin()) for hz in (region.low_hz, region.high_hz))
    return replace(region, bins=(max(low - 1, 0), min(high + 1, len(edges) - 1)))  # the frame lies just outside


class Recording(NamedTuple):
    samples: NDArray[Any]  # (samples, channels)
    sr: int
    recipe: Recipe  # the detector's
    start: float = 0  # of the samples, in seconds into the recording

    def mono(self, verdict: Verdict) -> Values:
        """The sound that was judged."""
        first, last = (round((seconds - self.start) * self.sr) for seconds in (verdict.start, verdict.end))
        return as_float(pick_channel(self.samples[first:last], self.recipe.channel))

    def levels(self, verdict: Verdict) -> tuple[Values, Recipe, list[Region]]:
        params: dict[str, Any] = {**_PARAMS, "fmax": min(self.sr, self.recipe.sr) / 2}
        recipe = Recipe("logmel", params, 1, False, self.sr, self.recipe.channel)
        where = [_on_bands(region, bands.edges) for region in verdict.where if (bands := recipe.feature.bands)]
        return featstore.extract(self.mono(verdict), self.sr, "logmel", **params).numpy(), recipe, where

    def charts(self, verdict: Verdict) -> list[Chart]:
        return pictures.window(verdict, *self.levels(verdict))

    def png(self, verdict: Verdict) -> str:
        """A data URI that stands alone, with its axes and frames drawn in."""
        levels, recipe, where = self.levels(verdict)
        x, y = Axis.time(verdict.start, verdict.end), pictures.bin_axis(recipe, levels.shape[1])
        image = Image.new("RGB", (_LEFT + _WIDTH + _MARGIN, _TOP + _HEIGHT + _MARGIN + 8), "white")
        image.paste(pictures.heat_map(levels).resize((_WIDTH, _HEIGHT)), (_LEFT, _TOP))
        pen = ImageDraw.Draw(image)

        def point(seconds: float, bin_: float) -> tuple[float, float]:
            return _LEFT + _WIDTH * float(x.at(seconds)), _TOP + _HEIGHT * (1 - float(y.at(bin_)))

        labels = [(np.add(point(tick, 0), (0, 12)), label) for tick, label in x.ticks]
        labels += [(np.add(point(x.low, tick), (-32, 0)), label) for tick, label in y.ticks]
        for (left, top), label in [*labels, ((_LEFT + _WIDTH / 2, _TOP + _HEIGHT + 32), x.title)]:
            pen.text((left, top), label, "black", anchor="mm", font_size=14)
        for region in where:
            for start, end in region.times:
                pen.rectangle((point(start, region.bins[1]), point(end, region.bins[0])), outline=_MARK, width=2)
        return pictures.data_uri(image)
