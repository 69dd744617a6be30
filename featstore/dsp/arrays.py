"""For the few formulas that take NumPy arrays as well as tensors.

A second of audio gives so few values that torch's cost per call, and its slower logarithm, would lose to librosa.
"""

from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Values = TypeVar("Values", Tensor, NDArray[Any])


def library(x: Tensor | NDArray[Any]) -> Any:
    """The module whose functions work on ``x``."""
    return np if isinstance(x, np.ndarray) else torch
