"""From a decoded clip to the mono signal that a recipe takes."""

from typing import Any

import numpy as np
import soxr
from numpy.typing import NDArray

from featstore.errors import AudioError

MIN_RATE, MAX_RATE = 100, 768_000
Samples = NDArray[Any]  # int16 where the file holds 16 bits, else float32


def as_float(samples: Samples) -> NDArray[np.float32]:
    return np.multiply(samples, 1 / 32768, dtype=np.float32) if samples.dtype == np.int16 else samples


def pick_channel(samples: Samples, channel: int | str) -> Samples:
    """(samples, channels) to (samples,)."""
    count = samples.shape[1]
    if isinstance(channel, str):
        return samples[:, 0] if count == 1 else np.einsum("sc->s", as_float(samples)) / np.float32(count)
    if channel >= count:
        raise AudioError(f"has no channel {channel}: it has {count}, counted from 0. Choose another with --channel")
    return np.ascontiguousarray(samples[:, channel])


def resample(y: Samples, sr: int, rate: int) -> Samples:
    """``librosa.resample`` with its default, soxr HQ."""
    if sr == rate:
        return y
    out = np.zeros(-(-len(y) * rate // sr), np.float32)
    resampled = soxr.resample(as_float(y), sr, rate, "HQ")[: len(out)]
    out[: len(resampled)] = resampled
    return out


def is_silent(y: Samples) -> bool:
    """Whether the signal is constant, apart from the last bit of a 16-bit or 24-bit converter."""
    return float(y.max()) - float(y.min()) <= (2 if y.dtype == np.int16 else 2.0**-22)
