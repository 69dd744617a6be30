"""The base class of all features."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, dataclass_transform

import numpy as np
from numpy.typing import NDArray

from featstore import dsp

Array = NDArray[Any]
Channel = int | Literal["mean"]


def limited(default: Any, lowest: float, highest: float) -> Any:
    """A numeric parameter with its limits."""
    return field(default=default, metadata={"limits": (lowest, highest)})


def optional(default: Any, lowest: float = 0, highest: float = 0, *, choices: tuple[Any, ...] = ()) -> Any:
    """A parameter that a recipe leaves out while it has its default. Adding one keeps the stored recipes valid."""
    limits = {"limits": (lowest, highest)} if highest else {}
    return field(default=default, metadata={"optional": True, "choices": choices, **limits})


class Bands(NamedTuple):
    """The bins of a feature that are frequency bands."""

    bins: slice
    edges: NDArray[np.float64]  # in Hz; one more than there are bands
    scale: Literal["dB", "power", "magnitude", "PCEN"]

    @property
    def in_decibels(self) -> bool:
        """Whether the values are levels, or can be turned into levels."""
        return self.scale != "PCEN"

    @property
    def decibel_factor(self) -> int:
        """What turns log10 of a value into dB, or 0 if the values need no logarithm."""
        return {"power": 10, "magnitude": 20}.get(self.scale, 0)


class Tolerance(NamedTuple):
    """How far our values may lie from librosa's."""

    error: Callable[[Array, Array], float]
    limit: float
    unit: str = ""


@dataclass_transform(frozen_default=True)
class _Parameters:
    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)


class Feature(_Parameters):
    """A feature with its parameters, at one sample rate.

    Each subclass is a frozen dataclass whose fields (int, float, str or bool) are the parameters. It must define
    ``compute``; the rest is optional. It imports torch and librosa inside its methods, because stores are read
    without them. The base class itself describes values of which nothing is known, such as a user's arrays.
    """

    sr: int

    version: ClassVar[int] = 1  # raise it when the values change, so that stores recompute them
    vector: ClassVar[bool] = False  # one vector per clip, not one per frame
    fixed_input: ClassVar[tuple[int, Channel] | None] = None  # a rate and a channel that override a store's settings
    needs_phase: ClassVar[bool] = False  # it uses the complex STFT, which doubles a batch's memory
    needs_power: ClassVar[bool] = True  # false if it can go through the spectrum block by block, keeping none
    takes_padding: ClassVar[bool] = True  # clips of different lengths may share a batch
    tolerance: ClassVar[Tolerance | None] = None  # None if there is no reference
    bin_names: ClassVar[tuple[str, ...]] = ()
    plot_scale: ClassVar[str] = "linear"

    def compute(self, batch: "dsp.Batch") -> "dsp.Frames":
        """The values (clips, frames, bins) of a batch. A vector is one frame."""
        raise NotImplementedError

    def reference(self, y: Array, **librosa_options: Any) -> Array:
        """librosa's value for one clip: (frames, bins), or a vector. It is never stored."""
        raise NotImplementedError

    def close_tunings(self, y: Array) -> Iterable[float] | None:
        """For a feature that estimates a tuning: those that rounding could make librosa choose."""
        return None

    def check(self) -> None:
        """Raise ValueError if the parameters do not fit together. The message starts with the one to change."""

    def cost(self, samples: int) -> int:
        """How many values a clip of this length takes while it is computed. Batches and limits go by this."""
        return 2 * samples

    @property
    def thread_safe(self) -> bool:
        return True

    @property
    def rate_needed(self) -> float:
        """The sample rate must be higher than this."""
        return 0

    @property
    def warning(self) -> str | None:
        """What is unwise about the parameters, and the remedy."""
        return None

    @property
    def frame_seconds(self) -> float | None:
        return None

    @property
    def bands(self) -> Bands | None:
        return None

    @property
    def level_bins(self) -> dict[int, float]:
        """The bins outside ``bands`` that follow the overall level, and by how much for each dB."""
        return {}

    @property
    def bandwidth_bin(self) -> int | None:
        """A bin outside ``bands`` that jumps by many dB when a filter empties the highest frequencies."""
        return None

    @property
    def parts(self) -> dict[str, tuple["Feature", slice]]:
        """For a vector made of other features' time means: each by name, with its place in the vector."""
        return {}
