"""Deciding who computes a call. Whatever we do not, invalid arguments included, goes to librosa unchanged."""

import inspect
import math
from collections.abc import Callable
from contextlib import suppress
from functools import update_wrapper
from types import ModuleType
from typing import Any

import librosa
import numpy as np
import torch
from torch import Tensor

from featstore.internal.memory import recycle_small_blocks

_FEW_VALUES = 1 << 17

# A thread keeps the count that it first sees, which must not be the 1 that another has set for a short clip.
torch.get_num_threads()


class NotOursError(Exception):
    """The call is one for librosa."""


def need(condition: object) -> None:
    if not condition:
        raise NotOursError


def whole(value: Any, lowest: int = 1, highest: float = math.inf) -> int:
    if isinstance(value, (int, np.integer)) and lowest <= value <= highest:
        return int(value)
    raise NotOursError


def number(value: Any, lowest: float = 1e-30, highest: float = 1e30) -> float:
    if isinstance(value, (int, float, np.integer, np.floating)) and lowest <= value <= highest:
        return float(value)
    raise NotOursError


def hertz(value: Any, lowest: float = 1e-30) -> float:
    """A frequency, or the name of a note such as ``C2``."""
    if isinstance(value, str):
        with suppress(librosa.ParameterError):
            value = librosa.note_to_hz(value)
    return number(value, lowest)


def plain(value: Any, lowest: float = 1e-30, highest: float = 1e30) -> float:
    """A ``number`` that meets an array in librosa, where a NumPy scalar would change the result's dtype."""
    if type(value) in (int, float) and lowest <= value <= highest:
        return value
    raise NotOursError


def _refuse_gradient(name: str, values: tuple[Any, ...], reason: str) -> None:
    if torch.is_grad_enabled() and any(isinstance(value, Tensor) and value.requires_grad for value in values):
        raise librosa.ParameterError(f"The input requires a gradient, but {name} {reason}. Pass it with .detach().")


def _is_short(values: tuple[Any, ...]) -> bool:
    """Whether the input is an array of a few seconds at most."""
    for value in values:
        if isinstance(value, (np.ndarray, Tensor)):
            return isinstance(value, np.ndarray) and value.size <= _FEW_VALUES
    return False


def _on_one_thread[R](ours: Callable[..., R], args: tuple[Any, ...], kwargs: dict[str, Any]) -> R:
    """Waiting for a thread whose core is busy, if only with NumPy's spinning ones, takes longer than a short clip."""
    if (threads := torch.get_num_threads()) == 1:
        return ours(*args, **kwargs)
    torch.set_num_threads(1)
    try:
        return ours(*args, **kwargs)
    finally:
        torch.set_num_threads(threads)


def _through_numpy(theirs: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call librosa. If any argument is a tensor, so is the result, on that device."""
    values = (*args, *kwargs.values())
    if not (devices := [value.device for value in values if isinstance(value, Tensor)]):
        return theirs(*args, **kwargs)
    _refuse_gradient(theirs.__name__, values, "computes none with these arguments")

    def array(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        return (value.float() if value.dtype in (torch.float16, torch.bfloat16) else value).numpy(force=True)

    result = theirs(*map(array, args), **{key: array(value) for key, value in kwargs.items()})
    if isinstance(result, tuple):
        return tuple(torch.as_tensor(part, device=devices[0]) for part in result)
    return torch.as_tensor(result, device=devices[0])


def replaces[R](module: ModuleType, *, gradient: bool = False) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """Put a function in front of its namesake in ``module``, whose signature and documentation it takes.

    The function lists the parameters that it computes, and raises ``NotOursError`` for values that it does not. With
    ``gradient``, it is differentiable.
    """

    def decorate(ours: Callable[..., R]) -> Callable[..., R]:
        theirs, own = getattr(module, ours.__name__), inspect.signature(ours).parameters
        defaults = {name: each.default for name, each in inspect.signature(theirs).parameters.items()}
        known, takes_all = set(own), "kwargs" in own

        def at_default(key: str, value: Any) -> bool:
            return key in defaults and type(value) is type(defaults[key]) and value == defaults[key]

        def call(*args: Any, **kwargs: Any) -> R:
            try:
                taken = kwargs
                if not (takes_all or known.issuperset(kwargs)):
                    need(all(key in known or at_default(key, value) for key, value in kwargs.items()))
                    taken = {key: value for key, value in kwargs.items() if key in known}
                values = (*args, *kwargs.values())
                if not gradient:
                    _refuse_gradient(ours.__name__, values, "computes none")
                return _on_one_thread(ours, args, taken) if _is_short(values) else ours(*args, **taken)
            except NotOursError:
                pass
            return _through_numpy(theirs, args, kwargs)

        update_wrapper(call, theirs, ("__name__", "__qualname__", "__doc__"), ())
        call.__module__ = ours.__module__  # where pickle finds it
        return call

    recycle_small_blocks()
    return decorate
