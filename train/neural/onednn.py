"""Linear layers through oneDNN in training. On AMD's processors torch's default, MKL, leaves AVX-512 unused."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_FEWEST_ROWS = 128  # below this, the call costs more than it saves


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(x := x.contiguous(), weight)  # gaps would send it to a slow kernel
        return _product(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        x, weight = context.saved_tensors
        back = _product(gradient, weight.T) if context.needs_input_grad[0] else None
        return back, _product(gradient.T, x.T), gradient.sum(0)


class _Mode(TorchFunctionMode):
    def __torch_function__(self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.nn.functional.linear and len(args) == 3 and args[0].ndim == 2 and args[2] is not None:
            return _Linear.apply(*args)
        return function(*args, **(kwargs or {}))


def fast_linear(rows: Tensor) -> AbstractContextManager[Any]:
    """Around a model's call on ``rows``."""
    usable = rows.is_cpu and rows.dtype == torch.float32 and torch.backends.mkldnn.is_available()
    wide = usable and len(rows) >= _FEWEST_ROWS and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return _Mode() if wide else nullcontext()
