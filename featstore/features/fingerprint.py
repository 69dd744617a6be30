"""A hash of all that decides what a user's function or module computes. It is the same in every process."""

import inspect
import logging
import os
import re
import site
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from importlib.util import find_spec
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from featstore.features import source

_LIBRARIES = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_ATOMS = (type(None), int, float, complex, str, bytes, np.generic)
_CONTAINERS = (list, dict, set, deque)
_NEVER_USERS = {"featstore", "torch", *sys.stdlib_module_names} - {"__main__"}
_Parts = Iterable[tuple[Any, Any]]  # each with its name


def is_module(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _contents(value: Any) -> str | None:
    """For an array or a tensor, wherever it lies."""
    if (torch := sys.modules.get("torch")) and torch.is_tensor(value):
        dense = value.detach().cpu()
        dense = dense.dequantize() if dense.is_quantized else dense.to_dense().resolve_conj()
        return f"{value.dtype} {[*value.shape]} {_contents(dense.flatten().contiguous().view(torch.uint8).numpy())}"
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return f"{value.dtype} {value.shape} {xxh3_64_hexdigest(np.ascontiguousarray(value).ravel().view('u1').data)}"
    return None


def _imported(function: FunctionType) -> Iterator[ModuleType]:
    """The user's modules that it imports in its body. Libraries are left to be imported when it runs."""
    for name, names, dots in source.imports(function.__code__):
        with suppress(ImportError, ValueError):  # the call will report it, if it gets there
            spec = None if dots else find_spec(_package(name))
            home = _package(name) == _package(function.__module__)
            if dots or home or (spec and spec.name not in _NEVER_USERS and not str(spec.origin).startswith(_LIBRARIES)):
                yield __import__(name, function.__globals__, None, names or (), dots)


def _state(value: Any, *, private: bool) -> _Parts:
    """An object's attributes. A library's private ones are often caches, so they count only behind a property."""
    kind: Any = type(value)
    attributes = getattr(value, "__dict__", None)
    if not attributes and (private or kind.__getstate__ is not object.__getstate__):  # slots, or a class written in C
        with suppress(Exception):  # each library refuses in its own way
            return [] if (state := value.__getstate__()) is None else [("", state)]
    return sorted(
        (name, each)
        for name, each in (attributes or {}).items()
        if private or name[0] != "_" or isinstance(getattr(kind, name[1:], None), property)
        if not isinstance(getattr(kind, name, None), cached_property)
    )


class Fingerprint:
    """Follows ``root`` to the functions, classes, constants and weights that it uses.

    A library's code counts by its name alone. The code's own scratch state, such as a cache or a counter, is left out.
    """

    def __init__(self, root: Any):
        self.modules: set[str] = set()  # those with the user's code
        self._home = _package(getattr(inspect.unwrap(root), "__module__", None))
        self._attributes: set[str] = set()  # that the code reads
        self._scratch: set[Any] = set()  # containers and cells by id, globals by module and name, attributes by name
        while True:  # what one function shows may change how an earlier one counts
            known = len(self._scratch), len(self._attributes)
            self._seen: dict[int, tuple[Any, str]] = {}
            self.digest = self._hash(root)
            if known == (len(self._scratch), len(self._attributes)):
                break

    def _is_users(self, name: str | None) -> bool:
        if _package(name) in _NEVER_USERS:
            return False
        file = getattr(sys.modules.get(name or ""), "__file__", None) or ""
        if _package(name) != self._home and file.startswith(_LIBRARIES):
            return False
        self.modules.add(name or "")
        return True

    def _hash(self, value: Any) -> str:
        if isinstance(value, _ATOMS):
            return repr(value)
        if id(value) in self._scratch:
            return "scratch"
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "cycle"
            text = _contents(value) or repr([(name, self._hash(part)) for name, part in self._parts(value)])
            self._seen[id(value)] = value, xxh3_64_hexdigest(text.encode(errors="replace"))
        return self._seen[id(value)][1]

    def _function(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        code, known = function.__code__, function.__globals__
        outer: dict[str, tuple[Any, Any]] = {  # each variable's place, and its value
            name: ((known.get("__name__"), name), known[name]) for name in source.globals_read(code) & known.keys()
        }
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                outer[name] = id(cell), cell.cell_contents
        variables, attributes = source.names_changed(code)
        self._attributes |= source.attributes_read(code) | source.globals_read(code) & {"getattr"}
        self._scratch |= attributes | {outer[name][0] for name in source.names_rebound(code) & outer.keys()}
        self._scratch |= {id(outer[n][1]) for n in variables & outer.keys() if isinstance(outer[n][1], _CONTAINERS)}
        yield from {"": source.text_of(code), "=": (function.__defaults__, function.__kwdefaults__)}.items()
        yield from ((name, value) for name, (place, value) in sorted(outer.items()) if place not in self._scratch)
        yield from (("import", module) for module in _imported(function))

    def _class(self, kind: type) -> _Parts:
        members = [(n, v) for n, v in vars(kind).items() if inspect.isfunction(v) or not n.startswith(("__", "_abc_"))]
        members = [member for member in members if not member[0].startswith("__annotate")]  # it computes the type hints
        return [("", kind.__bases__), *((n, each) for n, each in members if n not in self._scratch or callable(each))]

    def _namespace(self, module: ModuleType) -> _Parts:
        if not self._is_users(name := module.__name__):
            return [("", name)]
        any_of_them = "getattr" in self._attributes
        used = sorted(n for n in vars(module) if n in self._attributes or (any_of_them and not n.startswith("__")))
        return [(each, vars(module)[each]) for each in used if (name, each) not in self._scratch]

    def _network(self, module: Any) -> Iterator[tuple[str, Any]]:
        blank = vars(sys.modules["torch"].nn.Module())
        yield from sorted((name, each) for name, each in vars(module).items() if name not in blank)
        yield from (*module._parameters.items(), *module._buffers.items(), *module._modules.items())
        yield "hooks", [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
        yield "script", str(getattr(module, "code", ""))
        yield "training", module.training and "eval" not in self._attributes

    def _parts(self, value: Any) -> _Parts:
        kind: Any = type(value)
        if isinstance(value, Mapping) and value is not os.environ:
            return [(self._hash(key), each) for key, each in value.items()]
        if isinstance(value, list | tuple | np.ndarray):
            return enumerate(value.tolist() if isinstance(value, np.ndarray) else value)
        if isinstance(value, set | frozenset):
            return enumerate(sorted(map(self._hash, value)))
        if isinstance(value, ModuleType):
            return self._namespace(value)
        if isinstance(value, FunctionType) and self._is_users(value.__globals__.get("__name__")):
            return self._function(value)
        if isinstance(value, type) and self._is_users(value.__module__):
            return self._class(value)
        if isinstance(value, partial):
            return enumerate((value.func, value.args, value.keywords))
        if isinstance(value, MethodType):
            return enumerate((value.__func__, value.__self__))
        if isinstance(value, property):
            return [("", value.fget)]
        if isinstance(value, cached_property):
            return [("", value.func)]
        if is_module(value):
            return [("", kind), *self._network(value)]
        wraps = callable(value) or kind is classmethod
        if wraps and (wrapped := getattr(value, "__wrapped__", None)) is not None:
            return [("", wrapped)]
        if isinstance(value, type | logging.Logger) or inspect.isroutine(value):
            return [("", getattr(value, "__qualname__", ""))]
        own = self._is_users(kind.__module__)
        if not own and hasattr(kind, "__array__"):  # a table, whose repr leaves rows out
            return [("", np.asarray(value)), ("labels", getattr(value, "axes", None))]
        if (state := _state(value, private=own)) or kind.__repr__ is object.__repr__:
            return [("", kind), *state]
        return [("", kind), ("", re.sub(r"(?i)0x[0-9a-f]+", "", repr(value)))]
