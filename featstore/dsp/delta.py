"""``librosa.feature.delta``: derivatives along time, from polynomials fitted to a sliding window."""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from featstore.dsp.layout import Frames, lengths_of, take_frames


@lru_cache(maxsize=32)
def _weights(width: int, order: int) -> list[float]:
    """A polynomial of degree ``order`` has that derivative everywhere: its top coefficient times order factorial."""
    half = width // 2
    fit = np.linalg.pinv(np.vander(np.linspace(-1, 1, width), order + 1))
    return (fit[0] * math.factorial(order) / half**order).tolist()


def _of_whole_windows(x: Tensor, width: int, order: int, dim: int) -> Tensor:
    (first, *weights), count = _weights(width, order), x.shape[dim] - width + 1
    total = x.narrow(dim, 0, count) * first
    for start, weight in enumerate(weights, 1):
        total.add_(x.narrow(dim, start, count), alpha=weight)
    return total


def delta(x: Tensor, width: int, order: int, dim: int) -> Tensor:
    """The derivative along ``dim``, which is at least ``width`` long. Each end takes its nearest whole window's."""
    inner, shape = _of_whole_windows(x, width, order, dim), list(x.shape)
    shape[dim] = width // 2
    return torch.cat([inner.narrow(dim, 0, 1).expand(shape), inner, inner.narrow(dim, -1, 1).expand(shape)], dim)


def delta_per_clip(frames: Frames, width: int, order: int) -> Frames:
    """``delta`` for clips of any lengths. One with fewer than ``width`` frames repeats its last."""
    counts, n_frames = lengths_of(*frames), frames.values.shape[1]
    time = torch.arange(max(n_frames, width), device=counts.device)
    inner = _of_whole_windows(take_frames(frames.values, time.minimum(counts - 1)), width, order, 1)
    return frames._replace(
        values=take_frames(inner, (time[:n_frames] - width // 2).minimum(counts - width).clamp_(min=0))
    )
