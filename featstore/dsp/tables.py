"""One cache, of limited size, for all windows, filter banks and kernels."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

MAX_BYTES = 256 << 20  # the largest table, chroma's at n_fft 65,536, has 150 MiB
MAX_ENTRIES = 256
_cache: dict[Hashable, tuple[Any, list[Any]]] = {}
_lock = threading.Lock()  # making a table takes several times its size, so only one is made at a time


def _tensors_in(value: object) -> list[Any]:
    """The tensors and arrays that an entry holds."""
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors_in(item)]
    if isinstance(value, torch.nn.Module):
        return list(value.buffers())
    return [value] if isinstance(value, Tensor | np.ndarray) else []


def cached[T](device: torch.device, make: Callable[..., T], *args: Hashable) -> T:
    """``make(device, *args)``, which is kept until the cache is full. A full cache is emptied."""
    key = (device, make, args)
    if (entry := _cache.get(key)) is None:
        with _lock, torch.inference_mode(False):  # autograd refuses tensors that were made in inference mode
            if (entry := _cache.get(key)) is None:
                entry = (value := make(device, *args)), _tensors_in(value)
                size = sum(tensor.nbytes for _, tensors in (entry, *_cache.values()) for tensor in tensors)
                if size > MAX_BYTES or len(_cache) >= MAX_ENTRIES:
                    _cache.clear()
                _cache[key] = entry
    for tensor in entry[1]:
        # Without this, a dropped table's memory could be reused while this stream reads it.
        if getattr(tensor, "is_cuda", False):
            tensor.record_stream(torch.cuda.current_stream(device))
    return entry[0]


def _from_numpy(device: torch.device, make: Callable[..., NDArray[Any]], *args: Hashable) -> Tensor:
    values = torch.from_numpy(make(*args))
    # The blocking copy comes last, so that the table is complete before another stream can find it.
    return values.to(torch.complex64 if values.is_complex() else torch.float32).contiguous().to(device)


def table(device: torch.device, make: Callable[..., NDArray[Any]], *args: Hashable) -> Tensor:
    """The array ``make(*args)``, cached in single precision on ``device``."""
    return cached(device, _from_numpy, make, *args)
