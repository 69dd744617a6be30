"""A batch of clips, with the intermediates that features share. Each is computed once."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, Concatenate, Protocol

import torch
from torch import Tensor

from featstore.dsp import blocks, harmonic, spectrum, tuning
from featstore.dsp.blocks import Blocks
from featstore.dsp.framing import Framing
from featstore.dsp.frontends import Frontend
from featstore.dsp.layout import Frames, zero_padding_
from featstore.dsp.melscale import MelScale

_HARMONIC = Framing()


def _once_per_batch[**P, R](method: Callable[Concatenate["Batch", P], R]) -> Callable[Concatenate["Batch", P], R]:
    @wraps(method)
    def once(self: "Batch", /, *args: P.args, **kwargs: P.kwargs) -> R:
        key = (method.__name__, *args, *kwargs.items())
        if (result := self._results.get(key)) is None:
            result = self._results[key] = method(self, *args, **kwargs)
        return result

    return once


class Computable(Protocol):
    @property
    def needs_power(self) -> bool: ...

    def compute(self, batch: "Batch") -> Frames: ...


class Batch:
    """Contiguous clips ``y`` (clips, samples) at the rate ``sr``, padded with zeros beyond ``lengths``.

    With ``keep_phase``, the complex STFT is kept for ``harmonic``. Features share what the methods return, so
    they must not change it in place.
    """

    def __init__(self, y: Tensor, lengths: Tensor | None, sr: int, frontend: Frontend, *, keep_phase: bool = False):
        self.y, self.lengths, self.sr, self.frontend, self._keep_phase = y, lengths, sr, frontend, keep_phase
        self._results: dict[tuple[Any, ...], Any] = {}

    def with_audio(self, y: Tensor, lengths: Tensor | None) -> "Batch":
        return Batch(y, lengths, self.sr, self.frontend)

    def joined(self, parts: Blocks, framing: Framing, through: Callable[..., Tensor] | None = None) -> Frames:
        return Frames(parts.joined(through=through), spectrum.frame_counts(self.lengths, framing))

    @_once_per_batch
    def _values(self, feature: Computable) -> Frames:
        return feature.compute(self)

    def values(self, features: Sequence[Computable]) -> list[Frames]:
        """Each feature's values. Those that can do without the power spectrum come last, and use it if it is there."""
        for feature in features:
            if feature.needs_power:
                self._values(feature)
        return list(map(self._values, features))

    def frames(self, framing: Framing) -> Blocks:
        return spectrum.frames(self.y, self.lengths, framing)

    def spectra(self, framing: Framing) -> Blocks:
        """The complex spectrum, computed anew."""
        return self.frontend.transform(self.y, self.lengths, framing)

    @_once_per_batch
    def _complex(self) -> Tensor:
        return self.spectra(_HARMONIC).joined()

    @_once_per_batch
    def power(self, framing: Framing) -> Tensor:
        """The power spectrum, zero beyond each clip's end."""
        kept = self._keep_phase and framing == _HARMONIC
        spectra = blocks.of_values(self._complex()) if kept else self.spectra(framing)
        return zero_padding_(*self.joined(spectra, framing, spectrum.power))

    @_once_per_batch
    def exact_power(self, framing: Framing) -> Tensor:
        spectra = spectrum.exact_spectra(self.y, self.lengths, framing)
        return zero_padding_(*self.joined(spectra, framing, spectrum.power))

    def magnitudes(self, framing: Framing) -> Frames:
        if ("power", framing) in self._results:
            return self.joined(blocks.of_values(self.power(framing)), framing, torch.sqrt)
        return self.joined(self.spectra(framing), framing, partial(spectrum.power, root=True))

    @_once_per_batch
    def mel(self, framing: Framing, scale: MelScale, exponent: float) -> Frames:
        """The mel bands of the magnitudes to the power of ``exponent``. Below 2, that lifts the weakest bins."""
        if exponent == 2 and ("power", framing) not in self._results:
            source = self.spectra(framing)  # the filters take the power on the way
        else:
            power = self.power(framing) if exponent >= 2 else self.exact_power(framing)
            source = blocks.of_values(power).map(lambda block: spectrum.raised(block, exponent))
        values, counts = self.joined(source.map(lambda block: self.frontend.mel(block, scale)), framing)
        return Frames(zero_padding_(values, counts), counts)

    @_once_per_batch
    def tuning(self, framing: Framing, *, bins_per_octave: int, squared: bool) -> Tensor:
        hz_per_bin = self.sr / framing.n_fft
        peaks = tuning.find_peaks(self.power(framing), hz_per_bin, squared=squared)
        return tuning.estimate(peaks, hz_per_bin, bins_per_octave)

    def harmonic(self) -> "Batch":
        """The clips' harmonic parts."""
        steady = harmonic.harmonic(self._complex(), self.power(_HARMONIC), self.y.shape[1], self.lengths, _HARMONIC)
        return self.with_audio(steady, self.lengths)
