"""Whether a tensor goes to a compiled loop or to its twin."""

import torch
from torch import Tensor

LANES = 16  # floats that the loops take at a time, so rows must not be narrower


def applies(x: Tensor) -> bool:
    """Whether ``x`` holds plain single-precision numbers on the CPU, and torch is not recording what is done to it."""
    plain = type(x) is Tensor and x.is_cpu and x.dtype in (torch.float32, torch.complex64)
    return plain and not (x.requires_grad or torch.jit.is_tracing() or torch.compiler.is_compiling())  # type: ignore[attr-defined]
