"""Sorting non-negative floats. On a CPU, NumPy's SIMD sort is ten times as fast as torch's."""

import math

import numpy as np
import torch
from torch import Tensor


def sort(x: Tensor) -> Tensor:
    """``x`` sorted along its last axis."""
    return torch.from_numpy(np.sort(x.numpy())) if x.is_cpu else x.sort().values


def upper_median(x: Tensor) -> Tensor:
    """The median (rows, 1) of each row's positive values: of two middle ones, the higher. NaN if it has none."""
    if not x.is_cpu:
        return x.neg().masked_fill_(x <= 0, math.nan).nanmedian(1, keepdim=True).values.neg_()
    medians = np.full((len(x), 1), np.nan, np.float32)
    for median, row in zip(medians, x.numpy(), strict=True):
        if len(values := row[row > 0]):
            values.view(np.int32).partition(len(values) // 2)  # their bit patterns order alike, and compare faster
            median[0] = values[len(values) // 2]
    return torch.from_numpy(medians)
