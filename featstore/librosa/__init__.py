"""librosa, with its features computed by featstore: ``import featstore.librosa as librosa``.

The functions in ``core``, ``feature`` and ``effects`` are ours. Every other name and submodule is librosa's own.
"""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import librosa as _librosa

from featstore.librosa.core import amplitude_to_db as amplitude_to_db
from featstore.librosa.core import cqt as cqt
from featstore.librosa.core import pcen as pcen
from featstore.librosa.core import power_to_db as power_to_db
from featstore.librosa.core import stft as stft

_OWN_MODULES = ("core", "effects", "feature")


def __getattr__(name: str) -> Any:
    return import_module(f"{__name__}.{name}") if name in _OWN_MODULES else getattr(_librosa, name)


def __dir__() -> list[str]:
    return dir(_librosa)


class _Submodules(MetaPathFinder, Loader):
    """Makes ``import featstore.librosa.display`` and the like import librosa's module."""

    def find_spec(self, fullname: str, *_: Any) -> ModuleSpec | None:
        name = fullname.removeprefix(f"{__name__}.")
        return None if name in (fullname, *_OWN_MODULES) or name.startswith("_") else ModuleSpec(fullname, self)

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(module.__name__.removeprefix("featstore."))


sys.meta_path.insert(0, _Submodules())
