"""Sorting non-negative floats. On a CPU, NumPy's SIMD sort is ten times as fast as torch's."""

import numpy as np
import torch
from torch import Tensor


def sort(x: Tensor) -> Tensor:
    """``x`` sorted along its last axis."""
    return torch.from_numpy(np.sort(x.numpy())) if x.is_cpu else x.sort().values


def ranked(x: Tensor, ranks: Tensor) -> Tensor:
    """From each row of ``x``, the value that sorting would put at its own of ``ranks`` (rows, 1)."""
    if not x.is_cpu:
        return sort(x).gather(1, ranks)
    # Non-negative floats order like their bit patterns, and integers are compared faster.
    rows = zip(x.numpy().view(np.int32), ranks.tolist(), strict=True)
    return torch.from_numpy(np.array([np.partition(row, rank)[rank : rank + 1] for row, (rank,) in rows]).view("f"))
