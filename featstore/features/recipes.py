"""From a feature's name and a user's parameters to the recipe that keys its values."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import Field, dataclass, field, fields
from functools import cache, cached_property
from numbers import Real
from pkgutil import resolve_name
from typing import Any, get_args

from featstore.audio.convert import MAX_RATE, MIN_RATE
from featstore.errors import AudioError, UsageError
from featstore.features import FEATURES
from featstore.features.feature import Channel, Feature

_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


@dataclass(frozen=True)
class Recipe:
    """Everything but the audio that decides a stored value. Values are reused only under an equal recipe."""

    name: str
    params: dict[str, Any] = field(hash=False)
    version: int
    vector: bool
    sr: int
    channel: Channel

    @classmethod
    def of_arrays(cls, name: str, digest: int, *, vector: bool) -> "Recipe":
        """The recipe of values that a user computed. They have no rate, which is stored as 0."""
        return cls(name, {"digest": digest}, 1, vector, 0, 0)

    @property
    def from_audio(self) -> bool:
        return self.sr > 0

    @property
    def computable(self) -> bool:
        """Whether this version of featstore computes exactly these values from audio."""
        return type(self.feature) is not Feature and self.feature.version == self.version

    @property
    def all_params(self) -> dict[str, Any]:
        """``params``, and the optional parameters that it leaves out."""
        return {each.name: each.default for each in fields(self.feature) if "optional" in each.metadata} | self.params

    @cached_property
    def feature(self) -> Feature:
        """How the values are computed, and what their frames and bins mean."""
        built_in = self.from_audio and self.name in FEATURES
        return feature_named(self.name)(self.sr, **self.params) if built_in else Feature(self.sr)


@cache
def feature_named(name: str) -> type[Feature]:
    if name not in FEATURES:
        raise UsageError(f"There is no feature '{name}'. Choose from {', '.join(FEATURES)}.")
    return resolve_name(f"{__package__}.{FEATURES[name]}")


@cache
def parameters_of(name: str) -> dict[str, Field[Any]]:
    return {each.name: each for each in fields(feature_named(name)) if each.name != "sr"}


def _typed(name: str, parameter: Field[Any], given: Any) -> Any:
    """``given`` in the parameter's own type. From a command line or a query, it comes as text."""
    kinds: tuple[Any, ...] = get_args(parameter.type) or (parameter.type,)
    kind, value = kinds[0], given
    lowest, highest = parameter.metadata.get("limits", (-math.inf, math.inf))
    if isinstance(given, str) and (kind is not str or (given.lower() == "none" and type(None) in kinds)):
        with suppress(ValueError):
            value = None if given.lower() == "none" else json.loads(given.lower()) if kind is bool else float(given)
    if (choices := parameter.metadata.get("choices")) and value not in choices:
        raise UsageError(f"{name}.{parameter.name} is {given!r}, but must be one of {', '.join(map(str, choices))}.")
    if kind in (int, float) and isinstance(value, Real):
        if lowest <= float(value) <= highest and (kind is float or float(value).is_integer()):
            return kind(value)
    elif isinstance(value, kinds):
        return value
    limits = f" from {lowest:g} to {highest:g}" if "limits" in parameter.metadata else ""
    raise UsageError(f"{name}.{parameter.name} is {given!r}, but must be {_KINDS[kind]}{limits}.")


def typed_parameters(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given parameters of a feature, each in its own type and within its limits."""
    known = parameters_of(name)
    for key in given.keys() - known.keys():
        raise UsageError(f"'{name}' has no parameter '{key}'. It has {', '.join(known) or 'none'}.")
    return {key: _typed(name, known[key], value) for key, value in given.items()}


def make_recipe(
    name: str, sr: int, given: Mapping[str, Any], *, channel: Channel = 0, source: str | None = None
) -> Recipe:
    """The recipe for audio at ``sr``. ``source`` is the file to name if that rate is too low."""
    kind, params = feature_named(name), typed_parameters(name, given)
    if not (isinstance(sr, Real) and MIN_RATE <= sr <= MAX_RATE and sr == int(sr)):
        raise UsageError(f"sr is {sr!r}, but rates are whole numbers from {MIN_RATE} to {MAX_RATE}.")
    sr, channel = kind.fixed_input or (int(sr), channel)
    feature = kind(sr, **params)
    try:
        feature.check()
    except ValueError as error:
        raise UsageError(f"{name}.{error}.") from None
    if sr <= (needed := feature.rate_needed):
        enough = next((rate for rate in (16_000, 48_000) if rate > needed), math.ceil(needed + 1))
        remedy = f"Resample with --sr {enough}." if source else f"Resample it to {enough} Hz."
        raise AudioError(f"{source or 'The audio'} is {sr} Hz, but '{name}' needs more than {needed:g} Hz. {remedy}")
    params = {
        key: getattr(feature, key)
        for key, each in parameters_of(name).items()
        if "optional" not in each.metadata or getattr(feature, key) != each.default
    }
    return Recipe(name, params, kind.version, kind.vector, sr, channel)
