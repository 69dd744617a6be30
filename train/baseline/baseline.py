"""What a run knows of healthy sound, whatever its detector: the operating states, and what is only the recorder."""

from dataclasses import dataclass, field, fields
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from featstore import Recipe
from train.baseline.recorder import GAIN_TOLERANCE_DB, Spectrum, gain_between, without_padding
from train.baseline.states import Loudness
from train.clips.ids import UNKNOWN
from train.clips.levels import Values, in_decibels
from train.files import Weights

_PREFIX = "baseline."
_EVEN = 1 / 3  # of a gain: how far the bands may differ from it, on average
_PEAK_MARGIN_DB = 3  # below the running machine, for the loudest tenth of a stopped one's frames
_OFF_MARGIN_DB = 4  # above the loudest clip in which the machine stood still


class Prepared(NamedTuple):
    """A clip as its detector is to see it."""

    value: Values  # with lost bands filled in
    state: int
    gain: float = 0.0  # in dB, against its state's usual level
    gain_changed: bool = False  # all of it, at all times, is louder or quieter than the machine and the tolerance allow
    cutoff: float | None = None  # in Hz, if more is missing than an ordinary codec takes away
    quiet: bool = False  # enough to be a stopped machine
    off: bool = False  # as quiet as this machine was when it stood still


@dataclass
class Baseline:
    """Each array has a row per state, unless it says otherwise. A detector treats each state as an ID of its own."""

    recipe: Recipe
    owners: NDArray[np.intp]  # the index of the state's ID; an ID's commonest state comes first
    centres: Values  # mean levels
    scale: Values  # per bin: what the distance from a centre is measured in
    level_ranges: Values | None = None  # how many dB the machine's own level varies; None if no recorder is modelled
    off_levels: Values | None = None  # per ID, the total level of the stopped machine, or NaN
    deviations: Values | None = None  # of some clips' mean levels from their centres
    examples: Values | None = None  # how the levels of a typical clip vary, (states, frames, bins)
    spectrum: Spectrum | None = field(init=False)

    def __post_init__(self) -> None:
        self.spectrum = None if self.level_ranges is None else Spectrum.of(self.recipe, len(self.scale))

    @classmethod
    def plain(cls, recipe: Recipe, ids: int, bins: int) -> Self:
        """One state per ID, and clips as they are: the published protocol, and runs of format 1."""
        return cls(recipe, np.arange(ids), np.zeros((ids, bins), np.float32), np.ones(bins, np.float32))

    def states_of(self, id_: int) -> NDArray[np.intp]:
        return np.flatnonzero(self.owners == id_)

    def name(self, state: int) -> str:
        own = self.states_of(self.owners[state])
        return "running" if len(own) == 1 else f"running {state - own[0] + 1}"

    @np.errstate(over="ignore", invalid="ignore")
    def place(self, means: Values, id_: int, kept: int | None = None) -> tuple[int, float]:
        """The state that a clip with these mean levels is in, and its gain. ``kept`` limits the bands that count."""
        own = self.states_of(id_)
        if not self.spectrum:
            return int(own[np.square((means - self.centres[own]) / self.scale).sum(1).argmin()]), 0.0
        differences = (means - self.centres[own])[:, self.spectrum.bins][:, :kept]
        gains = gain_between(differences)
        best = abs(differences - gains[:, None]).mean(1).argmin()
        return int(own[best]), float(gains[best])

    @np.errstate(over="ignore", invalid="ignore")
    def prepare(self, value: Values, id_: int, lossy: bool = False) -> Prepared:
        if id_ == UNKNOWN:
            return Prepared(value, UNKNOWN)
        own, spectrum = self.states_of(id_), self.spectrum
        if not spectrum and len(own) == 1:
            return Prepared(value, int(own[0]))
        levels = in_decibels(value, self.recipe)
        levels = without_padding(levels) if lossy else levels
        means = levels.mean(0)
        if not spectrum:
            return Prepared(value, self.place(means, id_)[0])
        assert self.level_ranges is not None and self.off_levels is not None

        bands, usual = means[spectrum.bins], self.centres[own, spectrum.bins]
        kept = max(spectrum.kept_bands(means, centre) for centre in self.centres[own])
        state, gain = self.place(means, id_, kept)
        changed = abs(gain) > (limit := GAIN_TOLERANCE_DB + self.level_ranges[state])
        if changed:  # a burst or a dip moves the mean, but not the median over time
            difference = (np.median(levels, 0) - self.centres[state])[spectrum.bins][:kept]
            changed = abs(gain_between(difference)) > limit - 1 and abs(difference - gain).mean() < _EVEN * abs(gain)
        if lossy or kept < len(bands):
            assert self.deviations is not None and self.examples is not None
            shift = gain * spectrum.response
            whole = spectrum.restored(levels - shift, kept, self.centres[state], self.deviations, self.examples[state])
            value = spectrum.from_decibels(whole + shift).reshape(value.shape).astype(np.float32)
        cutoff = None if kept >= spectrum.ordinary_bands else float(spectrum.edges[kept])
        loudness = Loudness.of(bands[:kept])
        running = min((Loudness.of(each[:kept]) for each in usual), key=lambda each: each.level)
        off = bool(loudness.level <= self.off_levels[id_] + _OFF_MARGIN_DB)
        quiet = off or loudness.is_stopped_beside(running)
        if quiet:  # unless the machine ran for a part of the clip
            peaks = np.quantile(levels[:, spectrum.bins][:, :kept], 0.9, axis=0)
            quiet = Loudness.of(peaks).level < running.level - _PEAK_MARGIN_DB
        return Prepared(value, state, gain, bool(changed), cutoff, quiet, off and quiet)

    def at_usual_gain(self, clip: Prepared) -> Values:
        """The clip without a changed gain, so that an explanation shows what else differs."""
        return self.spectrum.amplified(clip.value, -clip.gain) if self.spectrum and clip.gain_changed else clip.value

    def weights(self) -> Weights:
        arrays = {each.name: getattr(self, each.name) for each in fields(self)}
        return {_PREFIX + name: array for name, array in arrays.items() if isinstance(array, np.ndarray)}

    @classmethod
    def load(cls, weights: Weights, recipe: Recipe, ids: int, bins: int) -> Self:
        """Takes its arrays out of ``weights``."""
        own = {name.removeprefix(_PREFIX): weights.pop(name) for name in list(weights) if name.startswith(_PREFIX)}
        return cls(recipe, **own) if own else cls.plain(recipe, ids, bins)
