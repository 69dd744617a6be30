"""What a run knows of healthy sound, whatever its detector: the operating states, and what is only the recorder."""

from dataclasses import dataclass, field, fields
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from featstore import Recipe
from train.baseline.recorder import Spectrum, gain_between
from train.baseline.states import Loudness
from train.clips.ids import UNKNOWN
from train.clips.levels import Values, in_decibels
from train.files import Weights

_PREFIX = "baseline."
_OFF_MARGIN_DB = 4  # above the loudest clip in which the machine stood still


class Prepared(NamedTuple):
    """A clip as its detector is to see it."""

    value: Values  # without the tolerated part of its gain, and with lost bands filled in
    state: int
    gain: float = 0.0  # in dB, against its state's usual level
    excess: float = 0.0  # the part of that beyond the tolerance, which is still in ``value``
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
    gains: Values | None = None  # the lowest and highest that are tolerated; None if the recorder is not modelled
    off_levels: Values | None = None  # per ID, the total level of the stopped machine, or NaN
    deviations: Values | None = None  # of some clips' mean levels from their centres
    examples: Values | None = None  # the levels of a typical clip, (states, frames, bins)
    spectrum: Spectrum | None = field(init=False)

    def __post_init__(self) -> None:
        self.spectrum = None if self.gains is None else Spectrum.of(self.recipe, len(self.scale))

    @classmethod
    def plain(cls, recipe: Recipe, ids: int, bins: int) -> Self:
        """One state per ID, and clips as they are: the published protocol, and runs of format 1."""
        return cls(recipe, np.arange(ids), np.zeros((ids, bins), np.float32), np.ones(bins, np.float32))

    def states_of(self, id_: int) -> NDArray[np.intp]:
        return np.flatnonzero(self.owners == id_)

    def name(self, state: int) -> str:
        own = self.states_of(self.owners[state])
        return "running" if len(own) == 1 else f"running {state - own[0] + 1}"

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
    def prepare(self, value: Values, id_: int) -> Prepared:
        if id_ == UNKNOWN:
            return Prepared(value, UNKNOWN)
        own, spectrum = self.states_of(id_), self.spectrum
        if not spectrum and len(own) == 1:
            return Prepared(value, int(own[0]))
        levels = in_decibels(value, self.recipe)
        means = levels.mean(0)
        if not spectrum:
            return Prepared(value, self.place(means, id_)[0])
        assert self.gains is not None and self.off_levels is not None

        bands, usual = means[spectrum.bins], self.centres[own, spectrum.bins]
        kept = max(spectrum.kept_bands(means, centre) for centre in self.centres[own])
        state, gain = self.place(means, id_, kept)
        tolerated = float(np.clip(gain, *self.gains[state]))
        if kept < len(bands):
            assert self.deviations is not None and self.examples is not None
            levels = levels - gain * spectrum.response
            levels = spectrum.restored(levels, kept, self.centres[state], self.deviations, self.examples[state])
            value = spectrum.from_decibels(levels + gain * spectrum.response).reshape(value.shape).astype(np.float32)
        cutoff = None if kept >= spectrum.ordinary_bands else float(spectrum.edges[kept])
        loudness = Loudness.of(bands[:kept])
        quiet = loudness.is_stopped_beside(min(Loudness.of(each[:kept]) for each in usual))
        off = bool(loudness.level <= self.off_levels[id_] + _OFF_MARGIN_DB)
        return Prepared(spectrum.amplified(value, -tolerated), state, gain, gain - tolerated, cutoff, quiet or off, off)

    def weights(self) -> Weights:
        arrays = {each.name: getattr(self, each.name) for each in fields(self)}
        return {_PREFIX + name: array for name, array in arrays.items() if isinstance(array, np.ndarray)}

    @classmethod
    def load(cls, weights: Weights, recipe: Recipe, ids: int, bins: int) -> Self:
        """Takes its arrays out of ``weights``."""
        own = {name.removeprefix(_PREFIX): weights.pop(name) for name in list(weights) if name.startswith(_PREFIX)}
        return cls(recipe, **own) if own else cls.plain(recipe, ids, bins)
