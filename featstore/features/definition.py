"""Features that run someone else's code or weights: a user's function or module, or a pretrained encoder."""

import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import Field, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from featstore import dsp
from featstore.errors import FeatstoreError, UsageError
from featstore.features.feature import Feature

if TYPE_CHECKING:
    from torch import Tensor

Function = Callable[["Tensor"], Any]  # of a batch (clips, samples)
_one_at_a_time = threading.RLock()


class UnavailableError(UsageError):
    """The code or the weights of a stored feature are not at hand, and the caller has not named them."""


class Implementation(NamedTuple):
    """A definition with its parameters set."""

    sr: int
    params: dict[str, Any]
    code: str  # a hash of the source and the weights
    function: Function
    modules: tuple[str, ...] = ()  # the Python modules that hold the user's code


class Definition(ABC):
    name: str
    version: int
    parameters: dict[str, Field[Any]]
    thread_safe: bool

    @abstractmethod
    def implement(self, sr: int, given: Mapping[str, Any], stored: Mapping[str, Any], code: str) -> Implementation:
        """For audio at ``sr``. The caller has ``given`` some parameters; a store has ``stored`` and their ``code``."""


def parameter(name: str, kind: Any, default: Any) -> Field[Any]:
    """A parameter in the form that those of the built-in features have."""
    described = field(default=default)
    described.name, described.type = name, kind
    return described


class Called(Feature):
    """A feature that calls ``function``. Without one, it only describes stored values."""

    name: str
    hop_length: Any = None
    function: Function | None = None
    thread_safe: bool = False
    modules: tuple[str, ...] = ()
    takes_padding = False

    def _call(self, y: "Tensor") -> "Tensor":
        import torch

        assert self.function
        try:
            values = self.function(y)
        except (torch.OutOfMemoryError, FeatstoreError):
            raise
        except Exception as error:
            frames = traceback.walk_tb(error.__traceback__)
            lines = [(f.f_code.co_filename, line) for f, line in frames if f.f_globals.get("__name__") in self.modules]
            place = "".join(f", in line {line} of {file}" for file, line in lines[-1:])
            raise FeatstoreError(
                f"'{self.name}' failed on audio of shape {tuple(y.shape)}{place}: {type(error).__name__}: {error}"
            ) from error
        if isinstance(values, np.ndarray):
            values = torch.from_numpy(values.copy())
        if not isinstance(values, torch.Tensor):
            raise FeatstoreError(f"'{self.name}' gave a {type(values).__name__}, but must give one tensor or array.")
        if values.ndim not in (2, 3) or len(values) != len(y) or not values.numel() or values.is_complex():
            raise FeatstoreError(
                f"'{self.name}' gave {values.dtype} of shape {tuple(values.shape)} for audio of shape "
                f"{tuple(y.shape)}. It must give real numbers, as (clips, values) or (clips, frames, bins)."
            )
        # A copy, since the function may use its output's memory again.
        return values.detach().to(torch.float32, memory_format=torch.contiguous_format, copy=True)

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        """Vectors stay (clips, values), because only the first result shows that they are vectors."""
        with nullcontext() if self.thread_safe else _one_at_a_time:
            return dsp.Frames(self._call(batch.y), None)

    def cost(self, samples: int) -> int:
        return 16 * samples  # a guess at a network's activations; on a CPU, larger batches only miss the cache

    @property
    def frame_seconds(self) -> float | None:
        return self.hop_length / self.sr if isinstance(self.hop_length, int) else None
