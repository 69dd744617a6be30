"""Pictures of one clip: its feature, what the detector expected, and where they differ."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from featstore import Recipe
from train.detectors import Explanation
from train.detectors.regions import Region

NORMAL, ANOMALY, NEUTRAL = "#1f6fb4", "#d1495b", "#6b7280"
_MARK = "#22d3ee"
_DPI = 110


def panels(columns: int, width: float = 11, height: float = 2.8) -> tuple[Figure, list[Axes]]:
    """Margins are fixed, because fitting them to the labels takes longer than drawing."""
    figure = Figure((width, height), dpi=_DPI)
    margins = {"left": 0.75 / width, "right": 1 - 0.25 / width, "bottom": 0.52 / height, "top": 1 - 0.3 / height}
    return figure, list(figure.subplots(1, columns, squeeze=False, gridspec_kw={**margins, "wspace": 0.22})[0])


def data_uri(figure: Figure) -> str:
    """A PNG, for an img element's src."""
    file = io.BytesIO()
    figure.savefig(file, format="png", pil_kwargs={"compress_level": 3})
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def _ticks(edges: NDArray[np.float64], *, hertz: bool) -> tuple[list[float], list[str]]:
    """Round values, at their positions among the bins."""
    spread = np.interp(np.linspace(0.08, 0.92, 5) * (len(edges) - 1), range(len(edges)), edges)
    values = sorted({float(f"{value:.1g}") if hertz else round(value) for value in spread})
    values = [value for value in values if edges[0] <= value <= edges[-1]]
    return np.interp(values, edges, range(len(edges))).tolist(), [f"{value:.0f}" for value in values]


def clip_picture(
    explanation: Explanation, recipe: Recipe, start: float, where: Sequence[Region], *, whole: bool = True
) -> str:
    """The input with ``where`` marked and, if ``whole``, the expectation and the error beside it. As a data URI."""
    spectrum, step = recipe.feature.bands, recipe.feature.frame_seconds or 1
    shown = spectrum.bins if spectrum else slice(0, explanation.actual.shape[1])
    actual, expected, error = (np.nan_to_num(part[:, shown].T).clip(-1e30, 1e30) for part in explanation)
    bins, frames = actual.shape
    figure, axes = panels((2 if frames == 1 else 3) if whole else 1)
    ticks, labels = _ticks(spectrum.edges if spectrum else np.arange(bins + 1.0), hertz=bool(spectrum))
    axis = "Hz" if spectrum else "bin"
    if frames == 1:
        middles = np.arange(bins) + 0.5
        axes[0].plot(middles, actual, color="black", linewidth=1, label="input")
        axes[0].plot(middles, expected, color=NORMAL, linewidth=1, label="reconstruction")
        axes[0].legend(fontsize=8, loc="upper right")
        axes[0].set(title="Input and reconstruction", ylabel="dB" if spectrum else "value")
        for panel in axes[1:]:
            panel.stairs(error[:, 0], fill=True, color=NEUTRAL)
            panel.set(title="Error")
        for panel in axes:
            panel.set(xlim=(0, bins), xlabel=axis)
            panel.set_xticks(ticks, labels)
            for region in where:
                panel.axvspan(*(bin_ - shown.start for bin_ in region.bins), color=ANOMALY, alpha=0.2, linewidth=0)
        return data_uri(figure)

    low, high = np.percentile(actual, [0.5, 99.95])
    images = (
        ("Input", actual, "magma", low, high),
        ("Reconstruction", expected, "magma", low, high),
        ("Error", np.sqrt(error), "Greys", 0, np.sqrt(error.max())),
    )
    extent = (start, start + frames * step, 0, bins)
    for panel, (title, image, colours, lowest, highest) in zip(axes, images, strict=False):
        panel.imshow(image, colours, origin="lower", aspect="auto", vmin=lowest, vmax=highest, extent=extent)
        panel.set(title=title, xlabel="seconds" if recipe.feature.frame_seconds else "frame")
        panel.set_yticks(ticks, labels)
        panel.ticklabel_format(axis="x", useOffset=False)
    axes[0].set_ylabel(axis)
    for region in where:
        for first, last in region.times:
            left, right = max(first - step / 2, extent[0]), min(last + 1.5 * step, extent[1])
            corner, height = (left, region.bins[0] - shown.start), region.bins[1] - region.bins[0]
            mark = Rectangle(corner, right - left, height, fill=False, color=_MARK, lw=1.5, clip_on=False, zorder=3)
            axes[0].add_patch(mark)
    return data_uri(figure)
