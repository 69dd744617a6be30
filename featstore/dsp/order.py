"""Sorting and searching: the only primitives with a form per device.

NumPy's SIMD versions are 2 (``where``) to 10 (``sort``) times as fast as torch's on a CPU.
"""

import numpy as np
import torch
from torch import Tensor


def sort(x: Tensor) -> Tensor:
    """Non-negative ``x`` sorted along its last axis."""
    if not x.is_cpu:
        return x.sort().values
    # Non-negative floats order like their bit patterns, and integers sort faster.
    bits = x.view(torch.int32) if x.dtype == torch.float32 else x
    return torch.from_numpy(np.sort(bits.numpy())).view(x.dtype)


def where_greater(a: Tensor, b: Tensor) -> Tensor:
    """The flat indices, ascending, at which ``a > b``."""
    if not a.is_cpu:
        return (a > b).flatten().nonzero()[:, 0]
    return torch.from_numpy(np.flatnonzero(a.numpy() > b.numpy()))
