"""The features in plain librosa calls, one clip at a time, and how far ours may lie from them.

This defines the features. It serves ``verify``, the tests and the benchmarks, and never computes a stored value.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import librosa
import numpy as np
from librosa import feature
from numpy.typing import NDArray

from featstore.features.recipes import Recipe

Array = NDArray[Any]


def _logmel(y: Array, sr: int, **params: Any) -> Array:
    return 10 * np.log10(feature.melspectrogram(y=y, sr=sr, pad_mode="reflect", **params) + 2.22e-16)


def _pcen(y: Array, sr: int, *, gain: float, bias: float, power: float, time_constant: float, **params: Any) -> Array:
    energy = feature.melspectrogram(y=y, sr=sr, **params) * 2.0**31
    hop = params["hop_length"]
    return librosa.pcen(energy, sr=sr, hop_length=hop, gain=gain, bias=bias, power=power, time_constant=time_constant)


def _pcen_image(y: Array, sr: int, *, top_db: float, n_frames: int, **params: Any) -> Array:
    image = _pcen(librosa.effects.trim(y, top_db=top_db)[0], sr, **params)
    image = (image - image.min()) / (np.ptp(image) or 1)
    return librosa.util.fix_length(image[:, max(image.shape[1] - n_frames, 0) // 2 :], size=n_frames)


class Part(NamedTuple):
    """One librosa call, ready to be made."""

    name: str
    call: Callable[..., Array]
    arguments: dict[str, Any]

    def __call__(self, **more: Any) -> Array:
        return self.call(**self.arguments, **more).T


_CALLS: dict[str, Callable[..., Array]] = {
    "logmel": _logmel,
    "mel": feature.melspectrogram,
    "mfcc": feature.mfcc,
    "chroma": feature.chroma_stft,
    "contrast": feature.spectral_contrast,
    "tonnetz": feature.tonnetz,
    "pcen": _pcen,
    "pcen-image": _pcen_image,
    "stft": lambda y, sr, **params: np.abs(librosa.stft(y, **params)),
}


def _parts(y: Array, recipe: Recipe) -> list[Part]:
    def part(name: str, **arguments: Any) -> Part:
        return Part(name, _CALLS[name], {"y": y, "sr": recipe.sr, **arguments})

    params = recipe.params
    if not recipe.vector:
        return [part(recipe.name, **params)]
    stft = {"n_fft": params["n_fft"], "hop_length": params["hop_length"]}
    hpss = recipe.name == "mixed-hpss"
    return [
        part("mfcc", n_mfcc=params["n_mfcc"], n_mels=params["n_mels"], **stft),
        part("chroma", S=np.abs(librosa.stft(y, **stft)) if hpss else None, **stft),
        part("mel", n_mels=params["n_mels"], **stft),
        part("contrast", n_bands=params["n_bands"], **stft),
        part("tonnetz", y=librosa.effects.harmonic(y) if hpss else y, hop_length=params["hop_length"]),
    ]


def compute(y: Array, recipe: Recipe) -> Array:
    """librosa's value for one mono clip at the recipe's rate: (frames, bins), or a vector."""
    parts = [part() for part in _parts(y, recipe)]
    return np.concatenate([part.mean(0) for part in parts]) if recipe.vector else parts[0]


def _largest(ours: Array, theirs: Array) -> float:
    return float(np.abs(ours - theirs).max())


def _of_peak(ours: Array, theirs: Array) -> float:
    return _largest(ours, theirs) / (float(theirs.max()) or 1)


def _near_peak(ours: Array, theirs: Array) -> float:
    floor = theirs.max() - 80
    return _largest(np.maximum(ours, floor), np.maximum(theirs, floor))


def _near_peak_in_db(ours: Array, theirs: Array) -> float:
    return _near_peak(10 * np.log10(ours + 1e-30), 10 * np.log10(theirs + 1e-30))


def _in_time_mean(ours: Array, theirs: Array) -> float:
    return _largest(ours.mean(0), theirs.mean(0))


# How an error is measured, the largest allowed, and its unit.
_TOLERANCES: dict[str, tuple[Callable[[Array, Array], float], float, str]] = {
    "logmel": (_near_peak, 0.02, "dB"),
    "mel": (_near_peak_in_db, 0.02, "dB"),
    "mfcc": (_largest, 0.01, ""),
    "chroma": (_largest, 1e-3, ""),
    "contrast": (_in_time_mean, 0.02, "dB"),
    "tonnetz": (_largest, 1e-3, ""),
    "pcen": (_of_peak, 1e-3, "of peak"),
    "pcen-image": (_largest, 1e-3, ""),
    "stft": (_of_peak, 1e-4, "of peak"),
}


class Deviation(NamedTuple):
    """How far one part of a feature lies from librosa."""

    part: str
    error: float
    tolerance: float
    unit: str
    flipped: bool = False  # measured at a tuning that all but tied with librosa's
    noiseless: bool = False  # bare clicks: their spectrum is flat, so its peaks and tuning are rounding noise

    @property
    def ok(self) -> bool:
        return self.error <= self.tolerance


def _rival_tunings(part: Part) -> Iterator[float]:
    """The tunings that rounding could make win: within three votes of the top of librosa's own histogram."""
    y, sr, spectrum = part.arguments["y"], part.arguments["sr"], part.arguments.get("S")
    if part.name == "chroma" and spectrum is None:
        spectrum = np.abs(librosa.stft(y, n_fft=part.arguments["n_fft"], hop_length=part.arguments["hop_length"])) ** 2
    hz, height = librosa.piptrack(y=y, sr=sr, S=spectrum)
    hz, height = hz[hz > 0], height[hz > 0]
    if len(hz):
        steps = (12 if part.name == "chroma" else 36) * librosa.hz_to_octs(hz[height >= np.median(height)])
        votes, tunings = np.histogram((steps + 0.5) % 1 - 0.5, np.linspace(-0.5, 0.5, 101))
        yield from tunings[:-1][votes >= max(votes.max() - 3, 1)]


def compare(ours: Array, y: Array, recipe: Recipe) -> list[Deviation]:
    """The deviation of each part of ``ours`` from librosa's value for the clip ``y``."""

    def value(part: Part, **more: Any) -> Array:
        return part(**more).mean(0, keepdims=True) if recipe.vector else part(**more)

    deviations = []
    rest = np.atleast_2d(ours)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about short and silent clips, which are compared all the same
        for part in _parts(y, recipe):
            measure, tolerance, unit = _TOLERANCES[part.name]
            theirs = value(part)
            mine, rest = np.split(rest, [theirs.shape[1]], axis=1)
            comparable = mine.shape == theirs.shape and np.isfinite(mine).all()
            deviation = Deviation(part.name, measure(mine, theirs) if comparable else np.inf, tolerance, unit)
            if comparable and not deviation.ok and part.name in ("chroma", "tonnetz"):
                closest = min((measure(mine, value(part, tuning=t)) for t in _rival_tunings(part)), default=np.inf)
                if closest <= tolerance:
                    deviation = deviation._replace(error=closest, flipped=True)
                elif np.count_nonzero(y) < 0.01 * len(y):
                    deviation = deviation._replace(noiseless=bool(np.abs(mine).max() <= 1))
            deviations.append(deviation)
    return deviations
