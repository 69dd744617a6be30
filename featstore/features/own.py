"""``featstore.feature``: a user's function or ``nn.Module`` as a feature."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import Field
from functools import partial, reduce
from operator import or_
from typing import TYPE_CHECKING, Any, get_args, overload

from featstore.errors import UsageError
from featstore.features import FEATURES
from featstore.features.definition import Definition, Implementation, parameter
from featstore.features.embedding import Embedding
from featstore.features.fingerprint import Fingerprint, is_module
from featstore.internal.imports import import_named
from featstore.internal.names import name_of_code

if TYPE_CHECKING:
    from torch import Tensor

DEFINED: dict[str, Definition] = {Embedding.name: Embedding()}  # by name, the latest in this process
_PLAIN = (int, float, str, bool)


def check_feature_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", name):
        raise UsageError(f"'{name}' cannot name a feature. Give a name of up to 64 letters, digits, '-' and '_'.")


def _signature(called: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(called, eval_str=True)
    except NameError:  # an annotation that is imported only for a type checker
        from annotationlib import Format

        return inspect.signature(called, annotation_format=Format.FORWARDREF)


def _settable(arguments: list[inspect.Parameter]) -> Iterator[Field[Any]]:
    """The arguments that are numbers, text or flags, by their annotation or else their default."""
    for argument in arguments:
        kinds = [kind for kind in get_args(argument.annotation) or [argument.annotation] if kind is not type(None)]
        kind = kinds[0] if len(kinds) == 1 and kinds[0] in _PLAIN else type(argument.default)
        if kind in _PLAIN and isinstance(argument.default, (*_PLAIN, type(None), type)):
            yield parameter(argument.name, reduce(or_, [kind, *[None] * (argument.default is None)]), argument.default)


def _apply(function: Callable[..., Any], arguments: tuple[int, ...], params: Mapping[str, Any], y: "Tensor") -> Any:
    return function(y, *arguments, **params)


class OwnFeature(Definition):
    """What ``feature`` returns. Calling it calls the function or module."""

    def __init__(self, code: Any, name: str | None, version: int, sr: int | None, thread_safe: bool):
        if isinstance(code, type) or not callable(code):
            raise UsageError(f"{code!r} cannot be a feature. Give a function, or an instance of an nn.Module.")
        self.__wrapped__, self.__doc__ = code, code.__doc__
        self.name = name or name_of_code(code)
        self.version, self.sr, self.thread_safe = version, sr, thread_safe
        check_feature_name(self.name)
        if self.name in (*FEATURES, Embedding.name):
            raise UsageError(f"'{self.name}' is a built-in feature. Give yours another name.")
        if not isinstance(version, int):
            raise UsageError(f"The version of '{self.name}' is {version!r}, but must be a whole number.")
        signature = _signature(code.forward if is_module(code) else code)
        rest = [each for each in [*signature.parameters.values()][1:] if each.kind != each.VAR_KEYWORD]
        self._takes_rate = any(
            each.kind <= each.POSITIONAL_OR_KEYWORD and (each.name == "sr" or each.default is each.empty)
            for each in rest[:1]
        )
        self.parameters = {each.name: each for each in _settable(rest[self._takes_rate :])}

    def __call__(self, *arguments: Any, **params: Any) -> Any:
        return self.__wrapped__(*arguments, **params)

    def __repr__(self) -> str:
        return f"<feature '{self.name}', version {self.version}>"

    def implement(self, sr: int, given: Mapping[str, Any], stored: Mapping[str, Any], code: str) -> Implementation:
        """Stored parameters hold only for the code that they were stored with, so that an edited default counts."""
        function = source = self.__wrapped__
        if is_module(function):
            from featstore.features.snapshot import Snapshot

            source = (function := Snapshot(function)).module
        found, sr = Fingerprint(source), self.sr or sr
        params = {name: each.default for name, each in self.parameters.items()}
        params |= {**(stored if found.digest == code else {}), **given}
        for name in (name for name, value in params.items() if value is inspect.Parameter.empty):
            raise UsageError(f"{self.name}.{name} has no default. Give it with --set {self.name}.{name}=VALUE.")
        call = partial(_apply, function, (sr,) * self._takes_rate, params)
        return Implementation(sr, params, found.digest, call, tuple(found.modules))


@overload
def feature(code: Callable[..., Any], /, **options: Any) -> OwnFeature: ...
@overload
def feature(**options: Any) -> Callable[[Callable[..., Any]], OwnFeature]: ...
def feature(  # type: ignore[misc]
    code: Callable[..., Any] | None = None,
    /,
    *,
    version: int = 1,
    name: str | None = None,
    sr: int | None = None,
    thread_safe: bool = False,
) -> Any:
    """Make a function or an ``nn.Module`` a feature that ``build`` caches and ``train`` scores with.

    It is called as ``code(y, sr, **parameters)``, or without ``sr`` if it takes none. ``y`` is a float32 tensor
    (clips, samples) of equally long clips on the build's device. It returns (clips, values) or (clips, frames, bins).
    Values are computed again when its version, parameters, source or weights change.

    Args:
        version: Raise it after a change that the source does not show, as in a file that the code reads.
        name: Default: the function's name, or the module's class in lower case.
        sr: The rate that it needs. Default: the store's.
        thread_safe: Whether it may be called from several threads at once, which speeds up code that uses one core.

    Raises:
        UsageError: The name is taken or unfit, or ``code`` cannot be called.

    Example:
        >>> @feature(version=1)
        ... def peaks(y, sr, *, parts=4):
        ...     return y.unflatten(1, (parts, -1)).abs().amax(2)
    """
    if code is None:
        return partial(feature, version=version, name=name, sr=sr, thread_safe=thread_safe)
    own = OwnFeature(code.__wrapped__ if isinstance(code, OwnFeature) else code, name, version, sr, thread_safe)
    DEFINED[own.name] = own
    return own


def define(named: Any) -> OwnFeature:
    """The feature that a caller names: a function, a module, or ``package.module:name``. It becomes the latest."""
    code, name = (import_named(named), name_of_code(named)) if isinstance(named, str) else (named, None)
    own = code if isinstance(code, OwnFeature) else feature(code, name=name)
    DEFINED[own.name] = own
    return own
