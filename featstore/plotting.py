"""``featstore.plot``: what a machine's normal and anomalous clips look like."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure, SubFigure

from featstore.datasets.recording import Clip
from featstore.errors import StoreError, UsageError
from featstore.features.feature import Array, Feature
from featstore.store.reader import Store

_COLOURS = {"normal": "#1f6fb4", "anomaly": "#d1495b", None: "#666666"}
_MOST_CLIPS = 500  # per label, behind the curves
Labelled = dict[str | None, list[Clip]]


def _levels(values: Array, feature: Feature) -> tuple[Array, str]:
    """The values as they are drawn, and their unit."""
    if not (bands := feature.bands):
        return values, ""
    return (bands.decibel_factor * np.log10(values + 1e-12), "dB") if bands.decibel_factor else (values, bands.scale)


def _title(clip: Clip) -> str:
    name = clip.path if len(clip.path) < 60 else f"...{clip.path[-57:]}"
    return f"{clip.label or 'unlabelled'}: {name.encode(errors='replace').decode()}"


def _spectrograms(figure: SubFigure, store: Store, feature: str, clips: Sequence[Clip]) -> None:
    kind = store.recipe(feature).feature
    images, units = zip(*(_levels(store.read(clip, feature).T, kind) for clip in clips), strict=True)
    low, high = np.percentile(np.concatenate([image.ravel() for image in images]), [0.5, 99.99])
    panels = figure.subplots(1, len(clips), sharey=True, squeeze=False)[0]
    for axes, clip, image in zip(panels, clips, images, strict=True):
        extent = (clip.start, clip.start + image.shape[1] * (kind.frame_seconds or 1), 0, len(image))
        shown = axes.imshow(image, "magma", origin="lower", aspect="auto", vmin=low, vmax=high, extent=extent)
        axes.set_title(_title(clip), color=_COLOURS[clip.label], fontsize=10)
        axes.set_xlabel("seconds" if kind.frame_seconds else "frame")
    panels[0].set_ylabel(f"{feature} bin")
    figure.colorbar(shown, ax=panels, label=units[0], pad=0.01)


def _curves(figure: SubFigure, store: Store, feature: str, clips: Sequence[Clip]) -> None:
    """For a feature with one value per frame."""
    kind, axes = store.recipe(feature).feature, figure.subplots()
    for clip in clips:
        values = store.read(clip, feature)[:, 0]
        time = np.arange(len(values)) * (kind.frame_seconds or 1)
        axes.plot(time, values, color=_COLOURS[clip.label], label=_title(clip), linewidth=1.2)
    axes.set_xlabel("seconds into the clip" if kind.frame_seconds else "frame")
    axes.set_ylabel(f"{feature} ({kind.bin_names[0]})" if kind.bin_names else feature)
    axes.legend(fontsize=8)


def _vectors(figure: SubFigure, store: Store, feature: str, labelled: Labelled) -> None:
    kind = store.recipe(feature).feature
    values = {
        label: np.stack(list(store.read_many(clips[:: -(-len(clips) // _MOST_CLIPS)], feature)))
        for label, clips in labelled.items()
    }
    parts = kind.parts or {feature: (kind, slice(None))}
    panels = figure.subplots(1, len(parts), squeeze=False)[0]
    for axes, (name, (part, place)) in zip(panels, parts.items(), strict=True):
        for label, rows in values.items():
            levels, unit = _levels(rows[:, place], part)
            low, middle, high = np.percentile(levels, [10, 50, 90], axis=0)
            axes.plot(middle, color=_COLOURS[label], label=f"{label or 'unlabelled'} ({len(rows)})", linewidth=1.2)
            axes.fill_between(range(len(middle)), low, high, color=_COLOURS[label], alpha=0.2, linewidth=0)
        if part.bin_names:
            axes.set_xticks(range(len(part.bin_names)), part.bin_names, fontsize=7)
        axes.set_yscale(part.plot_scale)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.set_title(f"{name} ({unit})" if unit else name, fontsize=10)
    panels[0].legend(fontsize=8)
    figure.suptitle(f"{feature}: median and 10th to 90th percentile over clips", fontsize=10)


def plot(location: str | os.PathLike[str], out: str | os.PathLike[str] | None = None, *, id: str | None = None) -> Path:
    """Draw one ID of a store (by default the first with anomalies) into ``out``, and return that path."""
    store = Store(location)
    clips = [c for c in store.clips(id=id) if not c.silent and all(store.has(c, name) for name in store.features)]
    if not clips:
        raise StoreError(f"{store.location} has no clips to draw{f' for {id}' if id else ''}. IDs: {store.ids}.")
    lead = next((clip for clip in clips if clip.label == "anomaly"), clips[0])
    clips = [clip for clip in clips if (clip.id, clip.snr) == (lead.id, lead.snr)]
    labelled: Labelled = {label: [clip for clip in clips if clip.label == label] for label in ("normal", "anomaly")}
    labelled = {label: members for label, members in labelled.items() if members} or {None: clips}
    framed = [name for name in store.features if not store.recipe(name).vector]
    framed.sort(key=lambda name: store.recipe(name).feature.bands is None)  # a spectrogram, if there is one
    vectors = [name for name in store.features if store.recipe(name).vector]

    path = Path(out or f"{store.machine}_{lead.id}.png")
    with rc_context({"text.parse_math": False, "axes.formatter.use_mathtext": False}):  # names may hold dollar signs
        figure = Figure((14, 3.6 * (bool(framed) + bool(vectors))), dpi=110, layout="constrained")
        if path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
            raise UsageError(f"--out is {path}, but must end in .png, .pdf or .svg.")
        figure.suptitle(f"{store.machine} {lead.id}" + ("" if lead.snr is None else f" at {lead.snr} dB"))
        rows = figure.subfigures(bool(framed) + bool(vectors), squeeze=False)[:, 0]
        if framed:
            draw = _curves if store.shape(lead, framed[0])[1] == 1 else _spectrograms
            draw(rows[0], store, framed[0], [members[0] for members in labelled.values()])
        if vectors:
            _vectors(rows[-1], store, vectors[0], labelled)
        figure.savefig(path)
    return path
