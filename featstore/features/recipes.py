"""What each feature is: its parameters, their limits, and the recipe that keys its values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal, NamedTuple

from featstore.audio.convert import MAX_RATE, MIN_RATE
from featstore.errors import AudioError, UsageError

Channel = int | Literal["mean"]
DEFAULT_FEATURES = ("logmel", "mixed")
_MOST_OVERLAP = 64
_TONNETZ_RATE = 10_400  # below it, librosa's versions disagree on when to halve the rate


class Feature(NamedTuple):
    defaults: dict[str, Any]
    version: int = 1  # raise it when the values change, so that stores recompute them
    vector: bool = False  # one vector per clip, not one per frame
    constant_q: bool = False
    fixed_input: tuple[int, Channel] | None = None  # rate and channel, whatever the store's settings


_STFT = {"n_fft": 2048, "hop_length": 512}
_MEL = {**_STFT, "n_mels": 128, "fmin": 0.0, "fmax": None}
_MIXED = {**_STFT, "n_mels": 128, "n_mfcc": 40, "n_bands": 6}
_PCEN = {**_MEL, "gain": 0.98, "bias": 2.0, "power": 0.5, "time_constant": 0.4}

FEATURES = {
    "logmel": Feature({**_MEL, "n_fft": 1024}),
    "mel": Feature(_MEL),
    "mfcc": Feature({**_MEL, "n_mfcc": 40}),
    "chroma": Feature(_STFT),
    "contrast": Feature({**_STFT, "fmin": 200.0, "n_bands": 6, "quantile": 0.02}),
    "tonnetz": Feature({"hop_length": 512}, constant_q=True),
    "mixed": Feature(_MIXED, vector=True, constant_q=True),
    "mixed-hpss": Feature(_MIXED, vector=True, constant_q=True),
    "pcen": Feature(_PCEN),
    "pcen-image": Feature({**_PCEN, "top_db": 30.0, "n_frames": 128}, fixed_input=(16_000, "mean")),
    "stft": Feature(_STFT),
}

# The type of each parameter, and its lowest and highest value.
_LIMITS: dict[str, tuple[type, float, float]] = {
    "n_fft": (int, 16, 65_536),
    "hop_length": (int, 16, 65_536),
    "n_mels": (int, 1, 2048),
    "n_mfcc": (int, 1, 2048),
    "n_bands": (int, 1, 16),
    "n_frames": (int, 1, 65_536),
    "fmin": (float, 0, MAX_RATE / 2),
    "fmax": (float, 1, MAX_RATE / 2),
    "quantile": (float, 0.001, 0.5),
    "gain": (float, 0, 2),
    "bias": (float, 0.001, 1000),
    "power": (float, 0.001, 2),
    "time_constant": (float, 0.001, 1000),
    "top_db": (float, 1, 200),
}


@dataclass(frozen=True)
class Recipe:
    """Everything but the audio that decides a stored value. Values are reused only under an equal recipe."""

    name: str
    params: dict[str, Any] = field(hash=False)
    version: int
    vector: bool
    sr: int  # 0 for features that came from arrays
    channel: Channel


def check_frontend(name: str | None) -> None:
    if name not in (None, "fft", "nnaudio"):
        raise UsageError(f"There is no front end '{name}'. Use --frontend fft or nnaudio.")


def feature_named(name: str) -> Feature:
    if name not in FEATURES:
        raise UsageError(f"There is no feature '{name}'. Choose from {', '.join(FEATURES)}.")
    return FEATURES[name]


def typed_parameters(name: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The feature's parameters with ``overrides`` applied, each within its limits and in its own type."""
    params = dict(feature_named(name).defaults)
    for key, value in overrides.items():
        if key not in params:
            raise UsageError(f"'{name}' has no parameter '{key}'. It has {', '.join(params)}.")
        kind, low, high = _LIMITS[key]
        if key == "fmax" and value is None:
            params[key] = None
        elif isinstance(value, Real) and low <= float(value) <= high and (kind is float or kind(value) == value):
            params[key] = kind(value)
        else:
            number = "a whole number" if kind is int else "a number"
            raise UsageError(f"{name}.{key} is {value!r}, but must be {number} from {low:g} to {high:g}.")
    return params


def _check_together(name: str, params: Mapping[str, Any]) -> None:
    if params.get("n_fft", 0) % 2:
        raise UsageError(f"{name}.n_fft is {params['n_fft']}, but must be even.")
    if params.get("n_fft", 0) > _MOST_OVERLAP * params["hop_length"]:
        raise UsageError(f"{name}.hop_length is {params['hop_length']}, but must be at least n_fft / {_MOST_OVERLAP}.")
    if params.get("n_mfcc", 0) > params.get("n_mels", 0):
        raise UsageError(f"{name}.n_mfcc is {params['n_mfcc']}, but cannot exceed n_mels ({params['n_mels']}).")
    if params.get("fmin", 0) >= (params.get("fmax") or math.inf):
        raise UsageError(f"{name}.fmin is {params['fmin']:g}, but must lie below fmax ({params['fmax']:g}).")
    if FEATURES[name].constant_q and params["hop_length"] % 64:
        raise UsageError(f"{name}.hop_length is {params['hop_length']}, but tonnetz needs a multiple of 64.")


def _rate_needed(name: str, params: Mapping[str, Any]) -> float:
    """The sample rate must be higher than this."""
    needed = max(2 * params.get("fmin", 0), 2 * (params.get("fmax") or 0) - 1)
    if "n_bands" in params:
        needed = params.get("fmin", 200) * 2 ** params["n_bands"]
    return max(needed, _TONNETZ_RATE if FEATURES[name].constant_q else 0)


def make_recipe(
    name: str, sr: int, overrides: Mapping[str, Any], *, channel: Channel = 0, source: str | None = None
) -> Recipe:
    """The recipe for audio at ``sr``. ``source`` is the file to blame if that is too low."""
    feature, params = feature_named(name), typed_parameters(name, overrides)
    _check_together(name, params)
    if not (isinstance(sr, Real) and MIN_RATE <= sr <= MAX_RATE and sr == int(sr)):
        raise UsageError(f"sr is {sr!r}, but rates are whole numbers from {MIN_RATE} to {MAX_RATE}.")
    sr, channel = feature.fixed_input or (int(sr), channel)
    needed = _rate_needed(name, params)
    if sr <= needed:
        enough = next((rate for rate in (16_000, 48_000) if rate > needed), math.ceil(needed + 1))
        remedy = f"Resample with --sr {enough}." if source else f"Resample it to {enough} Hz."
        raise AudioError(f"{source or 'The audio'} is {sr} Hz, but '{name}' needs more than {needed:g} Hz. {remedy}")
    if "n_bands" in params and sr / params["n_fft"] > params.get("fmin", 200):
        raise UsageError(
            f"'{name}' needs an FFT bin in its lowest band, but at {sr} Hz the bins lie {sr / params['n_fft']:g} Hz "
            f"apart. Raise {name}.n_fft."
        )
    return Recipe(name, params, feature.version, feature.vector, sr, channel)
