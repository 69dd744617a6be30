"""A batch of clips, with the intermediates that features share. Each is computed once."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

import torch
from torch import Tensor

from featstore.dsp import harmonic, spectrum, tuning
from featstore.dsp.framing import Framing
from featstore.dsp.frontends import Frontend
from featstore.dsp.layout import Frames, join
from featstore.dsp.melscale import MelScale

_P = ParamSpec("_P")
_R = TypeVar("_R")
_HARMONIC = Framing()


def _once_per_batch(method: Callable[Concatenate["Batch", _P], _R]) -> Callable[Concatenate["Batch", _P], _R]:
    @wraps(method)
    def once(self: "Batch", /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        key = (method, *args, *kwargs.items())
        if key not in self._results:
            self._results[key] = method(self, *args, **kwargs)
        return self._results[key]

    return once


class Computable(Protocol):
    def compute(self, batch: "Batch") -> Frames: ...


class Batch:
    """Clips ``y`` (clips, samples) at the rate ``sr``. Spectra come as lists of blocks of time, which fit a cache.

    With ``keep_phase``, the complex STFT is kept for ``harmonic``. Features share what the methods return, so
    they must not change it in place.
    """

    def __init__(self, y: Tensor, lengths: Tensor | None, sr: int, frontend: Frontend, *, keep_phase: bool = False):
        self.y, self.lengths, self.sr, self.frontend, self._keep_phase = y, lengths, sr, frontend, keep_phase
        self._results: dict[tuple[Any, ...], Any] = {}

    def with_audio(self, y: Tensor, lengths: Tensor | None) -> "Batch":
        return Batch(y, lengths, self.sr, self.frontend)

    def joined(self, blocks: list[Tensor], framing: Framing) -> Frames:
        return Frames(join(blocks), spectrum.frame_counts(self.lengths, framing))

    @_once_per_batch
    def values(self, feature: Computable) -> Frames:
        return feature.compute(self)

    @_once_per_batch
    def frames(self, framing: Framing) -> list[Tensor]:
        return spectrum.frames(self.y, self.lengths, framing)

    @_once_per_batch
    def _complex(self) -> list[Tensor]:
        return [self.frontend.transform(block, _HARMONIC) for block in self.frames(_HARMONIC)]

    def _masked_(self, blocks: list[Tensor], framing: Framing) -> list[Tensor]:
        if (counts := spectrum.frame_counts(self.lengths, framing)) is not None:
            for block in blocks:
                block *= (torch.arange(block.shape[1], device=block.device) < counts[:, None])[..., None]
                counts = counts - block.shape[1]
        return blocks

    @_once_per_batch
    def power(self, framing: Framing) -> list[Tensor]:
        """The power spectrum, zero beyond each clip's end."""
        if self._keep_phase and framing == _HARMONIC:
            return self._masked_([spectrum.power_(block.clone()) for block in self._complex()], framing)
        return self._masked_([self.frontend.power(block, framing) for block in self.frames(framing)], framing)

    @_once_per_batch
    def exact_power(self, framing: Framing) -> list[Tensor]:
        """``power`` from a double-precision FFT, for features that the weakest bins decide."""
        spectra = (spectrum.exact_fourier(block, framing) for block in self.frames(framing))
        return self._masked_(list(map(spectrum.power_, spectra)), framing)

    @_once_per_batch
    def magnitude(self, framing: Framing) -> list[Tensor]:
        return [block.sqrt() for block in self.power(framing)]

    @_once_per_batch
    def mel(self, framing: Framing, scale: MelScale, exponent: float) -> Frames:
        """The mel bands of the magnitudes to the power of ``exponent``. Below 2, that lifts the weakest bins."""
        blocks = self.power(framing) if exponent >= 2 else self.exact_power(framing)
        return self.joined([self.frontend.mel(spectrum.raised(block, exponent), scale) for block in blocks], framing)

    @_once_per_batch
    def _peaks(self, framing: Framing) -> tuning.Peaks:
        return tuning.find_peaks(self.power(framing), self.sr / framing.n_fft)

    @_once_per_batch
    def tuning(self, framing: Framing, *, bins_per_octave: int, squared: bool) -> Tensor:
        peaks = (tuning.in_power if squared else tuning.in_magnitude)(self._peaks(framing))
        return tuning.estimate(peaks, len(self.y), self.sr / framing.n_fft, bins_per_octave)

    def harmonic(self) -> "Batch":
        """The clips' harmonic parts."""
        power = join(self.power(_HARMONIC))
        steady = harmonic.harmonic(join(self._complex()), power, self.y.shape[1], self.lengths, _HARMONIC)
        return self.with_audio(steady, self.lengths)
