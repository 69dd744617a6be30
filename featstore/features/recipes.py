"""From a feature's name and a user's parameters to the recipe that keys its values."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import Field, dataclass, field, fields, replace
from functools import cache, cached_property, lru_cache
from numbers import Real
from pkgutil import resolve_name
from typing import Any, get_args

from featstore.audio.convert import MAX_RATE, MIN_RATE
from featstore.errors import AudioError, UsageError
from featstore.features import FEATURES
from featstore.features.definition import Called, Definition, UnavailableError
from featstore.features.embedding import Embedding
from featstore.features.feature import Channel, Feature
from featstore.features.own import DEFINED, define

_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


@dataclass(frozen=True)
class Recipe:
    """Everything but the audio that decides a stored value. Values are reused only under an equal recipe."""

    name: str
    params: dict[str, Any] = field(hash=False)
    version: int
    vector: bool = field(compare=False)  # for a user's code or arrays, set by the first value that is stored
    sr: int
    channel: Channel
    code: str = ""  # a hash of the source and weights of a user's feature, or of a pretrained encoder

    @classmethod
    def of_arrays(cls, name: str) -> "Recipe":
        """The recipe of values that a user computed. They have no rate, which is stored as 0."""
        return cls(name, {}, 1, False, 0, 0)

    @property
    def from_audio(self) -> bool:
        return self.sr > 0

    @property
    def computable(self) -> bool:
        """Whether this version of featstore computes exactly these values from audio."""
        if isinstance(self.feature, Called):
            return self.feature.function is not None
        return type(self.feature) is not Feature and self.feature.version == self.version

    @property
    def all_params(self) -> dict[str, Any]:
        """``params``, and the optional parameters that it leaves out."""
        return {each.name: each.default for each in fields(self.feature) if "optional" in each.metadata} | self.params

    @cached_property
    def feature(self) -> Feature:
        """How the values are computed, and what their frames and bins mean."""
        if self.code:
            return Called(self.sr, self.name, self.params.get("hop_length"))
        built_in = self.from_audio and self.name in FEATURES
        return feature_named(self.name)(self.sr, **self.params) if built_in else Feature(self.sr)

    def _calling(self, feature: Feature) -> "Recipe":
        """A copy that holds code. That is no field, so it is neither stored nor compared."""
        vars(recipe := replace(self))["feature"] = feature
        return recipe

    def with_code(self, named: Any = None) -> "Recipe":
        """A stored recipe, ready to compute. A user's feature needs its code, which a store or a run never imports.

        Args:
            named: The function or module, or ``package.module:name``. Default: the feature of this name that is defined
                in this process. For ``embedding``, the model's name or folder, if it is not where it was.

        Raises:
            UsageError: The code is not at hand, or is not what made the stored values.
        """
        if named is None and (not self.code or self.computable):
            return self
        if not self.code:
            raise UsageError(f"'{self.name}' is not a feature of your own, so it takes no code. Leave out --feature.")
        if self.name == Embedding.name:
            found = make_recipe(self.name, self.sr, {} if named is None else {"model": str(named)}, stored=self)
        else:
            found = make_recipe(self.name if named is None else define(named).name, self.sr, {}, stored=self)
        if (found.code, found.version, found.sr) != (self.code, self.version, self.sr):
            raise UsageError(
                f"This is not the '{self.name}' whose values were stored: its version, source or weights differ. "
                "Use the one that made them, or build and train again."
            )
        return self._calling(found.feature)


@cache
def feature_named(name: str) -> type[Feature]:
    if name not in FEATURES:
        choices = ", ".join([*FEATURES, *DEFINED])
        raise UsageError(f"There is no feature '{name}'. Choose from {choices}, or name yours as package.module:name.")
    return resolve_name(f"{__package__}.{FEATURES[name]}")


@cache
def _built_in_parameters(name: str) -> dict[str, Field[Any]]:
    return {each.name: each for each in fields(feature_named(name)) if each.name != "sr"}


def parameters_of(name: str) -> dict[str, Field[Any]]:
    return DEFINED[name].parameters if name in DEFINED else _built_in_parameters(name)


def _typed(name: str, parameter: Field[Any], given: Any) -> Any:
    """``given`` in the parameter's own type. From a command line or a query, it comes as text."""
    kinds: tuple[Any, ...] = get_args(parameter.type) or (parameter.type,)
    kind, value = kinds[0], given
    lowest, highest = parameter.metadata.get("limits", (-math.inf, math.inf))
    if isinstance(given, str) and (kind is not str or (given.lower() == "none" and type(None) in kinds)):
        with suppress(ValueError):
            value = None if given.lower() == "none" else json.loads(given.lower()) if kind is bool else float(given)
    if (choices := parameter.metadata.get("choices")) and not (isinstance(value, (*kinds, Real)) and value in choices):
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


def _rate(sr: int) -> int:
    if not (isinstance(sr, Real) and MIN_RATE <= sr <= MAX_RATE and sr == int(sr)):
        raise UsageError(f"sr is {sr!r}, but rates are whole numbers from {MIN_RATE} to {MAX_RATE}.")
    return int(sr)


def _defined(kind: Definition, sr: int, given: Mapping[str, Any], channel: Channel, stored: Recipe | None) -> Recipe:
    inherited = (stored.params, stored.code) if stored else ({}, "")
    sr, params, code, function, modules = kind.implement(sr, typed_parameters(kind.name, given), *inherited)
    recipe = Recipe(kind.name, params, kind.version, False, _rate(sr), channel, code)
    return recipe._calling(Called(sr, kind.name, params.get("hop_length"), function, kind.thread_safe, modules))


@lru_cache(maxsize=256)
def _built_in(name: str, sr: int, channel: Channel, *given: tuple[str, Any]) -> Recipe:
    kind = feature_named(name)
    sr, channel = kind.fixed_input or (sr, channel)
    feature = kind(sr, **dict(given))
    try:
        feature.check()
    except ValueError as error:
        raise UsageError(f"{name}.{error}.") from None
    params = {
        key: getattr(feature, key)
        for key, each in parameters_of(name).items()
        if "optional" not in each.metadata or getattr(feature, key) != each.default
    }
    return Recipe(name, params, kind.version, kind.vector, sr, channel)


def make_recipe(
    name: str,
    sr: int,
    given: Mapping[str, Any],
    *,
    channel: Channel = 0,
    source: str | None = None,
    stored: Recipe | None = None,
) -> Recipe:
    """The recipe for audio at ``sr``. ``source`` is the file to name if that rate is too low.

    Parameters that are not given are inherited from the ``stored`` recipe.
    """
    sr = _rate(sr)
    if name in DEFINED:
        return _defined(DEFINED[name], sr, given, channel, stored)
    if stored and stored.code:
        raise UnavailableError(
            f"'{name}' is a feature of your own. Define it first, or name its code as package.module:name: "
            "to featstore build with --features, and to train with --feature."
        )
    recipe = _built_in(
        name, sr, channel, *typed_parameters(name, {**(stored.params if stored else {}), **given}).items()
    )
    if (sr := recipe.sr) <= (needed := recipe.feature.rate_needed):
        enough = next((rate for rate in (16_000, 48_000) if rate > needed), math.ceil(needed + 1))
        remedy = f"Resample with --sr {enough}." if source else f"Resample it to {enough} Hz."
        raise AudioError(f"{source or 'The audio'} is {sr} Hz, but '{name}' needs more than {needed:g} Hz. {remedy}")
    return recipe
