"""The features of one batch, each defined in terms of intermediates that are computed once."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch
from torch import Tensor

from featstore.dsp import chroma, constantq, contrast, harmonic, mel, pcen, spectrum, tuning
from featstore.dsp.frontends import Frontend
from featstore.dsp.layout import Frames, join
from featstore.features.recipes import FEATURES, Recipe

_P = ParamSpec("_P")
_R = TypeVar("_R")
_LIBROSA_STFT = (2048, 512)  # what tonnetz estimates its tuning from, whatever its own hop
_CONTRAST = FEATURES["contrast"].defaults


def _shared(method: Callable[Concatenate["Analysis", _P], _R]) -> Callable[Concatenate["Analysis", _P], _R]:
    @wraps(method)
    def once(self: "Analysis", /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        key = (method, *args, *kwargs.items())
        if key not in self._done:
            self._done[key] = method(self, *args, **kwargs)
        return self._done[key]

    return once


class Analysis:
    """A batch of clips ``y`` (clips, samples). Each public method is the feature of that name."""

    def __init__(self, y: Tensor, lengths: Tensor | None, sr: int, frontend: Frontend, *, separate: bool = False):
        self._y, self._lengths, self._sr, self._frontend = y, lengths, sr, frontend
        self._separate = separate  # harmonic separation follows, and needs the phases kept
        self._done: dict[tuple[Any, ...], Any] = {}

    def _alike(self, y: Tensor, lengths: Tensor | None) -> "Analysis":
        return Analysis(y, lengths, self._sr, self._frontend)

    def _frames(self, values: Tensor, hop_length: int) -> Frames:
        return Frames(values, spectrum.frame_counts(self._lengths, hop_length))

    @_shared
    def _blocks(self, n_fft: int, hop_length: int, reflect: bool = False) -> list[Tensor]:
        return spectrum.centred_frames(self._y, self._lengths, n_fft, hop_length, reflect=reflect)

    @_shared
    def _phased(self) -> list[Tensor]:
        return [self._frontend.transform(block) for block in self._blocks(harmonic.N_FFT, harmonic.HOP_LENGTH)]

    @_shared
    def _power(self, n_fft: int, hop_length: int) -> list[Tensor]:
        """The power spectrum in blocks of time, zero beyond each clip's end."""
        if self._separate and (n_fft, hop_length) == (harmonic.N_FFT, harmonic.HOP_LENGTH):
            power = [spectrum.power_(block.clone()) for block in self._phased()]
        else:
            power = [spectrum.power_(self._frontend.transform(block)) for block in self._blocks(n_fft, hop_length)]
        if (counts := spectrum.frame_counts(self._lengths, hop_length)) is not None:
            for block in power:
                block *= (torch.arange(block.shape[1], device=block.device) < counts[:, None])[..., None]
                counts = counts - block.shape[1]
        return power

    @_shared
    def _magnitude(self, n_fft: int, hop_length: int) -> list[Tensor]:
        return [block.sqrt() for block in self._power(n_fft, hop_length)]

    @_shared
    def _peaks(self, n_fft: int, hop_length: int) -> tuning.Peaks:
        return tuning.find_peaks(self._power(n_fft, hop_length), self._sr / n_fft)

    def _tuning(self, n_fft: int, hop_length: int, *, bins_per_octave: int, squared: bool) -> Tensor:
        peaks = self._peaks(n_fft, hop_length)
        return tuning.estimate(peaks, len(self._y), self._sr / n_fft, bins_per_octave=bins_per_octave, squared=squared)

    def _scale(self, n_fft: int, n_mels: int, fmin: float, fmax: float | None) -> mel.MelScale:
        return mel.MelScale(self._sr, n_fft, n_mels, fmin, fmax or self._sr / 2)

    @_shared
    def _mel(self, hop_length: int, scale: mel.MelScale) -> Frames:
        parts = [self._frontend.mel(block, scale) for block in self._power(scale.n_fft, hop_length)]
        return self._frames(join(parts), hop_length)

    @_shared
    def _chroma(self, n_fft: int, hop_length: int, squared: bool) -> Frames:
        tuned = self._tuning(n_fft, hop_length, bins_per_octave=12, squared=squared)
        spectra = self._power(n_fft, hop_length) if squared else self._magnitude(n_fft, hop_length)
        return self._frames(chroma.chroma(spectra, self._sr, tuned), hop_length)

    @_shared
    def _contrast(self, n_fft: int, hop_length: int, fmin: float, n_bands: int, quantile: float) -> Frames:
        counts = spectrum.frame_counts(self._lengths, hop_length)
        frames, power = self._blocks(n_fft, hop_length), self._power(n_fft, hop_length)
        values = contrast.contrast(frames, power, counts, self._sr, fmin=fmin, n_bands=n_bands, quantile=quantile)
        return Frames(values, counts)

    def _means(
        self, pitches: Frames, centroids: Frames, n_fft: int, hop_length: int, n_mels: int, n_mfcc: int, n_bands: int
    ) -> Frames:
        energy = self.mel(n_fft, hop_length, n_mels)
        # The cepstrum is linear, so that of the mean is the mean of the frames'.
        mfcc = mel.cepstrum(Frames(mel.decibels(energy), energy.counts).mean(), n_mfcc)
        contrasts = self.contrast(n_fft, hop_length, _CONTRAST["fmin"], n_bands, _CONTRAST["quantile"])
        means = [mfcc, pitches.mean(), energy.mean(), contrasts.mean(), centroids.mean()]
        return Frames(torch.cat(means, 1)[:, None], None)

    def stft(self, n_fft: int, hop_length: int) -> Frames:
        return self._frames(join(self._magnitude(n_fft, hop_length)), hop_length)

    def mel(self, n_fft: int, hop_length: int, n_mels: int, fmin: float = 0, fmax: float | None = None) -> Frames:
        return self._mel(hop_length, self._scale(n_fft, n_mels, fmin, fmax))

    def logmel(self, n_fft: int, hop_length: int, n_mels: int, fmin: float, fmax: float | None) -> Frames:
        scale = self._scale(n_fft, n_mels, fmin, fmax)
        parts = [
            self._frontend.mel(spectrum.power_(self._frontend.transform(block)), scale).add_(2.22e-16).log10_().mul_(10)
            for block in self._blocks(n_fft, hop_length, reflect=True)
        ]
        return self._frames(join(parts), hop_length)

    def mfcc(self, n_mfcc: int, **mel_params: Any) -> Frames:
        energy = self.mel(**mel_params)
        return Frames(mel.cepstrum(mel.decibels(energy), n_mfcc), energy.counts)

    def chroma(self, n_fft: int, hop_length: int) -> Frames:
        return self._chroma(n_fft, hop_length, True)

    def contrast(self, n_fft: int, hop_length: int, fmin: float, n_bands: int, quantile: float) -> Frames:
        return self._contrast(n_fft, hop_length, fmin, n_bands, quantile)

    @_shared
    def tonnetz(self, *, hop_length: int) -> Frames:
        tuned = self._tuning(*_LIBROSA_STFT, bins_per_octave=constantq.BINS_PER_OCTAVE, squared=False)
        octave, counts = constantq.folded_octaves(self._y, self._lengths, self._sr, hop_length, tuned)
        return Frames(chroma.tonal_centroid(octave), counts)

    def mixed(self, n_fft: int, hop_length: int, **sizes: int) -> Frames:
        pitches = self.chroma(n_fft, hop_length)
        return self._means(pitches, self.tonnetz(hop_length=hop_length), n_fft, hop_length, **sizes)

    def mixed_hpss(self, n_fft: int, hop_length: int, **sizes: int) -> Frames:
        power = join(self._power(harmonic.N_FFT, harmonic.HOP_LENGTH))
        steady = harmonic.harmonic(join(self._phased()), power, self._y.shape[1], self._lengths)
        centroids = self._alike(steady, self._lengths).tonnetz(hop_length=hop_length)
        return self._means(self._chroma(n_fft, hop_length, False), centroids, n_fft, hop_length, **sizes)

    def pcen(self, gain: float, bias: float, power: float, time_constant: float, **mel_params: Any) -> Frames:
        energy, counts = self.mel(**mel_params)
        frames = time_constant * self._sr / mel_params["hop_length"]
        values = pcen.pcen(energy * 2.0**31, frames_per_time_constant=frames, gain=gain, bias=bias, power=power)
        return Frames(values, counts)

    def pcen_image(self, top_db: float, n_frames: int, **pcen_params: Any) -> Frames:
        trimmed = self._alike(*pcen.trim(self._y, self._lengths, top_db))
        return Frames(pcen.image(trimmed.pcen(**pcen_params), n_frames), None)


def analyse(y: Tensor, lengths: Tensor | None, recipes: Sequence[Recipe], frontend: Frontend) -> list[Frames]:
    """Each recipe's values for a batch at the recipes' common rate. A vector is one frame."""
    analysis = Analysis(y, lengths, recipes[0].sr, frontend, separate=any(r.name == "mixed-hpss" for r in recipes))
    return [getattr(analysis, recipe.name.replace("-", "_"))(**recipe.params) for recipe in recipes]
