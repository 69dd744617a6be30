"""A batch of clips, with the intermediates that features share. Each is computed once."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

import torch
from torch import Tensor

from featstore.dsp import harmonic, spectrum, tuning
from featstore.dsp.frontends import Frontend
from featstore.dsp.layout import Frames, join
from featstore.dsp.melscale import MelScale

_P = ParamSpec("_P")
_R = TypeVar("_R")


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

    def frame_counts(self, hop_length: int) -> Tensor | None:
        return spectrum.frame_counts(self.lengths, hop_length)

    def joined(self, blocks: list[Tensor], hop_length: int) -> Frames:
        return Frames(join(blocks), self.frame_counts(hop_length))

    @_once_per_batch
    def values(self, feature: Computable) -> Frames:
        return feature.compute(self)

    @_once_per_batch
    def frames(self, n_fft: int, hop_length: int, reflect: bool = False) -> list[Tensor]:
        return spectrum.centred_frames(self.y, self.lengths, n_fft, hop_length, reflect=reflect)

    @_once_per_batch
    def _complex(self) -> list[Tensor]:
        return [self.frontend.transform(block) for block in self.frames(harmonic.N_FFT, harmonic.HOP_LENGTH)]

    @_once_per_batch
    def power(self, n_fft: int, hop_length: int) -> list[Tensor]:
        """The power spectrum, zero beyond each clip's end."""
        if self._keep_phase and (n_fft, hop_length) == (harmonic.N_FFT, harmonic.HOP_LENGTH):
            power = [spectrum.power_(block.clone()) for block in self._complex()]
        else:
            power = [self.frontend.power(block) for block in self.frames(n_fft, hop_length)]
        if (counts := self.frame_counts(hop_length)) is not None:
            for block in power:
                block *= (torch.arange(block.shape[1], device=block.device) < counts[:, None])[..., None]
                counts = counts - block.shape[1]
        return power

    @_once_per_batch
    def magnitude(self, n_fft: int, hop_length: int) -> list[Tensor]:
        return [block.sqrt() for block in self.power(n_fft, hop_length)]

    @_once_per_batch
    def mel(self, hop_length: int, scale: MelScale) -> Frames:
        return self.joined(
            [self.frontend.mel(block, scale) for block in self.power(scale.n_fft, hop_length)], hop_length
        )

    @_once_per_batch
    def _peaks(self, n_fft: int, hop_length: int) -> tuning.Peaks:
        return tuning.find_peaks(self.power(n_fft, hop_length), self.sr / n_fft)

    def tuning(self, n_fft: int, hop_length: int, *, bins_per_octave: int, squared: bool) -> Tensor:
        peaks = self._peaks(n_fft, hop_length)
        return tuning.estimate(peaks, len(self.y), self.sr / n_fft, bins_per_octave=bins_per_octave, squared=squared)

    def harmonic(self) -> "Batch":
        """The clips' harmonic parts."""
        power = join(self.power(harmonic.N_FFT, harmonic.HOP_LENGTH))
        steady = harmonic.harmonic(join(self._complex()), power, self.y.shape[1], self.lengths)
        return self.with_audio(steady, self.lengths)
